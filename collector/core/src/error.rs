//! The error of every collector crate.

use std::io;

use fathom_schemas::daemon::Failure;

const RUN_DOCTOR: &str = "Run `fathom doctor` to check this machine";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] fathom_store::Error),
    /// The request cannot be met here; `fix` says how it can.
    #[error("{cause}. {fix}")]
    Refused { cause: String, fix: String },
    #[error("cannot {action}: {cause}. {RUN_DOCTOR}")]
    System { action: &'static str, cause: io::Error },
    /// A failure that another process has reported, or one that has no fix.
    #[error("{0}")]
    Failed(Failure),
}

impl Error {
    pub fn refused(cause: impl Into<String>, fix: impl Into<String>) -> Error {
        Error::Refused { cause: cause.into(), fix: fix.into() }
    }

    pub fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
        move |cause| Error::System { action, cause: cause.into() }
    }

    /// The same message, with its cause and its fix as separate fields.
    pub fn to_failure(&self) -> Failure {
        match self {
            Error::Store(error) => store_failure(error),
            Error::Refused { cause, fix } => Failure::new(cause, fix),
            Error::System { action, cause } => Failure::new(format!("cannot {action}: {cause}"), RUN_DOCTOR),
            Error::Failed(failure) => failure.clone(),
        }
    }
}

/// Separates cause and fix for the errors that keep a run from being written. Any other is one message.
pub fn store_failure(error: &fathom_store::Error) -> Failure {
    match error {
        fathom_store::Error::Write { path, cause } => {
            let fix = match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    "Free some space, or pass another folder with --results"
                }
                io::ErrorKind::FileTooLarge => "Raise the limit on file size (`ulimit -f`), or use --keep-last",
                _ => "Pass a folder that you can write to with --results, or set FATHOM_RESULTS",
            };
            Failure::new(format!("cannot write to {}: {cause}", path.display()), fix)
        }
        fathom_store::Error::ReadOnly(address) => Failure::new(
            format!("runs cannot be made or changed in {address}"),
            format!("Do that in a folder, and then `fathom push RUN {address}`"),
        ),
        other => Failure::without_fix(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_has_a_fix_and_reads_as_its_error_does() {
        let write = |kind: io::ErrorKind| fathom_store::Error::Write { path: "/a. b".into(), cause: kind.into() };
        let errors = [
            Error::refused("it is shut. Really", "Open it."),
            Error::system("start")(io::ErrorKind::NotFound),
            write(io::ErrorKind::StorageFull).into(),
            write(io::ErrorKind::FileTooLarge).into(),
            write(io::ErrorKind::PermissionDenied).into(),
            fathom_store::Error::ReadOnly("s3://runs".to_owned()).into(),
        ];
        for error in errors {
            let failure = error.to_failure();
            assert!(failure.fix.is_some(), "{error}");
            assert_eq!(failure.to_string(), error.to_string());
        }
    }
}
