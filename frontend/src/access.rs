//! What this page may do: all for the server's owner, only reading through a shared link, and less as an exported file.

use std::sync::LazyLock;

use fathom_calls::{ExportedProfile, LoadedExport, Reply};
use fathom_schemas::view::{Grouping, Page, Query, TimelineMode, ViewState};
use leptos::prelude::window;

enum Access {
    Owner,
    /// With the link's token.
    Guest(String),
    /// With the run's UUID.
    File(Box<LoadedExport>, String),
}

static ACCESS: LazyLock<Access> = LazyLock::new(|| {
    let file = || {
        let exhibit: ExportedProfile =
            serde_json::from_str(&js_sys::Reflect::get(&window(), &"fathomExhibit".into()).ok()?.as_string()?).ok()?;
        let uuid = exhibit.overview.manifest.uuid.clone();
        Some(Access::File(Box::new(LoadedExport::new(exhibit)?), uuid))
    };
    let guest = || Query::parse(&window().location().search().ok()?).get("share").ok()?.map(Access::Guest);
    file().or_else(guest).unwrap_or(Access::Owner)
});

pub fn is_owner() -> bool {
    matches!(*ACCESS, Access::Owner)
}

pub fn has_server() -> bool {
    !matches!(*ACCESS, Access::File(..))
}

/// A guest's every link and request carries the token.
pub fn signed(query: Query) -> Query {
    match &*ACCESS {
        Access::Guest(token) => query.with("share", [token]),
        _ => query,
    }
}

pub fn has_page(page: Page) -> bool {
    match *ACCESS {
        Access::Owner => true,
        Access::Guest(_) => !matches!(page, Page::History | Page::Collect | Page::Doctor),
        Access::File(..) => {
            matches!(page, Page::Summary | Page::BottomUp | Page::TopDown | Page::CallerCallee | Page::FlameGraph)
        }
    }
}

pub fn has_grouping(grouping: Grouping) -> bool {
    has_server() || matches!(grouping, Grouping::Function | Grouping::Module | Grouping::File)
}

/// Takes out of a view what this page cannot show. A file has its samples chosen, and only their stacks can be reshaped.
pub fn confine(view: &mut ViewState) {
    if !has_page(view.page) {
        view.page = if has_server() { Page::Runs } else { Page::Summary };
    }
    if let Access::File(_, uuid) = &*ACCESS {
        (view.run, view.filter.samples, view.filter.shape.hides_inlined) =
            (Some(uuid.clone()), Default::default(), false);
        view.grouping = if has_grouping(view.grouping) { view.grouping } else { Grouping::Function };
        view.timeline = if view.timeline == TimelineMode::HeatMap { TimelineMode::Tracks } else { view.timeline };
    }
}

/// What a file answers in place of a server. None where there is a server.
pub fn answer(url: &str) -> Option<Result<Vec<u8>, String>> {
    let Access::File(exhibit, _) = &*ACCESS else { return None };
    let (route, query) = url.trim_start_matches("api/").split_once('?').unwrap_or((url, ""));
    Some(exhibit.answer(route, &Query::parse(query)).and_then(|reply| {
        let json = match reply {
            Reply::Nodes(bulk) => return bulk.encode(),
            Reply::Levels(bulk) => return bulk.encode(),
            Reply::Overview(overview) => serde_json::to_vec(overview),
            Reply::Summary(summary) => serde_json::to_vec(summary),
            Reply::Stacks(stacks) => serde_json::to_vec(&stacks),
        };
        json.map_err(|cause| cause.to_string())
    }))
}
