//! What if: the elapsed time of a threading run with a function made faster, or without a lock.
//!
//! The crate `fathom_replay` has the model. `input` gives it the run, `predict` asks it about some changes, and
//! `ranking` about each likely one. `trust` says when a run cannot be replayed, or only with doubts.

mod input;
mod predict;
mod ranking;
mod table;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::{Arc, OnceLock};

use fathom_schemas::what_if::{Changes, Prediction, WhatIf};
use tokio::task::spawn_blocking;

pub use table::{what_if_query, what_if_table};

use super::threading::Threading;
use crate::model::{Attachment, Profile};
use crate::{Error, Result};
use predict::Predictor;

#[derive(Default)]
struct Attached {
    /// Or why the run cannot be replayed.
    predictor: OnceLock<std::result::Result<Predictor, String>>,
    ranking: OnceLock<std::result::Result<Vec<Prediction>, String>>,
}

impl Attachment for Attached {
    fn size_in_rows(&self) -> u64 {
        let predictor = self.predictor.get().and_then(|predictor| predictor.as_ref().ok());
        predictor.map_or(0, |predictor| 2 * predictor.model.steps() as u64)
    }
}

fn answer(profile: &Profile, threading: Arc<Threading>, changes: &Changes) -> std::result::Result<WhatIf, String> {
    let attached = profile.attachments.get_or_default::<Attached>();
    let predictor = attached.predictor.get_or_init(|| Predictor::new(profile, threading));
    let predictor = predictor.as_ref().map_err(String::clone)?;
    let predictions = if changes.is_empty() {
        attached.ranking.get_or_init(|| ranking::rank(profile, predictor)).clone()?
    } else {
        vec![predictor.predict(profile, changes)?]
    };
    let Predictor { elapsed_ns, cpu_ns, .. } = *predictor;
    Ok(WhatIf { elapsed_ns, cpu_ns, predictions, notes: predictor.notes.clone() })
}

/// The prediction for `changes`, or without any the ranking. A run that cannot be replayed is an `Error::Empty`.
pub async fn what_if(profile: &Arc<Profile>, changes: &Changes) -> Result<WhatIf> {
    trust::check_manifest(profile).map_err(Error::Empty)?;
    let threading = Threading::load(profile).await?.ok_or_else(|| Error::fault("a run with wakers has no waits"))?;
    let (profile, changes) = (profile.clone(), changes.clone());
    let replay = move || -> Result<WhatIf> {
        trust::check_waits(&profile, &threading).map_err(Error::Empty)?;
        Ok(answer(&profile, threading, &changes)?)
    };
    spawn_blocking(replay).await?
}
