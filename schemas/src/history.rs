//! The History reply: a function's cost over many runs.

use serde::{Deserialize, Serialize};

use crate::api::RunFacts;
use crate::filter::FunctionName;
use crate::manifest::Event;
pub use crate::provenance::{MAX_LABELS, Provenance, RunLabel};

/// A function's self and total weight in one execution of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub own: i64,
    pub total: i64,
}

/// One run in a history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub id: String,
    pub run: RunFacts,
    pub cost: Cost,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// None if no run matches.
    pub event: Option<Event>,
    /// The function that the points are of, with its variant. None for the whole program, or if no run has it.
    pub function: Option<String>,
    /// Oldest first.
    pub points: Vec<Point>,
    /// The default events of the runs that have the labels.
    pub events: Vec<String>,
    /// The labels that would narrow the runs down, the most common first.
    pub labels: Vec<RunLabel>,
    /// The heaviest functions of the newest run.
    pub functions: Vec<(FunctionName, Cost)>,
    /// Why each run was left out: it could not be read, or it does not show the same work as the others.
    pub problems: Vec<String>,
}
