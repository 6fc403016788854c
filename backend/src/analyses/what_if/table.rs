//! The rows of the SQL table `what_if`, and of the table function of that name.

use std::sync::Arc;

use fathom_schemas::text::sql_string;
use fathom_schemas::units::share;
use fathom_schemas::view::Query;
use fathom_schemas::what_if::Changes;

use super::what_if;
use crate::analyses::table::{Batches, Scan, floats, ints, no_batches, nulls, texts};
use crate::model::Profile;
use crate::{Error, Result};

/// The query that returns what the view shows for `changes`.
pub fn what_if_query(profile: &Profile, changes: &Changes) -> String {
    let keys = Query::default().with_changes(changes).to_string();
    let source = if changes.is_empty() { "what_if".to_owned() } else { format!("what_if({})", sql_string(&keys)) };
    format!("select *\nfrom {source}\nwhere run = {}\norder by gain desc", sql_string(profile.run_id()))
}

pub async fn what_if_table(profile: Arc<Profile>, scan: Scan) -> Result<Batches> {
    if scan.changes.is_empty() && profile.manifest().sampling.waits.is_none() {
        return Ok(no_batches());
    }
    let answer = match what_if(&profile, &scan.changes).await {
        Ok(answer) => answer,
        // One run that has no prediction does not fail a query over many.
        Err(Error::Request(reason) | Error::Empty(reason)) => {
            return Ok(scan.single_batch(1, |name| Some(if name == "notes" { texts([&*reason]) } else { nulls() })));
        }
        Err(error) => return Err(error),
    };
    let notes = Vec::from_iter(answer.predictions.iter().map(|row| answer.notes_text(row)));
    let locks = Vec::from_iter(answer.predictions.iter().map(|row| row.lock.as_ref().map(ToString::to_string)));
    Ok(scan.single_batch(answer.predictions.len(), |name| {
        let rows = answer.predictions.iter();
        Some(match name {
            "function" => texts(rows.map(|row| row.function.as_ref().map(|label| label.name.as_str()))),
            "module" => texts(rows.map(|row| row.function.as_ref().map(|label| label.module.as_str()))),
            "lock" => texts(locks.iter().map(Option::as_deref)),
            "cpu_ns" => ints(rows.map(|row| row.cpu_ns)),
            "cpu_share" => floats(rows.map(|row| row.cpu_ns.map(|ns| share(ns, answer.cpu_ns)))),
            "elapsed_ns" => ints(rows.map(|_| answer.elapsed_ns)),
            "predicted_ns" => ints(rows.map(|row| row.predicted_ns)),
            "gain" => floats(rows.map(|row| answer.gain(row.predicted_ns))),
            "min_ns" => ints(rows.map(|row| row.min_ns)),
            "max_ns" => ints(rows.map(|row| row.max_ns)),
            "notes" => texts(notes.iter().map(Option::as_deref)),
            _ => return None,
        })
    }))
}
