//! What the tracks and the heat map share: the request for levels of activity, and the time of day in a tooltip.

use fathom_schemas::events::Derived;
use fathom_schemas::view::{Query, ViewState};

use crate::browser::clock_time;
use crate::open_run::OpenRun;
use crate::widgets::Tip;

/// The query for the timeline's activity. The timeline shows all threads and times, so of the filter only the event and
/// the part on stacks apply.
pub fn levels_query(run: OpenRun) -> Query {
    run.navigation.with(|view| {
        run.query()
            .with("event", sampled_event(view))
            .with("interpreter", view.filter.samples.shows_interpreter.then_some(true))
            .with_shape(&view.filter.shape)
    })
}

/// The event whose activity is drawn. One that is derived from waits gives None, as waits are drawn as states.
pub fn sampled_event(view: &ViewState) -> Option<&String> {
    view.filter.samples.event.as_ref().filter(|event| event.parse::<Derived>().is_err())
}

/// Adds the time of day, if the run's start is known.
pub fn add_clock_time(tip: &mut Tip, run: OpenRun, time_ns: i64) {
    if let Some(started_ns) = run.overview.and_then(|overview| overview.manifest.started_unix_ns()) {
        tip.add("Clock", clock_time(started_ns + time_ns));
    }
}
