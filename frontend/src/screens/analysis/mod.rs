//! An analysis's own view: its findings, charts, tables and metrics.

mod charts;
mod tables;

use fathom_schemas::analysis_report::{Advice, AnalysisReport, Metric};
use fathom_schemas::api::CollectForm;
use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, ViewState};
use leptos::prelude::*;
use leptos::task::spawn_local;

pub use tables::table;

use super::collect::prefill;
use crate::access;
use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::widgets::{CopyButton, RequestStatus, findings, prose};

/// Requests the run's report. It stays empty for a run of Hotspots or Threading.
pub fn fetch_report(run: OpenRun) -> Remote<AnalysisReport> {
    Remote::json(move || {
        let has_report = run.analysis()?.has_report();
        has_report.then(|| api::url("sheet", run.filtered_for_all_events()))
    })
}

/// An analysis to run next. The button only fills in the form: a run may have come from anyone, and its command is
/// theirs.
fn advice_item(advice: &Advice, is_best: bool, run: OpenRun) -> impl IntoView + use<> {
    let form = advice.form.clone();
    let label = form.analysis.label();
    let command = fathom_collect_form::command_line(&form).unwrap_or_default();
    let shown_command = printable(&command).into_owned();
    let open_form = move |_| {
        let form = form.clone();
        let url = api::url("environment", run.query());
        spawn_local(async move {
            match api::get(&url).await.and_then(|bytes| api::json(&bytes)) {
                Ok(environment) => {
                    prefill(&CollectForm { environment, ..form });
                    run.navigation.open(ViewState { page: Page::Collect, ..ViewState::default() });
                }
                Err(failure) => _ = run.problem.try_set(Some(failure.message)),
            }
        });
    };
    let action = if access::is_owner() {
        view! { <button class:primary=is_best on:click=open_form>"Collect "{label}</button> }.into_any()
    } else {
        view! { <strong>{label}</strong> }.into_any()
    };
    view! {
        <li>
            {action}
            <div><p>{advice.reason.clone()}</p><code>{shown_command}</code></div>
            <CopyButton label="Copy" text=move || command.clone() />
        </li>
    }
}

fn advice_or_findings(report: &AnalysisReport, run: OpenRun) -> AnyView {
    if report.advice.is_empty() {
        return findings(report.run_findings.iter().chain(&report.findings));
    }
    let items = report.advice.iter().enumerate().map(|(index, advice)| advice_item(advice, index == 0, run));
    view! {
        {(!report.run_findings.is_empty()).then(|| findings(report.run_findings.iter()))}
        <h2>"Run Next"</h2>
        <ul class="advice" aria-label="Run next">{items.collect_view()}</ul>
    }
    .into_any()
}

fn metrics(report: &AnalysisReport) -> impl IntoView + use<> {
    let metric_view = |metric: &Metric| {
        let indent = format!("{}px", 12 * metric.depth);
        let reason = metric.value.clone().err();
        view! {
            <dt style:padding-left=indent class:whole=metric.depth == 0>{metric.label.clone()}</dt>
            <dd class="number" class:dim=metric.value.is_err() title=reason>{report.text_of(metric)}</dd>
        }
    };
    let footnote =
        |(number, reason): (u32, &String)| view! { <li>{format!("[{number}] ")}{prose(&printable(reason))}</li> };
    let reasons = report.reasons();
    view! {
        <h2>"Metrics"</h2>
        <dl class="facts metrics" aria-label="Metrics">{report.shown_metrics().map(metric_view).collect_view()}</dl>
        {(!reasons.is_empty()).then(|| view! { <h2>"Not Measured"</h2> })}
        <ul class="diagnostics" aria-label="Not measured">{(1..).zip(reasons).map(footnote).collect_view()}</ul>
    }
}

#[component]
pub fn AnalysisView(run: OpenRun) -> impl IntoView {
    let report = fetch_report(run);
    let content = move || {
        let report = report.value.get()?;
        Some(view! {
            <div>
                {advice_or_findings(&report, run)}
                {report.bars.iter().map(charts::stacked_bar).collect_view()}
                {report.curve.as_ref().map(charts::stacked_area)}
                {report.sections.iter().map(|section| table(section, &report, run)).collect_view()}
            </div>
            <div>{metrics(&report)}</div>
        })
    };
    view! { <section class="pane"><div class="scroll summary sheet" tabindex="0">{content}</div><RequestStatus of=report /></section> }
}
