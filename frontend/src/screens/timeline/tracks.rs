//! The timeline as a track for each process and thread.

use std::sync::Arc;
use std::time::Duration;

use fathom_schemas::api::{CallStack, Lane, ProcessTrack, Span};
use fathom_schemas::events::{CPU_TIME, DEVICE_TIME, Derived, title};
use fathom_schemas::filter::{SampleFilter, TimeRange};
use fathom_schemas::text::{clip, printable, shorten};
use fathom_schemas::units::{Unit, duration};
use fathom_schemas::view::Page;

use fathom_wasm_viewer::axis::time_label;
use fathom_wasm_viewer::states::{Overlay, rows_of_threads};
use fathom_wasm_viewer::tasks::task_at;
use fathom_wasm_viewer::timeline::{Activity, Contents, HEADER_HEIGHT, Hit, TRACK_HEIGHT, Timeline, content_height};
use fathom_wasm_viewer::tracks::{Track, all_tracks};
use leptos::ev::{KeyboardEvent, MouseEvent, PointerEvent, WheelEvent};
use leptos::prelude::*;

use super::{Drag, SETTLE, TimelineKeys, Viewport, clock, levels_query, sampled_event, states};
use crate::api::{self, Outcome, Remote};
use crate::browser::settled;
use crate::navigation::turn_to;
use crate::screens::run::OpenRun;
use crate::widgets::{Canvas, States, Surface, Tip, tooltip};

/// Lanes are fetched in blocks of this many, so that most scrolling asks for nothing.
const LANE_BLOCK: usize = 8;
const BUCKET_PIXELS: f64 = 2.0;
/// The pointer finds samples and marks within this distance.
const HOVER_PIXELS: f64 = 3.0;
const TIP_FRAMES: usize = 12;

fn decode(bytes: &[u8], url: &str) -> Outcome<Activity> {
    Ok(Activity { lanes: states::lanes_in(url)?, levels: api::bulk(bytes)? })
}

/// Keeps only this track, or with `adds` takes it into or out of those that are kept.
fn toggle(filter: &mut SampleFilter, lane: Lane, adds: bool, processes: &[ProcessTrack]) {
    let threads_of = |id: u32| processes.iter().filter(move |row| row.id == id).flat_map(|row| &row.threads);
    // A filter keeps what is in both its lists, so a mix of tracks is a list of threads.
    let is_mixed = match lane {
        Lane::All | Lane::Tasks(_) | Lane::Counter(_) => return,
        Lane::Process(_) => adds && !filter.threads.is_empty(),
        Lane::Thread(_) => adds,
    };
    if is_mixed && filter.threads.is_empty() {
        filter.threads = filter.processes.iter().flat_map(|&id| threads_of(id)).map(|thread| thread.id).collect();
    }
    let count = filter.processes.len() + filter.threads.len();
    let (ids, list, other) = match lane {
        Lane::Process(id) if is_mixed => {
            (threads_of(id).map(|thread| thread.id).collect(), &mut filter.threads, &mut filter.processes)
        }
        Lane::Process(id) => (vec![id], &mut filter.processes, &mut filter.threads),
        Lane::Thread(id) => (vec![id], &mut filter.threads, &mut filter.processes),
        Lane::All | Lane::Tasks(_) | Lane::Counter(_) => return,
    };
    let was_kept = ids.iter().all(|id| list.contains(id));
    list.retain(|kept| adds && !ids.contains(kept));
    other.clear();
    if !was_kept || (!adds && count > 1) {
        list.extend(ids);
    }
}

#[component]
pub fn TrackPane(run: OpenRun, viewport: Viewport, keys: TimelineKeys) -> impl IntoView {
    let (surface, drag, tooltip) = (Surface::new(), Drag::new(run), tooltip());
    let (hover, cursor) = (RwSignal::new(None::<Hit>), RwSignal::new(None::<usize>));
    let rows: Memo<Arc<Vec<Track>>> = Memo::new(move |_| Arc::new(run.overview.with(all_tracks).unwrap_or_default()));
    let layout = move |read: &mut dyn FnMut(&Timeline)| {
        read(&Timeline { tracks: &rows.get(), view: viewport.shown.get(), frame: surface.frame.get() })
    };
    let axis = move || Timeline { tracks: &[], view: viewport.shown.get(), frame: surface.frame.get() }.axis();

    let wanted = settled(SETTLE, move || {
        let mut lanes = vec![Lane::All];
        layout(&mut |timeline| {
            let (first, last) = (
                timeline.visible().start / LANE_BLOCK * LANE_BLOCK,
                timeline.visible().end.next_multiple_of(LANE_BLOCK),
            );
            lanes.extend(timeline.tracks[first..last.min(timeline.tracks.len())].iter().map(|track| track.lane));
        });
        let buckets = (axis().width / BUCKET_PIXELS) as usize;
        (buckets > 0 && run.overview.with(|_| ()).is_some()).then(|| (lanes, viewport.shown.get(), buckets))
    });
    let activity = Remote::new(
        move || {
            wanted.get().map(|(lanes, view, buckets)| {
                api::url(
                    "timeline",
                    levels_query(run).with("lane", lanes).with("viewport", [view]).with("buckets", [buckets]),
                )
            })
        },
        decode,
    );

    let (lane_states, handovers) = states::fetch(run, wanted);
    let tasks = Remote::new(
        move || {
            let (mut lanes, view, buckets) = wanted.get()?;
            lanes.retain(|lane| matches!(lane, Lane::Tasks(_)));
            (!lanes.is_empty()).then(|| {
                api::url("tasks", run.query().with("lane", lanes).with("viewport", [view]).with("buckets", [buckets]))
            })
        },
        |bytes, _| api::bulk::<Span>(bytes),
    );
    let thread_rows = Memo::new(move |_| {
        run.overview.with(|overview| rows_of_threads(&rows.get(), &overview.processes)).unwrap_or_default()
    });
    let lane_of =
        move |hit: Hit| hit.track.and_then(|row| rows.with(|rows| Some(rows.get(row)?.lane))).unwrap_or(Lane::All);
    let task_of = move |hit: Hit| {
        let Lane::Tasks(row) = lane_of(hit) else { return None };
        let reach_ns = (viewport.shown.get().length_ns() as f64 * HOVER_PIXELS / axis().width) as i64;
        tasks.with(|spans| {
            task_at(spans, row, hit.time_ns?, reach_ns).map(|(label, span)| (label.clone(), span.clone()))
        })?
    };
    let rested = settled(Duration::from_millis(60), move || hover.get());
    let stack = Remote::<Option<CallStack>>::json(move || {
        let hit = rested
            .get()
            .filter(|hit| hit.track.is_some() && hover.get() == Some(*hit) && crate::access::has_server())
            .filter(|hit| !matches!(lane_of(*hit), Lane::Counter(_)))?;
        let interval_ns = run.overview.with(|overview| overview.manifest.sampling.interval_ns)?;
        let reach_ns =
            ((viewport.shown.get().length_ns() as f64 * HOVER_PIXELS / axis().width) as i64).max(interval_ns);
        let window = TimeRange::between((hit.time_ns? - reach_ns).max(0), hit.time_ns? + reach_ns);
        let query = levels_query(run).with("event", run.has_waits().then_some(Derived::WallTime.name()));
        Some(api::url("stack-at", query.with("lane", [lane_of(hit)]).with("viewport", [window])))
    });
    let describe = move |hit: Hit| {
        if matches!(lane_of(hit), Lane::Tasks(_)) {
            let (label, span) = task_of(hit)?;
            let title = if label.name.is_empty() {
                "Several short tasks".to_owned()
            } else {
                printable(&label.name).into_owned()
            };
            let mut facts =
                vec![("From", time_label(span.start_ns, 100_000)), ("For", duration(span.end_ns - span.start_ns))];
            facts.extend(span.queued_ns.map(|queued_ns| ("Queued for", duration(span.start_ns - queued_ns))));
            let origin = if span.thread.is_some() { "Enqueued by" } else { "Domain" };
            facts.extend((!label.module.is_empty()).then(|| (origin, shorten(&printable(&label.module), 60))));
            let thread = run.overview.with(|overview| {
                let mut threads = overview.processes.iter().flat_map(|process| &process.threads);
                threads
                    .find(|thread| Some(thread.id) == span.thread)
                    .map(|thread| format!("{} ({})", printable(&thread.name), thread.tid))
            });
            facts.extend(thread.flatten().map(|thread| ("On thread", thread)));
            return Some(Tip { title, facts, ..Tip::default() });
        }
        let track = hit.track.and_then(|row| rows.with(|rows| rows.get(row).cloned()));
        let mut tip = Tip {
            title: track
                .as_ref()
                .map_or("All threads".to_owned(), |track| clip(&printable(&track.detail), 400).into_owned()),
            ..Tip::default()
        };
        let Some(time_ns) = hit.time_ns else {
            let track = track?;
            tip.facts = vec![
                (if matches!(track.lane, Lane::Thread(_)) { "Thread" } else { "Process" }, track.number?.to_string()),
                ("Lived", duration(track.life.length_ns())),
            ];
            return Some(tip);
        };
        let overview = run.overview.value.get()?;
        tip.facts = std::iter::once(("Time", time_label(time_ns, 100_000))).chain(clock(run, time_ns)).collect();
        if let Some(counter) = track.and_then(|track| track.counter) {
            let level = activity.with(|activity| activity.at(lane_of(hit), time_ns)).flatten();
            tip.facts.extend(level.map(|level| ("Level", counter.unit.text(level.into()))));
            return Some(tip);
        }
        let level = activity
            .with(|activity| activity.at(lane_of(hit), time_ns).filter(|_| activity.levels.header.unit == Unit::Time))
            .flatten();
        match lane_states.with(|found| found.at(lane_of(hit), time_ns).map(states::describe)).flatten() {
            Some(shares) => tip.facts.extend(shares),
            None => tip.facts.extend(level.map(|level| ("Busy CPUs", format!("{level:.2}")))),
        }
        let is_near = |range: TimeRange| {
            (axis().x(range.start_ns) - HOVER_PIXELS..axis().x(range.end_ns) + HOVER_PIXELS)
                .contains(&axis().x(time_ns))
        };
        tip.facts.extend(
            overview
                .marks
                .iter()
                .find(|mark| is_near(mark.range))
                .map(|mark| ("Mark", printable(&mark.name).into_owned())),
        );
        if let Some(Some(stack)) = stack.value.get().as_deref() {
            tip.stack =
                stack.frames.iter().take(TIP_FRAMES).map(|frame| shorten(&printable(&frame.name), 70)).collect();
            tip.stack.extend(
                (stack.frames.len() > TIP_FRAMES)
                    .then(|| format!("… {} more", stack.frames.len() - TIP_FRAMES + stack.more_frames as usize)),
            );
        }
        Some(tip)
    };
    Effect::new(move || tooltip.set(hover.get().and_then(describe)));

    let hit_at = move |(x, y): (f64, f64)| {
        untrack(|| Timeline { tracks: &rows.get(), view: viewport.shown.get(), frame: surface.frame.get() }.hit(x, y))
    };
    let moment = move |(x, _): (f64, f64)| untrack(axis).time_at(x);
    let choose = move |hit: Hit, adds: bool| {
        let processes = untrack(|| run.overview.with(|overview| overview.processes.clone())).unwrap_or_default();
        run.navigation.push(|view| toggle(&mut view.filter.samples, untrack(|| lane_of(hit)), adds, &processes))
    };
    let on_down = move |event: PointerEvent| match (surface.point(&event), hit_at(surface.point(&event))) {
        // That is the scroll bar.
        ((x, _), _) if x >= surface.frame.get_untracked().width => {}
        (point, Hit { time_ns: Some(time_ns), .. }) => drag.begin(&event, TimeRange::between(time_ns, time_ns), point),
        (_, hit) => choose(hit, event.ctrl_key() || event.meta_key() || event.shift_key()),
    };
    let on_move = move |event: PointerEvent| {
        let point = surface.point(&event);
        let is_dragging = drag.extend(TimeRange::between(moment(point), moment(point)), point);
        tooltip.follow(&event);
        hover.set((!is_dragging).then(|| hit_at(point)));
        keys.pointer_ns.set_value(hit_at(point).time_ns);
    };
    let on_double_click = move |event: MouseEvent| {
        if let Some((label, span)) =
            untrack(|| task_of(hit_at(surface.point(&event)))).filter(|(label, _)| !label.name.is_empty())
        {
            run.navigation.push(|view| match span.thread {
                None => view.filter.samples.task = Some(label.name),
                // The stacks that enqueued it.
                Some(thread) => {
                    turn_to(view, Page::FlameGraph);
                    (view.filter.samples.event, view.filter.samples.threads) =
                        (Some(DEVICE_TIME.to_owned()), vec![thread]);
                    view.filter.samples.processes.clear();
                    (view.filter.shape.search, view.zoom) = (label.name, None);
                }
            });
        }
    };
    let on_leave = move |_| {
        hover.set(None);
        keys.pointer_ns.set_value(None);
    };
    // Over the names the wheel scrolls the tracks.
    let on_wheel = move |event: WheelEvent| {
        let (x, _) = surface.point(&event);
        hover.set(None);
        if x >= untrack(axis).left {
            viewport.on_wheel(&event, untrack(axis), x);
        }
    };
    let on_key = move |event: KeyboardEvent| {
        let (row, last) = (cursor.get_untracked(), rows.with_untracked(|rows| rows.len().saturating_sub(1)));
        let row = match event.key().as_str() {
            "ArrowDown" => row.map_or(0, |row| (row + 1).min(last)),
            "ArrowUp" => row.unwrap_or(0).saturating_sub(1),
            "Enter" => return choose(Hit { track: row, time_ns: None }, event.shift_key()),
            _ => return,
        };
        event.prevent_default();
        cursor.set(Some(row));
        surface.reveal(row as f64 * TRACK_HEIGHT, HEADER_HEIGHT + (row + 1) as f64 * TRACK_HEIGHT);
    };

    let chosen = run.navigation.select(|view| view.filter.samples.clone());
    let title = Memo::new(move |_| {
        let default = || run.default_event();
        title(run.navigation.with(|view| sampled_event(view).cloned()).or_else(default).as_deref().unwrap_or(CPU_TIME))
    });
    let draw = move |frame, palette| {
        let (overview, activity) = (run.overview.value.get(), activity.value.get());
        let (lane_states, handovers, thread_rows) =
            (lane_states.value.get(), handovers.value.get(), thread_rows.read());
        let tasks = tasks.value.get();
        let contents = Contents {
            tasks: tasks.as_deref(),
            thread_rows: &thread_rows,
            states: lane_states.as_deref(),
            overlay: handovers.as_deref().map(|handovers| Overlay { handovers, rows: &thread_rows }),
            activity: activity.as_deref(),
            marks: overview.as_ref().map_or(&[], |overview| &overview.marks),
            filter: &SampleFilter { range: drag.range(), ..chosen.get() },
            cursor: cursor.get(),
            total_title: &title.get(),
            cpus: overview.as_ref().map(|overview| overview.manifest.machine.logical_cpus).filter(|&cpus| cpus > 0),
        };
        Timeline { tracks: &rows.get(), view: viewport.shown.get(), frame }.draw(&contents, palette)
    };
    let height = Signal::derive(move || content_height(rows.with(|rows| rows.len())));
    let levels = Memo::new(move |_| rows.with(|rows| rows.iter().filter(|row| row.counter.is_some()).count()));
    let levels_height = move || format!("{}px", levels.get().min(4) as f64 * TRACK_HEIGHT);
    let label = Signal::derive(move || {
        format!("Timeline with {} levels and {} tracks", levels.get(), rows.with(|rows| rows.len()) - levels.get())
    });
    view! {
        <section class="timeline" style=("--content", move || format!("{}px", height.get())) style=("--levels", levels_height)
            on:pointerdown=on_down on:pointermove=on_move on:pointerup=move |_| drag.end() on:pointerleave=on_leave
            on:dblclick=on_double_click on:wheel=on_wheel on:keydown=on_key on:focusout=move |_| cursor.set(None)>
            <Canvas surface label content_height=height draw />
            <States of=activity />
        </section>
    }
}
