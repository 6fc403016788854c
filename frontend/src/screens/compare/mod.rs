//! The run on screen against a base: another run, or another range of this one.

mod base;
mod table;
mod work;

use fathom_schemas::compare::{Change, Comparison, Presentation, Subject};
use fathom_schemas::text::printable;
use fathom_schemas::view::Query;
use fathom_wasm_viewer::differential::{self, Shown};
use leptos::prelude::*;

use super::flame::{FlamePane, FlameTools, with_direction_and_zoom};
use crate::access;
use crate::api::{self, Remote};
use crate::open_run::OpenRun;
use crate::widgets::{Segmented, Toggle, notice_pane, prose};
use base::BaseChooser;
use table::DifferenceTable;
use work::WorkFields;

const NO_BASE: &str = "Choose a base run above. To compare two ranges of this run, \
    drag one on the timeline, make it the base, and drag the other.";

/// The query of the comparison. Only the table has a choice of rows, so a graph's headline is of the event on show.
fn query(run: OpenRun) -> Query {
    let mut baseline = run.navigation.with(|view| view.baseline.clone());
    if baseline.presentation != Presentation::Table {
        baseline.subject = Subject::default();
    }
    // The numbers are the same in each presentation, so a change of it fetches nothing.
    baseline.presentation = Presentation::default();
    run.filtered().with_baseline(&baseline)
}

/// The request for the flame graph of both sides.
fn changes_url(run: OpenRun) -> String {
    api::url("changes", with_direction_and_zoom(query(run), run))
}

/// What differs between the runs besides their profiles, such as their machines.
fn circumstances(comparison: &Comparison) -> impl IntoView + use<> {
    let row = |cells: &[String; 3]| {
        let [label, base, new] = cells.each_ref().map(|cell| printable(cell).into_owned());
        view! { <tr><th>{label}</th><td class="wrap">{base}</td><td class="wrap">{new}</td></tr> }
    };
    view! {
        <details>
            <summary>{format!("What else differs ({})", comparison.circumstances.len())}</summary>
            <table>
                <tr><td></td><th>"Base"</th><th>"New"</th></tr>
                {comparison.circumstances.iter().map(row).collect_view()}
            </table>
        </details>
    }
}

fn headline(comparison: &Comparison) -> impl IntoView + use<> {
    let verdict = comparison.verdict().map(|verdict| verdict.name());
    view! {
        <span class="badge" data-verdict=verdict>{comparison.verdict_text()}</span>
        <p>
            <strong>{printable(&comparison.headline()).into_owned()}</strong>" "
            <span class="hint" class:mishap=comparison.incomparable_reason.is_some()>{prose(&comparison.notes())}</span>
        </p>
        {(!comparison.circumstances.is_empty()).then(|| circumstances(comparison))}
    }
}

fn differential_graph(run: OpenRun) -> impl IntoView {
    let flame = Remote::new(
        move || Some(changes_url(run)),
        |bytes, _| Ok(differential::flame(&api::bulk(bytes)?, Shown::Both)),
    );
    view! { <FlameTools run flame /><FlamePane run flame /> }
}

/// Zoom, search and selection are the view's, so both sides follow them.
fn side_by_side(run: OpenRun, comparison: Remote<Comparison>) -> impl IntoView {
    let both = Remote::new(move || Some(changes_url(run)), |bytes, _| api::bulk::<Change>(bytes));
    let base = both.converted(|tree| differential::flame(tree, Shown::Base));
    let new = both.converted(|tree| differential::flame(tree, Shown::New));
    let column = move |name: &'static str, flame, title_of: fn(&[String; 2]) -> &String| {
        let title = move || comparison.with(|comparison| printable(title_of(&comparison.titles)).into_owned());
        view! {
            <div class="column" role="group" aria-label=name>
                <div class="bar side"><strong>{name}</strong><span class="hint">{title}</span></div>
                <FlamePane run flame />
            </div>
        }
    };
    view! {
        <FlameTools run flame=new />
        <div class="split">{column("Base", base, |[base, _]| base)}{column("New", new, |[_, new]| new)}</div>
    }
}

#[component]
pub fn CompareView(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let has_base = navigation.select(|view| view.baseline.is_chosen() || !access::has_server());
    let presentation = navigation.select(|view| view.baseline.presentation);
    let comparison = Remote::<Comparison>::json(move || has_base.get().then(|| api::url("compare", query(run))));
    let content = move || match presentation.get() {
        _ if !has_base.get() => notice_pane(NO_BASE),
        Presentation::Table => view! { <DifferenceTable run comparison /> }.into_any(),
        Presentation::Differential => differential_graph(run).into_any(),
        Presentation::SideBySide => side_by_side(run, comparison).into_any(),
    };
    let exported_sides = move || {
        let titles = move || comparison.with(|comparison| printable(&comparison.titles.join(" → ")).into_owned());
        view! { <strong class="spacer">{titles}</strong> }
    };
    view! {
        <div class="bar tools">
            <Show when=access::has_server fallback=exported_sides>
                <BaseChooser run />
                <span class="spacer"></span>
                <Show when=move || has_base.get()><WorkFields run /></Show>
                <Toggle label="Normalised" is_on=navigation.select(|view| view.baseline.is_normalised)
                    set=move |is_on| navigation.push(|view| view.baseline.is_normalised = is_on) />
            </Show>
            <Segmented label="Presentation" all=Presentation::ALL text=Presentation::label value=presentation
                choose=move |presentation| navigation.push(|view| view.baseline.presentation = presentation) />
        </div>
        <Show when=move || has_base.get()>
            <div class="bar verdict" role="status" aria-label="Verdict">{move || comparison.with(headline)}</div>
        </Show>
        {content}
    }
}
