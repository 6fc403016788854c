//! The routes that read a run. Each takes the query of a view's link, and keeps nothing between requests.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use fathom_schemas::analysis_report::AnalysisReport;
use fathom_schemas::analysis_report::SHOWN_ROWS;
use fathom_schemas::view::Page;
use tokio::task::spawn_blocking;

use super::reply::{bulk, json};
use super::request::{ViewRequest, required};
use crate::analyses::hotspots::{self, Side, TreeRequest};
use crate::analyses::{self, report, select, select_unfiltered, threading, timeline};
use crate::sql::subprocess::Format;
use crate::sql::{Answer, Limits};
use crate::{Error, Result};

const PAGE_ROWS: usize = 10_000;
const LISTED_ROWS: usize = 200;

pub async fn compare(request: ViewRequest) -> Result<Response> {
    request
        .with_sides(|sides, view| {
            let mut comparison = crate::compare::compare(sides, &view.baseline)?;
            comparison.rows.truncate(PAGE_ROWS);
            json(comparison)
        })
        .await
}

pub async fn changes(request: ViewRequest) -> Result<Response> {
    request.with_sides(|sides, view| bulk(crate::compare::changes(sides, view)?)).await
}

pub async fn overview(request: ViewRequest) -> Result<Response> {
    let profile = request.profile().await?;
    let unfiltered = select_unfiltered(&profile).await?;
    spawn_blocking(move || json(analyses::overview(&unfiltered))).await?
}

pub async fn summary(request: ViewRequest) -> Result<Response> {
    let unfiltered = select_unfiltered(&request.profile().await?).await?;
    request.with_selection(move |selection, _| json(analyses::summary(selection, &unfiltered))).await
}

pub async fn analysis_report(request: ViewRequest) -> Result<Response> {
    request.with_profile(|profile, view| async move { top_rows(report::report(&profile, &view.filter).await?) }).await
}

pub async fn commands(request: ViewRequest) -> Result<Response> {
    request.with_profile(|profile, view| async move { top_rows(report::commands(&profile, &view.filter).await?) }).await
}

fn top_rows(mut report: AnalysisReport) -> Result<Response> {
    report::keep_top_rows(&mut report, SHOWN_ROWS);
    json(report)
}

/// The flame graph. With `sql`, it is the graph of that query's rows, and no filter applies.
pub async fn flame(mut request: ViewRequest) -> Result<Response> {
    if request.view.sql.is_empty() {
        return request
            .with_selection(|selection, request| bulk(hotspots::tree(selection, TreeRequest::flame(&request.view))))
            .await;
    }
    let answer = request.sql(Limits::default().rows, Format::Json).await?;
    request.view.filter = Default::default();
    request
        .with_selection(move |unfiltered, ViewRequest { view, .. }| {
            let Answer { table, .. } = serde_json::from_slice(&answer).map_err(Error::fault)?;
            bulk(hotspots::query_flame(unfiltered, &view.sql, &table, TreeRequest::flame(view))?)
        })
        .await
}

/// The top of a tree table, or with `zoom` the children of one row.
pub async fn tree(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, ViewRequest { view, .. }| bulk(hotspots::tree(selection, TreeRequest::table(view))))
        .await
}

/// The groups of Bottom-up, or with `zoom` the functions of one.
pub async fn groups(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, ViewRequest { view, .. }| match view.zoom {
            Some(group) => bulk(hotspots::functions_in(selection, view.grouping, group.hash)),
            None => bulk(hotspots::groups(selection, view.grouping)),
        })
        .await
}

pub async fn functions(request: ViewRequest) -> Result<Response> {
    request.with_selection(|selection, _| bulk(hotspots::functions(selection))).await
}

pub async fn callers(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| bulk(hotspots::neighbours(selection, request.function()?, Side::Callers)))
        .await
}

pub async fn callees(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| bulk(hotspots::neighbours(selection, request.function()?, Side::Callees)))
        .await
}

pub async fn stacks(request: ViewRequest) -> Result<Response> {
    request.with_selection(|selection, request| json(hotspots::heaviest_stacks(selection, request.function()?))).await
}

pub async fn stack_at(request: ViewRequest) -> Result<Response> {
    request
        .cut_to_viewport()
        .with_selection(|selection, request| {
            json(timeline::stack_at(selection, request.required("lane")?, request.viewport(selection)))
        })
        .await
}

pub async fn timeline(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| {
            bulk(timeline::levels(
                selection,
                &request.query.all("lane")?,
                request.viewport(selection),
                request.buckets()?,
            )?)
        })
        .await
}

pub async fn tasks(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| {
            bulk(timeline::task_spans(
                selection,
                &request.query.all("lane")?,
                request.viewport(selection),
                request.buckets()?,
            ))
        })
        .await
}

pub async fn chart(request: ViewRequest) -> Result<Response> {
    request
        .cut_to_viewport()
        .with_selection(|selection, request| {
            // A client that does not ask for more expects the boxes of one thread.
            let threads = request.view.chart_threads.map_or(1, |_| request.view.chart_thread_limit());
            bulk(hotspots::flame_chart(selection, request.viewport(selection), request.buckets()?, threads as usize))
        })
        .await
}

/// Whether Source must look at both sides of a comparison. The base is opened only then.
async fn source_needs_base(request: &ViewRequest) -> Result<bool> {
    let Some(function) = request.view.function.clone().filter(|_| request.view.baseline.is_chosen()) else {
        return Ok(false);
    };
    if request.view.shows_base_source {
        return Ok(true);
    }
    let selection = select(&request.profile().await?, &request.view.filter).await?;
    let is_sampled = move || hotspots::hottest_named(&selection, Some(&function)).is_some();
    Ok(!spawn_blocking(is_sampled).await?)
}

pub async fn source(request: ViewRequest) -> Result<Response> {
    if source_needs_base(&request).await? {
        return request.with_sides(|sides, view| json(crate::compare::source(sides, view)?)).await;
    }
    request
        .with_selection(|selection, request| json(hotspots::source(selection, request.view.function.as_ref())?))
        .await
}

pub async fn threads(request: ViewRequest) -> Result<Response> {
    request.with_selection(|selection, _| json(threading::threads(selection, LISTED_ROWS)?)).await
}

pub async fn for_work(request: ViewRequest) -> Result<Response> {
    request.with_selection(|selection, _| json(threading::for_work_ns(selection)?)).await
}

pub async fn locks(request: ViewRequest) -> Result<Response> {
    request.with_selection(|selection, _| json(threading::locks(selection, LISTED_ROWS)?)).await
}

pub async fn waiters(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| {
            json(threading::waiters(selection, required(request.view.lock.as_ref(), "lock")?)?)
        })
        .await
}

pub async fn states(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| {
            bulk(threading::states(
                selection,
                &request.query.all("lane")?,
                request.viewport(selection),
                request.buckets()?,
            )?)
        })
        .await
}

pub async fn wait_at(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| {
            json(threading::wait_at(selection, request.required("lane")?, request.viewport(selection))?)
        })
        .await
}

pub async fn wake_up_graph(request: ViewRequest) -> Result<Response> {
    request
        .with_selection(|selection, request| {
            json(threading::wake_up_graph(
                selection,
                &request.query.all("lane")?,
                request.viewport(selection),
                request.buckets()?,
            )?)
        })
        .await
}

pub async fn what_if(request: ViewRequest) -> Result<Response> {
    request
        .with_profile(|profile, view| async move { json(analyses::what_if::what_if(&profile, &view.changes).await?) })
        .await
}

pub async fn as_sql(request: ViewRequest) -> Result<Response> {
    if request.view.page == Page::Compare {
        return request.with_sides(|sides, view| json(crate::compare::as_sql(sides, &view.baseline)?)).await;
    }
    if request.view.page == Page::Source && source_needs_base(&request).await? {
        return request.with_sides(|sides, view| json(crate::compare::source_as_sql(sides, view)?)).await;
    }
    request
        .with_selection(|selection, ViewRequest { view, .. }| {
            let mut view = view.clone();
            // Source shows one function: the hottest of that name, or of all.
            if view.page == Page::Source
                && let Some(function) = hotspots::hottest_named(selection, view.function.as_ref())
            {
                view.function = selection.profile.label(function).function().or(view.function);
            }
            json(analyses::view_sql(&selection.profile, &view)?)
        })
        .await
}

pub async fn sql(request: ViewRequest) -> Result<Response> {
    Ok(([(header::CONTENT_TYPE, "application/json")], request.sql(PAGE_ROWS, Format::Json).await?).into_response())
}

pub async fn sql_csv(request: ViewRequest) -> Result<Response> {
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"query.csv\""),
    ];
    Ok((headers, request.sql(Limits::default().rows, Format::Csv).await?).into_response())
}
