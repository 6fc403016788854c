//! The SQL page, for one run or for all.

mod answer;
mod editor;
mod sidebar;

use fathom_schemas::api::{Answer, Failure};
use fathom_schemas::units::count;
use fathom_schemas::view::{Query, SqlDisplay};
use leptos::prelude::*;
use leptos::task::spawn_local;

use super::run::OpenRun;
use crate::api::{self, Remote, Revision};
use crate::browser::download;
use crate::navigation::navigation;
use crate::widgets::{Problem, Segmented};
use answer::AnswerView;
use editor::Editor;
use sidebar::{EXAMPLES, History, Sidebar};

/// The line of the query that an error is about, with a caret under its place.
fn pointer(query: &str, (line, column): (u32, u32)) -> Option<String> {
    let text = query.lines().nth((line as usize).checked_sub(1)?)?;
    Some(format!("{line:>3} | {text}\n    | {}^", " ".repeat(column.saturating_sub(1) as usize)))
}

#[component]
pub fn SqlScreen(#[prop(optional)] run: Option<OpenRun>) -> impl IntoView {
    // A query runs when it is asked for, not at every refresh of a live run.
    provide_context(Revision(RwSignal::new(0)));
    let (navigation, history, draft) = (navigation(), History::load(), RwSignal::new(String::new()));
    let asked = navigation.select(|view| view.sql.clone());
    Effect::new(move || {
        draft.set(Some(asked.get()).filter(|asked| !asked.is_empty()).unwrap_or_else(|| EXAMPLES[0].1.to_owned()))
    });
    let query = Signal::derive(move || run.map_or_else(Query::default, OpenRun::query).with("sql", [asked.get()]));
    let answer =
        Remote::<Answer>::json(move || asked.with(|asked| !asked.is_empty()).then(|| api::url("sql", query.get())));

    let ask = move |sql: String, display: Option<SqlDisplay>| {
        history.add(&sql);
        if asked.get_untracked() == sql {
            draft.set(sql.clone());
            answer.reload();
        }
        navigation
            .push(|view| (view.sql, view.sql_display, view.zoom) = (sql, display.unwrap_or(view.sql_display), None));
    };
    let cancel = move |_| {
        answer.cancel();
        answer.value.set(None);
        answer.failure.set(Some(api::failure("The query was cancelled")));
    };
    let save = move |_| {
        let url = api::url("sql.csv", query.get_untracked());
        spawn_local(async move {
            match api::get(&url).await {
                Ok(csv) => _ = download("query.csv", &csv),
                Err(failure) => _ = answer.failure.try_set(Some(failure)),
            }
        });
    };
    let status = move || match answer.is_loading.get() {
        true => Some("Running…".to_owned()),
        false => answer.with(|Answer { table, .. }| {
            let rows = count(table.rows.len() as i64);
            if table.is_cut {
                format!("The first {rows} rows. The download has more.")
            } else {
                format!("{rows} {}", if table.rows.len() == 1 { "row" } else { "rows" })
            }
        }),
    };
    let failure = move |Failure { message, place }| {
        view! { <div class="failure"><Problem message />{place.and_then(|place| pointer(&asked.get_untracked(), place)).map(|text| view! { <pre>{text}</pre> })}</div> }
    };
    let skipped = move || {
        answer.with(|answer| {
            answer
                .skipped
                .iter()
                .map(|why| view! { <Problem message=format!("A run was left out: {why}") /> })
                .collect_view()
        })
    };
    let place = Signal::derive(move || answer.failure.with(|failure| failure.as_ref()?.place));
    view! {
        <div class="split sql">
            <Sidebar history ask draft />
            <div class="column">
                <Editor draft place run=move || ask(draft.get_untracked(), None) />
                <div class="bar tools">
                    <button class="primary" title="Ctrl+Enter" on:click=move |_| ask(draft.get_untracked(), None)>"Run"</button>
                    <button disabled=move || !answer.is_loading.get() on:click=cancel>"Cancel"</button>
                    <span class="hint">{if run.is_some() { "Over this whole run" } else { "Over all runs" }}</span>
                    <span role="status">{status}</span>
                    <span class="spacer"></span>
                    <Segmented label="Show as" all=SqlDisplay::ALL text=SqlDisplay::label value=navigation.select(|view| view.sql_display)
                        choose=move |display| navigation.replace(|view| view.sql_display = display) />
                    <button disabled=move || answer.with(|_| ()).is_none() on:click=save>"Download CSV"</button>
                </div>
                {move || answer.failure.get().map(failure)}
                {skipped}
                <AnswerView run answer query />
            </div>
        </div>
    }
}
