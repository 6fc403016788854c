//! Finds OpenMP's parallel regions from stacks alone, so that any runtime serves, stripped or not.
//!
//! The thread that starts a region has the runtime below the program's frames for as long as the region lasts. Its
//! team's threads have the region's body below the runtime, and nothing of the program's above.

use std::collections::BTreeSet;

use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::row;
use fathom_schemas::waits::WaitKind;
use rustc_hash::FxHashMap;

use crate::analyses::reporting::{Measured, Scope, SourceLine, ranked};
use crate::analyses::threading::{Activity, Threading, is_openmp};
use crate::model::{FrameRef, FunctionId, ProcessId, StackId, ThreadId};

/// How the names of modules begin whose functions are never a region's body. Other libraries, such as BLAS, have
/// regions.
const SYSTEM_MODULES: [&str; 5] = ["libc.", "libc-", "libpthread", "ld-linux", "["];

#[derive(Clone, Copy, Debug, Default)]
struct Region {
    elapsed_ns: i64,
    threads: usize,
    /// This and the next two are summed over the threads.
    work_ns: i64,
    lock_ns: i64,
    /// All the time in the body that is not at a barrier.
    occupied_ns: i64,
}

impl Region {
    fn imbalance_ns(&self) -> i64 {
        (self.elapsed_ns - self.occupied_ns / self.threads as i64).max(0)
    }

    /// How much shorter the region would be with its work spread evenly, and no waiting.
    fn gain_ns(&self, cpus: f64) -> i64 {
        (self.elapsed_ns - (self.work_ns as f64 / cpus.min(self.threads as f64)) as i64).max(0)
    }
}

/// The program's frames on either side of the runtime in a stack.
#[derive(Clone, Copy)]
struct AroundRuntime<'a> {
    /// The program's call into the runtime.
    call: Option<SourceLine<'a>>,
    /// The function that the runtime has called.
    body: Option<FunctionId>,
}

/// A sample or a wait with the runtime on its stack.
struct RuntimeSpan<'a> {
    range: TimeRange,
    thread: ThreadId,
    frames: AroundRuntime<'a>,
    /// What the thread did. A wait on a lock or at a barrier counts as spinning there, and any other wait is None.
    activity: Option<Activity>,
}

/// Splits a stack at the OpenMP runtime. None for a stack without it.
fn around_runtime<'a>(scope: &Scope<'a>, stack: StackId) -> Option<AroundRuntime<'a>> {
    let is_runtime = |frame: &FrameRef| is_openmp(scope.profile.label(frame.function));
    let is_library = |frame: &FrameRef| scope.callers.is_library(frame.function);
    let is_system = |frame: &FrameRef| {
        is_library(frame)
            && SYSTEM_MODULES.iter().any(|prefix| scope.profile.label(frame.function).module.starts_with(prefix))
    };
    let frames: Vec<FrameRef> = scope.profile.frames_of(stack).collect();
    let (inner, outer) = frames.split_at(frames.iter().rposition(is_runtime)?);
    Some(AroundRuntime {
        call: outer.iter().find(|frame| !is_library(frame)).map(|&frame| scope.line_of(frame)),
        body: inner.iter().rfind(|frame| !is_runtime(frame) && !is_system(frame)).map(|frame| frame.function),
    })
}

fn runtime_spans<'a>(scope: &Scope<'a>, threading: &Threading) -> Vec<RuntimeSpan<'a>> {
    let threads = &threading.threads;
    let kept = scope.range();
    let mut by_stack = FxHashMap::default();
    let mut frames_of = |stack: StackId| *by_stack.entry(stack).or_insert_with(|| around_runtime(scope, stack));
    let mut spans = Vec::new();
    for sample in threads.cpu_samples.iter().filter(|sample| kept.contains(sample.time_ns)) {
        if let Some(frames) = frames_of(sample.stack) {
            spans.push(RuntimeSpan {
                range: sample.range(),
                thread: sample.thread,
                frames,
                activity: Some(sample.activity),
            });
        }
    }
    for wait in &threads.waits {
        let site = threads.site_of(wait);
        let activity = match site.kind {
            WaitKind::Barrier => Some(Activity::BarrierSpin),
            WaitKind::Mutex | WaitKind::RwLock => Some(Activity::LockSpin),
            _ => None,
        };
        if let Some(range) = wait.range().within(kept)
            && let Some(frames) = frames_of(site.stack)
        {
            spans.push(RuntimeSpan { range, thread: wait.thread, frames, activity });
        }
    }
    spans
}

/// A moment at which the thread that starts a process's regions was in the one of `call`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CallSeen<'a> {
    process: ProcessId,
    time_ns: i64,
    call: SourceLine<'a>,
}

/// The call that the process was seen in next, or else last. `seen` is sorted.
fn call_near<'a>(seen: &[CallSeen<'a>], process: ProcessId, time_ns: i64) -> Option<SourceLine<'a>> {
    let after = seen.partition_point(|seen| (seen.process, seen.time_ns) < (process, time_ns));
    let neighbours = &seen[after.saturating_sub(1)..seen.len().min(after + 1)];
    neighbours.iter().rfind(|seen| seen.process == process).map(|seen| seen.call)
}

/// The parallel regions, by the call that starts each. The filter's threads and stacks do not apply, as a region
/// belongs to its whole team.
fn find_regions<'a>(scope: &Scope<'a>, threading: &Threading) -> FxHashMap<SourceLine<'a>, Region> {
    let spans = runtime_spans(scope, threading);
    let mut regions = FxHashMap::<SourceLine, Region>::default();
    let mut team_of_process = FxHashMap::<ProcessId, BTreeSet<ThreadId>>::default();
    let mut calls_of_body = FxHashMap::<FunctionId, BTreeSet<SourceLine>>::default();
    let mut calls_seen = Vec::new();
    for span in &spans {
        let process = scope.profile.process_of(span.thread);
        team_of_process.entry(process).or_default().insert(span.thread);
        let Some(call) = span.frames.call else { continue };
        regions.entry(call).or_default().elapsed_ns += span.range.length_ns();
        if let Some(body) = span.frames.body {
            calls_of_body.entry(body).or_default().insert(call);
        }
        calls_seen.push(CallSeen { process, time_ns: span.range.end_ns, call });
    }
    calls_seen.sort_unstable();
    for span in &spans {
        let Some(body) = span.frames.body else { continue };
        let process = scope.profile.process_of(span.thread);
        let only_call =
            calls_of_body.get(&body).filter(|calls| calls.len() == 1).and_then(|calls| calls.first().copied());
        // A body that several calls share, or that the starting thread was never seen in, goes by where that thread
        // was.
        let call = span.frames.call.or(only_call).or_else(|| call_near(&calls_seen, process, span.range.end_ns));
        let Some(region) = call.and_then(|call| regions.get_mut(&call)) else { continue };
        let time_in = |activity: Activity| if span.activity == Some(activity) { span.range.length_ns() } else { 0 };
        region.threads = region.threads.max(team_of_process[&process].len());
        region.work_ns += time_in(Activity::Effective);
        region.lock_ns += time_in(Activity::LockSpin);
        region.occupied_ns += span.range.length_ns() - time_in(Activity::BarrierSpin);
    }
    regions.retain(|_, region| region.work_ns > 0);
    regions
}

fn region_rows(scope: &Scope) -> Measured<Vec<ReportRow>> {
    let threading = Threading::of(scope.primary()).map_err(|_| Scope::not_recorded(Analysis::Hpc))?;
    let cpus = threading.usage.cpus;
    let row = |(call, region): (SourceLine, Region)| {
        let threads = region.threads as i64;
        let lock_ns = region.lock_ns / threads;
        let cells =
            row![region.elapsed_ns, threads, region.work_ns, region.imbalance_ns(), lock_ns, region.gain_ns(cpus)];
        scope.row_at(call, Some(&scope.primary().event().name), cells)
    };
    Ok(ranked(find_regions(scope, &threading), |region| region.gain_ns(cpus)).into_iter().map(row).collect())
}

pub fn regions_section(scope: &Scope) -> Section {
    scope.section(Listing::Regions, region_rows(scope))
}
