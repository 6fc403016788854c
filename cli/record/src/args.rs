//! Parses a command line, and reports what is wrong with one.

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use fathom_schemas::text::is_unprintable;
use fathom_schemas::units::{SECOND_NS, parse_duration};

use crate::failure;
use crate::messages::print_stderr;

/// Exits on a usage error, with clap's message. `launch` is how a command that launches a program begins, if this is one.
pub fn parse_or_exit<T: Parser>(launch: Option<&str>) -> T {
    let arguments = failure::other_arguments();
    let mut error = match T::try_parse_from(&arguments) {
        Ok(parsed) => return parsed,
        Err(error) => error,
    };
    if let Some(launch) = launch {
        suggest_separator(&mut error, launch);
    }
    failure::report_usage_error(&error);
    // clap would quote the wrong argument as it is, with any terminal escapes.
    if error.use_stderr() && arguments.iter().any(|word| word.to_string_lossy().contains(is_unprintable)) {
        print_stderr(&error.render().to_string());
        std::process::exit(error.exit_code());
    }
    error.exit()
}

/// Adds a tip to put `--` before an unknown argument that is no flag: it is most likely the program.
fn suggest_separator(error: &mut clap::Error, launch: &str) {
    let Some(word) = error.get(ContextKind::InvalidArg).map(ToString::to_string) else { return };
    if error.kind() == ErrorKind::UnknownArgument && !word.starts_with('-') {
        let tip = format!("put `--` before the program, as in `{launch} -- {word}`");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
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
