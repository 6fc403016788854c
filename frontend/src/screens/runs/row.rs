//! One run in the list, with the controls that pick, rename, annotate or delete it.

use fathom_schemas::api::{NameAndNote, RunEntry, RunFacts};
use fathom_schemas::history::RunLabel;
use fathom_schemas::manifest::Status;
use fathom_schemas::text::printable;
use fathom_schemas::units::{bytes, seconds};
use fathom_schemas::view::{Page, ViewState};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;

use super::RunList;
use crate::access::is_owner;
use crate::api;
use crate::browser::{date_and_time, focus};
use crate::navigation::href;
use crate::widgets::prose;

/// The commit, the labels and the note. Each label leads to its history.
fn provenance(facts: &RunFacts) -> impl IntoView + use<> {
    let badge = |label: RunLabel| {
        let text = printable(&label.to_string()).into_owned();
        let history = ViewState { page: Page::History, labels: vec![label], ..ViewState::default() };
        view! { <a class="badge" href=is_owner().then(|| href(&history))>{text}</a> }
    };
    view! {
        <p class="dim provenance">
            {facts.provenance.short_commit().map(|hash| view! { <span title="Git commit">{hash}</span> })}
            {facts.provenance.labels().map(badge).collect_view()}
            {facts.note.clone()}
        </p>
    }
}

fn pick_box(list: RunList, id: &str, uuid: String) -> impl IntoView + use<> {
    let checked_uuid = uuid.clone();
    let is_picked = move || list.picked.read().contains(&checked_uuid);
    let on_change = move |event| {
        list.picked.update(|picked| {
            picked.retain(|other| *other != uuid);
            if event_target_checked(&event) {
                picked.push(uuid.clone());
            }
            if picked.len() > 2 {
                picked.remove(0);
            }
        });
    };
    view! { <input type="checkbox" aria-label=format!("Pick {id}") prop:checked=is_picked on:change=on_change /> }
}

/// Sends a change of a run, and fetches the list again.
fn send_change(list: RunList, id: &str, method: &'static str, body: Option<NameAndNote>) {
    let url = api::of_run("run", id);
    spawn_local(async move {
        let outcome = api::send::<()>(method, &url, &body).await;
        if outcome.is_ok() {
            list.editing.try_set(None);
        }
        list.problem.try_set(outcome.err().map(|failure| failure.message));
        list.runs.reload();
    });
}

fn edit_button(list: RunList, id: String) -> impl IntoView {
    let label = format!("Edit {id}");
    view! { <button class="quiet" aria-label=label on:click=move |_| list.editing.set(Some(id.clone()))>"Edit"</button> }
}

fn delete_button(list: RunList, id: String) -> impl IntoView {
    let label = format!("Delete {id}");
    let delete = move |_| {
        if window().confirm_with_message(&format!("Delete {id}? This cannot be undone.")) == Ok(true) {
            send_change(list, &id, "DELETE", None);
        }
    };
    view! { <button class="quiet" aria-label=label on:click=delete>"Delete"</button> }
}

pub fn editor_row(list: RunList, RunEntry { id, facts, .. }: RunEntry) -> AnyView {
    let Some(facts) = facts else { return ().into_any() };
    let name = RwSignal::new(facts.name.unwrap_or_default());
    let note = RwSignal::new(facts.note);
    request_animation_frame(|| focus(".naming input"));
    let save = move |event: SubmitEvent| {
        event.prevent_default();
        send_change(list, &id, "POST", Some(NameAndNote { name: name.get_untracked(), note: note.get_untracked() }));
    };
    view! {
        <tr><td colspan="9">
            <form class="naming" on:submit=save>
                <input aria-label="Name" placeholder="Name" bind:value=name />
                <input aria-label="Note" placeholder="A note, such as what you changed" bind:value=note />
                <button class="primary" type="submit">"Save"</button>
                <button type="button" on:click=move |_| list.editing.set(None)>"Cancel"</button>
            </form>
        </td></tr>
    }
    .into_any()
}

fn unreadable_row(list: RunList, id: String, problem: &str) -> AnyView {
    view! {
        <tr>
            <td></td>
            <td>{id.clone()}</td>
            <td></td>
            <td><span class="badge" data-state="unavailable">"unreadable"</span></td>
            <td colspan="4" class="wrap">{prose(problem)}</td>
            <td class="actions">{delete_button(list, id.clone())}</td>
        </tr>
    }
    .into_any()
}

pub fn run_row(list: RunList, run: RunEntry) -> AnyView {
    let RunEntry { id, size_bytes, facts, problem, running_pid } = run;
    let Some(facts) = facts else { return unreadable_row(list, id, &problem.unwrap_or_default()) };
    let first_page = if facts.analysis.has_report() { Page::Analysis } else { Page::Summary };
    let command = printable(&facts.command).into_owned();
    let can_change = is_owner() && facts.status != Status::Recording;
    let actions = can_change.then(|| view! { {edit_button(list, id.clone())}{delete_button(list, id.clone())} });
    let still_running = running_pid.map(|pid| {
        let title = format!("Its program is still running, as process {pid}. Open the run to end it");
        view! { <span class="badge" data-state="running" title=title>"still running"</span> }
    });
    view! {
        <tr>
            <td class="pick">{pick_box(list, &id, facts.uuid.clone())}</td>
            <td><a href=href(&ViewState::of_run(&facts.uuid, first_page))>{id.clone()}</a></td>
            <td class="run-name" title=facts.name.clone()>{facts.name.clone()}</td>
            <td><span class="badge" data-state=facts.status.name()>{facts.status.name()}</span>{still_running}</td>
            <td class="command"><code title=command.clone()>{command.clone()}</code>{provenance(&facts)}</td>
            <td>{facts.started_unix_ns.map(date_and_time)}</td>
            <td class="number">{facts.elapsed_ns.map(seconds)}</td>
            <td class="number">{bytes(size_bytes)}</td>
            <td class="actions">{actions}</td>
        </tr>
    }
    .into_any()
}
