//! Wait time, wall time, blame and the critical path as samples, so that every view can show them.

use fathom_schemas::events::Derived;
use fathom_schemas::filter::{SampleFilter, TimeRange};
use fathom_schemas::stored::{Sample, Wait};
use fathom_schemas::waits::WaitKind;

use super::blame::{Cause, causes};
use super::{Threading, Tick, Window};
use crate::profile::NO_CPU;

struct Maker<'a> {
    threading: &'a Threading,
    window: Window<'a>,
    /// By object.
    is_wanted: Vec<bool>,
    rows: Vec<Sample>,
}

impl Maker<'_> {
    fn wants(&self, wait: &Wait) -> bool {
        self.is_wanted[self.threading.threads.place(wait).object as usize]
    }

    fn tick(&mut self, tick: &Tick, weight: i64) {
        let Tick { time_ns, thread, stack, cpu, .. } = *tick;
        let is_kept = weight > 0 && self.window.has(time_ns);
        self.rows.extend(is_kept.then(|| Sample {
            time_ns,
            thread,
            cpu: cpu.into(),
            weight,
            stack,
            ..Sample::default()
        }));
    }

    /// A sample at the end of the kept part of `part`, which weighs `count` times that part's length.
    fn wait(&mut self, wait: &Wait, part: Option<TimeRange>, count: i64) {
        let Some(part) = part.and_then(|part| part.within(self.window.range)) else { return };
        let (thread, weight) = (wait.thread, self.window.kept(part) * count);
        let (time_ns, stack) = (part.end_ns - 1, self.threading.threads.place(wait).stack);
        let sample = Sample { time_ns, thread, cpu: NO_CPU.into(), weight, stack, ..Sample::default() };
        self.rows.extend((weight > 0).then_some(sample));
    }

    fn blame(&mut self) {
        let threads = &self.threading.threads;
        let is_blocked = |wait: &&Wait| self.wants(wait) && threads.place(wait).kind != WaitKind::Preempted;
        let waits = threads.waits.iter().filter(is_blocked).collect();
        causes(threads, waits, self.window.range, |cause, count| match cause {
            Cause::Work(tick) => self.tick(tick, tick.weight * count),
            Cause::Wait(wait, part) => self.wait(wait, Some(part), count),
        });
    }
}

/// The samples of `event`, or of CPU time, that the filter's range, bars and object keep.
pub fn samples(threading: &Threading, event: Option<Derived>, filter: &SampleFilter) -> Vec<Sample> {
    let threads = &threading.threads;
    let is_wanted = threads.objects.iter().map(|object| filter.object.as_ref().is_none_or(|wanted| wanted == object));
    let mut maker =
        Maker { threading, window: Window::new(threading, filter), is_wanted: is_wanted.collect(), rows: Vec::new() };
    let lives: Vec<_> = (0..threads.lives.len() as u32).map(|thread| (thread, threading.usage.grid.span)).collect();
    let spans = match event {
        Some(Derived::CriticalPath) => threading.critical_path().unwrap_or_default(),
        Some(Derived::Blame) => {
            maker.blame();
            &[]
        }
        _ => &lives,
    };
    for &(thread, span) in spans {
        if event != Some(Derived::WaitTime) && filter.object.is_none() {
            threads.ticks_in(thread, span).iter().for_each(|tick| maker.tick(tick, tick.weight));
        }
        for wait in threads.waits_in(thread, span).iter().filter(|_| event.is_some()) {
            // Preemption has a stack too, but it is no wait of the code's own.
            let is_apart = event == Some(Derived::WaitTime)
                && filter.object.is_none()
                && threads.place(wait).kind == WaitKind::Preempted;
            if maker.wants(wait) && !is_apart {
                maker.wait(wait, wait.range().within(span), 1);
            }
        }
    }
    maker.rows.sort_unstable_by_key(|row| row.time_ns);
    maker.rows
}

#[cfg(test)]
mod tests {
    use crate::threading::testing::folded;

    /// `first` works and then wakes `second`, while `bystander` does more work than either, for nothing.
    const RELAY: &str = "
        0: 0-40 run produce; 40-100 condvar done
        1: 0-40 mutex gate by 0; 40-70 run consume; 70-90 sleep -; 90-100 run consume
        2: 0-80 run bystander";

    #[test]
    fn wait_time_is_cut_to_the_range() {
        assert_eq!(folded(RELAY, "event=wait_time"), "pthread_cond_wait 60|pthread_mutex_lock 40|usleep 20");
        assert_eq!(
            folded(RELAY, "event=wait_time&range=30000000-50000000"),
            "pthread_cond_wait 10|pthread_mutex_lock 10"
        );
        assert_eq!(folded(RELAY, "event=wait_time&object=mutex:gate"), "pthread_mutex_lock 40");
    }

    #[test]
    fn wall_time_is_each_threads_whole_life() {
        assert_eq!(folded(RELAY, "event=wall_time&thread=1"), "consume 40|pthread_mutex_lock 40|usleep 20");
    }

    #[test]
    fn blame_goes_to_what_the_waker_did_meanwhile() {
        assert_eq!(folded(RELAY, "event=blame"), "produce 40");
    }

    #[test]
    fn blame_follows_a_queue_back_to_the_holder() {
        let queue = "
            0: 0-80 run hold; 80-100 run other
            1: 0-80 mutex gate by 0; 80-85 run brief
            2: 0-85 mutex gate by 1; 85-90 run brief
            3: 0-40 run other; 40-90 mutex gate by 2; 90-95 run brief";
        assert_eq!(folded(queue, "event=blame"), "brief 15|hold 200");
    }

    #[test]
    fn the_critical_path_leaves_out_work_that_nobody_waited_for() {
        assert_eq!(folded(RELAY, "event=critical_path"), "consume 40|produce 40|usleep 20");
    }

    #[test]
    fn a_bar_of_the_histogram_keeps_its_moments() {
        assert_eq!(folded(RELAY, "busy-cpus=1"), "bystander 10|consume 10");
    }
}
