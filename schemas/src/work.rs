//! How much work a run covers. Totals can be compared only if that is known, or is the same on both sides.
//!
//! A *load* is a command that gives an attached target its work, such as a benchmark's client. It is not recorded.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::{Unit, count};

const MAX_TASK_CHARS: usize = 256;

/// What `--work` takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// The requests, or other pieces of work, of one iteration.
    Count(u64),
    /// Each ITT task of this name is one piece of work.
    Task(String),
}

impl FromStr for Work {
    type Err = String;

    fn from_str(text: &str) -> Result<Work, String> {
        let text = text.trim();
        let is_number = text.chars().all(|c| c.is_ascii_digit() || "+-.,_".contains(c));
        if !is_number && text.chars().count() <= MAX_TASK_CHARS {
            return Ok(Work::Task(text.to_owned()));
        }
        match text.parse() {
            Ok(count @ 1..) => Ok(Work::Count(count)),
            _ => Err("give a whole number of requests from 1, such as 300, or the name of a task".to_owned()),
        }
    }
}

impl Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Work::Count(count) => write!(f, "{count}"),
            Work::Task(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub command: String,
    /// Its working directory.
    pub folder: String,
}

/// One execution of a load that ran to its own end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadEnd {
    /// As a shell would give it.
    pub exit_code: i32,
    pub elapsed_ns: i64,
}

/// The cost of one request in a run's summary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestCost {
    /// The requests of all iterations that count.
    pub requests: u64,
    /// The mean weight of one, in the summary's unit.
    pub weight: f64,
}

/// The weight of one request, which is often a fraction or a few microseconds.
pub fn per_request_text(weight: f64, unit: Unit) -> String {
    match unit {
        Unit::Count if weight.abs() < 100.0 => format!("{weight:.2}"),
        Unit::Time if (1e7..1e9).contains(&weight.abs()) => format!("{:.1} ms", weight / 1e6),
        _ => unit.text(weight),
    }
}

impl RequestCost {
    pub fn text(&self, unit: Unit) -> String {
        format!("{} ({} requests)", per_request_text(self.weight, unit), count(self.requests as i64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_a_positive_count_or_a_name() {
        assert_eq!(["300", "GET /"].map(str::parse), [Ok(Work::Count(300)), Ok(Work::Task("GET /".into()))]);
        for wrong in ["", "0", "-3", "1.5", "1,000", "99999999999999999999999"] {
            assert!(wrong.parse::<Work>().is_err(), "{wrong}");
        }
    }
}
