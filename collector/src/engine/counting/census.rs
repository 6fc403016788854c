//! Finds a target's processes and threads in `/proc`, and adds up how they spend their time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fathom_schemas::manifest::Tally;
use fathom_schemas::measured::Census;
use rustc_hash::FxHashMap;

use crate::capacity::Limits;
use crate::engine::{Event, Sink, Task};
use crate::procfs::{self, Stat};
use crate::sys;

const OPENMP_LIBRARIES: [&str; 4] = ["/libgomp", "/libomp", "/libiomp", "/libmpi"];
const GPU_FILES: [&str; 3] = ["/libOpenCL", "/libcuda.", "/dev/dri/"];
/// For `Limits`, a look at a thread that has worked stands for this many samples.
const WORKING: u64 = 16;

#[derive(Default)]
struct Process {
    /// Set until its birth has been told.
    parent: Option<Task>,
    /// A launched child runs Fathom's own code until its exec.
    is_held: bool,
    program: Option<PathBuf>,
    /// By tid: the time on a CPU and the time waiting for one, at the last look.
    threads: FxHashMap<u32, [i64; 2]>,
    looks: u32,
}

pub struct Looks {
    processes: BTreeMap<u32, Process>,
    /// The name of a launch's program.
    launched: Option<String>,
    census: Census,
    limits: Limits,
    looked_ns: Option<i64>,
    /// The threads that have run for a hundredth of the time since then.
    working: u32,
}

fn program_of(pid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}

fn of_task(Task { pid, tid }: Task, file: &str) -> Option<String> {
    procfs::read_small(&format!("/proc/{pid}/task/{tid}/{file}"), &mut [0; 4096])
}

impl Looks {
    pub fn new(launched: Option<String>) -> Looks {
        Looks {
            processes: BTreeMap::new(),
            launched,
            census: Census::default(),
            limits: Limits::default(),
            looked_ns: None,
            working: 0,
        }
    }

    pub fn add(&mut self, pid: u32) {
        let process = Process { is_held: self.launched.is_some(), program: program_of(pid), ..Process::default() };
        self.processes.entry(pid).or_insert(process);
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty() && self.census.most_threads == 0
    }

    /// It is soon over, unless the program is Fathom itself.
    pub fn awaits_exec(&self) -> bool {
        self.processes.values().any(|process| process.is_held && process.looks < 20)
    }

    pub fn account(&self, tally: &mut Tally) {
        tally.census = (!self.is_empty()).then_some(self.census);
        tally.capacity = self.limits.measure(tally.capacity);
    }

    /// Returns false if the thread is gone.
    fn look_at(&mut self, task: Task, known: &mut FxHashMap<u32, [i64; 2]>, passed_ns: Option<i64>) -> bool {
        let Some(stat) = of_task(task, "stat").and_then(|text| Stat::parse(&text)).filter(|stat| !stat.has_exited())
        else {
            return false;
        };
        let text = of_task(task, "schedstat").unwrap_or_default();
        let mut numbers = text.split(' ').map(|word| word.parse::<i64>().ok());
        let times = [(); 2].map(|()| numbers.next().flatten().unwrap_or(0));
        let before = known.insert(task.tid, times);
        if let Some(passed_ns) = passed_ns {
            let [running_ns, ready_ns] =
                [0, 1].map(|index| (times[index] - before.map_or(0, |before| before[index])).max(0));
            self.census.running_ns += running_ns;
            self.census.ready_ns += ready_ns;
            self.working += u32::from(100 * running_ns > passed_ns);
            // A newborn's life began somewhere since the last look.
            let blocked_ns = (passed_ns / if before.is_some() { 1 } else { 2 } - running_ns - ready_ns).max(0);
            *match stat.state {
                'D' => &mut self.census.disk_ns,
                'S' if of_task(task, "wchan").is_some_and(|place| place.contains("futex")) => &mut self.census.futex_ns,
                _ => &mut self.census.asleep_ns,
            } += blocked_ns;
            if 4 * running_ns > passed_ns
                && before.is_none_or(|[before_ns, _]| before_ns.max(1).ilog2() < times[0].ilog2())
            {
                self.limits.observe(task.tid, WORKING);
            }
        }
        true
    }

    fn look_at_process(
        &mut self,
        pid: u32,
        process: &mut Process,
        passed_ns: Option<i64>,
        sink: &mut dyn Sink,
    ) -> Vec<(u32, Task)> {
        let (now_ns, main, program) = (sys::now_ns(), Task { pid, tid: pid }, program_of(pid));
        process.looks += 1;
        if process.is_held && program == process.program && process.looks < 20 {
            return Vec::new();
        }
        process.parent.take().into_iter().for_each(|parent| sink.handle(now_ns, Event::Fork { parent, child: main }));
        if std::mem::take(&mut process.is_held) || (program.is_some() && program != process.program) {
            let name = Stat::of(pid, pid).map(|stat| stat.name).or(self.launched.clone()).unwrap_or_default();
            sink.handle(now_ns, Event::Exec { pid, name });
            process.threads.entry(pid).or_default();
            self.limits.observe(pid, 1);
            (process.program, process.looks) = (program, 1);
        }
        let (tids, mut children) = (procfs::tids(pid), Vec::new());
        let mut gone: Vec<u32> = process.threads.keys().copied().filter(|tid| !tids.contains(tid)).collect();
        for task in tids.into_iter().map(|tid| Task { pid, tid }) {
            let is_new = !process.threads.contains_key(&task.tid);
            if !self.look_at(task, &mut process.threads, passed_ns) {
                gone.push(task.tid);
                continue;
            }
            if is_new && self.looked_ns.is_some() && task != main {
                sink.handle(now_ns, Event::Fork { parent: main, child: task });
            }
            children.extend(procfs::children(pid, task.tid).into_iter().map(|child| (child, task)));
        }
        for tid in gone {
            process.threads.remove(&tid);
            sink.handle(now_ns, Event::Exit(Task { pid, tid }));
        }
        if process.looks.is_power_of_two() {
            let maps = procfs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            self.census.uses_openmp |= OPENMP_LIBRARIES.iter().any(|name| maps.contains(name));
            self.census.uses_gpu |= GPU_FILES.iter().any(|name| maps.contains(name));
        }
        children
    }

    pub fn look(&mut self, is_counted: bool, sink: &mut dyn Sink) {
        let now_ns = sys::now_ns();
        let passed_ns = self.looked_ns.filter(|_| is_counted).map(|looked_ns| now_ns - looked_ns);
        let mut waiting = std::mem::take(&mut self.processes);
        while let Some((pid, mut process)) = waiting.pop_first() {
            for (child, parent) in self.look_at_process(pid, &mut process, passed_ns, sink) {
                let is_alive = || Stat::is_alive(child, child);
                if !self.processes.contains_key(&child) && !waiting.contains_key(&child) && is_alive() {
                    waiting.insert(
                        child,
                        Process { parent: Some(parent), program: process.program.clone(), ..Process::default() },
                    );
                }
            }
            self.processes.extend((process.is_held || !process.threads.is_empty()).then_some((pid, process)));
        }
        self.census.shared_ns += passed_ns.filter(|_| std::mem::take(&mut self.working) > 1).unwrap_or(0);
        let threads = self.processes.values().map(|process| process.threads.len() as u32).sum();
        (self.census.most_threads, self.looked_ns) = (self.census.most_threads.max(threads), Some(now_ns));
    }
}
