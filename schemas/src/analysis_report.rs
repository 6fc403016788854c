//! An analysis's report: findings, metrics, charts and tables. The terminal and the browser show the same one.

use serde::{Deserialize, Serialize};

use crate::api::{CollectForm, Finding};
use crate::filter::TimeRange;
use crate::listings::Listing;
pub use crate::listings::Tone;
use crate::table::Value;
use crate::units::Unit;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnalysisReport {
    /// The findings about the run as a whole, as in its summary. They come first.
    pub run_findings: Vec<Finding>,
    pub findings: Vec<Finding>,
    /// What to run next, the best first.
    pub advice: Vec<Advice>,
    pub metrics: Vec<Metric>,
    pub bars: Vec<Bar>,
    pub curve: Option<Curve>,
    pub sections: Vec<Section>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    pub reason: String,
    pub form: CollectForm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub label: String,
    /// A metric is a part of the nearest one before it that has a smaller depth.
    pub depth: u8,
    pub unit: Unit,
    /// The error says why it was not measured.
    pub value: Result<f64, String>,
}

/// A stacked bar: a whole and its parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bar {
    pub title: String,
    pub unit: Unit,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub label: String,
    pub tone: Tone,
    pub value: f64,
    /// The labels and values of its own parts, if it is divided further.
    pub parts: Vec<(String, f64)>,
}

/// A stacked area chart over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub title: String,
    pub unit: Unit,
    pub span: TimeRange,
    /// Names and values, the lowest layer first. Each has the same number of evenly spaced values.
    pub layers: Vec<(String, Vec<f32>)>,
}

/// One table of a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    pub listing: Listing,
    /// The heaviest first. The error says why the table was not measured.
    pub rows: Result<Vec<ReportRow>, String>,
    /// How many more rows the table has.
    pub left_out: usize,
    /// A query that returns all its rows.
    pub sql: String,
    /// What the table may lack, and which of its figures are estimates.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportRow {
    /// One for each of the table's fields.
    pub cells: Vec<Value>,
    /// The query of a view that shows more of it.
    pub link: Option<String>,
}

/// How many rows of a table the browser shows, whichever column it is sorted by.
pub const SHOWN_ROWS: usize = 50;

impl AnalysisReport {
    /// All metrics, except the unmeasured parts of an unmeasured metric.
    pub fn shown_metrics(&self) -> impl Iterator<Item = &Metric> {
        let is_shown = |&(index, metric): &(usize, &Metric)| {
            let whole = self.metrics[..index].iter().rfind(|other| other.depth < metric.depth);
            metric.value.is_ok() || whole.is_none_or(|whole| whole.value.is_ok())
        };
        self.metrics.iter().enumerate().filter(is_shown).map(|(_, metric)| metric)
    }

    /// The distinct reasons for what was not measured, in the order of their first use.
    pub fn reasons(&self) -> Vec<&String> {
        let of_metrics = self.metrics.iter().filter_map(|metric| metric.value.as_ref().err());
        let of_sections = self.sections.iter().filter_map(|section| section.rows.as_ref().err());
        let mut reasons = Vec::new();
        for reason in of_metrics.chain(of_sections) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons
    }

    /// What stands in place of a value that was not measured. The number is that of its reason, from 1.
    pub fn unmeasured(&self, reason: &String) -> String {
        format!("not measured [{}]", self.reasons().iter().position(|known| *known == reason).unwrap_or(0) + 1)
    }

    pub fn text_of(&self, metric: &Metric) -> String {
        metric.value.as_ref().map_or_else(|reason| self.unmeasured(reason), |&value| metric.unit.text(value))
    }
}

impl ReportRow {
    /// The key that puts the shown rows of a table in their reading order. It is the same for all rows of most tables,
    /// which are read heaviest first.
    pub fn position_in(&self, listing: Listing) -> i64 {
        match (listing, self.cells.first()) {
            (Listing::Chain, Some(Value::Int(step))) => *step,
            _ => 0,
        }
    }
}

impl Section {
    /// The fields that people are shown: those with a heading, and a value in some row.
    pub fn shown_fields(&self) -> Vec<usize> {
        let has_value = |field: usize| self.rows.iter().flatten().any(|row| row.cells.get(field) != Some(&Value::Null));
        let fields = self.listing.fields().iter().enumerate();
        fields.filter(|(index, field)| !field.heading.is_empty() && has_value(*index)).map(|(index, _)| index).collect()
    }

    /// A cell as people read it. A file comes with its line, which is the next field.
    pub fn text(&self, row: &ReportRow, field: usize) -> String {
        let declared = &self.listing.fields()[field];
        let value = row.cells.get(field).unwrap_or(&Value::Null);
        match (declared.unit.zip(value.number()), value) {
            (Some((unit, number)), _) => unit.text(number),
            (_, Value::Text(file)) if declared.name == "file" => {
                let line = row.cells.get(field + 1).filter(|line| **line != Value::Null);
                crate::text::file_name(file).to_owned()
                    + &line.map_or(String::new(), |line| format!(":{}", line.text()))
            }
            _ => value.text(),
        }
    }
}
