//! The routes that read a run. Each takes the query of a view's link, and keeps nothing between requests.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use fathom_schemas::analysis_report::SHOWN_ROWS;
use fathom_schemas::view::{Page, ViewState};
use tokio::task::spawn_blocking;

use super::ask::{Ask, required};
use super::reply::{bulk, json};
use crate::analysis::{self, Side, TreeRequest, threading};
use crate::profile::Selection;
use crate::sql::apart::Form;
use crate::sql::{Answer, Limits};
use crate::{Error, Result};

const PAGE_ROWS: usize = 10_000;
const LISTED_ROWS: usize = 200;

pub async fn compare(ask: Ask) -> Result<Response> {
    ask.compare(|sides, view| {
        let mut comparison = crate::compare::compare(sides, &view.baseline)?;
        comparison.rows.truncate(PAGE_ROWS);
        json(comparison)
    })
    .await
}

pub async fn changes(ask: Ask) -> Result<Response> {
    ask.compare(|sides, view| bulk(crate::compare::changes(sides, view)?)).await
}

pub async fn overview(ask: Ask) -> Result<Response> {
    let profile = ask.profile().await?;
    let whole = Selection::whole(&profile).await?;
    spawn_blocking(move || json(analysis::overview(&whole))).await?
}

pub async fn summary(ask: Ask) -> Result<Response> {
    let whole = Selection::whole(&ask.profile().await?).await?;
    ask.answer(move |selection, _| json(analysis::summary(selection, &whole))).await
}

pub async fn sheet(ask: Ask) -> Result<Response> {
    let _permit = ask.caller.view_permit().await;
    let mut sheet = analysis::sheet::sheet(&ask.profile().await?, &ask.view.filter).await?;
    sheet.keep_rows(SHOWN_ROWS);
    json(sheet)
}

/// With `sql`, it is the graph of that query's rows, and no filter applies.
pub async fn flame(mut ask: Ask) -> Result<Response> {
    if ask.view.sql.is_empty() {
        return ask.answer(|selection, ask| bulk(analysis::tree(selection, TreeRequest::flame(&ask.view)))).await;
    }
    let answer = ask.sql(Limits::default().rows, Form::Json).await?;
    ask.view.filter = Default::default();
    ask.answer(move |whole, Ask { view, .. }| {
        let Answer { table, .. } = serde_json::from_slice(&answer).map_err(|cause| Error::Fault(cause.to_string()))?;
        bulk(analysis::query_flame(whole, &view.sql, &table, TreeRequest::flame(view))?)
    })
    .await
}

/// The top of a tree table, or with `zoom` the children of one row.
pub async fn tree(ask: Ask) -> Result<Response> {
    ask.answer(|selection, Ask { view, .. }| bulk(analysis::tree(selection, TreeRequest::table(view)))).await
}

/// The groups of Bottom-up, or with `zoom` the functions of one.
pub async fn groups(ask: Ask) -> Result<Response> {
    ask.answer(|selection, Ask { view, .. }| match view.zoom {
        Some(group) => bulk(analysis::functions_in(selection, view.grouping, group.hash)),
        None => bulk(analysis::groups(selection, view.grouping)),
    })
    .await
}

pub async fn functions(ask: Ask) -> Result<Response> {
    ask.answer(|selection, _| bulk(analysis::functions(selection))).await
}

pub async fn callers(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| bulk(analysis::neighbours(selection, ask.function()?, Side::Callers))).await
}

pub async fn callees(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| bulk(analysis::neighbours(selection, ask.function()?, Side::Callees))).await
}

pub async fn stacks(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| json(analysis::heaviest_stacks(selection, ask.function()?))).await
}

pub async fn stack_at(ask: Ask) -> Result<Response> {
    ask.cut_to_viewport()
        .answer(|selection, ask| json(analysis::stack_at(selection, ask.required("lane")?, ask.viewport(selection))))
        .await
}

pub async fn timeline(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| {
        bulk(analysis::levels(selection, &ask.query.all("lane")?, ask.viewport(selection), ask.buckets()?)?)
    })
    .await
}

pub async fn tasks(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| {
        bulk(analysis::task_spans(selection, &ask.query.all("lane")?, ask.viewport(selection), ask.buckets()?))
    })
    .await
}

pub async fn chart(ask: Ask) -> Result<Response> {
    ask.cut_to_viewport()
        .answer(|selection, ask| bulk(analysis::flame_chart(selection, ask.viewport(selection), ask.buckets()?)))
        .await
}

/// Whether Source must look at both sides of a comparison. The base is opened only then.
async fn source_needs_base(ask: &Ask) -> Result<bool> {
    let Some(function) = ask.view.function.clone().filter(|_| ask.view.baseline.is_chosen()) else { return Ok(false) };
    if ask.view.shows_base_source {
        return Ok(true);
    }
    let selection = Selection::new(&ask.profile().await?, &ask.view.filter).await?;
    let is_sampled = move || {
        let is_named = selection.profile.functions.named(&function);
        analysis::function_weights(&selection).iter().any(|weights| is_named[weights.function as usize])
    };
    Ok(!spawn_blocking(is_sampled).await?)
}

pub async fn source(ask: Ask) -> Result<Response> {
    if source_needs_base(&ask).await? {
        return ask.compare(|sides, view| json(crate::compare::source(sides, view)?)).await;
    }
    ask.answer(|selection, ask| json(analysis::source(selection, ask.view.function.as_ref())?)).await
}

pub async fn threads(ask: Ask) -> Result<Response> {
    ask.answer(|selection, _| json(threading::threads(selection, LISTED_ROWS)?)).await
}

pub async fn locks(ask: Ask) -> Result<Response> {
    ask.answer(|selection, _| json(threading::locks(selection, LISTED_ROWS)?)).await
}

pub async fn waiters(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| json(threading::waiters(selection, required(ask.view.lock.as_ref(), "lock")?)?)).await
}

pub async fn states(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| {
        bulk(threading::states(selection, &ask.query.all("lane")?, ask.viewport(selection), ask.buckets()?)?)
    })
    .await
}

pub async fn handovers(ask: Ask) -> Result<Response> {
    ask.answer(|selection, ask| {
        json(threading::handovers(selection, &ask.query.all("lane")?, ask.viewport(selection), ask.buckets()?)?)
    })
    .await
}

pub async fn as_sql(ask: Ask) -> Result<Response> {
    if ask.view.page == Page::Compare {
        return ask.compare(|sides, view| json(crate::compare::as_sql(sides, &view.baseline)?)).await;
    }
    if ask.view.page == Page::Source && source_needs_base(&ask).await? {
        return ask.compare(|sides, view| json(crate::compare::source_as_sql(sides, view)?)).await;
    }
    ask.answer(|selection, Ask { view, .. }| {
        // Source shows one function: the hottest of that name, or of all.
        let shown = (view.page == Page::Source).then(|| analysis::hottest_named(selection, view.function.as_ref()));
        let shown = shown.flatten().and_then(|function| selection.profile.functions.get(function).label.function());
        let view = ViewState { function: shown.or(view.function.clone()), ..view.clone() };
        json(analysis::as_sql(&selection.profile, &view)?)
    })
    .await
}

pub async fn sql(ask: Ask) -> Result<Response> {
    Ok(([(header::CONTENT_TYPE, "application/json")], ask.sql(PAGE_ROWS, Form::Json).await?).into_response())
}

pub async fn sql_csv(ask: Ask) -> Result<Response> {
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"query.csv\""),
    ];
    Ok((headers, ask.sql(Limits::default().rows, Form::Csv).await?).into_response())
}
