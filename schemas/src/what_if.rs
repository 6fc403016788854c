//! The changes that a what-if asks about, and the elapsed times that are predicted for them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::label::Label;
use crate::sync_object::SyncObject;
use crate::units::{percent, share};

pub const FACTORS: RangeInclusive<f64> = 0.1..=1e6;
/// Functions are ranked by what they gain at this factor.
pub const RANKED_FACTOR: f64 = 2.0;
pub const MAX_CHANGES: usize = 64;

/// A function that runs `factor` times as fast, with all that it calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Speedup {
    pub function: String,
    pub factor: f64,
}

// A factor is never NaN.
impl Eq for Speedup {}

impl fmt::Display for Speedup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.function, self.factor)
    }
}

pub fn parse_factor(text: &str) -> Result<f64, String> {
    let factor = text.trim().parse().ok().filter(|factor| FACTORS.contains(factor));
    factor.ok_or_else(|| format!("`{text}` is not a factor from {} to {}", FACTORS.start(), FACTORS.end()))
}

impl FromStr for Speedup {
    type Err = String;

    fn from_str(text: &str) -> Result<Speedup, String> {
        let parts = text.rsplit_once('=').filter(|(function, _)| !function.is_empty());
        let (function, factor) = parts.ok_or("write it as FUNCTION=FACTOR, such as parse=2")?;
        Ok(Speedup { function: function.to_owned(), factor: parse_factor(factor)? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub faster: Vec<Speedup>,
    /// The locks that nobody waits for, each as `NAME` or `KIND:NAME`.
    pub removed_locks: Vec<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.faster.is_empty() && self.removed_locks.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// In a ranking, the function whose speed is doubled or else the lock that is removed.
    pub function: Option<Label>,
    pub lock: Option<SyncObject>,
    /// The CPU time of the changed functions with their callees. None if only locks are changed.
    pub cpu_ns: Option<i64>,
    pub predicted_ns: i64,
    /// Where the recording allows other readings, the times that those give. Otherwise both are `predicted_ns`.
    pub min_ns: i64,
    pub max_ns: i64,
    pub notes: Vec<String>,
}

/// The prediction for some changes, or without any a ranking of single ones by their gain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WhatIf {
    pub elapsed_ns: i64,
    pub cpu_ns: i64,
    pub predictions: Vec<Prediction>,
    /// What makes every prediction of this run less certain.
    pub notes: Vec<String>,
}

impl WhatIf {
    /// The share of the elapsed time that a run of `predicted_ns` saves.
    pub fn gain(&self, predicted_ns: i64) -> f64 {
        share(self.elapsed_ns - predicted_ns, self.elapsed_ns)
    }

    /// A gain to the tenth of a percent, as less is noise.
    pub fn gain_text(&self, predicted_ns: i64) -> String {
        percent((self.gain(predicted_ns) * 1000.0).round() / 1000.0 + 0.0)
    }

    /// Such as `12.0% to 30.5%`. None if the prediction has no other reading.
    pub fn gain_range_text(&self, prediction: &Prediction) -> Option<String> {
        let Prediction { min_ns, max_ns, .. } = *prediction;
        (min_ns < max_ns).then(|| format!("{} to {}", self.gain_text(max_ns), self.gain_text(min_ns)))
    }

    /// Such as `16.7% less`.
    pub fn difference_text(&self, predicted_ns: i64) -> String {
        match self.gain(predicted_ns) {
            ..=-0.0005 => format!("{} more", self.gain_text(2 * self.elapsed_ns - predicted_ns)),
            0.0005.. => format!("{} less", self.gain_text(predicted_ns)),
            _ => "no gain".to_owned(),
        }
    }

    /// A prediction's own notes and the run's, as one text. None if there are none.
    pub fn notes_text(&self, prediction: &Prediction) -> Option<String> {
        let notes = [&prediction.notes[..], &self.notes].concat();
        (!notes.is_empty()).then(|| notes.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speedup_ends_with_its_factor() {
        assert_eq!("operator==1.5".parse(), Ok(Speedup { function: "operator=".to_owned(), factor: 1.5 }));
        for wrong in ["parse", "=2", "parse=", "parse=0", "parse=-2", "parse=NaN", "parse=inf", "parse=2x"] {
            assert!(wrong.parse::<Speedup>().is_err(), "{wrong}");
        }
    }
}
