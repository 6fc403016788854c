//! The run on screen against a base: another run, or another range of this one.

mod base;
mod table;

use fathom_schemas::compare::{Baseline, Change, Comparison, Presentation};
use fathom_schemas::text::printable;
use fathom_schemas::view::Query;
use fathom_wasm_viewer::differential::{self, Shown};
use leptos::prelude::*;

use super::flame::{Boxes, FlameTools};
use super::run::OpenRun;
use crate::api::{self, Remote};
use crate::widgets::{Segmented, Surface, Toggle, prose};
use base::BaseChooser;
use table::DifferenceTable;

const NO_BASE: &str = "Choose a base run above. To compare two ranges of this run, drag one on the timeline, make it the base, and drag the other.";

/// The graphs have no rows, so their headline is that of the event on show.
fn query(run: OpenRun) -> Query {
    run.navigation.with(|view| {
        let subject =
            if view.baseline.presentation == Presentation::Table { view.baseline.subject } else { Default::default() };
        run.filtered().with_baseline(&Baseline {
            presentation: Presentation::default(),
            subject,
            ..view.baseline.clone()
        })
    })
}

fn changes(run: OpenRun) -> impl Fn() -> Option<String> + Send + Sync {
    move || {
        Some(api::url(
            "changes",
            run.navigation.with(|view| query(run).with("inverted", [view.is_inverted]).with("zoom", view.zoom)),
        ))
    }
}

fn headline(found: &Comparison) -> impl IntoView + use<> {
    let fact = |[label, base, new]: &[String; 3]| {
        view! { <tr><th>{printable(label).into_owned()}</th><td class="wrap">{printable(base).into_owned()}</td><td class="wrap">{printable(new).into_owned()}</td></tr> }
    };
    let notes = found.notes();
    let circumstances = (!found.circumstances.is_empty()).then(|| {
        view! {
            <details>
                <summary>{format!("What else differs ({})", found.circumstances.len())}</summary>
                <table><tr><th></th><th>"Base"</th><th>"New"</th></tr>{found.circumstances.iter().map(fact).collect_view()}</table>
            </details>
        }
    });
    view! {
        {found.verdict().map(|verdict| view! { <span class="badge" data-verdict=verdict.name()>{found.verdict_text()}</span> })}
        <p>
            <strong>{printable(&found.headline()).into_owned()}</strong>" "
            <span class="hint" class:mishap=found.mishap.is_some()>{prose(&notes)}</span>
        </p>
        {circumstances}
    }
}

fn graph(run: OpenRun) -> impl IntoView {
    let flame = Remote::new(changes(run), |bytes, _| Ok(differential::flame(&api::bulk(bytes)?, Shown::Both)));
    view! { <FlameTools run flame /><Boxes run flame surface=Surface::new() /> }
}

/// Zoom, search and selection are the view's, so both sides follow them.
fn side_by_side(run: OpenRun, comparison: Remote<Comparison>) -> impl IntoView {
    let both = Remote::new(changes(run), |bytes, _| api::bulk::<Change>(bytes));
    let base = both.converted(|tree| differential::flame(tree, Shown::Base));
    let new = both.converted(|tree| differential::flame(tree, Shown::New));
    let side = move |index: usize, name: &'static str, flame| {
        let title = move || comparison.with(|found| printable(&found.titles[index]).into_owned());
        view! {
            <div class="column" role="group" aria-label=name>
                <div class="bar side"><strong>{name}</strong><span class="hint">{title}</span></div>
                <Boxes run flame surface=Surface::new() />
            </div>
        }
    };
    view! { <FlameTools run flame=new /><div class="split">{side(0, "Base", base)}{side(1, "New", new)}</div> }
}

#[component]
pub fn CompareView(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let has_base = navigation.select(|view| view.baseline.is_chosen());
    let presentation = navigation.select(|view| view.baseline.presentation);
    let comparison = Remote::<Comparison>::json(move || has_base.get().then(|| api::url("compare", query(run))));
    let content = move || match presentation.get() {
        _ if !has_base.get() => {
            view! { <section class="pane"><div class="cover"><p class="notice">{NO_BASE}</p></div></section> }
                .into_any()
        }
        Presentation::Table => view! { <DifferenceTable run comparison /> }.into_any(),
        Presentation::Differential => graph(run).into_any(),
        Presentation::SideBySide => side_by_side(run, comparison).into_any(),
    };
    view! {
        <div class="bar tools">
            <BaseChooser run />
            <span class="spacer"></span>
            <Toggle label="Normalised" is_on=navigation.select(|view| view.baseline.is_normalised)
                set=move |is_on| navigation.push(|view| view.baseline.is_normalised = is_on) />
            <Segmented label="Presentation" all=Presentation::ALL text=Presentation::label value=presentation
                choose=move |presentation| navigation.push(|view| view.baseline.presentation = presentation) />
        </div>
        <Show when=move || has_base.get()><div class="bar verdict" role="status" aria-label="Verdict">{move || comparison.with(headline)}</div></Show>
        {content}
    }
}
