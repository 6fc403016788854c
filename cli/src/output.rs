//! Tables as text, CSV and JSON, and messages on standard error.

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::{Args, ValueEnum};
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{is_unprintable, printable};
use unicode_width::UnicodeWidthStr;

/// A longer cell overflows its column and does not widen it.
const MAX_COLUMN_WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Csv,
    Json,
}

#[derive(Clone, Copy, Debug, Args)]
pub struct Printing {
    /// How to print. CSV and JSON have exact numbers; JSON is an array of objects
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl Printing {
    /// `for_people` makes the text form, which may round and shorten.
    pub fn print(self, table: &Table, for_people: impl FnOnce() -> String) -> io::Result<()> {
        match self.format {
            Format::Text => print(&for_people()),
            Format::Csv => print(&table.csv()),
            Format::Json => print_json(&json(table)),
        }
    }
}

/// Names come from targets and from other people's files, so no control character gets through but line ends and tabs.
fn disarmed(text: &str) -> String {
    let piece = |piece: &str| {
        let content = piece.trim_end_matches(['\n', '\t']);
        printable(content).into_owned() + &piece[content.len()..]
    };
    text.split_inclusive(['\n', '\t']).map(piece).collect()
}

fn write_out(text: &str) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

pub fn print(text: &str) -> io::Result<()> {
    write_out(&disarmed(text))
}

/// For text that a program will read, which must get it unchanged. A terminal gets what [`print`] gives.
pub fn print_exact(text: &str) -> io::Result<()> {
    if io::stdout().is_terminal() { print(text) } else { write_out(text) }
}

/// serde_json escapes only the control characters below a space. This escapes the rest, which can only be in strings.
pub fn print_json(json: &str) -> io::Result<()> {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c != '\n' && is_unprintable(c) {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    write_out(&safe)
}

/// Standard error may be a terminal that has hung up, which must not end us before the run is saved.
pub fn tell(text: &str) {
    let _ = io::stderr().write_all(disarmed(text).as_bytes());
}

pub fn complain(level: &str, message: &str) {
    let stop = if message.ends_with(['.', '`']) { "" } else { "." };
    tell(&format!("fathom: {level}: {}{stop}\n", printable(message)));
}

fn json(table: &Table) -> String {
    // Two columns of one name would be one key.
    let keys = table.columns.iter().enumerate().map(|(index, name)| {
        match table.columns[..index].iter().filter(|earlier| *earlier == name).count() {
            0 => name.clone(),
            earlier => format!("{name}_{}", earlier + 1),
        }
    });
    let keys: Vec<String> = keys.collect();
    let object = |row: &Vec<Value>| {
        let fields = keys.iter().cloned().zip(row.iter().map(|value| serde_json::to_value(value).unwrap_or_default()));
        format!("\n  {}", serde_json::Value::Object(fields.collect()))
    };
    let rows: Vec<_> = table.rows.iter().map(object).collect();
    format!("[{}{}]\n", rows.join(","), if rows.is_empty() { "" } else { "\n" })
}

/// Aligned columns under their headings. A heading that begins with `>` is aligned to the right.
pub fn columns<S: AsRef<str>>(headings: &[S], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let titles = headings
        .iter()
        .map(|heading| heading.as_ref().strip_prefix('>').unwrap_or(heading.as_ref()).to_owned())
        .collect();
    let safe = |row: Vec<String>| row.iter().map(|cell| printable(cell).into_owned()).collect::<Vec<_>>();
    let mut lines: Vec<Vec<String>> = std::iter::once(titles).chain(rows).map(safe).collect();
    let width = |column: usize| {
        lines
            .iter()
            .filter_map(|line| line.get(column))
            .map(|cell| cell.width())
            .max()
            .unwrap_or(0)
            .min(MAX_COLUMN_WIDTH)
    };
    let widths: Vec<usize> = (0..headings.len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |cells: &Vec<String>| {
        let padded = cells.iter().zip(&widths).zip(headings).map(|((cell, width), heading)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if heading.as_ref().starts_with('>') { padding + cell } else { cell.clone() + &padding }
        });
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    lines.iter().map(line).collect()
}

/// A table's own values as aligned text.
pub fn plain(table: &Table) -> String {
    let heading = |(index, name): (usize, &String)| {
        if table.is_numeric(index) { format!(">{name}") } else { name.trim_start_matches('>').to_owned() }
    };
    let cell = |value: &Value| if *value == Value::Null { "NULL".to_owned() } else { value.text() };
    columns(
        &table.columns.iter().enumerate().map(heading).collect::<Vec<_>>(),
        table.rows.iter().map(|row| row.iter().map(cell).collect()),
    )
}

#[cfg(test)]
mod tests {
    use fathom_schemas::row;

    use super::*;

    #[test]
    fn text_lines_up_wide_characters_and_disarms_escapes() {
        let table = Table::new(&["name", "n"], [row!["漢字", 5], row!["\x1b", 1234]]);
        assert_eq!(plain(&table), "name       n\n------  ----\n漢字       5\n\\u{1b}  1234\n");
    }

    #[test]
    fn json_keeps_nulls_and_both_of_two_like_named_columns() {
        assert_eq!(
            json(&Table::new(&["a", "a"], [row![None::<i64>, f64::NAN]])),
            "[\n  {\"a\":null,\"a_2\":null}\n]\n"
        );
    }
}
