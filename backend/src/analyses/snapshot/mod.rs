//! Snapshot: what the target used, and which analysis to run next.

mod advice;
mod resources;

use fathom_schemas::analysis_report::{Advice, AnalysisReport};

use super::pipeline::{MetricSet, add_pipeline_metrics, counts_section};
use super::reporting::{Scope, finding};
use super::{processes, whole_run};
use advice::{Facts, candidates, form_for_same_target, is_possible};
use resources::Resources;

const MAX_ADVICE: usize = 3;

pub fn report(scope: &Scope) -> AnalysisReport {
    let manifest = scope.manifest;
    let resources = Resources::of(scope.profile);
    let mut report = AnalysisReport {
        metrics: resources.metrics(),
        bars: resources.bars(),
        sections: vec![counts_section(scope)],
        ..AnalysisReport::default()
    };
    let pipeline = add_pipeline_metrics(scope, &mut report, MetricSet::Brief);
    let mut next_analyses = candidates(Facts {
        usage: resources.usage,
        thread_states: resources.thread_states.unwrap_or_default(),
        elapsed_ns: resources.elapsed_ns,
        cpus: resources.cpus,
        started_processes: processes::started_count(scope.profile),
        memory_bytes: manifest.machine.memory_bytes as i64,
        ipc: pipeline.get("ipc").copied(),
        retiring: pipeline.get("retiring").copied(),
        back_end_bound: pipeline.get("back_end_bound").copied(),
    });
    next_analyses.retain(|(analysis, _)| is_possible(*analysis, manifest.target.as_ref()));
    if let Some((analysis, reason)) = next_analyses.first() {
        report.findings.push(finding("next_analysis", format!("{reason} Run `{}` next.", analysis.name())));
    }
    if !whole_run::has_cpus_taken(manifest) {
        report.findings.extend(resources.cpus_taken());
    }
    let advice = |(analysis, reason)| Some(Advice { reason, form: form_for_same_target(manifest, analysis)? });
    report.advice = next_analyses.into_iter().filter_map(advice).take(MAX_ADVICE).collect();
    report
}
