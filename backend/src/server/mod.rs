//! The web server: the viewer's files and its API, behind the guards of a program that can start others.

mod actions;
mod ask;
mod connections;
mod exchange;
mod guard;
mod reply;
mod socket;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use fathom_schemas::api::{CollectForm, DoctorRow, Reach, RunningProcess};
use fathom_schemas::daemon::Control;
use fathom_schemas::manifest::Analysis;
use fathom_store::Run;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;

pub use axum::http::Uri;
pub use guard::Guard;

use self::ask::Ask;
use crate::profile::Selection;
use crate::{Error, Library};

/// Nothing but the app's own files may run or be fetched. Leptos sets inline styles, and wasm must be compiled.
const CONTENT_POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self' 'unsafe-inline'; \
                              img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

/// A file of the viewer.
#[derive(Clone, Copy, Debug)]
pub struct Asset {
    pub path: &'static str,
    pub content_type: &'static str,
    pub gzipped: &'static [u8],
}

impl Asset {
    pub(crate) fn plain(&self) -> crate::Result<Vec<u8>> {
        let mut plain = Vec::new();
        let read = std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(self.gzipped), &mut plain);
        read.map(|_| plain).map_err(|cause| Error::Fault(cause.to_string()))
    }
}

/// What the server needs of the collector, which it does not link. Every call may block.
pub trait Host: Send + Sync {
    /// Finalizes the runs whose recorder has died.
    fn recover(&self);
    fn doctor(&self, analyses: &[Analysis]) -> Result<Vec<DoctorRow>, String>;
    fn processes(&self) -> Vec<RunningProcess>;
    /// Returns the new run's UUID once it is recording.
    fn collect(&self, form: &CollectForm) -> Result<String, String>;
    fn control(&self, run: &Run, control: &Control) -> Result<(), String>;
    fn import(&self, file: std::fs::File, title: &str) -> Result<Run, String>;
    /// A command that calls [`crate::sql::apart::answer`] on the same results folder.
    fn query_command(&self) -> std::process::Command;
}

pub struct App {
    pub library: Library,
    pub host: Arc<dyn Host>,
    pub guard: Guard,
    pub reach: Reach,
    pub assets: &'static [Asset],
}

fn asset(asset: Asset, headers: &HeaderMap) -> Response {
    let content_type = (header::CONTENT_TYPE, asset.content_type);
    if headers
        .get(header::ACCEPT_ENCODING)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|accepted| accepted.contains("gzip"))
    {
        return ([content_type, (header::CONTENT_ENCODING, "gzip")], asset.gzipped).into_response();
    }
    asset.plain().map(|plain| ([content_type], plain)).into_response()
}

fn owners_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/run", post(actions::rename).delete(actions::remove))
        .route("/api/history", get(actions::history))
        .route("/api/control", post(actions::control))
        .route("/api/collect", post(actions::collect))
        .route("/api/processes", get(actions::processes))
        .route("/api/doctor", post(actions::doctor))
        .route("/api/shares", get(exchange::shares).post(exchange::share).delete(exchange::revoke))
        .route("/api/export", get(exchange::export))
        .route("/api/import", post(exchange::import))
        .route_layer(axum::middleware::from_fn(guard::admit_only_owner))
}

/// A shared link may call these. Each only reads, and finds its runs through `Ask`.
fn reading_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/runs", get(actions::runs))
        .route("/api/log", get(actions::log))
        .route("/api/compare", get(views::compare))
        .route("/api/changes", get(views::changes))
        .route("/api/overview", get(views::overview))
        .route("/api/summary", get(views::summary))
        .route("/api/sheet", get(views::sheet))
        .route("/api/flame", get(views::flame))
        .route("/api/tree", get(views::tree))
        .route("/api/groups", get(views::groups))
        .route("/api/functions", get(views::functions))
        .route("/api/callers", get(views::callers))
        .route("/api/callees", get(views::callees))
        .route("/api/stacks", get(views::stacks))
        .route("/api/stack-at", get(views::stack_at))
        .route("/api/timeline", get(views::timeline))
        .route("/api/tasks", get(views::tasks))
        .route("/api/chart", get(views::chart))
        .route("/api/source", get(views::source))
        .route("/api/threads", get(views::threads))
        .route("/api/locks", get(views::locks))
        .route("/api/waiters", get(views::waiters))
        .route("/api/states", get(views::states))
        .route("/api/handovers", get(views::handovers))
        .route("/api/as-sql", get(views::as_sql))
        .route("/api/sql", get(views::sql))
        .route("/api/sql.csv", get(views::sql_csv))
}

fn router(app: App) -> Router {
    let app = Arc::new(app);
    let with_asset = |router: Router<Arc<App>>, &file: &Asset| {
        router.route(file.path, get(move |headers: HeaderMap| async move { asset(file, &headers) }))
    };
    let with_page = |router: Router<Arc<App>>, &file: &Asset| {
        let page = move |ask: crate::Result<Ask>, headers: HeaderMap| async move {
            // The run loads while the browser starts the viewer, whose own requests then meet any error.
            if let Ok(ask) = ask {
                tokio::spawn(async move { Selection::whole(&ask.profile().await?).await.map(drop) });
            }
            asset(file, &headers)
        };
        router.route(file.path, get(page))
    };
    // The viewer's own code is no secret, and a page asks for it without its link's token.
    let (page, code): (Vec<_>, Vec<_>) = app.assets.iter().partition(|file| file.path == "/");
    let guarded = page.into_iter().fold(owners_routes().merge(reading_routes()), with_page);
    let always = |name: HeaderName, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    let guarded = guarded
        .fallback(|| async {
            reply::failure(StatusCode::NOT_FOUND, "There is nothing at this path. The app is at /".to_owned(), None)
        })
        .layer(axum::middleware::from_fn_with_state(app.clone(), guard::admit));
    code.into_iter()
        .fold(guarded, with_asset)
        .layer(CatchPanicLayer::custom(|_| Error::Fault("a request failed".to_owned()).into_response()))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::REFERRER_POLICY, "same-origin"))
        .layer(always(header::CACHE_CONTROL, "no-store"))
        .with_state(app)
}

/// Serves until the future is dropped. `open_files` is the process's limit on those.
pub async fn serve(listener: tokio::net::TcpListener, app: App, open_files: u64) {
    connections::serve(listener, router(app), connections::Limits::for_open_files(open_files)).await
}
