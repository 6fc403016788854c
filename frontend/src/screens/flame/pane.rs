//! The canvas that the flame graph and the flame chart draw on, with its tooltip and keys.

use fathom_schemas::api::Label;
use fathom_schemas::compare::Difference;
use fathom_schemas::filter::{FunctionName, TimeRange};
use fathom_schemas::text::{clip, printable};
use fathom_schemas::units::{duration, percent, share, weight};
use fathom_schemas::view::{Page, PathKey};
use fathom_wasm_viewer::axis::{Axis, RULER_HEIGHT, time_label};
use fathom_wasm_viewer::flame::{BoxPosition, ComparedWeights, Flame, Move, ROW_HEIGHT, Style};
use fathom_wasm_viewer::palette::Scheme;
use fathom_wasm_viewer::scene::{Rect, Scene, VisibleArea};
use leptos::ev::{KeyboardEvent, MouseEvent, WheelEvent};
use leptos::prelude::*;

use super::{highlighted_search, modules};
use crate::api::Remote;
use crate::keys::plain_key;
use crate::navigation::Navigation;
use crate::open_run::{NO_SAMPLES, OpenRun};
use crate::screens::timeline::Viewport;
use crate::widgets::{Canvas, RequestStatus, Scroller, Tip, tooltip};

/// Callers that stay in sight above a box that was zoomed into.
const CALLERS_SHOWN: f64 = 4.0;
const TIP_NAME_CHARS: usize = 1100;
const TIME_PRECISION_NS: i64 = 100_000;

fn box_tip(flame: &Flame, position: BoxPosition, is_chart: bool) -> Option<Tip> {
    let flame_box = flame.get(position)?;
    let label = flame.label(flame_box);
    let unit = flame.header.unit;
    let with_share = |value| format!("{} ({})", weight(value, unit), percent(share(value, flame.header.total)));
    let mut tip = match label {
        Some(label) => Tip::new(clip(&printable(&label.name), TIP_NAME_CHARS)),
        None => Tip::new("All samples"),
    };
    if let Some(&ComparedWeights { base, new }) = flame.compared.get(&flame_box.path.hash) {
        tip.add("Base", weight(base, unit));
        tip.add("New", weight(new, unit));
        tip.add("Change", Difference { base: base as f64, new: new as f64, ..Difference::default() }.change_text());
    } else if is_chart {
        tip.add("From", time_label(flame_box.start, TIME_PRECISION_NS));
        tip.add("For", duration(flame_box.total));
    } else {
        tip.add("Total", with_share(flame_box.total));
        if flame_box.own > 0 {
            tip.add("Self", with_share(flame_box.own));
        }
    }
    if let Some(label) = label {
        tip.add("Module", printable(&label.module));
        if let Some(file) = &label.file {
            tip.add("File", printable(file));
        }
    }
    Some(tip)
}

/// The state of one pane, and what input does to it.
#[derive(Clone, Copy)]
struct Pane {
    navigation: Navigation,
    flame: Remote<Flame>,
    scroller: Scroller,
    /// The span of time on show, which only a flame chart has.
    viewport: Option<Viewport>,
    /// The box that the keyboard is on.
    cursor: RwSignal<Option<BoxPosition>>,
    /// The row of the box that was zoomed into.
    zoomed_row: Memo<usize>,
}

impl Pane {
    fn is_chart(self) -> bool {
        self.viewport.is_some()
    }

    /// Where the boxes begin, under a chart's ruler.
    fn top(self) -> f64 {
        if self.is_chart() { RULER_HEIGHT } else { 0.0 }
    }

    /// The range of weight or time that fills the width.
    fn extent(self, flame: &Flame) -> TimeRange {
        self.viewport.map_or(flame.extent, |viewport| viewport.shown.get())
    }

    fn box_under(self, event: &MouseEvent) -> Option<BoxPosition> {
        let flame = self.flame.value.get_untracked()?;
        let point = self.scroller.point(event);
        untrack(|| flame.hit(self.extent(&flame), self.scroller.area.get(), point.x, point.y - self.top()))
    }

    fn tip_under(self, event: &MouseEvent) -> Option<Tip> {
        let flame = self.flame.value.get_untracked()?;
        box_tip(&flame, self.box_under(event)?, self.is_chart())
    }

    /// A box's call path and function. The root has no function.
    fn path_and_function(self, position: BoxPosition) -> Option<(PathKey, Option<FunctionName>)> {
        let flame = self.flame.value.get_untracked()?;
        let flame_box = flame.get(position)?;
        Some((flame_box.path, flame.label(flame_box).and_then(Label::function)))
    }

    fn select(self, position: BoxPosition) {
        if let Some((_, function)) = self.path_and_function(position) {
            self.navigation.replace(|view| view.function = function);
        }
    }

    /// Zooms into a box. A chart zooms only along time, so there this only selects.
    fn zoom_into(self, position: BoxPosition) {
        if self.is_chart() {
            self.select(position);
        } else if let Some((path, function)) = self.path_and_function(position) {
            self.navigation.push(|view| {
                view.zoom = (path.depth > 0).then_some(path);
                view.function = function;
            });
        }
    }

    fn move_cursor(self, direction: Move) {
        let zoomed_box = BoxPosition { row: self.zoomed_row.get_untracked(), index: 0 };
        let from = self.cursor.get_untracked().unwrap_or(zoomed_box);
        let to = untrack(|| self.flame.and_then(|flame| flame.neighbour(from, direction))).unwrap_or(from);
        self.cursor.set(Some(to));
        self.select(to);
        self.scroller.reveal(to.row as f64 * ROW_HEIGHT, self.top() + (to.row + 1) as f64 * ROW_HEIGHT);
    }

    fn on_click(self, event: &MouseEvent) {
        if let Some(position) = self.box_under(event) {
            self.zoom_into(position);
        }
    }

    fn on_right_click(self, event: &MouseEvent) {
        if let Some(position) = self.box_under(event) {
            event.prevent_default();
            self.select(position);
        }
    }

    /// In a chart, the wheel zooms or pans over the ruler, or with Ctrl or Shift. Otherwise it scrolls.
    fn on_wheel(self, event: &WheelEvent) {
        let Some(viewport) = self.viewport else { return };
        let point = self.scroller.point(event);
        if event.ctrl_key() || event.shift_key() || point.y < self.top() {
            let width = self.scroller.area.get_untracked().width;
            viewport.on_wheel(event, Axis { view: viewport.shown.get_untracked(), left: 0.0, width }, point.x);
        }
    }

    fn on_key(self, event: &KeyboardEvent) {
        match plain_key(event).as_deref() {
            Some("ArrowUp") => self.move_cursor(Move::Up),
            Some("ArrowDown") => self.move_cursor(Move::Down),
            Some("ArrowLeft") => self.move_cursor(Move::Left),
            Some("ArrowRight") => self.move_cursor(Move::Right),
            Some("Enter") if self.is_chart() => self.navigation.show(Page::Source, None),
            Some("Enter") => {
                if let Some(position) = self.cursor.get_untracked() {
                    self.zoom_into(position);
                }
            }
            // Escape is left for the timeline too.
            Some("Escape") => return self.navigation.push(|view| view.zoom = None),
            _ => return,
        }
        event.prevent_default();
    }

    fn draw(self, area: VisibleArea, style: &Style) -> Scene {
        let mut scene = Scene::default();
        if let Some(flame) = self.flame.value.get() {
            flame.draw(&mut scene, self.extent(&flame), area, self.top(), style);
        }
        if let Some(viewport) = self.viewport {
            let palette = style.scheme.palette;
            scene.fill(Rect::new(0.0, 0.0, area.width, self.top()), palette.background);
            Axis { view: viewport.shown.get(), left: 0.0, width: area.width }.draw(&mut scene, self.top(), palette);
        }
        scene
    }

    fn accessible_label(self) -> String {
        let kind = if self.is_chart() { "Flame chart" } else { "Flame graph" };
        match self.flame.value.get() {
            None => kind.to_owned(),
            Some(flame) if flame.is_differential => format!("{kind} of both sides"),
            Some(flame) => format!("{kind} of {}", weight(flame.header.total, flame.header.unit)),
        }
    }
}

/// A flame graph on a canvas. With a `viewport` it is a flame chart: the boxes lie along time, under a ruler.
#[component]
pub fn FlamePane(
    run: OpenRun,
    flame: Remote<Flame>,
    #[prop(default = Scroller::new())] scroller: Scroller,
    #[prop(optional)] viewport: Option<Viewport>,
) -> impl IntoView {
    let navigation = run.navigation;
    let zoomed_row = Memo::new(move |_| flame.with(|flame| flame.header.path_rows as usize).unwrap_or(0));
    let pane = Pane { navigation, flame, scroller, viewport, cursor: RwSignal::new(None), zoomed_row };
    // Under another filter, another box is in the cursor's place.
    let filter = navigation.select(|view| view.filter.clone());
    Effect::new(move || {
        filter.track();
        pane.cursor.set(None);
    });
    Effect::new(move || {
        let first_row = zoomed_row.get() as f64 - CALLERS_SHOWN;
        pane.cursor.set(None);
        // The content has its new height only after this round of effects.
        request_animation_frame(move || scroller.scroll_to(first_row * ROW_HEIGHT));
    });

    let tooltip = tooltip();
    let on_move = move |event: MouseEvent| {
        tooltip.follow(&event);
        tooltip.set(pane.tip_under(&event));
    };

    let modules = modules(run);
    let colouring = navigation.select(|view| view.colouring);
    let search = navigation.select(|view| highlighted_search(view).to_owned());
    let selected = navigation.select(|view| view.function.clone());
    let draw = move |area, palette| {
        let selected = selected.get();
        let style = Style {
            scheme: Scheme { palette, colouring: colouring.get(), modules: &modules.get() },
            search: &search.get(),
            selected: selected.as_ref(),
            cursor: pane.cursor.get(),
        };
        pane.draw(area, &style)
    };
    let content_height = Signal::derive(move || pane.top() + flame.with(Flame::height).unwrap_or(0.0));
    view! {
        <section class="pane flame" class:chart=pane.is_chart()
            on:mousemove=on_move on:mouseleave=move |_| tooltip.hide()
            on:click=move |event| pane.on_click(&event)
            on:contextmenu=move |event| pane.on_right_click(&event)
            on:wheel=move |event| pane.on_wheel(&event)
            on:keydown=move |event| pane.on_key(&event)>
            <Canvas scroller label=Signal::derive(move || pane.accessible_label()) content_height draw />
            <RequestStatus of=flame empty=|flame| (flame.header.total == 0).then_some(NO_SAMPLES) />
        </section>
    }
}
