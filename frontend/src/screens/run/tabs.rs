//! The links to a run's views, and the button that turns the current view into a query.

use fathom_schemas::view::{Page, ViewState};
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::navigation::{switch_page, switch_to_sql};
use crate::open_run::OpenRun;
use crate::{access, api};

/// The views that have something to show of this run.
fn available_pages(run: OpenRun) -> Vec<Page> {
    // Which they are depends on the overview. Tabs that came before it would move under the pointer.
    if !run.overview.has_value() && run.overview.failure.with(Option::is_none) {
        return Vec::new();
    }
    let analysis = run.analysis().unwrap_or_default();
    let mut pages = vec![Page::Summary];
    if analysis.has_report() {
        pages.push(Page::Analysis);
    }
    if run.has_threading() {
        pages.extend([Page::Threading, Page::WhatIf]);
    }
    if run.overview.is_some_and(|overview| overview.processes.iter().any(|process| process.parent.is_some())) {
        pages.push(Page::Commands);
    }
    if analysis.has_samples() {
        pages.extend([Page::BottomUp, Page::TopDown, Page::CallerCallee, Page::FlameGraph]);
        if run.has_times() {
            pages.push(Page::FlameChart);
        }
        pages.extend([Page::Source, Page::Compare]);
    }
    pages.extend([Page::Sql, Page::Log]);
    pages.retain(|&page| access::has_page(page));
    pages
}

#[component]
pub fn Tabs(run: OpenRun) -> impl IntoView {
    let current_page = run.navigation.select(|view| view.page);
    let analysis = Memo::new(move |_| run.analysis().unwrap_or_default());
    let pages = Memo::new(move |_| available_pages(run));
    let tab = move |page: Page| {
        let label = if page == Page::Analysis { analysis.get().label() } else { page.label() };
        let link = move || run.navigation.link(|view| switch_page(view, page));
        view! { <a href=link aria-current=move || (current_page.get() == page).then_some("page")>{label}</a> }
    };
    view! { <nav aria-label="Views">{move || pages.get().into_iter().map(tab).collect_view()}</nav> }
}

/// Makes the base the run on show. Processes and threads are numbered within a run, so what names them is dropped.
fn switch_to_base(view: &mut ViewState) {
    let baseline = std::mem::take(&mut view.baseline);
    view.filter.samples.range = baseline.range;
    if baseline.run.is_some() {
        view.run = baseline.run;
        view.viewport = None;
        view.tracks = Default::default();
        view.filter.samples.processes.clear();
        view.filter.samples.threads.clear();
    }
}

fn open_query(view: &mut ViewState, sql: String) {
    // A comparison's query reads both runs, so it runs over all.
    if view.page == Page::Compare {
        view.run = None;
    }
    if view.shows_base_source {
        switch_to_base(view);
    }
    switch_to_sql(view, sql);
}

#[component]
pub fn OpenAsSql(run: OpenRun) -> impl IntoView {
    let open = move |_| {
        let url = api::url("as-sql", run.navigation.current().query());
        spawn_local(async move {
            match api::get(&url).await.and_then(|bytes| api::json::<String>(&bytes)) {
                Ok(sql) => run.navigation.push(|view| open_query(view, sql)),
                Err(failure) => _ = run.problem.try_set(Some(failure.message)),
            }
        });
    };
    view! { <button title="A query that returns this view's numbers" on:click=open>"Open as SQL"</button> }
}
