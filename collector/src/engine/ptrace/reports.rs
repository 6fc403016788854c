//! What is done when a tracee stops or ends: a sample, a birth or an exec, and then letting it go on.

use super::account::Account;
use super::tracee::Tracee;
use super::{Ptrace, is_traced_by_us};
use crate::arch::StoppedRegisters;
use crate::engine::{Event, Extra, Sample, Sink, Task, UserStack};
use crate::procfs::{self, Stat};
use crate::sys;
use crate::sys::ptrace::{self, Report};

impl Ptrace {
    fn account_of(&mut self, tid: u32) -> Option<&mut Account> {
        self.tracees.get_mut(&tid)?.account.as_mut()
    }

    /// Takes on a thread that the kernel has attached for us. Its own first stop may come before its parent's.
    fn adopt(&mut self, tid: u32, parent: Option<Task>, sink: &mut dyn Sink) -> Option<()> {
        if self.tracees.contains_key(&tid) || !is_traced_by_us(tid) {
            return None;
        }
        let child = Task { pid: procfs::status_number(tid, "Tgid")?, tid };
        let creator = if child.pid == tid { procfs::status_number(tid, "PPid")? } else { child.pid };
        sink.handle(
            sys::now_ns(),
            Event::Fork { parent: parent.unwrap_or(Task { pid: creator, tid: creator }), child },
        );
        self.track(Tracee::newborn(child));
        Some(())
    }

    pub(super) fn handle(&mut self, tid: u32, report: Report, sink: &mut dyn Sink) {
        self.account_of(tid).and_then(|account| account.settle(false, sink));
        if report == Report::Ended {
            if let Some(mut tracee) = self.tracees.remove(&tid) {
                self.count_rest(&mut tracee);
                sink.handle(sys::now_ns(), Event::Exit(tracee.task));
            }
            return ptrace::reap(tid);
        }
        self.adopt(tid, None, sink);
        // Any stop uses up a pending interrupt.
        let was_interrupted = self.tracees.get_mut(&tid).is_some_and(Tracee::take_interrupt);
        match report {
            Report::Cloned => {
                let parent = self.tracees.get(&tid).map(|tracee| tracee.task);
                ptrace::event_tid(tid).ok().and_then(|child| self.adopt(child, parent, sink));
            }
            Report::Execed => self.exec(tid, sink),
            // A tracee is also woken by signals that it ignores, so those stops need the same repair.
            Report::Trap | Report::Signal(_) => {
                if let Ok(mut registers) = ptrace::registers(tid) {
                    if self.is_escort {
                        sink.handle(sys::now_ns(), Event::Held(tid));
                    }
                    if registers.undo_eintr() {
                        let _ = ptrace::set_registers(tid, &registers);
                    }
                    if was_interrupted && !self.is_paused {
                        self.sample(tid, &registers, sink);
                    }
                }
            }
            Report::GroupStop | Report::Ended => {}
        }
        let signal = if let Report::Signal(signal) = report { signal } else { 0 };
        if let Some(tracee) = self.tracees.get_mut(&tid) {
            tracee.was_signalled |= signal != 0;
            if tracee.is_leaving && ptrace::detach(tid, signal).is_ok() {
                return self.tracees.remove(&tid).into_iter().for_each(|mut tracee| self.count_rest(&mut tracee));
            }
        }
        self.account_of(tid).map(Account::release);
        let resumed = match report {
            Report::GroupStop => ptrace::listen(tid),
            _ => ptrace::resume(tid, signal),
        };
        // After an exec by another thread than the main one, the kernel wants the report taken first.
        if resumed.is_err() && report == Report::Execed {
            ptrace::reap(tid);
            let _ = ptrace::resume(tid, 0);
        }
    }

    fn exec(&mut self, pid: u32, sink: &mut dyn Sink) {
        // The thread that called exec has taken over the main thread's id, and the others are gone.
        let was_tracked = self.tracees.contains_key(&pid) && !self.awaits_exec;
        let is_alone = self.tracees.values().filter(|tracee| tracee.task.pid == pid).count() == 1;
        self.awaits_exec = false;
        if !(was_tracked && is_alone) {
            self.tracees.retain(|_, tracee| tracee.task.pid != pid);
            self.track(Tracee::running(Task { pid, tid: pid }));
        }
        self.tracees.get_mut(&pid).into_iter().for_each(|tracee| tracee.is_leaving |= self.is_escort);
        sink.handle(
            sys::now_ns(),
            Event::Exec { pid, name: Stat::of(pid, pid).map(|stat| stat.name).unwrap_or_default() },
        );
    }

    fn sample(&mut self, tid: u32, registers: &StoppedRegisters, sink: &mut dyn Sink) -> Option<()> {
        let tracee = self.tracees.get_mut(&tid)?;
        let weight = tracee.weigh(registers.is_leaving_syscall(), self.interval_ns)?;
        self.counted_cpu_ns += weight;
        let stack = if registers.is_64_bit() {
            UserStack::Stopped { sees_mappings: self.is_escort }
        } else {
            UserStack::Unsupported { is_stopped: true }
        };
        let faults = Some(tracee.take_faults()).filter(|&faults| self.counts_faults && faults > 0);
        let sample = Sample {
            extra: faults.map_or(Extra::Nothing, |faults| Extra::Weights(vec![(1, faults)])),
            task: tracee.task,
            cpu: tracee.cpu,
            event: 0,
            weight,
            kernel: Vec::new(),
            registers: Some(registers.general()),
            stack,
        };
        let stopped_ns = sys::now_ns();
        sink.handle(stopped_ns, Event::Sample(Box::new(sample)));
        tracee.rest_after(stopped_ns, sys::now_ns());
        Some(())
    }
}
