//! The tooltip of what is under the pointer: a track's name, a task, a counter, or a moment with its call stack.

use std::time::Duration;

use fathom_schemas::api::{CallStack, Overview, TrackId};
use fathom_schemas::events::Derived;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::{clip, printable, shorten};
use fathom_schemas::units::{Unit, duration, percent};
use fathom_schemas::waits::State;
use fathom_wasm_viewer::axis::{Axis, time_label};
use fathom_wasm_viewer::timeline::Hit;
use leptos::prelude::*;

use super::data::TrackData;
use super::layout::{HOVER_PIXELS, TrackLayout};
use crate::access;
use crate::api::{self, Remote};
use crate::browser::debounced;
use crate::open_run::OpenRun;
use crate::screens::timeline::levels::{add_clock_time, levels_query};
use crate::widgets::{Tip, tooltip};

/// How long the pointer must rest before the stack under it is fetched.
const STACK_DELAY: Duration = Duration::from_millis(60);
const MAX_FRAMES: usize = 12;
const FRAME_CHARS: usize = 70;
const TIME_PRECISION_NS: i64 = 100_000;

#[derive(Clone, Copy)]
pub struct Hover {
    run: OpenRun,
    layout: TrackLayout,
    data: TrackData,
    /// What the pointer is on. The tooltip follows it.
    pub hit: RwSignal<Option<Hit>>,
    stack: Remote<Option<CallStack>>,
}

/// The request for a stack that was sampled near the hit. None where there can be none.
fn stack_url(run: OpenRun, layout: TrackLayout, hit: Hit) -> Option<String> {
    let track = layout.track(hit)?;
    if track.counter.is_some() || !access::has_server() {
        return None;
    }
    let time_ns = hit.time_ns?;
    let interval_ns = run.overview.with(|overview| overview.manifest.sampling.interval_ns)?;
    let tolerance_ns = layout.hover_tolerance_ns().max(interval_ns);
    let window = TimeRange::between((time_ns - tolerance_ns).max(0), time_ns + tolerance_ns);
    // With wall time, a thread that waits has a stack too.
    let query = levels_query(run).with("event", run.has_waits().then_some(Derived::WallTime.name()));
    let query = query.with("waits-for-work", run.has_waits().then_some(true));
    Some(api::url("stack-at", query.with("lane", [track.id]).with("viewport", [window])))
}

fn stack_lines(stack: &CallStack) -> Vec<String> {
    let mut lines: Vec<_> =
        stack.frames.iter().take(MAX_FRAMES).map(|frame| shorten(&printable(&frame.name), FRAME_CHARS)).collect();
    if stack.frames.len() > MAX_FRAMES {
        lines.push(format!("… {} more", stack.frames.len() - MAX_FRAMES + stack.more_frames as usize));
    }
    lines
}

fn thread_title(overview: &Overview, id: u32) -> Option<String> {
    let thread = overview.thread(id)?;
    Some(format!("{} ({})", printable(&thread.name), thread.tid))
}

fn mark_near(overview: &Overview, axis: Axis, time_ns: i64) -> Option<String> {
    let is_near = |range: TimeRange| {
        let pixels = axis.x(range.start_ns) - HOVER_PIXELS..axis.x(range.end_ns) + HOVER_PIXELS;
        pixels.contains(&axis.x(time_ns))
    };
    let mark = overview.marks.iter().find(|mark| is_near(mark.range))?;
    Some(printable(&mark.name).into_owned())
}

impl Hover {
    pub fn new(run: OpenRun, layout: TrackLayout, data: TrackData) -> Hover {
        let hit = RwSignal::new(None::<Hit>);
        let resting_hit = debounced(STACK_DELAY, move || hit.get());
        let stack = Remote::json(move || {
            let resting = resting_hit.get()?;
            if hit.get() == Some(resting) { stack_url(run, layout, resting) } else { None }
        });
        let hover = Hover { run, layout, data, hit, stack };
        let tooltip = tooltip();
        Effect::new(move || tooltip.set(hit.get().and_then(|hit| hover.tip(hit))));
        hover
    }

    fn tip(self, hit: Hit) -> Option<Tip> {
        let track = self.layout.track(hit);
        let id = self.layout.track_id(hit);
        if matches!(id, TrackId::Tasks(_)) {
            return self.task_tip(hit);
        }
        let mut tip = match &track {
            Some(track) => Tip::new(clip(&printable(&track.detail), 400)),
            None => Tip::new("All threads"),
        };
        let Some(time_ns) = hit.time_ns else {
            // The pointer is on the track's name.
            let track = track?;
            let kind = if matches!(id, TrackId::Thread(_)) { "Thread" } else { "Process" };
            tip.add(kind, track.pid_or_tid?.to_string());
            tip.add("Lived", duration(track.life.length_ns()));
            return Some(tip);
        };
        let overview = self.run.overview.value.get()?;
        tip.add("Time", time_label(time_ns, TIME_PRECISION_NS));
        add_clock_time(&mut tip, self.run, time_ns);
        if let Some(counter) = track.and_then(|track| track.counter) {
            if let Some(level) = self.level(id, time_ns) {
                tip.add("Level", counter.unit.text(level.into()));
            }
            return Some(tip);
        }
        self.add_activity(&mut tip, id, time_ns);
        if let Some(mark) = mark_near(&overview, self.layout.axis(), time_ns) {
            tip.add("Mark", mark);
        }
        tip.stack = self.stack.and_then(|stack| stack.as_ref().map(stack_lines)).unwrap_or_default();
        Some(tip)
    }

    fn level(self, track: TrackId, time_ns: i64) -> Option<f32> {
        self.data.levels.and_then(|levels| Some(levels.at(track, time_ns)?.value))
    }

    /// Adds the shares of the threads' states or, in a run without those, the number of busy CPUs.
    fn add_activity(self, tip: &mut Tip, track: TrackId, time_ns: i64) {
        if let Some(shares) = self.data.states.and_then(|states| states.at(track, time_ns).map(State::shares)) {
            for (label, share) in State::LABELS.into_iter().zip(shares) {
                if share > 0.0 {
                    tip.add(label, percent(share.into()));
                }
            }
        } else if self.data.levels.is_some_and(|levels| levels.reply.header.unit == Unit::Time)
            && let Some(level) = self.level(track, time_ns)
        {
            tip.add("Busy CPUs", format!("{level:.2}"));
        }
    }

    fn task_tip(self, hit: Hit) -> Option<Tip> {
        let (label, span) = self.data.task_at(self.layout, hit)?;
        let mut tip =
            if label.name.is_empty() { Tip::new("Several short tasks") } else { Tip::new(printable(&label.name)) };
        tip.add("From", time_label(span.start_ns, TIME_PRECISION_NS));
        tip.add("For", duration(span.end_ns - span.start_ns));
        if let Some(queued_ns) = span.queued_ns {
            tip.add("Queued for", duration(span.start_ns - queued_ns));
        }
        // In place of a module, GPU work has the function that enqueued it, and a task has its domain.
        if !label.module.is_empty() {
            let origin = if span.thread.is_some() { "Enqueued by" } else { "Domain" };
            tip.add(origin, shorten(&printable(&label.module), 60));
        }
        if let Some(thread) = self.run.overview.and_then(|overview| thread_title(overview, span.thread?)) {
            tip.add("On thread", thread);
        }
        Some(tip)
    }
}
