//! The controls that choose a comparison's base.
//!
//! The base is the run, or the range of this run, that the one on screen is compared with.

use fathom_schemas::api::RunEntry;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::view::{Query, ViewState};
use fathom_schemas::work::Work;
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::open_run::{OpenRun, range_text};
use crate::widgets::{Menu, MenuItem};

/// Exchanges the two sides. Processes and threads are numbered within a run, so a filter on them cannot go along.
fn swap(view: &mut ViewState) {
    let samples = &mut view.filter.samples;
    let baseline = &mut view.baseline;
    if baseline.run.is_some() {
        std::mem::swap(&mut view.run, &mut baseline.run);
        samples.processes.clear();
        samples.threads.clear();
        view.viewport = None;
    }
    if baseline.base_work.is_some() || !matches!(baseline.new_work, Some(Work::Task(_))) {
        std::mem::swap(&mut baseline.base_work, &mut baseline.new_work);
    }
    if baseline.range.is_some() {
        std::mem::swap(&mut samples.range, &mut baseline.range);
    }
}

/// The menu's item for a run. None if it cannot be opened.
fn run_item(entry: &RunEntry) -> Option<MenuItem> {
    let facts = entry.facts.as_ref()?;
    let name = printable(facts.name.as_ref().unwrap_or(&facts.command));
    Some(MenuItem::new(&facts.uuid, format!("{} {}", entry.id, clip(&name, 40))))
}

#[component]
pub fn BaseChooser(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let runs = Remote::<Vec<RunEntry>>::json(|| Some(api::url("runs", Query::default())));
    // Empty for the run itself.
    let base = navigation.select(|view| view.baseline.run.clone().unwrap_or_default());
    let base_range = navigation.select(|view| view.baseline.range);
    let has_range = navigation.select(|view| view.filter.samples.range.is_some());
    let items = Memo::new(move |_| {
        let own_id = run.overview.with(|overview| overview.id.clone());
        let mut items = vec![MenuItem::new("", "This run")];
        if let Some(runs) = runs.value.get() {
            let others = runs.iter().rev().filter(|entry| Some(&entry.id) != own_id.as_ref());
            items.extend(others.filter_map(run_item));
        }
        // A link may name its base by id or name, and not by UUID.
        let base = base.get();
        if !items.iter().any(|item| item.value == base) {
            items.push(MenuItem::new(&base, printable(&base)));
        }
        items
    });
    let choose = move |uuid: String| navigation.push(|view| view.baseline.run = (!uuid.is_empty()).then_some(uuid));
    let crumb = move |range| {
        let remove = move |_| navigation.push(|view| view.baseline.range = None);
        view! { <button class="crumb" title="Remove the base's range" on:click=remove>{range_text(range)}</button> }
    };
    let make_range_base = move |_| navigation.push(|view| view.baseline.range = view.filter.samples.range.take());
    let can_swap = move || !base.with(String::is_empty) || (base_range.get().is_some() && has_range.get());
    view! {
        <span class="hint">"Base"</span>
        <Menu label="Base" items value=base choose />
        {move || base_range.get().map(crumb)}
        <Show when=move || has_range.get()><button on:click=make_range_base>"Make this range the base"</button></Show>
        <Show when=can_swap><button on:click=move |_| navigation.push(swap)>"Swap"</button></Show>
    }
}
