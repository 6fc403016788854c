//! Awaits: the time for which goroutines and asyncio tasks were suspended. Both are called *tasks* here.
//!
//! They are sampled, so a span says how many tasks waited at a site on average, and nothing about single waits.

mod for_work;
mod ownership;
mod quality;

use fathom_schemas::filter::TimeRange;
use fathom_schemas::units::share;
use fathom_schemas::waits::{AwaitReason, SyncObject};
use rustc_hash::FxHashMap;

pub(super) use quality::add_data_quality;

use super::buckets::merge_overlaps;
use crate::Result;
use crate::model::{FrameRef, Profile, StackId, ThreadId};
use ownership::Ownership;

pub struct AwaitSpan {
    pub range: TimeRange,
    pub thread: ThreadId,
    /// An index into `Awaits::sites`.
    pub site: usize,
    /// How many waited, on average.
    pub tasks: f64,
    /// Roughly how many of their waits ended.
    pub ended: f64,
}

/// A stack, with what tasks wait for there.
pub struct AwaitSite {
    pub stack: StackId,
    pub reason: AwaitReason,
    pub object: SyncObject,
    /// The code that asked to wait.
    pub caller: FrameRef,
    /// The frames of the user's own code, innermost first.
    pub own_frames: Vec<FrameRef>,
    /// Whether its tasks only wait for work.
    pub is_for_work: bool,
    /// How many of the stack's innermost locations are the waiting task's.
    depth: usize,
}

#[derive(Default)]
pub struct Awaits {
    pub spans: Vec<AwaitSpan>,
    pub sites: Vec<AwaitSite>,
}

impl Awaits {
    pub fn load(profile: &Profile) -> Result<Awaits> {
        let rows = profile.snapshot.awaits()?;
        let ownership = Ownership { profile };
        let mut awaits = Awaits::default();
        let mut site_indexes = FxHashMap::default();
        let pauses = merge_overlaps(profile.pauses());
        for row in &rows {
            let site = *site_indexes.entry((row.stack, row.depth, &row.reason, &row.object)).or_insert_with(|| {
                let stack = StackId(row.stack);
                let reason: AwaitReason = row.reason.parse().unwrap_or_default();
                let caller = ownership.caller(stack);
                let name = row.object.clone().unwrap_or_else(|| format!("in {}", profile.label(caller.function).name));
                awaits.sites.push(AwaitSite {
                    stack,
                    reason,
                    object: SyncObject { kind: reason.kind(), name },
                    caller,
                    own_frames: profile.frames_of(stack).filter(|&frame| ownership.is_own(frame)).collect(),
                    is_for_work: false,
                    depth: row.depth as usize,
                });
                awaits.sites.len() - 1
            });
            // The collector hears late of a pause that the target makes, and samples on until then.
            for range in outside(row.range(), &pauses) {
                let ended = row.ended * share(range.length_ns(), row.duration_ns);
                awaits.spans.push(AwaitSpan { range, thread: ThreadId(row.thread), site, tasks: row.tasks, ended });
            }
        }
        for_work::mark(&mut awaits, &pauses, profile, &ownership);
        Ok(awaits)
    }

    pub fn has_object(&self, object: &SyncObject) -> bool {
        self.sites.iter().any(|site| site.object == *object)
    }
}

/// The parts of `range` that are in none of `pauses`, which are in order and do not overlap.
fn outside(range: TimeRange, pauses: &[TimeRange]) -> Vec<TimeRange> {
    let later = &pauses[pauses.partition_point(|pause| pause.end_ns <= range.start_ns)..];
    let mut parts = Vec::new();
    let mut start_ns = range.start_ns;
    for pause in later.iter().take_while(|pause| pause.start_ns < range.end_ns) {
        parts.push(TimeRange { start_ns, end_ns: pause.start_ns });
        start_ns = pause.end_ns;
    }
    parts.push(TimeRange { start_ns, ..range });
    parts.retain(|part| part.length_ns() > 0);
    parts
}

/// Whether tasks, and not threads, wait on this object.
pub fn is_awaited(profile: &Profile, object: &SyncObject) -> bool {
    Awaits::load(profile).is_ok_and(|awaits| awaits.has_object(object))
}
