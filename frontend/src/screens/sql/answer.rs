//! The answer to a query, as a table, a flame graph or a chart.

use std::sync::Arc;

use fathom_schemas::api::Answer;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{clip, printable};
use fathom_schemas::view::{Query, SqlDisplay};
use fathom_wasm_viewer::axis::time_label;
use fathom_wasm_viewer::chart::{Chart, Series};
use leptos::ev::MouseEvent;
use leptos::prelude::*;

use crate::api::Remote;
use crate::navigation::navigation;
use crate::open_run::OpenRun;
use crate::screens::flame::FlameGraph;
use crate::widgets::{Canvas, Scroller, Tip, VirtualList, notice_pane, tooltip};

/// Columns are as wide as their longest text in this many rows, up to `MAX_COLUMN_CHARS`.
const MEASURED_ROWS: usize = 200;
const MAX_COLUMN_CHARS: usize = 80;
const MAX_CELL_CHARS: usize = 2000;
const MAX_SERIES_CHARS: usize = 40;
const TIME_PRECISION_NS: i64 = 1_000_000;

#[component]
pub fn AnswerView(run: Option<OpenRun>, answer: Remote<Answer>, query: Signal<Query>) -> impl IntoView {
    let navigation = navigation();
    let display = navigation.select(|view| view.sql_display);
    move || {
        let Some(answer) = answer.value.get() else {
            let is_unasked = answer.failure.with(Option::is_none) && !answer.is_loading.get();
            return notice_pane(if is_unasked { "Run a query with Ctrl+Enter, or pick an example." } else { "" });
        };
        match (display.get(), run) {
            _ if answer.table.rows.is_empty() => notice_pane("The query returned no rows."),
            (SqlDisplay::Table, _) => view! { <Rows answer /> }.into_any(),
            (SqlDisplay::Flame, None) => notice_pane("A flame graph is of one run. Open a run, and use its SQL tab."),
            (SqlDisplay::Flame, Some(run)) if answer.table.flame_columns().is_some() => {
                view! { <FlameGraph run query /> }.into_any()
            }
            (SqlDisplay::Flame, _) => notice_pane("For a flame graph, return `stack_id` and a column of weights."),
            (SqlDisplay::Chart, _) => match Chart::of(&answer.table) {
                Some(chart) => view! { <Plot chart /> }.into_any(),
                None => {
                    notice_pane("For a chart, return a time (`time_ns`, `time_ms` or `time_s`) and a column of values.")
                }
            },
        }
    }
}

/// The widths of the table's columns, as a value of CSS's `grid-template-columns`.
fn column_widths(table: &Table) -> String {
    let width = |(column, name): (usize, &String)| {
        let cells = table.rows.iter().take(MEASURED_ROWS).map(|row| row[column].text().chars().count());
        let longest = cells.fold(name.chars().count(), usize::max);
        format!("{}ch ", longest.clamp("null".len(), MAX_COLUMN_CHARS) + 3)
    };
    table.columns.iter().enumerate().map(width).collect()
}

fn header_view(table: &Table) -> AnyView {
    let heading = |(column, name): (usize, &String)| {
        view! { <span role="columnheader" class:number=table.is_numeric(column)>{printable(name).into_owned()}</span> }
    };
    let headings = table.columns.iter().enumerate().map(heading).collect_view();
    view! { <div class="row head values" role="row">{headings}</div> }.into_any()
}

fn cell_view(value: &Value) -> impl IntoView + use<> {
    let is_null = *value == Value::Null;
    let text = if is_null { "null".to_owned() } else { clip(&printable(&value.text()), MAX_CELL_CHARS).into_owned() };
    view! {
        <span role="gridcell" class:number=value.number().is_some() class:dim=is_null title=text.clone()>{text.clone()}</span>
    }
}

#[component]
fn Rows(answer: Arc<Answer>) -> impl IntoView {
    let widths = column_widths(&answer.table);
    let count = answer.table.rows.len();
    let answer_for_header = answer.clone();
    let header = move || header_view(&answer_for_header.table);
    let row = move |index: usize| {
        let cells = answer.table.rows.get(index)?.iter().map(cell_view).collect_view();
        Some(view! { <div class="row values" role="row">{cells}</div> }.into_any())
    };
    view! {
        <section class="pane" style=("--columns", widths)>
            <VirtualList scroller=Scroller::new() label="Answer" count header row />
        </section>
    }
}

fn series_name(name: &str) -> String {
    clip(&printable(name), MAX_SERIES_CHARS).into_owned()
}

#[component]
fn Plot(chart: Chart) -> impl IntoView {
    let scroller = Scroller::new();
    let tooltip = tooltip();
    let subject = printable(&chart.subject).into_owned();
    let label = format!("Chart of {subject}");
    let entry =
        |series: &Series| view! { <li><i style:background=series.colour.css()></i>{series_name(&series.name)}</li> };
    let legend = (chart.series.len() > 1).then(|| chart.series.iter().map(entry).collect_view());
    let left_out =
        (chart.left_out > 0).then(|| view! { <li>{format!("{} smaller ones are not drawn", chart.left_out)}</li> });
    let chart = StoredValue::new(chart);
    let on_move = move |event: MouseEvent| {
        let tip = chart.with_value(|chart| {
            let (time_ns, values) = chart.nearest(scroller.area.get_untracked(), scroller.point(&event).x)?;
            let mut tip = Tip::new(time_label(time_ns, TIME_PRECISION_NS));
            tip.stack = values.into_iter().map(|(name, value)| format!("{}: {value}", series_name(name))).collect();
            Some(tip)
        });
        tooltip.follow(&event);
        tooltip.set(tip);
    };
    view! {
        <div class="chart-title">
            <h2>{format!("{subject} over time")}</h2>
            <ul class="legend" aria-label="Series">{legend}{left_out}</ul>
        </div>
        <section class="pane" on:mousemove=on_move on:mouseleave=move |_| tooltip.hide()>
            <Canvas scroller label draw=move |area, palette| chart.with_value(|chart| chart.draw(area, palette)) />
        </section>
    }
}
