//! The one tooltip, for canvases and plots. It is part of the page, so its text is only ever text.

use leptos::ev::MouseEvent;
use leptos::prelude::*;
use wasm_bindgen::JsValue;

/// What the tooltip says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tip {
    title: String,
    /// Labels and values.
    facts: Vec<(&'static str, String)>,
    /// The lines of a call stack.
    pub stack: Vec<String>,
}

impl Tip {
    pub fn new(title: impl Into<String>) -> Tip {
        Tip { title: title.into(), ..Tip::default() }
    }

    pub fn add(&mut self, label: &'static str, value: impl Into<String>) {
        self.facts.push((label, value.into()));
    }
}

#[derive(Clone, Copy)]
pub struct Tooltip {
    tip: RwSignal<Option<Tip>>,
    /// The pointer's x and y in the window.
    pointer: RwSignal<(i32, i32)>,
}

pub fn tooltip() -> Tooltip {
    use_context().unwrap_or_else(Tooltip::provide)
}

/// The CSS that places the tooltip along one axis. It opens towards the larger part of the window.
fn offset(pointer: i32, window_size: Result<JsValue, JsValue>, near_edge: &str, far_edge: &str) -> String {
    let window_size = window_size.ok().and_then(|size| size.as_f64()).unwrap_or(0.0) as i32;
    if pointer * 5 > window_size * 3 {
        format!("{far_edge}:{}px;", window_size - pointer + 12)
    } else {
        format!("{near_edge}:{}px;", pointer + 14)
    }
}

impl Tooltip {
    pub fn provide() -> Tooltip {
        let tooltip = Tooltip { tip: RwSignal::default(), pointer: RwSignal::default() };
        provide_context(tooltip);
        tooltip
    }

    pub fn follow(self, event: &MouseEvent) {
        self.pointer.set((event.client_x(), event.client_y()));
    }

    /// As `follow`, but at `y` in the window, so that it does not cover what is above that.
    pub fn follow_at(self, event: &MouseEvent, y: i32) {
        self.pointer.set((event.client_x(), y));
    }

    pub fn set(self, tip: Option<Tip>) {
        if self.tip.with_untracked(|shown| *shown != tip) {
            self.tip.set(tip);
        }
    }

    pub fn hide(self) {
        self.set(None);
    }

    pub fn view(self) -> impl IntoView {
        let position = move || {
            let (x, y) = self.pointer.get();
            offset(x, window().inner_width(), "left", "right") + &offset(y, window().inner_height(), "top", "bottom")
        };
        let tip_view = move |Tip { title, facts, stack }| {
            let facts = facts.into_iter().map(|(label, value)| view! { <dt>{label}</dt><dd>{value}</dd> });
            let frames: Vec<_> = stack.into_iter().map(|frame| view! { <li>{frame}</li> }).collect();
            view! {
                <div class="tooltip" role="tooltip" style=position>
                    <strong>{title}</strong>
                    <dl>{facts.collect_view()}</dl>
                    {(!frames.is_empty()).then(|| view! { <ol>{frames}</ol> })}
                </div>
            }
        };
        move || self.tip.get().map(tip_view)
    }
}
