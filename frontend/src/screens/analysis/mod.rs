//! An analysis's own view: its findings, pictures, tables and metrics.

mod pictures;
mod tables;

use fathom_schemas::analysis_report::{Advice, AnalysisReport, Metric};
use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, ViewState};
use leptos::prelude::*;

use super::collect::prefill;
use super::run::OpenRun;
use super::summary::findings;
use crate::access;
use crate::api::{self, Remote};
use crate::widgets::{CopyButton, States, prose};

/// It has nothing for a run of Hotspots or Threading. It shows all events, whichever the other views are on.
pub fn fetch(run: OpenRun) -> Remote<AnalysisReport> {
    Remote::json(move || {
        let is_there = run.analysis()?.has_sheet() && access::has_server();
        is_there.then(|| api::url("sheet", run.filtered().without("event").without("object")))
    })
}

/// The button only fills in the form: a run may have come from anyone, and its command is theirs.
fn advice(advice: &Advice, is_best: bool, run: OpenRun) -> impl IntoView + use<> {
    let (form, command) = (advice.form.clone(), fathom_collect_form::command_line(&advice.form).unwrap_or_default());
    let (label, shown) = (form.analysis.label(), printable(&command).into_owned());
    let start = move |_| {
        prefill(&form);
        run.navigation.push(|view| *view = ViewState { page: Page::Collect, ..ViewState::default() });
    };
    view! {
        <li>
            {if access::is_owner() { view! { <button class:primary=is_best on:click=start>"Collect "{label}</button> }.into_any() } else { view! { <strong>{label}</strong> }.into_any() }}
            <div><p>{advice.reason.clone()}</p><code>{shown}</code></div>
            <CopyButton label="Copy" text=move || command.clone() />
        </li>
    }
}

fn metrics(sheet: &AnalysisReport) -> impl IntoView + use<> {
    let metric = |metric: &Metric| {
        let (indent, reason) = (format!("{}px", 12 * metric.depth), metric.value.clone().err());
        view! {
            <dt style:padding-left=indent class:whole=metric.depth == 0>{metric.label.clone()}</dt>
            <dd class="number" class:dim=metric.value.is_err() title=reason>{sheet.text_of(metric)}</dd>
        }
    };
    let reason =
        |(number, reason): (u32, &String)| view! { <li>{format!("[{number}] ")}{prose(&printable(reason))}</li> };
    let reasons = sheet.reasons();
    view! {
        <h2>"Metrics"</h2>
        <dl class="facts metrics" aria-label="Metrics">{sheet.shown_metrics().map(metric).collect_view()}</dl>
        {(!reasons.is_empty()).then(|| view! { <h2>"Not Measured"</h2> })}
        <ul class="diagnostics" aria-label="Not measured">{(1..).zip(reasons).map(reason).collect_view()}</ul>
    }
}

#[component]
pub fn AnalysisView(run: OpenRun) -> impl IntoView {
    let sheet = fetch(run);
    let content = move || {
        let sheet = sheet.value.get()?;
        let next = sheet.advice.iter().enumerate().map(|(index, found)| advice(found, index == 0, run)).collect_view();
        let first = match sheet.advice.is_empty() {
            true => findings(sheet.findings.iter()).into_any(),
            false => view! { <h2>"Run Next"</h2><ul class="advice" aria-label="Run next">{next}</ul> }.into_any(),
        };
        Some(view! {
            <div>
                {first}
                {sheet.bars.iter().map(pictures::bar).collect_view()}
                {sheet.curve.as_ref().map(pictures::curve)}
                {sheet.sections.iter().map(|section| tables::table(section, &sheet, run)).collect_view()}
            </div>
            <div>{metrics(&sheet)}</div>
        })
    };
    view! { <section class="pane"><div class="scroll summary sheet">{content}</div><States of=sheet /></section> }
}
