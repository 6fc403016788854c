//! The routes that list, start, steer, label and remove runs.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fathom_schemas::api::{CollectForm, RunLabels};
use fathom_schemas::daemon::Control;
use fathom_store::Results;
use tokio::task::spawn_blocking;

use super::App;
use super::ask::Ask;
use super::guard::Caller;
use super::reply::json;
use crate::{Error, Result};

const LOG_BYTES: u64 = 256 << 10;
const MAX_NOTE_CHARS: usize = 2000;

pub async fn runs(Ask { app, caller, .. }: Ask) -> Result<Response> {
    spawn_blocking(move || {
        app.host.recover();
        let mut runs = crate::list(app.library.results())?;
        if let Caller::Guest(share) = caller {
            runs.retain(|run| run.manifest.as_ref().is_some_and(|manifest| share.runs.contains(&manifest.uuid)));
        }
        json(runs)
    })
    .await?
}

pub async fn log(ask: Ask) -> Result<Response> {
    json(ask.run().await?.log_tail(LOG_BYTES)?)
}

pub async fn relabel(ask: Ask, Json(labels): Json<RunLabels>) -> Result<Response> {
    let name = Some(labels.name.trim().to_owned()).filter(|name| !name.is_empty());
    name.as_deref().map(Results::check_name).transpose()?;
    if labels.note.chars().count() > MAX_NOTE_CHARS {
        return Err(Error::Request(format!(
            "the note is longer than the limit of {MAX_NOTE_CHARS} characters. Shorten it"
        )));
    }
    let run = ask.run().await?;
    spawn_blocking(move || json(run.amend(|manifest| (manifest.name, manifest.note) = (name, labels.note))?)).await?
}

pub async fn remove(ask: Ask) -> Result<Response> {
    let run = ask.run().await?;
    spawn_blocking(move || json(run.remove()?)).await?
}

pub async fn control(ask: Ask, Json(control): Json<Control>) -> Result<Response> {
    if matches!(control, Control::TargetExited { .. } | Control::Repeat { .. } | Control::Discard) {
        return Err(Error::Request("a run takes `pause`, `resume`, `mark` or `stop`".to_owned()));
    }
    let run = ask.run().await?;
    spawn_blocking(move || json(ask.app.host.control(&run, &control)?)).await?
}

pub async fn collect(State(app): State<Arc<App>>, Json(form): Json<CollectForm>) -> Result<Response> {
    spawn_blocking(move || json(app.host.collect(&form)?)).await?
}

pub async fn processes(State(app): State<Arc<App>>) -> Result<Response> {
    spawn_blocking(move || json(app.host.processes())).await?
}

pub async fn doctor(State(app): State<Arc<App>>) -> Result<Response> {
    spawn_blocking(move || json(app.host.doctor()?)).await?
}
