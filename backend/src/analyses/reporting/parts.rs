//! Constructors for the metrics, bars and findings of a report, and access to its rows by field name.

use fathom_schemas::analysis_report::{Metric, Part, ReportRow, Section, Tone};
use fathom_schemas::api::Finding;
use fathom_schemas::listings::Listing;
use fathom_schemas::table::Value;
use fathom_schemas::text::{file_name, shorten_function};
use fathom_schemas::units::Unit;

const NAME_CHARS: usize = 70;

/// A value, or why it was not measured.
pub type Measured<T> = Result<T, String>;

/// A line of a report's metrics. `depth` is how far it is indented under the metrics before it.
pub fn metric(depth: u8, name: &str, label: &str, unit: Unit, value: Measured<f64>) -> Metric {
    Metric { name: name.to_owned(), label: label.to_owned(), depth, unit, value }
}

pub fn bar_part(label: &str, tone: Tone, value: f64) -> Part {
    Part { label: label.to_owned(), tone, value, parts: Vec::new() }
}

pub fn finding(code: &str, text: impl Into<String>) -> Finding {
    Finding { code: code.to_owned(), text: text.into(), ..Finding::default() }
}

pub fn linked_finding(code: &str, text: impl Into<String>, link_text: &str, link: String) -> Finding {
    Finding { link_text: link_text.to_owned(), link, ..finding(code, text) }
}

/// A function with its place, such as `parse (lexer.c:12)`.
pub fn describe_line(function: &str, file: Option<&str>, line: Option<i64>) -> String {
    let function = shorten_function(function, NAME_CHARS);
    match file.zip(line) {
        Some((file, line)) => format!("{function} ({}:{line})", file_name(file)),
        None => function,
    }
}

/// A row of a section, read by the names of its fields.
#[derive(Clone, Copy)]
pub struct NamedRow<'a> {
    listing: Listing,
    row: &'a ReportRow,
}

/// A section's rows. One that was not measured has none.
pub fn rows_of(section: &Section) -> impl Iterator<Item = NamedRow<'_>> + Clone {
    section.rows.iter().flatten().map(|row| NamedRow { listing: section.listing, row })
}

pub fn sum_of(section: &Section, field: &str) -> f64 {
    // `Iterator::sum` gives -0 for no rows.
    rows_of(section).fold(0.0, |sum, row| sum + row.number(field))
}

impl<'a> NamedRow<'a> {
    fn cell(self, name: &str) -> Option<&'a Value> {
        self.row.cells.get(self.listing.fields().iter().position(|field| field.name == name)?)
    }

    /// The number in the named field, or 0 for null.
    pub fn number(self, name: &str) -> f64 {
        self.cell(name).and_then(Value::number).unwrap_or(0.0)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        if let Value::Text(text) = self.cell(name)? { Some(text) } else { None }
    }

    /// Its function, with its file and line if it has them.
    pub fn place(self) -> String {
        let line = Some(self.number("line") as i64).filter(|&line| line > 0);
        describe_line(self.text("function").unwrap_or_default(), self.text("file"), line)
    }

    /// A finding with the row's link, if it has one.
    pub fn finding(self, code: &str, text: String, link_text: &str) -> Finding {
        match &self.row.link {
            Some(link) => linked_finding(code, text, link_text, link.clone()),
            None => finding(code, text),
        }
    }
}
