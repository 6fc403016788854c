//! The canvas that the flame graph and the flame chart draw on.

use fathom_schemas::units::weight;
use fathom_wasm_viewer::flame::{BoxPosition, Flame, ROW_HEIGHT, Style};
use fathom_wasm_viewer::palette::Scheme;
use fathom_wasm_viewer::scene::{Rect, Scene, VisibleArea};
use leptos::prelude::*;

use super::input::Input;
use super::layout::Layout;
use super::{highlighted_search, modules};
use crate::api::Remote;
use crate::open_run::{NO_SAMPLES, OpenRun};
use crate::screens::timeline::{TimelineKeys, Viewport};
use crate::widgets::{Canvas, RequestStatus, Scroller};

/// Rows that stay in sight above a box that was zoomed into.
const CALLERS_SHOWN: f64 = 5.0;

fn draw(layout: Layout, area: VisibleArea, style: &Style) -> Scene {
    let mut scene = Scene::default();
    let axis = layout.axis();
    let palette = style.scheme.palette;
    if let Some(flame) = layout.flame.get() {
        flame.draw(&mut scene, axis, area, layout.top(), style);
    }
    if layout.is_chart() {
        scene.fill(Rect::new(0.0, 0.0, area.width, layout.top()), palette.background);
        axis.draw(&mut scene, layout.top(), palette);
    }
    scene
}

fn accessible_label(layout: Layout) -> String {
    let kind = if layout.is_chart() { "Flame chart" } else { "Flame graph" };
    match layout.flame.get() {
        None => kind.to_owned(),
        Some(flame) if flame.is_differential => format!("{kind} of both sides"),
        Some(flame) => format!("{kind} of {}", weight(flame.header.total, flame.header.unit)),
    }
}

/// Takes the cursor off a box when another comes into its place, and scrolls to a box that was zoomed into.
fn follow_view(run: OpenRun, layout: Layout, input: Input) {
    let arrangement = run.navigation.select(|view| (view.filter.clone(), view.shows_trunk));
    Effect::new(move || {
        let _ = arrangement.get();
        input.cursor.set(None);
    });
    let zoomed = Memo::new(move |_| {
        layout.with(|flame| {
            let row = flame.header.path_rows as usize;
            (row > 0).then_some((row, flame.get(BoxPosition { row, index: 0 })?.path))
        })
    });
    Effect::new(move || {
        let first_row = zoomed.get().map_or(0.0, |(row, _)| row as f64 - CALLERS_SHOWN);
        input.cursor.set(None);
        // The content has its new height only after this round of effects.
        request_animation_frame(move || layout.scroller.scroll_to(first_row * ROW_HEIGHT));
    });
}

/// A flame graph on a canvas. With a `viewport` it is a flame chart: the boxes lie along the timeline's axis.
#[component]
pub fn FlamePane(
    run: OpenRun,
    flame: Remote<Flame>,
    #[prop(default = Scroller::new())] scroller: Scroller,
    #[prop(optional)] viewport: Option<Viewport>,
    #[prop(optional)] keys: Option<TimelineKeys>,
) -> impl IntoView {
    let navigation = run.navigation;
    let layout = Layout::new(navigation, flame, scroller, viewport);
    let input = Input::new(navigation, layout, keys);
    follow_view(run, layout, input);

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
            cursor: input.cursor.get(),
        };
        draw(layout, area, &style)
    };
    let content_height =
        Signal::derive(move || layout.top() + layout.with(|flame| Some(flame.height())).unwrap_or(0.0));
    // A chart that is panned across a pause keeps its ruler.
    let may_be_empty = navigation.select(move |view| viewport.is_some() && view.viewport.is_some());
    let status = move || {
        let empty: fn(&Flame) -> _ =
            if may_be_empty.get() { |_| None } else { |flame| (flame.header.total == 0).then_some(NO_SAMPLES) };
        view! { <RequestStatus of=flame empty /> }
    };
    view! {
        <section class="pane flame" class:chart=layout.is_chart()
            on:pointerdown=move |event| untrack(|| input.on_pointer_down(&event))
            on:pointermove=move |event| untrack(|| input.on_pointer_move(&event))
            on:pointerleave=move |_| input.on_pointer_leave()
            on:click=move |event| untrack(|| input.on_click(&event))
            on:dblclick=move |event| untrack(|| input.on_double_click(&event))
            on:contextmenu=move |event| untrack(|| input.on_right_click(&event))
            on:wheel=move |event| untrack(|| input.on_wheel(&event))
            on:keydown=move |event| untrack(|| input.on_key(&event))>
            <Canvas scroller label=Signal::derive(move || accessible_label(layout)) content_height draw />
            {status}
        </section>
    }
}
