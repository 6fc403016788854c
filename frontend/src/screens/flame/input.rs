//! What the pointer and the keys do in a flame graph or chart. No caller follows the signals that these methods read.

use fathom_schemas::api::Label;
use fathom_schemas::filter::{FunctionName, TimeRange};
use fathom_schemas::view::Page;
use fathom_wasm_viewer::flame::{BoxPosition, FlameBox, Move};
use leptos::ev::{KeyboardEvent, MouseEvent, PointerEvent, WheelEvent};
use leptos::prelude::*;

use super::layout::Layout;
use super::open_threads::set_thread_open;
use super::tip::box_tip;
use crate::keys::plain_key;
use crate::navigation::Navigation;
use crate::screens::timeline::TimelineKeys;
use crate::widgets::{Entry, FunctionMenu, MenuTarget, Point, Tooltip, function_menu, is_menu_key, tooltip};

/// A shorter movement is a click.
const MIN_DRAG_PIXELS: f64 = 4.0;
const MAIN_BUTTON_HELD: u16 = 1;

/// A press of the main button on a chart. Moving the pointer from there pans.
#[derive(Clone, Copy)]
struct Press {
    x: f64,
    has_panned: bool,
}

#[derive(Clone, Copy)]
pub struct Input {
    navigation: Navigation,
    layout: Layout,
    keys: Option<TimelineKeys>,
    menu: FunctionMenu,
    tooltip: Tooltip,
    press: StoredValue<Option<Press>>,
    /// The box that the keyboard is on.
    pub cursor: RwSignal<Option<BoxPosition>>,
}

impl Input {
    pub fn new(navigation: Navigation, layout: Layout, keys: Option<TimelineKeys>) -> Input {
        Input {
            navigation,
            layout,
            keys,
            menu: function_menu(),
            tooltip: tooltip(),
            press: StoredValue::new(None),
            cursor: RwSignal::new(None),
        }
    }

    fn point(self, event: &MouseEvent) -> Point {
        self.layout.scroller.point(event)
    }

    /// A box and its function. The root and a folded trunk have no function.
    fn box_and_function(self, position: BoxPosition) -> Option<(FlameBox, Option<FunctionName>)> {
        self.layout.with(|flame| {
            let flame_box = flame.get(position)?;
            Some((*flame_box, flame.label(flame_box).and_then(Label::function)))
        })
    }

    fn select(self, position: BoxPosition) {
        if let Some((_, function)) = self.box_and_function(position) {
            self.navigation.replace(|view| view.function = function);
        }
    }

    /// Opens a graph's trunk, or zooms into its box.
    fn zoom_into(self, position: BoxPosition) {
        let Some((flame_box, function)) = self.box_and_function(position) else { return };
        self.navigation.push(|view| {
            if flame_box.trunk.is_some() {
                view.shows_trunk = true;
            } else {
                view.zoom = (flame_box.path.depth > 0).then_some(flame_box.path);
                view.function = function;
            }
        });
    }

    fn move_cursor(self, direction: Move) {
        let moved = self.layout.with(|flame| {
            let zoomed_box = BoxPosition { row: flame.header.path_rows as usize, index: 0 };
            let to = match self.cursor.get().filter(|&cursor| flame.get(cursor).is_some()) {
                // A chart has no root to step from.
                None if self.layout.is_chart() => zoomed_box,
                cursor => {
                    let from = cursor.unwrap_or(zoomed_box);
                    flame.neighbour(from, direction).unwrap_or(from)
                }
            };
            Some((to, flame.strip(to.row)?))
        });
        let Some((to, strip)) = moved else { return };
        self.cursor.set(Some(to));
        self.select(to);
        self.layout.scroller.reveal(strip.y, self.layout.top() + strip.y + strip.height);
    }

    /// What a chart adds to the menu of a call.
    fn call_entries(self, position: BoxPosition, call: &FlameBox) -> Option<Vec<Entry>> {
        let thread = self.layout.with(|flame| Some(flame.thread_of(position)?.thread.id))?;
        let viewport = self.layout.viewport?;
        let mut zoomed = self.navigation.current();
        let mut filtered = zoomed.clone();
        zoomed.viewport = viewport.around(TimeRange::between(call.start, call.end));
        // A call's last sample is at its end, and the one at its start is the previous call's.
        filtered.filter.samples.range = Some(TimeRange::between((call.start + 1).max(0), call.end + 1));
        filtered.filter.samples.processes.clear();
        filtered.filter.samples.threads = vec![thread];
        Some(vec![Entry::showing("Zoom to this call", zoomed), Entry::showing("Keep only this call", filtered)])
    }

    /// Returns whether the box has a function, and so a menu.
    fn open_menu(self, position: BoxPosition, at: Point) -> bool {
        let Some((flame_box, Some(function))) = self.box_and_function(position) else { return false };
        self.select(position);
        let compared = self.layout.with(|flame| flame.compared.get(&flame_box.path.hash).copied());
        let target = MenuTarget {
            function,
            linked_view: None,
            is_missing_in_base: compared.is_some_and(|weights| weights.base == 0),
            is_missing_in_new: compared.is_some_and(|weights| weights.new == 0),
            base_line: None,
            new_line: None,
            more_entries: self.call_entries(position, &flame_box).unwrap_or_default(),
        };
        self.menu.open(target, at);
        true
    }

    pub fn on_pointer_down(self, event: &PointerEvent) {
        let point = self.point(event);
        let is_on_axis = (self.layout.axis().left..self.layout.axis().right()).contains(&point.x);
        self.press.set_value(is_on_axis.then_some(Press { x: point.x, has_panned: false }));
    }

    /// Returns whether the movement panned a chart.
    fn pan(self, event: &PointerEvent, x: f64) -> bool {
        let (Some(viewport), Some(press)) = (self.layout.viewport, self.press.get_value()) else { return false };
        let is_drag = press.has_panned || (x - press.x).abs() >= MIN_DRAG_PIXELS;
        if event.buttons() != MAIN_BUTTON_HELD || !is_drag {
            return false;
        }
        viewport.pan((press.x - x) / self.layout.axis().width);
        self.press.set_value(Some(Press { x, has_panned: true }));
        true
    }

    pub fn on_pointer_move(self, event: &PointerEvent) {
        let point = self.point(event);
        let position = if self.pan(event, point.x) { None } else { self.layout.box_at(point) };
        self.tooltip.follow(event);
        self.tooltip.set(self.layout.with(|flame| box_tip(flame, position?)));
        if let Some(keys) = self.keys {
            let axis = self.layout.axis();
            keys.set_pointer((point.x >= axis.left).then(|| axis.time_at(point.x)));
        }
    }

    pub fn on_pointer_leave(self) {
        self.tooltip.hide();
        if let Some(keys) = self.keys {
            keys.set_pointer(None);
        }
    }

    pub fn on_click(self, event: &MouseEvent) {
        let point = self.point(event);
        if self.press.try_update_value(Option::take).flatten().is_some_and(|press| press.has_panned) {
            return;
        }
        let toggled =
            self.layout.thread_at(point).filter(|section| !section.is_open || point.x < self.layout.axis().left);
        match (toggled, self.layout.box_at(point)) {
            (Some(section), _) => set_thread_open(self.navigation, section.thread.id, !section.is_open),
            (None, Some(position)) if self.layout.is_chart() => self.select(position),
            (None, Some(position)) => self.zoom_into(position),
            (None, None) => {}
        }
    }

    /// Zooms a chart to a call.
    pub fn on_double_click(self, event: &MouseEvent) {
        if let Some(viewport) = self.layout.viewport
            && let Some(position) = self.layout.box_at(self.point(event))
            && let Some((call, _)) = self.box_and_function(position)
        {
            let span = viewport.around(TimeRange::between(call.start, call.end));
            self.navigation.push(|view| view.viewport = span);
        }
    }

    pub fn on_right_click(self, event: &MouseEvent) {
        if !event.shift_key()
            && let Some(position) = self.layout.box_at(self.point(event))
            && self.open_menu(position, Point::in_window(event))
        {
            event.prevent_default();
        }
    }

    /// In a chart, the wheel zooms or pans over the ruler, sideways, or with Ctrl or Shift. Otherwise it scrolls.
    pub fn on_wheel(self, event: &WheelEvent) {
        let Some(viewport) = self.layout.viewport else { return };
        let point = self.point(event);
        let is_sideways = event.delta_x().abs() > event.delta_y().abs();
        if event.ctrl_key() || event.shift_key() || is_sideways || point.y < self.layout.top() {
            viewport.on_wheel(event, self.layout.axis(), point.x);
        }
    }

    pub fn on_key(self, event: &KeyboardEvent) {
        let cursor = self.cursor.get();
        match (plain_key(event).as_deref(), cursor) {
            (Some("ArrowUp"), _) => self.move_cursor(Move::Up),
            (Some("ArrowDown"), _) => self.move_cursor(Move::Down),
            (Some("ArrowLeft"), _) => self.move_cursor(Move::Left),
            (Some("ArrowRight"), _) => self.move_cursor(Move::Right),
            (Some("Enter"), _) if self.layout.is_chart() => self.navigation.show(Page::Source, None),
            (Some("Enter"), Some(position)) => self.zoom_into(position),
            (Some(" "), Some(position)) => {
                let Some(section) = self.layout.with(|flame| flame.thread_of(position).cloned()) else { return };
                set_thread_open(self.navigation, section.thread.id, !section.is_open);
            }
            // Escape is left for the timeline too.
            (Some("Escape"), _) => return self.navigation.push(|view| view.zoom = None),
            (_, Some(position)) if is_menu_key(event) => {
                if !self.layout.corner_of(position).is_some_and(|corner| self.open_menu(position, corner)) {
                    return;
                }
            }
            _ => return,
        }
        event.prevent_default();
    }
}
