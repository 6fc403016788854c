//! Prints tables as text, CSV and JSON. Control characters are escaped on the way.

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::{Args, ValueEnum};
use fathom_record::messages::escape_controls;
pub use fathom_record::messages::{print_error, print_note, print_stderr, print_warning};
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{is_unprintable, printable};
use unicode_width::UnicodeWidthStr;

/// The widest that a column of text gets. A longer cell overflows it.
const MAX_COLUMN_WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Csv,
    Json,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct OutputFlags {
    /// How to print. CSV and JSON have exact numbers; JSON is an array of objects
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl OutputFlags {
    /// Prints `table` in the chosen format. `to_text` makes the text form, which may round and shorten.
    pub fn print(self, table: &Table, to_text: impl FnOnce() -> String) -> io::Result<()> {
        match self.format {
            Format::Text => print(&to_text()),
            Format::Csv => print(&table.csv()),
            Format::Json => print_json(&json(table)),
        }
    }
}

fn write_out(text: &str) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    out.write_all(text.as_bytes())?;
    out.flush()
}

pub fn print(text: &str) -> io::Result<()> {
    write_out(&escape_controls(text))
}

/// Prints text unchanged, for a program to read. A terminal gets what [`print`] gives.
pub fn print_exact(text: &str) -> io::Result<()> {
    if io::stdout().is_terminal() { print(text) } else { write_out(text) }
}

/// Prints JSON, and escapes the control characters that serde_json does not: those above a space, which can only be in
/// strings.
pub fn print_json(json: &str) -> io::Result<()> {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_unprintable(character) {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    write_out(&safe)
}

/// Says that `--limit` has cut a table short, if it has.
pub fn print_rows_left_out(count: usize) {
    if count > 0 {
        print_stderr(&format!("{count} more rows; --limit 0 prints all.\n"));
    }
}

/// The table as an array of objects, one to a line.
fn json(table: &Table) -> String {
    if table.rows.is_empty() {
        return "[]\n".to_owned();
    }
    let keys = unique_keys(&table.columns);
    let mut objects = Vec::new();
    for row in &table.rows {
        let values = row.iter().map(|value| serde_json::to_value(value).unwrap_or_default());
        let object = serde_json::Value::Object(keys.iter().cloned().zip(values).collect());
        objects.push(format!("  {object}"));
    }
    format!("[\n{}\n]\n", objects.join(",\n"))
}

/// Numbers the columns that repeat a name, as `a`, `a_2`, so that none is lost in a JSON object.
fn unique_keys(columns: &[String]) -> Vec<String> {
    let mut keys = Vec::new();
    for (index, name) in columns.iter().enumerate() {
        let repeats = columns[..index].iter().filter(|earlier| *earlier == name).count();
        keys.push(if repeats == 0 { name.clone() } else { format!("{name}_{}", repeats + 1) });
    }
    keys
}

/// Aligned columns under their headings. A heading that begins with `>` is aligned to the right.
pub fn columns<S: AsRef<str>>(headings: &[S], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headings: Vec<&str> = headings.iter().map(AsRef::as_ref).collect();
    let titles = headings.iter().map(|heading| heading.strip_prefix('>').unwrap_or(heading));
    let mut lines: Vec<Vec<String>> = vec![titles.map(|title| printable(title).into_owned()).collect()];
    for row in rows {
        lines.push(row.iter().map(|cell| printable(cell).into_owned()).collect());
    }

    let mut widths = vec![0; headings.len()];
    for line in &lines {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.width().min(MAX_COLUMN_WIDTH).max(*width);
        }
    }
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    lines.insert(1, rule);

    let mut text = String::new();
    for line in &lines {
        let mut padded = Vec::new();
        for ((cell, width), heading) in line.iter().zip(&widths).zip(&headings) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            padded.push(if heading.starts_with('>') { padding + cell } else { cell.clone() + &padding });
        }
        text.push_str(padded.join("  ").trim_end());
        text.push('\n');
    }
    text
}

/// A table's exact values as aligned text, with numbers to the right.
pub fn plain(table: &Table) -> String {
    let mut headings = Vec::new();
    for (index, name) in table.columns.iter().enumerate() {
        headings.push(if table.is_numeric(index) {
            format!(">{name}")
        } else {
            name.trim_start_matches('>').to_owned()
        });
    }
    let cell = |value: &Value| if *value == Value::Null { "NULL".to_owned() } else { value.text() };
    columns(&headings, table.rows.iter().map(|row| row.iter().map(cell).collect()))
}

#[cfg(test)]
mod tests {
    use fathom_schemas::row;

    use super::*;

    #[test]
    fn text_lines_up_wide_characters_and_escapes_control_characters() {
        let table = Table::new(&["name", "n"], [row!["漢字", 5], row!["\x1b", 1234]]);
        assert_eq!(plain(&table), "name       n\n------  ----\n漢字       5\n\\u{1b}  1234\n");
    }

    #[test]
    fn json_keeps_nulls_and_numbers_duplicate_column_names() {
        assert_eq!(
            json(&Table::new(&["a", "a"], [row![None::<i64>, f64::NAN]])),
            "[\n  {\"a\":null,\"a_2\":null}\n]\n"
        );
    }
}
