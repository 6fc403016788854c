//! The controls of the one filter.

use std::time::Duration;

use fathom_calls::CompactSort;
use fathom_schemas::api::{Overview, ProcessTrack};
use fathom_schemas::events::title;
use fathom_schemas::filter::StackMode;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::view::{TimelineMode, ViewState};
use leptos::prelude::*;

use super::OpenRun;
use crate::access::has_server;
use crate::browser::{Debounce, focus};
use crate::widgets::{Choice, Segmented, Toggle};

const TYPING_PAUSE: Duration = Duration::from_millis(180);
/// A menu lists the heaviest this many. The timeline has them all.
const MENU_ENTRIES: usize = 200;
const SEVERAL: &str = "/several";

/// Value, text and weight.
type Entry = (String, String, i64);

fn cpu_of(process: &ProcessTrack) -> i64 {
    process.threads.iter().map(|thread| thread.cpu_ns).sum()
}

fn processes(overview: &Overview, _: &[u32]) -> Vec<Entry> {
    overview
        .processes
        .iter()
        .map(|process| (process.id.to_string(), format!("{} ({})", process.name, process.pid), cpu_of(process)))
        .collect()
}

/// Those of the chosen processes.
fn threads(overview: &Overview, chosen: &[u32]) -> Vec<Entry> {
    let processes = overview.processes.iter().filter(|process| chosen.is_empty() || chosen.contains(&process.id));
    let threads = processes.flat_map(|process| &process.threads);
    threads.map(|thread| (thread.id.to_string(), format!("{} ({})", thread.name, thread.tid), thread.cpu_ns)).collect()
}

fn modules(overview: &Overview, _: &[u32]) -> Vec<Entry> {
    overview.modules.iter().map(|module| (module.clone(), module.clone(), 1)).collect()
}

/// A menu for one of the filter's lists. It chooses one entry or none, and shows when there are more.
fn menu<T: ToString + std::str::FromStr + 'static>(
    run: OpenRun,
    (label, all): (&'static str, &'static str),
    entries: fn(&Overview, &[u32]) -> Vec<Entry>,
    list: fn(&mut ViewState) -> &mut Vec<T>,
) -> impl IntoView {
    let value = run.navigation.select(move |view| match list(&mut view.clone()).as_slice() {
        [] => String::new(),
        [one] => one.to_string(),
        _ => SEVERAL.to_owned(),
    });
    let processes = run.navigation.select(|view| view.filter.samples.processes.clone());
    let options = Memo::new(move |_| {
        let (processes, value) = (processes.get(), value.get());
        let mut entries = run.overview.with(|overview| entries(overview, &processes)).unwrap_or_default();
        entries.compact_sort_by_key(|(.., weight)| -weight);
        let listed = entries
            .into_iter()
            .enumerate()
            .filter(|(rank, (key, _, weight))| (*rank < MENU_ENTRIES && *weight > 0) || *key == value);
        let listed = listed.map(|(_, (key, text, _))| (key, clip(&printable(&text), 40).into_owned()));
        let several = (value == SEVERAL).then(|| (SEVERAL.to_owned(), "Several".to_owned()));
        std::iter::once((String::new(), all.to_owned())).chain(several).chain(listed).collect::<Vec<_>>()
    });
    let choose = move |key: String| {
        run.navigation.push(|view| {
            let before = view.filter.samples.processes.clone();
            *list(view) = Vec::from_iter(key.parse().ok().filter(|_| !key.is_empty()));
            // A thread of another process would leave nothing.
            let samples = &mut view.filter.samples;
            if !samples.processes.is_empty() && samples.processes != before {
                samples.threads.clear();
            }
        })
    };
    view! { <Choice label options value choose /> }
}

/// Empty is the default event. That has no waits, so a filter on their object would leave nothing of it.
fn choose_event(view: &mut ViewState, event: String) {
    view.filter.samples.object.take_if(|_| event.is_empty());
    view.filter.samples.event = Some(event).filter(|event| !event.is_empty());
}

#[component]
pub fn FilterBar(run: OpenRun) -> impl IntoView {
    let (navigation, typing) = (run.navigation, Debounce::new());
    let search = navigation.select(|view| view.filter.shape.search.clone());
    // Beginning a search is a step for Back; each further letter is not.
    let on_input = move |event| {
        let text = event_target_value(&event);
        let change = move |view: &mut ViewState| view.filter.shape.search = text;
        typing.after(TYPING_PAUSE, move || {
            if search.with_untracked(String::is_empty) { navigation.push(change) } else { navigation.replace(change) }
        });
    };
    let leave =
        |event: leptos::ev::KeyboardEvent| _ = (event.key() == "Enter").then(|| focus(".view [tabindex='0'], .view a"));
    let events = Memo::new(move |_| {
        let events = run.overview.with(|overview| overview.manifest.sampling.shown_events()).unwrap_or_default();
        let default = run.default_event();
        events
            .into_iter()
            .map(|event| {
                (
                    if Some(&event.name) == default.as_ref() { String::new() } else { event.name.clone() },
                    title(&event.name),
                )
            })
            .collect::<Vec<_>>()
    });
    let task = navigation.select(|view| view.filter.samples.task.clone().unwrap_or_default());
    let tasks = Memo::new(move |_| {
        let mut names = run.overview.with(|overview| overview.task_names.clone()).unwrap_or_default();
        names.extend(Some(task.get()).filter(|task| !task.is_empty() && !names.contains(task)));
        let named = names
            .into_iter()
            .filter(|name| !name.is_empty())
            .map(|name| (name.clone(), clip(&printable(&name), 40).into_owned()));
        std::iter::once((String::new(), "All tasks".to_owned())).chain(named).collect::<Vec<_>>()
    });
    let timelines = if has_server() { TimelineMode::ALL } else { &[TimelineMode::Tracks, TimelineMode::Hidden] };
    let modes: Vec<_> = StackMode::ALL.iter().map(|mode| (mode.name().to_owned(), mode.label().to_owned())).collect();
    view! {
        <div class="bar filter" role="toolbar" aria-label="Filter">
            <input id="search" type="search" placeholder="Search functions  /" title="Finds functions, modules and paths" aria-label="Search" autocomplete="off" spellcheck="false"
                prop:value=search on:input=on_input on:keydown=leave />
            <Show when=move || events.with(|events| events.len() != 1 && !events.is_empty())>
                <Choice label="Event" options=events value=navigation.select(|view| view.filter.samples.event.clone().unwrap_or_default())
                    choose=move |event| navigation.push(|view| choose_event(view, event)) />
            </Show>
            {has_server().then(|| menu(run, ("Process", "All processes"), processes, |view| &mut view.filter.samples.processes))}
            {has_server().then(|| menu(run, ("Thread", "All threads"), threads, |view| &mut view.filter.samples.threads))}
            {menu(run, ("Module", "All modules"), modules, |view| &mut view.filter.shape.modules)}
            <Show when=move || tasks.with(|tasks| tasks.len() != 1)>
                <Choice label="Task" options=tasks value=task choose=move |task| navigation.push(|view| view.filter.samples.task = Some(task).filter(|task| !task.is_empty())) />
            </Show>
            <Choice label="Stack mode" options=modes value=navigation.select(|view| view.filter.shape.stack_mode.name().to_owned())
                choose=move |mode| navigation.push(|view| view.filter.shape.stack_mode = mode.parse().unwrap_or_default()) />
            <Show when=has_server>
                <Toggle label="Inlined frames" is_on=navigation.select(|view| !view.filter.shape.hides_inlined)
                    set=move |is_on| navigation.push(|view| view.filter.shape.hides_inlined = !is_on) />
            </Show>
            <Show when=move || run.overview.with(|overview| overview.has_python) == Some(true)>
                <Toggle label="Interpreter frames" is_on=navigation.select(|view| view.filter.samples.shows_interpreter)
                    set=move |is_on| navigation.push(|view| view.filter.samples.shows_interpreter = is_on) />
            </Show>
            <span class="spacer"></span>
            <Show when=move || run.has_times()>
                <Segmented label="Timeline" all=timelines text=TimelineMode::label value=navigation.select(|view| view.timeline)
                    choose=move |mode| navigation.replace(|view| view.timeline = mode) />
            </Show>
        </div>
    }
}
