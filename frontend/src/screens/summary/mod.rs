//! Summary: the main figures, findings, hotspots, and how far to trust them.

use fathom_schemas::api::{Finding, Hotspot, Summary, TrustItem};
use fathom_schemas::events::{CPU_TIME, title};
use fathom_schemas::manifest::{Diagnostic, Manifest};
use fathom_schemas::text::printable;
use fathom_schemas::units::{count, seconds, share, weight};
use fathom_schemas::view::{Page, Query};
use leptos::prelude::*;

use super::run::OpenRun;
use super::threading;
use crate::api::{self, Remote};
use crate::navigation::{Navigation, href, turn_to};
use crate::widgets::{States, function_name, prose, weight_cell};

fn figures(summary: &Summary, manifest: &Manifest) -> impl IntoView + use<> {
    let total =
        manifest.tally.usage.map_or(summary.total + summary.unsampled_ns, |usage| usage.user_ns + usage.kernel_ns);
    let busy =
        format!("{:.2} of {}", share(total, summary.elapsed_ns - summary.paused_ns), manifest.machine.logical_cpus);
    let utilization = summary
        .concurrency
        .as_ref()
        .map(|figures| ("Effective CPU Utilization".to_owned(), threading::utilization(figures)));
    let figures = [
        manifest.elapsed_ns().map(|_| ("Elapsed Time".to_owned(), seconds(summary.elapsed_ns))),
        Some((title(&summary.event), weight(total, summary.unit))),
        (summary.unsampled_ns > 0).then(|| ("Of It Kernel, Not Sampled".to_owned(), seconds(summary.unsampled_ns))),
        utilization
            .or((summary.event == CPU_TIME && manifest.has_utilization())
                .then(|| ("Average Busy CPUs".to_owned(), busy))),
        manifest.analysis.has_samples().then(|| ("Sampled Threads".to_owned(), count(summary.threads.into()))),
        (summary.paused_ns > 0).then(|| ("Paused Time".to_owned(), seconds(summary.paused_ns))),
    ];
    view! { <dl class="figures">{figures.into_iter().flatten().map(|(label, value)| view! { <div><dt>{label}</dt><dd>{value}</dd></div> }).collect_view()}</dl> }
}

fn finding(finding: &Finding) -> impl IntoView + use<> {
    let target = href(&Query::parse(&finding.link).view().unwrap_or_default());
    let link = (!finding.link.is_empty()).then(|| view! { <a href=target>{finding.link_text.clone()}</a> });
    view! { <li>{prose(&printable(&finding.text))}" "{link}</li> }
}

pub fn findings<'a>(all: impl Iterator<Item = &'a Finding>) -> AnyView {
    let items: Vec<_> = all.map(finding).collect();
    let none = items.is_empty().then(|| view! { <li class="dim">"No one cause stands out in what was recorded."</li> });
    view! { <h2>"Findings"</h2><ul class="findings" aria-label="Findings">{items}{none}</ul> }.into_any()
}

fn hotspots(summary: &Summary, navigation: Navigation) -> impl IntoView + use<> {
    let row = |hotspot: &Hotspot| {
        let function = hotspot.label.function();
        let link = move || {
            navigation.link(|view| {
                turn_to(view, Page::BottomUp);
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
            <div class="row head functions"><span>"Function"</span><span class="number">"Self"</span><span class="number">"Total"</span><span>"Module"</span></div>
            {summary.hotspots.iter().map(row).collect_view()}
        </div>
    }
}

fn trust(item: &TrustItem) -> impl IntoView + use<> {
    view! { <dt>{item.label.clone()}</dt><dd class:short=item.fix.is_some()>{item.value.clone()}</dd> }
}

fn diagnostic(found: &Diagnostic) -> impl IntoView + use<> {
    view! { <li data-severity=found.severity.name()>{prose(&printable(&found.message))}<p>{prose(&found.fix)}</p></li> }
}

#[component]
pub fn SummaryView(run: OpenRun) -> impl IntoView {
    let summary = Remote::<Summary>::json(move || Some(api::url("summary", run.filtered())));
    let sheet = super::analysis::fetch(run);
    let content = move || {
        let of_sheet = sheet.with(|sheet| sheet.findings.clone()).unwrap_or_default();
        let (summary, overview) = (summary.value.get()?, run.overview.value.get()?);
        let facts = summary
            .facts
            .iter()
            .map(|(label, value)| view! { <dt>{label.clone()}</dt><dd>{printable(value).into_owned()}</dd> })
            .collect_view();
        let main = match summary.diagnostics.iter().find(|found| found.code == "no_samples") {
            Some(empty) => view! { <ul class="diagnostics">{diagnostic(empty)}</ul> }.into_any(),
            None if summary.hotspots.is_empty() && !of_sheet.is_empty() => findings(of_sheet.iter()),
            None if summary.hotspots.is_empty() && summary.concurrency.is_none() => {
                view! { <p class="notice">"No sample is here yet, or the filter keeps none."</p> }.into_any()
            }
            None => view! {
                {findings(summary.findings_after(&of_sheet))}
                {summary.concurrency.is_some().then(|| threading::top_locks(&summary, run))}
                <h2>"Top Hotspots"</h2>
                {hotspots(&summary, run.navigation)}
            }
            .into_any(),
        };
        Some(view! {
            <div>{figures(&summary, &overview.manifest)}{main}</div>
            <div>
                <h2>"Trust"</h2>
                <dl class="facts" aria-label="Trust"><dt>{overview.manifest.sample_noun()}</dt><dd>{count(summary.samples as i64)}</dd>{summary.trust.iter().map(trust).collect_view()}</dl>
                <ul class="diagnostics">{summary.diagnostics.iter().filter(|found| found.code != "no_samples").map(diagnostic).collect_view()}</ul>
                <h2>"Collection and Platform"</h2>
                <dl class="facts">{facts}</dl>
            </div>
        })
    };
    view! { <section class="pane"><div class="scroll summary">{content}</div><States of=summary /></section> }
}
