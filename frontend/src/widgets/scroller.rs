//! Tracks the size and scroll position of the element around a canvas or a virtual list.

use fathom_wasm_viewer::scene::VisibleArea;
use leptos::ev::MouseEvent;
use leptos::html;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use wasm_bindgen::closure::Closure;
use web_sys::ResizeObserver;

/// A position in CSS pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

impl Point {
    pub fn in_window(event: &MouseEvent) -> Point {
        Point { x: event.client_x().into(), y: event.client_y().into() }
    }
}

/// A scrolling element, with its visible area as a signal.
#[derive(Clone, Copy)]
pub struct Scroller {
    pub element: NodeRef<html::Div>,
    pub area: RwSignal<VisibleArea>,
}

/// Calls back when an element's size changes, until it is dropped.
struct ResizeListener {
    observer: ResizeObserver,
    _callback: Closure<dyn Fn()>,
}

impl ResizeListener {
    fn new(element: &web_sys::Element, on_resize: impl Fn() + 'static) -> Option<ResizeListener> {
        let callback = Closure::<dyn Fn()>::new(on_resize);
        let observer = ResizeObserver::new(callback.as_ref().unchecked_ref()).ok()?;
        observer.observe(element);
        Some(ResizeListener { observer, _callback: callback })
    }
}

impl Drop for ResizeListener {
    fn drop(&mut self) {
        self.observer.disconnect();
    }
}

impl Scroller {
    pub fn new() -> Scroller {
        let scroller = Scroller { element: NodeRef::new(), area: RwSignal::default() };
        let listener = StoredValue::new_local(None);
        Effect::new(move || {
            let Some(element) = scroller.element.get() else { return };
            listener.set_value(ResizeListener::new(&element, move || scroller.measure()));
            scroller.measure();
        });
        on_cleanup(move || {
            listener.try_set_value(None);
        });
        scroller
    }

    pub fn measure(self) {
        let Some(element) = self.element.try_get_untracked().flatten() else { return };
        let area = VisibleArea {
            width: element.client_width().into(),
            height: element.client_height().into(),
            scroll: element.scroll_top().into(),
        };
        if self.area.try_get_untracked() != Some(area) {
            self.area.try_set(area);
        }
    }

    /// Where the event is, from the top left of the visible area.
    pub fn point(self, event: &MouseEvent) -> Point {
        let mut point = Point::in_window(event);
        if let Some(element) = self.element.get_untracked() {
            let bounds = element.get_bounding_client_rect();
            point.x -= bounds.x();
            point.y -= bounds.y();
        }
        point
    }

    /// Scrolls to `top`. It does nothing once the component is gone, so an animation frame may call it.
    pub fn scroll_to(self, top: f64) {
        if let Some(element) = self.element.try_get_untracked().flatten() {
            element.set_scroll_top(top as i32);
        }
    }

    /// Scrolls as little as shows the content from `top` to `bottom`.
    pub fn reveal(self, top: f64, bottom: f64) {
        let VisibleArea { scroll, height, .. } = self.area.get_untracked();
        self.scroll_to(scroll.max(bottom - height).min(top));
    }
}
