//! Pinning, hiding, folding and resizing, by the pointer and by keys. Each change is a step that Back undoes.

use fathom_schemas::api::TrackId;
use fathom_schemas::track_state::{Fold, OnTrack, TrackState};
use fathom_wasm_viewer::rows::{MAX_HEIGHT, MIN_HEIGHT, Row};
use leptos::ev::{KeyboardEvent, PointerEvent};
use leptos::prelude::*;

use super::layout::TrackLayout;
use crate::browser::element;
use crate::navigation::Navigation;

const TRACK_STEP: f64 = 8.0;
const PANE_STEP: f64 = 48.0;

/// A drag of a track's lower edge, as it began.
#[derive(Clone, Copy)]
struct EdgeDrag {
    track: TrackId,
    height: f64,
    pointer_y: i32,
}

#[derive(Clone, Copy)]
pub struct Arranger {
    navigation: Navigation,
    layout: TrackLayout,
    edge_drag: StoredValue<Option<EdgeDrag>>,
    /// The row that the keyboard is on.
    pub cursor: RwSignal<Option<usize>>,
}

fn track_height(pixels: f64) -> u32 {
    (pixels as u32).clamp(MIN_HEIGHT, MAX_HEIGHT)
}

impl Arranger {
    pub fn new(navigation: Navigation, layout: TrackLayout) -> Arranger {
        Arranger { navigation, layout, edge_drag: StoredValue::new(None), cursor: RwSignal::new(None) }
    }

    fn change(self, change: impl FnOnce(&mut TrackState)) {
        self.navigation.push(|view| change(&mut view.tracks));
    }

    /// The row's track, and its height.
    fn track(self, row: usize) -> Option<(TrackId, f64)> {
        self.layout.rows.with_untracked(|rows| Some((rows.track(row)?.id, rows.all[row].height)))
    }

    /// The row's fold, and whether it is open.
    fn fold(self, row: usize) -> Option<(Fold, bool)> {
        let fold = |row: &Row| Some((row.fold?, row.is_open));
        self.layout.rows.with_untracked(|rows| fold(rows.all.get(row)?))
    }

    pub fn toggle_pin(self, row: usize) {
        if let Some((track, _)) = self.track(row) {
            self.change(|tracks| tracks.toggle_pin(track));
        }
    }

    pub fn toggle_hidden(self, row: usize) {
        if let Some((track, _)) = self.track(row) {
            self.change(|tracks| tracks.toggle_hidden(track));
        }
    }

    pub fn toggle_fold(self, row: usize) {
        let Some((fold, was_open)) = self.fold(row) else { return };
        self.change(|tracks| tracks.toggle_fold(fold));
        if !was_open {
            // What opens at the lower edge would stay out of sight. The pane has its new length in the next frame.
            request_animation_frame(move || self.reveal_later(&[row + 3, row + 1, row]));
        }
    }

    /// Shows these rows, the last one for certain. It does nothing once the pane is gone.
    fn reveal_later(self, rows: &[usize]) {
        if self.cursor.is_disposed() {
            return;
        }
        for &row in rows {
            self.layout.scroller.measure();
            untrack(|| self.layout.reveal(row));
        }
    }

    /// With Shift, the drag resizes all processes and threads.
    pub fn begin_resize(self, event: &PointerEvent, row: usize) {
        let Some((track, height)) = self.track(row) else { return };
        let _ = event_target::<web_sys::Element>(event).set_pointer_capture(event.pointer_id());
        let track = if event.shift_key() { TrackId::All } else { track };
        self.edge_drag.set_value(Some(EdgeDrag { track, height, pointer_y: event.client_y() }));
    }

    /// Returns whether an edge is being dragged.
    pub fn resize(self, event: &PointerEvent) -> bool {
        let Some(EdgeDrag { track, height, pointer_y }) = self.edge_drag.get_value() else { return false };
        let dragged = Some(OnTrack { track, value: track_height(height + f64::from(event.client_y() - pointer_y)) });
        if self.layout.dragged_height.get_untracked() != dragged {
            self.layout.dragged_height.set(dragged);
        }
        true
    }

    pub fn end_resize(self) {
        self.edge_drag.set_value(None);
        if let Some(OnTrack { track, value }) = self.layout.dragged_height.get_untracked() {
            self.change(|tracks| tracks.set_height(track, value));
            self.layout.dragged_height.set(None);
        }
    }

    /// The browser resizes the pane by its corner, and writes the height into its style. This puts it into the link.
    pub fn keep_pane_height(self) {
        let Some(pane) = element(".timeline") else { return };
        let styled = pane.style().get_property_value("height").unwrap_or_default();
        let linked = untrack(|| self.navigation.with(|view| view.tracks.pane_height));
        if !styled.is_empty() && linked.is_none_or(|pixels| styled != format!("{pixels}px")) {
            self.change(|tracks| tracks.pane_height = Some(pane.client_height() as u32));
        }
    }

    fn resize_pane(self, step: f64) {
        let height = self.layout.scroller.area.get_untracked().height + step;
        self.change(|tracks| tracks.pane_height = Some(height as u32));
    }

    fn resize_all(self, step: f64) {
        let height = f64::from(self.layout.rows.with_untracked(|rows| rows.activity_height));
        self.change(|tracks| tracks.set_height(TrackId::All, track_height(height + step)));
    }

    fn resize_one(self, row: usize, step: f64) {
        if let Some((track, height)) = self.track(row) {
            self.change(|tracks| tracks.set_height(track, track_height(height + step)));
        }
    }

    fn move_cursor(self, row: usize) {
        let Some(last) = self.layout.rows.with_untracked(|rows| rows.all.len().checked_sub(1)) else { return };
        self.cursor.set(Some(row.min(last)));
        untrack(|| self.layout.reveal(row.min(last)));
    }

    /// Returns whether the key meant something.
    pub fn on_key(self, key: &str, event: &KeyboardEvent) -> bool {
        match (key, self.cursor.get_untracked()) {
            ("ArrowDown", Some(row)) if event.shift_key() => self.resize_one(row, TRACK_STEP),
            ("ArrowUp", Some(row)) if event.shift_key() => self.resize_one(row, -TRACK_STEP),
            ("ArrowDown", Some(row)) => self.move_cursor(row + 1),
            ("ArrowUp", Some(row)) => self.move_cursor(row.saturating_sub(1)),
            ("ArrowDown" | "ArrowUp", None) => {
                let first_on_screen = untrack(|| {
                    self.layout.with(|timeline| timeline.fixed_rows().0.chain(timeline.scrolled_rows()).next())
                });
                self.move_cursor(first_on_screen.unwrap_or(0));
            }
            ("Home", _) => self.move_cursor(0),
            ("End", _) => self.move_cursor(usize::MAX),
            ("ArrowLeft" | "ArrowRight", Some(row)) => {
                if self.fold(row).is_some_and(|(_, is_open)| is_open == (key == "ArrowLeft")) {
                    self.toggle_fold(row);
                }
            }
            ("Enter", Some(row)) if self.track(row).is_none() => self.toggle_fold(row),
            ("p", Some(row)) => {
                let track = self.track(row);
                self.toggle_pin(row);
                let moved_to = track.and_then(|(id, _)| self.layout.rows.with_untracked(|rows| rows.row_of(id)));
                self.move_cursor(moved_to.unwrap_or(row));
            }
            ("Delete" | "Backspace", Some(row)) => {
                self.toggle_hidden(row);
                self.move_cursor(row);
            }
            ("+" | "=", _) => self.resize_all(TRACK_STEP),
            ("-", _) => self.resize_all(-TRACK_STEP),
            (">", _) => self.resize_pane(PANE_STEP),
            ("<", _) => self.resize_pane(-PANE_STEP),
            _ => return false,
        }
        true
    }
}
