//! Value parsers and usage errors that several commands share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
pub use fathom_record::args::{exit_with_usage_error, parse_positive_duration};

/// A parser for one of `all`, which `--help` then lists.
pub fn one_of<T: Copy + Default + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|&value| name(value)))
        .map(move |text| all.iter().copied().find(|&value| name(value) == text).unwrap_or_default())
}
