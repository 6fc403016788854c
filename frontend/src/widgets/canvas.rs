//! The one host of a canvas. It is only as large as its window, and scrolls over content of any height.

use fathom_wasm_viewer::painter::paint;
use fathom_wasm_viewer::palette::Palette;
use fathom_wasm_viewer::scene::{Frame, Scene};
use leptos::ev::{self, MouseEvent};
use leptos::html;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use wasm_bindgen::closure::Closure;
use web_sys::ResizeObserver;

use crate::theme::theme;

/// A scrolling element, with its size and position as a signal.
#[derive(Clone, Copy)]
pub struct Surface {
    pub element: NodeRef<html::Div>,
    pub frame: RwSignal<Frame>,
}

impl Surface {
    pub fn new() -> Surface {
        let surface = Surface { element: NodeRef::new(), frame: RwSignal::default() };
        let observing = StoredValue::new_local(None::<(ResizeObserver, Closure<dyn Fn()>)>);
        let disconnect = move || {
            _ = observing.try_with_value(|observing| observing.iter().for_each(|(observer, _)| observer.disconnect()))
        };
        Effect::new(move |_| {
            let (element, on_resize) = (surface.element.get()?, Closure::<dyn Fn()>::new(move || surface.measure()));
            let observer = ResizeObserver::new(on_resize.as_ref().unchecked_ref()).ok()?;
            disconnect();
            observer.observe(&element);
            observing.set_value(Some((observer, on_resize)));
            surface.measure();
            Some(())
        });
        on_cleanup(disconnect);
        surface
    }

    pub fn measure(self) {
        let Some(element) = self.element.try_get_untracked().flatten() else { return };
        let frame = Frame {
            width: element.client_width().into(),
            height: element.client_height().into(),
            scroll: element.scroll_top().into(),
        };
        self.frame.try_maybe_update(|old| (std::mem::replace(old, frame) != frame, ()));
    }

    /// Where the event is, from the top left of what is on screen.
    pub fn point(self, event: &MouseEvent) -> (f64, f64) {
        let corner = self
            .element
            .get_untracked()
            .map(|element| element.get_bounding_client_rect())
            .map_or((0.0, 0.0), |rect| (rect.x(), rect.y()));
        (f64::from(event.client_x()) - corner.0, f64::from(event.client_y()) - corner.1)
    }

    pub fn scroll_to(self, top: f64) {
        self.element.get_untracked().inspect(|element| element.set_scroll_top(top as i32));
    }

    /// Scrolls as little as shows the content from `top` to `bottom`.
    pub fn reveal(self, top: f64, bottom: f64) {
        let Frame { scroll, height, .. } = self.frame.get_untracked();
        self.scroll_to(scroll.max(bottom - height).min(top));
    }
}

#[component]
pub fn Canvas(
    surface: Surface,
    /// What a screen reader says in its place.
    #[prop(into)]
    label: Signal<String>,
    #[prop(into, default = Signal::stored(0.0))] content_height: Signal<f64>,
    /// It is called again whenever a signal that it reads changes.
    draw: impl Fn(Frame, &'static Palette) -> Scene + 'static,
) -> impl IntoView {
    let (canvas, theme, ratio) =
        (NodeRef::<html::Canvas>::new(), theme(), RwSignal::new(window().device_pixel_ratio()));
    // Zooming the page, or moving to another screen, also resizes the window.
    let listener = window_event_listener(ev::resize, move |_| ratio.set(window().device_pixel_ratio()));
    on_cleanup(move || listener.remove());
    Effect::new(move |_| {
        let frame = Some(surface.frame.get()).filter(|frame| frame.width > 0.0)?;
        paint(&canvas.get()?, &draw(frame, theme.palette()), frame, ratio.get())
    });
    let size = move || surface.frame.with(|frame| format!("width:{}px;height:{}px", frame.width, frame.height));
    let rest =
        move || format!("height:{}px", (content_height.get() - surface.frame.with(|frame| frame.height)).max(0.0));
    view! {
        <div class="canvas" node_ref=surface.element tabindex="0" role="application" aria-label=label on:scroll=move |_| surface.measure()>
            <canvas node_ref=canvas style=size></canvas>
            <div style=rest></div>
        </div>
    }
}
