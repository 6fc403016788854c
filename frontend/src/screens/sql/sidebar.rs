//! Examples, the schema, and earlier queries.

use fathom_schemas::sql::{Table, tables, type_name};
use fathom_schemas::view::SqlDisplay;
use leptos::prelude::*;

use crate::browser::{remember, remembered};

const HISTORY_KEY: &str = "sql-history";
const HISTORY_LENGTH: usize = 30;

pub const EXAMPLES: [(&str, &str, SqlDisplay); 6] = [
    (
        "Hottest functions",
        "select function, module, self_weight / 1e9 as self_s, total_weight / 1e9 as total_s\nfrom functions\nwhere event = 'cpu_time'\norder by self_weight desc\nlimit 50",
        SqlDisplay::Table,
    ),
    (
        "Hottest lines",
        "select file, line, function, sum(weight) / 1e9 as cpu_s\nfrom samples\nwhere event = 'cpu_time' and line is not null\ngroup by file, line, function\norder by cpu_s desc\nlimit 50",
        SqlDisplay::Table,
    ),
    (
        "CPU time by command",
        "select command, sum(weight) / 1e9 as cpu_s\nfrom samples join processes using (process_id)\nwhere event = 'cpu_time'\ngroup by command\norder by cpu_s desc",
        SqlDisplay::Table,
    ),
    (
        "Busy CPUs over time",
        "select time_ns / 50000000 * 50 as time_ms, sum(weight) / 50e6 as busy_cpus\nfrom samples\nwhere event = 'cpu_time'\ngroup by time_ms\norder by time_ms",
        SqlDisplay::Chart,
    ),
    (
        "Flame graph of one CPU",
        "select stack_id, sum(weight) as weight\nfrom samples\nwhere event = 'cpu_time' and cpu = (select min(cpu) from samples)\ngroup by stack_id",
        SqlDisplay::Flame,
    ),
    ("Shortfalls and fixes", "select run, severity, message, fix\nfrom diagnostics", SqlDisplay::Table),
];

/// The latest first. It is kept in the browser.
#[derive(Clone, Copy)]
pub struct History(RwSignal<Vec<String>>);

impl History {
    pub fn load() -> History {
        History(RwSignal::new(
            remembered(HISTORY_KEY).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
        ))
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

#[component]
pub fn Sidebar(
    history: History,
    draft: RwSignal<String>,
    ask: impl Fn(String, Option<SqlDisplay>) + Copy + Send + 'static,
) -> impl IntoView {
    let example = move |(title, sql, display): (&'static str, &'static str, _)| view! { <li><button on:click=move |_| ask(sql.to_owned(), Some(display))>{title}</button></li> };
    let table = |table: Table| {
        let columns = table.columns.into_iter().map(|column| view! { <li title=column.description>{column.name}<span class="dim">{type_name(&column.data_type)}</span></li> });
        view! { <details><summary title=table.description>{table.name}</summary><ul>{columns.collect_view()}</ul></details> }
    };
    let earlier = move |sql: String| {
        let text = sql.clone();
        view! { <li><button title=text.clone() on:click=move |_| draft.set(sql.clone())><code>{text.clone()}</code></button></li> }
    };
    view! {
        <aside class="sidebar">
            <h2>"Examples"</h2>
            <ul aria-label="Examples">{EXAMPLES.map(example)}</ul>
            <h2>"Tables"</h2>
            {tables().into_iter().map(table).collect_view()}
            <h2>"History"</h2>
            <ul aria-label="History">{move || history.0.get().into_iter().map(earlier).collect_view()}</ul>
        </aside>
    }
}
