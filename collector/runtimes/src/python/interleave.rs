//! Finds where Python's frames go between the native ones.

/// A native frame, as far as this needs it.
#[derive(Clone, Copy, Debug)]
pub struct NativeFrame {
    pub sp: u64,
    /// Whether its code is CPython's own.
    pub is_interpreter: bool,
    /// Whether it is `_PyEval_EvalFrameDefault`, the function that runs bytecode.
    pub is_evaluator: bool,
}

/// For each group of Python frames, the index of the native frame that evaluates it. The group goes just inside that.
/// Both lists are innermost first, and `frames.len()` stands for beyond the end of a cut stack.
///
/// A group's anchor is a stack address inside its native frame. Groups without anchors pair with the evaluator's
/// frames one to one.
pub fn positions(frames: &[NativeFrame], anchors: &[Option<u64>], is_whole: bool) -> Vec<usize> {
    let evaluators: Vec<usize> = (0..frames.len()).filter(|&index| frames[index].is_evaluator).collect();
    let mut positions = Vec::with_capacity(anchors.len());
    let mut callee_position = 0;
    for (group, anchor) in anchors.iter().enumerate() {
        let position = match *anchor {
            Some(anchor) => frame_containing(anchor, frames, is_whole),
            None if is_whole => {
                // Counted from the root, as the innermost evaluator may be just starting or ending.
                let from_root = anchors.len() - group;
                evaluators.get(evaluators.len().saturating_sub(from_root)).copied().unwrap_or(0)
            }
            None => evaluators.get(group).copied().unwrap_or(frames.len()),
        };
        // Whatever was misread, callers stay outside their callees.
        callee_position = position.max(callee_position);
        positions.push(callee_position);
    }
    positions
}

fn frame_containing(address: u64, frames: &[NativeFrame], is_whole: bool) -> usize {
    match frames.iter().position(|frame| frame.sp > address) {
        Some(caller) => caller.saturating_sub(1),
        None if is_whole => frames.len().saturating_sub(1),
        None => frames.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `e` is the evaluator. Frame n has its stack pointer at 100 n.
    fn frames(text: &str) -> Vec<NativeFrame> {
        let frame = |(index, kind): (u64, char)| NativeFrame {
            sp: 100 * index,
            is_interpreter: true,
            is_evaluator: kind == 'e',
        };
        (0..).zip(text.chars()).map(frame).collect()
    }

    #[test]
    fn an_anchor_finds_its_frame_without_any_symbol() {
        assert_eq!(positions(&frames("....."), &[Some(150), Some(310), Some(900)], false), [1, 3, 5]);
    }

    #[test]
    fn an_evaluator_that_has_no_frame_yet_shifts_no_caller() {
        assert_eq!(positions(&frames("e.e.e."), &[None, None], true), [2, 4]);
        assert_eq!(positions(&frames(".e."), &[None, None], false), [1, 3]);
    }
}
