//! One sample: look at a thread, attach if it is at work, read it, mend its system call, and let it go.

use super::account::Account;
use super::hazards::Hazard;
use super::thread::{Activity, Request};
use super::{Ptrace, repair};
use crate::arch::StoppedRegisters;
use crate::engine::{Event, Extra, Sample, Sink, Task, UserStack};
use crate::sys;
use crate::sys::ptrace::{self, Report};

/// A thread on another CPU stops within this long. Sleeping meanwhile would add a wake-up to the time that it stands.
const SPIN_NS: i64 = 60_000;
/// An exec takes longer than this, so a quicker stop is of the program that was looked at.
const PROMPT_STOP_NS: i64 = 100_000;
/// If the tracer has lost its CPU for this long since a look, the thread may have been asleep for most of that.
const STALE_LOOK_NS: i64 = 200_000;
/// Of the time for which a thread was left alone, its next sample stands for at most this many intervals.
const CARRIED_INTERVALS: i64 = 4;

impl Ptrace {
    /// Reports what has happened to the thread, and samples it if `may_stop` and it is at work.
    pub(super) fn visit(&mut self, tid: u32, may_stop: bool, sink: &mut dyn Sink) -> Option<()> {
        if self.tracer.is_attached(tid) {
            return None;
        }
        let thread = self.family.threads.get_mut(&tid)?;
        let task = thread.task;
        let now_ns = sys::now_ns();
        let counters = thread.read_counters();
        if thread.sleeps_on(counters, now_ns) {
            if may_stop {
                thread.weights.take_turn(now_ns);
            }
            return None;
        }
        let stat = thread.read_stat();
        let goes_on = self.family.observe(task, stat.as_ref(), sink) && !self.family.is_held(task.pid);
        self.open_account(tid);
        let stat = stat.filter(|_| goes_on)?;

        let thread = self.family.threads.get_mut(&tid)?;
        let had_breakable_waits = thread.has_breakable_waits;
        let activity = thread.look(counters, &stat, now_ns, sink);
        let is_wanted = may_stop && activity != Activity::Resting && !thread.is_spared(now_ns);
        if may_stop && activity == Activity::Resting {
            thread.weights.take_turn(now_ns);
        }
        if thread.has_breakable_waits && !had_breakable_waits {
            self.family.count_breakable_thread(task.pid);
        }
        if !is_wanted {
            return None;
        }
        let clearance = match activity {
            Activity::Working => self.family.clear_for_stop(task, &stat),
            _ => Err(Hazard::MayBeInTimedWait),
        };
        match clearance {
            Ok(trampoline) => self.stop(task, Request { time_ns: now_ns, stat, trampoline }, sink),
            Err(hazard) => self.leave_alone(task, hazard),
        }
    }

    pub(super) fn open_account(&mut self, tid: u32) {
        if let Some(thread) = self.family.threads.get(&tid)
            && self.records_waits
            && thread.account.is_none()
            && !(self.is_paused || thread.has_exited || self.family.is_held(thread.task.pid))
        {
            self.family.threads.entry(tid).and_modify(|thread| thread.account = Account::open(thread.task));
        }
    }

    fn leave_alone(&mut self, task: Task, hazard: Hazard) -> Option<()> {
        let thread = self.family.threads.get_mut(&task.tid)?;
        let lost_ns = thread.weights.write_off(thread.cpu_ns(), CARRIED_INTERVALS * self.interval_ns);
        self.counted_cpu_ns += lost_ns;
        if self.is_escort {
            self.skipped.push((task.tid, lost_ns));
        } else {
            *self.left_alone_ns.entry(hazard).or_default() += lost_ns;
        }
        Some(())
    }

    fn stop(&mut self, task: Task, request: Request, sink: &mut dyn Sink) -> Option<()> {
        let is_on_our_cpu = request.stat.cpu == rustix::thread::sched_getcpu() as u32;
        if sys::now_ns() - request.time_ns > STALE_LOOK_NS {
            self.stale_looks += 1;
            // On a machine where every look is that slow, some must still count.
            if !self.stale_looks.is_multiple_of(8) {
                return None;
            }
        }
        self.stale_looks = 0;
        match self.tracer.request_stop(task) {
            Ok(()) => {
                let thread = self.family.threads.get_mut(&task.tid)?;
                thread.weights.take_turn(request.time_ns);
                thread.request = Some(request);
            }
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => return None,
            Err(_) => return self.leave_alone(task, Hazard::Refused),
        }
        // One at a time, so that no thread stands in line while the others are read.
        let until_ns = sys::now_ns() + SPIN_NS;
        while !is_on_our_cpu && self.tracer.is_attached(task.tid) && sys::now_ns() < until_ns {
            self.serve(0, sink);
        }
        Some(())
    }

    /// Handles the next thread that stops within `limit_ns`.
    pub(super) fn serve(&mut self, limit_ns: i64, sink: &mut dyn Sink) {
        let Some((tid, report)) = self.tracer.next_stop(limit_ns) else { return };
        let stopped_ns = sys::now_ns();
        let request = self.family.threads.get_mut(&tid).and_then(|thread| thread.request.take());
        // Job control breaks calls off without us too.
        if report != Report::GroupStop
            && let Ok(registers) = ptrace::registers(tid)
        {
            // First, as the target is sound from here on even if we are killed.
            let trampoline = request.as_ref().map(|request| request.trampoline);
            let trampoline = trampoline.or_else(|| repair::trampoline_address(tid)).unwrap_or(0);
            if repair::repair(tid, registers, trampoline).is_err() {
                self.family.threads.entry(tid).and_modify(|thread| thread.had_failed_repair = true);
            }
            if self.is_escort {
                sink.handle(stopped_ns, Event::Held(tid));
            }
            if let Some(request) = request {
                self.sample(tid, &request, &registers, sink);
            }
        }
        if let Some(thread) = self.family.threads.get_mut(&tid) {
            let now_ns = sys::now_ns();
            thread.spare_after(stopped_ns, now_ns);
            thread.weights.note_release(now_ns);
            if let Some(account) = &mut thread.account {
                account.release();
            }
        }
        self.tracer.release(tid, report);
    }

    fn sample(&mut self, tid: u32, request: &Request, registers: &StoppedRegisters, sink: &mut dyn Sink) -> Option<()> {
        let thread = self.family.threads.get_mut(&tid)?;
        let task = thread.task;
        if let Some(account) = &mut thread.account {
            account.settle(false, sink);
        }
        let counters = thread.read_counters();
        let was_on_cpu = thread.stopped(counters);
        if sys::now_ns() - request.time_ns > PROMPT_STOP_NS {
            let stat = thread.read_stat();
            self.family.observe(task, stat.as_ref(), sink).then_some(())?;
        }
        let is_in_call = registers.returning_call().is_some();
        let weights = &mut self.family.threads.get_mut(&tid)?.weights;
        // A thread that was waiting for a CPU in a call had most likely just woken, so its time went elsewhere.
        // One that works in a call between many short sleeps looks the same, and the kernel's count tells them apart.
        let was_preempted_by_us = request.stat.cpu == self.tick_cpu;
        if self.is_paused || (is_in_call && !was_on_cpu && !was_preempted_by_us && weights.owed_to_calls_ns() <= 0) {
            return None;
        }
        let weight = weights.weigh(counters.map(|counters| counters.cpu_ns), is_in_call, self.interval_ns)?;
        self.counted_cpu_ns += weight;
        let extra = match weights.take_faults() {
            faults @ 1.. if self.counts_faults => Extra::Weights(vec![(1, faults)]),
            _ => Extra::Nothing,
        };
        let stack = if registers.is_64_bit() {
            UserStack::Stopped { sees_mappings: self.is_escort }
        } else {
            UserStack::Unsupported { is_stopped: true }
        };
        let sample = Sample {
            task,
            cpu: request.stat.cpu,
            event: 0,
            weight,
            kernel: Vec::new(),
            registers: Some(registers.general()),
            stack,
            extra,
        };
        sink.handle(sys::now_ns(), Event::Sample(Box::new(sample)));
        Some(())
    }
}
