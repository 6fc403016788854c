//! What each thread must wait for in a replay.
//!
//! The recording shows the waits that happened. After a change, others matter too: the thread that reached a barrier
//! last, or joined one that had ended, now may have to wait. Each such edge held in the recording, so none changes an
//! unchanged replay, and together they have no cycle.

mod lives;
mod meetings;
mod phases;
mod timers;

use rustc_hash::FxHashMap;

use crate::recording::{Recording, Wait};
use crate::steps::{Mark, Step};
use phases::Phases;

/// A wait for a lock may grow by this many of that lock's mean waits, which is about one critical section. Without a
/// limit, threads that once met at a lock by chance would be tied together for good.
const LOCK_REACH: f64 = 2.0;

/// One thread's steps, apart from its work.
pub struct ThreadOrder {
    pub start: Step,
    /// By wait.
    pub waits: Vec<Step>,
    /// The steps that took no time in the recording, by their time. None is inside a wait.
    pub points: Vec<(i64, Step)>,
    /// Whether the run is over only once it has ended.
    pub is_needed: bool,
}

pub struct Order {
    pub threads: Vec<ThreadOrder>,
    pub marks: usize,
    /// The most work in a loop that may or may not keep deadlines.
    pub maybe_paced_ns: i64,
}

struct Builder<'a> {
    recording: &'a Recording,
    phases: Phases<'a>,
    order: Order,
}

impl Builder<'_> {
    /// The last time up to `time` at which a thread was alive and not blocked.
    fn active_before(&self, thread: usize, time: i64) -> i64 {
        let thread = &self.recording.threads[thread];
        let time = time.clamp(thread.life.start, thread.life.end);
        thread.wait_at(time).map_or(time, |wait| wait.start)
    }

    /// A new mark in `thread`, and how long before `time` it is.
    fn mark(&mut self, thread: usize, time: i64) -> (Mark, f64) {
        let mark = Mark(self.order.marks as u32);
        self.order.marks += 1;
        let passed = self.active_before(thread, time);
        self.order.threads[thread].points.push((passed, Step::Pass(mark)));
        (mark, (time - passed) as f64)
    }

    /// Keeps the thread of `then` from passing its time before the thread of `first` has passed its own.
    fn add_edge(&mut self, first: (usize, i64), then: (usize, i64), step: fn(Mark) -> Step) {
        let time = self.active_before(then.0, then.1);
        if first.1 < time {
            let (mark, _) = self.mark(first.0, first.1);
            self.order.threads[then.0].points.push((time, step(mark)));
        }
    }

    fn require(&mut self, first: (usize, i64), then: (usize, i64)) {
        self.add_edge(first, then, |mark| Step::Await { mark, delay: 0.0 });
    }

    fn recorded_step(&mut self, wait: &Wait, mean_wait_ns: f64) -> Step {
        let length = wait.length() as f64;
        let release = wait.waker.map(|waker| self.mark(waker, wait.woken));
        let (mark, delay) =
            release.map_or((Mark::NEVER, 0.0), |(mark, early)| (mark, early + (wait.end - wait.woken) as f64));
        match release {
            // A delay that an `f32` cannot hold exactly is no hand-over of a lock.
            Some(_) if wait.is_contention() && f64::from(delay as f32) == delay => {
                let limit = length + LOCK_REACH * mean_wait_ns;
                Step::Contend { lock: wait.object, release: mark, delay: delay as f32, limit }
            }
            _ if wait.is_contention() => {
                Step::Contend { lock: wait.object, release: Mark::NEVER, delay: 0.0, limit: length }
            }
            Some(_) => Step::Await { mark, delay },
            None => Step::Sleep { length, unless: Mark::NEVER },
        }
    }

    fn add_recorded_waits(&mut self) {
        let mut by_lock = FxHashMap::<u32, (f64, f64)>::default();
        for (_, wait) in self.recording.waits().filter(|(_, wait)| wait.is_contention()) {
            let (ns, count) = by_lock.entry(wait.object).or_default();
            *ns += wait.length() as f64;
            *count += 1.0;
        }
        for (thread, wait) in self.recording.waits() {
            let step = self.recorded_step(wait, by_lock.get(&wait.object).map_or(0.0, |(ns, count)| ns / count));
            self.order.threads[thread].waits.push(step);
        }
    }
}

impl Order {
    pub fn of(recording: &Recording) -> Order {
        let unstarted = |_| ThreadOrder {
            start: Step::Sleep { length: 0.0, unless: Mark::NEVER },
            waits: Vec::new(),
            points: Vec::new(),
            is_needed: true,
        };
        let order = Order { threads: recording.threads.iter().map(unstarted).collect(), marks: 1, maybe_paced_ns: 0 };
        let mut builder = Builder { recording, phases: Phases::of(recording), order };
        builder.add_recorded_waits();
        builder.add_lives();
        builder.add_meetings();
        builder.add_timers();
        for thread in &mut builder.order.threads {
            thread.points.sort_by_key(|(time, step)| (*time, matches!(step, Step::Pass(_))));
        }
        builder.order
    }
}
