//! The only caller of the server. Paths are relative, so the app works under any prefix.

use std::sync::Arc;

use fathom_schemas::api::{Bulk, Failure};
use fathom_schemas::rows::Row;
use fathom_schemas::view::Query;
use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::{JsCast, JsValue};
use wasm_bindgen_futures::JsFuture;
use web_sys::{AbortController, AbortSignal, Headers, RequestInit, Response};

use crate::access;

pub type Outcome<T> = Result<T, Failure>;

pub fn failure(message: impl ToString) -> Failure {
    Failure { message: message.to_string(), place: None }
}

pub fn url(route: &str, query: Query) -> String {
    format!("api/{route}?{}", access::signed(query))
}

pub fn of_run(route: &str, run: &str) -> String {
    url(route, Query::default().with("run", [run]))
}

pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    serde_json::from_slice(bytes).map_err(unreadable)
}

pub fn bulk<R: Row>(bytes: &[u8]) -> Outcome<Bulk<R>> {
    Bulk::decode(bytes).map_err(unreadable)
}

fn unreadable(cause: impl std::fmt::Display) -> Failure {
    failure(format!("The server's answer cannot be read ({cause}). Reload the page"))
}

/// A body is JSON text, or a file.
async fn request(method: &str, url: &str, body: Option<JsValue>, signal: Option<&AbortSignal>) -> Outcome<Vec<u8>> {
    if let Some(answer) = access::answer(url) {
        return answer.map_err(failure);
    }
    let exchange = async {
        let options = RequestInit::new();
        options.set_method(method);
        options.set_signal(signal);
        if let Some(body) = body {
            let headers = Headers::new()?;
            headers
                .set("content-type", if body.is_string() { "application/json" } else { "application/octet-stream" })?;
            options.set_headers(&headers);
            options.set_body(&body);
        }
        let response: Response = JsFuture::from(window().fetch_with_str_and_init(url, &options)).await?.dyn_into()?;
        Ok::<_, JsValue>((
            response.status(),
            js_sys::Uint8Array::new(&JsFuture::from(response.array_buffer()?).await?).to_vec(),
        ))
    };
    match exchange.await {
        Ok((200, bytes)) => Ok(bytes),
        // The HTTP library sends this one by itself, without a message.
        Ok((414, _)) => Err(failure("The query or filter is too long for a link, whose limit is 64 KiB. Shorten it")),
        Ok((status, bytes)) => {
            Err(json(&bytes)
                .unwrap_or_else(|_| failure(format!("The server refused the request with status {status}"))))
        }
        Err(_) => Err(failure("The server does not answer. Check that `fathom serve` is still running")),
    }
}

pub async fn get(url: &str) -> Outcome<Vec<u8>> {
    request("GET", url, None, None).await
}

pub async fn send<T: DeserializeOwned>(method: &str, url: &str, body: &impl Serialize) -> Outcome<T> {
    json(&request(method, url, Some(serde_json::to_string(body).map_err(failure)?.into()), None).await?)
}

pub async fn upload<T: DeserializeOwned>(url: &str, file: web_sys::File) -> Outcome<T> {
    json(&request("POST", url, Some(file.into()), None).await?)
}

/// Counts up whenever a live run has more to show.
#[derive(Clone, Copy)]
pub struct Revision(pub RwSignal<u32>);

/// The latest answer to a request that changes with the view. The old answer stays until the new one is there.
pub struct Remote<T: 'static> {
    pub value: RwSignal<Option<Arc<T>>>,
    pub failure: RwSignal<Option<Failure>>,
    pub is_loading: RwSignal<bool>,
    /// The request under way. A reply counts only while its own controller is still here and not aborted.
    flight: StoredValue<Option<AbortController>, LocalStorage>,
    attempts: RwSignal<u32>,
}

impl<T> Clone for Remote<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Remote<T> {}

impl<T: Send + Sync + 'static> Remote<T> {
    /// Fetches `url` whenever it changes; None asks for nothing. `decode` gets the bytes and the URL that they answer.
    pub fn new(
        url: impl Fn() -> Option<String> + Send + Sync + 'static,
        decode: fn(&[u8], &str) -> Outcome<T>,
    ) -> Remote<T> {
        let remote = Remote {
            value: RwSignal::new(None),
            failure: RwSignal::new(None),
            is_loading: RwSignal::new(false),
            flight: StoredValue::new_local(None),
            attempts: RwSignal::new(0),
        };
        let (url, revision) = (Memo::new(move |_| url()), use_context::<Revision>());
        Effect::new(move |before: Option<(Option<String>, u32)>| {
            revision.inspect(|revision| revision.0.track());
            let now = (url.get(), remote.attempts.get());
            // A live run's refresh is silent, and never cuts off a request that is only slow.
            let is_refresh = before.as_ref() == Some(&now);
            match &now.0 {
                Some(_) if is_refresh && remote.flight.with_value(Option::is_some) => {}
                Some(url) => remote.start(url.clone(), !is_refresh, decode),
                None => {
                    remote.cancel();
                    remote.value.set(None);
                    remote.failure.set(None);
                }
            }
            now
        });
        on_cleanup(move || _ = remote.flight.try_update_value(|flight| flight.take().inspect(AbortController::abort)));
        remote
    }

    fn start(self, url: String, shows_loading: bool, decode: fn(&[u8], &str) -> Outcome<T>) {
        let Ok(controller) = AbortController::new() else { return };
        let signal = controller.signal();
        self.flight.update_value(|flight| _ = flight.replace(controller).inspect(AbortController::abort));
        self.is_loading.set(shows_loading);
        spawn_local(async move {
            let outcome = request("GET", &url, None, Some(&signal)).await;
            if signal.aborted() || self.flight.try_update_value(Option::take).is_none() {
                return;
            }
            let outcome = outcome.and_then(|bytes| decode(&bytes, &url));
            self.failure.set(outcome.as_ref().err().cloned());
            self.value.set(outcome.ok().map(Arc::new));
            self.is_loading.set(false);
        });
    }

    pub fn cancel(self) {
        self.flight.update_value(|flight| _ = flight.take().inspect(AbortController::abort));
        self.is_loading.set(false);
    }

    pub fn reload(self) {
        self.attempts.try_update(|attempts| *attempts += 1);
    }

    /// Another form of the same answer, with no request of its own.
    pub fn converted<U: Send + Sync + 'static>(self, convert: fn(&T) -> U) -> Remote<U> {
        let Remote { failure, is_loading, flight, attempts, .. } = self;
        let value = RwSignal::new(None::<Arc<U>>);
        Effect::new(move || value.set(self.with(convert).map(Arc::new)));
        Remote { value, failure, is_loading, flight, attempts }
    }

    /// Reads the answer, if there is one.
    pub fn with<U>(self, read: impl FnOnce(&T) -> U) -> Option<U> {
        self.value.with(|value| value.as_deref().map(read))
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Remote<T> {
    pub fn json(url: impl Fn() -> Option<String> + Send + Sync + 'static) -> Remote<T> {
        Remote::new(url, |bytes, _| json(bytes))
    }
}
