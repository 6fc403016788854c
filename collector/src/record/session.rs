//! The life of one run: start an engine, sample until told to stop, finalize.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use fathom_schemas::daemon::{Control, Injection, MAX_INTERVAL_NS, MIN_INTERVAL_NS, Recording, Target, Update};
use fathom_schemas::events::{ALLOCATED_BYTES, DEVICE_TIME, PAGE_FAULTS};
use fathom_schemas::manifest::{
    Aim, Analysis, Diagnostic, Event, FORMAT_VERSION, Manifest, Sampling, Severity, Status, Tally,
};
use fathom_schemas::units::{Unit, duration};
use fathom_store::{RecorderLock, Results, Run};

use super::accesses::Accesses;
use super::modules::Modules;
use super::pauses::Pauser;
use super::recorder::{Origin, Recorder};
use super::runtimes::Runtimes;
use super::sampling::{Ending, Sampler};
use super::steering::{ControlSocket, Order, Steering};
use super::tasks::Tasks;
use super::threading::Watch;
use super::traces::Traces;
use super::writer::{Writer, Written};
use crate::cache::Cache;
use crate::engine::{self, Reach, Subject};
use crate::finalize::{self, Reserve};
use crate::symbols::{self, Namer};
use crate::{Error, Result, machine, sys};
use fathom_store::Log;

/// Reading symbols takes a CPU for some tenths of a second. In a short run, that would show as the target's preemption.
const NAMING_DELAY_WITH_WAITS: Duration = Duration::from_secs(3);

/// A run whose sampling is over.
struct Sampled {
    run: Run,
    lock: RecorderLock,
    manifest: Manifest,
    log: Log,
    writer: Writer,
    reserve: Reserve,
    ending: Ending,
}

/// Records one run, and tells `updates` how it goes. The last update is `Published` or `Failed`.
pub fn record(
    request: &Recording,
    results: &Results,
    cache: &Arc<Cache>,
    (steering, orders): (Steering, Receiver<Order>),
    updates: &(dyn Fn(Update) + Sync),
) {
    // Each stage has its own thread. The sampler's must exit to release its tracees, and a panic ends only this run.
    let sampled = on_own_thread("fathom-sample", move || sample(request, results, cache, &steering, &orders, updates));
    let mut callers = Vec::new();
    let outcome = sampled.and_then(|mut sampled| {
        callers = std::mem::take(&mut sampled.ending.callers);
        updates(Update::Finalizing);
        on_own_thread("fathom-finalize", || publish(sampled, request, cache))
    });
    let last = outcome.map_or_else(|error| Update::Failed(error.to_failure()), |()| Update::Published);
    callers.iter_mut().for_each(|caller| _ = caller.send(&last));
    updates(last);
    sys::release_free_memory();
}

fn on_own_thread<T: Send>(name: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name(name.to_owned()).stack_size(symbols::STACK_BYTES);
        builder.spawn_scoped(scope, work).map_err(Error::system("start a thread"))?.join().unwrap_or_else(|_| {
            Err(Error::refused(
                "the recorder met a fault of its own; what it had recorded is kept",
                "Please report this with the file that `fathom doctor --bundle FILE` writes.",
            ))
        })
    })
}

fn aim_of(target: &Target) -> Aim {
    match target.clone() {
        Target::Launch { folder, .. } => Aim::Launch { folder },
        Target::Pid(pid) => Aim::Pid(pid),
        Target::Process(name) => Aim::Process(name),
        Target::Cgroup(path) => Aim::Cgroup(path),
        Target::System => Aim::System,
    }
}

/// Adds the event that an agent's samples have, and returns its index. It also chooses the default event.
fn complete_events(sampling: &mut Sampling, analysis: Analysis, is_traced: bool) -> Option<u8> {
    let (name, unit) =
        if analysis == Analysis::Gpu { (DEVICE_TIME, Unit::Time) } else { (ALLOCATED_BYTES, Unit::Bytes) };
    sampling.events.extend(is_traced.then(|| Event::new(name, unit)));
    let default = match analysis {
        Analysis::MemoryConsumption => sampling.index_of(ALLOCATED_BYTES),
        Analysis::MemoryAccess => sampling.index_of(PAGE_FAULTS),
        _ => None,
    };
    sampling.default_event = default.unwrap_or(0);
    sampling.index_of(name).map(|index| index as u8)
}

fn sample(
    request: &Recording,
    results: &Results,
    cache: &Arc<Cache>,
    steering: &Steering,
    orders: &Receiver<Order>,
    updates: &dyn Fn(Update),
) -> Result<Sampled> {
    if !(MIN_INTERVAL_NS..=MAX_INTERVAL_NS).contains(&request.interval_ns) {
        return Err(Error::refused(
            format!("{} is no sampling interval", duration(request.interval_ns)),
            "Use 0.1ms to 1s.",
        ));
    }
    request.name.as_deref().map(Results::check_name).transpose()?;
    steering.wake_this_thread();
    sys::scheduling::wake_promptly();
    let subject = Subject::resolve(&request.target)?;
    let origin_now = || Origin { monotonic_ns: sys::now_ns(), unix_ns: sys::unix_ns() };
    let before_attach = origin_now();
    let mut started = engine::start(request, &subject)?;
    let injection =
        if let Target::Launch { injection, .. } = &request.target { injection.clone() } else { Injection::default() };
    let traced_event = complete_events(&mut started.sampling, request.analysis, injection.is_traced);
    let mut manifest = Manifest {
        format_version: FORMAT_VERSION,
        fathom_version: env!("CARGO_PKG_VERSION").to_owned(),
        uuid: request.uuid.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        name: request.name.clone(),
        provenance: request.provenance.clone(),
        analysis: request.analysis,
        command: subject.description.clone(),
        aim: Some(aim_of(&request.target)),
        started_unix_ns: before_attach.unix_ns,
        injected: injection.additions.clone(),
        sampling: started.sampling,
        recorded: request.analysis.recorded_tables().map(str::to_owned).collect(),
        machine: machine::describe(),
        tally: Tally { is_paused: request.start_paused, ..Tally::default() },
        ..Manifest::default()
    };
    let (run, lock) = results.create(&manifest)?;
    let (log, reserve) = (Log::open(&run, request.debug_log), Reserve::take(&run));
    let naming_delay = if request.analysis.has_waits() { NAMING_DELAY_WITH_WAITS } else { Duration::ZERO };
    let writer =
        Writer::start(&run, Namer::new(request.debug_files.clone(), cache.clone(), log.clone()), naming_delay)?;
    let sampling = &manifest.sampling;
    log.info(format_args!(
        "Fathom {} records {} every {} on the {} engine. {}",
        manifest.fathom_version,
        manifest.command,
        duration(sampling.interval_ns),
        sampling.engine.name(),
        sampling.reason
    ));
    log.debug(format_args!("rights: {:?}; settings: {:?}", machine::rights(), machine::settings()));
    let socket = ControlSocket::open(&run, steering.clone());

    // A launched target has not begun yet, so the time that setting up took is not its time.
    let is_launch = subject.reach == Reach::Launch;
    let origin = if is_launch { origin_now() } else { before_attach };
    manifest.started_unix_ns = origin.unix_ns;
    let tasks = Tasks::new(is_launch.then(|| subject.description.clone()));
    let mut recorder = Recorder::new(origin, request.stacks, tasks, Modules::new(cache.clone(), log.clone()));
    recorder.watch = manifest.sampling.waits.map(|sight| Box::new(Watch::new(sight)));
    let (analysis, faults) = (request.analysis, manifest.sampling.index_of(PAGE_FAULTS));
    recorder.traces =
        (analysis.samples_heap() || analysis == Analysis::Gpu).then(|| Box::new(Traces::new(analysis, traced_event)));
    recorder.accesses = (analysis == Analysis::MemoryAccess).then(|| Box::new(Accesses::new(faults)));
    recorder.runtimes = Some(Box::new(Runtimes::new(injection, results)));
    // Nobody expects a look at the whole system to stop or signal its programs.
    recorder.may_touch = request.may_stop && subject.reach != Reach::System && analysis.has_samples();
    recorder.is_polling = manifest.sampling.engine == fathom_schemas::manifest::Engine::Ptrace;
    if request.start_paused {
        recorder.pause(0, Pauser::Start);
    }
    let no_socket = socket.as_ref().err().map(|cause| {
        let message = format!("`fathom control` cannot reach this run: its folder takes no socket ({cause}).");
        Diagnostic::warning("no_control_socket", message, "Pass a folder on a local disk with --results.")
    });
    for diagnostic in started.diagnostics.into_iter().chain(no_socket) {
        log.warn(&diagnostic.message);
        recorder.tally.note(diagnostic);
    }
    updates(Update::Started { run: run.id().to_owned() });
    let ending = Sampler::new(request, &subject, started.engine, recorder, &writer, &log).run(orders, updates);
    Ok(Sampled { run, lock, manifest, log, writer, reserve, ending })
}

fn publish(sampled: Sampled, request: &Recording, cache: &Arc<Cache>) -> Result<()> {
    let Sampled { run, lock, mut manifest, log, writer, reserve, ending } = sampled;
    let Written { namer, cpu_ns, failure } = writer.finish();
    drop(reserve);
    if ending.control == Some(Control::Discard) {
        drop(lock);
        return Ok(run.remove()?);
    }
    let mut namer = namer.unwrap_or_else(|| Namer::new(request.debug_files.clone(), cache.clone(), log.clone()));
    manifest.tally = ending.tally;
    manifest.tally.collector_cpu_ns += cpu_ns;
    let status = if failure.is_some() { Status::Recovered } else { Status::Complete };
    if let Some(failure) = &failure {
        log.warn(failure);
        let message = format!("Recording stopped early, after {}: {failure}.", duration(manifest.tally.elapsed_ns));
        manifest.tally.note(Diagnostic::new(
            Severity::Error,
            "journal_failed",
            message,
            "Make room, and record again.",
        ));
        // If the tables do not fit either, the journal is read as it is, with this note.
        let _ = run.write_manifest(&manifest);
    }
    let tally = &manifest.tally;
    log.info(format_args!(
        "{} after {}; {} samples lost",
        ending.reason,
        duration(tally.elapsed_ns),
        tally.lost_samples
    ));
    // What the recorder has freed is in other threads' arenas, where finalization could not use it.
    sys::release_free_memory();
    match finalize::publish(&run, manifest, status, &mut namer) {
        Ok(()) => Ok(()),
        Err(cause) => {
            log.warn(format_args!("finalization failed: {cause}"));
            Err(Error::Failed(cause.to_failure().with_advice("What was recorded is kept, and opens as it is")))
        }
    }
}
