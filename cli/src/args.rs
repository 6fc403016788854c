//! Value parsers and usage errors that several commands share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use fathom_schemas::units::{SECOND_NS, parse_duration};

use crate::failure;

/// A parser for one of `all`, which `--help` then lists.
pub fn one_of<T: Copy + Default + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|&value| name(value)))
        .map(move |text| all.iter().copied().find(|&value| name(value) == text).unwrap_or_default())
}

/// Parses a duration into nanoseconds. A bare number is seconds.
pub fn parse_positive_duration(text: &str) -> Result<i64, String> {
    let duration_ns = parse_duration(text, SECOND_NS)?;
    if duration_ns > 0 { Ok(duration_ns) } else { Err("it must be longer than 0".to_owned()) }
}

/// Exits as clap does for flags that conflict.
pub fn exit_with_usage_error(message: &str) -> ! {
    let error = clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n"));
    failure::report_usage_error(&error);
    error.exit()
}
