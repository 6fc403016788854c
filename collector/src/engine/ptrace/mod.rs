//! The ptrace engine, for where perf events are forbidden. It briefly stops threads that are running, and
//! weights each sample by the CPU time that its thread has used since the last. Sleepers are never touched.

mod account;
mod gauge;
mod ledger;
mod refusal;
mod reports;
mod system_time;
mod tracee;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use fathom_schemas::daemon::Recording;
use fathom_schemas::events::{PAGE_FAULTS, plain_name};
use fathom_schemas::manifest::{self, Analysis, Diagnostic, KernelTime, Sampling, Sight, Tally};
use fathom_schemas::units::Unit;

use super::counters::lacks_without_perf;
use super::{Engine, Reach, Sink, Started, Subject, Task, Totals, attach_all};
use crate::procfs::{self, Stat};
use crate::sys::{self, ptrace, ticker::Ticker};
use crate::{Error, Result};
use account::Account;
use tracee::Tracee;

/// The longest that `pump` goes without returning.
const MAX_WAKE_NS: i64 = 10_000_000;
/// Looking at a thread costs a read of `/proc`, so idle ones take turns, this many a millisecond.
const IDLE_LOOKS_PER_MS: i64 = 8;
const MANY_THREADS: usize = 100;
const SETTLE_NS: i64 = 500_000_000;
const MAX_SCANS: usize = 100;
/// A thread on another CPU stops within this long. Sleeping meanwhile would add a wake-up to the time that it stands.
const SPIN_NS: i64 = 40_000;

pub struct Ptrace {
    /// Set where it samples only some processes, for the perf engine. It lets go of one that executes another program.
    is_escort: bool,
    tracees: BTreeMap<u32, Tracee>,
    _ticker: Ticker,
    interval_ns: i64,
    next_tick_ns: i64,
    spins_until_ns: i64,
    /// The idle thread whose turn is next.
    next_idle: u32,
    is_paused: bool,
    /// A launched child still runs Fathom's code until its exec.
    awaits_exec: bool,
    records_waits: bool,
    /// Each sample then also has the page faults since the one before.
    counts_faults: bool,
    counted_cpu_ns: i64,
    most_threads: usize,
}

pub fn start(request: &Recording, subject: &Subject) -> Result<Started> {
    if subject.reach == Reach::System {
        return Err(Error::refused(
            "the ptrace engine cannot sample the whole system",
            "Use --pid, --process or --cgroup, or the perf engine.",
        ));
    }
    let records_waits = request.analysis.has_waits();
    let (faults, others): (Vec<_>, Vec<_>) =
        request.counters.iter().cloned().partition(|name| plain_name(name) == PAGE_FAULTS);
    let counts_faults = !faults.is_empty() || matches!(request.analysis, Analysis::MemoryAccess | Analysis::Uarch);
    if records_waits && !std::path::Path::new("/proc/self/schedstat").exists() {
        return Err(Error::refused(
            "this kernel keeps no scheduler statistics, which the ptrace engine needs for waits",
            "Use the perf engine, or a kernel built with CONFIG_SCHED_INFO.",
        ));
    }
    let escort =
        Ptrace::escort(request.interval_ns, request.start_paused).map_err(Error::system("start the sampling timer"))?;
    let mut engine = Ptrace {
        is_escort: false,
        records_waits,
        counts_faults,
        awaits_exec: subject.reach == Reach::Launch,
        ..escort
    };
    let mut diagnostics = Vec::from_iter(attach_all(subject, |pid| engine.add(pid), refusal::of_process)?);
    diagnostics.extend(lacks_without_perf(request.analysis));
    if !others.is_empty() {
        let message =
            format!("{} was not sampled: the ptrace engine has only CPU time and page faults.", others.join(", "));
        diagnostics.push(Diagnostic::warning(
            "counter_unavailable",
            message,
            "Use the perf engine; `fathom doctor` says what that needs.",
        ));
    }
    let sampling = Sampling {
        engine: manifest::Engine::Ptrace,
        reason: "Running threads are stopped for a moment at each sample.".to_owned(),
        interval_ns: request.interval_ns,
        stacks: request.stacks,
        kernel: KernelTime::InCaller,
        events: std::iter::once(manifest::Event::cpu_time())
            .chain(counts_faults.then(|| manifest::Event::new(PAGE_FAULTS, Unit::Count)))
            .collect(),
        waits: records_waits.then_some(Sight::Counters),
        ..Sampling::default()
    };
    Ok(Started { engine: Box::new(engine), sampling, diagnostics })
}

impl Ptrace {
    pub fn escort(interval_ns: i64, is_paused: bool) -> io::Result<Ptrace> {
        Ok(Ptrace {
            is_escort: true,
            records_waits: false,
            counts_faults: false,
            tracees: BTreeMap::new(),
            _ticker: Ticker::start(interval_ns.min(MAX_WAKE_NS))?,
            interval_ns,
            next_tick_ns: sys::now_ns() + interval_ns,
            spins_until_ns: 0,
            next_idle: 0,
            is_paused,
            awaits_exec: false,
            counted_cpu_ns: 0,
            most_threads: 0,
        })
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.tracees.values().map(|tracee| tracee.task.pid)
    }

    /// Interrupts the threads that are running.
    fn tick(&mut self, now_ns: i64, sink: &mut dyn Sink) {
        self.most_threads = self.most_threads.max(self.tracees.len());
        let turns = (IDLE_LOOKS_PER_MS * self.interval_ns / 1_000_000).max(2) as usize;
        let in_turn = self.tracees.range(self.next_idle..).chain(self.tracees.range(..self.next_idle));
        let mut tids: Vec<u32> =
            in_turn.filter(|(_, tracee)| tracee.is_idle()).map(|(tid, _)| *tid).take(turns).collect();
        self.next_idle = tids.last().map_or(0, |tid| tid + 1);
        tids.extend(self.tracees.iter().filter(|(_, tracee)| !tracee.is_idle()).map(|(tid, _)| *tid));
        for tid in &tids {
            self.tracees.get_mut(tid).and_then(|tracee| tracee.look(now_ns, sink));
        }
        sink.caught_up();
        let mut stopping =
            tids.iter().filter_map(|tid| self.tracees.get(tid)).filter(|tracee| tracee.awaits_stop()).peekable();
        let own_cpu = rustix::thread::sched_getcpu() as u32;
        if stopping.peek().is_some() && stopping.all(|tracee| tracee.cpu != own_cpu) {
            self.spins_until_ns = sys::now_ns() + SPIN_NS;
        }
    }

    fn track(&mut self, mut tracee: Tracee) {
        tracee.account = self.account_for(tracee.task);
        self.tracees.insert(tracee.task.tid, tracee);
    }

    fn account_for(&self, task: Task) -> Option<Account> {
        (self.records_waits && !self.is_paused && !self.awaits_exec).then(|| Account::open(task))?
    }

    /// Counts the CPU time since the thread's last sample, which no sample will stand for.
    fn count_rest(&mut self, tracee: &mut Tracee) {
        let rest_ns = tracee.take_rest_ns();
        self.counted_cpu_ns += if self.is_paused || self.awaits_exec { 0 } else { rest_ns };
    }

    fn count_rest_of_all(&mut self) {
        let mut tracees = std::mem::take(&mut self.tracees);
        tracees.values_mut().for_each(|tracee| self.count_rest(tracee));
        self.tracees = tracees;
    }

    /// Stops the threads that pass and detaches from them, sleepers too.
    fn let_go(&mut self, is_chosen: impl Fn(Task) -> bool, deadline_ns: i64, sink: &mut dyn Sink) {
        for tracee in self.tracees.values_mut().filter(|tracee| is_chosen(tracee.task)) {
            let is_alive = Stat::is_alive(tracee.task.pid, tracee.task.tid);
            tracee.is_leaving = is_alive && ptrace::interrupt(tracee.task.tid).is_ok();
        }
        while self.tracees.values().any(|tracee| tracee.is_leaving) && sys::now_ns() < deadline_ns && self.serve(sink) {
        }
    }

    /// Handles the next report. Returns false if there was no tracee to wait for.
    fn serve(&mut self, sink: &mut dyn Sink) -> bool {
        let Ok(report) = ptrace::wait(sys::now_ns() >= self.spins_until_ns) else { return false };
        if let Some((tid, report)) = report {
            self.spins_until_ns = 0;
            self.handle(tid, report, sink);
        }
        true
    }
}

fn is_traced_by_us(tid: u32) -> bool {
    procfs::status_number(tid, "TracerPid") == Some(rustix::thread::gettid().as_raw_nonzero().get() as u32)
}

impl Engine for Ptrace {
    fn pump(&mut self, sink: &mut dyn Sink) {
        let (started_ns, early_ns) = (sys::now_ns(), self.interval_ns.min(MAX_WAKE_NS) / 2);
        let mut now_ns = started_ns;
        while now_ns - started_ns < MAX_WAKE_NS / 2 {
            if now_ns + early_ns >= self.next_tick_ns {
                if !self.is_paused && !self.awaits_exec {
                    self.tick(now_ns, sink);
                }
                // A tick that overran must leave time to serve the threads that it stopped.
                self.next_tick_ns =
                    (self.next_tick_ns + self.interval_ns).max(sys::now_ns() + self.interval_ns * 3 / 4);
            }
            if !self.serve(sink) {
                return std::thread::park_timeout(Duration::from_nanos(MAX_WAKE_NS as u64));
            }
            now_ns = sys::now_ns();
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.count_rest_of_all();
        self.is_paused = is_paused;
        std::mem::take(&mut self.tracees).into_values().for_each(|tracee| self.track(tracee));
    }

    fn add_held(&mut self, pid: u32) -> io::Result<()> {
        self.awaits_exec = true;
        self.add(pid)
    }

    /// Seizes each thread, and scans again until none is new. The kernel attaches those born after that.
    fn add(&mut self, pid: u32) -> io::Result<()> {
        let mut outcome = Err(io::Error::from_raw_os_error(libc::ESRCH));
        for _ in 0..MAX_SCANS {
            let before = self.tracees.len();
            for tid in procfs::tids(pid) {
                if self.tracees.contains_key(&tid) {
                    continue;
                }
                match ptrace::seize(tid, !self.is_escort) {
                    Ok(()) => {
                        self.track(Tracee::running(Task { pid, tid }));
                        outcome = Ok(());
                    }
                    Err(_) if is_traced_by_us(tid) => outcome = Ok(()),
                    Err(cause) => outcome = outcome.or(Err(cause)),
                }
            }
            if self.tracees.len() == before {
                break;
            }
        }
        outcome
    }

    fn covers_newcomers(&self) -> bool {
        false
    }

    /// Detaching would have to stop every thread, sleepers too. The kernel needs no stop to let go of them when
    /// this thread exits, so only the interrupts that are already on their way are seen through.
    ///
    /// A process that gets signals is the exception. An ignored one still wakes a tracee, and nobody would be left
    /// to repair that EINTR. Its main thread goes first, as that decides whether a signal to the process is queued.
    fn finish(mut self: Box<Self>, sink: &mut dyn Sink, _: &mut Tally) -> Totals {
        let deadline_ns = sys::now_ns() + SETTLE_NS;
        let signalled = self.tracees.values().filter(|tracee| tracee.was_signalled);
        let signalled: BTreeSet<u32> = signalled.map(|tracee| tracee.task.pid).collect();
        self.let_go(|task| signalled.contains(&task.tid), deadline_ns, sink);
        self.let_go(|task| signalled.contains(&task.pid), deadline_ns, sink);
        while self.tracees.values().any(Tracee::awaits_stop) && sys::now_ns() < deadline_ns && self.serve(sink) {}
        self.count_rest_of_all();
        let many = (self.most_threads >= MANY_THREADS).then(|| {
            let every_ms = self.most_threads as i64 / IDLE_LOOKS_PER_MS;
            let message = format!(
                "With {} threads, idle ones were looked at only every {every_ms} ms, so a shorter burst of work may be charged to a later stack.",
                self.most_threads
            );
            Diagnostic::info("many_threads", message, "Use the perf engine; `fathom doctor` says what that needs.")
        });
        Totals { counted_cpu_ns: Some(self.counted_cpu_ns), diagnostics: Vec::from_iter(many), ..Totals::default() }
    }
}
