//! The routes that read a run. Each takes the query of a view's link, and keeps nothing between requests.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::{header, request::Parts};
use axum::response::{IntoResponse, Response};
use fathom_schemas::events::Derived;
use fathom_schemas::filter::{Filter, FunctionName, TimeRange};
use fathom_schemas::table::Value;
use fathom_schemas::view::{Page, Query, ViewState};
use fathom_store::Run;
use tokio::task::spawn_blocking;

use super::App;
use super::reply::{bulk, json};
use crate::analysis::{self, Side, TreeRequest, Unfolding, threading};
use crate::profile::{Profile, Selection};
use crate::sql::apart::{self, Form, Question};
use crate::sql::{Answer, Limits};
use crate::{Error, Result};

/// A box narrower than this share of the graph is under a pixel on any screen.
const FLAME_SHARE: f64 = 1.0 / 2000.0;
/// A tree table opens with the branches of at least this share unfolded, down to this depth.
const OPEN_SHARE: f64 = 0.2;
const OPEN_DEPTH: u32 = 60;
const PAGE_ROWS: usize = 10_000;
const LISTED_ROWS: usize = 200;

/// A request about a view.
pub struct Ask {
    pub app: Arc<App>,
    query: Query,
    view: ViewState,
}

impl FromRequestParts<Arc<App>> for Ask {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Ask> {
        let query = Query::parse(parts.uri.query().unwrap_or_default());
        Ok(Ask { app: app.clone(), view: query.view()?, query })
    }
}

fn required<T>(value: Option<T>, key: &str) -> Result<T> {
    value.ok_or_else(|| Error::Request(format!("the request lacks `{key}`")))
}

impl Ask {
    pub async fn run(&self) -> Result<Run> {
        self.app.library.find(required(self.view.run.as_ref(), "run")?).await
    }

    async fn profile(&self) -> Result<Arc<Profile>> {
        self.app.library.open(&self.run().await?).await
    }

    async fn answer(
        self,
        work: impl FnOnce(&Selection, &Ask) -> Result<Response> + Send + 'static,
    ) -> Result<Response> {
        let selection = Selection::new(&self.profile().await?, &self.view.filter).await?;
        spawn_blocking(move || work(&selection, &self)).await?
    }

    /// A wait may reach far beyond the span on show, so the samples that stand for waits are cut to it.
    fn cut_to_viewport(mut self) -> Ask {
        let samples = &mut self.view.filter.samples;
        if samples.event.as_ref().is_some_and(|event| event.parse::<Derived>().is_ok())
            && let Some(viewport) = self.view.viewport
        {
            samples.range = Some(samples.range.map_or(viewport, |range| range.within(viewport).unwrap_or_default()));
        }
        self
    }

    fn function(&self) -> Result<&FunctionName> {
        required(self.view.function.as_ref(), "function")
    }

    fn viewport(&self, selection: &Selection) -> TimeRange {
        self.view.viewport.unwrap_or(selection.profile.span())
    }

    fn buckets(&self) -> Result<usize> {
        required(self.query.get("buckets")?, "buckets")
    }

    async fn sql(&self, rows: usize, form: Form) -> Result<Vec<u8>> {
        let run = if self.view.run.is_some() { Some(self.run().await?.id().to_owned()) } else { None };
        let question =
            Question { run, query: self.view.sql.clone(), limits: Limits { rows, ..Limits::default() }, form };
        apart::ask(self.app.host.query_command(), question).await
    }
}

pub async fn overview(ask: Ask) -> Result<Response> {
    let profile = ask.profile().await?;
    let whole = Selection::new(&profile, &Filter::default()).await?;
    spawn_blocking(move || json(analysis::overview(&whole))).await?
}

pub async fn summary(ask: Ask) -> Result<Response> {
    let whole = Selection::new(&ask.profile().await?, &Filter::default()).await?;
    ask.answer(move |selection, _| json(analysis::summary(selection, &whole))).await
}

/// With `sql`, the weights are that query's and not the samples'.
pub async fn flame(ask: Ask) -> Result<Response> {
    let answer = if ask.view.sql.is_empty() { None } else { Some(ask.sql(Limits::default().rows, Form::Json).await?) };
    ask.answer(|selection, ask| {
        let request = TreeRequest {
            is_inverted: ask.view.is_inverted,
            path: ask.view.zoom,
            unfolding: Unfolding::Wide(FLAME_SHARE),
        };
        let Some(answer) = answer else { return bulk(analysis::tree(selection, request)) };
        let Answer { table, .. } = serde_json::from_slice(&answer).map_err(|cause| Error::Fault(cause.to_string()))?;
        let (stack, weight) = table
            .flame_columns()
            .ok_or("a flame graph needs a `stack_id` column and a column of weights".to_owned())?;
        if table.is_cut {
            return Err(Error::Request(
                "the query has too many rows for a flame graph. Add `group by stack_id`".to_owned(),
            ));
        }
        let pair = |row: &Vec<Value>| {
            if let Value::Int(id) = row[stack] { Some((id as u32, row[weight].number()?.round() as i64)) } else { None }
        };
        let weights: Vec<_> = table.rows.iter().filter_map(pair).collect();
        weights
            .iter()
            .try_fold(0i64, |sum, (_, weight)| sum.checked_add(*weight.max(&0)))
            .ok_or("the weights add up to more than 64 bits hold. Divide them".to_owned())?;
        let mut graph = analysis::tree(&selection.with_weights(weights), request);
        graph.header.is_time =
            table.columns[weight].ends_with("_ns") || (table.columns[weight] == "weight" && graph.header.is_time);
        bulk(graph)
    })
    .await
}

/// The top of a tree table, or with `zoom` the children of one row.
pub async fn tree(ask: Ask) -> Result<Response> {
    ask.answer(|selection, Ask { view, .. }| {
        let unfolding = Unfolding::Heavy(OPEN_SHARE, if view.zoom.is_some() { 1 } else { OPEN_DEPTH });
        bulk(analysis::tree(selection, TreeRequest { is_inverted: view.is_inverted, path: view.zoom, unfolding }))
    })
    .await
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
        .answer(|selection, ask| {
            json(analysis::stack_at(selection, required(ask.query.get("lane")?, "lane")?, ask.viewport(selection)))
        })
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

pub async fn source(ask: Ask) -> Result<Response> {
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
    ask.answer(|selection, Ask { view, .. }| {
        // With no function chosen, Source shows the hottest.
        let hottest = || (view.page == Page::Source).then(|| analysis::hottest(selection))?;
        let view = ViewState { function: view.function.clone().or_else(hottest), ..view.clone() };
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
