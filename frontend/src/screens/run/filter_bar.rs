//! The controls of the one filter that all of a run's views share.

use std::str::FromStr;

use fathom_calls::CompactSort;
use fathom_schemas::api::{Overview, ProcessTrack, ThreadTrack};
use fathom_schemas::events;
use fathom_schemas::filter::{Filter, StackMode};
use fathom_schemas::text::{clip, printable};
use fathom_schemas::units::seconds;
use fathom_schemas::view::TimelineMode;
use leptos::prelude::*;

use crate::access::has_server;
use crate::api::{self, Remote};
use crate::focus::focus_view;
use crate::open_run::OpenRun;
use crate::widgets::{Menu, MenuItem, SearchField, Segmented, Toggle};

/// A menu lists the heaviest this many. The timeline has them all.
const MAX_MENU_ITEMS: usize = 200;
/// A menu's value when the filter keeps several of its items. No id or module has a slash.
const SEVERAL: &str = "/several";

/// A process, thread or module that a menu can offer.
struct Candidate {
    item: MenuItem,
    weight: i64,
}

/// An item whose text comes from the target, and may be long or unprintable.
fn clipped_item(value: impl Into<String>, text: &str) -> MenuItem {
    MenuItem::new(value, clip(&printable(text), 40))
}

fn process_candidates(overview: &Overview, _kept_processes: &[u32]) -> Vec<Candidate> {
    let candidate = |process: &ProcessTrack| Candidate {
        item: clipped_item(process.id.to_string(), &format!("{} ({})", process.name, process.pid)),
        weight: process.threads.iter().map(|thread| thread.cpu_ns).sum(),
    };
    overview.processes.iter().map(candidate).collect()
}

fn thread_candidates(overview: &Overview, kept_processes: &[u32]) -> Vec<Candidate> {
    let is_kept = |process: &&ProcessTrack| kept_processes.is_empty() || kept_processes.contains(&process.id);
    let candidate = |thread: &ThreadTrack| Candidate {
        item: clipped_item(thread.id.to_string(), &format!("{} ({})", thread.name, thread.tid)),
        weight: thread.cpu_ns,
    };
    overview.processes.iter().filter(is_kept).flat_map(|process| &process.threads).map(candidate).collect()
}

/// The run's modules. They get equal weights, as the overview has them heaviest first already.
fn module_candidates(overview: &Overview, _kept_processes: &[u32]) -> Vec<Candidate> {
    overview.modules.iter().map(|module| Candidate { item: clipped_item(module, module), weight: 1 }).collect()
}

/// The item for all, then the heaviest candidates. The chosen one is listed however light it is.
fn list_items(mut candidates: Vec<Candidate>, all_text: &str, chosen: &str) -> Vec<MenuItem> {
    let mut items = vec![MenuItem::new("", all_text)];
    if chosen == SEVERAL {
        items.push(MenuItem::new(SEVERAL, "Several"));
    }
    candidates.compact_sort_by_key(|candidate| -candidate.weight);
    for (rank, Candidate { item, weight }) in candidates.into_iter().enumerate() {
        if (rank < MAX_MENU_ITEMS && weight > 0) || item.value == chosen {
            items.push(item);
        }
    }
    items
}

/// A menu for one of the filter's lists. It chooses one entry or all, and shows when the list has several.
fn list_menu<T: ToString + FromStr + 'static>(
    run: OpenRun,
    label: &'static str,
    all_text: &'static str,
    candidates: fn(&Overview, &[u32]) -> Vec<Candidate>,
    list: fn(&mut Filter) -> &mut Vec<T>,
) -> impl IntoView {
    let value = run.navigation.select(move |view| match list(&mut view.filter.clone()).as_slice() {
        [] => String::new(),
        [only] => only.to_string(),
        _ => SEVERAL.to_owned(),
    });
    let kept_processes = run.navigation.select(|view| view.filter.samples.processes.clone());
    let items = Memo::new(move |_| {
        let candidates = run.overview.with(|overview| candidates(overview, &kept_processes.get()));
        list_items(candidates.unwrap_or_default(), all_text, &value.get())
    });
    let choose = move |value: String| {
        run.navigation.push(|view| {
            let previous_processes = view.filter.samples.processes.clone();
            let list = list(&mut view.filter);
            list.clear();
            if !value.is_empty()
                && let Ok(entry) = value.parse()
            {
                list.push(entry);
            }
            // A thread of another process would leave nothing.
            let samples = &mut view.filter.samples;
            if !samples.processes.is_empty() && samples.processes != previous_processes {
                samples.threads.clear();
            }
        })
    };
    view! { <Menu label items value choose /> }
}

/// Chooses the event, and is shown only if the run has several. The default event's value is empty.
#[component]
fn EventMenu(run: OpenRun) -> impl IntoView {
    let value = run.navigation.select(|view| view.filter.samples.event.clone().unwrap_or_default());
    let items = Memo::new(move |_| {
        let default_event = run.default_event();
        let mut items = Vec::new();
        for event in run.overview.with(|overview| overview.manifest.sampling.shown_events()).unwrap_or_default() {
            let value = if Some(&event.name) == default_event.as_ref() { "" } else { &event.name };
            items.push(MenuItem::new(value, events::title(&event.name)));
        }
        items
    });
    let choose = move |event: String| {
        run.navigation.push(|view| {
            let samples = &mut view.filter.samples;
            if event.is_empty() {
                samples.event = None;
                // The default event has no waits, so a filter on their object would leave nothing of it.
                samples.object = None;
            } else {
                samples.event = Some(event);
            }
        })
    };
    let has_choice = move || items.with(Vec::len) > 1;
    view! { <Show when=has_choice><Menu label="Event" items value choose /></Show> }
}

/// Chooses one of the tasks that the target marked. It is shown only if the run has tasks, or the link names one.
#[component]
fn TaskMenu(run: OpenRun) -> impl IntoView {
    let value = run.navigation.select(|view| view.filter.samples.task.clone().unwrap_or_default());
    let items = Memo::new(move |_| {
        let mut names = run.overview.with(|overview| overview.task_names.clone()).unwrap_or_default();
        let chosen = value.get();
        if !names.contains(&chosen) {
            names.push(chosen);
        }
        let mut items = vec![MenuItem::new("", "All tasks")];
        items.extend(names.iter().filter(|name| !name.is_empty()).map(|name| clipped_item(name, name)));
        items
    });
    let choose =
        move |task: String| run.navigation.push(|view| view.filter.samples.task = (!task.is_empty()).then_some(task));
    let has_choice = move || items.with(Vec::len) > 1;
    view! { <Show when=has_choice><Menu label="Task" items value choose /></Show> }
}

/// Sets aside the waits of threads that only wait for work, and says how much that is. It is shown only for the events
/// that have such waits.
#[component]
fn WaitsForWorkToggle(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let applies = navigation.select(|view| view.filter.samples.can_set_waits_aside());
    let is_shown = move || has_server() && run.has_waits() && applies.get();
    let for_work_ns = Remote::<i64>::json(move || {
        is_shown().then(|| api::url("for-work", run.filtered_for_all_events().without("waits-for-work")))
    });
    view! {
        <Show when=is_shown>
            <Toggle label="Set aside waits for work"
                is_on=navigation.select(|view| !view.filter.samples.shows_waits_for_work)
                set=move |is_on| navigation.push(|view| view.filter.samples.shows_waits_for_work = !is_on) />
            <span class="dim" role="group" aria-label="Waiting for work">{move || for_work_ns.with(|&ns| seconds(ns))}</span>
        </Show>
    }
}

#[component]
pub fn FilterBar(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let processes = has_server().then(|| {
        list_menu(run, "Process", "All processes", process_candidates, |filter| &mut filter.samples.processes)
    });
    let threads = has_server()
        .then(|| list_menu(run, "Thread", "All threads", thread_candidates, |filter| &mut filter.samples.threads));
    let modules = list_menu(run, "Module", "All modules", module_candidates, |filter| &mut filter.shape.modules);
    let stack_modes: Vec<_> = StackMode::ALL.iter().map(|mode| MenuItem::new(mode.name(), mode.label())).collect();
    let timeline_modes = if has_server() { TimelineMode::ALL } else { &[TimelineMode::Tracks, TimelineMode::Hidden] };
    view! {
        <div class="bar filter" role="toolbar" aria-label="Filter">
            <SearchField navigation id="search" label="Search" placeholder="Search functions  /"
                title="Finds functions, modules and paths" text=|view| &view.filter.shape.search
                set_text=|view, text| view.filter.shape.search = text on_enter=focus_view />
            <EventMenu run />
            {processes}
            {threads}
            {modules}
            <TaskMenu run />
            <Menu label="Stack mode" items=stack_modes
                value=navigation.select(|view| view.filter.shape.stack_mode.name().to_owned())
                choose=move |mode| navigation.push(|view| view.filter.shape.stack_mode = mode.parse().unwrap_or_default()) />
            <Show when=has_server>
                <Toggle label="Inlined frames" is_on=navigation.select(|view| !view.filter.shape.hides_inlined)
                    set=move |is_on| navigation.push(|view| view.filter.shape.hides_inlined = !is_on) />
            </Show>
            <Show when=move || run.overview.is_some_and(|overview| overview.has_hidden_frames)>
                <Toggle label="Interpreter frames" is_on=navigation.select(|view| view.filter.samples.shows_interpreter)
                    set=move |is_on| navigation.push(|view| view.filter.samples.shows_interpreter = is_on) />
            </Show>
            <WaitsForWorkToggle run />
            <span class="spacer"></span>
            <Show when=move || run.has_times()>
                <Segmented label="Timeline" all=timeline_modes text=TimelineMode::label
                    value=navigation.select(|view| view.timeline)
                    choose=move |mode| navigation.push(|view| view.timeline = mode) />
            </Show>
        </div>
    }
}
