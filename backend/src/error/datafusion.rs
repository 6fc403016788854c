//! DataFusion's errors as one message with a place and a next step.

use datafusion::error::DataFusionError;
use fathom_schemas::text::clip;
use fathom_store::Error::UnknownRun;

use super::Error;

const MAX_CAUSE_CHARS: usize = 2000;
pub const OUT_OF_MEMORY: &str = "the query needs more memory than its limit. Narrow it, or use `fathom sql --memory`";

/// SQL functions that are turned off. Each builds a value of any size in one call, which the memory limit cannot see.
pub const UNBOUNDED_FUNCTIONS: [&str; 7] =
    ["repeat", "lpad", "rpad", "range", "generate_series", "array_repeat", "array_resize"];

/// Splits off the line and column. The parser ends its messages with `at Line: 1, Column: 8`.
fn split_place(message: &str) -> Option<(&str, (u32, u32))> {
    let (message, place) = message.rsplit_once(" at Line: ")?;
    let (line, column) = place.split_once(", Column: ")?;
    Some((message, (line.parse().ok()?, column.parse().ok()?)))
}

pub fn explain(error: &DataFusionError) -> Error {
    let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
    let mut place = span.map(|span| (span.start.line as u32, span.start.column as u32)).filter(|(line, _)| *line > 0);
    let root = error.find_root();
    let plain = root.message();
    // The message may quote the whole query.
    let plain = clip(plain.lines().next().unwrap_or_default().trim_end_matches('.'), MAX_CAUSE_CHARS);
    let message = match root {
        DataFusionError::External(cause) => {
            return match cause.downcast_ref() {
                // A run that is removed during a scan is as missing as one that was removed before.
                Some(Error::Store(UnknownRun { name, results })) => {
                    UnknownRun { name: name.clone(), results: results.clone() }.into()
                }
                _ => Error::Request(cause.to_string()),
            };
        }
        DataFusionError::SQL(cause, _) => {
            let text = cause.to_string();
            let mut text = text.trim_start_matches("sql parser error: ");
            if text.contains("recursion limit") {
                return Error::Sql {
                    message: "the query nests too deeply. Name its parts in a WITH".to_owned(),
                    place,
                };
            }
            if let Some((without_place, line_and_column)) = split_place(text) {
                text = without_place;
                place = Some(line_and_column);
            }
            format!("the query has a syntax error: {text}. Check it against PostgreSQL's syntax")
        }
        DataFusionError::ResourcesExhausted(_) => OUT_OF_MEMORY.to_owned(),
        _ if plain.contains("not supported:") || plain.starts_with("DDL") || plain.starts_with("DML") => {
            format!(
                "SQL here is read-only and cannot name files ({plain}). Use a SELECT, and --format csv to save its rows"
            )
        }
        DataFusionError::Plan(_) if plain.starts_with("table '") => {
            let names: Vec<_> = fathom_schemas::sql::tables().iter().map(|table| table.name).collect();
            format!("{}. The tables are {}", plain.replace("datafusion.public.", ""), names.join(", "))
        }
        _ if plain.starts_with("No SQL statements") => "the query is empty. Try `select * from runs`".to_owned(),
        _ if plain.contains("single SQL statement") => "there are several statements. Send one at a time".to_owned(),
        _ if plain.starts_with("Invalid function") => {
            match UNBOUNDED_FUNCTIONS.iter().find(|name| plain.contains(&format!("'{name}'"))) {
                Some(name) => {
                    format!("`{name}` is turned off here, as it can build a value of any size. Do without it")
                }
                None => format!("{plain}. `show functions` lists them"),
            }
        }
        DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => {
            format!("{plain}. `describe TABLE` lists a table's columns")
        }
        _ if plain.contains("Divide by zero") => "the query divides by zero. Divide by `nullif(x, 0)`".to_owned(),
        _ => format!("the query failed: {plain}. Check the values and types that it uses"),
    };
    Error::Sql { message, place }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_goes_during_a_scan_is_still_an_unknown_run() {
        let gone = Error::Store(UnknownRun { name: "r000hs".into(), results: "results".into() });
        let through_a_plan = DataFusionError::from(gone).context("scanning");
        assert!(matches!(explain(&through_a_plan), Error::Store(UnknownRun { .. })));
    }
}
