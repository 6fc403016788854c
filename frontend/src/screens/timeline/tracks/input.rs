//! What the pointer and the keys do on the tracks: choose a range, keep some tracks, select a wait, or open a task.

use fathom_schemas::api::{ProcessTrack, TrackId};
use fathom_schemas::events::DEVICE_TIME;
use fathom_schemas::filter::{SampleFilter, TimeRange};
use fathom_schemas::track_state::OnTrack;
use fathom_schemas::view::{Page, ViewState};
use fathom_wasm_viewer::name_cell::Part;
use fathom_wasm_viewer::timeline::Hit;
use leptos::ev::{KeyboardEvent, MouseEvent, PointerEvent, WheelEvent};
use leptos::prelude::*;

use super::arranging::Arranger;
use super::data::TrackData;
use super::hover::Hover;
use super::layout::TrackLayout;
use super::waits::{WaitPlace, place_of};
use crate::browser::has_element;
use crate::keys::{has_modifier, plain_key};
use crate::navigation::switch_page;
use crate::open_run::OpenRun;
use crate::screens::timeline::drag::{Drag, DragEnd};
use crate::screens::timeline::viewport::TimelineKeys;
use crate::widgets::{Point, Tooltip, tooltip};

/// About that of a wait with its stack.
const TOOLTIP_HEIGHT: f64 = 350.0;

/// Keeps only this track, or with `adds` takes it into or out of those that are kept.
/// Choosing the only kept track again keeps all.
fn toggle_track(filter: &mut SampleFilter, track: TrackId, adds: bool, processes: &[ProcessTrack]) {
    let threads_of = |process_id: u32| -> Vec<u32> {
        let process = processes.iter().find(|process| process.id == process_id);
        process.iter().flat_map(|process| &process.threads).map(|thread| thread.id).collect()
    };
    // A filter keeps what is in both its lists, so a mix of processes and threads must be a list of threads.
    if adds && matches!(track, TrackId::Thread(_)) && filter.threads.is_empty() {
        filter.threads = filter.processes.iter().flat_map(|&id| threads_of(id)).collect();
    }
    let keeps_several = filter.processes.len() + filter.threads.len() > 1;
    let (ids, list, other_list) = match track {
        TrackId::Thread(id) => (vec![id], &mut filter.threads, &mut filter.processes),
        TrackId::Process(id) if adds && !filter.threads.is_empty() => {
            (threads_of(id), &mut filter.threads, &mut filter.processes)
        }
        TrackId::Process(id) => (vec![id], &mut filter.processes, &mut filter.threads),
        TrackId::All | TrackId::Tasks(_) | TrackId::Counter(_) => return,
    };
    let was_kept = ids.iter().all(|id| list.contains(id));
    other_list.clear();
    if adds {
        list.retain(|kept| !ids.contains(kept));
    } else {
        list.clear();
    }
    if !was_kept || (!adds && keeps_several) {
        list.extend(ids);
    }
}

/// Goes to the flame graph of the stacks from which a thread enqueued the GPU work of this name.
fn show_enqueuing_stacks(view: &mut ViewState, name: String, thread: u32) {
    switch_page(view, Page::FlameGraph);
    view.filter.samples.event = Some(DEVICE_TIME.to_owned());
    view.filter.samples.threads = vec![thread];
    view.filter.samples.processes.clear();
    view.filter.shape.search = name;
    view.zoom = None;
}

#[derive(Clone, Copy)]
pub struct TrackInput {
    run: OpenRun,
    layout: TrackLayout,
    data: TrackData,
    hover: Hover,
    keys: TimelineKeys,
    tooltip: Tooltip,
    pub drag: Drag,
    pub arranger: Arranger,
    /// The wait on which the button went down, if a thread of the run ended it.
    pressed_wait: StoredValue<Option<WaitPlace>>,
}

impl TrackInput {
    pub fn new(run: OpenRun, layout: TrackLayout, data: TrackData, hover: Hover, keys: TimelineKeys) -> TrackInput {
        let drag = Drag::new(run.navigation);
        let arranger = Arranger::new(run.navigation, layout);
        let pressed_wait = StoredValue::new(None);
        TrackInput { run, layout, data, hover, keys, tooltip: tooltip(), drag, arranger, pressed_wait }
    }

    fn hit(self, point: Point) -> Hit {
        untrack(|| self.layout.hit(point))
    }

    fn drag_end(self, point: Point) -> DragEnd {
        let time_ns = untrack(|| self.layout.axis()).time_at(point.x);
        DragEnd { point, time: TimeRange::between(time_ns, time_ns) }
    }

    fn choose_track(self, track: TrackId, adds: bool) {
        let Some(overview) = self.run.overview.value.get_untracked() else { return };
        self.run.navigation.push(|view| toggle_track(&mut view.filter.samples, track, adds, &overview.processes));
    }

    fn selected_wait(self) -> Option<WaitPlace> {
        untrack(|| self.run.navigation.with(|view| view.tracks.wait))
    }

    fn select_wait(self, place: Option<WaitPlace>) {
        self.run.navigation.push(|view| view.tracks.wait = place);
    }

    pub fn on_pointer_down(self, event: &PointerEvent) {
        let point = self.layout.scroller.point(event);
        let is_on_scroll_bar = point.x >= self.layout.scroller.area.get_untracked().width;
        if is_on_scroll_bar || event.button() != 0 {
            return;
        }
        let hit = self.hit(point);
        if hit.time_ns.is_some() {
            let hovered = untrack(|| self.hover.wait.and_then(Clone::clone));
            self.pressed_wait.set_value(hovered.filter(|wait| wait.waker.is_some()).as_ref().and_then(place_of));
            return self.drag.begin(event, self.drag_end(point));
        }
        let (Some(row), Some(part)) = (hit.row, hit.part) else { return };
        match part {
            Part::Title => self.choose_track(untrack(|| self.layout.track_id(hit)), has_modifier(event)),
            Part::Fold => self.arranger.toggle_fold(row),
            Part::Pin => self.arranger.toggle_pin(row),
            Part::Hide => self.arranger.toggle_hidden(row),
            Part::Edge => self.arranger.begin_resize(event, row),
        }
        // Another row may be under the pointer now.
        self.hover.hit.set(Some(self.hit(point)));
    }

    /// A click selects a wait, or else clears the selected one, or else clears the range.
    pub fn on_pointer_up(self) {
        self.arranger.end_resize();
        let pressed = self.pressed_wait.get_value();
        let selected = self.selected_wait();
        if (pressed.is_some() || selected.is_some()) && self.drag.take_click() {
            self.select_wait(pressed.filter(|_| pressed != selected));
        } else {
            self.drag.end();
        }
    }

    /// Where there can be an arrow between the tracks, the tooltip is under them, if the window has room there.
    fn place_tooltip(self, event: &PointerEvent, point: Point, hit: Hit) {
        let bottom = f64::from(event.client_y()) - point.y + self.layout.scroller.area.get_untracked().height;
        let window_height = window().inner_height().ok().and_then(|height| height.as_f64()).unwrap_or(0.0);
        if hit.time_ns.is_some() && untrack(|| self.run.has_wakers()) && bottom + TOOLTIP_HEIGHT < window_height {
            self.tooltip.follow_at(event, bottom as i32 - 10);
        } else {
            self.tooltip.follow(event);
        }
    }

    pub fn on_pointer_move(self, event: &PointerEvent) {
        if self.arranger.resize(event) {
            return;
        }
        let point = self.layout.scroller.point(event);
        let hit = self.hit(point);
        let is_dragging = self.drag.extend(self.drag_end(point));
        self.place_tooltip(event, point, hit);
        self.hover.hit.set(if is_dragging { None } else { Some(hit) });
        self.keys.set_pointer(hit.time_ns);
    }

    pub fn on_pointer_leave(self) {
        self.hover.hit.set(None);
        self.keys.set_pointer(None);
    }

    /// Handles a double click. On a command, it keeps that process, and on a task the tasks of that name. On GPU work,
    /// it shows where that came from.
    pub fn on_double_click(self, event: &MouseEvent) {
        let hit = self.hit(self.layout.scroller.point(event));
        if let Some(command) = untrack(|| self.layout.command_at(hit)) {
            return self.choose_track(command.id, has_modifier(event));
        }
        let Some((label, span)) = untrack(|| self.data.task_at(self.layout, hit)) else { return };
        // A box without a name stands for several short tasks.
        if label.name.is_empty() {
            return;
        }
        self.run.navigation.push(|view| match span.thread {
            None => view.filter.samples.task = Some(label.name),
            Some(thread) => show_enqueuing_stacks(view, label.name, thread),
        });
    }

    /// Zooms or pans. Over the tracks' names, the wheel is left to scroll them.
    pub fn on_wheel(self, event: &WheelEvent) {
        self.hover.hit.set(None);
        let x = self.layout.scroller.point(event).x;
        let axis = untrack(|| self.layout.axis());
        if x >= axis.left {
            self.layout.viewport.on_wheel(event, axis, x);
        }
    }

    pub fn on_key(self, event: &KeyboardEvent) {
        let Some(key) = plain_key(event).filter(|_| has_element(".timeline .canvas:focus")) else { return };
        let hit = Hit { row: self.arranger.cursor.get_untracked(), time_ns: None, part: None };
        match (key.as_str(), untrack(|| self.layout.track(hit))) {
            ("Enter", Some(track)) => self.choose_track(track.id, event.shift_key()),
            ("l", Some(track)) if untrack(|| self.run.has_waits()) => {
                self.select_wait(Some(OnTrack { track: track.id, value: self.layout.viewport.shown.get_untracked() }));
            }
            ("Escape", _) if self.selected_wait().is_some() => self.select_wait(None),
            _ if self.arranger.on_key(&key, event) => {}
            _ => return,
        }
        event.prevent_default();
    }
}
