//! The ptrace engine, for where perf events are forbidden.
//!
//! It attaches to a running thread only for the moment of a sample. A lasting tracer would take away setuid rights,
//! keep other tracers out, and let ignored signals break the target's calls. Sleepers are never touched.

mod account;
mod births;
mod family;
mod gauge;
mod hazards;
mod ledger;
mod refusal;
mod repair;
mod sampling;
mod thread;
mod tracer;
mod weights;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU64;
use std::time::Duration;

use fathom_agent_journal::SOCKET_VARIABLE;
use fathom_agent_trace::scrambled;
use fathom_schemas::daemon::{Recording, Target};
use fathom_schemas::events::{PAGE_FAULTS, plain_name};
use fathom_schemas::manifest::{self, Analysis, Diagnostic, KernelTime, Sampling, Sight, Tally};
use fathom_schemas::text::file_name;
use fathom_schemas::units::Unit;

use super::counters::lacks_without_perf;
use super::{Engine, Reach, Sink, Started, Subject, Totals, attach_all};
use crate::procfs::{self, Stat};
use crate::sys;
use crate::{Error, Result};
use family::Family;
use hazards::Hazard;
use thread::FRESH_LOOK_NS;
use tracer::Tracer;

/// `pump` returns after this long, or three times as long while a stop is on its way.
const PUMP_NS: i64 = 5_000_000;
/// Threads are looked at this often even when no sample is due, to see their births and exits.
const MAX_LOOK_GAP_NS: i64 = 10_000_000;
/// While a launched program has not begun.
const EXEC_LOOK_GAP_NS: i64 = 250_000;
/// Looking at a thread costs a read of `/proc`, so idle ones take turns, this many a millisecond.
const IDLE_LOOKS_PER_MS: i64 = 8;
const MANY_THREADS: usize = 100;
/// How long the end of a run waits for stops that are on their way.
const SETTLE_NS: i64 = 2_000_000_000;
/// Threads that were left alone are reported once they had one part in this many of the CPU time.
const NOTABLE_SHARE: i64 = 50;

pub struct Ptrace {
    /// Set where it samples only some processes, for the perf engine. It drops one that executes another program.
    is_escort: bool,
    family: Family,
    tracer: Tracer,
    interval_ns: i64,
    next_sample_ns: i64,
    looked_ns: i64,
    /// The CPU on which the tracer last woke, and so took from whatever ran there.
    tick_cpu: u32,
    ticks: u64,
    stale_looks: u32,
    /// The idle thread whose turn is next.
    next_idle: u32,
    is_paused: bool,
    was_paused: bool,
    records_waits: bool,
    /// Each sample then also has the page faults since the one before.
    counts_faults: bool,
    counted_cpu_ns: i64,
    /// What a launched program and the children that it waited for have used.
    launch_cpu_ns: i64,
    left_alone_ns: BTreeMap<Hazard, i64>,
    /// For the perf engine, whose own samples then serve: threads that were left alone, and for how much CPU time.
    pub skipped: Vec<(u32, i64)>,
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
        Ptrace::escort(request.interval_ns, request.start_paused).map_err(Error::system("start the tracer"))?;
    let mut engine = Ptrace { is_escort: false, family: Family::new(true), records_waits, counts_faults, ..escort };
    if let Target::Launch { command, injection, .. } = &request.target {
        engine.family.launched_name = command.first().map_or("", |program| file_name(program)).to_owned();
        engine.family.launch_marker =
            injection.socket.as_ref().map(|socket| format!("{}={socket}", SOCKET_VARIABLE.to_string_lossy()));
    }
    let is_held = subject.reach == Reach::Launch;
    let mut diagnostics = Vec::from_iter(attach_all(subject, |pid| engine.take_on(pid, is_held), refusal::of_process)?);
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
        // With slack, the kernel would wake us together with the target's own timers.
        let _ = rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN));
        Ok(Ptrace {
            is_escort: true,
            family: Family::new(false),
            tracer: Tracer::new()?,
            interval_ns,
            next_sample_ns: sys::now_ns() + interval_ns,
            looked_ns: sys::now_ns(),
            tick_cpu: 0,
            ticks: 0,
            stale_looks: 0,
            next_idle: 0,
            is_paused,
            was_paused: is_paused,
            records_waits: false,
            counts_faults: false,
            counted_cpu_ns: 0,
            launch_cpu_ns: 0,
            left_alone_ns: BTreeMap::new(),
            skipped: Vec::new(),
            most_threads: 0,
        })
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.family.pids()
    }

    fn take_on(&mut self, pid: u32, is_held: bool) -> io::Result<()> {
        let no_process = || io::Error::from_raw_os_error(libc::ESRCH);
        let main = Stat::of(pid, pid).ok_or_else(no_process)?;
        let tids = procfs::tids(pid);
        let tid = tids.iter().copied().find(|&tid| Stat::is_alive(pid, tid)).ok_or_else(no_process)?;
        Tracer::check_rights(tid)?;
        if refusal::lasting_tracer(tid).is_some() {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        self.family.add(pid, main, is_held);
        for tid in tids {
            self.open_account(tid);
        }
        Ok(())
    }

    /// When the threads are next looked at, which may be before a sample is due.
    fn next_look_ns(&self) -> i64 {
        let longest_gap_ns = if self.family.awaits_exec() { EXEC_LOOK_GAP_NS } else { MAX_LOOK_GAP_NS };
        let latest_ns = self.looked_ns + longest_gap_ns;
        if self.is_paused {
            return latest_ns;
        }
        // Whether a thread may be stopped is judged against a recent look.
        let needs_fresh_look = self.next_sample_ns - self.looked_ns > FRESH_LOOK_NS * 2 / 3;
        latest_ns.min(self.next_sample_ns - if needs_fresh_look { FRESH_LOOK_NS / 3 } else { 0 })
    }

    /// Looks at the threads, and samples those at work if that is due.
    fn tick(&mut self, now_ns: i64, sink: &mut dyn Sink) {
        let is_sample_due = !self.is_paused && now_ns >= self.next_sample_ns;
        self.tick_cpu = rustix::thread::sched_getcpu() as u32;
        self.family.find_newcomers(sink);
        let threads = &self.family.threads;
        self.most_threads = self.most_threads.max(threads.len());

        let passed_ns = (now_ns - self.looked_ns).min(MAX_LOOK_GAP_NS);
        let idle_looks = (IDLE_LOOKS_PER_MS * passed_ns / 1_000_000).max(2) as usize;
        let in_turn = threads.range(self.next_idle..).chain(threads.range(..self.next_idle));
        let idle: Vec<u32> =
            in_turn.filter(|(_, thread)| thread.is_idle()).map(|(tid, _)| *tid).take(idle_looks).collect();
        let busy: Vec<u32> = threads.iter().filter(|(_, thread)| !thread.is_idle()).map(|(tid, _)| *tid).collect();
        self.next_idle = idle.last().map_or(0, |tid| tid + 1);
        for tid in busy.into_iter().chain(idle) {
            self.visit(tid, is_sample_due, sink);
            if !self.tracer.is_idle() {
                self.serve(0, sink);
            }
        }
        self.looked_ns = now_ns;
        if is_sample_due {
            // Uneven gaps keep samples from falling in step with the target, or with the kernel's tick.
            self.ticks += 1;
            let gap_ns = self.interval_ns * 3 / 4 + (scrambled(self.ticks) % (self.interval_ns as u64 / 2)) as i64;
            // A tick that overran must leave the target some time.
            self.next_sample_ns = (self.next_sample_ns + gap_ns).max(sys::now_ns() + self.interval_ns / 2);
        }
    }

    /// Counts the CPU time since each thread's last sample, which no sample will stand for.
    fn count_unsampled(&mut self) {
        let mut unsampled_ns = std::mem::take(&mut self.family.departed_cpu_ns);
        for thread in self.family.threads.values_mut().filter(|thread| !thread.has_exited) {
            unsampled_ns += thread.take_unsampled_ns();
        }
        if !self.is_paused {
            self.counted_cpu_ns += unsampled_ns;
        }
    }

    fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        if let Some((hazard, &cpu_ns)) = self.left_alone_ns.iter().max_by_key(|(_, cpu_ns)| **cpu_ns)
            && cpu_ns * NOTABLE_SHARE > self.counted_cpu_ns
        {
            diagnostics.push(hazard.diagnostic(cpu_ns));
        }
        if self.most_threads >= MANY_THREADS {
            let every_ms = self.most_threads as i64 / IDLE_LOOKS_PER_MS;
            let message = format!(
                "With {} threads, idle ones were looked at only every {every_ms} ms, so a shorter burst of work may be charged to a later stack.",
                self.most_threads
            );
            let fix = "Use the perf engine, for Python with --no-stops; `fathom doctor` says what that needs.";
            diagnostics.push(Diagnostic::info("many_threads", message, fix));
        }
        diagnostics
    }
}

impl Engine for Ptrace {
    fn pump(&mut self, sink: &mut dyn Sink) {
        let started_ns = sys::now_ns();
        let mut has_ticked = false;
        loop {
            let now_ns = sys::now_ns();
            let is_idle = self.tracer.is_idle();
            // Slow work waits until no thread can be standing for us.
            if is_idle && std::mem::take(&mut has_ticked) {
                self.family.list_if_due(sink);
                sink.caught_up();
                continue;
            }
            if now_ns - started_ns >= if is_idle { PUMP_NS } else { 3 * PUMP_NS } {
                return sink.caught_up();
            }
            let wait_ns = (self.next_look_ns() - now_ns).min(PUMP_NS);
            if wait_ns <= 0 {
                self.tick(now_ns, sink);
                has_ticked = true;
            } else if is_idle {
                std::thread::park_timeout(Duration::from_nanos(wait_ns as u64));
            } else {
                self.serve(wait_ns, sink);
            }
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.count_unsampled();
        self.is_paused = is_paused;
        self.was_paused |= is_paused;
        for tid in self.family.threads.keys().copied().collect::<Vec<_>>() {
            self.family.threads.entry(tid).and_modify(|thread| thread.account = None);
            self.open_account(tid);
        }
    }

    fn add_held(&mut self, pid: u32) -> io::Result<()> {
        self.take_on(pid, true)
    }

    fn add(&mut self, pid: u32) -> io::Result<()> {
        self.take_on(pid, false)
    }

    fn covers_newcomers(&self) -> bool {
        false
    }

    fn launch_ended(&mut self, cpu_ns: i64) {
        self.launch_cpu_ns = cpu_ns;
    }

    fn finish(mut self: Box<Self>, sink: &mut dyn Sink, _: &mut Tally) -> Totals {
        let deadline_ns = sys::now_ns() + SETTLE_NS;
        while !self.tracer.is_idle() && sys::now_ns() < deadline_ns {
            self.serve(PUMP_NS, sink);
        }
        for tid in self.family.threads.keys().copied().collect::<Vec<_>>() {
            self.visit(tid, false, sink);
        }
        self.count_unsampled();
        // The launch's own account also has the children that lived only between two looks.
        let counted_cpu_ns = self.counted_cpu_ns.max(if self.was_paused { 0 } else { self.launch_cpu_ns });
        Totals { counted_cpu_ns: Some(counted_cpu_ns), diagnostics: self.diagnostics(), ..Totals::default() }
    }
}
