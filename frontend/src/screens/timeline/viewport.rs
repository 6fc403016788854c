//! The span of time that is on show, and the wheel and keys that zoom and pan it.

use std::time::Duration;

use fathom_schemas::filter::TimeRange;
use fathom_wasm_viewer::axis::{Axis, panned, zoomed};
use leptos::ev::WheelEvent;
use leptos::prelude::*;

use crate::browser::has_element;
use crate::navigation::Navigation;
use crate::open_run::OpenRun;

const ZOOM_STEP: f64 = 1.4;
const PAN_STEP: f64 = 0.2;
const PIXELS_PER_NOTCH: f64 = 120.0;
/// How long the viewport must rest before the server is asked for its data.
pub const FETCH_DELAY: Duration = Duration::from_millis(70);

/// The span on show, within the whole run. The timeline and the flame chart share it through the URL.
#[derive(Clone, Copy)]
pub struct Viewport {
    navigation: Navigation,
    whole: Memo<TimeRange>,
    pub shown: Memo<TimeRange>,
}

/// A wheel's movement in pixels. Some browsers give it in lines.
fn wheel_pixels(event: &WheelEvent, delta: f64) -> f64 {
    let pixels_per_unit = if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL { 1.0 } else { 30.0 };
    (delta * pixels_per_unit).clamp(-300.0, 300.0)
}

impl Viewport {
    pub fn of(run: OpenRun) -> Viewport {
        let whole = Memo::new(move |_| run.overview.with(|overview| overview.span).unwrap_or(TimeRange::between(0, 1)));
        let shown = Memo::new(move |_| run.navigation.with(|view| view.viewport).unwrap_or(whole.get()));
        Viewport { navigation: run.navigation, whole, shown }
    }

    fn show(self, span: TimeRange) {
        let is_part = span != self.whole.get_untracked();
        self.navigation.replace(|view| view.viewport = is_part.then_some(span));
    }

    fn zoom(self, anchor_ns: i64, factor: f64) {
        self.show(zoomed(self.shown.get_untracked(), self.whole.get_untracked(), anchor_ns, factor));
    }

    /// The viewport that shows `span` with a margin. None is the whole run.
    pub fn around(self, span: TimeRange) -> Option<TimeRange> {
        let whole = self.whole.get_untracked();
        let span = span.within(whole)?;
        Some(zoomed(span, whole, span.start_ns.midpoint(span.end_ns), 1.1)).filter(|&span| span != whole)
    }

    /// Moves by a share of the span on show.
    pub fn pan(self, share: f64) {
        self.show(panned(self.shown.get_untracked(), self.whole.get_untracked(), share));
    }

    /// The wheel zooms around the pointer at `x`. With Shift, or sideways, it pans.
    pub fn on_wheel(self, event: &WheelEvent, axis: Axis, x: f64) {
        event.prevent_default();
        if event.shift_key() || event.delta_x().abs() > event.delta_y().abs() {
            self.pan(wheel_pixels(event, event.delta_x() + event.delta_y()) / axis.width);
        } else {
            let notches = wheel_pixels(event, event.delta_y()) / PIXELS_PER_NOTCH;
            self.zoom(axis.time_at(x), ZOOM_STEP.powf(notches));
        }
    }

    /// Returns whether the key meant something. Zooming is around the pointer, or else the middle.
    fn on_key(self, key: &str, pointer_ns: Option<i64>) -> bool {
        let shown = self.shown.get_untracked();
        let anchor_ns = match pointer_ns {
            Some(pointer_ns) if shown.contains(pointer_ns) => pointer_ns,
            _ => shown.start_ns.midpoint(shown.end_ns),
        };
        match key.to_ascii_lowercase().as_str() {
            "w" => self.zoom(anchor_ns, 1.0 / ZOOM_STEP),
            "s" => self.zoom(anchor_ns, ZOOM_STEP),
            "a" => self.pan(-PAN_STEP),
            "d" => self.pan(PAN_STEP),
            "0" => self.show(self.whole.get_untracked()),
            "g" => self.navigation.push(|view| view.filter.samples.range = view.viewport),
            "z" => self.navigation.replace(|view| view.viewport = view.filter.samples.range),
            "escape" => self.navigation.push(|view| view.filter.samples.range = None),
            _ => return false,
        }
        true
    }
}

/// Gives the timeline the keys while it or the flame chart has the focus or the pointer. So `d` pans there, and drops a
/// function elsewhere.
#[derive(Clone, Copy)]
pub struct TimelineKeys {
    /// None while no timeline is on screen.
    viewport: StoredValue<Option<Viewport>>,
    /// The time under the pointer.
    pointer_ns: StoredValue<Option<i64>>,
}

impl TimelineKeys {
    pub fn new() -> TimelineKeys {
        TimelineKeys { viewport: StoredValue::new(None), pointer_ns: StoredValue::new(None) }
    }

    /// The keys move this viewport for as long as the calling component is there.
    pub fn attach(self, viewport: Viewport) {
        self.viewport.set_value(Some(viewport));
        on_cleanup(move || {
            self.viewport.try_set_value(None);
        });
    }

    pub fn set_pointer(self, time_ns: Option<i64>) {
        self.pointer_ns.set_value(time_ns);
    }

    /// Returns whether the timeline took the key.
    pub fn handle(self, key: &str) -> bool {
        let Some(viewport) = self.viewport.get_value() else { return false };
        // After a drag the timeline still has the focus, but not visibly, and the user has moved on with the pointer.
        let is_active = has_element(":is(.timeline, .chart):hover, :is(.timeline, .chart) .canvas:focus-visible");
        is_active && viewport.on_key(key, self.pointer_ns.get_value())
    }
}
