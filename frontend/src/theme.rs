//! Light or dark: as the system has it, until the user chooses.

use fathom_wasm_viewer::palette::{DARK, LIGHT, Palette};
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use wasm_bindgen::closure::Closure;
use web_sys::MediaQueryList;

use crate::browser::{remember, remembered};

#[derive(Clone, Copy)]
pub struct Theme {
    is_dark: RwSignal<bool>,
}

pub fn theme() -> Theme {
    use_context().unwrap_or_else(Theme::provide)
}

fn system_preference() -> Option<MediaQueryList> {
    window().match_media("(prefers-color-scheme: dark)").ok()?
}

fn prefers_dark() -> bool {
    match remembered("theme") {
        Some(chosen) => chosen == "dark",
        None => system_preference().is_some_and(|dark| dark.matches()),
    }
}

impl Theme {
    pub fn provide() -> Theme {
        let theme = Theme { is_dark: RwSignal::new(prefers_dark()) };
        if let Some(preference) = system_preference() {
            let on_change = Closure::<dyn Fn()>::new(move || theme.is_dark.set(prefers_dark())).into_js_value();
            preference.set_onchange(Some(on_change.unchecked_ref()));
            // Some browsers stop calling back once nothing refers to the query.
            StoredValue::new_local(preference);
        }
        Effect::new(move || {
            if let Some(root) = document().document_element() {
                let _ = root.set_attribute("data-theme", theme.name());
            }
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
