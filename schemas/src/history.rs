//! The History reply: a function's cost over many runs.

use serde::{Deserialize, Serialize};

use crate::api::RunFacts;
use crate::filter::FunctionName;
use crate::manifest::Event;
pub use crate::provenance::{MAX_LABELS, Provenance, RunLabel};
use crate::units::{MILLIONTHS, Unit, percent, weight};
use crate::work::per_request_text;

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
    /// The whole program's weight.
    pub whole: i64,
    /// The requests of a mean iteration, if they were counted.
    pub requests: Option<f64>,
    /// Whether each such run does the same work, as a launch does and a timed attach does not.
    pub has_fixed_work: bool,
}

/// How the points of a history can be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    #[default]
    Amount,
    /// The amount of work is unknown, so a function is shown by its share of each run.
    Share,
    PerRequest,
}

impl Scale {
    /// A weight of a point on this scale. Shares and weights per request are counted in millionths.
    pub fn apply(self, weight: i64, point: &Point) -> i64 {
        let divisor = match self {
            Scale::Amount => return weight,
            Scale::Share => point.whole.max(1) as f64,
            Scale::PerRequest => point.requests.unwrap_or(1.0),
        };
        (weight as f64 * MILLIONTHS / divisor).round() as i64
    }

    /// Writes a value that `apply` has given.
    pub fn text(self, value: i64, unit: Unit) -> String {
        match self {
            Scale::Amount => weight(value, unit),
            Scale::Share => percent(value as f64 / MILLIONTHS),
            Scale::PerRequest => per_request_text(value as f64 / MILLIONTHS, unit),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// None if no run matches.
    pub event: Option<Event>,
    /// The function that the points are of, with its variant. None for the whole program, or if no run has it.
    pub function: Option<String>,
    /// Oldest first.
    pub points: Vec<Point>,
    pub scale: Scale,
    /// Says that the work of some points is unknown, and how to make it known.
    pub unknown_work: Option<String>,
    /// The default events of the runs that have the labels.
    pub events: Vec<String>,
    /// The labels that would narrow the runs down, the most common first.
    pub labels: Vec<RunLabel>,
    /// The heaviest functions of the newest run.
    pub functions: Vec<(FunctionName, Cost)>,
    /// Why each run was left out: it could not be read, or it does not show the same work as the others.
    pub problems: Vec<String>,
}

impl History {
    /// The cost of a point on the history's scale.
    pub fn scaled_cost(&self, index: usize) -> Cost {
        let point = &self.points[index];
        Cost { own: self.scale.apply(point.cost.own, point), total: self.scale.apply(point.cost.total, point) }
    }

    /// The scaled totals of the point before this one, and of this one. None if the two cannot be compared.
    pub fn step(&self, index: usize) -> Option<(i64, i64)> {
        let before = index.checked_sub(1)?;
        let is_same_work = self.points[before].has_fixed_work && self.points[index].has_fixed_work;
        let is_comparable = is_same_work || self.scale != Scale::Amount;
        is_comparable.then(|| (self.scaled_cost(before).total, self.scaled_cost(index).total))
    }
}
