//! Fetches what is drawn on the tracks that are on screen, in about one bucket for every two pixels.

use fathom_schemas::api::{Bulk, Label, Span, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::rows::Row;
use fathom_schemas::view::Query;
use fathom_schemas::waits::{TrackWait, WakeUpGraph};
use fathom_wasm_viewer::buckets::{TrackBuckets, TrackLevels, TrackStates};
use fathom_wasm_viewer::tasks::TrackTasks;
use fathom_wasm_viewer::timeline::{Hit, Timeline};
use leptos::prelude::*;

use super::layout::TrackLayout;
use super::waits::fetch_wait;
use crate::api::{self, Outcome, Remote};
use crate::browser::debounced;
use crate::open_run::OpenRun;
use crate::screens::timeline::levels::levels_query;
use crate::screens::timeline::viewport::FETCH_DELAY;

/// Tracks are fetched in blocks of this many, with one more at each end, so that a short scroll finds them there.
const TRACK_BLOCK: usize = 8;
const BUCKET_PIXELS: f64 = 2.0;

/// Which tracks to fetch, over what time and at what resolution.
#[derive(Clone, PartialEq)]
struct TrackRequest {
    tracks: Vec<TrackId>,
    span: TimeRange,
    buckets: usize,
}

impl TrackRequest {
    fn for_visible(timeline: &Timeline) -> TrackRequest {
        let visible = timeline.scrolled_rows();
        let (fixed, _) = timeline.fixed_rows();
        let first = (visible.start / TRACK_BLOCK).saturating_sub(1) * TRACK_BLOCK;
        let end = visible.end.next_multiple_of(TRACK_BLOCK) + TRACK_BLOCK;
        let rows = fixed.clone().chain(first.max(fixed.end)..end);
        let mut tracks = vec![TrackId::All];
        tracks.extend(rows.filter_map(|row| timeline.rows.track(row)).map(|track| track.id));
        TrackRequest { tracks, span: timeline.view, buckets: (timeline.axis().width / BUCKET_PIXELS) as usize }
    }

    fn keeping(mut self, is_kept: fn(&TrackId) -> bool) -> TrackRequest {
        self.tracks.retain(is_kept);
        self
    }

    fn url(self, route: &str, query: Query) -> String {
        api::url(route, query.with("lane", self.tracks).with("viewport", [self.span]).with("buckets", [self.buckets]))
    }
}

/// Decodes a reply. It does not name its tracks, so they are read from the URL that it answers.
fn decode_buckets<R: Row>(bytes: &[u8], url: &str) -> Outcome<TrackBuckets<R>> {
    let (_, query) = url.split_once('?').unwrap_or_default();
    let tracks = Query::parse(query).all("lane").map_err(api::failure)?;
    Ok(TrackBuckets { tracks, reply: api::bulk(bytes)? })
}

#[derive(Clone, Copy)]
pub struct TrackData {
    pub levels: Remote<TrackLevels>,
    /// Only a run with waits has states, and only one that saw wakers has a critical path.
    pub states: Remote<TrackStates>,
    pub critical_path: Remote<WakeUpGraph>,
    pub selected_wait: Remote<Option<TrackWait>>,
    pub tasks: Remote<Bulk<Span>>,
}

impl TrackData {
    pub fn fetch(run: OpenRun, layout: TrackLayout) -> TrackData {
        let request = debounced(FETCH_DELAY, move || {
            let request = layout.with(TrackRequest::for_visible);
            (request.buckets > 0 && run.overview.has_value()).then_some(request)
        });
        let levels_url = move || Some(request.get()?.url("timeline", levels_query(run)));
        let states_url = move || {
            let request = request.get()?.keeping(|track| matches!(track, TrackId::Process(_) | TrackId::Thread(_)));
            run.has_waits().then(|| request.url("states", run.query()))
        };
        // With no tracks, the reply has no wake-ups.
        let path_url = move || {
            let request = request.get()?.keeping(|_| false);
            run.has_wakers().then(|| request.url("handovers", run.query()))
        };
        let tasks_url = move || {
            let request = request.get()?.keeping(|track| matches!(track, TrackId::Tasks(_)));
            if request.tracks.is_empty() { None } else { Some(request.url("tasks", run.query())) }
        };
        TrackData {
            levels: Remote::new(levels_url, decode_buckets),
            states: Remote::new(states_url, decode_buckets),
            critical_path: Remote::json(path_url),
            selected_wait: fetch_wait(run, move || run.navigation.with(|view| view.tracks.wait)),
            tasks: Remote::new(tasks_url, |bytes, _| api::bulk(bytes)),
        }
    }

    /// The task at the hit, or near it.
    pub fn task_at(self, layout: TrackLayout, hit: Hit) -> Option<(Label, Span)> {
        let TrackId::Tasks(track) = layout.track_id(hit) else { return None };
        let reply = self.tasks.value.get()?;
        let (label, span) = TrackTasks { reply: &reply, track }.at(hit.time_ns?, layout.hover_tolerance_ns())?;
        Some((label.clone(), span.clone()))
    }
}
