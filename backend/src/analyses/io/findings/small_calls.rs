//! Finds a line that reads or writes a stream a few bytes at a time, which a buffer would do in a few calls.

use fathom_schemas::stored::IoKind;
use fathom_schemas::units::{bytes, count};
use rustc_hash::FxHashMap;

use super::context::{Context, Found, main_file};
use crate::analyses::io::kept::Calls;
use crate::analyses::reporting::{SourceLine, WeightByKey};

const MAX_SMALL_BYTES: i64 = 511;
/// From 100 µs on, a call has waited for something, and a buffer would not save that time.
const MAX_LATENCY_MAGNITUDE: u32 = 4;
const MIN_CALLS: i64 = 2000;
const MIN_SHARE: f64 = 0.05;
/// A buffer helps only where this many calls follow each other, with no open, close or answer between.
const MIN_CALLS_IN_A_ROW: i64 = 8;
/// What is no stream of bytes, or may be several files.
const NOT_STREAMS: [&str; 7] = ["eventfd", "timerfd", "signalfd", "inotify", "descriptor ", "udp ", "netlink "];

#[derive(Default)]
struct SmallCalls<'a> {
    calls: i64,
    bytes: i64,
    io_ns: i64,
    /// Those that are given their place in the file, and so may be anywhere in it.
    placed_calls: i64,
    files: WeightByKey<&'a str>,
}

/// A read that asked for much and got little has found no more data, which is not the reader's doing.
fn are_small(calls: Calls) -> bool {
    let op = calls.op;
    matches!(calls.kind, IoKind::Read | IoKind::Write)
        && op.bytes > 0
        && op.asked_bytes <= MAX_SMALL_BYTES * op.count
        && op.latency_magnitude() <= MAX_LATENCY_MAGNITUDE
        && !op.is_durable
        && !calls.file().is_none_or(|file| NOT_STREAMS.iter().any(|name| file.starts_with(name)))
}

pub fn find(context: &Context) -> Vec<Found> {
    let groups = context.kept.totals_by(|calls| {
        let key = (calls.caller, calls.kind == IoKind::Read, calls.process, calls.file()?, calls.are_on_path());
        are_small(calls).then_some(key)
    });
    let with_offsets = context.kept.totals_by(|calls| {
        let has_offset = ["pread", "pwrite"].iter().any(|name| calls.op.call.starts_with(name));
        (has_offset && are_small(calls)).then_some((
            calls.caller,
            calls.kind == IoKind::Read,
            calls.process,
            calls.file()?,
        ))
    });
    let mut lines = FxHashMap::<(SourceLine, bool), SmallCalls>::default();
    for ((line, is_read, process, file, is_path), small) in groups {
        let all = context.by_process_and_file[&(process, file)];
        let turns = if is_read { all.writes } else { all.reads };
        let breaks = if is_path { all.opens + all.syncs } else { turns.max(all.closes) };
        if small.calls >= MIN_CALLS_IN_A_ROW * breaks {
            let sum = lines.entry((line, is_read)).or_default();
            sum.calls += small.calls;
            sum.bytes += small.bytes();
            sum.io_ns = sum.io_ns.saturating_add(small.io_ns);
            let with_offset = with_offsets.get(&(line, is_read, process, file)).map_or(0, |totals| totals.calls);
            sum.placed_calls += small.calls.min(with_offset + all.seeks);
            sum.files.add(file, small.calls);
        }
    }
    lines.retain(|_, small| small.calls >= MIN_CALLS && context.matters(small.io_ns, MIN_SHARE));

    let describe = |((line, is_read), small): ((SourceLine, bool), SmallCalls)| {
        let (noun, verb) = if is_read { ("reads", "read") } else { ("writes", "wrote to") };
        // A buffer makes scattered calls slower, and their offsets are not recorded.
        let fix = match (small.placed_calls > small.calls / 2, is_read) {
            (true, _) => {
                "If their offsets are in order, use a buffer. If they are scattered, map the file or keep it in memory."
            }
            (false, true) => "Read through a buffer, or in blocks of 64 kB.",
            (false, false) => "Collect them in a buffer, and flush it seldom.",
        };
        let files = main_file(small.files);
        let text = format!(
            "Many small {noun}: {} {verb} {files} {} times, {} at a time. That took {}. {fix}",
            context.scope.describe(line),
            count(small.calls),
            bytes((small.bytes as f64 / small.calls as f64).round() as u64),
            context.time_text(small.io_ns)
        );
        Found { cost_ns: small.io_ns, finding: context.finding_at(line, "small_io", text) }
    };
    lines.into_iter().map(describe).collect()
}
