//! A request about a view. Every run is looked up here, so this is where a shared link is confined to its own runs.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;
use fathom_schemas::events::Derived;
use fathom_schemas::filter::{FunctionName, TimeRange};
use fathom_schemas::view::{Query, ViewState};
use fathom_store::Run;
use tokio::task::spawn_blocking;

use super::App;
use super::guard::Caller;
use crate::analyses::select;
use crate::compare::Sides;
use crate::model::{Profile, Selection};
use crate::sql::Limits;
use crate::sql::subprocess::{self, Format, QueryRequest};
use crate::{Error, Result};

pub struct ViewRequest {
    pub app: Arc<App>,
    pub caller: Caller,
    pub query: Query,
    pub view: ViewState,
    /// Whether its runs are read with credentials masked and without their output.
    pub is_redacted: bool,
}

impl FromRequestParts<Arc<App>> for ViewRequest {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<ViewRequest> {
        let query = Query::parse(parts.uri.query().unwrap_or_default());
        let caller =
            parts.extensions.get().cloned().ok_or_else(|| Error::Fault("a request passed no guard".to_owned()))?;
        let is_redacted = matches!(&caller, Caller::Guest(share) if !share.with_secrets);
        Ok(ViewRequest { app: app.clone(), caller, is_redacted, view: query.view()?, query })
    }
}

pub fn required<T>(value: Option<T>, key: &str) -> Result<T> {
    value.ok_or_else(|| Error::Request(format!("the request lacks `{key}`")))
}

impl ViewRequest {
    /// Finds a run by name. A guest, who came through a shared link, cannot tell one that is not shared from one that
    /// is not there.
    async fn find(&self, name: &str) -> Result<Run> {
        let found = self.app.runs.find(name).await.map(|run| run.with_redaction(self.is_redacted));
        let Caller::Guest(share) = &self.caller else { return found };
        match found {
            Ok(run) if run.manifest().is_ok_and(|manifest| share.runs.contains(&manifest.uuid)) => Ok(run),
            _ => Err(Error::NotShared),
        }
    }

    pub async fn run(&self) -> Result<Run> {
        self.find(required(self.view.run.as_ref(), "run")?).await
    }

    /// The base of the view's comparison. Without one, a run is compared with itself.
    pub async fn base(&self) -> Result<Run> {
        self.find(required(self.view.baseline.run.as_ref().or(self.view.run.as_ref()), "run")?).await
    }

    pub async fn profile(&self) -> Result<Arc<Profile>> {
        self.app.runs.open(&self.run().await?).await
    }

    /// Does `work` on a task of its own, which keeps the caller's permit even if the client hangs up.
    pub async fn with_profile<F>(self, work: impl FnOnce(Arc<Profile>, ViewState) -> F) -> Result<Response>
    where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let permit = self.caller.view_permit().await;
        let work = work(self.profile().await?, self.view.clone());
        tokio::spawn(async move {
            let _permit = permit;
            work.await
        })
        .await?
    }

    /// Does `work` on a blocking thread, with the samples that the view's filter keeps.
    pub async fn with_selection(
        self,
        work: impl FnOnce(&Selection, &ViewRequest) -> Result<Response> + Send + 'static,
    ) -> Result<Response> {
        let permit = self.caller.view_permit().await;
        let selection = select(&self.profile().await?, &self.view.filter).await?;
        spawn_blocking(move || {
            let _permit = permit;
            work(&selection, &self)
        })
        .await?
    }

    /// Does `work` on a blocking thread, with both sides of the view's comparison.
    pub async fn with_sides(
        self,
        work: impl FnOnce(&Sides, &ViewState) -> Result<Response> + Send + 'static,
    ) -> Result<Response> {
        let permit = self.caller.view_permit().await;
        let base = self.app.runs.open(&self.base().await?).await?;
        let new = select(&self.profile().await?, &self.view.filter).await?;
        let sides = Sides::new(new, &base, self.view.baseline.range).await?;
        spawn_blocking(move || {
            let _permit = permit;
            work(&sides, &self.view)
        })
        .await?
    }

    /// Narrows the filter's range to the span on show, if the event is derived from waits. A wait may reach far beyond
    /// it.
    pub fn cut_to_viewport(mut self) -> ViewRequest {
        let samples = &mut self.view.filter.samples;
        if samples.event.as_ref().is_some_and(|event| event.parse::<Derived>().is_ok())
            && let Some(viewport) = self.view.viewport
        {
            samples.range = Some(samples.range.map_or(viewport, |range| range.within(viewport).unwrap_or_default()));
        }
        self
    }

    pub fn required<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        required(self.query.get(key)?, key)
    }

    pub fn function(&self) -> Result<&FunctionName> {
        required(self.view.function.as_ref(), "function")
    }

    pub fn viewport(&self, selection: &Selection) -> TimeRange {
        self.view.viewport.unwrap_or(selection.profile.span())
    }

    pub fn buckets(&self) -> Result<usize> {
        self.required("buckets")
    }

    /// Runs the view's query, and returns at most `rows` rows.
    pub async fn sql(&self, rows: usize, format: Format) -> Result<Vec<u8>> {
        let runs = match (&self.view.run, &self.caller) {
            (Some(_), _) => Some(vec![self.run().await?]),
            (None, Caller::Guest(share)) => Some(self.app.runs.results().runs_of(share)?),
            (None, Caller::Owner) => None,
        };
        let runs = runs.map(|runs| runs.iter().map(|run| run.id().to_owned()).collect());
        let request = QueryRequest {
            runs,
            is_redacted: self.is_redacted,
            query: self.view.sql.clone(),
            limits: Limits { rows, ..Limits::default() },
            format,
            is_guest: self.caller.is_guest(),
        };
        subprocess::run(self.app.host.query_command(), request).await
    }
}
