//! The list of runs, where each can be found, opened or compared with another.

mod row;

use std::time::Duration;

use fathom_schemas::api::{RunEntry, RunFacts};
use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, Query, ViewState};
use leptos::prelude::*;

use crate::access::is_owner;
use crate::api::{self, Refresher, Remote};
use crate::browser::every;
use crate::importing::ImportButton;
use crate::navigation::navigation;
use crate::widgets::{Outage, Problem, RequestStatus, prose};
use row::{editor_row, run_row};

const REFRESH: Duration = Duration::from_secs(2);
const INITIAL_ROWS: usize = 50;
const NO_RUNS: &str = "There are no runs yet. Start one under Collect or with `fathom collect hotspots -- ./program`, \
    or drop a profile here.";
const NO_SHARED_RUNS: &str = "The runs of this link have been deleted.";

fn searchable_text(facts: &RunFacts) -> String {
    let name = facts.name.as_deref().unwrap_or_default();
    let commit = facts.provenance.git_commit.as_deref().unwrap_or_default();
    let labels = facts.provenance.labels_text();
    [name, &facts.note, &facts.command, facts.analysis.name(), facts.status.name(), commit, &labels].join(" ")
}

/// Whether each word of the search is somewhere in what the list shows of the run, in any case.
fn matches(run: &RunEntry, search: &str) -> bool {
    if search.is_empty() {
        return true;
    }
    let text = run.facts.as_ref().map(searchable_text).unwrap_or_default().to_lowercase();
    search.to_lowercase().split_whitespace().all(|word| run.id.contains(word) || text.contains(word))
}

/// A row of the table. The editor is one of its own, so that it stays as it is when its run's row is made again.
#[derive(Clone)]
struct TableRow {
    run: RunEntry,
    is_editor: bool,
}

impl TableRow {
    /// A row is made again only when this changes.
    fn key(&self) -> String {
        if self.is_editor { self.run.id.clone() } else { serde_json::to_string(&self.run).unwrap_or_default() }
    }
}

#[derive(Clone, Copy)]
struct RunList {
    /// Oldest first.
    runs: Remote<Vec<RunEntry>>,
    problem: RwSignal<Option<String>>,
    /// The id of the run whose name and note are being changed.
    editing: RwSignal<Option<String>>,
    /// The UUIDs of the last two runs that were ticked.
    picked: RwSignal<Vec<String>>,
}

impl RunList {
    /// The comparison of the two ticked runs. The older is the base.
    fn comparison(self) -> Option<ViewState> {
        let runs = self.runs.value.get()?;
        let picked = self.picked.get();
        let mut uuids =
            runs.iter().filter_map(|run| Some(&run.facts.as_ref()?.uuid)).filter(|uuid| picked.contains(uuid));
        let base = uuids.next()?;
        let mut view = ViewState::of_run(uuids.next()?, Page::Compare);
        view.baseline.run = Some(base.clone());
        Some(view)
    }
}

#[component]
pub fn RunsScreen() -> impl IntoView {
    let navigation = navigation();
    let refresher = Refresher::provide();
    every(REFRESH, move || {
        if !document().hidden() {
            refresher.refresh();
        }
    });
    let list = RunList {
        runs: Remote::json(|| Some(api::url("runs", Query::default()))),
        picked: RwSignal::default(),
        problem: RwSignal::default(),
        editing: RwSignal::default(),
    };
    let search = navigation.select(|view| view.filter.shape.search.clone());
    let set_search = move |text: String| navigation.replace(|view| view.filter.shape.search = text);
    let max_rows = RwSignal::new(INITIAL_ROWS);
    // Newest first, with one more than are shown, which tells whether there are more.
    let matching = Memo::new(move |_| {
        let runs = list.runs.value.get().unwrap_or_default();
        let search = search.get();
        runs.iter().rev().filter(|run| matches(run, &search)).take(max_rows.get() + 1).cloned().collect::<Vec<_>>()
    });
    let shown = move || {
        let mut rows = Vec::new();
        for run in matching.get().into_iter().take(max_rows.get()) {
            let is_edited = list.editing.with(|id| id.as_ref() == Some(&run.id));
            let editor = is_edited.then(|| TableRow { run: run.clone(), is_editor: true });
            rows.push(TableRow { run, is_editor: false });
            rows.extend(editor);
        }
        rows
    };
    let row_view = move |row: TableRow| if row.is_editor { editor_row(list, row.run) } else { run_row(list, row.run) };
    let no_match = move || {
        let has_runs = list.runs.is_some_and(|runs| !runs.is_empty());
        (has_runs && matching.with(Vec::is_empty)).then(|| {
            view! {
                <p class="notice">{format!("No run matches “{}”.", printable(search.get().trim()))}</p>
                <p class="ways-out"><button on:click=move |_| navigation.open(ViewState::default())>"Show all runs"</button></p>
            }
        })
    };
    let has_more = move || matching.with(Vec::len) > max_rows.get();
    let count_if_many = move || list.runs.with(Vec::len).filter(|&count| count > INITIAL_ROWS);
    let empty_notice = move || {
        let text = if is_owner() { NO_RUNS } else { NO_SHARED_RUNS };
        list.runs.is_some_and(Vec::is_empty).then(|| view! { <p class="notice">{prose(text)}</p> })
    };
    let compare = move |_| {
        if let Some(comparison) = untrack(|| list.comparison()) {
            navigation.open(comparison);
        }
    };
    view! {
        <main class="view"><section class="pane">
            <div class="scroll"><div class="page">
                <div class="heading">
                    <h1>"Runs "<small class="dim">{count_if_many}</small></h1>
                    <input type="search" aria-label="Find runs" placeholder="Name, label or commit" prop:value=search
                        on:input=move |event| set_search(event_target_value(&event)) />
                    <button title="Tick two runs first" disabled=move || list.comparison().is_none()
                        on:click=compare>"Compare"</button>
                    {is_owner().then(|| view! { <ImportButton /> })}
                </div>
                {move || list.problem.get().map(|message| view! { <Problem message /> })}
                <Outage of=list.runs />
                <table aria-label="Runs" hidden=move || matching.with(Vec::is_empty)>
                    <thead><tr>
                        <td></td><th>"Run"</th><th>"Name"</th><th>"Status"</th><th>"Command"</th><th>"Started"</th>
                        <th class="number">"Elapsed"</th><th class="number">"Size"</th><td></td>
                    </tr></thead>
                    <tbody><For each=shown key=TableRow::key children=row_view /></tbody>
                </table>
                <Show when=has_more>
                    <button on:click=move |_| max_rows.update(|rows| *rows *= 4)>"Show older runs"</button>
                </Show>
                {empty_notice}
                {no_match}
            </div></div>
            <RequestStatus of=list.runs />
        </section></main>
    }
}
