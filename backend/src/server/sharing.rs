//! The routes that take runs in and give them out: shared links, exports and imports.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Seek, Write};

use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use fathom_calls::ExportedViews;
use fathom_schemas::api::{ExportFormat, ListedShare, Sharing};
use fathom_store::{Results, Run};
use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use super::reply::json;
use super::request::ViewRequest;
use crate::analyses::select_unfiltered;
use crate::export::{Export, PageRequest};
use crate::model::Selection;
use crate::{Error, Result};

/// The largest run that the browser may export as a bundle. An export is made in memory, and the browser holds it too.
const MAX_BUNDLE_BYTES: u64 = 1 << 30;
const MAX_UPLOAD_BYTES: u64 = 8 << 30;

fn wants_secrets(request: &ViewRequest) -> Result<bool> {
    Ok(request.query.get("with-secrets")?.unwrap_or(false))
}

/// Each run's id and name.
fn titles_by_uuid(runs: &[Run]) -> HashMap<String, String> {
    let entry = |run: &Run| {
        let manifest = run.manifest().ok()?;
        let title = manifest.name.map_or_else(|| run.id().to_owned(), |name| format!("{} {name}", run.id()));
        Some((manifest.uuid, title))
    };
    runs.iter().filter_map(entry).collect()
}

/// Lists the links that share a run. One that has other runs than this view's comes without its token.
pub async fn shares(request: ViewRequest) -> Result<Response> {
    let run = request.run().await?.manifest()?.uuid;
    let base = request.base().await?.manifest()?.uuid;
    let with_secrets = wants_secrets(&request)?;
    let titles = request.app.runs.scan(|runs| Ok(titles_by_uuid(runs))).await?;
    let mut sharing = Sharing { reach: request.app.reach.clone(), base: base.clone(), ..Sharing::default() };
    for share in request.app.runs.results().shares().into_iter().filter(|share| share.runs.contains(&run)) {
        let has_same_runs = BTreeSet::from_iter(&share.runs) == BTreeSet::from([&run, &base]);
        let is_offered = has_same_runs && share.with_secrets == with_secrets;
        let list = if is_offered { &mut sharing.shares } else { &mut sharing.others };
        list.push(ListedShare {
            id: share.id,
            token: is_offered.then_some(share.token),
            titles: share.runs.iter().filter_map(|uuid| titles.get(uuid).cloned()).collect(),
            runs: share.runs,
            with_secrets: share.with_secrets,
            created_unix_ns: share.created_unix_ns,
        });
    }
    json(sharing)
}

pub async fn share(request: ViewRequest) -> Result<Response> {
    let runs = [request.base().await?, request.run().await?];
    json(request.app.runs.results().share(&runs, wants_secrets(&request)?)?)
}

pub async fn revoke(request: ViewRequest) -> Result<Response> {
    json(request.app.runs.results().revoke(&request.required::<String>("id")?)?)
}

async fn page_views(request: &ViewRequest, has_source: bool) -> Result<ExportedViews> {
    let view = &request.view;
    let mut base = None;
    if view.baseline.is_chosen() {
        base = Some((request.app.runs.open(&request.base().await?).await?, view.baseline.clone()));
    }
    let profile = request.profile().await?;
    PageRequest { profile: &profile, filter: &view.filter, base, has_source }.views().await
}

pub async fn export(mut request: ViewRequest) -> Result<Response> {
    request.is_redacted = !wants_secrets(&request)?;
    let format: ExportFormat = request.required("format")?;
    let run = request.run().await?;
    if format == ExportFormat::Bundle && run.size_bytes() > MAX_BUNDLE_BYTES {
        return Err(Error::Request(format!(
            "the run is beyond the browser's limit of 1 GiB. Use `fathom export {} --format bundle`",
            run.id()
        )));
    }
    let unfiltered = select_unfiltered(&request.profile().await?).await?;
    let has_source = !request.query.get("no-source")?.unwrap_or(false);
    let views = if format == ExportFormat::Html { page_views(&request, has_source).await? } else { Default::default() };
    let write = move |selection: &Selection, request: &ViewRequest| {
        let export = Export { selection, unfiltered: &unfiltered, has_source, views, assets: request.app.assets };
        let mut bytes = Vec::new();
        export.write(format, &mut bytes)?.map_err(Error::fault)?;
        let disposition = format!("attachment; filename=\"{}.{}\"", run.id(), format.extension());
        let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &disposition)];
        Ok((headers, bytes).into_response())
    };
    request.with_selection(write).await
}

fn upload_too_large() -> Error {
    Error::request("the file is beyond the browser's limit of 8 GiB. Use `fathom import`")
}

/// Writes the body to a file without a name in the results folder.
async fn receive_upload(results: &Results, body: Body) -> Result<File> {
    results.ensure_writable()?;
    let write_error = fathom_store::Error::writing(results.path());
    let mut file = tempfile::tempfile_in(results.path()).map_err(&write_error)?;
    let mut chunks = body.into_data_stream();
    let mut received_bytes = 0;
    while let Some(chunk) =
        chunks.try_next().await.map_err(|cause| format!("the upload broke off: {cause}. Try again"))?
    {
        received_bytes += chunk.len() as u64;
        if received_bytes > MAX_UPLOAD_BYTES {
            return Err(upload_too_large());
        }
        tokio::task::block_in_place(|| file.write_all(&chunk)).map_err(&write_error)?;
    }
    file.rewind().map_err(&write_error)?;
    // An upload's real age is unknown. With this time, no binary of this machine is taken for older than the profile.
    file.set_modified(std::time::UNIX_EPOCH).map_err(&write_error)?;
    Ok(file)
}

/// Imports the file that is the request's body, and answers with the new run's UUID.
pub async fn import(request: ViewRequest, headers: HeaderMap, body: Body) -> Result<Response> {
    let title = request.query.get("file")?.unwrap_or_else(|| "the upload".to_owned());
    let stated_bytes = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if stated_bytes.is_some_and(|bytes| bytes > MAX_UPLOAD_BYTES) {
        return Err(upload_too_large());
    }
    let file = receive_upload(request.app.runs.results(), body).await?;
    let host = request.app.host.clone();
    spawn_blocking(move || json(host.import(file, &title)?.manifest()?.uuid)).await?
}
