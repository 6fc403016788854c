//! The errors of the backend, each with a message for the user.

pub(crate) mod datafusion;

use ::datafusion::error::DataFusionError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] fathom_store::Error),
    /// What was asked for is wrong, or beyond a limit. The message says what to ask instead.
    #[error("{0}")]
    Request(String),
    /// The run or the filter has nothing of what was asked for. The viewer says so calmly.
    #[error("{0}")]
    Empty(String),
    #[error("this link does not share that run, or the run has been deleted. Ask its owner for another link")]
    NotShared,
    /// `place` is the line and column in the query.
    #[error("{message}")]
    Sql { message: String, place: Option<(u32, u32)> },
    #[error(
        "Fathom met a fault of its own ({0}). Please report it with the file that `fathom doctor --bundle FILE` writes"
    )]
    Fault(String),
}

impl Error {
    pub(crate) fn request(message: &str) -> Error {
        Error::Request(message.to_owned())
    }

    /// An error that only a bug in Fathom can cause.
    pub(crate) fn fault(cause: impl ToString) -> Error {
        Error::Fault(cause.to_string())
    }
}

impl From<String> for Error {
    fn from(message: String) -> Error {
        Error::Request(message)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(cause: tokio::task::JoinError) -> Error {
        Error::Fault(cause.to_string())
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> DataFusionError {
        DataFusionError::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Error {
        datafusion::explain(&error)
    }
}
