//! Where a run came from: its labels and its commit.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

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
    /// The commit that was checked out where the command ran.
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
