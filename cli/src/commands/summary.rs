//! A run's summary: as text, in the layout of VTune's, and as a table for CSV and JSON.

use fathom_schemas::analysis_report::AnalysisReport;
use fathom_schemas::api::Summary;
use fathom_schemas::events::{CPU_TIME, title};
use fathom_schemas::manifest::{Diagnostic, KernelTime, Manifest, NO_SAMPLES_CODE};
use fathom_schemas::own_code::Branch;
use fathom_schemas::row;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{printable, shorten_function};
use fathom_schemas::units::{count, percent, seconds, share, weight};
use fathom_schemas::waits::{Band, Concurrency};

use super::{analysis_report, threading};
use crate::output::columns;

const TOP_ROWS: usize = 5;
const NAME_CHARS: usize = 70;
/// The index of `name` in a row of the table.
const NAME_COLUMN: usize = 1;

/// All of the summary, as `fathom report` prints it.
pub fn text(summary: &Summary, report: &AnalysisReport, manifest: &Manifest) -> String {
    let mut lines = result_lines(summary, report, manifest);
    start_section(&mut lines, "Trust");
    lines.push(format!("    {}: {}", manifest.sample_noun(), count(summary.samples as i64)));
    lines.extend(summary.trust.iter().map(|item| format!("    {}: {}", item.label, item.value)));
    lines.extend(summary.diagnostics.iter().filter(|it| it.code != NO_SAMPLES_CODE).flat_map(diagnostic_lines));

    start_section(&mut lines, "Collection and Platform Info");
    lines.extend(summary.facts.iter().map(|(label, value)| format!("    {label}: {value}")));
    lines.extend(analysis_report::advice_lines(report));
    joined(&lines)
}

/// The summary that ends a recording. It has no platform, and of trust one line and what falls short.
pub fn brief_text(summary: &Summary, report: &AnalysisReport, manifest: &Manifest) -> String {
    let mut lines = result_lines(summary, report, manifest);
    start_section(&mut lines, &format!("Trust: {}", summary.trust_line));
    lines.extend(summary.poor_trust().map(|item| format!("    {}: {}", item.label, item.value)));
    let matters = |diagnostic: &&Diagnostic| diagnostic.code != NO_SAMPLES_CODE && !diagnostic.is_negligible();
    lines.extend(summary.diagnostics.iter().filter(matters).flat_map(diagnostic_lines));
    lines.extend(analysis_report::advice_lines(report));
    joined(&lines)
}

fn joined(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

fn result_lines(summary: &Summary, report: &AnalysisReport, manifest: &Manifest) -> Vec<String> {
    let mut lines = metric_lines(summary, report, manifest);
    if let Some(cost) = summary.per_request {
        lines.push(format!("    {} per Request: {}", title(&summary.event), cost.text(summary.unit)));
    }
    if summary.paused_ns > 0 {
        lines.push(format!("    Paused Time: {}", seconds(summary.paused_ns)));
    }
    let mut findings = summary.findings_after(&report.findings).map(|finding| format!("     | {}", finding.text));
    // Those about the whole run follow the elapsed time, as the metrics may fill the screen.
    lines.splice(1..1, findings.by_ref().take(summary.run_findings.len()));
    lines.extend(findings);

    // Why a run is empty is the first thing to know about it.
    lines.extend(summary.diagnostics.iter().filter(|it| it.code == NO_SAMPLES_CODE).flat_map(diagnostic_lines));

    lines.extend(analysis_report::table_lines(report));
    if let Some(concurrency) = &summary.concurrency
        && report.metrics.is_empty()
    {
        lines.extend(threading::sections(concurrency, &summary.locks).lines().map(str::to_owned));
    }
    // An analysis with a report has its own table of lines.
    if let Some(branch) = summary.branch.as_ref().filter(|_| report.metrics.is_empty()) {
        start_section(&mut lines, "Heaviest Branch of Your Code");
        lines.extend(branch_table(summary, branch).lines().map(str::to_owned));
    }
    if !summary.hotspots.is_empty() {
        start_section(&mut lines, "Top Hotspots");
        lines.extend(top_hotspots(summary).lines().map(str::to_owned));
    }
    lines
}

fn start_section(lines: &mut Vec<String>, title: &str) {
    lines.push(String::new());
    lines.push(title.to_owned());
}

fn diagnostic_lines(diagnostic: &Diagnostic) -> Vec<String> {
    let mut lines = vec![format!("     | {}: {}", diagnostic.severity.name(), diagnostic.message)];
    if !diagnostic.is_negligible() {
        lines.push(format!("     |   Fix: {}", diagnostic.fix));
    }
    lines
}

/// The elapsed time, and under it the analysis's own metrics, else the threading metrics, else the sampled totals.
fn metric_lines(summary: &Summary, report: &AnalysisReport, manifest: &Manifest) -> Vec<String> {
    let metrics = if !report.metrics.is_empty() {
        analysis_report::metric_lines(report)
    } else if let Some(concurrency) = &summary.concurrency {
        threading::metric_lines(concurrency)
    } else {
        sampled_total_lines(summary, manifest)
    };
    if metrics.first().is_some_and(|line| line.starts_with("Elapsed Time")) {
        return metrics;
    }
    let elapsed = match manifest.elapsed_ns() {
        Some(_) => seconds(summary.elapsed_ns),
        None => "not in the imported file".to_owned(),
    };
    let mut lines = vec![format!("Elapsed Time: {elapsed}")];
    lines.extend(metrics);
    lines
}

fn sampled_total_lines(summary: &Summary, manifest: &Manifest) -> Vec<String> {
    let total = summary.total + summary.unsampled_ns;
    let mut lines = vec![format!("    {}: {}", title(&summary.event), weight(total, summary.unit))];
    if summary.unsampled_ns > 0 {
        let place = if manifest.sampling.kernel == KernelTime::Unsampled { "Kernel" } else { "Short Processes" };
        lines.push(format!("        {place}, Not Sampled: {}", seconds(summary.unsampled_ns)));
    }
    for (work, part) in summary.runtime_work() {
        lines.push(format!("        {work}: {} ({})", weight(part, summary.unit), percent(share(part, summary.total))));
    }
    if summary.event == CPU_TIME && manifest.has_utilization() {
        let busy_cpus = share(total, summary.elapsed_ns - summary.paused_ns);
        lines.push(format!("    Average Busy CPUs: {busy_cpus:.2} out of {}", manifest.machine.logical_cpus));
    }
    lines.push(format!("    Sampled Threads: {}", count(summary.threads.into())));
    lines
}

fn branch_table(summary: &Summary, branch: &Branch) -> String {
    let rows = branch.steps().map(|(depth, step)| {
        let name = " ".repeat(depth) + &shorten_function(&step.label.name, NAME_CHARS);
        vec![name, step.place(), weight(step.total, summary.unit), percent(share(step.total, summary.total))]
    });
    columns(&["Function", "Line or Package", ">Total", ">Share"], rows)
}

fn top_hotspots(summary: &Summary) -> String {
    let row = |name: String, module: &str, own: i64| {
        vec![name, module.to_owned(), weight(own, summary.unit), percent(share(own, summary.total))]
    };
    let mut rows = Vec::new();
    let mut others = summary.total;
    for hotspot in summary.hotspots.iter().take(TOP_ROWS) {
        rows.push(row(shorten_function(&hotspot.label.name, NAME_CHARS), &hotspot.label.module, hotspot.own));
        others -= hotspot.own;
    }
    if others > 0 {
        rows.push(row("[Others]".to_owned(), "", others));
    }
    columns(&["Function", "Module", &format!(">{}", title(&summary.event)), ">Share"], rows)
}

pub fn table(summary: &Summary, report: &AnalysisReport, manifest: &Manifest) -> Table {
    let mut rows = metric_rows(summary, report, manifest);
    for advice in &report.advice {
        let command = fathom_collect_form::command_line(&advice.form).ok();
        rows.push(row!["next", advice.form.analysis.name(), command, &advice.reason]);
    }
    for (_, step) in summary.branch.iter().flat_map(Branch::steps) {
        rows.push(row!["branch", &step.label.name, step.total, step.place()]);
    }
    for hotspot in &summary.hotspots {
        rows.push(row!["hotspot", &hotspot.label.name, hotspot.own, &hotspot.label.module]);
    }
    if let Some(concurrency) = &summary.concurrency {
        rows.extend(concurrency_rows(concurrency));
    }
    for finding in summary.findings_after(&report.findings) {
        rows.push(row!["finding", &finding.code, &finding.text, finding.saving_ns]);
    }
    for item in &summary.trust {
        rows.push(row!["trust", &item.label, &item.value, item.fix.clone()]);
    }
    for diagnostic in &summary.diagnostics {
        rows.push(row!["diagnostic", &diagnostic.code, &diagnostic.message, &diagnostic.fix]);
    }
    for (label, value) in &summary.facts {
        rows.push(row!["info", label, value, Value::Null]);
    }
    Table::new(&["section", "name", "value", "detail"], rows)
}

/// The totals of the samples, then the analysis's own metrics, each of which replaces any other of its name.
fn metric_rows(summary: &Summary, report: &AnalysisReport, manifest: &Manifest) -> Vec<Vec<Value>> {
    let mut rows = Vec::new();
    if manifest.analysis.has_samples() {
        let is_kernel_unsampled = manifest.sampling.kernel == KernelTime::Unsampled;
        let totals = [
            ("elapsed_ns", manifest.elapsed_ns().map(|_| summary.elapsed_ns)),
            ("paused_ns", Some(summary.paused_ns)),
            (&summary.event, Some(summary.total)),
            ("unsampled_kernel_ns", Some(if is_kernel_unsampled { summary.unsampled_ns } else { 0 })),
            ("unsampled_ns", Some(summary.unsampled_ns)),
            ("threads", Some(summary.threads.into())),
            ("samples", Some(summary.samples as i64)),
            ("lost_samples", Some(manifest.tally.lost_samples as i64)),
        ];
        for (name, value) in totals {
            rows.push(row!["metric", name, value, Value::Null]);
        }
        for (name, part) in [("garbage_collection", summary.garbage_collection), ("compilation", summary.compilation)] {
            rows.extend(part.map(|part| row!["metric", name, part, Value::Null]));
        }
    }
    if let Some(cost) = summary.per_request {
        rows.push(row!["metric", "requests", cost.requests as i64, Value::Null]);
        rows.push(row!["metric", "per_request", cost.weight, &summary.event]);
    }
    for metric in &report.metrics {
        rows.retain(|row| row[NAME_COLUMN] != metric.name.as_str().into());
        rows.push(row!["metric", &metric.name, metric.value.clone().ok(), metric.value.clone().err()]);
    }
    rows
}

fn concurrency_rows(concurrency: &Concurrency) -> Vec<Vec<Value>> {
    let mut rows = vec![row!["metric", "usable_cpus", concurrency.usable_cpus, Value::Null]];
    for metric in concurrency.metrics() {
        rows.push(row!["metric", metric.key, metric.value, metric.label]);
    }
    for (busy_cpus, &elapsed_ns) in (0u32..).zip(&concurrency.histogram) {
        let band = Band::of(busy_cpus, concurrency.usable_cpus);
        rows.push(row!["histogram", busy_cpus.to_string(), elapsed_ns, band.name()]);
    }
    for function in concurrency.critical_path.iter().flatten() {
        rows.push(row!["critical_path", &function.label.name, function.total, &function.label.module]);
    }
    rows
}
