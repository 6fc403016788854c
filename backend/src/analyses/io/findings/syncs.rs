//! Finds a line that waits for the disk after each small piece of data, as a commit for each row does.

use fathom_schemas::units::{bytes, count};
use rustc_hash::FxHashMap;

use super::context::{Context, Found};
use crate::analyses::io::kept::Totals;
use crate::analyses::reporting::SourceLine;

const MIN_SYNCS: i64 = 50;
/// With more data for each sync, the disk's speed counts for more than the waits do.
const MAX_BYTES_A_SYNC: i64 = 64 << 10;
const MIN_SHARE: f64 = 0.1;

/// A line's own syncs, and the sums of the processes that made them.
#[derive(Default)]
struct Syncing {
    syncs: i64,
    all_syncs: i64,
    written_bytes: i64,
    replies: i64,
}

pub fn find(context: &Context) -> Vec<Found> {
    let kept = context.kept;
    // What a sync saves may have been written by any line, and to a journal beside the file.
    let on_paths = kept.totals_by(|calls| calls.are_on_path().then_some(calls.process));
    let mut lines = FxHashMap::<SourceLine, Syncing>::default();
    for ((line, process), own) in kept.totals_by(|calls| calls.op.is_sync().then_some((calls.caller, calls.process))) {
        let Totals { syncs, replies, .. } = context.by_process[&process];
        let sum = lines.entry(line).or_default();
        sum.syncs += own.syncs;
        sum.all_syncs += syncs;
        sum.replies += replies;
        sum.written_bytes += on_paths.get(&process).map_or(0, |totals| totals.written_bytes);
    }
    // A commit also opens, writes and deletes, which fewer commits would save too.
    let costs = kept.totals_by(|calls| (calls.are_on_path() || calls.op.is_sync()).then_some(calls.caller));

    let mut found = Vec::new();
    for (line, Syncing { syncs, all_syncs, written_bytes, replies }) in lines {
        let cost_ns = costs[&line].io_ns;
        let bytes_a_sync = written_bytes / all_syncs.max(1);
        let is_for_each_record =
            syncs >= MIN_SYNCS && (1..=MAX_BYTES_A_SYNC).contains(&bytes_a_sync) && Context::is_in_loop(syncs, replies);
        if !is_for_each_record || !context.matters(cost_ns, MIN_SHARE) {
            continue;
        }
        let text = format!(
            "A sync for each record: {} waited for the disk {} times, mostly for {}, with {} written in between. Its I/O \
             took {}. Put many records into one transaction, or sync once after them.",
            context.scope.describe(line),
            count(syncs),
            context.main_file_of(line, |calls| calls.op.is_sync()),
            bytes(bytes_a_sync as u64),
            context.time_text(cost_ns)
        );
        found.push(Found { cost_ns, finding: context.finding_at(line, "sync_per_record", text) });
    }
    found
}
