//! Light or dark: as the system has it, until the user chooses.

use fathom_wasm_viewer::palette::{DARK, LIGHT, Palette};
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use wasm_bindgen::closure::Closure;

use crate::browser::{remember, remembered};

#[derive(Clone, Copy)]
pub struct Theme {
    is_dark: RwSignal<bool>,
}

pub fn theme() -> Theme {
    use_context().unwrap_or_else(Theme::provide)
}

impl Theme {
    pub fn provide() -> Theme {
        let system = window().match_media("(prefers-color-scheme: dark)").ok().flatten();
        let listened = system.clone();
        let wants_dark = move || {
            remembered("theme")
                .map_or_else(|| system.as_ref().is_some_and(|dark| dark.matches()), |chosen| chosen == "dark")
        };
        let theme = Theme { is_dark: RwSignal::new(wants_dark()) };
        let on_change = Closure::<dyn Fn()>::new(move || theme.is_dark.set(wants_dark())).into_js_value();
        listened.inspect(|query| query.set_onchange(Some(on_change.unchecked_ref())));
        Effect::new(move |_| {
            document().document_element().inspect(|root| _ = root.set_attribute("data-theme", theme.name())).is_some()
        });
        provide_context(theme);
        theme
    }

    fn name(self) -> &'static str {
        if self.is_dark.get() { "dark" } else { "light" }
    }

    pub fn palette(self) -> &'static Palette {
        if self.is_dark.get() { &DARK } else { &LIGHT }
    }

    pub fn toggle(self) {
        self.is_dark.update(|is_dark| *is_dark = !*is_dark);
        remember("theme", untrack(|| self.name()));
    }
}
