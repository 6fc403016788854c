//! The summary as text, in the layout of VTune's, and as a table.

use fathom_schemas::analysis_report::AnalysisReport;
use fathom_schemas::api::Summary;
use fathom_schemas::events::{CPU_TIME, title};
use fathom_schemas::manifest::{Diagnostic, Manifest};
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::{printable, shorten};
use fathom_schemas::units::{count, percent, seconds, share, weight};
use fathom_schemas::waits::Band;

use super::{sheet, threading};
use crate::output::columns;

const TOP_ROWS: usize = 5;
const NAME_CHARS: usize = 70;

fn explained(diagnostic: &Diagnostic) -> [String; 2] {
    [
        format!("     | {}: {}", diagnostic.severity.name(), diagnostic.message),
        format!("     |   Fix: {}", diagnostic.fix),
    ]
}

pub fn text(summary: &Summary, sheet: &AnalysisReport, manifest: &Manifest) -> String {
    let (event, amount) = (title(&summary.event), |value| weight(value, summary.unit));
    let elapsed = manifest.elapsed_ns().map_or("not in the imported file".to_owned(), |_| seconds(summary.elapsed_ns));
    let total = summary.total + summary.unsampled_ns;
    let mut lines = vec![format!("Elapsed Time: {elapsed}"), format!("    {event}: {}", amount(total))];
    lines.extend(
        (summary.unsampled_ns > 0).then(|| format!("        Kernel, Not Sampled: {}", seconds(summary.unsampled_ns))),
    );
    lines.extend((summary.event == CPU_TIME && manifest.has_utilization()).then(|| {
        format!(
            "    Average Busy CPUs: {:.2} out of {}",
            share(total, summary.elapsed_ns - summary.paused_ns),
            manifest.machine.logical_cpus
        )
    }));
    lines.push(format!("    Sampled Threads: {}", count(summary.threads.into())));
    if let Some(figures) = &summary.concurrency {
        lines.splice(1.., threading::metrics(figures));
    }
    if !sheet.metrics.is_empty() {
        let own = sheet::metric_lines(sheet);
        lines.truncate(usize::from(!own[0].starts_with("Elapsed Time")));
        lines.extend(own);
    }
    lines.extend((summary.paused_ns > 0).then(|| format!("    Paused Time: {}", seconds(summary.paused_ns))));
    lines.extend(summary.findings_after(&sheet.findings).map(|finding| format!("     | {}", finding.text)));

    // Why a run is empty is the first thing to know about it.
    let (emptiness, shortfalls): (Vec<_>, Vec<_>) =
        summary.diagnostics.iter().partition(|found| found.code == "no_samples");
    lines.extend(emptiness.into_iter().flat_map(explained));

    lines.extend(sheet::table_lines(sheet));
    if let Some(figures) = summary.concurrency.as_ref().filter(|_| sheet.metrics.is_empty()) {
        lines.extend(threading::sections(figures, &summary.locks).lines().map(str::to_owned));
    }
    if !summary.hotspots.is_empty() {
        let row = |name: String, module: &str, own| {
            vec![name, module.to_owned(), amount(own), percent(share(own, summary.total))]
        };
        let top = &summary.hotspots[..summary.hotspots.len().min(TOP_ROWS)];
        let others = summary.total - top.iter().map(|hotspot| hotspot.own).sum::<i64>();
        let rows =
            top.iter().map(|hotspot| row(shorten(&hotspot.label.name, NAME_CHARS), &hotspot.label.module, hotspot.own));
        let table = columns(
            &["Function", "Module", &format!(">{event}"), ">Share"],
            rows.chain((others > 0).then(|| row("[Others]".to_owned(), "", others))),
        );
        lines.extend(["", "Top Hotspots"].into_iter().chain(table.lines()).map(str::to_owned));
    }
    lines.extend([
        String::new(),
        "Trust".to_owned(),
        format!("    {}: {}", manifest.sample_noun(), count(summary.samples as i64)),
    ]);
    lines.extend(summary.trust.iter().map(|item| format!("    {}: {}", item.label, item.value)));
    lines.extend(shortfalls.into_iter().flat_map(explained));
    lines.extend([String::new(), "Collection and Platform Info".to_owned()]);
    lines.extend(summary.facts.iter().map(|(label, value)| format!("    {label}: {value}")));
    lines.extend(sheet::advice_lines(sheet));
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

pub fn table(summary: &Summary, sheet: &AnalysisReport, manifest: &Manifest) -> Table {
    let none = None::<String>;
    let metrics = [
        ("elapsed_ns", summary.elapsed_ns),
        ("paused_ns", summary.paused_ns),
        (&summary.event, summary.total),
        ("unsampled_kernel_ns", summary.unsampled_ns),
        ("threads", summary.threads.into()),
        ("samples", summary.samples as i64),
        ("lost_samples", manifest.tally.lost_samples as i64),
    ];
    let known =
        |name: &str, value: i64| Some(value).filter(|_| name != "elapsed_ns" || manifest.elapsed_ns().is_some());
    let mut rows: Vec<_> =
        metrics.into_iter().map(|(name, value)| row!["metric", name, known(name, value), none.clone()]).collect();
    // A snapshot has no samples, and its own figures.
    rows.retain(|_| manifest.analysis.has_samples());
    for found in &sheet.metrics {
        rows.retain(|row| row[1] != found.name.as_str().into());
        rows.push(row!["metric", &found.name, found.value.clone().ok(), found.value.clone().err()]);
    }
    rows.extend(sheet.advice.iter().map(|next| {
        row!["next", next.form.analysis.name(), fathom_collect_form::command_line(&next.form).ok(), &next.reason]
    }));
    rows.extend(
        summary.hotspots.iter().map(|hotspot| row!["hotspot", &hotspot.label.name, hotspot.own, &hotspot.label.module]),
    );
    if let Some(figures) = &summary.concurrency {
        rows.push(row!["metric", "usable_cpus", figures.usable_cpus, none.clone()]);
        rows.extend(figures.metrics().into_iter().map(|(_, name, key, value)| row!["metric", key, value, name]));
        let bar =
            |(busy, &ns): (u32, _)| row!["histogram", busy.to_string(), ns, Band::of(busy, figures.usable_cpus).name()];
        rows.extend((0..).zip(&figures.histogram).map(bar));
        let path = figures.critical_path.iter().flatten();
        rows.extend(path.map(|found| row!["critical_path", &found.label.name, found.total, &found.label.module]));
    }
    rows.extend(
        summary
            .findings_after(&sheet.findings)
            .map(|finding| row!["finding", &finding.code, &finding.text, finding.saving_ns]),
    );
    rows.extend(summary.trust.iter().map(|item| row!["trust", &item.label, &item.value, item.fix.clone()]));
    rows.extend(summary.diagnostics.iter().map(|found| row!["diagnostic", &found.code, &found.message, &found.fix]));
    rows.extend(summary.facts.iter().map(|(label, value)| row!["info", label, value, none.clone()]));
    Table::new(&["section", "name", "value", "detail"], rows)
}
