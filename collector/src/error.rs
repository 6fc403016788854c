use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] fathom_store::Error),
    /// The request cannot be met here; `fix` says how it can.
    #[error("{cause}. {fix}")]
    Refused { cause: String, fix: String },
    #[error("cannot {action}: {cause}. Run `fathom doctor` to check this machine")]
    System { action: &'static str, cause: io::Error },
    /// The recorder's own message, passed on.
    #[error("{0}")]
    Recorder(String),
}

impl Error {
    pub(crate) fn refused(cause: impl Into<String>, fix: impl Into<String>) -> Error {
        Error::Refused { cause: cause.into(), fix: fix.into() }
    }

    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
        move |cause| Error::System { action, cause: cause.into() }
    }
}
