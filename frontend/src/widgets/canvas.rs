//! The one host of a canvas. The canvas is only as large as what is visible, and scrolls over content of any height.

use fathom_wasm_viewer::painter::paint;
use fathom_wasm_viewer::palette::Palette;
use fathom_wasm_viewer::scene::{Scene, VisibleArea};
use leptos::prelude::*;
use leptos::{ev, html};

use super::scroller::Scroller;
use crate::theme::theme;

#[component]
pub fn Canvas(
    scroller: Scroller,
    /// What a screen reader says in its place.
    #[prop(into)]
    label: Signal<String>,
    #[prop(into, default = Signal::stored(0.0))] content_height: Signal<f64>,
    /// It is called again whenever a signal that it reads changes.
    draw: impl Fn(VisibleArea, &'static Palette) -> Scene + 'static,
) -> impl IntoView {
    let canvas = NodeRef::<html::Canvas>::new();
    let theme = theme();
    let pixel_ratio = RwSignal::new(window().device_pixel_ratio());
    // Zooming the page, or moving to another screen, also resizes the window.
    let listener = window_event_listener(ev::resize, move |_| pixel_ratio.set(window().device_pixel_ratio()));
    on_cleanup(move || listener.remove());
    Effect::new(move || {
        let area = scroller.area.get();
        if area.width > 0.0
            && let Some(canvas) = canvas.get()
        {
            paint(&canvas, &draw(area, theme.palette()), area, pixel_ratio.get());
        }
    });
    let canvas_size = move || scroller.area.with(|area| format!("width:{}px;height:{}px", area.width, area.height));
    // An empty element under the canvas gives the scroll bar its length.
    let spacer_size = move || format!("height:{}px", (content_height.get() - scroller.area.get().height).max(0.0));
    view! {
        <div class="canvas" node_ref=scroller.element tabindex="0" role="application" aria-label=label
            on:scroll=move |_| scroller.measure()>
            <canvas node_ref=canvas style=canvas_size></canvas>
            <div style=spacer_size></div>
        </div>
    }
}
