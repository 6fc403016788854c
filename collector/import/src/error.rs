//! The kinds of reason for refusing a file, each with its fix. A cause follows "cannot import FILE: ".

use std::fmt::Display;
use std::io;

use fathom_core::Error;

pub const SUPPORTED_FORMATS: &str = "Fathom imports perf.data, `perf script` text, folded stacks, pprof, speedscope, \
    .cpuprofile, Chrome traces, Firefox Profiler and its own bundles";

pub fn damaged(cause: impl Into<String>) -> Error {
    Error::refused(cause, "Write it again with the tool that made it")
}

/// The file ends too early. `place` is such as "at line 3".
pub fn truncated(place: impl Display) -> Error {
    Error::refused(format!("it is cut short {place}"), "Copy it again, once the tool that writes it has ended")
}

pub fn over_limit(limit: impl Display) -> Error {
    Error::refused(format!("it is beyond the limit of {limit}"), "Import a part of it, or record less")
}

pub fn unknown_format(cause: impl Into<String>) -> Error {
    Error::refused(cause, SUPPORTED_FORMATS)
}

/// The file is of a format that Fathom knows and does not read. `name` is such as "a DHAT profile".
pub fn unsupported_format(name: &str) -> Error {
    unknown_format(format!("it is {name}, which Fathom does not read"))
}

/// Explains a failed read. A reader that has passed a limit carries its own refusal inside `cause`.
pub fn unreadable(cause: io::Error) -> Error {
    let cause = match cause.downcast::<Error>() {
        Ok(refusal) => return refusal,
        Err(cause) => cause,
    };
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => truncated("in the middle of its gzip stream"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
            damaged(format!("its gzip stream is damaged ({cause})"))
        }
        _ => Error::refused(cause.to_string(), "Check the path, and the room in the results folder"),
    }
}
