//! The routes that take runs in and give them out: shared links, exports and imports.

use std::collections::{BTreeSet, HashMap};
use std::io::{Seek, Write};

use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use fathom_schemas::api::{ExportFormat, ListedShare, Sharing};
use fathom_store::Run;
use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use super::ask::Ask;
use super::reply::json;
use crate::export::Export;
use crate::profile::Selection;
use crate::{Error, Result};

/// An export is made in memory, and the browser holds it there too.
const MAX_BUNDLE_BYTES: u64 = 1 << 30;
const MAX_UPLOAD_BYTES: u64 = 8 << 30;

fn wants_secrets(ask: &Ask) -> Result<bool> {
    Ok(ask.query.get("with-secrets")?.unwrap_or(false))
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

/// A link that has another run, or lacks the base, would not open this view. So it comes without its token.
pub async fn shares(ask: Ask) -> Result<Response> {
    let run = ask.run().await?.manifest()?.uuid;
    let base = ask.base().await?.manifest()?.uuid;
    let with_secrets = wants_secrets(&ask)?;
    let titles = ask.app.library.scan(|runs| Ok(titles_by_uuid(runs))).await?;
    let mut sharing = Sharing { reach: ask.app.reach.clone(), base: base.clone(), ..Sharing::default() };
    for share in ask.app.library.results().shares().into_iter().filter(|share| share.runs.contains(&run)) {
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

pub async fn share(ask: Ask) -> Result<Response> {
    json(ask.app.library.results().share(&[ask.base().await?, ask.run().await?], wants_secrets(&ask)?)?)
}

pub async fn revoke(ask: Ask) -> Result<Response> {
    json(ask.app.library.results().revoke(&ask.required::<String>("id")?)?)
}

pub async fn export(mut ask: Ask) -> Result<Response> {
    ask.is_redacted = !wants_secrets(&ask)?;
    let (format, run) = (ask.required::<ExportFormat>("format")?, ask.run().await?);
    if format == ExportFormat::Bundle && run.size_bytes() > MAX_BUNDLE_BYTES {
        return Err(Error::Request(format!(
            "the run is beyond the browser's limit of 1 GiB. Use `fathom export {} --format bundle`",
            run.id()
        )));
    }
    let whole = Selection::whole(&ask.profile().await?).await?;
    ask.answer(move |selection, ask| {
        let (has_source, mut bytes) = (!ask.query.get("no-source")?.unwrap_or(false), Vec::new());
        Export { selection, whole: &whole, has_source, assets: ask.app.assets }
            .write(format, &mut bytes)?
            .map_err(|cause| Error::Fault(cause.to_string()))?;
        let disposition = format!("attachment; filename=\"{}.{}\"", run.id(), format.extension());
        Ok(([(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, &disposition)], bytes)
            .into_response())
    })
    .await
}

/// The body is the file. The answer is the new run's UUID.
pub async fn import(ask: Ask, headers: HeaderMap, body: Body) -> Result<Response> {
    let (title, results) =
        (ask.query.get("file")?.unwrap_or_else(|| "the upload".to_owned()), ask.app.library.results());
    let too_large =
        || Error::Request("the file is beyond the browser's limit of 8 GiB. Use `fathom import`".to_owned());
    if headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok())
        > Some(MAX_UPLOAD_BYTES)
    {
        return Err(too_large());
    }
    results.ensure_writable()?;
    let failed = fathom_store::Error::writing(results.path());
    let (mut file, mut pieces, mut room) =
        (tempfile::tempfile_in(results.path()).map_err(&failed)?, body.into_data_stream(), MAX_UPLOAD_BYTES);
    while let Some(piece) =
        pieces.try_next().await.map_err(|cause| format!("the upload broke off: {cause}. Try again"))?
    {
        room = room.checked_sub(piece.len() as u64).ok_or_else(too_large)?;
        tokio::task::block_in_place(|| file.write_all(&piece)).map_err(&failed)?;
    }
    // It has no time of its own, so no file of this machine can be taken for older than it.
    file.rewind().and_then(|()| file.set_modified(std::time::UNIX_EPOCH)).map_err(&failed)?;
    let host = ask.app.host.clone();
    spawn_blocking(move || json(host.import(file, &title)?.manifest()?.uuid)).await?
}
