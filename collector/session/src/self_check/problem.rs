//! Why an analysis is not ready on an engine, and what the user can do about it.

use fathom_core::Error;
use fathom_schemas::api::Readiness;
use fathom_schemas::daemon::Failure;
use serde::{Deserialize, Serialize};

/// The fix for a problem that nothing on the machine explains.
pub const REPORT_IT: &str = "Please report it with the file that `fathom doctor --bundle FILE` writes.";

#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub status: Readiness,
    pub cause: String,
    pub fix: String,
}

impl Problem {
    pub fn limited(cause: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem { status: Readiness::Limited, cause: cause.into(), fix: fix.into() }
    }

    pub fn unavailable(cause: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem { status: Readiness::Unavailable, cause: cause.into(), fix: fix.into() }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Problem {
        Problem::unavailable(failure.cause, failure.fix.unwrap_or_else(|| REPORT_IT.to_owned()))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        error.to_failure().into()
    }
}

impl From<fathom_store::Error> for Problem {
    fn from(error: fathom_store::Error) -> Problem {
        Error::from(error).into()
    }
}
