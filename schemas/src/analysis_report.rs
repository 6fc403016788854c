//! What an analysis has to say: findings, metrics, pictures and tables. Reports and the browser show the same one.

use serde::{Deserialize, Serialize};

use crate::api::{CollectForm, Finding};
use crate::filter::TimeRange;
use crate::listings::Listing;
use crate::named::named_enums;
use crate::table::Value;
use crate::units::Unit;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnalysisReport {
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
    /// It is a part of the nearest one before it with less.
    pub depth: u8,
    pub unit: Unit,
    /// Or why it was not measured.
    pub value: Result<f64, String>,
}

named_enums! {
    /// The colour of a part of a bar.
    Tone {
        Grey = "grey" "",
        Green = "green" "",
        Blue = "blue" "",
        Orange = "orange" "",
        Red = "red" "",
        Purple = "purple" "",
        Olive = "olive" "",
    }
}

/// A whole, divided.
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
    /// It may be divided again.
    pub parts: Vec<(String, f64)>,
}

/// A level over time, as layers that lie on each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub title: String,
    pub unit: Unit,
    pub span: TimeRange,
    /// The lowest first. Each has the same number of evenly spaced values.
    pub layers: Vec<(String, Vec<f32>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    pub listing: Listing,
    /// The heaviest first; or why it was not measured.
    pub rows: Result<Vec<ReportRow>, String>,
    pub left_out: usize,
    /// A query that returns all its rows.
    pub sql: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportRow {
    /// By the listing's fields.
    pub cells: Vec<Value>,
    /// The query of a view that shows more of it.
    pub link: Option<String>,
}

/// How many rows of a table the browser shows, in any order.
pub const SHOWN_ROWS: usize = 50;

impl AnalysisReport {
    /// The parts of a metric that was not measured are left out, unless they were.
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
        let all = of_metrics.chain(self.sections.iter().filter_map(|section| section.rows.as_ref().err()));
        all.fold(Vec::new(), |mut reasons, reason| {
            reasons.extend((!reasons.contains(&reason)).then_some(reason));
            reasons
        })
    }

    /// What stands in place of a value that was not measured. The number is that of its reason, from 1.
    pub fn unmeasured(&self, reason: &String) -> String {
        format!("not measured [{}]", self.reasons().iter().position(|known| *known == reason).unwrap_or(0) + 1)
    }

    pub fn text_of(&self, metric: &Metric) -> String {
        metric.value.as_ref().map_or_else(|reason| self.unmeasured(reason), |&value| metric.unit.text(value))
    }

    /// Keeps each table's first rows, and those that would be first if it were sorted by any of its numbers.
    pub fn keep_rows(&mut self, most: usize) {
        for Section { listing, rows, left_out, .. } in &mut self.sections {
            let Ok(rows) = rows else { continue };
            let mut is_kept: Vec<bool> = (0..rows.len()).map(|place| place < most).collect();
            for (field, _) in listing.fields().iter().enumerate().filter(|(_, field)| field.unit.is_some()) {
                let number = |place: &usize| rows[*place].cells.get(field).and_then(Value::number).unwrap_or(0.0);
                let mut places: Vec<usize> = (0..rows.len()).collect();
                places.sort_by(|a, b| number(b).total_cmp(&number(a)));
                places.into_iter().take(most).for_each(|place| is_kept[place] = true);
            }
            *left_out += is_kept.iter().filter(|is_kept| !**is_kept).count();
            let mut is_kept = is_kept.into_iter();
            rows.retain(|_| is_kept.next().unwrap_or(false));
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
        let (declared, value) = (&self.listing.fields()[field], row.cells.get(field).unwrap_or(&Value::Null));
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
