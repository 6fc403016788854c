//! The report of Memory Consumption: its metrics, its table of allocating lines, and its findings.

use fathom_schemas::analysis_report::{AnalysisReport, Metric, ReportRow, Section};
use fathom_schemas::api::Finding;
use fathom_schemas::events::{ALLOCATED_BYTES, OfHeap};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::measured::{lack, level};
use fathom_schemas::row;
use fathom_schemas::stored::Allocation;
use fathom_schemas::units::{Unit, bytes, count, percent, seconds};
use fathom_schemas::view::Page;
use rustc_hash::FxHashMap;

use super::curve::live_heap;
use super::heap::{Heap, HeapTimes};
use crate::analyses::reporting::{
    Measured, NamedRow, Scope, SourceLine, finding, linked_finding, metric, ranked, rows_of, sum_of,
};
use crate::model::StackId;

/// The fewest bytes that are worth a finding. Less is only a few samples.
const NOTABLE_BYTES: f64 = 1e6;
/// Half the width of a 95% confidence interval, in standard deviations.
const Z_95_PERCENT: f64 = 1.96;
const MANY_CALLS_A_SECOND: f64 = 200_000.0;
const ERROR_LABEL: &str = "Estimate, Good to Within";

fn check_sampled(scope: &Scope) -> Measured<()> {
    if !scope.manifest.analysis.samples_heap() {
        return Err(Scope::not_recorded(Analysis::MemoryConsumption));
    }
    scope.fail_on_diagnostic(lack::HEAP)
}

#[derive(Default, PartialEq)]
struct LineTotals {
    allocated_bytes: i64,
    calls: i64,
    peak_bytes: i64,
    live_bytes: i64,
    unfreed_bytes: i64,
}

/// The heap as the filter keeps it.
struct KeptHeap<'s, 'a> {
    scope: &'s Scope<'a>,
    heap: Heap<'a>,
    times: HeapTimes,
}

impl<'s, 'a> KeptHeap<'s, 'a> {
    fn of(scope: &'s Scope<'a>) -> KeptHeap<'s, 'a> {
        let heap = Heap::of(scope.profile);
        let times = heap.times_under(scope.primary());
        KeptHeap { scope, heap, times }
    }

    /// The blocks that the filter keeps. Blocks from before the range are included, as they may be live in it.
    fn blocks(&self) -> impl Iterator<Item = &Allocation> {
        self.heap.blocks.iter().filter(|&block| self.scope.primary().keeps_origin(block))
    }

    fn weight(&self, block: &Allocation, event: OfHeap) -> i64 {
        self.heap.weight(block, event, &self.times)
    }

    /// How far the bytes of the blocks that count in `event` can be from the truth, 19 times out of 20. A block that
    /// was sampled with the chance `size / bytes` adds `bytes * (bytes - size)` to the variance.
    fn error_bytes(&self, event: OfHeap) -> f64 {
        let counted = self.blocks().filter(|block| self.weight(block, event) > 0);
        let variance: f64 = counted.map(|block| block.bytes as f64 * (block.bytes - block.size).max(0) as f64).sum();
        (Z_95_PERCENT * variance.abs().sqrt()).round()
    }

    fn line_rows(&self) -> Measured<Vec<ReportRow>> {
        check_sampled(self.scope)?;
        let mut lines = FxHashMap::<SourceLine, LineTotals>::default();
        for block in self.blocks() {
            let totals = lines.entry(self.scope.caller(StackId(block.stack))).or_default();
            if self.times.range.contains(block.time_ns) {
                totals.allocated_bytes += block.bytes;
            }
            totals.calls += self.weight(block, OfHeap::Calls);
            totals.peak_bytes += self.weight(block, OfHeap::Peak);
            totals.live_bytes += self.weight(block, OfHeap::Live);
            totals.unfreed_bytes += self.weight(block, OfHeap::Unfreed);
        }
        lines.retain(|_, totals| *totals != LineTotals::default());
        // A line ranks by its share of the allocated bytes or of the peak, whichever is larger.
        let allocated = lines.values().map(|totals| totals.allocated_bytes).sum::<i64>().max(1) as f64;
        let peak = lines.values().map(|totals| totals.peak_bytes).sum::<i64>().max(1) as f64;
        let rank = |totals: &LineTotals| {
            ((totals.allocated_bytes as f64 / allocated).max(totals.peak_bytes as f64 / peak) * 1e12) as i64
        };
        let row = |(line, totals): (SourceLine, LineTotals)| {
            let LineTotals { allocated_bytes, calls, peak_bytes, live_bytes, unfreed_bytes } = totals;
            // A row opens under the event that it stands out in.
            let event = if 2 * unfreed_bytes > allocated_bytes {
                OfHeap::Unfreed.name()
            } else if peak_bytes as f64 / peak > allocated_bytes as f64 / allocated {
                OfHeap::Peak.name()
            } else if allocated_bytes == 0 {
                OfHeap::Live.name()
            } else {
                ALLOCATED_BYTES
            };
            self.scope.row_at(line, Some(event), row![allocated_bytes, calls, peak_bytes, live_bytes, unfreed_bytes])
        };
        Ok(ranked(lines, rank).into_iter().map(row).collect())
    }

    fn metrics(&self, lines: &Section) -> Vec<Metric> {
        let range = self.times.range;
        let of_heap = |depth, name, label, unit, value| {
            metric(depth, name, label, unit, check_sampled(self.scope).map(|()| value))
        };
        let total_bytes = |name, label| of_heap(0, name, label, Unit::Bytes, sum_of(lines, name));
        let error = |name, event| of_heap(1, name, ERROR_LABEL, Unit::Bytes, self.error_bytes(event));
        let sampled_blocks = self.blocks().filter(|block| range.contains(block.time_ns)).count();
        let resident = self.scope.profile.counters.iter().find(|counter| counter.name == level::MEMORY);
        let highest = |counter: &crate::model::Counter| counter.buckets(range, 1, i64::MAX).next();
        let resident = resident.and_then(highest).filter(|&bytes| bytes > 0.0);
        let resident = resident.map(f64::from).ok_or("The target was gone before it was looked at.".to_owned());
        vec![
            total_bytes("allocated_bytes", "Allocated"),
            error("allocated_error_bytes", OfHeap::Calls),
            of_heap(1, "allocations", "Calls", Unit::Count, sum_of(lines, "allocations")),
            total_bytes("peak_bytes", "Peak Heap"),
            error("peak_error_bytes", OfHeap::Peak),
            of_heap(1, "peak_ns", "Reached At", Unit::Time, self.times.peak_ns as f64),
            total_bytes("live_bytes", "Live at the End"),
            error("live_error_bytes", OfHeap::Live),
            total_bytes("unfreed_bytes", "Never Freed"),
            error("unfreed_error_bytes", OfHeap::Unfreed),
            of_heap(0, "sampled_blocks", "Sampled Blocks", Unit::Count, sampled_blocks as f64),
            metric(0, "resident_bytes", "Peak Resident Memory", Unit::Bytes, resident),
        ]
    }
}

fn findings(scope: &Scope, lines: &Section, peak_ns: i64) -> Vec<Finding> {
    let sum = |field| sum_of(lines, field);
    let top_by = |field| rows_of(lines).max_by(|a, b| a.number(field).total_cmp(&b.number(field)));
    let share_of =
        |row: NamedRow, field| format!("{} of it from {}", percent(row.number(field) / sum(field)), row.place());
    let flame_graph = |event: OfHeap| scope.link(Page::FlameGraph, Some(event.name()), None);
    let tally = &scope.manifest.tally;
    let mut findings = Vec::new();
    if tally.kept_from_ns > 0 || tally.paused_ns > 0 {
        let text = "Blocks from a pause, or from before the time that was kept, are missing, so the heap may have been larger.";
        findings.push(finding("partial_heap", text));
    }
    if let Some(row) = top_by("peak_bytes").filter(|_| sum("peak_bytes") >= NOTABLE_BYTES) {
        let peak = bytes(sum("peak_bytes") as u64);
        let text = format!("The heap peaked at {peak} after {}, {}.", seconds(peak_ns), share_of(row, "peak_bytes"));
        findings.push(linked_finding("heap_peak", text, "See who held it", flame_graph(OfHeap::Peak)));
    }
    if let Some(row) = top_by("unfreed_bytes").filter(|_| sum("unfreed_bytes") >= NOTABLE_BYTES) {
        let what = if tally.was_outlived { "was still held when the recording ended" } else { "was never freed" };
        let each = if scope.manifest.iterations() > 1 { " in one iteration" } else { "" };
        let text = format!("{} {what}{each}, {}.", bytes(sum("unfreed_bytes") as u64), share_of(row, "unfreed_bytes"));
        findings.push(linked_finding("never_freed", text, "See those stacks", flame_graph(OfHeap::Unfreed)));
    }
    let calls_a_second = sum("allocations") / scope.range().length_ns() as f64 * 1e9;
    let is_churning = calls_a_second >= MANY_CALLS_A_SECOND && sum("allocated_bytes") > 4.0 * sum("peak_bytes");
    if let Some(row) = top_by("allocations").filter(|row| is_churning && row.number("allocated_bytes") >= NOTABLE_BYTES)
    {
        let calls = count(row.number("allocations") as i64);
        let text = format!("{} allocated about {calls} times. Reuse its blocks, or reserve room ahead.", row.place());
        findings.push(linked_finding("heap_churn", text, "See the calls", flame_graph(OfHeap::Calls)));
    }
    if let Err(reason) = check_sampled(scope) {
        findings.push(finding("no_heap", reason));
    } else if findings.is_empty() {
        findings.push(small_heap_finding(scope, lines));
    }
    findings
}

fn small_heap_finding(scope: &Scope, lines: &Section) -> Finding {
    if !scope.primary().is_filtered() {
        let text = "The heap stayed under 1 MB. Memory from `mmap`, or from an allocator inside the program, shows only as resident.";
        finding("small_heap", text)
    } else if rows_of(lines).next().is_none() {
        finding("filtered_heap", "The filter keeps no sampled block. Widen it.")
    } else {
        finding("filtered_heap", "The blocks that the filter keeps stayed under 1 MB.")
    }
}

pub fn sites_section(scope: &Scope) -> Section {
    scope.section(Listing::Heap, KeptHeap::of(scope).line_rows())
}

pub fn report(scope: &Scope) -> AnalysisReport {
    let kept = KeptHeap::of(scope);
    let lines = scope.section(Listing::Heap, kept.line_rows());
    AnalysisReport {
        metrics: kept.metrics(&lines),
        findings: findings(scope, &lines, kept.times.peak_ns),
        curve: live_heap(scope, &kept.heap, kept.times.peak_ns),
        sections: vec![lines],
        ..AnalysisReport::default()
    }
}
