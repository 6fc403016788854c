//! What this page may do: all for the server's owner, only reading through a shared link, and less as an exported file.
//!
//! The owner has the server's token. A guest came through a shared link, which has a token of its own.

use std::sync::LazyLock;

use fathom_calls::{ExportedProfile, LoadedExport, Reply};
use fathom_schemas::compare::Baseline;
use fathom_schemas::filter::SampleFilter;
use fathom_schemas::view::{Grouping, Page, Query, TimelineMode, ViewState};
use leptos::prelude::window;

enum Access {
    Owner,
    Guest { token: String },
    Export { profile: Box<LoadedExport>, run_uuid: String },
}

/// The global variable in which an exported page has its profile, as JSON text.
const EXPORT_VARIABLE: &str = "fathomExportedProfile";

static ACCESS: LazyLock<Access> = LazyLock::new(|| as_export().or_else(as_guest).unwrap_or(Access::Owner));

fn as_export() -> Option<Access> {
    let json = js_sys::Reflect::get(&window(), &EXPORT_VARIABLE.into()).ok()?.as_string()?;
    let profile: ExportedProfile = serde_json::from_str(&json).ok()?;
    let run_uuid = profile.overview.manifest.uuid.clone();
    Some(Access::Export { profile: Box::new(LoadedExport::new(profile)?), run_uuid })
}

fn as_guest() -> Option<Access> {
    let query = Query::parse(&window().location().search().ok()?);
    let token = query.get("share").ok()??;
    Some(Access::Guest { token })
}

pub fn is_owner() -> bool {
    matches!(*ACCESS, Access::Owner)
}

pub fn has_server() -> bool {
    !matches!(*ACCESS, Access::Export { .. })
}

/// Adds a guest's token, which each of their links and requests must carry.
pub fn with_token(query: Query) -> Query {
    match &*ACCESS {
        Access::Guest { token } => query.with("share", [token]),
        _ => query,
    }
}

pub fn has_page(page: Page) -> bool {
    match &*ACCESS {
        Access::Owner => true,
        Access::Guest { .. } => !matches!(page, Page::History | Page::Collect | Page::Doctor),
        Access::Export { profile, .. } => {
            matches!(page, Page::Summary | Page::BottomUp | Page::TopDown | Page::CallerCallee | Page::FlameGraph)
                || profile.fixed_pages().contains(&page)
        }
    }
}

/// Whether this is an exported page that has that view as it was at export, whatever the filter.
pub fn is_fixed(page: Page) -> bool {
    matches!(&*ACCESS, Access::Export { profile, .. } if profile.fixed_pages().contains(&page))
}

/// Whether that view stays as it was exported, whatever the filter.
pub fn ignores_filter(page: Page) -> bool {
    is_fixed(page) || (page == Page::Summary && !has_server())
}

/// The page to show in place of one that is not there.
fn substitute(page: Page) -> Page {
    match &*ACCESS {
        Access::Export { .. } if page == Page::Source => Page::CallerCallee,
        Access::Export { profile, .. } => {
            let first = profile.fixed_pages().first().copied();
            first.filter(|first| matches!(first, Page::Compare | Page::Analysis)).unwrap_or(Page::Summary)
        }
        _ => Page::Runs,
    }
}

pub fn has_grouping(grouping: Grouping) -> bool {
    has_server() || grouping.is_by_code()
}

/// Takes out of a view what this page cannot show.
pub fn confine(view: &mut ViewState) {
    if !has_page(view.page) {
        view.page = substitute(view.page);
    }
    if !has_grouping(view.grouping) {
        view.grouping = Grouping::Function;
    }
    // An export has stacks but no samples, so only the filters on stacks work there.
    if let Access::Export { run_uuid, .. } = &*ACCESS {
        view.run = Some(run_uuid.clone());
        view.filter.samples = SampleFilter::default();
        let Baseline { subject, presentation, .. } = view.baseline;
        view.baseline = Baseline { subject, presentation, ..Baseline::default() };
        view.filter.shape.hides_inlined = false;
        if view.timeline == TimelineMode::HeatMap {
            view.timeline = TimelineMode::Tracks;
        }
    }
}

/// What an exported page answers in place of a server. None where there is a server.
pub fn answer_from_export(url: &str) -> Option<Result<Vec<u8>, String>> {
    let Access::Export { profile, .. } = &*ACCESS else { return None };
    let (route, query) = url.trim_start_matches("api/").split_once('?').unwrap_or((url, ""));
    Some(profile.answer(route, &Query::parse(query)).and_then(encode))
}

fn encode(reply: Reply) -> Result<Vec<u8>, String> {
    let json = match reply {
        Reply::Nodes(bulk) => return bulk.encode(),
        Reply::Levels(bulk) => return bulk.encode(),
        Reply::Changes(bulk) => return bulk.encode(),
        Reply::Json(json) => return Ok(json.into()),
        Reply::Overview(overview) => serde_json::to_vec(overview),
        Reply::Summary(summary) => serde_json::to_vec(summary),
        Reply::Stacks(stacks) => serde_json::to_vec(&stacks),
    };
    json.map_err(|cause| cause.to_string())
}
