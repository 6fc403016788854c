//! The four tables of I/O: lines, files, system calls and latencies.

use std::hash::Hash;

use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::events::IO_TIME;
use fathom_schemas::listings::Listing;
use fathom_schemas::row;
use fathom_schemas::stored::IoKind;
use fathom_schemas::table::Value;
use fathom_schemas::units::{duration, share};
use rustc_hash::FxHashMap;

use super::kept::{Calls, KeptCalls, Totals};
use crate::analyses::reporting::{Measured, Scope, ranked};

/// The histogram's first and last ranges, as powers of ten of nanoseconds. They are open at their outer ends.
const FIRST_MAGNITUDE: u32 = 2;
const LAST_MAGNITUDE: u32 = 9;

/// The groups of calls that the charts have a colour for, in the order of the fields of `io_latency`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    Reads,
    Writes,
    Syncs,
    Waits,
    Other,
}

impl Family {
    pub const ALL: [Family; 5] = [Family::Reads, Family::Writes, Family::Syncs, Family::Waits, Family::Other];

    pub fn of(calls: Calls) -> Family {
        match calls.kind {
            _ if calls.op.is_sync() => Family::Syncs,
            IoKind::Read => Family::Reads,
            IoKind::Write | IoKind::Copy => Family::Writes,
            IoKind::Wait | IoKind::Connect | IoKind::Accept => Family::Waits,
            _ => Family::Other,
        }
    }
}

/// The cells that the tables of lines and of files end with.
fn amount_cells(totals: &Totals) -> Vec<Value> {
    let syncs = (totals.syncs > 0).then_some(totals.syncs);
    let (trips, trip_ns) = (totals.round_trips > 0).then_some((totals.round_trips, totals.round_trip_ns)).unzip();
    row![totals.calls, totals.io_ns, totals.read_bytes, totals.written_bytes, syncs, trips, trip_ns]
}

/// For each first key, the second key that has cost the most with it.
fn costliest<'a, A: Hash + Eq + Copy, B: Hash + Ord + Copy>(
    kept: &KeptCalls<'a>,
    keys_of: impl Fn(Calls<'a>) -> Option<(A, B)>,
) -> FxHashMap<A, B> {
    let mut best = FxHashMap::<A, (i64, B)>::default();
    for ((first, second), totals) in kept.totals_by(keys_of) {
        let candidate = (totals.cost_ns(), second);
        best.entry(first).and_modify(|known| *known = candidate.max(*known)).or_insert(candidate);
    }
    best.into_iter().map(|(first, (_, second))| (first, second)).collect()
}

fn line_rows<'a>(scope: &Scope<'a>, kept: &KeptCalls<'a>) -> Vec<ReportRow> {
    let main_files = costliest(kept, |calls| Some((calls.caller, calls.file()?)));
    let lines = ranked(kept.totals_by(|calls| Some(calls.caller)), Totals::cost_ns);
    let row = |(line, totals)| {
        let cells = [row![main_files.get(&line).copied()], amount_cells(&totals)].concat();
        scope.row_at(line, Some(IO_TIME), cells)
    };
    lines.into_iter().map(row).collect()
}

fn file_rows<'a>(scope: &Scope<'a>, kept: &KeptCalls<'a>) -> Vec<ReportRow> {
    let main_callers = costliest(kept, |calls| Some((calls.file(), calls.caller.function)));
    let main_lines = costliest(kept, |calls| Some(((calls.file(), calls.caller.function), calls.caller)));
    let files = ranked(kept.totals_by(|calls| Some(calls.file())), Totals::cost_ns);
    let row = |(file, totals): (Option<&str>, Totals)| {
        let caller = main_callers.get(&file).copied();
        let caller_name = caller.map(|caller| &scope.profile.label(caller).name);
        let line = caller.and_then(|caller| main_lines.get(&(file, caller)));
        ReportRow {
            cells: [row![file.unwrap_or("[no file]"), caller_name], amount_cells(&totals)].concat(),
            link: line.map(|&line| scope.view_of_call(line, Some(IO_TIME)).query().to_string()),
        }
    };
    files.into_iter().map(row).collect()
}

fn kind_rows<'a>(_: &Scope<'a>, kept: &KeptCalls<'a>) -> Vec<ReportRow> {
    let calls = kept.totals_by(|calls| Some((calls.op.call.as_str(), calls.kind.name())));
    let row = |((call, kind), totals): ((&str, &str), Totals)| {
        let moves_bytes = [IoKind::Read, IoKind::Write, IoKind::Copy].iter().any(|moving| moving.name() == kind);
        let Totals { calls, errors, io_ns, longest_ns, .. } = totals;
        let bytes = moves_bytes.then(|| totals.bytes());
        ReportRow {
            cells: row![call, kind, calls, errors, io_ns, io_ns.checked_div(calls), longest_ns, bytes],
            link: None,
        }
    };
    ranked(calls, |totals| totals.io_ns).into_iter().map(row).collect()
}

/// A row for each power of ten from the quickest call's to the slowest's.
fn latency_rows<'a>(_: &Scope<'a>, kept: &KeptCalls<'a>) -> Vec<ReportRow> {
    let magnitude_of = |calls: Calls| {
        (calls.op.count > 0).then(|| calls.op.latency_magnitude().clamp(FIRST_MAGNITUDE, LAST_MAGNITUDE))
    };
    let ranges = kept.totals_by(magnitude_of);
    let parts = kept.totals_by(|calls| Some((magnitude_of(calls)?, Family::of(calls))));
    let all_calls = ranges.values().map(|totals| totals.calls).sum();
    let (Some(&first), Some(&last)) = (ranges.keys().min(), ranges.keys().max()) else { return Vec::new() };
    let row = |magnitude: u32| {
        let from_ns = 10i64.pow(magnitude);
        let (label, from_ns) = match magnitude {
            FIRST_MAGNITUDE => (format!("under {}", duration(10 * from_ns)), 0),
            LAST_MAGNITUDE => (format!("{} or more", duration(from_ns)), from_ns),
            _ => (format!("{} to {}", duration(from_ns), duration(10 * from_ns)), from_ns),
        };
        let totals = ranges.get(&magnitude).copied().unwrap_or_default();
        let mut cells = row![label, from_ns, totals.calls, totals.io_ns];
        for family in Family::ALL {
            cells.push(share(parts.get(&(magnitude, family)).map_or(0, |part| part.calls), all_calls).into());
        }
        ReportRow { cells, link: None }
    };
    (first..=last).map(row).collect()
}

/// One of the four tables.
pub fn section<'a>(scope: &Scope<'a>, kept: &Measured<KeptCalls<'a>>, listing: Listing) -> Section {
    let rows_of = match listing {
        Listing::IoFiles => file_rows,
        Listing::IoKinds => kind_rows,
        Listing::IoLatency => latency_rows,
        _ => line_rows,
    };
    scope.section(listing, kept.as_ref().map(|kept| rows_of(scope, kept)).map_err(String::clone))
}

pub fn lines_section(scope: &Scope) -> Section {
    section(scope, &KeptCalls::of(scope), Listing::IoLines)
}

pub fn files_section(scope: &Scope) -> Section {
    section(scope, &KeptCalls::of(scope), Listing::IoFiles)
}

pub fn kinds_section(scope: &Scope) -> Section {
    section(scope, &KeptCalls::of(scope), Listing::IoKinds)
}

pub fn latency_section(scope: &Scope) -> Section {
    section(scope, &KeptCalls::of(scope), Listing::IoLatency)
}
