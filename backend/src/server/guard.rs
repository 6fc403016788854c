//! Authenticates requests by the server's token or a shared link, and refuses cross-site requests and DNS rebinding.
//!
//! The owner is whoever has the server's token. A guest has a shared link's, and may only read that link's runs.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header, uri::Authority};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use fathom_schemas::api::Share;
use fathom_schemas::view::Query;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connections::{Connection, Pool};
use super::{App, reply};

#[derive(Clone, Debug)]
pub enum Caller {
    Owner,
    Guest(Share),
}

/// Guests' views are computed a few at a time, so that they leave CPU time and memory for the owner's.
static GUEST_VIEWS: Semaphore = Semaphore::const_new(2);

impl Caller {
    pub fn is_guest(&self) -> bool {
        matches!(self, Caller::Guest(_))
    }

    /// Waits until the caller may compute a view. The owner never waits.
    pub async fn view_permit(&self) -> Option<SemaphorePermit<'static>> {
        if self.is_guest() { GUEST_VIEWS.acquire().await.ok() } else { None }
    }
}

pub struct Guard {
    token: String,
    /// The token for the browser that is opened for the user. Others can read it in that browser's command line.
    single_use_token: Mutex<Option<String>>,
    /// Browsers share cookies between ports, so each server has its own.
    cookie_name: String,
    host_names: Vec<String>,
    /// The origin of a proxy, which may not pass on the host that it was asked for.
    public_origin: Option<String>,
}

fn random_token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Compares two tokens in constant time.
fn is_same_token(given: &str, token: &str) -> bool {
    given.as_bytes().ct_eq(token.as_bytes()).into()
}

fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    /// Besides `host_names`, the server answers to `localhost` and to any address, which no outside site can rebind.
    pub fn new(port: u16, mut host_names: Vec<String>, public_url: Option<&Uri>) -> Guard {
        host_names.extend(public_url.and_then(Uri::host).map(str::to_owned));
        Guard {
            public_origin: public_url.and_then(|url| Some(format!("{}://{}", url.scheme()?, url.authority()?))),
            token: random_token(),
            single_use_token: Mutex::default(),
            cookie_name: format!("fathom_{port}"),
            host_names,
        }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn single_use_token(&self) -> String {
        self.single_use_token.lock().unwrap_or_else(PoisonError::into_inner).insert(random_token()).clone()
    }

    /// Whether a Host header names this server. The port is not checked, so that a forwarded one works.
    fn answers_to(&self, host: &str) -> bool {
        let name = match host.parse::<Authority>() {
            Ok(authority) => authority.host().trim_matches(['[', ']']).to_ascii_lowercase(),
            Err(_) => String::new(),
        };
        name == "localhost"
            || name.parse::<IpAddr>().is_ok()
            || self.host_names.iter().any(|known| known.eq_ignore_ascii_case(&name))
    }

    fn check_origin(&self, headers: &HeaderMap, is_page: bool) -> Result<(), &'static str> {
        let host = header_text(headers, header::HOST).unwrap_or_default();
        if !self.answers_to(host) {
            return Err(
                "This server does not answer to that host name. Use its address, or start it with --allow-host NAME.",
            );
        }
        let is_own_origin = header_text(headers, header::ORIGIN).is_none_or(|origin| {
            self.public_origin.as_deref() == Some(origin)
                || origin.split_once("://").is_some_and(|(_, from)| from == host)
        });
        // A page on another port of this host is sent our cookie, and its plain requests have no Origin.
        let is_own_page =
            is_page || header_text(headers, "sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
        if is_own_origin && is_own_page {
            Ok(())
        } else {
            Err("Requests from other sites are refused. Open the link that `fathom serve` printed.")
        }
    }

    fn has_credential(&self, headers: &HeaderMap) -> bool {
        let cookie_headers = headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
        let cookies = cookie_headers.flat_map(|value| value.split(';'));
        let from_cookies =
            cookies.filter_map(|cookie| cookie.trim().strip_prefix(&self.cookie_name)?.strip_prefix('='));
        let bearer = header_text(headers, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        from_cookies.chain(bearer).any(|given| is_same_token(given, &self.token))
    }

    /// Whether a link's token is the server's, or the single-use one, which this uses up.
    fn accepts_from_link(&self, given: &str) -> bool {
        if is_same_token(given, &self.token) {
            return true;
        }
        let mut single_use = self.single_use_token.lock().unwrap_or_else(PoisonError::into_inner);
        single_use.take_if(|token| is_same_token(given, token)).is_some()
    }
}

pub async fn admit(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let guard = &app.guard;
    let is_page = request.uri().path() == "/" && request.method() == Method::GET;
    let refuse = |status, why: &str| {
        if is_page { (status, why.to_owned()).into_response() } else { reply::failure(status, why.to_owned(), None) }
    };
    if let Err(why) = guard.check_origin(request.headers(), is_page) {
        return refuse(StatusCode::FORBIDDEN, why);
    }
    let query = Query::parse(request.uri().query().unwrap_or_default());
    // A shared link counts as that even in its owner's browser, who so sees what others will.
    if let Ok(Some(given)) = query.get::<String>("share") {
        let Some(share) = app.runs.results().shares().into_iter().find(|share| is_same_token(&given, &share.token))
        else {
            return refuse(
                StatusCode::UNAUTHORIZED,
                "This link has been revoked, or is incomplete. Ask its owner for another.",
            );
        };
        return run_as(Caller::Guest(share), request, next).await;
    }
    if is_page
        && let Ok(Some(given)) = query.get::<String>("token")
        && guard.accepts_from_link(&given)
    {
        // The token leaves the address bar, so that a copied link does not give the server away.
        let cookie = format!("{}={}; HttpOnly; SameSite=Lax; Path=/", guard.cookie_name, guard.token);
        let rest = query.without("token").to_string();
        let location = if rest.is_empty() { "./".to_owned() } else { format!("./?{rest}") };
        return (StatusCode::SEE_OTHER, [(header::SET_COOKIE, cookie), (header::LOCATION, location)]).into_response();
    }
    if !guard.has_credential(request.headers()) {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "This server needs its token. Open the link that `fathom serve` printed; it changes at each start.",
        );
    }
    run_as(Caller::Owner, request, next).await
}

async fn run_as(caller: Caller, mut request: Request, next: Next) -> Response {
    if let Some(connection) = request.extensions().get::<Connection>() {
        connection.move_to(if caller.is_guest() { Pool::Guests } else { Pool::Owner });
    }
    request.extensions_mut().insert(caller);
    next.run(request).await
}

pub async fn admit_only_owner(request: Request, next: Next) -> Response {
    match request.extensions().get() {
        Some(Caller::Owner) => next.run(request).await,
        _ => reply::failure(
            StatusCode::FORBIDDEN,
            "A shared link can only read its runs. Ask its owner".to_owned(),
            None,
        ),
    }
}
