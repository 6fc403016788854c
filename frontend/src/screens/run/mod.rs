//! One run: its title, the filter, the timeline, and the view that is chosen.

mod crumbs;
mod filter_bar;
mod sharing;
mod title;

use std::time::Duration;

use fathom_schemas::api::Overview;
use fathom_schemas::manifest::{Analysis, Status};
use fathom_schemas::view::{Page, Query, SqlDisplay, ViewState};
use leptos::ev;
use leptos::portal::Portal;
use leptos::prelude::*;
use leptos::task::spawn_local;

use super::analysis::AnalysisView;
use super::compare::CompareView;
use super::flame::{FlameChart, FlameGraph};
use super::log::LogView;
use super::source::SourceView;
use super::sql::SqlScreen;
use super::summary::SummaryView;
use super::tables::{BottomUp, CallerCallee, TopDown};
use super::threading::ThreadingView;
use super::timeline::{TimelineKeys, TimelinePane};
use crate::access;
use crate::api::{self, Remote, Revision};
use crate::browser::every;
use crate::keys::{on_run_key, plain_key};
use crate::navigation::{Navigation, navigation, turn_to};
use crate::widgets::{Problem, States};
pub use crumbs::range_text;
use crumbs::{Crumbs, Selected};
use filter_bar::FilterBar;
use sharing::ShareButton;
use title::RunTitle;

pub const TABS: [Page; 9] = [
    Page::Summary,
    Page::BottomUp,
    Page::TopDown,
    Page::CallerCallee,
    Page::FlameGraph,
    Page::FlameChart,
    Page::Source,
    Page::Sql,
    Page::Log,
];
const LIVE_REFRESH: Duration = Duration::from_millis(700);
pub const NO_SAMPLES: &str =
    "There are no samples here. Widen the filter, or read the Summary for why the run has none.";

/// What every view of a run shares.
#[derive(Clone, Copy)]
pub struct OpenRun {
    pub overview: Remote<Overview>,
    pub navigation: Navigation,
    name: StoredValue<String>,
    /// The last thing that went wrong outside any pane.
    pub problem: RwSignal<Option<String>>,
}

impl OpenRun {
    /// A request about this run alone.
    pub fn query(self) -> Query {
        Query::default().with("run", [self.name.get_value()])
    }

    /// A request under the view's filter. Whoever calls it follows that filter.
    pub fn filtered(self) -> Query {
        self.navigation.with(|view| self.query().with_filter(&view.filter))
    }

    pub fn analysis(self) -> Option<Analysis> {
        self.overview.with(|overview| overview.manifest.analysis)
    }

    pub fn default_event(self) -> Option<String> {
        let name = |overview: &Overview| {
            let sampling = &overview.manifest.sampling;
            Some(sampling.events.get(sampling.default_event)?.name.clone())
        };
        self.overview.with(name)?
    }

    pub fn has_waits(self) -> bool {
        self.overview.with(|overview| overview.manifest.sampling.waits.is_some()) == Some(true)
    }

    /// False only once it is known that an import has none.
    pub fn has_times(self) -> bool {
        self.overview.with(|overview| overview.manifest.has_times()) != Some(false)
    }

    pub fn has_wakers(self) -> bool {
        self.overview.with(|overview| overview.manifest.sampling.has_wakers()) == Some(true)
    }

    /// The heading of the weights: the event's name.
    pub fn event_title(self) -> String {
        let default = || self.default_event();
        fathom_schemas::events::title(
            &self.navigation.with(|view| view.filter.samples.event.clone()).or_else(default).unwrap_or_default(),
        )
    }

    fn open_as_sql(self) {
        let url = api::url("as-sql", self.navigation.current().query());
        spawn_local(async move {
            match api::get(&url).await.and_then(|bytes| api::json::<String>(&bytes)) {
                Ok(sql) => self.navigation.push(|view| {
                    // A comparison's query reads both runs.
                    view.run.take_if(|_| view.page == Page::Compare);
                    if view.shows_base_source {
                        turn_to_base(view);
                    }
                    turn_to(view, Page::Sql);
                    (view.sql, view.sql_display) = (sql, SqlDisplay::Table);
                }),
                Err(failure) => _ = self.problem.try_set(Some(failure.message)),
            }
        });
    }
}

/// Makes the base the run on show. Processes and threads are numbered within a run, so a filter on them cannot go along.
fn turn_to_base(view: &mut ViewState) {
    let baseline = std::mem::take(&mut view.baseline);
    view.filter.samples.range = baseline.range;
    if baseline.run.is_some() {
        view.run = baseline.run;
        view.viewport = None;
        view.filter.samples.processes.clear();
        view.filter.samples.threads.clear();
    }
}

#[component]
pub fn RunScreen(run: String) -> impl IntoView {
    let (navigation, revision, url) = (navigation(), Revision(RwSignal::new(0)), api::of_run("overview", &run));
    provide_context(revision);
    let run = OpenRun {
        overview: Remote::json(move || Some(url.clone())),
        navigation,
        name: StoredValue::new(run),
        problem: RwSignal::default(),
    };
    // One more refresh follows the run's end, so that every view has its last samples.
    let was_live = StoredValue::new(false);
    every(LIVE_REFRESH, move || {
        let is_live =
            untrack(|| run.overview.with(|overview| overview.manifest.status == Status::Recording)) == Some(true);
        if was_live.try_update_value(|was_live| std::mem::replace(was_live, is_live)) == Some(true) || is_live {
            revision.0.update(|revision| *revision += 1);
        }
    });

    let timeline_keys = TimelineKeys::new();
    let listener = window_event_listener(ev::keydown, move |event| {
        if plain_key(&event).is_some_and(|key| timeline_keys.handle(&key) || on_run_key(&key, navigation)) {
            event.prevent_default();
        }
    });
    on_cleanup(move || listener.remove());

    let page = navigation.select(|view| view.page);
    let is_filtered = Memo::new(move |_| !matches!(page.get(), Page::Sql | Page::Log));
    let is_broken = Memo::new(move |_| run.overview.failure.with(Option::is_some));
    let analysis = Memo::new(move |_| run.analysis().unwrap_or_default());
    let tab = move |own: Page| {
        let label = if own == Page::Analysis { analysis.get().label() } else { own.label() };
        view! { <a href=move || navigation.link(|view| turn_to(view, own)) aria-current=move || (page.get() == own).then_some("page")>{label}</a> }
    };
    let content = move || match page.get() {
        Page::Log => view! { <LogView run /> }.into_any(),
        _ if is_broken.get() => view! { <States of=run.overview /> }.into_any(),
        Page::Analysis if analysis.get().has_sheet() => view! { <AnalysisView run /> }.into_any(),
        Page::Threading => view! { <ThreadingView run /> }.into_any(),
        Page::BottomUp => view! { <BottomUp run /> }.into_any(),
        Page::TopDown => view! { <TopDown run /> }.into_any(),
        Page::CallerCallee => view! { <CallerCallee run /> }.into_any(),
        Page::FlameGraph => view! { <FlameGraph run /> }.into_any(),
        Page::FlameChart => view! { <FlameChart run /> }.into_any(),
        Page::Source => view! { <SourceView run /> }.into_any(),
        Page::Compare => view! { <CompareView run /> }.into_any(),
        Page::Sql => view! { <SqlScreen run /> }.into_any(),
        _ => view! { <SummaryView run /> }.into_any(),
    };
    let shows_filter = move || is_filtered.get() && !is_broken.get();
    let (has_waits, has_times) = (Memo::new(move |_| run.has_waits()), Memo::new(move |_| run.has_times()));
    let tabs = move || {
        let [first, views @ .., sql, log] = TABS;
        let own = [(analysis.get().has_sheet(), Page::Analysis), (has_waits.get(), Page::Threading)];
        let pages = std::iter::once(first)
            .chain(own.into_iter().filter(|(is_there, _)| *is_there).map(|(_, page)| page))
            .chain(views.into_iter().chain([Page::Compare]).filter(|_| analysis.get().has_samples()))
            .chain([sql, log]);
        pages
            .filter(|&page| access::has_page(page) && (page != Page::FlameChart || has_times.get()))
            .map(tab)
            .collect_view()
    };
    let title_place = RwSignal::new_local(None);
    Effect::new(move || title_place.set(document().get_element_by_id("run-title")));
    view! {
        {move || title_place.get().map(|mount| view! { <Portal mount><RunTitle run /></Portal> })}
        <div class="bar tabs">
            <nav aria-label="Views">{tabs}</nav>
            <span class="spacer"></span>
            <Show when=move || shows_filter() && access::has_server()>
                <button title="A query that returns this view's numbers" on:click=move |_| run.open_as_sql()>"Open as SQL"</button>
            </Show>
            {access::is_owner().then(|| view! { <ShareButton run /> })}
        </div>
        {move || run.problem.get().map(|message| view! { <div on:click=move |_| run.problem.set(None)><Problem message /></div> })}
        <Show when=shows_filter>
            <Show when=move || analysis.get().has_samples()><FilterBar run /></Show>
            <Show when=move || has_times.get()><TimelinePane run keys=timeline_keys /></Show>
            <Crumbs run />
        </Show>
        <main class="view">{content}</main>
        <Show when=move || shows_filter() && analysis.get().has_samples()><Selected navigation /></Show>
    }
}
