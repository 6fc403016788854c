//! Finds where Python's frames go between the native ones.

use fathom_core::{LocationId, StackEntry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocatedFrame {
    pub location: LocationId,
    /// That of its group. A frame without one is a group of its own.
    pub anchor: Option<u64>,
}

/// A Python stack as the run has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocatedStack {
    /// Innermost first.
    pub frames: Vec<LocatedFrame>,
    /// Whether it has further callers, which are not known.
    pub is_cut: bool,
}

impl LocatedStack {
    pub fn innermost_only(&self) -> LocatedStack {
        LocatedStack { frames: self.frames.iter().take(1).copied().collect(), is_cut: true }
    }

    /// Inserts the frames into `entries`, which has one for each of the `native` frames. A cut stack takes the native
    /// frames beyond its end away, as they would pass for its callers.
    pub fn insert_into(&self, entries: &mut Vec<StackEntry>, native: &[NativeFrame], is_native_whole: bool) {
        let groups: Vec<_> =
            self.frames.chunk_by(|inner, outer| inner.anchor.is_some() && inner.anchor == outer.anchor).collect();
        let anchors: Vec<_> = groups.iter().map(|group| group[0].anchor).collect();
        let mut positions = positions(native, &anchors, is_native_whole && !self.is_cut);
        if self.is_cut
            && let Some((last, others)) = positions.split_last_mut()
        {
            // The last group may lack its anchor. The first evaluator beyond the other groups runs it.
            let after_others = others.last().map_or(0, |position| position + 1);
            *last = (after_others..*last).find(|&index| native[index].is_evaluator).unwrap_or(*last);
            entries.truncate(*last + 1);
        }
        // The outermost group goes in first, so that the positions of the others stay right.
        for (group, position) in groups.iter().zip(positions).rev() {
            entries.splice(position..position, group.iter().map(|frame| StackEntry::shown(frame.location)));
        }
    }
}

/// A native frame, as far as this needs it.
#[derive(Clone, Copy, Debug, Default)]
pub struct NativeFrame {
    pub sp: u64,
    /// Whether its code is CPython's own.
    pub is_interpreter: bool,
    /// Whether it is `_PyEval_EvalFrameDefault`, the function that runs bytecode.
    pub is_evaluator: bool,
    /// Whether it holds a run of the cyclic garbage collector.
    pub is_collector: bool,
}

/// For each group of Python frames, the index of the native frame that evaluates it. The group goes just inside that.
/// Both lists are innermost first, and `frames.len()` stands for beyond the end of a cut stack.
///
/// A group's anchor is a stack address inside its native frame. Groups without anchors pair with the evaluator's
/// frames one to one.
fn positions(frames: &[NativeFrame], anchors: &[Option<u64>], is_whole: bool) -> Vec<usize> {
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
            is_collector: false,
        };
        (0..).zip(text.chars()).map(frame).collect()
    }

    #[test]
    fn an_anchor_finds_its_frame_without_any_symbol() {
        assert_eq!(positions(&frames("....."), &[Some(150), Some(310), Some(900)], false), [1, 3, 5]);
    }

    #[test]
    fn a_cut_stack_keeps_no_native_frame_beyond_its_last_evaluator() {
        for anchor in [None, Some(150), Some(u64::MAX)] {
            let stack = LocatedStack { frames: vec![LocatedFrame { location: LocationId(9), anchor }], is_cut: true };
            let mut entries: Vec<_> = (0..5).map(|index| StackEntry::shown(LocationId(index))).collect();
            stack.insert_into(&mut entries, &frames(".e.e."), true);
            assert_eq!(entries.iter().map(|entry| entry.location.0).collect::<Vec<_>>(), [0, 9, 1], "{anchor:?}");
        }
    }

    #[test]
    fn an_evaluator_that_has_no_frame_yet_shifts_no_caller() {
        assert_eq!(positions(&frames("e.e.e."), &[None, None], true), [2, 4]);
        assert_eq!(positions(&frames(".e."), &[None, None], false), [1, 3]);
    }
}
