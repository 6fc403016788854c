//! The screen of one run: its title, the filter, the timeline, and the view that is chosen.

mod crumbs;
mod filter_bar;
mod outliving;
mod selection;
mod sharing;
mod tabs;
mod title;

use std::time::Duration;

use fathom_schemas::filter::Filter;
use fathom_schemas::manifest::Status;
use fathom_schemas::view::Page;
use leptos::ev;
use leptos::portal::Portal;
use leptos::prelude::*;

use super::analysis::AnalysisView;
use super::commands::CommandsView;
use super::compare::CompareView;
use super::flame::{FlameChart, FlameGraph};
use super::log::LogView;
use super::source::SourceView;
use super::sql::SqlScreen;
use super::summary::SummaryView;
use super::tables::{BottomUp, CallerCallee, TopDown};
use super::threading::ThreadingView;
use super::timeline::{TimelineKeys, TimelinePane, is_plain};
use super::what_if::WhatIfView;
use crate::access;
use crate::api::Refresher;
use crate::browser::every;
use crate::focus::catch_lost_focus;
use crate::keys::{on_run_key, plain_key};
use crate::navigation::navigation;
use crate::open_run::OpenRun;
use crate::widgets::{FunctionMenu, Outage, Problem, RequestStatus};
use crumbs::Crumbs;
use filter_bar::FilterBar;
use outliving::OutlivingProgram;
use selection::SelectionBar;
use sharing::ShareButton;
use tabs::{OpenAsSql, Tabs};
use title::RunTitle;

const LIVE_REFRESH: Duration = Duration::from_millis(700);
const AS_EXPORTED: &str =
    "This view is as it was exported. The filter applies to the function tables and the flame graph.";

/// Refetches the views while the run records, and once more after its end, so that they have its last samples.
fn refresh_while_live(run: OpenRun, refresher: Refresher) {
    let was_live = std::cell::Cell::new(false);
    every(LIVE_REFRESH, move || {
        let status = untrack(|| run.overview.with(|overview| overview.manifest.status));
        // A request that failed does not say that the run has ended.
        let is_live = status.map_or(was_live.get(), |status| status == Status::Recording);
        if is_live || was_live.get() {
            refresher.refresh();
        }
        was_live.set(is_live);
    });
}

#[component]
pub fn RunScreen(run: String) -> impl IntoView {
    let navigation = navigation();
    let refresher = Refresher::provide();
    let run = OpenRun::new(run, navigation);
    if access::has_server() {
        refresh_while_live(run, refresher);
    }

    let function_menu = FunctionMenu::provide();
    let timeline_keys = TimelineKeys::new();
    let listener = window_event_listener(ev::keydown, move |event| {
        if plain_key(&event).is_some_and(|key| timeline_keys.handle(&key) || on_run_key(&key, navigation)) {
            event.prevent_default();
        }
    });
    on_cleanup(move || listener.remove());

    let page = navigation.select(|view| view.page);
    let is_unreadable = Memo::new(move |_| run.overview.failure.with(Option::is_some));
    let analysis = Memo::new(move |_| run.analysis().unwrap_or_default());
    let is_plain = Memo::new(move |_| is_plain(run));
    let has_times = Memo::new(move |_| run.has_times());
    let has_query = Memo::new(move |_| !matches!(page.get(), Page::Sql | Page::Log) && !is_unreadable.get());
    // A what-if is of the whole run.
    let shows_filter = Memo::new(move |_| has_query.get() && page.get() != Page::WhatIf);
    let content = move || match page.get() {
        // The log may say why the run cannot be read.
        Page::Log => view! { <LogView run /> }.into_any(),
        _ if is_unreadable.get() => view! { <RequestStatus of=run.overview /> }.into_any(),
        Page::Analysis if analysis.get().has_report() => view! { <AnalysisView run /> }.into_any(),
        Page::Threading => view! { <ThreadingView run /> }.into_any(),
        Page::WhatIf => view! { <WhatIfView run /> }.into_any(),
        Page::Commands => view! { <CommandsView run /> }.into_any(),
        Page::BottomUp => view! { <BottomUp run /> }.into_any(),
        Page::TopDown => view! { <TopDown run /> }.into_any(),
        Page::CallerCallee => view! { <CallerCallee run /> }.into_any(),
        Page::FlameGraph => view! { <FlameGraph run /> }.into_any(),
        Page::FlameChart => view! { <FlameChart run keys=timeline_keys /> }.into_any(),
        Page::Source => view! { <SourceView run /> }.into_any(),
        Page::Compare => view! { <CompareView run /> }.into_any(),
        Page::Sql => view! { <SqlScreen run /> }.into_any(),
        _ => view! { <SummaryView run /> }.into_any(),
    };
    let content = move || {
        catch_lost_focus();
        content()
    };
    let ignores_filter =
        navigation.select(|view| access::ignores_filter(view.page) && view.filter != Filter::default());
    let problem = move |message| view! { <div on:click=move |_| run.problem.set(None)><Problem message /></div> };

    // The title goes into the app's top bar, which is in the document only after the first render.
    let title_slot = RwSignal::new_local(None);
    Effect::new(move || title_slot.set(document().get_element_by_id("run-title")));
    view! {
        {move || title_slot.get().map(|mount| view! { <Portal mount><RunTitle run /></Portal> })}
        <section class="controls" class:plain=move || is_plain.get() aria-label="Run">
            <div class="bar tabs">
                <Tabs run />
                <span class="spacer"></span>
                <Show when=move || has_query.get() && access::has_server()><OpenAsSql run /></Show>
                {access::is_owner().then(|| view! { <ShareButton run /> })}
            </div>
            <Outage of=run.overview />
            {access::is_owner().then(|| view! { <OutlivingProgram run /> })}
            {move || run.problem.get().map(problem)}
            <Show when=move || shows_filter.get()>
                <Show when=move || analysis.get().has_samples()><FilterBar run /></Show>
                <Show when=move || has_times.get()><TimelinePane run keys=timeline_keys /></Show>
                <Crumbs run />
            </Show>
            <Show when=move || ignores_filter.get()><p class="note">{AS_EXPORTED}</p></Show>
        </section>
        <main class="view">{content}{function_menu.view(run)}</main>
        <Show when=move || shows_filter.get() && analysis.get().has_samples()><SelectionBar navigation /></Show>
    }
}
