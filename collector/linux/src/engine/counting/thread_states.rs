//! Scans `/proc` for a target's processes and threads. It reports their forks, execs and exits, and adds up how long
//! the threads run, wait for a CPU, and are blocked.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fathom_core::{Event, MonotonicNs, Pid, Task, Tid};
use fathom_schemas::manifest::Tally;
use fathom_schemas::measured::ThreadStateTotals;
use rustc_hash::FxHashMap;

use crate::capacity::{CpuLimits, WORKING_SAMPLES};
use crate::clock;
use crate::proc::{self, Schedstat, Stat};

/// An exec shows as a change of program. If the launched program is Fathom itself, it is assumed after this many scans.
const MAX_SCANS_BEFORE_EXEC: u32 = 20;
/// A thread counts as working if it has run for one part in this many of the time between two scans.
const WORKING_SHARE: i64 = 100;
/// A thread's affinity counts towards the target's CPUs if it has run for one part in this many of that time.
const BUSY_SHARE: i64 = 4;

/// Parts of the paths in `/proc/PID/maps` that show which further analysis would suit a program.
const OPENMP_LIBRARIES: [&str; 4] = ["/libgomp", "/libomp", "/libiomp", "/libmpi"];
const GPU_FILES: [&str; 3] = ["/libOpenCL", "/libcuda.", "/dev/dri/"];

#[derive(Default)]
struct Process {
    /// The thread that forked it, until that fork has been reported.
    unreported_parent: Option<Task>,
    /// A launched child runs Fathom's own code until its exec.
    is_before_exec: bool,
    program: Option<PathBuf>,
    /// Each thread's counters at the last scan.
    threads: FxHashMap<Tid, Schedstat>,
    scans_since_exec: u32,
}

/// The forks, execs and exits that a scan has found.
pub type Events = Vec<(MonotonicNs, Event)>;

struct Child {
    pid: Pid,
    parent: Task,
}

pub struct ThreadStates {
    processes: BTreeMap<Pid, Process>,
    /// The name of the program, if the target is a launch.
    launched_name: Option<String>,
    totals: ThreadStateTotals,
    cpu_limits: CpuLimits,
    last_scan: Option<MonotonicNs>,
    /// How many threads the current scan has found working.
    working_threads: u32,
}

fn program_of(pid: Pid) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}

fn read_task_file(task: Task, file: &str) -> Option<String> {
    proc::read_small(&proc::task_path(task, file), &mut [0; 4096])
}

fn is_in_futex_wait(task: Task) -> bool {
    read_task_file(task, "wchan").is_some_and(|kernel_function| kernel_function.contains("futex"))
}

impl ThreadStates {
    pub fn new(launched_name: Option<String>) -> ThreadStates {
        ThreadStates {
            processes: BTreeMap::new(),
            launched_name,
            totals: ThreadStateTotals::default(),
            cpu_limits: CpuLimits::default(),
            last_scan: None,
            working_threads: 0,
        }
    }

    pub fn add_process(&mut self, pid: Pid) {
        let is_before_exec = self.launched_name.is_some();
        let process = Process { is_before_exec, program: program_of(pid), ..Process::default() };
        self.processes.entry(pid).or_insert(process);
    }

    /// Whether it has no process, and has never seen a thread.
    pub fn is_unused(&self) -> bool {
        self.processes.is_empty() && self.totals.most_threads == 0
    }

    pub fn awaits_exec(&self) -> bool {
        let is_waiting = |process: &Process| process.is_before_exec && process.scans_since_exec < MAX_SCANS_BEFORE_EXEC;
        self.processes.values().any(is_waiting)
    }

    pub fn write_totals(&self, tally: &mut Tally) {
        tally.thread_states = if self.is_unused() { None } else { Some(self.totals) };
        tally.capacity = self.cpu_limits.measure(tally.capacity);
    }

    /// Reads every process and thread once. During a pause it keeps track of them, and adds up no time.
    pub fn scan(&mut self, is_paused: bool, events: &mut Events) {
        let now = clock::now();
        let elapsed_ns = if is_paused { None } else { self.last_scan.map(|last_scan| now - last_scan) };
        self.working_threads = 0;
        let mut pending = std::mem::take(&mut self.processes);
        while let Some((pid, mut process)) = pending.pop_first() {
            for child in self.scan_process(pid, &mut process, elapsed_ns, events) {
                let is_known = self.processes.contains_key(&child.pid) || pending.contains_key(&child.pid);
                if !is_known && proc::is_alive(Task::main_thread_of(child.pid)) {
                    // It starts with its parent's program, so that its first scan finds any exec.
                    let program = process.program.clone();
                    let forked = Process { unreported_parent: Some(child.parent), program, ..Process::default() };
                    pending.insert(child.pid, forked);
                }
            }
            if process.is_before_exec || !process.threads.is_empty() {
                self.processes.insert(pid, process);
            }
        }
        if self.working_threads > 1 {
            self.totals.shared_ns += elapsed_ns.unwrap_or(0);
        }
        let thread_count = self.processes.values().map(|process| process.threads.len() as u32).sum();
        self.totals.most_threads = self.totals.most_threads.max(thread_count);
        self.last_scan = Some(now);
    }

    /// Scans one process, and returns its children. `elapsed_ns` is the time since the last scan, if that is to be
    /// added up.
    fn scan_process(
        &mut self,
        pid: Pid,
        process: &mut Process,
        elapsed_ns: Option<i64>,
        events: &mut Events,
    ) -> Vec<Child> {
        let now = clock::now();
        let program = program_of(pid);
        process.scans_since_exec += 1;
        if process.is_before_exec && program == process.program && process.scans_since_exec < MAX_SCANS_BEFORE_EXEC {
            return Vec::new();
        }
        if let Some(parent) = process.unreported_parent.take() {
            events.push((now, Event::Fork { parent, child: Task::main_thread_of(pid) }));
        }
        if process.is_before_exec || (program.is_some() && program != process.program) {
            let name = Stat::of_main_thread(pid).map(|stat| stat.name).or_else(|| self.launched_name.clone());
            events.push((now, Event::Exec { pid, name: name.unwrap_or_default() }));
            process.is_before_exec = false;
            process.program = program;
            process.scans_since_exec = 1;
            process.threads.entry(pid.main_thread()).or_default();
            let samples = 1;
            self.cpu_limits.observe(pid.main_thread(), samples);
        }
        let children = self.scan_threads(pid, process, now, elapsed_ns, events);
        // Most libraries are loaded early, so the mappings are read ever more seldom.
        if process.scans_since_exec.is_power_of_two() {
            let maps = proc::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            self.totals.uses_openmp |= OPENMP_LIBRARIES.iter().any(|name| maps.contains(name));
            self.totals.uses_gpu |= GPU_FILES.iter().any(|name| maps.contains(name));
        }
        children
    }

    /// Scans a process's threads, and returns the children of all of them.
    fn scan_threads(
        &mut self,
        pid: Pid,
        process: &mut Process,
        now: MonotonicNs,
        elapsed_ns: Option<i64>,
        events: &mut Events,
    ) -> Vec<Child> {
        let tids = proc::tids(pid);
        let mut exited: Vec<Tid> = process.threads.keys().copied().filter(|tid| !tids.contains(tid)).collect();
        let mut children = Vec::new();
        for tid in tids {
            let task = Task { pid, tid };
            let stat = read_task_file(task, "stat").and_then(|text| Stat::parse(&text));
            let Some(stat) = stat.filter(|stat| !stat.has_exited()) else {
                exited.push(tid);
                continue;
            };
            let current =
                read_task_file(task, "schedstat").and_then(|text| Schedstat::parse(&text)).unwrap_or_default();
            let previous = process.threads.insert(tid, current);
            if let Some(elapsed_ns) = elapsed_ns {
                self.add_thread_time(task, stat.state, previous, current, elapsed_ns);
            }
            if previous.is_none() && self.last_scan.is_some() && !task.is_main_thread() {
                events.push((now, Event::Fork { parent: Task::main_thread_of(pid), child: task }));
            }
            children.extend(proc::children(task).into_iter().map(|pid| Child { pid, parent: task }));
        }
        for tid in exited {
            process.threads.remove(&tid);
            events.push((now, Event::Exit(Task { pid, tid })));
        }
        children
    }

    /// Adds a thread's time since the last scan to the totals. All the time that it was blocked goes to the `state`
    /// that it is in now. `previous` is None for a new one.
    fn add_thread_time(
        &mut self,
        task: Task,
        state: char,
        previous: Option<Schedstat>,
        current: Schedstat,
        elapsed_ns: i64,
    ) {
        let start = previous.unwrap_or_default();
        let running_ns = (current.cpu_ns - start.cpu_ns).max(0);
        let ready_ns = (current.run_delay_ns - start.run_delay_ns).max(0);
        // On average, a new thread has started halfway between two scans.
        let lived_ns = if previous.is_some() { elapsed_ns } else { elapsed_ns / 2 };
        let blocked_ns = (lived_ns - running_ns - ready_ns).max(0);

        self.totals.running_ns += running_ns;
        self.totals.ready_ns += ready_ns;
        match state {
            'D' => self.totals.disk_ns += blocked_ns,
            'S' if is_in_futex_wait(task) => self.totals.futex_ns += blocked_ns,
            _ => self.totals.asleep_ns += blocked_ns,
        }
        if running_ns * WORKING_SHARE > elapsed_ns {
            self.working_threads += 1;
        }
        // A busy thread's limits are read again whenever its CPU time passes a power of two.
        if running_ns * BUSY_SHARE > elapsed_ns
            && previous.is_none_or(|previous| previous.cpu_ns.max(1).ilog2() < current.cpu_ns.ilog2())
        {
            self.cpu_limits.observe(task.tid, WORKING_SAMPLES);
        }
    }
}
