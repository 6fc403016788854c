//! What ties a run to a build, and a function's cost over many runs.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::api::RunFacts;
use crate::filter::FunctionName;
use crate::manifest::Event;

pub const MAX_LABELS: usize = 32;
const MAX_KEY_CHARS: usize = 64;
const MAX_VALUE_CHARS: usize = 256;

/// One `--label KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunLabel {
    pub key: String,
    pub value: String,
}

impl FromStr for RunLabel {
    type Err = String;

    fn from_str(text: &str) -> Result<RunLabel, String> {
        let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as branch=main")?;
        let is_plain = |c: char| c.is_alphanumeric() || "_-./".contains(c);
        if key.is_empty() || key.chars().count() > MAX_KEY_CHARS || !key.chars().all(is_plain) {
            return Err(format!("a key has 1 to {MAX_KEY_CHARS} letters, digits and signs of `_-./`"));
        }
        if value.chars().count() > MAX_VALUE_CHARS || value.contains(char::is_control) {
            return Err(format!("a value has at most {MAX_VALUE_CHARS} characters, and no control character"));
        }
        Ok(RunLabel { key: key.to_owned(), value: value.to_owned() })
    }
}

impl Display for RunLabel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub labels: BTreeMap<String, String>,
    /// The one that was checked out where the command ran.
    pub git_commit: Option<String>,
}

impl Provenance {
    pub fn has_all(&self, wanted: &[RunLabel]) -> bool {
        wanted.iter().all(|label| self.labels.get(&label.key) == Some(&label.value))
    }

    pub fn labels(&self) -> impl Iterator<Item = RunLabel> {
        self.labels.iter().map(|(key, value)| RunLabel { key: key.clone(), value: value.clone() })
    }

    pub fn labels_text(&self) -> String {
        self.labels().map(|label| label.to_string()).collect::<Vec<_>>().join(" ")
    }

    pub fn short_commit(&self) -> Option<String> {
        self.git_commit.as_ref().map(|hash| hash.chars().take(8).collect())
    }
}

/// A weight in one execution of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub own: i64,
    pub total: i64,
}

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
    /// Those that would narrow the runs down, the most common first.
    pub labels: Vec<RunLabel>,
    /// The newest run's heaviest.
    pub functions: Vec<(FunctionName, Cost)>,
    /// Why each run was left out: it could not be read, or it does not show the same work as the others.
    pub problems: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_split_at_its_first_equals_sign_and_has_limits() {
        assert_eq!("flags=-O2 -DN=1".parse(), Ok(RunLabel { key: "flags".into(), value: "-O2 -DN=1".into() }));
        for wrong in ["main", "=main", "a b=c", "a=\u{1b}", &format!("a={}", "x".repeat(257))] {
            assert!(wrong.parse::<RunLabel>().is_err(), "{wrong}");
        }
    }
}
