//! Where the tracks lie on screen, from the run's overview, the viewport and the scroll position.

use fathom_schemas::api::TrackId;
use fathom_wasm_viewer::axis::Axis;
use fathom_wasm_viewer::timeline::{Hit, Timeline};
use fathom_wasm_viewer::tracks::{Track, all_tracks};
use leptos::prelude::*;

use crate::open_run::OpenRun;
use crate::screens::timeline::viewport::Viewport;
use crate::widgets::{Point, Scroller};

/// The pointer finds samples, tasks and marks within this distance.
pub const HOVER_PIXELS: f64 = 3.0;

/// The tracks with their viewport and scroll position. Its methods read signals, so an effect that calls one follows
/// zooming, scrolling and resizing.
#[derive(Clone, Copy)]
pub struct TrackLayout {
    pub tracks: Memo<Vec<Track>>,
    pub viewport: Viewport,
    pub scroller: Scroller,
}

impl TrackLayout {
    pub fn new(run: OpenRun, viewport: Viewport) -> TrackLayout {
        let tracks = Memo::new(move |_| run.overview.with(all_tracks).unwrap_or_default());
        TrackLayout { tracks, viewport, scroller: Scroller::new() }
    }

    pub fn with<T>(self, read: impl FnOnce(&Timeline) -> T) -> T {
        let view = self.viewport.shown.get();
        let area = self.scroller.area.get();
        self.tracks.with(|tracks| read(&Timeline { tracks, view, area }))
    }

    pub fn axis(self) -> Axis {
        self.with(|timeline| timeline.axis())
    }

    pub fn hit(self, point: Point) -> Hit {
        self.with(|timeline| timeline.hit(point.x, point.y))
    }

    /// The track that was hit. None in the header.
    pub fn track(self, hit: Hit) -> Option<Track> {
        self.tracks.with(|tracks| tracks.get(hit.row?).cloned())
    }

    /// The id of the track that was hit. The header is the track of all threads.
    pub fn track_id(self, hit: Hit) -> TrackId {
        self.track(hit).map_or(TrackId::All, |track| track.id)
    }

    /// `HOVER_PIXELS` as a time.
    pub fn hover_tolerance_ns(self) -> i64 {
        let axis = self.axis();
        (axis.view.length_ns() as f64 * HOVER_PIXELS / axis.width) as i64
    }
}
