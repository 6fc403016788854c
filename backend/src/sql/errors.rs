//! DataFusion's errors as one message with a place and a next step.

use datafusion::error::DataFusionError;

use crate::Error;

/// The parser ends its messages with `at Line: 1, Column: 8`.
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
    let plain = plain.lines().next().unwrap_or_default().trim_end_matches('.');
    let message = match root {
        DataFusionError::External(cause) => return Error::Request(cause.to_string()),
        DataFusionError::SQL(cause, _) => {
            let text = cause.to_string();
            let text = text.trim_start_matches("sql parser error: ");
            let (text, found) = split_place(text).map_or((text, None), |(text, place)| (text, Some(place)));
            place = found.or(place);
            format!("the query has a syntax error: {text}. Check it against PostgreSQL's syntax")
        }
        DataFusionError::ResourcesExhausted(_) => {
            "the query needs more memory than its limit. Narrow it, or use `fathom sql --memory`".to_owned()
        }
        _ if plain.contains("not supported:") || plain.starts_with("DDL") || plain.starts_with("DML") => {
            format!(
                "SQL here is read-only and cannot name files ({plain}). Use a SELECT, and --format csv to save its rows"
            )
        }
        DataFusionError::Plan(_) if plain.starts_with("table '") => {
            let names: Vec<_> = fathom_schemas::sql::tables().iter().map(|table| table.name).collect();
            format!("{}. The tables are {}", plain.replace("datafusion.public.", ""), names.join(", "))
        }
        _ => format!("{plain}. `describe TABLE` lists a table's columns"),
    };
    Error::Sql { message, place }
}
