//! Reports this command's error to a parent `fathom`, which asks for that with `--failure-file PATH`.
//!
//! clap does not parse the flag, as it must also work when clap rejects the other arguments.

use std::ffi::OsString;
use std::path::PathBuf;

use fathom_schemas::daemon::Failure;
use fathom_session::subprocess::{FAILURE_FILE_FLAG, write_failure};

use crate::messages::with_full_stop;

fn failure_file() -> Option<PathBuf> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != FAILURE_FILE_FLAG {
        return None;
    }
    arguments.next().map(PathBuf::from)
}

/// This process's arguments, without the flag and its path.
pub fn other_arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if failure_file().is_some() {
        arguments.drain(1..3);
    }
    arguments
}

pub fn report_error(error: &anyhow::Error) {
    let mut failure = to_failure(error);
    let last_sentence = failure.fix.as_mut().unwrap_or(&mut failure.cause);
    *last_sentence = with_full_stop(last_sentence);
    report(&failure);
}

pub fn report_usage_error(error: &clap::Error) {
    // clap gives its message only as rendered text: a labelled line, and then tips and the usage.
    let rendered = error.render().to_string();
    let first_line = rendered.lines().next().unwrap_or_default();
    report(&Failure::without_fix(first_line.trim_start_matches("error: ")));
}

fn report(failure: &Failure) {
    if let Some(path) = failure_file() {
        // The error is printed too, and the parent falls back on that.
        let _ = write_failure(&path, failure);
    }
}

pub fn to_failure(error: &anyhow::Error) -> Failure {
    // Only the outermost error is looked at, so that no context is lost.
    let outermost: &(dyn std::error::Error + 'static) = error.as_ref();
    if let Some(error) = outermost.downcast_ref::<fathom_core::Error>() {
        return error.to_failure();
    }
    if let Some(error) = outermost.downcast_ref::<fathom_store::Error>() {
        return fathom_core::store_failure(error);
    }
    Failure::without_fix(format!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_of_two_sentences_stays_whole() {
        let refusal = fathom_core::Error::Refused { cause: "no file `a. b`".into(), fix: "Make it.".into() };
        assert_eq!(to_failure(&refusal.into()), Failure::new("no file `a. b`", "Make it."));
    }
}
