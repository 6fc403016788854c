//! The run that is on screen, as all of its views share it.

use fathom_schemas::api::Overview;
use fathom_schemas::events;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::units::duration;
use fathom_schemas::view::{Page, Query};
use fathom_wasm_viewer::axis::time_label;
use leptos::prelude::*;

use crate::access;
use crate::api::{self, Remote};
use crate::navigation::Navigation;

pub const NO_SAMPLES: &str =
    "There are no samples here. Widen the filter, or read the Summary for why the run has none.";

/// A handle to the run's overview and the view's state. Its methods read signals, so an effect that calls one runs
/// again when the answer may have changed.
#[derive(Clone, Copy)]
pub struct OpenRun {
    pub overview: Remote<Overview>,
    pub navigation: Navigation,
    /// The UUID, id or name by which the link names the run.
    name: StoredValue<String>,
    /// The last thing that went wrong outside any pane.
    pub problem: RwSignal<Option<String>>,
}

impl OpenRun {
    pub fn new(name: String, navigation: Navigation) -> OpenRun {
        let url = api::of_run("overview", &name);
        OpenRun {
            overview: Remote::json(move || Some(url.clone())),
            navigation,
            name: StoredValue::new(name),
            problem: RwSignal::default(),
        }
    }

    /// The query of a request about the whole run.
    pub fn query(self) -> Query {
        Query::default().with("run", [self.name.get_value()])
    }

    /// The query of a request about what the view's filter keeps.
    pub fn filtered(self) -> Query {
        self.navigation.with(|view| self.query().with_filter(&view.filter))
    }

    /// As `filtered`, for a view that shows all events and waits, whichever the other views are on.
    pub fn filtered_for_all_events(self) -> Query {
        self.filtered().without("event").without("object")
    }

    pub fn analysis(self) -> Option<Analysis> {
        self.overview.with(|overview| overview.manifest.analysis)
    }

    pub fn default_event(self) -> Option<String> {
        self.overview.and_then(|overview| {
            let sampling = &overview.manifest.sampling;
            Some(sampling.events.get(sampling.default_event)?.name.clone())
        })
    }

    pub fn has_waits(self) -> bool {
        self.overview.is_some_and(|overview| overview.manifest.sampling.waits.is_some())
    }

    /// Whether it has the Threading view. An exported page may have that without the waits.
    pub fn has_threading(self) -> bool {
        self.has_waits() || access::is_fixed(Page::Threading)
    }

    /// An import may have no timestamps. Until the overview has come, the run is taken to have them.
    pub fn has_times(self) -> bool {
        self.overview.with(|overview| overview.manifest.has_times()).unwrap_or(true)
    }

    pub fn has_wakers(self) -> bool {
        self.overview.is_some_and(|overview| overview.manifest.sampling.has_wakers())
    }

    /// The heading of the weights: the event's name.
    pub fn event_title(self) -> String {
        let chosen = self.navigation.with(|view| view.filter.samples.event.clone());
        events::title(&chosen.or_else(|| self.default_event()).unwrap_or_default())
    }
}

/// A range of the run's time, such as `1.200s – 1.450s (250 ms)`.
pub fn range_text(range: TimeRange) -> String {
    let precision_ns = (range.length_ns() / 100).min(1_000_000);
    let start = time_label(range.start_ns, precision_ns);
    let end = time_label(range.end_ns, precision_ns);
    format!("{start} – {end} ({})", duration(range.length_ns() / 1000 * 1000))
}
