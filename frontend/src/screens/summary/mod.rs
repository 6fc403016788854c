//! Summary: the main figures, findings, hotspots, and how far to trust them.

mod own_code;

use fathom_schemas::api::{Finding, Hotspot, Summary, TrustItem};
use fathom_schemas::events::{CPU_TIME, title};
use fathom_schemas::manifest::{Diagnostic, KernelTime, Manifest, NO_SAMPLES_CODE};
use fathom_schemas::text::printable;
use fathom_schemas::units::{count, percent, seconds, share, weight};
use fathom_schemas::view::Page;
use leptos::prelude::*;

use super::{analysis, threading};
use crate::api::{self, Remote};
use crate::navigation::{Navigation, switch_page};
use crate::open_run::OpenRun;
use crate::widgets::{RequestStatus, WaysOut, findings, function_name, prose, weight_cell};

fn main_figures(summary: &Summary, manifest: &Manifest) -> impl IntoView + use<> {
    // A run that counts and does not sample has the kernel's own account of its CPU time.
    let total = match manifest.tally.usage {
        Some(usage) => usage.user_ns + usage.kernel_ns,
        None => summary.total + summary.unsampled_ns,
    };
    let mut figures = Vec::new();
    let mut add = |label: &str, value: String| {
        figures.push(view! { <div><dt>{label.to_owned()}</dt><dd>{value}</dd></div> });
    };
    if manifest.elapsed_ns().is_some() {
        add("Elapsed Time", seconds(summary.elapsed_ns));
    }
    add(&title(&summary.event), weight(total, summary.unit));
    if let Some(cost) = summary.per_request {
        add("Per Request", cost.text(summary.unit));
    }
    if summary.unsampled_ns > 0 {
        let place = if manifest.sampling.kernel == KernelTime::Unsampled { "Kernel" } else { "Short Processes" };
        add(&format!("Of It {place}, Not Sampled"), seconds(summary.unsampled_ns));
    }
    for (work, part) in summary.runtime_work() {
        add(work, percent(share(part, summary.total)));
    }
    if let Some(concurrency) = &summary.concurrency {
        add("Effective CPU Utilization", threading::utilization(concurrency));
    } else if summary.event == CPU_TIME && manifest.has_utilization() {
        let busy_cpus = share(total, summary.elapsed_ns - summary.paused_ns);
        add("Average Busy CPUs", format!("{busy_cpus:.2} of {}", manifest.machine.logical_cpus));
    }
    if manifest.analysis.has_samples() {
        add("Sampled Threads", count(summary.threads.into()));
    }
    if summary.paused_ns > 0 {
        add("Paused Time", seconds(summary.paused_ns));
    }
    view! { <dl class="figures">{figures}</dl> }
}

fn hotspots(summary: &Summary, navigation: Navigation) -> impl IntoView + use<> {
    let row = |hotspot: &Hotspot| {
        let function = hotspot.label.function();
        let link = move || {
            navigation.link(|view| {
                switch_page(view, Page::BottomUp);
                view.function = function.clone();
            })
        };
        view! {
            <a class="row functions" href=link>
                <span class="tree">{function_name(&hotspot.label)}</span>
                {weight_cell(Some(hotspot.own), summary.total, summary.unit)}
                {weight_cell(Some(hotspot.total), summary.total, summary.unit)}
                <span class="dim">{printable(&hotspot.label.module).into_owned()}</span>
            </a>
        }
    };
    view! {
        <div class="hotspots">
            <div class="row head functions">
                <span>"Function"</span><span class="number">"Self"</span><span class="number">"Total"</span><span>"Module"</span>
            </div>
            {summary.hotspots.iter().map(row).collect_view()}
        </div>
    }
}

fn trust(item: &TrustItem) -> impl IntoView + use<> {
    view! { <dt>{item.label.clone()}</dt><dd class:short=item.fix.is_some()>{item.value.clone()}</dd> }
}

fn diagnostic(diagnostic: &Diagnostic) -> impl IntoView + use<> {
    view! {
        <li data-severity=diagnostic.severity.name()>
            {prose(&printable(&diagnostic.message))}
            <p>{prose(&diagnostic.fix)}</p>
        </li>
    }
}

/// Findings and hotspots, or why there are none.
fn results(summary: &Summary, report_findings: &[Finding], run: OpenRun) -> AnyView {
    if let Some(no_samples) = summary.diagnostics.iter().find(|diagnostic| diagnostic.code == NO_SAMPLES_CODE) {
        let of_run = (!summary.run_findings.is_empty()).then(|| findings(summary.run_findings.iter()));
        return view! { {of_run}<ul class="diagnostics">{diagnostic(no_samples)}</ul> }.into_any();
    }
    let has_findings =
        !report_findings.is_empty() || (!summary.run_findings.is_empty() && summary.concurrency.is_none());
    if summary.hotspots.is_empty() && has_findings {
        return findings(summary.run_findings.iter().chain(report_findings));
    }
    if summary.hotspots.is_empty() && summary.concurrency.is_none() {
        return view! { <p class="notice">"No sample is here yet, or the filter keeps none."</p><WaysOut /> }
            .into_any();
    }
    view! {
        {findings(summary.findings_after(report_findings))}
        {summary.concurrency.is_some().then(|| threading::top_locks(summary, run))}
        {summary.branch.as_ref().map(|branch| own_code::branch(branch, summary, run.navigation))}
        <h2>"Top Hotspots"</h2>
        {hotspots(summary, run.navigation)}
    }
    .into_any()
}

fn side_column(summary: &Summary, manifest: &Manifest) -> impl IntoView + use<> {
    let diagnostics = summary.diagnostics.iter().filter(|diagnostic| diagnostic.code != NO_SAMPLES_CODE);
    let (negligible, notable): (Vec<_>, Vec<_>) = diagnostics.partition(|diagnostic| diagnostic.is_negligible());
    let fact =
        |(label, value): &(String, String)| view! { <dt>{label.clone()}</dt><dd>{printable(value).into_owned()}</dd> };
    view! {
        <div>
            <h2>"Trust"</h2>
            <details class="trust" aria-label="Trust" open=summary.poor_trust().next().is_some()>
                <summary>{summary.trust_line.clone()}</summary>
                <dl class="facts">
                    <dt>{manifest.sample_noun()}</dt><dd>{count(summary.samples as i64)}</dd>
                    {summary.trust.iter().map(trust).collect_view()}
                </dl>
                <ul class="diagnostics">{negligible.into_iter().map(diagnostic).collect_view()}</ul>
            </details>
            <ul class="diagnostics">{notable.into_iter().map(diagnostic).collect_view()}</ul>
            <h2>"Collection and Platform"</h2>
            <dl class="facts">{summary.facts.iter().map(fact).collect_view()}</dl>
        </div>
    }
}

#[component]
pub fn SummaryView(run: OpenRun) -> impl IntoView {
    let summary = Remote::<Summary>::json(move || Some(api::url("summary", run.filtered())));
    let report = analysis::fetch_report(run);
    let packages = own_code::Packages::new(run, summary);
    let content = move || {
        let report_findings = report.with(|report| report.findings.clone()).unwrap_or_default();
        let summary = summary.value.get()?;
        let overview = run.overview.value.get()?;
        Some(view! {
            <div>
                {main_figures(&summary, &overview.manifest)}
                {results(&summary, &report_findings, run)}
                {move || packages.view()}
            </div>
            {side_column(&summary, &overview.manifest)}
        })
    };
    view! { <section class="pane"><div class="scroll summary" tabindex="0">{content}</div><RequestStatus of=summary /></section> }
}
