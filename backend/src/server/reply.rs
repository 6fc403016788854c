//! Answers and errors as HTTP responses.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use fathom_schemas::api::{Bulk, Failure, FailureKind};
use fathom_schemas::rows::Row;

use crate::{Error, Result};

pub fn failure(status: StatusCode, message: String, place: Option<(u32, u32)>) -> Response {
    (status, Json(Failure { message, place, kind: FailureKind::Error })).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        use fathom_store::Error as Store;
        let (status, place) = match &self {
            Error::Sql { place, .. } => (StatusCode::BAD_REQUEST, *place),
            Error::Empty(message) => {
                let empty = Failure { message: message.clone(), place: None, kind: FailureKind::Empty };
                return (StatusCode::BAD_REQUEST, Json(empty)).into_response();
            }
            Error::Request(_) | Error::Store(Store::BadName { .. }) => (StatusCode::BAD_REQUEST, None),
            Error::Store(Store::UnknownRun { .. } | Store::NoRuns(_) | Store::UnknownShare(_)) => {
                (StatusCode::NOT_FOUND, None)
            }
            Error::NotShared => (StatusCode::FORBIDDEN, None),
            Error::Store(Store::Live(_) | Store::Busy(_) | Store::ReadOnly(_)) => (StatusCode::CONFLICT, None),
            Error::Store(Store::Origin(_)) => (StatusCode::BAD_GATEWAY, None),
            Error::Store(_) | Error::Fault(_) => (StatusCode::INTERNAL_SERVER_ERROR, None),
        };
        failure(status, self.to_string(), place)
    }
}

pub fn json(value: impl serde::Serialize) -> Result<Response> {
    Ok(Json(value).into_response())
}

pub fn bulk<R: Row>(bulk: Bulk<R>) -> Result<Response> {
    let body = bulk.encode().map_err(Error::Fault)?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response())
}
