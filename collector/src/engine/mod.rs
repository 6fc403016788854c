//! The ways of sampling. Each produces the same stream of events.

mod counters;
pub(crate) mod counting;
pub(crate) mod perf;
mod ptrace;
mod subject;

use fathom_schemas::daemon::Recording;
use fathom_schemas::manifest::{self, Diagnostic, Sampling, Tally};

pub use subject::{Reach, Subject};

use crate::arch::Registers;
use crate::binary::MappedFile;
use crate::pmu::data_source::Load;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Debug)]
pub enum Event {
    Sample(Box<Sample>),
    /// A thread gets a CPU, or loses it.
    Switch(Task, Turn),
    /// Where a thread is at the switch that comes next.
    Leaving(Box<Sample>),
    /// The engine has this thread stopped just now, which its switches will show as a wait.
    Held(u32),
    /// A blocked thread becomes ready. An interrupt has no tid.
    Wake {
        tid: u32,
        waker_tid: Option<u32>,
    },
    /// A new thread, or a new process if the pids differ.
    Fork {
        parent: Task,
        child: Task,
    },
    Exec {
        pid: u32,
        name: String,
    },
    Rename {
        task: Task,
        name: String,
    },
    Exit(Task),
    Map {
        task: Task,
        mapping: MappedFile,
    },
    /// The same for what is not code. Only Memory Access asks for these.
    MapData {
        task: Task,
        mapping: MappedFile,
    },
    /// A sample of a task outside our pid namespace.
    Foreign,
    /// Records were dropped since `since_ns`, and mappings may be among them.
    Lost {
        loss: Loss,
        since_ns: i64,
    },
    /// The kernel took no samples since `since_ns`, as they cost it too much.
    Throttled {
        since_ns: i64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    pub samples: u64,
    /// And wake-ups.
    pub switches: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Runs,
    /// An engine that cannot tell waits apart gives several as one, with their count.
    Preempted(u32),
    Blocks(u32),
}

#[derive(Debug)]
pub struct Sample {
    pub task: Task,
    pub cpu: u32,
    /// An index into `Sampling::events`.
    pub event: u8,
    pub weight: i64,
    /// Kernel addresses, innermost first.
    pub kernel: Vec<u64>,
    /// None for a thread of the kernel's own.
    pub registers: Option<Registers>,
    pub stack: UserStack,
    pub extra: Extra,
}

#[derive(Debug, Default)]
pub enum Extra {
    #[default]
    Nothing,
    /// The values of its group, which its engine turns into `Weights`.
    Values(Vec<u64>),
    /// Further events that have happened since its thread's last sample.
    Weights(Vec<(u8, i64)>),
    /// It is of a page fault, or of this load.
    Access { address: u64, load: Option<Load> },
    /// An agent took it, so its innermost frames are Fathom's own.
    InAgent,
}

#[derive(Debug)]
pub enum UserStack {
    /// Its top, copied at the sample, and the return addresses that following frame pointers gave.
    Copied { bytes: Vec<u8>, frame_pointer_chain: Vec<u64> },
    /// The thread stands still until the event has been handled.
    Stopped { sees_mappings: bool },
    /// The thread is blocked, and of its registers only the program counter and stack pointer are known.
    Asleep { sees_mappings: bool },
    /// The code is 32-bit, which the unwinder does not read.
    Unsupported { is_stopped: bool },
}

/// Takes events in the order of their times, which are `CLOCK_MONOTONIC`. Switches may be late, but each
/// thread's are in order.
pub trait Sink {
    fn handle(&mut self, time_ns: i64, event: Event);
    /// Called whenever the events so far are as good as current, which is the moment to look at sleeping threads.
    fn caught_up(&mut self);

    /// The processes, since the last call, whose threads should stand still while their samples are handled.
    fn wants_stopped(&mut self) -> Vec<u32>;

    /// Whether samples should come with little delay, so that deep stacks can be completed.
    fn is_in_a_hurry(&self) -> bool;
}

/// What an engine knows only at its end.
#[derive(Debug, Default)]
pub struct Totals {
    /// The target's CPU time by the kernel's count, sampled or not.
    pub counted_cpu_ns: Option<i64>,
    /// Records lost that no `Event::Lost` has reported.
    pub loss: Loss,
    pub own_cpu_ns: i64,
    /// Whether an engine that needs no stops made some because it was asked to.
    pub has_stopped_some: bool,
    pub diagnostics: Vec<Diagnostic>,
}

/// An engine lives on one thread, and that thread must exit after `finish`: only that lets tracees go undisturbed.
pub trait Engine {
    /// Delivers events for a few tens of milliseconds at most. Unparking the thread may end it sooner.
    fn pump(&mut self, sink: &mut dyn Sink);
    fn set_paused(&mut self, is_paused: bool);
    /// Also samples this running process.
    fn add(&mut self, pid: u32) -> std::io::Result<()>;
    /// Also samples this child of a launch, from its exec on.
    fn add_held(&mut self, pid: u32) -> std::io::Result<()> {
        self.add(pid)
    }

    /// Whether the kernel itself selects the processes, so that none needs adding.
    fn covers_newcomers(&self) -> bool;

    /// Puts what it has counted so far into `tally`.
    fn account(&self, _tally: &mut Tally) {}

    /// The target's CPU time so far by the kernel's count, where its samples may lack some of that.
    fn counted_cpu_ns(&self) -> Option<i64> {
        None
    }

    /// Tells it what a launched program has used, with the children that it waited for.
    fn launch_ended(&mut self, _cpu_ns: i64) {}

    /// It also accounts a last time.
    fn finish(self: Box<Self>, sink: &mut dyn Sink, tally: &mut Tally) -> Totals;
}

pub struct Started {
    pub engine: Box<dyn Engine>,
    pub sampling: Sampling,
    pub diagnostics: Vec<Diagnostic>,
}

/// Starts the engine that was asked for, or else the best that works here.
pub fn start(request: &Recording, subject: &Subject) -> Result<Started> {
    if !request.analysis.has_samples() {
        return counting::start(request, subject);
    }
    if !crate::arch::CAN_SAMPLE {
        return Err(Error::refused(
            format!("Fathom samples on x86-64 only, and this machine is {}", std::env::consts::ARCH),
            "Record with `perf record -g`, and read that with `fathom import perf.data`.",
        ));
    }
    if request.analysis.has_waits() && subject.reach == Reach::System {
        return Err(Error::refused(
            format!("the {} analysis is of one program, not of the whole system", request.analysis.name()),
            "Use --pid, --process or --cgroup, or launch it.",
        ));
    }
    let by_request = |mut started: Started| {
        started.sampling.reason = format!("Chosen with --engine. {}", started.sampling.reason);
        started
    };
    match request.engine {
        Some(manifest::Engine::Perf) => perf::start(request, subject).map(by_request),
        Some(manifest::Engine::Ptrace) => ptrace::start(request, subject).map(by_request),
        _ => match perf::start(request, subject) {
            Err(Error::Refused { cause, fix }) if subject.reach != Reach::System => {
                step_down(request, subject, cause, fix)
            }
            outcome => outcome,
        },
    }
}

fn step_down(request: &Recording, subject: &Subject, cause: String, fix: String) -> Result<Started> {
    let mut started = ptrace::start(request, subject).map_err(|error| match error {
        Error::Refused { cause: second, fix: other } if other != fix => {
            Error::refused(format!("{cause}, and {second}"), format!("{fix} {other}"))
        }
        error => error,
    })?;
    started.sampling.reason = format!("Chosen because {cause}. {}", started.sampling.reason);
    let message =
        format!("The ptrace engine took over, because {cause}. It slows the target more, and shows no kernel frames.");
    started.diagnostics.push(Diagnostic::info("perf_unavailable", message, fix));
    Ok(started)
}

/// Attaches to each process of `subject`. It fails only if not one could be attached to.
fn attach_all(
    subject: &Subject,
    mut add: impl FnMut(u32) -> std::io::Result<()>,
    explain: impl Fn(u32, std::io::Error) -> Error,
) -> Result<Option<Diagnostic>> {
    let (mut attached, mut refused) = (0, Vec::new());
    for &pid in &subject.pids {
        match add(pid) {
            Ok(()) => attached += 1,
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                return Err(explain(pid, cause));
            }
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) && subject.pids.len() > 1 => {}
            Err(cause) => refused.push((pid, cause)),
        }
    }
    let count = refused.len();
    match refused.into_iter().next().map(|(pid, cause)| explain(pid, cause)) {
        Some(error) if attached == 0 => Err(error),
        Some(Error::Refused { cause, fix }) => {
            let message = format!("{count} of the {} processes were left out. For one, {cause}.", subject.pids.len());
            Ok(Some(Diagnostic::warning("processes_left_out", message, fix).times(count as u64)))
        }
        _ => Ok(None),
    }
}

/// Why a process is out of reach for both engines, if it is.
fn out_of_reach(pid: u32) -> Option<Error> {
    match crate::procfs::status_number(pid, "Uid") {
        None => Some(Error::refused(format!("process {pid} has ended"), "Find a running one with `ps`.")),
        Some(owner) if owner != rustix::process::geteuid().as_raw() => Some(Error::refused(
            format!("process {pid} belongs to user {owner}"),
            "Run Fathom as that user, or with sudo.",
        )),
        Some(_) => None,
    }
}
