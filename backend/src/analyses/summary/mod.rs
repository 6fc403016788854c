//! The Summary view: a run's totals, hotspots, findings, data quality and facts.

mod facts;
mod import_quality;
mod overview;
mod quality;
mod symbol_quality;

use fathom_schemas::api::{Finding, Hotspot, Summary};
use fathom_schemas::events::CPU_TIME;
use fathom_schemas::events::IO_TIME;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::stored::{COMPILATION, GARBAGE_COLLECTION};

pub use overview::overview;
pub use quality::data_quality;

use super::hotspots::{self, FunctionWeights, Lead};
use super::{processes, threading, whole_run, work};
use crate::model::Selection;

const LISTED_HOTSPOTS: usize = 10;
const LISTED_LOCKS: usize = 5;

fn findings(
    selection: &Selection,
    lead: Option<&Lead>,
    weights: &[FunctionWeights],
    by_thread: &[i64],
) -> Vec<Finding> {
    if let Ok(findings) = threading::findings(selection) {
        return findings;
    }
    // The advice on hotspots is about time. An analysis of memory has its own in its report.
    let analysis = selection.profile.manifest().analysis;
    if analysis.has_report() && analysis != Analysis::Uarch && !selection.event().is_time() {
        return Vec::new();
    }
    // Time in I/O calls is no CPU time.
    if selection.event().name == IO_TIME {
        return Vec::new();
    }
    hotspots::findings(selection, lead, weights, by_thread)
}

/// Summarises a selection. `unfiltered` is the run's CPU time with no filter.
pub fn summary(selection: &Selection, unfiltered: &Selection) -> Summary {
    let profile = &selection.profile;
    let weights = hotspots::function_weights(selection);
    let lead = hotspots::lead(selection, &weights);
    let by_thread = selection.by_thread();
    let quality = data_quality(unfiltered);
    let concurrency = threading::concurrency(selection).ok();
    let mut unsampled_ns = match (hotspots::unsampled_kernel_ns(selection), &concurrency) {
        // Context switches give the CPU time too, and a run should show one figure.
        (1.., Some(concurrency)) => (concurrency.times.cpu_ns() - selection.total()).max(0),
        (ns, _) => ns,
    };
    let span = profile.span();
    let range = selection.range().unwrap_or(span);
    let pauses = profile.pauses().into_iter().filter_map(|pause| pause.within(range)?.within(span));
    let hotspot = |weights: &FunctionWeights| Hotspot {
        label: profile.label(weights.function).clone(),
        own: weights.own,
        total: weights.total,
    };
    let total_of = |name| weights.iter().find(|weights| profile.label(weights.function).module == name);
    let total_of = |name| total_of(name).map(|weights| weights.total).filter(|&total| total > 0);
    // A snapshot has no samples, but the kernel's own account.
    let counted_ns = profile.manifest().tally.usage.map(|usage| usage.user_ns + usage.kernel_ns);
    let mut run_findings = whole_run::findings(if selection.is_filtered() { selection } else { unfiltered });
    let mut findings = findings(selection, lead.as_ref(), &weights, &by_thread);
    if run_findings.iter().any(|finding| finding.code == processes::CHURN) {
        // Short processes that follow each other are no team of workers.
        findings.retain(|finding| finding.code != "imbalance");
        // Many of them end before their first sample, and the table of commands counts their time.
        if unsampled_ns == 0 && concurrency.is_none() && selection.event().name == CPU_TIME {
            unsampled_ns = profile.manifest().tally.unsampled_ns.unwrap_or(0).max(0);
        }
    }
    if run_findings.iter().any(|finding| processes::FINDING_CODES.contains(&finding.code.as_str())) {
        // That finding has said who asks for the other programs' work.
        findings.retain(|finding| finding.code != "outside_own_code");
    }
    if findings.first().is_some_and(|finding| finding.code == threading::BLOCKED_LOOP) {
        // A loop that waits for each of its children is why those follow one another.
        findings.extend(run_findings.extract_if(.., |finding| processes::FINDING_CODES.contains(&&*finding.code)));
    }
    Summary {
        per_request: work::per_request(selection, counted_ns.unwrap_or(selection.total() + unsampled_ns)),
        run_findings,
        paused_ns: pauses.map(TimeRange::length_ns).sum(),
        unsampled_ns,
        garbage_collection: total_of(GARBAGE_COLLECTION),
        compilation: total_of(COMPILATION),
        event: selection.event().name.clone(),
        unit: selection.event().measure(),
        elapsed_ns: (range.end_ns.min(span.end_ns - 1) - range.start_ns.max(span.start_ns)).max(0),
        total: selection.total(),
        threads: by_thread.iter().filter(|&&weight| weight > 0).count() as u32,
        samples: selection.samples.count,
        hotspots: weights.iter().take(LISTED_HOTSPOTS).filter(|weights| weights.own > 0).map(hotspot).collect(),
        branch: lead.as_ref().and_then(Lead::branch).cloned(),
        findings,
        concurrency,
        locks: threading::locks(selection, LISTED_LOCKS).map(|top| top.rows).unwrap_or_default(),
        trust_line: quality.headline.join(", "),
        trust: quality.items,
        diagnostics: quality.diagnostics,
        facts: facts::facts(selection),
    }
}
