//! Finds OpenMP's parallel regions from stacks alone, so that any runtime serves, stripped or not.
//!
//! The thread that starts a region has the runtime below the program's frames for as long as the region lasts. Its
//! team's threads have the region's body below the runtime, and nothing of the program's above.

use std::collections::BTreeSet;

use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::WaitKind;
use rustc_hash::FxHashMap;

use super::scope::{Scope, Site};
use crate::threading::Threading;
use crate::threading::names::Activity;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Region {
    pub elapsed_ns: i64,
    pub threads: usize,
    /// These three are added over the threads.
    pub work_ns: i64,
    pub lock_ns: i64,
    /// All the time in its body that is not at a barrier.
    pub occupied_ns: i64,
}

/// Where a stack has the runtime.
#[derive(Clone, Copy, Default)]
struct Position<'a> {
    is_openmp: bool,
    /// The program's call into it.
    call: Option<Site<'a>>,
    /// The program's function that it has called.
    body: Option<u32>,
}

/// A sample or a wait with the runtime on its stack.
struct Stretch<'a> {
    range: TimeRange,
    thread: u32,
    position: Position<'a>,
    /// None for a wait that is on no lock and at no barrier.
    activity: Option<Activity>,
}

fn position<'a>(scope: &Scope<'a>, stack: u32) -> Position<'a> {
    let frames: Vec<_> = scope.reader.all_frames(stack).map(|frame| (frame, scope.reader.meaning(frame.1))).collect();
    let Some(outermost) = frames.iter().rposition(|(_, meaning)| meaning.is_openmp) else { return Position::default() };
    let call = frames[outermost..].iter().find(|(_, meaning)| !meaning.is_library).map(|(frame, _)| scope.site(*frame));
    let inside = || frames[..outermost].iter().rev().filter(|(_, meaning)| !meaning.is_openmp);
    // A library may have regions of its own, such as BLAS. The runtime's calls of the C library are none.
    let is_body = |(frame, meaning): &&((usize, u32), crate::threading::names::Meaning)| {
        let module = &scope.label(frame.1).module;
        !meaning.is_library
            || !["libc.", "libc-", "libpthread", "ld-linux", "["].iter().any(|known| module.starts_with(known))
    };
    Position { is_openmp: true, call, body: inside().find(is_body).map(|(frame, _)| frame.1) }
}

fn stretches<'a>(scope: &Scope<'a>, threading: &Threading) -> Vec<Stretch<'a>> {
    let (threads, range, mut known) = (&threading.threads, scope.range(), FxHashMap::default());
    let ticks = threads.ticks.iter().filter(|tick| range.contains(tick.time_ns));
    let ticks = ticks.map(|tick| (tick.range(), tick.thread, tick.stack, Some(tick.activity)));
    let waits = threads.waits.iter().filter_map(|wait| {
        let place = threads.place(wait);
        let activity = match place.kind {
            WaitKind::Barrier => Some(Activity::BarrierSpin),
            WaitKind::Mutex | WaitKind::RwLock => Some(Activity::LockSpin),
            _ => None,
        };
        Some((wait.range().within(range)?, wait.thread, place.stack, activity))
    });
    let stretch = |(range, thread, stack, activity)| {
        let position = *known.entry(stack).or_insert_with(|| position(scope, stack));
        position.is_openmp.then_some(Stretch { range, thread, position, activity })
    };
    ticks.chain(waits).filter_map(stretch).collect()
}

/// By the call that starts each. The filter's threads and stacks do not apply, as a region is of its whole team.
pub fn find<'a>(scope: &Scope<'a>, threading: &Threading) -> FxHashMap<Site<'a>, Region> {
    let (stretches, process) =
        (stretches(scope, threading), |thread: u32| scope.profile.tasks.threads[thread as usize].process);
    let (mut regions, mut teams) = (FxHashMap::<Site, Region>::default(), FxHashMap::<u32, BTreeSet<u32>>::default());
    let (mut calls_of_body, mut moments) = (FxHashMap::<u32, BTreeSet<Site>>::default(), Vec::new());
    for Stretch { range, thread, position, .. } in &stretches {
        teams.entry(process(*thread)).or_default().insert(*thread);
        let Some(call) = position.call else { continue };
        regions.entry(call).or_default().elapsed_ns += range.length_ns();
        position.body.into_iter().for_each(|body| _ = calls_of_body.entry(body).or_default().insert(call));
        moments.push((process(*thread), range.end_ns, call));
    }
    moments.sort_unstable();
    // A body that several calls share, or that the first thread was never seen in, goes by where that thread was.
    let by_time = |process: u32, time_ns: i64| {
        let after = moments.partition_point(|moment| (moment.0, moment.1) < (process, time_ns));
        let mut near = moments[after.saturating_sub(1)..moments.len().min(after + 1)].iter().rev();
        near.find(|moment| moment.0 == process).map(|moment| moment.2)
    };
    for Stretch { range, thread, position, activity } in &stretches {
        let Some(body) = position.body else { continue };
        let only = calls_of_body.get(&body).filter(|calls| calls.len() == 1).and_then(|calls| calls.first().copied());
        let call = position.call.or(only).or_else(|| by_time(process(*thread), range.end_ns));
        let Some(region) = call.and_then(|call| regions.get_mut(&call)) else { continue };
        let during = |wanted: Activity| if *activity == Some(wanted) { range.length_ns() } else { 0 };
        region.threads = region.threads.max(teams[&process(*thread)].len());
        region.work_ns += during(Activity::Effective);
        region.lock_ns += during(Activity::LockSpin);
        region.occupied_ns += range.length_ns() - during(Activity::BarrierSpin);
    }
    regions.retain(|_, region| region.work_ns > 0);
    regions
}

impl Region {
    pub fn imbalance_ns(&self) -> i64 {
        (self.elapsed_ns - self.occupied_ns / self.threads as i64).max(0)
    }

    pub fn gain_ns(&self, cpus: f64) -> i64 {
        (self.elapsed_ns - (self.work_ns as f64 / cpus.min(self.threads as f64)) as i64).max(0)
    }
}
