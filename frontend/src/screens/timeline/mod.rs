//! The timeline above every view, as tracks or as a heat map, and the ways of moving along it.

mod heat;
mod states;
mod tracks;

use fathom_schemas::events::Derived;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::view::{TimelineMode, ViewState};
use fathom_wasm_viewer::axis::{Axis, panned, zoomed};
use leptos::ev::WheelEvent;
use leptos::prelude::*;

use super::run::OpenRun;
use heat::HeatPane;
pub use states::StateLegend;
use tracks::TrackPane;

const ZOOM_STEP: f64 = 1.4;
const PAN_STEP: f64 = 0.2;
/// How long the view must rest before the server is asked for it.
pub const SETTLE: std::time::Duration = std::time::Duration::from_millis(70);

/// The span that is on show, which the timeline and the flame chart share.
#[derive(Clone, Copy)]
pub struct Viewport {
    run: OpenRun,
    whole: Memo<TimeRange>,
    pub shown: Memo<TimeRange>,
}

impl Viewport {
    pub fn of(run: OpenRun) -> Viewport {
        let whole = Memo::new(move |_| run.overview.with(|overview| overview.span).unwrap_or(TimeRange::between(0, 1)));
        Viewport {
            run,
            whole,
            shown: Memo::new(move |_| run.navigation.with(|view| view.viewport).unwrap_or(whole.get())),
        }
    }

    fn show(self, view: TimeRange) {
        self.run
            .navigation
            .replace(|state| state.viewport = Some(view).filter(|view| *view != self.whole.get_untracked()));
    }

    fn zoom(self, anchor_ns: i64, factor: f64) {
        self.show(zoomed(self.shown.get_untracked(), self.whole.get_untracked(), anchor_ns, factor));
    }

    fn pan(self, share: f64) {
        self.show(panned(self.shown.get_untracked(), self.whole.get_untracked(), share));
    }

    /// The wheel zooms around the pointer at `x`. With Shift, or sideways, it pans.
    pub fn on_wheel(self, event: &WheelEvent, axis: Axis, x: f64) {
        event.prevent_default();
        let pixels = |delta: f64| {
            (delta * if event.delta_mode() == WheelEvent::DOM_DELTA_PIXEL { 1.0 } else { 30.0 }).clamp(-300.0, 300.0)
        };
        if event.shift_key() || event.delta_x().abs() > event.delta_y().abs() {
            self.pan(pixels(event.delta_x() + event.delta_y()) / axis.width);
        } else {
            self.zoom(axis.time_at(x), ZOOM_STEP.powf(pixels(event.delta_y()) / 120.0));
        }
    }

    /// Returns whether the key meant something. Zooming is around `anchor_ns`, or else the middle.
    pub fn on_key(self, key: &str, anchor_ns: Option<i64>) -> bool {
        let (shown, navigation) = (self.shown.get_untracked(), self.run.navigation);
        let anchor_ns =
            anchor_ns.filter(|&anchor_ns| shown.contains(anchor_ns)).unwrap_or(shown.start_ns.midpoint(shown.end_ns));
        match key.to_ascii_lowercase().as_str() {
            "w" => self.zoom(anchor_ns, 1.0 / ZOOM_STEP),
            "s" => self.zoom(anchor_ns, ZOOM_STEP),
            "a" => self.pan(-PAN_STEP),
            "d" => self.pan(PAN_STEP),
            "0" => self.show(self.whole.get_untracked()),
            "g" => navigation.push(|view| view.filter.samples.range = view.viewport),
            "z" => navigation.replace(|view| view.viewport = view.filter.samples.range),
            "escape" => navigation.push(|view| view.filter.samples.range = None),
            _ => return false,
        }
        true
    }
}

/// Gives the timeline the keys while it has the focus or the pointer: `d` pans there, and drops elsewhere.
#[derive(Clone, Copy)]
pub struct TimelineKeys {
    viewport: StoredValue<Option<Viewport>>,
    /// The time under the pointer.
    pointer_ns: StoredValue<Option<i64>>,
}

impl TimelineKeys {
    pub fn new() -> TimelineKeys {
        TimelineKeys { viewport: StoredValue::new(None), pointer_ns: StoredValue::new(None) }
    }

    pub fn handle(self, key: &str) -> bool {
        let is = |selector| document().query_selector(selector).ok().flatten().is_some();
        // After a drag the timeline still has the focus, but the user has moved on with the pointer.
        let is_active = is(".timeline:hover") || is(".timeline .canvas:focus-visible");
        is_active && self.viewport.get_value().is_some_and(|viewport| viewport.on_key(key, self.pointer_ns.get_value()))
    }
}

/// A drag from one span of time to another, which becomes the filter's range when it ends.
#[derive(Clone, Copy)]
struct Drag {
    run: OpenRun,
    start: StoredValue<Option<(TimeRange, (f64, f64))>>,
    preview: RwSignal<Option<TimeRange>>,
}

impl Drag {
    fn new(run: OpenRun) -> Drag {
        Drag { run, start: StoredValue::new(None), preview: RwSignal::default() }
    }

    fn begin(self, event: &leptos::ev::PointerEvent, at: TimeRange, point: (f64, f64)) {
        if event.button() == 0 {
            let _ = event_target::<web_sys::Element>(event).set_pointer_capture(event.pointer_id());
            self.start.set_value(Some((at, point)));
        }
    }

    /// Returns whether a drag is under way.
    fn extend(self, at: TimeRange, (x, y): (f64, f64)) -> bool {
        let Some((from, (from_x, from_y))) = self.start.get_value() else { return false };
        let range = TimeRange { start_ns: from.start_ns.min(at.start_ns), end_ns: from.end_ns.max(at.end_ns) };
        self.preview.set(((x - from_x).hypot(y - from_y) > 3.0 && range.length_ns() > 0).then_some(range));
        true
    }

    /// A click without a drag clears the range. An exported page cannot choose samples, and zooms.
    fn end(self) {
        if self.start.try_update_value(Option::take).flatten().is_some() {
            self.run.navigation.push(|view| {
                let range =
                    if crate::access::has_server() { &mut view.filter.samples.range } else { &mut view.viewport };
                *range = self.preview.get_untracked();
            });
            self.preview.set(None);
        }
    }

    fn range(self) -> Option<TimeRange> {
        self.preview.get().or_else(|| self.run.navigation.with(|view| view.filter.samples.range))
    }
}

/// The time of day, where the run's start is known.
fn clock(run: OpenRun, time_ns: i64) -> Option<(&'static str, String)> {
    let started_ns = run.overview.with(|overview| overview.manifest.started_unix_ns())??;
    Some(("Clock", crate::browser::clock_time(started_ns + time_ns)))
}

/// A request for levels. The timeline shows all threads and times, whatever the filter keeps of them.
fn levels_query(run: OpenRun) -> fathom_schemas::view::Query {
    run.navigation.with(|view| {
        let query = run
            .query()
            .with("event", sampled_event(view))
            .with("interpreter", view.filter.samples.shows_interpreter.then_some(true));
        query.with_shape(&view.filter.shape)
    })
}

/// Waits are shown as states, so with an event that is worked out from them the levels stay those of CPU time.
fn sampled_event(view: &ViewState) -> Option<&String> {
    view.filter.samples.event.as_ref().filter(|event| event.parse::<Derived>().is_err())
}

#[component]
pub fn TimelinePane(run: OpenRun, keys: TimelineKeys) -> impl IntoView {
    let (viewport, mode) = (Viewport::of(run), run.navigation.select(|view| view.timeline));
    keys.viewport.set_value(Some(viewport));
    on_cleanup(move || _ = keys.viewport.try_set_value(None));
    move || match mode.get() {
        TimelineMode::Tracks => view! { <TrackPane run viewport keys /> }.into_any(),
        TimelineMode::HeatMap => view! { <HeatPane run viewport /> }.into_any(),
        TimelineMode::Hidden => ().into_any(),
    }
}
