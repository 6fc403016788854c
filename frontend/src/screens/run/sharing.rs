//! The Share dialog: read-only links to the view on screen, and the run as a file.

use fathom_schemas::api::{ExportFormat, ListedShare, Sharing};
use fathom_schemas::compare::Baseline;
use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, Query, ViewState};
use leptos::ev::{FocusEvent, MouseEvent};
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::api::{self, Remote};
use crate::browser::{date_and_time, download};
use crate::keys::is_repeated;
use crate::open_run::OpenRun;
use crate::widgets::{CopyButton, Dialog, Problem, Toggle, prose};

const SECRETS: &str = "Include credentials and the program's output";
const ABOUT_LINKS: &str = "Its holder opens this very view, and can read and query its runs, with their source and \
    command lines. By default credentials are masked, and the program's output is left out. Nothing else on this \
    server is open to them.";
const ABOUT_FILES: &str = "The page opens from disk with no server, and has the comparison if one is on show. A bundle \
    is the whole run, for another Fathom. The others hold what the filter keeps.";
const FILE_FORMATS: [ExportFormat; 5] =
    [ExportFormat::Html, ExportFormat::Bundle, ExportFormat::Pprof, ExportFormat::Firefox, ExportFormat::Folded];

/// The view that a link opens. A comparison's base is left out unless it is on show.
fn shared_view(run: OpenRun) -> ViewState {
    let mut view = run.navigation.current();
    if view.page != Page::Compare && !view.shows_base_source {
        view.baseline = Baseline::default();
    }
    view
}

/// The URL of a shared link. Its runs are named by UUID, so it outlasts a change of their names.
fn link(run: OpenRun, sharing: &Sharing, token: &str) -> Option<String> {
    let mut view = shared_view(run);
    view.run = Some(run.overview.with(|overview| overview.manifest.uuid.clone())?);
    view.baseline.run = view.baseline.run.map(|_| sharing.base.clone());
    let location = window().location();
    // Through a tunnel, only the browser knows the address.
    let address = if sharing.reach.is_public {
        sharing.reach.address.clone()
    } else {
        location.origin().ok()? + &location.pathname().ok()?
    };
    Some(format!("{address}?{}", view.query().with("share", [token])))
}

fn describe(share: &ListedShare) -> String {
    let mut runs: Vec<_> = share.titles.iter().map(|title| printable(title).into_owned()).collect();
    runs.resize(share.runs.len(), "a deleted run".to_owned());
    let secrets = if share.with_secrets { ", with credentials and output" } else { "" };
    format!("{}{secrets} · {}", runs.join(" and "), date_and_time(share.created_unix_ns))
}

fn link_section(run: OpenRun, problem: RwSignal<Option<String>>) -> impl IntoView {
    let with_secrets = RwSignal::new(false);
    let query =
        move || run.query().with("base", shared_view(run).baseline.run).with("with-secrets", [with_secrets.get()]);
    let sharing = Remote::<Sharing>::json(move || Some(api::url("shares", query())));
    let is_sending = StoredValue::new(false);
    let send = move |event: MouseEvent, method: &'static str, query: Query| {
        if is_repeated(&event) || is_sending.get_value() {
            return;
        }
        is_sending.set_value(true);
        spawn_local(async move {
            let outcome = api::send::<serde_json::Value>(method, &api::url("shares", query), &()).await;
            problem.try_set(outcome.err().map(|failure| failure.message));
            is_sending.try_set_value(false);
            sharing.reload();
        });
    };
    let revoke = move |share: &ListedShare| {
        let id = share.id.clone();
        view! { <button on:click=move |event| send(event, "DELETE", Query::default().with("id", [&id]))>"Revoke"</button> }
    };
    let link_row = move |sharing: &Sharing, share: &ListedShare| {
        let link = link(run, sharing, share.token.as_ref()?)?;
        let select_all = |event: FocusEvent| event_target::<web_sys::HtmlInputElement>(&event).select();
        Some(view! {
            <li>
                <input readonly aria-label="Shared link" value=link.clone() on:focus=select_all />
                <CopyButton label="Copy" text=move || link.clone() />
                {revoke(share)}
                <span class="dim about">{describe(share)}</span>
            </li>
        })
    };
    let link_rows =
        move |sharing: &Sharing| sharing.shares.iter().rev().map(|share| link_row(sharing, share)).collect_view();
    let other_links = move |sharing: &Sharing| {
        let row = |share| view! { <li><span class="dim spacer">{describe(share)}</span>{revoke(share)}</li> };
        let rows = sharing.others.iter().rev().map(row).collect_view();
        (!sharing.others.is_empty())
            .then(|| view! { <h2>"Other links to this run"</h2><ul aria-label="Other links">{rows}</ul> }.into_any())
    };
    view! {
        <h2>"Link"</h2>
        <p>{ABOUT_LINKS}</p>
        <p class="dim">{move || sharing.with(|sharing| prose(&sharing.reach.audience))}</p>
        <ul aria-label="Links to this view">{move || sharing.with(link_rows)}</ul>
        {move || sharing.failure.get().map(|failure| view! { <Problem message=failure.message /> })}
        <div role="group" aria-label="New link">
            <button class="primary" on:click=move |event| send(event, "POST", query())>"Create link"</button>
            <Toggle label=SECRETS is_on=with_secrets set=move |is_on| with_secrets.set(is_on) />
        </div>
        {move || sharing.with(other_links)}
    }
}

fn file_section(run: OpenRun, problem: RwSignal<Option<String>>) -> impl IntoView {
    let has_source = RwSignal::new(true);
    let is_busy = RwSignal::new(false);
    let with_secrets = RwSignal::new(false);
    let button = move |format: ExportFormat| {
        let export = move |event: MouseEvent| {
            if is_repeated(&event) {
                return;
            }
            let query = run.filtered().with("format", [format.name()]).with("no-source", [!has_source.get()]);
            let query = query.with("with-secrets", [with_secrets.get()]).with_baseline(&shared_view(run).baseline);
            let id = run.overview.with(|overview| overview.id.clone()).unwrap_or_default();
            let name = format!("{id}.{}", format.extension());
            is_busy.set(true);
            spawn_local(async move {
                let saved = api::get(&api::url("export", query)).await.map(|bytes| download(&name, &bytes));
                problem.try_set(saved.err().map(|failure| failure.message));
                is_busy.try_set(false);
            });
        };
        view! { <button disabled=is_busy on:click=export>{format.label()}</button> }
    };
    view! {
        <h2>"File"</h2>
        <p>{ABOUT_FILES}</p>
        <div>
            {FILE_FORMATS.map(button)}
        </div>
        <div role="group" aria-label="In the file">
            <Toggle label="Source and command lines" is_on=has_source set=move |is_on| has_source.set(is_on) />
            <Toggle label=SECRETS is_on=with_secrets set=move |is_on| with_secrets.set(is_on) />
        </div>
    }
}

#[component]
pub fn ShareButton(run: OpenRun) -> impl IntoView {
    let is_open = RwSignal::new(false);
    let problem = RwSignal::new(None::<String>);
    let open = move |_| {
        problem.set(None);
        is_open.set(true);
    };
    view! {
        <button on:click=open>"Share"</button>
        <Show when=move || is_open.get()>
            <Dialog label="Share" kind="sharing" is_open>
                {link_section(run, problem)}
                {file_section(run, problem)}
                {move || problem.get().map(|message| view! { <Problem message /> })}
            </Dialog>
        </Show>
    }
}
