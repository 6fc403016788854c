//! One of a sheet's tables. Its first rows are shown, and a heading sorts it.

use fathom_calls::CompactSort;
use fathom_schemas::analysis_report::{AnalysisReport, ReportRow, SHOWN_ROWS, Section};
use fathom_schemas::table::Value;
use fathom_schemas::text::printable;
use fathom_schemas::units::percent;
use fathom_schemas::view::{Page, Query, SqlDisplay};
use leptos::prelude::*;

use super::pictures::legend_entry;
use crate::navigation::{href, turn_to};
use crate::screens::run::OpenRun;

const FIRST_ROWS: usize = 8;

fn number(row: &ReportRow, field: usize) -> f64 {
    row.cells.get(field).and_then(Value::number).unwrap_or(0.0)
}

/// `parts` are the fields that are drawn together as one bar.
fn row(section: &Section, row: &ReportRow, (plain, parts): (&[usize], &[usize])) -> impl IntoView + use<> {
    let fields = section.listing.fields();
    let cell = |&field: &usize| {
        let text = printable(&section.text(row, field)).into_owned();
        match row.link.as_ref().filter(|_| field == plain[0]) {
            Some(link) => view! { <td class="name" title=text.clone()><a href=href(&Query::parse(link).view().unwrap_or_default())>{text.clone()}</a></td> }.into_any(),
            None if fields[field].unit.is_some() => view! { <td class="number">{text}</td> }.into_any(),
            None => view! { <td class="text" title=text.clone()>{text.clone()}</td> }.into_any(),
        }
    };
    let piece = |&field: &usize| {
        let title = format!("{} {}", fields[field].heading, percent(number(row, field)));
        view! { <i data-tone=fields[field].tone.map(|tone| tone.name()) title=title style=format!("flex:{}", number(row, field))></i> }
    };
    let bar = (!parts.is_empty())
        .then(|| view! { <td><div class="parts">{parts.iter().map(piece).collect_view()}</div></td> });
    view! { <tr>{plain.iter().map(cell).collect_view()}{bar}</tr> }
}

pub fn table(section: &Section, sheet: &AnalysisReport, run: OpenRun) -> AnyView {
    let (title, fields) = (section.listing.label(), section.listing.fields());
    let count = match &section.rows {
        Ok(rows) if !rows.is_empty() => rows.len().min(SHOWN_ROWS),
        rows => {
            let text = rows.as_ref().map_or_else(|reason| sheet.unmeasured(reason), |_| "none".to_owned());
            return view! { <h2>{title}<span class="dim">{text}</span></h2> }.into_any();
        }
    };
    let (parts, plain): (Vec<usize>, Vec<usize>) =
        section.shown_fields().into_iter().partition(|&field| fields[field].tone.is_some());
    let (is_open, sorted_by, sql, all) = (
        RwSignal::new(false),
        RwSignal::new(None::<usize>),
        section.sql.clone(),
        section.rows.as_ref().map_or(0, Vec::len) + section.left_out,
    );
    let as_sql = move || {
        run.navigation.link(|view| {
            turn_to(view, Page::Sql);
            (view.sql, view.sql_display) = (sql.clone(), SqlDisplay::Table);
        })
    };
    let heading = |&field: &usize| {
        let (is_number, order) =
            (fields[field].unit.is_some(), move || (sorted_by.get() == Some(field)).then_some("descending"));
        view! {
            <th class:number=is_number aria-sort=order title=fields[field].description.replace('`', "")>
                <button class="quiet" disabled=!is_number on:click=move |_| sorted_by.set(Some(field))>{fields[field].heading}</button>
            </th>
        }
    };
    let tones = parts
        .iter()
        .filter_map(|&field| Some(legend_entry(fields[field].tone?, fields[field].heading.to_owned())))
        .collect_view();
    let head = view! { <tr>{plain.iter().map(heading).collect_view()}{(!parts.is_empty()).then(|| view! { <th><ul class="tones">{tones}</ul></th> })}</tr> };
    let section = section.clone();
    let body = move || {
        let mut rows: Vec<_> = section.rows.iter().flatten().collect();
        sorted_by
            .get()
            .into_iter()
            .for_each(|field| rows.compact_sort_by(|a, b| number(b, field).total_cmp(&number(a, field))));
        rows.into_iter()
            .take(if is_open.get() { count } else { FIRST_ROWS })
            .map(|found| row(&section, found, (&plain, &parts)))
            .collect_view()
    };
    let more = move || {
        (!is_open.get() && count > FIRST_ROWS).then(|| view! { <button class="quiet more" on:click=move |_| is_open.set(true)>{format!("Show {count} of {all}")}</button> })
    };
    view! {
        <h2>{title}<a href=as_sql title="A query that returns all its rows">"SQL"</a></h2>
        <table aria-label=title><thead>{head}</thead><tbody>{body}</tbody></table>
        {more}
    }
    .into_any()
}
