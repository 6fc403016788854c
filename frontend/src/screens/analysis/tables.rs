//! One of the tables of an analysis's report. Its first rows are shown, and a heading sorts it.

use fathom_calls::CompactSort;
use fathom_schemas::analysis_report::{AnalysisReport, ReportRow, SHOWN_ROWS, Section};
use fathom_schemas::listings::Listing;
use fathom_schemas::table::Value;
use fathom_schemas::text::printable;
use fathom_schemas::units::percent;
use leptos::prelude::*;

use super::charts::legend_entry;
use crate::access;
use crate::navigation::{Navigation, href_of_query, switch_to_sql};
use crate::open_run::OpenRun;
use crate::widgets::prose;

/// How many rows are shown until the user asks for more.
const COLLAPSED_ROWS: usize = 8;

fn number(row: &ReportRow, field: usize) -> f64 {
    row.cells.get(field).and_then(Value::number).unwrap_or(0.0)
}

/// The indexes of a section's fields, by how they are shown.
struct ShownFields {
    /// The fields that have a column each.
    columns: Vec<usize>,
    /// These are drawn together, as one stacked bar in the last column.
    bar_parts: Vec<usize>,
}

impl ShownFields {
    fn of(section: &Section) -> ShownFields {
        let fields = section.listing.fields();
        let (bar_parts, columns) = section.shown_fields().into_iter().partition(|&field| fields[field].tone.is_some());
        ShownFields { columns, bar_parts }
    }
}

fn row_view(section: &Section, row: &ReportRow, shown: &ShownFields) -> impl IntoView + use<> {
    let fields = section.listing.fields();
    let cell = |(column, &field): (usize, &usize)| {
        let text = printable(&section.text(row, field)).into_owned();
        if column == 0
            && let Some(link) = &row.link
        {
            view! { <td class="name" title=text.clone()><a href=href_of_query(link)>{text.clone()}</a></td> }.into_any()
        } else if fields[field].name == "file"
            && let Some(link) = &row.link
            && !text.is_empty()
        {
            view! { <td class="text" title=text.clone()><a href=href_of_query(link)>{text.clone()}</a></td> }.into_any()
        } else if fields[field].unit.is_some() {
            view! { <td class="number">{text}</td> }.into_any()
        } else {
            view! { <td class="text" title=text.clone()>{text.clone()}</td> }.into_any()
        }
    };
    let bar_part = |&field: &usize| {
        let share = number(row, field);
        let title = format!("{} {}", fields[field].heading, percent(share));
        view! { <i data-tone=fields[field].tone.map(|tone| tone.name()) title=title style=format!("flex:{share}")></i> }
    };
    let bar = (!shown.bar_parts.is_empty())
        .then(|| view! { <td><div class="parts">{shown.bar_parts.iter().map(bar_part).collect_view()}</div></td> });
    view! { <tr>{shown.columns.iter().enumerate().map(cell).collect_view()}{bar}</tr> }
}

/// The field that a table is sorted by. It is in the link, so it outlasts a refresh of the report.
#[derive(Clone, Copy)]
struct SortField {
    navigation: Navigation,
    listing: Listing,
}

impl SortField {
    fn order(self, field: usize) -> String {
        format!("{}:{}", self.listing.name(), self.listing.fields()[field].name)
    }

    fn get(self) -> Option<usize> {
        let mut fields = 0..self.listing.fields().len();
        self.navigation.with(|view| fields.find(|&field| view.tables.orders.contains(&self.order(field))))
    }

    fn set(self, field: usize) {
        let own_prefix = format!("{}:", self.listing.name());
        self.navigation.push(|view| {
            view.tables.orders.retain(|order| !order.starts_with(&own_prefix));
            view.tables.orders.push(self.order(field));
        });
    }
}

fn header_view(section: &Section, shown: &ShownFields, sort_field: SortField) -> impl IntoView + use<> {
    let fields = section.listing.fields();
    let heading = |&field: &usize| {
        let is_number = fields[field].unit.is_some();
        let order = move || (sort_field.get() == Some(field)).then_some("descending");
        view! {
            <th class:number=is_number aria-sort=order title=fields[field].description.replace('`', "")>
                <button class="quiet" disabled=!is_number on:click=move |_| sort_field.set(field)>
                    {fields[field].heading}
                </button>
            </th>
        }
    };
    let part_entry = |&field: &usize| Some(legend_entry(fields[field].tone?, fields[field].heading.to_owned()));
    let legend = (!shown.bar_parts.is_empty()).then(
        || view! { <th><ul class="tones">{shown.bar_parts.iter().filter_map(part_entry).collect_view()}</ul></th> },
    );
    view! { <tr>{shown.columns.iter().map(heading).collect_view()}{legend}</tr> }
}

pub fn table(section: &Section, report: &AnalysisReport, run: OpenRun) -> AnyView {
    let title = section.listing.label();
    let only_heading = |note: String| view! { <h2>{title}<span class="dim">{note}</span></h2> }.into_any();
    let sent_rows = match &section.rows {
        Err(reason) => return only_heading(report.unmeasured(reason)),
        Ok(rows) if rows.is_empty() => return only_heading("none".to_owned()),
        Ok(rows) => rows.len(),
    };
    let expanded_rows = sent_rows.min(SHOWN_ROWS);
    let all_rows = sent_rows + section.left_out;
    let shown = ShownFields::of(section);
    let id = section.listing.name();
    let is_expanded = run.navigation.is_opened(id);
    let sort_field = SortField { navigation: run.navigation, listing: section.listing };

    let sql = section.sql.clone();
    let sql_link = move || run.navigation.link(|view| switch_to_sql(view, sql.clone()));
    let sql_link =
        access::has_server().then(|| view! { <a href=sql_link title="A query that returns all its rows">"SQL"</a> });
    let header = header_view(section, &shown, sort_field);
    let notes = section.notes.iter().map(|note| view! { <p class="dim remark">{prose(note)}</p> }).collect_view();
    let section = section.clone();
    let body = move || {
        let mut rows: Vec<_> = section.rows.iter().flatten().collect();
        if let Some(field) = sort_field.get() {
            rows.compact_sort_by(|a, b| number(b, field).total_cmp(&number(a, field)));
        }
        rows.truncate(if is_expanded.get() { expanded_rows } else { COLLAPSED_ROWS });
        if sort_field.get().is_none() {
            rows.compact_sort_by_key(|row| row.position_in(section.listing));
        }
        rows.into_iter().map(|row| row_view(&section, row, &shown)).collect_view()
    };
    let expand_button = move || {
        let text = format!("Show {expanded_rows} of {all_rows}");
        let can_expand = !is_expanded.get() && expanded_rows > COLLAPSED_ROWS;
        can_expand
            .then(|| view! { <button class="quiet more" on:click=move |_| run.navigation.expand(id)>{text}</button> })
    };
    view! {
        <h2>{title}{sql_link}</h2>
        <table aria-label=title><thead>{header}</thead><tbody>{body}</tbody></table>
        {expand_button}
        {notes}
    }
    .into_any()
}
