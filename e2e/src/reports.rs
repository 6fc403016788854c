//! Reads a run's metrics, tables and findings through `fathom report`.

use serde_json::Value;

use crate::assert_sampled;
use crate::bench::Bench;

impl Bench {
    /// A metric of the last run, or why it was not measured.
    #[track_caller]
    pub fn metric(&self, name: &str) -> Result<f64, String> {
        let rows = self.json(&["report", "last", "metrics"]);
        let row = rows.as_array().unwrap().iter().find(|row| row["name"] == name);
        let row = row.unwrap_or_else(|| panic!("there is no `{name}` in {rows:#}"));
        row["value"].as_f64().ok_or_else(|| row["reason"].as_str().unwrap().to_owned())
    }

    /// The first row of a view of the last run that has `value` in `column`.
    #[track_caller]
    pub fn row_of(&self, view: &str, column: &str, value: &str) -> Value {
        let rows = self.json(&["report", "last", view]);
        let row = rows.as_array().unwrap().iter().find(|row| row[column] == value);
        row.unwrap_or_else(|| panic!("no {column} is `{value}` in {rows:#}")).clone()
    }

    /// The code and text of the last run's first finding. Both are empty if it has none.
    #[track_caller]
    pub fn first_finding(&self) -> (String, String) {
        let rows = self.json(&["report", "last"]);
        let first = rows.as_array().unwrap().iter().find(|row| row["section"] == "finding").unwrap_or(&Value::Null);
        let text = |key: &str| first[key].as_str().unwrap_or_default().to_owned();
        (text("name"), text("value"))
    }

    /// The code and the text of each finding in the last run's summary, in their order.
    #[track_caller]
    pub fn findings(&self) -> Vec<(String, String)> {
        let rows = self.json(&["report", "last"]);
        let text = |row: &Value, column: &str| row[column].as_str().unwrap().to_owned();
        let kept = rows.as_array().unwrap().iter().filter(|row| row["section"] == "finding");
        kept.map(|row| (text(row, "name"), text(row, "value"))).collect()
    }

    /// The names in one section of the last run's summary, such as the codes of `finding`.
    #[track_caller]
    pub fn summary_names(&self, section: &str) -> Vec<String> {
        let rows = self.json(&["report", "last"]);
        let kept = rows.as_array().unwrap().iter().filter(|row| row["section"] == section);
        kept.map(|row| row["name"].as_str().unwrap().to_owned()).collect()
    }
}

/// Asserts that a number has a relative error of at most `tolerance`.
#[track_caller]
pub fn assert_near(found: impl Into<Value>, truth: f64, tolerance: f64) {
    let found = found.into();
    assert_sampled!(
        found.as_f64().is_some_and(|found| (found / truth - 1.0).abs() <= tolerance),
        "{found} is not near {truth}"
    );
}
