//! The list of runs, where each can be opened, compared, renamed, annotated or deleted.

use std::time::Duration;

use fathom_schemas::api::{Naming, RunEntry, RunFacts};
use fathom_schemas::manifest::Status;
use fathom_schemas::text::printable;
use fathom_schemas::units::{bytes, seconds};
use fathom_schemas::view::{Page, Query, ViewState};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::access::is_owner;
use crate::api::{self, Remote, Revision};
use crate::browser::{date_and_time, every, focus};
use crate::importing::ImportButton;
use crate::navigation::{href, navigation};
use crate::widgets::{Problem, States, prose};

const REFRESH: Duration = Duration::from_secs(2);
const PAGE_ROWS: usize = 50;

/// Whether each word is somewhere in what the list shows of the run.
fn matches(run: &RunEntry, words: &str) -> bool {
    let text = run.facts.as_ref().filter(|_| !words.is_empty()).map(|facts| {
        let (name, commit) =
            (facts.name.as_deref().unwrap_or_default(), facts.provenance.git_commit.as_deref().unwrap_or_default());
        [name, &facts.note, &facts.command, facts.analysis.name(), commit, &facts.provenance.labels_text()].join(" ")
    });
    words.split_whitespace().all(|word| run.id.contains(word) || text.as_ref().is_some_and(|text| text.contains(word)))
}

/// Each label leads to its history.
fn provenance(facts: &RunFacts) -> impl IntoView + use<> {
    let label = |label: fathom_schemas::history::RunLabel| {
        let text = printable(&label.to_string()).into_owned();
        let link =
            is_owner().then(|| href(&ViewState { page: Page::History, labels: vec![label], ..ViewState::default() }));
        view! { <a class="badge" href=link>{text}</a> }
    };
    view! {
        <p class="dim provenance">
            {facts.provenance.short_commit().map(|hash| view! { <span title="Git commit">{hash}</span> })}
            {facts.provenance.labels().map(label).collect_view()}
            {facts.note.clone()}
        </p>
    }
}

#[derive(Clone, Copy)]
struct RunList {
    runs: Remote<Vec<RunEntry>>,
    problem: RwSignal<Option<String>>,
    /// The id of the run whose name and note are being changed.
    editing: RwSignal<Option<String>>,
    /// The UUIDs of the last two runs that were ticked.
    picked: RwSignal<Vec<String>>,
}

impl RunList {
    fn picker(self, id: &str, uuid: String) -> impl IntoView + use<> {
        let own = uuid.clone();
        let toggle = move |event| {
            self.picked.update(|picked| {
                picked.retain(|other| *other != uuid);
                picked.extend(event_target_checked(&event).then(|| uuid.clone()));
                picked.drain(..picked.len().saturating_sub(2));
            });
        };
        view! { <input type="checkbox" aria-label=format!("Pick {id}") prop:checked=move || self.picked.with(|picked| picked.contains(&own)) on:change=toggle /> }
    }

    /// The older of the two is the base.
    fn comparison(self) -> Option<ViewState> {
        let uuids = self
            .runs
            .with(|runs| runs.iter().filter_map(|run| Some(run.facts.as_ref()?.uuid.clone())).collect::<Vec<_>>())?;
        let [base, new] = uuids
            .into_iter()
            .filter(|uuid| self.picked.with(|picked| picked.contains(uuid)))
            .collect::<Vec<_>>()
            .try_into()
            .ok()?;
        let mut view = ViewState::of_run(&new, Page::Compare);
        view.baseline.run = Some(base);
        Some(view)
    }

    /// Changes the run's name and note, or with None deletes it.
    fn change(self, id: &str, naming: Option<Naming>) {
        let url = api::of_run("run", id);
        spawn_local(async move {
            let failure = api::send::<()>(if naming.is_some() { "POST" } else { "DELETE" }, &url, &naming).await.err();
            if failure.is_none() {
                self.editing.try_set(None);
            }
            self.problem.try_set(failure.map(|failure| failure.message));
            self.runs.reload();
        });
    }

    fn delete_button(self, id: String) -> impl IntoView {
        let label = format!("Delete {id}");
        let delete = move |_| {
            if window().confirm_with_message(&format!("Delete {id}? This cannot be undone.")) == Ok(true) {
                self.change(&id, None);
            }
        };
        view! { <button class="quiet" aria-label=label on:click=delete>"Delete"</button> }
    }

    fn editor(self, id: String, facts: &RunFacts) -> impl IntoView + use<> {
        let (name, note) = (RwSignal::new(facts.name.clone().unwrap_or_default()), RwSignal::new(facts.note.clone()));
        request_animation_frame(|| _ = focus(".naming input"));
        let save = move |event: SubmitEvent| {
            event.prevent_default();
            self.change(&id, Some(Naming { name: name.get_untracked(), note: note.get_untracked() }));
        };
        view! {
            <tr><td colspan="9">
                <form class="naming" on:submit=save>
                    <input aria-label="Name" placeholder="Name" bind:value=name />
                    <input aria-label="Note" placeholder="A note, such as what you changed" bind:value=note />
                    <button class="primary" type="submit">"Save"</button>
                    <button type="button" on:click=move |_| self.editing.set(None)>"Cancel"</button>
                </form>
            </td></tr>
        }
    }

    fn row(self, run: RunEntry) -> AnyView {
        let RunEntry { id, size_bytes, facts, problem } = run;
        let Some(facts) = facts else {
            return view! {
                <tr>
                    <td></td><td>{id.clone()}</td><td></td><td><span class="badge" data-state="unavailable">"unreadable"</span></td>
                    <td colspan="4" class="wrap">{prose(&problem.unwrap_or_default())}</td><td class="actions">{self.delete_button(id.clone())}</td>
                </tr>
            }
            .into_any();
        };
        let (command, own_id, edit_id) = (printable(&facts.command).into_owned(), id.clone(), id.clone());
        let actions = (is_owner() && facts.status != Status::Recording).then(|| {
            view! { <button class="quiet" aria-label=format!("Edit {id}") on:click=move |_| self.editing.set(Some(edit_id.clone()))>"Edit"</button>{self.delete_button(id.clone())} }
        });
        let row = view! {
            <tr>
                <td class="pick">{self.picker(&id, facts.uuid.clone())}</td>
                <td><a href=href(&ViewState::of_run(&facts.uuid, facts.analysis.home()))>{id.clone()}</a></td>
                <td>{facts.name.clone()}</td>
                <td><span class="badge" data-state=facts.status.name()>{facts.status.name()}</span></td>
                <td class="command"><code title=command.clone()>{command.clone()}</code>{provenance(&facts)}</td>
                <td>{facts.started_unix_ns.map(date_and_time)}</td>
                <td class="number">{facts.elapsed_ns.map(seconds)}</td>
                <td class="number">{bytes(size_bytes)}</td>
                <td class="actions">{actions}</td>
            </tr>
        };
        (row, move || {
            self.editing.with(|editing| editing.as_ref() == Some(&own_id)).then(|| self.editor(own_id.clone(), &facts))
        })
            .into_any()
    }
}

#[component]
pub fn RunsScreen() -> impl IntoView {
    let revision = Revision(RwSignal::new(0));
    provide_context(revision);
    every(REFRESH, move || _ = (!document().hidden()).then(|| revision.0.update(|revision| *revision += 1)));
    let list = RunList {
        runs: Remote::json(|| Some(api::url("runs", Query::default()))),
        picked: RwSignal::default(),
        problem: RwSignal::default(),
        editing: RwSignal::default(),
    };
    let (words, room) = (RwSignal::new(String::new()), RwSignal::new(PAGE_ROWS));
    let kept = move |runs: &Vec<RunEntry>| {
        words.with(|words| {
            runs.iter().rev().filter(|run| matches(run, words)).take(room.get() + 1).cloned().collect::<Vec<_>>()
        })
    };
    let kept = Memo::new(move |_| list.runs.with(kept).unwrap_or_default());
    let newest_first = move || kept.with(|runs| runs.iter().take(room.get()).cloned().collect::<Vec<_>>());
    let has_more = move || kept.with(Vec::len) > room.get();
    let none = match is_owner() {
        true => {
            "There are no runs yet. Start one under Collect or with `fathom collect hotspots -- ./program`, or drop a profile here."
        }
        false => "The runs of this link have been deleted.",
    };
    let navigation = navigation();
    let compare =
        move |_| untrack(|| list.comparison()).into_iter().for_each(|wanted| navigation.push(|view| *view = wanted));
    view! {
        <main class="view"><section class="pane">
            <div class="scroll"><div class="page">
                <div class="heading">
                    <h1>"Runs "<small class="dim">{move || list.runs.with(Vec::len).filter(|&count| count > PAGE_ROWS)}</small></h1>
                    <input type="search" aria-label="Find runs" placeholder="Name, label or commit" bind:value=words />
                    <button title="Tick two runs first" disabled=move || list.comparison().is_none() on:click=compare>"Compare"</button>
                    {is_owner().then(|| view! { <ImportButton /> })}
                </div>
                {move || list.problem.get().map(|message| view! { <Problem message /> })}
                <table aria-label="Runs">
                    <thead><tr>
                        <th></th><th>"Run"</th><th>"Name"</th><th>"Status"</th><th>"Command"</th><th>"Started"</th><th class="number">"Elapsed"</th><th class="number">"Size"</th><th></th>
                    </tr></thead>
                    // A row is made again only when it has changed, so a refresh does not disturb typing.
                    <tbody><For each=newest_first key=|run| serde_json::to_string(run).unwrap_or_default() children=move |run| list.row(run) /></tbody>
                </table>
                <Show when=has_more><button on:click=move |_| room.update(|room| *room *= 4)>"Show older runs"</button></Show>
                {move || (list.runs.with(Vec::is_empty) == Some(true)).then(|| view! { <p class="notice">{prose(none)}</p> })}
            </div></div>
            <States of=list.runs />
        </section></main>
    }
}
