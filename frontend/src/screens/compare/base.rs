//! The controls that choose a comparison's base.

use fathom_schemas::api::RunEntry;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::view::{Query, ViewState};
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::screens::run::{OpenRun, range_text};
use crate::widgets::Choice;

/// Processes and threads are numbered within a run, so a filter on them cannot go along.
fn swap(view: &mut ViewState) {
    let (samples, baseline) = (&mut view.filter.samples, &mut view.baseline);
    if baseline.run.is_some() {
        std::mem::swap(&mut view.run, &mut baseline.run);
        (samples.processes, samples.threads, view.viewport) = Default::default();
    }
    if baseline.range.is_some() {
        std::mem::swap(&mut samples.range, &mut baseline.range);
    }
}

#[component]
pub fn BaseChooser(run: OpenRun) -> impl IntoView {
    let (navigation, runs) =
        (run.navigation, Remote::<Vec<RunEntry>>::json(|| Some(api::url("runs", Query::default()))));
    let (base, base_range) = (
        navigation.select(|view| view.baseline.run.clone().unwrap_or_default()),
        navigation.select(|view| view.baseline.range),
    );
    let has_range = navigation.select(|view| view.filter.samples.range.is_some());
    let options = Memo::new(move |_| {
        let (own, base) = (run.overview.with(|overview| overview.id.clone()), base.get());
        let option = |entry: &RunEntry| {
            let facts = entry.facts.as_ref().filter(|_| Some(&entry.id) != own.as_ref())?;
            let about = clip(&printable(facts.name.as_ref().unwrap_or(&facts.command)), 40).into_owned();
            Some((facts.uuid.clone(), format!("{} {about}", entry.id)))
        };
        let mut options: Vec<_> = runs.with(|runs| runs.iter().rev().filter_map(option).collect()).unwrap_or_default();
        options.insert(0, (String::new(), "This run".to_owned()));
        // A link may name its base by id or name.
        options
            .extend(options.iter().all(|(key, _)| *key != base).then(|| (base.clone(), printable(&base).into_owned())));
        options
    });
    let crumb = move |range| {
        view! { <button class="crumb" title="Remove the base's range" on:click=move |_| navigation.push(|view| view.baseline.range = None)>{range_text(range)}</button> }
    };
    let can_swap = move || !base.with(String::is_empty) || (base_range.get().is_some() && has_range.get());
    view! {
        <span class="hint">"Base"</span>
        <Choice label="Base" options value=base choose=move |uuid| navigation.push(|view| view.baseline.run = Some(uuid).filter(|uuid| !uuid.is_empty())) />
        {move || base_range.get().map(crumb)}
        <Show when=move || has_range.get()>
            <button on:click=move |_| navigation.push(|view| view.baseline.range = view.filter.samples.range.take())>"Make this range the base"</button>
        </Show>
        <Show when=can_swap><button on:click=move |_| navigation.push(swap)>"Swap"</button></Show>
    }
}
