//! Where the rows lie on screen, from the run's overview, the user's arrangement, the viewport and the scroll position.

use std::sync::Arc;

use fathom_schemas::api::TrackId;
use fathom_schemas::track_state::{OnTrack, TrackState};
use fathom_wasm_viewer::axis::Axis;
use fathom_wasm_viewer::commands::slice_at;
use fathom_wasm_viewer::rows::Rows;
use fathom_wasm_viewer::timeline::{HEADER_HEIGHT, Hit, Timeline};
use fathom_wasm_viewer::tracks::{Track, Tracks};
use leptos::prelude::*;

use crate::open_run::OpenRun;
use crate::screens::timeline::viewport::Viewport;
use crate::widgets::{Point, Scroller};

/// The pointer finds samples, tasks and marks within this distance.
pub const HOVER_PIXELS: f64 = 3.0;

/// The rows with their viewport and scroll position. Its methods read signals, so an effect that calls one follows
/// zooming, scrolling and resizing.
#[derive(Clone, Copy)]
pub struct TrackLayout {
    pub rows: Memo<Rows>,
    pub viewport: Viewport,
    pub scroller: Scroller,
    /// The height of a track whose edge is being dragged. It goes into the link when the drag ends.
    pub dragged_height: RwSignal<Option<OnTrack<u32>>>,
}

impl TrackLayout {
    pub fn new(run: OpenRun, viewport: Viewport) -> TrackLayout {
        let tracks = Memo::new(move |_| Arc::new(run.overview.with(Tracks::of).unwrap_or_default()));
        let state = run.navigation.select(|view| TrackState { pane_height: None, wait: None, ..view.tracks.clone() });
        let kept = run.navigation.select(|view| {
            let processes = view.filter.samples.processes.iter().map(|&id| TrackId::Process(id));
            processes.chain(view.filter.samples.threads.iter().map(|&id| TrackId::Thread(id))).collect::<Vec<_>>()
        });
        let dragged_height = RwSignal::new(None::<OnTrack<u32>>);
        // The inputs are compared already, and are much smaller than the rows.
        let is_changed = |_: Option<&Rows>, _: Option<&Rows>| true;
        let arranged =
            Memo::new_with_compare(move |_| Rows::new(tracks.get(), &state.read(), &kept.read()), is_changed);
        let resize = move |_: Option<&Rows>| {
            let mut rows = arranged.get();
            if let Some(OnTrack { track, value }) = dragged_height.get() {
                let mut state = state.get();
                state.set_height(track, value);
                rows.set_heights(&state);
            }
            rows
        };
        let rows = Memo::new_with_compare(resize, is_changed);
        TrackLayout { rows, viewport, scroller: Scroller::new(), dragged_height }
    }

    pub fn with<T>(self, read: impl FnOnce(&Timeline) -> T) -> T {
        let view = self.viewport.shown.get();
        let area = self.scroller.area.get();
        self.rows.with(|rows| read(&Timeline { rows, view, area }))
    }

    pub fn axis(self) -> Axis {
        self.with(|timeline| timeline.axis())
    }

    pub fn hit(self, point: Point) -> Hit {
        self.with(|timeline| timeline.hit(point.x, point.y))
    }

    /// The track that was hit. None in the header, a lane and the head of a fold.
    pub fn track(self, hit: Hit) -> Option<Track> {
        self.rows.with(|rows| rows.track(hit.row?).cloned())
    }

    /// The id of the track that was hit. The header is the track of all threads.
    pub fn track_id(self, hit: Hit) -> TrackId {
        self.track(hit).map_or(TrackId::All, |track| track.id)
    }

    /// The track of the process whose slice is at the hit, or near it.
    pub fn command_at(self, hit: Hit) -> Option<Track> {
        let tolerance_ns = self.hover_tolerance_ns();
        self.rows.with(|rows| {
            let slice = slice_at(rows.lane(hit.row?)?, hit.time_ns?, tolerance_ns)?;
            rows.tracks.all.get(slice.track).cloned()
        })
    }

    /// `HOVER_PIXELS` as a time.
    pub fn hover_tolerance_ns(self) -> i64 {
        let axis = self.axis();
        (axis.view.length_ns() as f64 * HOVER_PIXELS / axis.width) as i64
    }

    /// Scrolls as little as shows the row.
    pub fn reveal(self, row: usize) {
        let extent = self.with(|timeline| {
            let (fixed, fixed_bottom) = timeline.fixed_rows();
            let place = timeline.rows.all.get(row).filter(|_| !fixed.contains(&row))?;
            Some((HEADER_HEIGHT + place.top - fixed_bottom, HEADER_HEIGHT + place.top + place.height))
        });
        if let Some((top, bottom)) = extent {
            self.scroller.reveal(top, bottom);
        }
    }
}
