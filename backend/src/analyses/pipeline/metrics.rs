//! The pipeline's metrics and bar for a whole run, from its counts or its samples.

use fathom_schemas::analysis_report::{AnalysisReport, Bar, Metric, Part, Tone};
use fathom_schemas::manifest::Status;
use fathom_schemas::measured::{CoreKind, lack};
use fathom_schemas::units::Unit;

use super::top_down::{CATEGORIES, IPC, MetricName, MetricValues, RATIOS, SMT_CONTENTION, metrics_of};
use crate::analyses::reporting::{Scope, bar_part, metric};

/// Slots that no category explains get a part of the bar from this share on.
const NOTABLE_REST: f64 = 0.05;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MetricSet {
    /// IPC and level 1.
    Brief,
    Full,
}

/// Corrects the weight of a multiplexed event's samples. Finalization does so for a finished run.
pub fn scaled_weight(scope: &Scope, event: &str, weight: i64) -> Option<f64> {
    let coverage = Some(scope.manifest.tally.coverage_of(event)).filter(|&coverage| coverage > 0.0)?;
    Some(if scope.manifest.status == Status::Recording { weight as f64 / coverage } else { weight as f64 })
}

/// An event's total under the filter. Its counter is more exact than its samples, but is of the whole run.
pub fn event_total(scope: &Scope, event: &str) -> Option<f64> {
    let tally = &scope.manifest.tally;
    let covers_run = scope.is_unfiltered() && tally.kept_from_ns == 0 && tally.paused_ns == 0;
    if (covers_run || !scope.manifest.analysis.has_samples())
        && let Some(count) = tally.counts.iter().find(|count| count.event == event)
    {
        return count.estimate();
    }
    scaled_weight(scope, event, scope.selection_of(event)?.total())
}

fn why_unmeasured(scope: &Scope, diagnostic_codes: &[&str]) -> String {
    let fallback = if scope.manifest.import.is_some() {
        "The file does not have the events for it."
    } else if scope.is_unfiltered() {
        "This processor lacks the events for it, or they never got a counter."
    } else {
        "Its events were not sampled in what the filter keeps."
    };
    scope.diagnostic(diagnostic_codes).unwrap_or_else(|| fallback.to_owned())
}

pub fn why_no_top_down(scope: &Scope) -> String {
    if scope.is_unfiltered() {
        why_unmeasured(scope, &[lack::COUNTERS, lack::TABLE])
    } else {
        why_unmeasured(scope, &[lack::COUNTERS, lack::TABLE, lack::GROUPS])
    }
}

/// Relabels two miss rates on AMD's processors, where the kernel gives their generic events other meanings.
fn labelled_for_cpu(scope: &Scope, metric: MetricName) -> MetricName {
    let is_amd = scope.manifest.machine.cpu.contains("AMD");
    match metric.name {
        "cache_miss_rate" if is_amd => MetricName { label: "L2 Cache Miss Rate", ..metric },
        "tlb_miss_rate" if is_amd => MetricName { label: "Page Walks per L1 TLB Miss", ..metric },
        _ => metric,
    }
}

/// The processor's kinds of core. There is always at least one, and a hybrid processor has several.
pub fn core_kinds(scope: &Scope) -> Vec<CoreKind> {
    let recorded = &scope.manifest.sampling.cores;
    if recorded.is_empty() { vec![CoreKind::default()] } else { recorded.clone() }
}

/// What tells a core's labels from those of another kind, such as ` (atom)`.
fn label_suffix(core: &CoreKind) -> String {
    if core.prefix.is_empty() { String::new() } else { format!(" ({})", core.prefix.trim_end_matches('_')) }
}

fn core_metrics(scope: &Scope, core: &CoreKind, values: &MetricValues, set: MetricSet) -> Vec<Metric> {
    let of_core = |depth: u8, MetricName { name, label }, unit: Unit, reason: &str| {
        let label = if depth == 0 { format!("{label}{}", label_suffix(core)) } else { label.to_owned() };
        let value = values.get(name).copied().ok_or_else(|| reason.to_owned());
        metric(depth, &format!("{}{name}", core.prefix), &label, unit, value)
    };
    let no_ratio = why_unmeasured(scope, &[lack::COUNTERS]);
    let no_top_down = why_no_top_down(scope);
    let ratios = if set == MetricSet::Full { &RATIOS[..] } else { &[IPC] };
    let mut metrics = Vec::new();
    for ratio in ratios {
        metrics.push(of_core(0, labelled_for_cpu(scope, ratio.metric), ratio.unit, &no_ratio));
    }
    for category in CATEGORIES {
        metrics.push(of_core(0, category.metric, Unit::Share, &no_top_down));
        if set == MetricSet::Full {
            metrics.push(of_core(1, category.measured, Unit::Share, &no_top_down));
            metrics.push(of_core(1, category.remainder, Unit::Share, &no_top_down));
        }
    }
    if values.contains_key(SMT_CONTENTION.name) {
        metrics.push(of_core(0, SMT_CONTENTION, Unit::Share, &no_top_down));
    }
    metrics
}

fn slots_bar(core: &CoreKind, values: &MetricValues) -> Bar {
    let mut parts = Vec::new();
    for category in CATEGORIES {
        let Some(&value) = values.get(category.metric.name) else { continue };
        let children = [category.measured, category.remainder].into_iter();
        let children = children.filter_map(|child| Some((child.label.to_owned(), *values.get(child.name)?)));
        parts.push(Part { parts: children.collect(), ..bar_part(category.metric.label, category.tone, value) });
    }
    if let Some(&value) = values.get(SMT_CONTENTION.name) {
        parts.push(bar_part(SMT_CONTENTION.label, Tone::Grey, value));
    }
    let rest = 1.0 - parts.iter().map(|part| part.value).sum::<f64>();
    if !parts.is_empty() && rest > NOTABLE_REST {
        parts.push(bar_part("Not told apart", Tone::Grey, rest));
    }
    Bar { title: format!("Pipeline Slots{}: {}", label_suffix(core), core.name), unit: Unit::Share, parts }
}

/// Adds the metrics and the bar of each kind of core. Returns the values of the kind that ran the most cycles.
pub fn add_pipeline_metrics(scope: &Scope, report: &mut AnalysisReport, set: MetricSet) -> MetricValues {
    let mut most_cycles = -1.0;
    let mut busiest = MetricValues::default();
    for core in core_kinds(scope) {
        let count = |event: &str| event_total(scope, &format!("{}{event}", core.prefix));
        let values = metrics_of(&core, &count);
        report.metrics.extend(core_metrics(scope, &core, &values, set));
        report.bars.push(slots_bar(&core, &values));
        let cycles = count("cycles").unwrap_or(0.0);
        if cycles > most_cycles {
            most_cycles = cycles;
            busiest = values;
        }
    }
    busiest
}
