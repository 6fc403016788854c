//! The SQL page, for one run or for all.

mod answer;
mod completion;
mod draft;
mod editor;
mod examples;
mod sidebar;

use fathom_schemas::api::{Answer, Failure};
use fathom_schemas::units::{count, counted};
use fathom_schemas::view::{Query, SqlDisplay};
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::api::{self, Refresher, Remote};
use crate::browser::download;
use crate::navigation::navigation;
use crate::open_run::OpenRun;
use crate::widgets::{Outage, Problem, Segmented};
use answer::AnswerView;
use draft::Draft;
use editor::Editor;
use sidebar::{QueryHistory, Sidebar};

/// The line of the query that an error is about, with a caret under its place.
fn error_excerpt(query: &str, (line, column): (u32, u32)) -> Option<String> {
    let text = query.lines().nth((line as usize).checked_sub(1)?)?;
    Some(format!("{line:>3} | {text}\n    | {}^", " ".repeat(column.saturating_sub(1) as usize)))
}

fn failure_view(failure: Failure, query: &str) -> impl IntoView + use<> {
    let excerpt = failure.place.and_then(|place| error_excerpt(query, place));
    view! {
        <div class="failure"><Problem message=failure.message />{excerpt.map(|text| view! { <pre>{text}</pre> })}</div>
    }
}

fn skipped_runs(answer: &Answer) -> impl IntoView + use<> {
    answer.skipped.iter().map(|why| view! { <Problem message=format!("A run was left out: {why}") /> }).collect_view()
}

fn row_count_text(Answer { table, .. }: &Answer) -> String {
    let rows = table.rows.len() as i64;
    if table.is_cut { format!("The first {} rows. The download has more.", count(rows)) } else { counted(rows, "row") }
}

#[component]
fn Tools(
    answer: Remote<Answer>,
    query: Signal<Query>,
    is_of_one_run: bool,
    submit: impl Fn() + 'static,
) -> impl IntoView {
    let navigation = navigation();
    let cancel = move |_| {
        answer.cancel();
        answer.value.set(None);
        answer.failure.set(Some(api::failure("The query was cancelled")));
    };
    let download_csv = move |_| {
        let url = api::url("sql.csv", query.get_untracked());
        spawn_local(async move {
            match api::get(&url).await {
                Ok(csv) => _ = download("query.csv", &csv),
                Err(failure) => _ = answer.failure.try_set(Some(failure)),
            }
        });
    };
    let status =
        move || if answer.is_loading.get() { Some("Running…".to_owned()) } else { answer.with(row_count_text) };
    view! {
        <div class="bar tools">
            <button class="primary" title="Ctrl+Enter" on:click=move |_| submit()>"Run"</button>
            <button disabled=move || !answer.is_loading.get() on:click=cancel>"Cancel"</button>
            <span class="hint">{if is_of_one_run { "Over this whole run" } else { "Over all runs" }}</span>
            <span role="status">{status}</span>
            <span class="spacer"></span>
            <Segmented label="Show as" all=SqlDisplay::ALL text=SqlDisplay::label
                value=navigation.select(|view| view.sql_display)
                choose=move |display| navigation.push(|view| view.sql_display = display) />
            <button disabled=move || !answer.has_value() on:click=download_csv>"Download CSV"</button>
        </div>
    }
}

#[component]
pub fn SqlScreen(#[prop(optional)] run: Option<OpenRun>) -> impl IntoView {
    // Shadows a live run's refresher with one that never fires, so that a query runs only when the user asks.
    Refresher::provide();
    let navigation = navigation();
    let history = QueryHistory::load();
    // The link has the query that was last run, and the editor has a draft of the next.
    let submitted = navigation.select(|view| view.sql.clone());
    let kept_draft = Draft::new(submitted, navigation.current().run.unwrap_or_default());
    let draft = kept_draft.text;
    let query = Signal::derive(move || run.map_or_else(Query::default, OpenRun::query).with("sql", [submitted.get()]));
    let answer = Remote::new(
        move || if submitted.with(String::is_empty) { None } else { Some(api::url("sql", query.get())) },
        |bytes, _| api::json(bytes).map(Answer::with_non_finite),
    );

    let submit = move |sql: String, display: Option<SqlDisplay>| {
        history.add(&sql);
        kept_draft.on_submit(&sql);
        // The same query does not change the link, so nothing else would run it again.
        if submitted.get_untracked() == sql {
            draft.set(sql.clone());
            answer.reload();
        }
        navigation.push(|view| {
            view.sql = sql;
            view.sql_display = display.unwrap_or(view.sql_display);
            view.zoom = None;
        });
    };
    let submit_draft = move || submit(draft.get_untracked(), None);
    let error_position = Signal::derive(move || answer.failure.with(|failure| failure.as_ref()?.place));
    view! {
        <div class="split sql">
            <Sidebar history submit draft />
            <div class="column">
                <Editor draft error_position submit=submit_draft />
                <Tools answer query is_of_one_run=run.is_some() submit=submit_draft />
                {move || answer.failure.get().map(|failure| failure_view(failure, &submitted.get_untracked()))}
                <Outage of=answer />
                {move || answer.with(skipped_runs)}
                <AnswerView run answer query />
            </div>
        </div>
    }
}
