//! The one tooltip, for canvases. It is part of the page, so its text is only ever text.

use leptos::ev::MouseEvent;
use leptos::prelude::*;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tip {
    pub title: String,
    pub facts: Vec<(&'static str, String)>,
    /// Innermost first.
    pub stack: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Tooltip {
    tip: RwSignal<Option<Tip>>,
    at: RwSignal<(i32, i32)>,
}

pub fn tooltip() -> Tooltip {
    use_context().unwrap_or_else(Tooltip::provide)
}

impl Tooltip {
    pub fn provide() -> Tooltip {
        let tooltip = Tooltip { tip: RwSignal::default(), at: RwSignal::default() };
        provide_context(tooltip);
        tooltip
    }

    pub fn follow(self, event: &MouseEvent) {
        self.at.set((event.client_x(), event.client_y()));
    }

    pub fn set(self, tip: Option<Tip>) {
        self.tip.maybe_update(|old| std::mem::replace(old, tip) != *old);
    }

    pub fn hide(self) {
        self.set(None);
    }

    pub fn view(self) -> impl IntoView {
        // It opens towards the larger part of the window.
        let place = move || {
            let side = |at: i32, size: Result<wasm_bindgen::JsValue, _>, near: &str, far: &str| match size
                .ok()
                .and_then(|size| size.as_f64())
                .unwrap_or(0.0)
                as i32
            {
                size if at * 5 > size * 3 => format!("{far}:{}px;", size - at + 12),
                _ => format!("{near}:{}px;", at + 14),
            };
            let (x, y) = self.at.get();
            side(x, window().inner_width(), "left", "right") + &side(y, window().inner_height(), "top", "bottom")
        };
        let shown = move |tip: Tip| {
            let facts =
                tip.facts.into_iter().map(|(label, value)| view! { <dt>{label}</dt><dd>{value}</dd> }).collect_view();
            let stack = (!tip.stack.is_empty()).then(
                || view! { <ol>{tip.stack.into_iter().map(|frame| view! { <li>{frame}</li> }).collect_view()}</ol> },
            );
            view! { <div class="tooltip" role="tooltip" style=place><strong>{tip.title}</strong><dl>{facts}</dl>{stack}</div> }
        };
        move || self.tip.get().map(shown)
    }
}
