//! The only caller of the server. Paths are relative, so the app works under any prefix.

use std::sync::Arc;
use std::time::Duration;

use fathom_schemas::api::{Bulk, Failure, FailureKind};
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
use crate::browser::Debounce;

/// How long after a request has found no server it is sent again.
const RETRY_DELAY: Duration = Duration::from_millis(1500);
const NO_ANSWER: &str = "The server does not answer. Check that `fathom serve` is still running";

pub type Outcome<T> = Result<T, Failure>;

pub fn failure(message: impl ToString) -> Failure {
    Failure { message: message.to_string(), ..Failure::default() }
}

fn unreachable(message: impl ToString) -> Failure {
    Failure { kind: FailureKind::Unreachable, ..failure(message) }
}

pub fn url(route: &str, query: Query) -> String {
    format!("api/{route}?{}", access::with_token(query))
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

struct HttpReply {
    status: u16,
    body: Vec<u8>,
}

/// Sends one HTTP request. Its body is JSON text, or a file.
async fn fetch(
    method: &str,
    url: &str,
    body: Option<JsValue>,
    signal: Option<&AbortSignal>,
) -> Result<HttpReply, JsValue> {
    let options = RequestInit::new();
    options.set_method(method);
    options.set_signal(signal);
    if let Some(body) = body {
        let content_type = if body.is_string() { "application/json" } else { "application/octet-stream" };
        let headers = Headers::new()?;
        headers.set("content-type", content_type)?;
        options.set_headers(&headers);
        options.set_body(&body);
    }
    let response: Response = JsFuture::from(window().fetch_with_str_and_init(url, &options)).await?.dyn_into()?;
    let buffer = JsFuture::from(response.array_buffer()?).await?;
    Ok(HttpReply { status: response.status(), body: js_sys::Uint8Array::new(&buffer).to_vec() })
}

async fn request(method: &str, url: &str, body: Option<JsValue>, signal: Option<&AbortSignal>) -> Outcome<Vec<u8>> {
    if let Some(answer) = access::answer_from_export(url) {
        return answer.map_err(failure);
    }
    let Ok(reply) = fetch(method, url, body, signal).await else {
        return Err(unreachable(NO_ANSWER));
    };
    match reply.status {
        200 => Ok(reply.body),
        // The HTTP library sends this one by itself, without a message.
        414 => Err(failure("The query or filter is too long for a link, whose limit is 64 KiB. Shorten it")),
        status => match json::<Failure>(&reply.body) {
            // A server that was started again has a new token. Opening its link in any tab gives that to this one.
            Ok(explained) if status == 401 && access::is_owner() => Err(unreachable(explained.message)),
            Ok(explained) => Err(explained),
            // A proxy answers for a server that is down.
            Err(_) if (502..=504).contains(&status) => Err(unreachable(NO_ANSWER)),
            Err(_) => Err(failure(format!("The server refused the request with status {status}"))),
        },
    }
}

pub async fn get(url: &str) -> Outcome<Vec<u8>> {
    request("GET", url, None, None).await
}

pub async fn send<T: DeserializeOwned>(method: &str, url: &str, body: &impl Serialize) -> Outcome<T> {
    let body = serde_json::to_string(body).map_err(failure)?;
    json(&request(method, url, Some(body.into()), None).await?)
}

pub async fn upload<T: DeserializeOwned>(url: &str, file: web_sys::File) -> Outcome<T> {
    json(&request("POST", url, Some(file.into()), None).await?)
}

/// Makes every `Remote` below the component that provides it fetch again, as for a live run.
#[derive(Clone, Copy)]
pub struct Refresher(Trigger);

impl Refresher {
    pub fn provide() -> Refresher {
        let refresher = Refresher(Trigger::new());
        provide_context(refresher);
        refresher
    }

    pub fn refresh(self) {
        self.0.notify();
    }
}

/// What a `Remote` was last told to fetch.
#[derive(PartialEq)]
struct Target {
    url: Option<String>,
    reloads: u32,
}

/// The latest answer to a request that changes with the view. The old answer stays until the new one is there.
pub struct Remote<T: 'static> {
    pub value: RwSignal<Option<Arc<T>>>,
    pub failure: RwSignal<Option<Failure>>,
    pub is_loading: RwSignal<bool>,
    /// Why `value` could not be fetched again. It stays on show, and the request is repeated until it succeeds.
    pub outage: RwSignal<Option<Failure>>,
    url: Memo<Option<String>>,
    /// The URL that `value` answers.
    answered_url: RwSignal<Option<String>>,
    retry: Debounce,
    /// Aborts the request that is under way, if there is one.
    in_flight: StoredValue<Option<AbortController>, LocalStorage>,
    reloads: RwSignal<u32>,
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
        let url = Memo::new(move |_| url());
        let remote = Remote {
            value: RwSignal::new(None),
            failure: RwSignal::new(None),
            is_loading: RwSignal::new(false),
            outage: RwSignal::new(None),
            url,
            answered_url: RwSignal::new(None),
            retry: Debounce::new(),
            in_flight: StoredValue::new_local(None),
            reloads: RwSignal::new(0),
        };
        let refresher = use_context::<Refresher>();
        Effect::new(move |previous: Option<Target>| {
            if let Some(Refresher(trigger)) = refresher {
                trigger.track();
            }
            let target = Target { url: url.get(), reloads: remote.reloads.get() };
            // A refresh is silent, and never cuts off a request that is only slow.
            let is_refresh = previous.as_ref() == Some(&target);
            match &target.url {
                Some(_) if is_refresh && remote.in_flight.with_value(Option::is_some) => {}
                Some(url) => {
                    let shows_loading = !is_refresh;
                    remote.start(url.clone(), shows_loading, decode);
                }
                None => {
                    remote.cancel();
                    remote.value.set(None);
                    remote.failure.set(None);
                    remote.outage.set(None);
                }
            }
            target
        });
        on_cleanup(move || remote.abort());
        remote
    }

    fn start(self, url: String, shows_loading: bool, decode: fn(&[u8], &str) -> Outcome<T>) {
        let Ok(controller) = AbortController::new() else { return };
        let signal = controller.signal();
        self.abort();
        self.in_flight.set_value(Some(controller));
        self.is_loading.set(shows_loading);
        spawn_local(async move {
            let outcome = request("GET", &url, None, Some(&signal)).await;
            if signal.aborted() || self.in_flight.is_disposed() {
                return;
            }
            self.in_flight.set_value(None);
            self.is_loading.set(false);
            let outcome = outcome.and_then(|bytes| decode(&bytes, &url));
            let is_unreachable = outcome.as_ref().is_err_and(|failure| failure.kind == FailureKind::Unreachable);
            if is_unreachable && untrack(|| self.is_current()) {
                self.outage.set(outcome.err());
            } else {
                self.outage.set(None);
                self.failure.set(outcome.as_ref().err().cloned());
                self.value.set(outcome.ok().map(Arc::new));
                self.answered_url.set(Some(url.clone()));
            }
            if is_unreachable {
                self.retry.after(RETRY_DELAY, move || self.start(url, false, decode));
            }
        });
    }

    /// Whether there is an answer, and it is to the request of the view as it is now.
    pub fn is_current(self) -> bool {
        let answers_url = self.url.with(|url| self.answered_url.with(|answered| url == answered));
        answers_url && self.has_value()
    }

    fn abort(self) {
        self.retry.cancel();
        if let Some(controller) = self.in_flight.try_update_value(Option::take).flatten() {
            controller.abort();
        }
    }

    pub fn cancel(self) {
        self.abort();
        self.is_loading.set(false);
    }

    pub fn reload(self) {
        self.reloads.try_update(|reloads| *reloads += 1);
    }

    /// Another form of the same answer, with no request of its own.
    pub fn converted<U: Send + Sync + 'static>(self, convert: fn(&T) -> U) -> Remote<U> {
        let Remote { failure, is_loading, outage, url, answered_url, retry, in_flight, reloads, .. } = self;
        let value = RwSignal::new(None::<Arc<U>>);
        Effect::new(move || value.set(self.with(convert).map(Arc::new)));
        Remote { value, failure, is_loading, outage, url, answered_url, retry, in_flight, reloads }
    }

    /// Reads the answer, if there is one.
    pub fn with<U>(self, read: impl FnOnce(&T) -> U) -> Option<U> {
        self.value.with(|value| value.as_deref().map(read))
    }

    pub fn and_then<U>(self, read: impl FnOnce(&T) -> Option<U>) -> Option<U> {
        self.with(read).flatten()
    }

    pub fn is_some_and(self, holds: impl FnOnce(&T) -> bool) -> bool {
        self.with(holds).unwrap_or(false)
    }

    pub fn has_value(self) -> bool {
        self.value.with(Option::is_some)
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Remote<T> {
    pub fn json(url: impl Fn() -> Option<String> + Send + Sync + 'static) -> Remote<T> {
        Remote::new(url, |bytes, _| json(bytes))
    }
}
