//! How threads begin and end: creation, joins that did not block, and the threads that the run's end does not wait for.

use rustc_hash::FxHashMap;

use super::Builder;
use crate::recording::{Span, WaitKind};
use crate::steps::{Mark, Step};

/// A thread that ends in this time around its main thread was ended by its process's exit.
const KILLED: Span = Span { start: -200_000, end: 20_000_000 };
/// A thread works in the background if it is on a CPU for less than one part in this many of its life.
const BACKGROUND_RATIO: i64 = 20;

impl Builder<'_> {
    pub(super) fn add_lives(&mut self) {
        self.add_starts();
        self.add_ends();
    }

    fn add_starts(&mut self) {
        let threads = &self.recording.threads;
        let mut exits = Vec::from_iter(threads.iter().enumerate().map(|(id, thread)| (thread.life.end, id)));
        exits.sort_unstable();
        for (id, thread) in threads.iter().enumerate() {
            let start = thread.life.start;
            // Under `--repeat`, a launch follows the end of the one before.
            let last_exit = exits[..exits.partition_point(|&(end, _)| end < start)].last().map(|&(_, id)| id);
            self.order.threads[id].start = match thread.creator.or(last_exit) {
                Some(creator) => {
                    let (mark, delay) = self.mark(creator, start);
                    Step::Await { mark, delay }
                }
                None => Step::Sleep { length: (start - self.recording.span.start) as f64, unless: Mark::NEVER },
            };
        }
    }

    fn add_ends(&mut self) {
        let recording = self.recording;
        let threads = &recording.threads;
        let mut is_awaited = vec![false; threads.len()];
        let mut cooperates = vec![false; threads.len()];
        for (id, wait) in recording.waits() {
            let Some(provider) = wait.provider() else { continue };
            is_awaited[provider] |= wait.kind == WaitKind::Join;
            if wait.end < threads[id].life.end + KILLED.start {
                cooperates[id] = true;
                cooperates[provider] = true;
            }
        }
        // By pid, the ends of its main threads. A pid may be used again.
        let mut process_ends = FxHashMap::<u32, Vec<i64>>::default();
        let mut creations = vec![Vec::new(); threads.len()];
        for thread in threads {
            if thread.is_main {
                process_ends.entry(thread.pid).or_default().push(thread.life.end);
            }
            if let Some(creator) = thread.creator {
                creations[creator].push(thread.life.start);
            }
        }
        for times in &mut creations {
            times.sort_unstable();
        }
        for (id, thread) in threads.iter().enumerate() {
            let mut ends = process_ends.get(&thread.pid).into_iter().flatten();
            let ends_with_process = ends.any(|end| (KILLED.start..KILLED.end).contains(&(thread.life.end - end)));
            let is_killed = !thread.is_main && !is_awaited[id] && ends_with_process;
            if thread.outlives || is_killed {
                let cpu_ns = thread.samples.len() as i64 * recording.interval_ns;
                let is_busy = cpu_ns * BACKGROUND_RATIO >= thread.life.length();
                self.order.threads[id].is_needed = is_busy && (thread.outlives || cooperates[id]);
            } else if !is_awaited[id] && thread.successor.is_none() {
                self.add_unseen_join(id, &creations);
            }
        }
    }

    /// Takes a thread that nobody was seen to wait for to be joined by its creator, before that goes on to other work.
    fn add_unseen_join(&mut self, child: usize, creations: &[Vec<i64>]) {
        let threads = &self.recording.threads;
        let life = threads[child].life;
        let lineage = self.recording.parent_of(child).into_iter().flat_map(|parent| self.recording.lineage(parent));
        let Some(parent) = lineage.into_iter().find(|&parent| threads[parent].life.end > life.end) else { return };
        let creations = &creations[parent];
        let next_creation = creations.get(creations.partition_point(|&time| time <= life.end));
        let latest = next_creation.copied().unwrap_or(threads[parent].life.end);
        let waits = threads[parent].waits_after(life.end).iter().take_while(|wait| wait.end <= latest);
        let time = match waits.into_iter().find(|wait| wait.kind == WaitKind::Join) {
            Some(join) => join.end,
            None => self.phases.next_boundary(parent, life.start, Span { start: life.end, end: latest }),
        };
        self.require((child, life.end), (parent, time));
    }
}
