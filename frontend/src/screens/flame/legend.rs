//! The legend of a flame graph's colours, and the menu that chooses them.

use fathom_schemas::text::{clip, printable};
use fathom_schemas::view::Colouring;
use fathom_wasm_viewer::flame::Flame;
use fathom_wasm_viewer::palette::{Colour, Scheme};
use leptos::prelude::*;

use super::{highlighted_search, modules};
use crate::api::Remote;
use crate::open_run::OpenRun;
use crate::theme::theme;
use crate::widgets::{Menu, MenuItem};

fn entry((name, colour): (String, Colour)) -> impl IntoView {
    view! { <li><i style:background=colour.css()></i>{clip(&printable(&name), 24).into_owned()}</li> }
}

fn colouring_item(colouring: &Colouring) -> MenuItem {
    MenuItem::new(colouring.name(), format!("Colour by {}", colouring.label().to_lowercase()))
}

#[component]
pub fn Legend(run: OpenRun, flame: Remote<Flame>) -> impl IntoView {
    let navigation = run.navigation;
    let theme = theme();
    let modules = modules(run);
    let colouring = navigation.select(|view| view.colouring);
    let is_searching = navigation.select(|view| !highlighted_search(view).is_empty());
    let entries = move || {
        let scheme = Scheme { palette: theme.palette(), colouring: colouring.get(), modules: &modules.get() };
        let mut entries = flame.with(|flame| flame.legend(&scheme))?;
        if is_searching.get() {
            entries.push(("Matches the search".to_owned(), scheme.palette.matched));
        }
        Some(entries.into_iter().map(entry).collect_view())
    };
    let items: Vec<_> = Colouring::ALL.iter().map(colouring_item).collect();
    view! {
        <ul class="legend" aria-label="Legend">{entries}</ul>
        <Show when=move || !flame.is_some_and(|flame| flame.is_differential)>
            <Menu label="Colours" items=items.clone() value=Signal::derive(move || colouring.get().name().to_owned())
                choose=move |name| navigation.push(|view| view.colouring = name.parse().unwrap_or_default()) />
        </Show>
    }
}
