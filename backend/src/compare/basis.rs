//! What a comparison is of: amounts, costs per request, or only shares. That depends on what is known of the work that
//! each side did. Two recordings of a server for ten seconds each say nothing of its speed.

use fathom_schemas::compare::Baseline;
use fathom_schemas::work::Work;

use super::completeness::cut_alike;
use super::per_side::{PerSide, Side};
use super::sides::iterations;
use crate::analyses::work::{count_tasks, is_attach, recorded_work, why_not_fixed};
use crate::model::Selection;
use crate::{Error, Result};

const HOW_TO_KNOW: &str = "For a verdict, give each side's requests with `--base-work N --work N`, or a task's name with \
    `--work NAME`. Or record both under a load of a fixed size: `fathom collect hotspots --pid PID --repeat 5 -- LOAD`.";

pub struct Basis {
    /// The requests of each iteration that is compared, where both sides have a count.
    pub requests: Option<PerSide<Vec<f64>>>,
    /// Why the sides may have done different amounts of work, and what to do about that.
    pub unknown_work: Option<String>,
    /// Whether the rows are shares, by the user's choice or because the work is unknown.
    pub is_normalised: bool,
}

/// Why a side's amount of work is not fixed by its command, as a sentence.
fn why_unknown(selection: &Selection) -> Option<String> {
    let manifest = selection.profile.manifest();
    let reason = match why_not_fixed(manifest) {
        None if is_attach(manifest) && selection.range().is_some() => "is cut to a range of time".to_owned(),
        reason => reason?,
    };
    Some(format!("{} {reason}.", selection.profile.run_id()))
}

fn requests_of(selection: &Selection, work: &Work) -> Result<Vec<f64>> {
    let count_in = |iteration: &Selection| match work {
        Work::Count(count) => Ok(*count as f64),
        Work::Task(name) => match count_tasks(iteration, name) {
            0 => Err(Error::Request(format!(
                "{} has no task `{name}` in some of what is compared. Give a count as the work, or a name from \
                 `fathom report {0} hotspots --group-by task`",
                selection.profile.run_id()
            ))),
            count => Ok(count as f64),
        },
    };
    iterations(selection).iter().map(count_in).collect()
}

/// The work that a side was recorded with, if that says how much is in the selection.
fn stored_work(selection: &Selection) -> Option<Work> {
    let applies = |work: &&Work| match work {
        Work::Count(_) => selection.range().is_none(),
        Work::Task(name) => iterations(selection).iter().all(|iteration| count_tasks(iteration, name) > 0),
    };
    recorded_work(selection.profile.manifest()).filter(applies).cloned()
}

impl Basis {
    pub fn of(selections: &PerSide<Selection>, baseline: &Baseline) -> Result<Basis> {
        let unknown = selections.iter().find_map(why_unknown).or_else(|| cut_alike(selections));
        // Where nothing else says how much was done, a filter on a task makes each such task a request.
        let filtered_task = selections.new.filter.samples.task.clone().filter(|_| unknown.is_some()).map(Work::Task);
        let new = baseline.new_work.clone().or_else(|| stored_work(&selections.new));
        let base = match (&baseline.base_work, &baseline.new_work) {
            (Some(work), _) | (None, Some(work @ Work::Task(_))) => Some(work.clone()),
            (None, given) => stored_work(&selections.base).or_else(|| given.clone()),
        };
        let work = PerSide { base, new }.map(|work| work.clone().or_else(|| filtered_task.clone()));
        let requests_on = |side: Side, work| requests_of(&selections[side], work);
        let requests = match (&work.base, &work.new) {
            (Some(base), Some(new)) => {
                Some(PerSide { base: requests_on(Side::Base, base)?, new: requests_on(Side::New, new)? })
            }
            _ => None,
        };
        let unknown_work = unknown.filter(|_| requests.is_none()).map(|reason| format!("{reason} {HOW_TO_KNOW}"));
        Ok(Basis { is_normalised: baseline.is_normalised || unknown_work.is_some(), requests, unknown_work })
    }

    /// Whether the comparison rests on both sides having done the same work.
    pub fn needs_equal_work(&self) -> bool {
        self.requests.is_none() && self.unknown_work.is_none()
    }

    /// The requests of a mean iteration.
    pub fn mean_requests(&self) -> Option<PerSide<f64>> {
        Some(self.requests.as_ref()?.map(|counts| counts.iter().sum::<f64>() / counts.len().max(1) as f64))
    }

    /// For each iteration, what turns its values into those of as many requests as the base's mean iteration has.
    pub fn scales(&self) -> Option<PerSide<Vec<f64>>> {
        let common = self.mean_requests()?.base;
        Some(self.requests.as_ref()?.map(|counts| counts.iter().map(|count| common / count).collect()))
    }
}
