//! Examples, the schema, and earlier queries.

use fathom_schemas::rows::Column;
use fathom_schemas::sql::{Table, tables, type_name};
use fathom_schemas::view::SqlDisplay;
use leptos::prelude::*;

use super::examples::{EXAMPLES, Example};
use crate::browser::{remember, remembered};

const HISTORY_KEY: &str = "sql-history";
const HISTORY_LENGTH: usize = 30;

/// The queries that were run, the latest first. They are kept in the browser.
#[derive(Clone, Copy)]
pub struct QueryHistory(RwSignal<Vec<String>>);

impl QueryHistory {
    pub fn load() -> QueryHistory {
        let queries = remembered(HISTORY_KEY).and_then(|json| serde_json::from_str(&json).ok());
        QueryHistory(RwSignal::new(queries.unwrap_or_default()))
    }

    pub fn add(self, query: &str) {
        self.0.update(|queries| {
            queries.retain(|earlier| earlier != query);
            queries.insert(0, query.to_owned());
            queries.truncate(HISTORY_LENGTH);
            remember(HISTORY_KEY, &serde_json::to_string(queries).unwrap_or_default());
        });
    }
}

fn table_view(table: Table) -> impl IntoView {
    let column_view = |column: Column| {
        view! { <li title=column.description>{column.name}<span class="dim">{type_name(&column.data_type)}</span></li> }
    };
    view! {
        <details>
            <summary title=table.description>{table.name}</summary>
            <ul>{table.columns.into_iter().map(column_view).collect_view()}</ul>
        </details>
    }
}

#[component]
pub fn Sidebar(
    history: QueryHistory,
    draft: RwSignal<String>,
    submit: impl Fn(String, Option<SqlDisplay>) + Copy + Send + 'static,
) -> impl IntoView {
    let example = move |Example { title, sql, display }| {
        view! { <li><button on:click=move |_| submit(sql.to_owned(), Some(display))>{title}</button></li> }
    };
    let earlier = move |sql: String| {
        let text = sql.clone();
        let restore = move |_| draft.set(sql.clone());
        view! { <li><button title=text.clone() on:click=restore><code>{text.clone()}</code></button></li> }
    };
    view! {
        <div class="sidebar">
            <h2>"Examples"</h2>
            <ul aria-label="Examples">{EXAMPLES.map(example)}</ul>
            <h2>"Tables"</h2>
            {tables().into_iter().map(table_view).collect_view()}
            <h2>"History"</h2>
            <ul aria-label="History">{move || history.0.get().into_iter().map(earlier).collect_view()}</ul>
        </div>
    }
}
