//! Finds where a thread went on from one part of its work to the next. A join that did not block is at such a point.

use crate::recording::{Recording, Span};

pub struct Phases<'a> {
    recording: &'a Recording,
    /// By thread and sample: how many outer frames it shares with the sample before, if its caller has changed.
    shared_frames: Vec<Vec<u32>>,
}

const NO_CHANGE: u32 = u32::MAX;

fn shared_frames(recording: &Recording, depths: &[u32], stacks: [u32; 2]) -> u32 {
    let [mut a, mut b] = stacks.map(|stack| recording.stacks[stack as usize].parent);
    if a == b {
        return NO_CHANGE;
    }
    while let (Some(left), Some(right)) = (a, b) {
        if left == right {
            return depths[left as usize];
        }
        // A parent's index is below its children's.
        if left > right {
            a = recording.stacks[left as usize].parent;
        } else {
            b = recording.stacks[right as usize].parent;
        }
    }
    // One of them is cut.
    NO_CHANGE
}

impl<'a> Phases<'a> {
    pub fn of(recording: &'a Recording) -> Phases<'a> {
        let mut depths: Vec<u32> = Vec::with_capacity(recording.stacks.len());
        for stack in &recording.stacks {
            depths.push(stack.parent.map_or(1, |parent| depths[parent as usize] + 1));
        }
        let of_threads = recording.threads.iter().map(|thread| {
            let pairs = thread.samples.windows(2);
            let changes = pairs.map(|pair| shared_frames(recording, &depths, [pair[0].stack, pair[1].stack]));
            std::iter::once(NO_CHANGE).chain(changes).collect()
        });
        Phases { recording, shared_frames: of_threads.collect() }
    }

    /// The first of the outermost changes of the thread's stack in `span`, if it is further out than any from `since`
    /// up to the span. Otherwise the span's end.
    pub fn next_boundary(&self, thread: usize, since: i64, span: Span) -> i64 {
        let shared = &self.shared_frames[thread];
        let thread = &self.recording.threads[thread];
        let [began, from, to] = [since, span.start, span.end].map(|time| thread.sample_index(time));
        // The first sample differs from one that was taken before `since`.
        let first = began + 1;
        let usual = (first..from).map(|index| shared[index]).min().unwrap_or(NO_CHANGE);
        match (from.max(first)..to).min_by_key(|&index| shared[index]) {
            Some(index) if shared[index] < usual => {
                let between = (thread.samples[index - 1].time + thread.samples[index].time) / 2;
                between.max(span.start + 1)
            }
            _ => span.end,
        }
    }
}
