//! Waits that no thread ended. They keep their length, unless they keep a deadline or only pass the time.

use rustc_hash::FxHashMap;

use super::Builder;
use crate::recording::{Span, Thread, Wait, WaitKind};
use crate::steps::{Mark, Step};

/// The fewest sleeps at one place that count as a loop.
const MIN_LOOP: usize = 6;
/// A polling thread is on a CPU for less than one part in this many of the time.
const POLLING_RATIO: i64 = 10;
/// A loop is regular if its periods vary by less than one part in this many.
const REGULAR_RATIO: i64 = 25;

/// The median and the interquartile range.
fn middle_and_spread(values: impl Iterator<Item = i64>) -> (i64, i64) {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    let quartile = |number: usize| values[number * values.len() / 4];
    (quartile(2), quartile(3) - quartile(1))
}

/// Whether a loop sleeps until a time and not for one, and whether that is certain. Its sleeps then end far more evenly
/// than they last. Where the work between them is constant, both vary alike, and only an irregular loop is ruled out.
fn keeps_deadlines(sleeps: &[&Wait]) -> (bool, bool) {
    let (period, of_periods) = middle_and_spread(sleeps.windows(2).map(|pair| pair[1].end - pair[0].end));
    let (_, of_lengths) = middle_and_spread(sleeps[1..].iter().map(|sleep| sleep.length()));
    if 2 * of_periods < of_lengths {
        (true, true)
    } else if 2 * of_lengths < of_periods || of_periods * REGULAR_RATIO >= period {
        (false, true)
    } else {
        (of_periods < of_lengths, false)
    }
}

/// The indexes of a thread's waits that no thread ended, by their stack.
fn loops_of(thread: &Thread) -> impl Iterator<Item = Vec<usize>> {
    let mut by_stack = FxHashMap::<u32, Vec<usize>>::default();
    for (index, wait) in thread.waits.iter().enumerate() {
        if wait.waker.is_none() && !matches!(wait.kind, WaitKind::Lock | WaitKind::Unknown | WaitKind::Join) {
            by_stack.entry(wait.stack).or_default().push(index);
        }
    }
    by_stack.into_values().filter(|sleeps| sleeps.len() >= MIN_LOOP)
}

impl Builder<'_> {
    pub(super) fn add_timers(&mut self) {
        let threads = &self.recording.threads;
        // By thread: each wait that it ended with a result, after that wait's thread.
        let mut provided = vec![Vec::new(); threads.len()];
        for (waiter, wait) in self.recording.waits() {
            if let Some(provider) = wait.provider() {
                provided[provider].push((waiter, wait));
            }
        }
        for (id, thread) in threads.iter().enumerate() {
            provided[id].sort_by_key(|(_, wait)| wait.woken);
            self.cut_timeouts_short(id);
            for indexes in loops_of(thread) {
                let sleeps = Vec::from_iter(indexes.iter().map(|&index| &thread.waits[index]));
                if let Some((other, time)) = self.polled_event(id, &sleeps, &provided[id]) {
                    self.poll_for(id, &indexes, other, time);
                    continue;
                }
                let (has_deadlines, is_certain) = keeps_deadlines(&sleeps);
                if has_deadlines {
                    self.keep_deadlines(id, &indexes);
                }
                if !is_certain {
                    let samples = thread.samples_in(Span { start: sleeps[0].end, end: sleeps[sleeps.len() - 1].start });
                    let work_ns = samples.len() as i64 * self.recording.interval_ns;
                    self.order.maybe_paced_ns = self.order.maybe_paced_ns.max(work_ns);
                }
            }
        }
    }

    /// Timeouts before a wake-up at the same place would not have happened, had that come sooner.
    fn cut_timeouts_short(&mut self, id: usize) {
        let mut wake_up: Option<(u32, Mark, i64)> = None;
        for (index, wait) in self.recording.threads[id].waits.iter().enumerate().rev() {
            match (self.order.threads[id].waits[index], wake_up) {
                (Step::Await { mark, delay }, _) => wake_up = Some((wait.stack, mark, wait.end - delay as i64)),
                (Step::Sleep { length, .. }, Some((stack, unless, time)))
                    if stack == wait.stack && time >= wait.end =>
                {
                    self.order.threads[id].waits[index] = Step::Sleep { length, unless };
                }
                _ => {}
            }
        }
    }

    /// What a loop of sleeps has looked out for, if it did little else. In its last sleep either a thread began to wait
    /// for it, having told it to stop, or a child of its own ended.
    fn polled_event(&self, id: usize, sleeps: &[&Wait], provided: &[(usize, &Wait)]) -> Option<(usize, i64)> {
        let recording = self.recording;
        let [first, .., previous, last] = sleeps else { return None };
        let span = Span { start: first.start, end: last.end };
        let cpu_ns = recording.threads[id].samples_in(span).len() as i64 * recording.interval_ns;
        let later = &provided[provided.partition_point(|(_, wait)| wait.woken <= span.start)..];
        if cpu_ns * POLLING_RATIO > span.length() || later.first().is_some_and(|(_, wait)| wait.woken < last.start) {
            return None;
        }
        let is_in_last_sleep = |&(_, time): &(usize, i64)| previous.end < time && time < last.end;
        let waiter = later.first().map(|&(waiter, wait)| (waiter, wait.start)).filter(is_in_last_sleep);
        let exits = recording.threads.iter().enumerate().map(|(other, thread)| (other, thread.life.end));
        let is_child = |&(other, _): &(usize, i64)| recording.parent_of(other) == Some(id);
        waiter.or_else(|| exits.filter(is_in_last_sleep).filter(is_child).max_by_key(|&(_, time)| time))
    }

    fn poll_for(&mut self, id: usize, indexes: &[usize], other: usize, time: i64) {
        let Some((&last, earlier)) = indexes.split_last() else { return };
        let waits = &self.recording.threads[id].waits;
        let (mark, _) = self.mark(other, time);
        let steps = &mut self.order.threads[id].waits;
        for &index in earlier {
            steps[index] = Step::Sleep { length: waits[index].length() as f64, unless: mark };
        }
        steps[last] = Step::Await { mark, delay: (waits[last].end - time) as f64 };
    }

    fn keep_deadlines(&mut self, id: usize, indexes: &[usize]) {
        let waits = &self.recording.threads[id].waits;
        for pair in indexes.windows(2) {
            if let Step::Sleep { unless, .. } = self.order.threads[id].waits[pair[1]] {
                let (since, _) = self.mark(id, waits[pair[0]].end);
                let period = (waits[pair[1]].end - waits[pair[0]].end) as f64;
                self.order.threads[id].waits[pair[1]] = Step::Tick { since, period, unless };
            }
        }
    }
}
