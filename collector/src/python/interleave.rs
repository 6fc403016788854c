//! Puts Python frames between the native ones.

/// A native frame, as far as pairing needs it.
#[derive(Clone, Copy, Debug)]
pub struct Native {
    pub sp: u64,
    pub is_evaluator: bool,
}

/// For each group of Python frames, the index of the native frame that evaluates it: the group goes just inside that.
/// Both lists are innermost first, and `natives.len()` stands for beyond the end of a cut stack.
///
/// A group's anchor is an address in its native frame. Without anchors, groups pair with the evaluator's frames one
/// to one. That is counted from the root if it can be, as the innermost may be just starting or ending.
pub fn hosts(natives: &[Native], anchors: &[Option<u64>], is_whole: bool) -> Vec<usize> {
    let evaluators: Vec<usize> = (0..natives.len()).filter(|&index| natives[index].is_evaluator).collect();
    let host = |(group, anchor): (usize, &Option<u64>)| match anchor {
        Some(anchor) => match natives.iter().position(|native| native.sp > *anchor) {
            Some(above) => above.saturating_sub(1),
            None => natives.len() - usize::from(is_whole && !natives.is_empty()),
        },
        None if is_whole => {
            evaluators.get((group + evaluators.len()).saturating_sub(anchors.len())).copied().unwrap_or(0)
        }
        None => evaluators.get(group).copied().unwrap_or(natives.len()),
    };
    // Whatever was misread, callers stay outside their callees.
    let mut hosts: Vec<usize> = anchors.iter().enumerate().map(host).collect();
    (1..hosts.len()).for_each(|group| hosts[group] = hosts[group].max(hosts[group - 1]));
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `e` is the evaluator. Frame n has its stack pointer at 100 n.
    fn natives(text: &str) -> Vec<Native> {
        (0..).zip(text.chars()).map(|(index, kind)| Native { sp: 100 * index, is_evaluator: kind == 'e' }).collect()
    }

    #[test]
    fn an_anchor_finds_its_frame_without_any_symbol() {
        assert_eq!(hosts(&natives("....."), &[Some(150), Some(310), Some(900)], false), [1, 3, 5]);
    }

    #[test]
    fn an_evaluator_that_has_no_frame_yet_shifts_no_caller() {
        assert_eq!(hosts(&natives("e.e.e."), &[None, None], true), [2, 4]);
        assert_eq!(hosts(&natives(".e."), &[None, None], false), [1, 3]);
    }
}
