//! A drag along the timeline, which becomes the filter's range when it ends.

use fathom_schemas::filter::TimeRange;
use leptos::ev::PointerEvent;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use crate::access;
use crate::navigation::Navigation;
use crate::widgets::Point;

/// A shorter movement is a click.
const MIN_DRAG_PIXELS: f64 = 3.0;
const MAIN_BUTTON: i16 = 0;
/// The size of the handle by which the browser resizes the timeline.
const CORNER_PIXELS: f64 = 18.0;

fn is_on_corner(event: &PointerEvent) -> bool {
    let timeline = event.current_target().and_then(|target| target.dyn_into::<web_sys::Element>().ok());
    timeline.is_some_and(|timeline| {
        let bounds = timeline.get_bounding_client_rect();
        bounds.right() - f64::from(event.client_x()) <= CORNER_PIXELS
            && bounds.bottom() - f64::from(event.client_y()) <= CORNER_PIXELS
    })
}

/// Where the pointer is, and the time there: a moment on a track, or a cell of the heat map.
#[derive(Clone, Copy)]
pub struct DragEnd {
    pub point: Point,
    pub time: TimeRange,
}

#[derive(Clone, Copy)]
pub struct Drag {
    navigation: Navigation,
    /// None while the button is up.
    start: StoredValue<Option<DragEnd>>,
    /// The range that would be kept if the drag ended now.
    preview: RwSignal<Option<TimeRange>>,
}

impl Drag {
    pub fn new(navigation: Navigation) -> Drag {
        Drag { navigation, start: StoredValue::new(None), preview: RwSignal::default() }
    }

    pub fn begin(self, event: &PointerEvent, start: DragEnd) {
        if event.button() == MAIN_BUTTON && !is_on_corner(event) {
            let _ = event_target::<web_sys::Element>(event).set_pointer_capture(event.pointer_id());
            self.start.set_value(Some(start));
        }
    }

    /// Returns whether a drag is under way.
    pub fn extend(self, end: DragEnd) -> bool {
        let Some(start) = self.start.get_value() else { return false };
        let range = TimeRange {
            start_ns: start.time.start_ns.min(end.time.start_ns),
            end_ns: start.time.end_ns.max(end.time.end_ns),
        };
        let distance = (end.point.x - start.point.x).hypot(end.point.y - start.point.y);
        self.preview.set((distance > MIN_DRAG_PIXELS && range.length_ns() > 0).then_some(range));
        true
    }

    /// A click without a drag clears the range. An exported page cannot filter by time, and zooms.
    pub fn end(self) {
        if self.start.try_update_value(Option::take).flatten().is_none() {
            return;
        }
        let range = self.preview.get_untracked();
        self.navigation.push(|view| {
            if access::has_server() {
                view.filter.samples.range = range;
            } else {
                view.viewport = range;
            }
        });
        self.preview.set(None);
    }

    /// Ends what has only been a click so far, with no effect. Returns whether there was one.
    pub fn take_click(self) -> bool {
        self.preview.get_untracked().is_none() && self.start.try_update_value(Option::take).flatten().is_some()
    }

    /// The range to draw: that of the drag, or else the filter's.
    pub fn range(self) -> Option<TimeRange> {
        self.preview.get().or_else(|| self.navigation.with(|view| view.filter.samples.range))
    }
}
