//! Memory Consumption: who allocates, who holds, and who never frees.

use fathom_schemas::analysis_report::{AnalysisReport, Curve};
use fathom_schemas::events::OfHeap;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::measured::{lack, level};
use fathom_schemas::row;
use fathom_schemas::stored::Allocation;
use fathom_schemas::units::{Unit, bytes, count, percent, seconds};
use fathom_schemas::view::Page;
use rustc_hash::FxHashMap;

use super::scope::{Entry, Scope, Site, Votes, finding, ranked};
use super::{Measured, Rows, metric};

/// The fields of a row after the bytes allocated.
const EVENTS: [OfHeap; 4] = [OfHeap::Calls, OfHeap::Peak, OfHeap::Live, OfHeap::Unfreed];
const CURVE_POINTS: usize = 240;
const CURVE_LAYERS: usize = 5;
/// Less than this is only a few samples.
const NOTABLE_BYTES: f64 = 1e6;
const MANY_CALLS_A_SECOND: f64 = 200_000.0;
const ERROR_LABEL: &str = "Estimate, Good to Within";

fn sampled(scope: &Scope) -> Measured<()> {
    scope.needs(scope.manifest.analysis.samples_heap(), Analysis::MemoryConsumption)?;
    let lacking = scope.lack(&[lack::HEAP], "");
    if lacking.is_empty() { Ok(()) } else { Err(lacking) }
}

/// Those from before the range too, as they may be live in it.
fn blocks<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Allocation> {
    scope.profile.heap.blocks.iter().filter(|block| scope.first().has_row(block.time_ns, block.thread, block.stack))
}

/// How far the bytes of the blocks that count in `event` can be from the truth, 19 times out of 20. A block that was
/// sampled with the chance `size / bytes` adds `bytes * (bytes - size)` to the variance.
fn error(scope: &Scope, event: OfHeap) -> f64 {
    let counted = blocks(scope).filter(|block| scope.profile.heap.weight(block, event, scope.heap_moments()) > 0);
    let variance: f64 = counted.map(|block| block.bytes as f64 * (block.bytes - block.size).max(0) as f64).sum();
    (1.96 * variance.abs().sqrt()).round()
}

pub fn sites(scope: &Scope) -> Rows {
    sampled(scope)?;
    let (heap, range) = (&scope.profile.heap, scope.range());
    let (moments, mut sums) = (scope.heap_moments(), FxHashMap::<Site, [i64; 5]>::default());
    for block in blocks(scope) {
        let sum = sums.entry(scope.caller(block.stack)).or_default();
        sum[0] += if range.contains(block.time_ns) { block.bytes } else { 0 };
        sum[1..].iter_mut().zip(EVENTS).for_each(|(sum, event)| *sum += heap.weight(block, event, moments));
    }
    sums.retain(|_, sum| *sum != [0; 5]);
    // A line ranks by whichever it has the largest part of.
    let [allocated, peak] = [0, 2].map(|index| sums.values().map(|sum| sum[index]).sum::<i64>().max(1) as f64);
    let rank = |sum: &[i64; 5]| ((sum[0] as f64 / allocated).max(sum[2] as f64 / peak) * 1e12) as i64;
    let row = |(site, [a, b, c, d, e]): (Site, [i64; 5])| scope.row_at(site, None, row![a, b, c, d, e]);
    Ok(ranked(sums, rank).into_iter().map(row).collect())
}

/// Each point has the fullest moment of its part of the time, so that no peak falls between two.
fn curve(scope: &Scope) -> Curve {
    let (heap, span) = (&scope.profile.heap, scope.range());
    let lives = || blocks(scope).filter_map(|block| Some((heap.life(block).within(span)?, block)));
    let (mut areas, mut at_peak, peak_ns) = (Votes::default(), Votes::default(), scope.heap_moments().peak_ns);
    for (life, block) in lives() {
        let site = scope.caller(block.stack);
        areas.add(site, (block.bytes as f64 * life.length_ns() as f64 / span.length_ns() as f64) as i64);
        at_peak.add(site, if life.contains(peak_ns) { block.bytes } else { 0 });
    }
    at_peak.0.into_iter().for_each(|(site, bytes)| areas.add(site, bytes));
    let top: Vec<Site> = ranked(areas.0, |&area| area).into_iter().take(CURVE_LAYERS).map(|(site, _)| site).collect();
    let mut changes = Vec::new();
    for (life, block) in lives() {
        let layer = top.iter().position(|site| *site == scope.caller(block.stack)).unwrap_or(top.len());
        changes.extend([(life.start_ns, block.bytes, layer), (life.end_ns, -block.bytes, layer)]);
    }
    changes.sort_unstable();
    let (mut changes, mut live) = (changes.into_iter().peekable(), [0i64; CURVE_LAYERS + 1]);
    let mut layers: Vec<_> = top
        .iter()
        .map(|site| scope.describe(*site))
        .chain(["Others".to_owned()])
        .map(|name| (name, Vec::new()))
        .collect();
    for point in 1..=CURVE_POINTS {
        let (end_ns, mut fullest) =
            (span.start_ns + (span.length_ns() as f64 * point as f64 / CURVE_POINTS as f64) as i64, live);
        while let Some((_, change, layer)) = changes.next_if(|(time_ns, ..)| *time_ns < end_ns) {
            live[layer] += change;
            fullest = if live.iter().sum::<i64>() > fullest.iter().sum() { live } else { fullest };
        }
        layers.iter_mut().zip(fullest).for_each(|((_, values), bytes)| values.push(bytes as f32));
    }
    layers.retain(|(_, values)| values.iter().any(|&bytes| bytes > 0.0));
    Curve { title: "Live Heap".to_owned(), unit: Unit::Bytes, span, layers }
}

pub fn fill(scope: &Scope, sheet: &mut AnalysisReport) {
    let (rows, range) = (Entry::all(&sheet.sections, Listing::Heap), scope.range());
    let sum = |name: &str| rows.clone().map(|row| row.number(name)).sum::<f64>() + 0.0;
    let most = |name: &str| rows.clone().max_by(|a, b| a.number(name).total_cmp(&b.number(name)));
    let peak_ns = scope.heap_moments().peak_ns;
    let resident = scope.profile.levels.iter().find(|series| series.name == level::MEMORY);
    let resident = resident.and_then(|series| series.buckets(range, 1, i64::MAX).next()).filter(|&bytes| bytes > 0.0);
    let of_heap = [
        (0, "allocated_bytes", "Allocated", Unit::Bytes, sum("allocated_bytes")),
        (1, "allocated_error_bytes", ERROR_LABEL, Unit::Bytes, error(scope, OfHeap::Calls)),
        (1, "allocations", "Calls", Unit::Count, sum("allocations")),
        (0, "peak_bytes", "Peak Heap", Unit::Bytes, sum("peak_bytes")),
        (1, "peak_error_bytes", ERROR_LABEL, Unit::Bytes, error(scope, OfHeap::Peak)),
        (1, "peak_ns", "Reached At", Unit::Time, peak_ns as f64),
        (0, "live_bytes", "Live at the End", Unit::Bytes, sum("live_bytes")),
        (1, "live_error_bytes", ERROR_LABEL, Unit::Bytes, error(scope, OfHeap::Live)),
        (0, "unfreed_bytes", "Never Freed", Unit::Bytes, sum("unfreed_bytes")),
        (1, "unfreed_error_bytes", ERROR_LABEL, Unit::Bytes, error(scope, OfHeap::Unfreed)),
        (
            0,
            "sampled_blocks",
            "Sampled Blocks",
            Unit::Count,
            blocks(scope).filter(|block| range.contains(block.time_ns)).count() as f64,
        ),
    ];
    let metrics = of_heap
        .map(|(depth, name, label, unit, value)| metric(depth, name, label, unit, sampled(scope).map(|()| value)));
    let resident = resident.map(f64::from).ok_or("The target was gone before it was looked at.".to_owned());

    let flame = |event: OfHeap| Some(scope.link(Page::FlameGraph, Some(event.name()), None));
    let of_whole = |row: Entry, name| format!("{} of it from {}", percent(row.number(name) / sum(name)), row.place());
    let mut findings = Vec::new();
    let tally = &scope.manifest.tally;
    if tally.kept_from_ns > 0 || tally.paused_ns > 0 {
        let text = "Blocks from a pause, or from before the time that was kept, are missing, so the heap may have been larger.";
        findings.push(finding("partial_heap", text.to_owned(), "", None));
    }
    if let Some(row) = most("peak_bytes").filter(|_| sum("peak_bytes") >= NOTABLE_BYTES) {
        let text = format!(
            "The heap peaked at {} after {}, {}.",
            bytes(sum("peak_bytes") as u64),
            seconds(peak_ns),
            of_whole(row, "peak_bytes")
        );
        findings.push(finding("heap_peak", text, "See who held it", flame(OfHeap::Peak)));
    }
    if let Some(row) = most("unfreed_bytes").filter(|_| sum("unfreed_bytes") >= NOTABLE_BYTES) {
        let what = if scope.manifest.tally.was_outlived {
            "was still held when the recording ended"
        } else {
            "was never freed"
        };
        let each = if scope.manifest.iterations() > 1 { " in one iteration" } else { "" };
        let text = format!("{} {what}{each}, {}.", bytes(sum("unfreed_bytes") as u64), of_whole(row, "unfreed_bytes"));
        findings.push(finding("never_freed", text, "See those stacks", flame(OfHeap::Unfreed)));
    }
    let is_churning = sum("allocations") / range.length_ns() as f64 * 1e9 >= MANY_CALLS_A_SECOND
        && sum("allocated_bytes") > 4.0 * sum("peak_bytes");
    if let Some(row) = most("allocations").filter(|row| is_churning && row.number("allocated_bytes") >= NOTABLE_BYTES) {
        let text = format!(
            "{} allocated about {} times. Reuse its blocks, or reserve room ahead.",
            row.place(),
            count(row.number("allocations") as i64)
        );
        findings.push(finding("heap_churn", text, "See the calls", flame(OfHeap::Calls)));
    }
    match sampled(scope) {
        Err(why) => findings.push(finding("no_heap", why, "", None)),
        Ok(()) if scope.first().is_narrowed() && findings.is_empty() => {
            let text = match rows.clone().next() {
                None => "The filter keeps no sampled block. Widen it.",
                Some(_) => "The blocks that the filter keeps stayed under 1 MB.",
            };
            findings.push(finding("filtered_heap", text.to_owned(), "", None));
        }
        Ok(()) if findings.is_empty() => {
            let text = "The heap stayed under 1 MB. Memory from `mmap`, or from an allocator inside the program, shows only as resident.";
            findings.push(finding("small_heap", text.to_owned(), "", None));
        }
        Ok(()) => {}
    }
    sheet.metrics = metrics
        .into_iter()
        .chain([metric(0, "resident_bytes", "Peak Resident Memory", Unit::Bytes, resident)])
        .collect();
    (sheet.findings, sheet.curve) = (findings, Some(curve(scope)).filter(|curve| !curve.layers.is_empty()));
}
