//! The answer to a query, as a table, a flame graph or a chart.

use fathom_schemas::api::Answer;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{clip, printable};
use fathom_schemas::view::{Query, SqlDisplay};
use fathom_wasm_viewer::axis::time_label;
use fathom_wasm_viewer::chart::Chart;
use leptos::ev::MouseEvent;
use leptos::prelude::*;

use crate::api::Remote;
use crate::navigation::navigation;
use crate::screens::flame::FlameGraph;
use crate::screens::run::OpenRun;
use crate::widgets::{Canvas, Surface, Tip, VirtualList, prose, tooltip};

/// Columns are as wide as their longest text in this many rows, up to `MAX_COLUMN_CHARS`.
const MEASURED_ROWS: usize = 200;
const MAX_COLUMN_CHARS: usize = 80;

fn notice(text: &str) -> AnyView {
    view! { <section class="pane"><div class="cover"><p class="notice">{prose(text)}</p></div></section> }.into_any()
}

#[component]
pub fn AnswerView(run: Option<OpenRun>, answer: Remote<Answer>, query: Signal<Query>) -> impl IntoView {
    let navigation = navigation();
    let display = navigation.select(|view| view.sql_display);
    move || {
        let Some(answer) = answer.value.get() else {
            let is_new = answer.failure.with(Option::is_none) && !answer.is_loading.get();
            return notice(if is_new { "Run a query with Ctrl+Enter, or pick an example." } else { "" });
        };
        match (display.get(), run) {
            (SqlDisplay::Table, _) => view! { <Rows answer /> }.into_any(),
            (SqlDisplay::Flame, None) => notice("A flame graph is of one run. Open a run, and use its SQL tab."),
            (SqlDisplay::Flame, Some(run)) if answer.table.flame_columns().is_some() => {
                view! { <FlameGraph run query /> }.into_any()
            }
            (SqlDisplay::Flame, _) => notice("For a flame graph, return `stack_id` and a column of weights."),
            (SqlDisplay::Chart, _) => match Chart::of(&answer.table) {
                Some(chart) => view! { <Plot chart /> }.into_any(),
                None => notice("For a chart, return a time (`time_ns`, `time_ms` or `time_s`) and a column of values."),
            },
        }
    }
}

fn column_widths(table: &Table) -> String {
    let width = |(column, name): (usize, &String)| {
        let cells = table.rows.iter().take(MEASURED_ROWS).map(|row| row[column].text().chars().count());
        format!("{}ch ", cells.chain([name.chars().count(), 4]).max().unwrap_or(0).min(MAX_COLUMN_CHARS) + 3)
    };
    table.columns.iter().enumerate().map(width).collect()
}

#[component]
fn Rows(answer: std::sync::Arc<Answer>) -> impl IntoView {
    let (widths, count, for_header) = (column_widths(&answer.table), answer.table.rows.len(), answer.clone());
    let header = move || {
        let table = &for_header.table;
        let heading = |(column, name): (usize, &String)| view! { <span role="columnheader" class:number=table.is_numeric(column)>{printable(name).into_owned()}</span> };
        view! { <div class="row head values" role="row">{table.columns.iter().enumerate().map(heading).collect_view()}</div> }.into_any()
    };
    let row = move |index: usize| {
        let cell = |value: &Value| {
            let text = if *value == Value::Null {
                "null".to_owned()
            } else {
                clip(&printable(&value.text()), 2000).into_owned()
            };
            view! { <span role="gridcell" class:number=value.number().is_some() class:dim=*value == Value::Null title=text.clone()>{text.clone()}</span> }
        };
        Some(view! { <div class="row values" role="row">{answer.table.rows.get(index)?.iter().map(cell).collect_view()}</div> }.into_any())
    };
    view! { <section class="pane" style=("--columns", widths)><VirtualList surface=Surface::new() label="Answer" count header row /></section> }
}

#[component]
fn Plot(chart: Chart) -> impl IntoView {
    let (surface, tooltip, label) = (Surface::new(), tooltip(), format!("Chart of {}", chart.value_name));
    let chart = StoredValue::new(chart);
    let on_move = move |event: MouseEvent| {
        let tip = chart.with_value(|chart| {
            let (time_ns, value) = chart.nearest(surface.frame.get_untracked(), surface.point(&event).0)?;
            Some(Tip {
                title: format!("{}: {value}", chart.value_name),
                facts: vec![("Time", time_label(time_ns, 1_000_000))],
                ..Tip::default()
            })
        });
        tooltip.follow(&event);
        tooltip.set(tip);
    };
    view! {
        <section class="pane" on:mousemove=on_move on:mouseleave=move |_| tooltip.hide()>
            <Canvas surface label draw=move |frame, palette| chart.with_value(|chart| chart.draw(frame, palette)) />
        </section>
    }
}
