//! Finds the sites where tasks only wait for work: idle workers, accept loops, a runtime's own tasks, connections that
//! are kept alive. They have most of a server's await time, and hold nothing up.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::AwaitReason;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ownership::{Owner, Ownership, is_closure};
use super::{AwaitSite, Awaits, outside};
use crate::model::{ProcessId, Profile};

/// Waits *last* if on average they take this share of the time in which their process has awaits, or this long.
const LASTING_SHARE: f64 = 0.75;
const LASTING_NS: f64 = 10e9;
/// One task, with room for sampling error.
const ALONE_TASKS: f64 = 1.2;

/// Sets `is_for_work` of each site.
pub fn mark(awaits: &mut Awaits, pauses: &[TimeRange], profile: &Profile, ownership: &Ownership) {
    // One place in the code has a site for each object, and for each journal segment.
    let mut places = FxHashMap::default();
    let mut place_of = |site: &AwaitSite| {
        let lines = profile.frames_of(site.stack).map(|frame| (frame.function, profile.code.frames[frame.row].line));
        let next = places.len();
        *places.entry((site.reason, Vec::from_iter(lines))).or_insert(next)
    };
    let place_of_site = Vec::from_iter(awaits.sites.iter().map(&mut place_of));
    let observed_ns = observed_ns_by_process(awaits, pauses, profile);
    let mut sums = vec![PlaceSums::default(); places.len()];
    for span in &awaits.spans {
        let process = profile.process_of(span.thread);
        let place = &mut sums[place_of_site[span.site]];
        place.await_ns += span.tasks * span.range.length_ns() as f64;
        place.lasting_ns += span.ended * (LASTING_SHARE * observed_ns[&process]).min(LASTING_NS);
        if place.processes.insert(process) {
            place.observed_ns += observed_ns[&process];
        }
    }
    for (site, place) in awaits.sites.iter_mut().zip(place_of_site) {
        let PlaceSums { await_ns, lasting_ns, observed_ns, .. } = sums[place];
        let habit = Habit {
            lasts: await_ns >= lasting_ns,
            is_alone: await_ns <= ALONE_TASKS * observed_ns,
            is_in_top_function: is_in_top_function(site, profile, ownership),
        };
        site.is_for_work = is_for_work(site, habit);
    }
}

/// The time from each process's first await to its last, without the pauses.
fn observed_ns_by_process(awaits: &Awaits, pauses: &[TimeRange], profile: &Profile) -> FxHashMap<ProcessId, f64> {
    let mut ranges = FxHashMap::<ProcessId, TimeRange>::default();
    for span in &awaits.spans {
        let range = ranges.entry(profile.process_of(span.thread)).or_insert(span.range);
        range.start_ns = range.start_ns.min(span.range.start_ns);
        range.end_ns = range.end_ns.max(span.range.end_ns);
    }
    let observed_ns = |range| outside(range, pauses).iter().map(|part| part.length_ns() as f64).sum::<f64>();
    ranges.into_iter().map(|(process, range)| (process, observed_ns(range))).collect()
}

#[derive(Clone, Default)]
struct PlaceSums {
    await_ns: f64,
    /// What the waits that ended would have taken, had each lasted.
    lasting_ns: f64,
    processes: FxHashSet<ProcessId>,
    /// Added over those processes.
    observed_ns: f64,
}

/// How tasks wait at one place over the whole run.
#[derive(Clone, Copy)]
struct Habit {
    lasts: bool,
    /// One task in each process waits there.
    is_alone: bool,
    is_in_top_function: bool,
}

fn is_for_work(site: &AwaitSite, Habit { lasts, is_alone, is_in_top_function }: Habit) -> bool {
    match site.reason {
        // Nobody waits for these by choice, however long it takes.
        AwaitReason::Mutex | AwaitReason::RwLock | AwaitReason::Ready => false,
        _ if site.own_frames.is_empty() => true,
        AwaitReason::Accept => true,
        AwaitReason::Send | AwaitReason::Semaphore => false,
        // A worker's loop takes its jobs in its top function, and waits for replies further down.
        AwaitReason::Receive | AwaitReason::Select | AwaitReason::Condition => lasts || is_in_top_function,
        // The sleeps of one loop count as one wait, unless its task is seen elsewhere between them.
        AwaitReason::Sleep => lasts || (is_in_top_function && is_alone),
        AwaitReason::Io | AwaitReason::Join | AwaitReason::Future | AwaitReason::Runtime | AwaitReason::Unknown => {
            lasts
        }
    }
}

/// Whether the user's function that waits is the one that the task was started with. A request's handler is not: its
/// framework calls it.
fn is_in_top_function(site: &AwaitSite, profile: &Profile, ownership: &Ownership) -> bool {
    let locations = std::iter::successors(Some(site.stack), |&stack| profile.parent_of(stack)).take(site.depth);
    let frame_count = locations.map(|stack| profile.innermost_functions(stack).len()).sum();
    let frames = profile.frames_of(site.stack).take(frame_count);
    let mut callers = frames.skip_while(|&frame| !ownership.is_own(frame)).skip(1);
    callers.all(|frame| ownership.owner(frame) == Owner::Runtime || is_closure(&profile.label(frame.function).name))
}
