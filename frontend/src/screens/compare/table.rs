//! A comparison's rows: both values, the change with its interval, and the verdict.

use fathom_calls::CompactSort;
use fathom_schemas::compare::{Comparison, Difference, Subject};
use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, SortKey};
use leptos::ev::{self, KeyboardEvent};
use leptos::prelude::*;

use crate::api::Remote;
use crate::keys::{is_unfocused, plain_key};
use crate::navigation::turn_to;
use crate::screens::run::{NO_SAMPLES, OpenRun};
use crate::widgets::{Choice, CopyButton, ROW_HEIGHT, States, Surface, VirtualList, function_name};

/// `Own` stands for the base's value here, and `Total` for the new one.
fn sorted(rows: &[Difference], (key, is_reversed): (SortKey, bool)) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.compact_sort_by(|&a, &b| match key {
        SortKey::Natural => a.cmp(&b),
        SortKey::Own => rows[b].base.total_cmp(&rows[a].base),
        SortKey::Total => rows[b].new.total_cmp(&rows[a].new),
        SortKey::Name => rows[a].label.name.cmp(&rows[b].label.name),
        SortKey::Module => (&rows[a].label.module, &rows[a].detail).cmp(&(&rows[b].label.module, &rows[b].detail)),
    });
    if is_reversed { order.into_iter().rev().collect() } else { order }
}

fn header(run: OpenRun, subject: Subject, (current, is_reversed): (SortKey, bool)) -> AnyView {
    let heading = move |key: SortKey, text: &'static str| {
        let is_number = !matches!(key, SortKey::Name | SortKey::Module);
        let direction = (key == current).then_some(if is_number != is_reversed { "descending" } else { "ascending" });
        let sort = move |_| {
            run.navigation.replace(|view| (view.sort, view.is_sort_reversed) = (key, key == current && !is_reversed))
        };
        view! { <button role="columnheader" class:number=is_number aria-sort=direction on:click=sort on:keydown=|event| event.stop_propagation()>{text}</button> }
    };
    let (name, place) = match subject {
        Subject::Line => ("Function", "Line"),
        Subject::Module | Subject::Lock => (subject.label(), ""),
        _ => (subject.label(), "Module"),
    };
    view! {
        <div class="row head differences" role="row">
            {heading(SortKey::Name, name)}{heading(SortKey::Own, "Base")}{heading(SortKey::Total, "New")}{heading(SortKey::Natural, "Change")}
            <span class="number" role="columnheader">"Interval"</span><span role="columnheader">"Verdict"</span>{heading(SortKey::Module, place)}
        </div>
    }
    .into_any()
}

#[component]
pub fn DifferenceTable(run: OpenRun, comparison: Remote<Comparison>) -> impl IntoView {
    let (navigation, surface, cursor) = (run.navigation, Surface::new(), RwSignal::new(None::<usize>));
    let (subject, order) =
        (navigation.select(|view| view.baseline.subject), navigation.select(|view| (view.sort, view.is_sort_reversed)));
    let shown = Memo::new(move |_| comparison.with(|found| sorted(&found.rows, order.get())).unwrap_or_default());
    let largest = Memo::new(move |_| {
        comparison.with(|found| found.rows.iter().map(|row| row.base.max(row.new)).fold(1.0, f64::max)).unwrap_or(1.0)
    });
    let function_at = move |position: usize| {
        untrack(|| comparison.with(|found| found.rows.get(*shown.read().get(position)?)?.label.function())?)
    };
    Effect::new(move || {
        let wanted = navigation.with(|view| view.function.clone());
        let is_wanted = |position: &usize| function_at(*position) == wanted;
        let first = || (0..shown.read().len()).find(is_wanted).filter(|_| wanted.is_some());
        shown.track();
        cursor.set(
            cursor
                .get_untracked()
                .filter(|position| is_wanted(position) || function_at(*position).is_none())
                .or_else(first),
        );
    });
    let choose = move |position: usize| {
        cursor.set(Some(position));
        surface.reveal(position as f64 * ROW_HEIGHT, (position + 2) as f64 * ROW_HEIGHT + 4.0);
        function_at(position)
            .into_iter()
            .for_each(|function| navigation.replace(|view| view.function = Some(function)));
    };
    let enter = move |position: usize| {
        let Some(function) = function_at(position) else { return };
        // A line may be gone from a function that both sides have.
        let is_gone =
            untrack(|| comparison.with(|found| Some(found.rows.get(*shown.read().get(position)?)?.new == 0.0)));
        navigation.push(|view| {
            turn_to(view, Page::Source);
            view.function = Some(function);
            view.shows_base_source = is_gone.flatten().unwrap_or(false);
        });
    };
    let on_key = move |event: KeyboardEvent| {
        let (at, last) = (cursor.get_untracked(), shown.with_untracked(Vec::len).saturating_sub(1));
        match plain_key(&event).as_deref() {
            Some("ArrowDown") => choose(at.map_or(0, |at| (at + 1).min(last))),
            Some("ArrowUp") => choose(at.unwrap_or(0).saturating_sub(1)),
            Some("Home") => choose(0),
            Some("End") => choose(last),
            Some("Enter") => enter(at.unwrap_or(0)),
            _ => return,
        }
        event.prevent_default();
    };
    // While nothing has the focus, as right after the page loads, the table takes the keys.
    let listener = window_event_listener(ev::keydown, move |event| {
        if is_unfocused(&event) {
            on_key(event);
        }
    });
    on_cleanup(move || listener.remove());
    let row = move |position: usize| {
        let found = comparison.value.get()?;
        let row = found.rows.get(shown.with(|shown| shown.get(position).copied())?)?;
        let amount = |value: f64| {
            view! { <span class="weight" role="gridcell"><i style=format!("width:{:.1}%", 100.0 * value.max(0.0) / largest.get())></i><b>{found.amount(value)}</b></span> }
        };
        let place = printable(if row.detail.is_empty() { &row.label.module } else { &row.detail }).into_owned();
        let view = view! {
            <div class="row differences" role="row" aria-selected=move || (cursor.get() == Some(position)).to_string() data-verdict=row.verdict.name()
                on:click=move |_| choose(position) on:dblclick=move |_| enter(position)>
                <span class="tree" role="gridcell">{function_name(&row.label)}</span>
                {amount(row.base)}{amount(row.new)}
                <span class="number change" role="gridcell" title=row.change_text()>{row.change_text()}</span>
                <span class="number dim" role="gridcell" title=row.interval_text()>{row.interval_text()}</span>
                <span class="change" role="gridcell">{row.verdict.label()}</span>
                <span class="dim" role="gridcell" title=place.clone()>{place.clone()}</span>
            </div>
        };
        Some(view.into_any())
    };
    let subjects = Memo::new(move |_| {
        let offered = Subject::ALL.iter().filter(|&&offered| offered != Subject::Lock || run.has_waits());
        offered.map(|offered| (offered.name().to_owned(), offered.label().to_owned())).collect::<Vec<_>>()
    });
    let csv = move || {
        let table = |found: &Comparison| {
            found.table(subject.get(), shown.read().iter().filter_map(|&index| found.rows.get(index)))
        };
        untrack(|| comparison.with(table)).map(|table| table.csv()).unwrap_or_default()
    };
    view! {
        <div class="bar tools">
            <span class="hint">"A row for each"</span>
            <Choice label="Rows" options=subjects value=Signal::derive(move || subject.get().name().to_owned())
                choose=move |name| navigation.push(|view| view.baseline.subject = name.parse().unwrap_or_default()) />
            <span class="spacer"></span>
            <CopyButton label="Copy as CSV" text=csv />
        </div>
        <section class="pane" class:lines=move || subject.get() == Subject::Line on:keydown=on_key>
            <VirtualList surface label="Differences" count=Signal::derive(move || shown.with(Vec::len)) header=move || header(run, subject.get(), order.get()) row />
            <States of=comparison empty=|found| found.rows.is_empty().then_some(NO_SAMPLES) />
        </section>
    }
}
