//! The keys that work everywhere, and the list of all keys.

use fathom_schemas::filter::TransformKind;
use leptos::ev::KeyboardEvent;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use crate::browser::focus;
use crate::navigation::Navigation;
use crate::screens::TABS;

pub const TRANSFORM_KEYS: [(&str, TransformKind); 5] = [
    ("f", TransformKind::Focus),
    ("m", TransformKind::Merge),
    ("d", TransformKind::Drop),
    ("r", TransformKind::CollapseRecursion),
    ("c", TransformKind::CollapseLibrary),
];

const HELP: [(&str, &[(&str, &str)]); 4] = [
    (
        "Anywhere",
        &[
            ("?", "Show these keys"),
            ("1 – 9", "Go to a view"),
            ("h", "Go to Threading"),
            ("b", "Compare with a base"),
            ("/", "Search"),
            ("v", "Put the keyboard on the view"),
            ("t", "Put the keyboard on the timeline"),
            ("i", "Invert the flame graph"),
            ("x", "Clear every filter"),
            ("Alt ←", "Undo, as the browser's Back"),
            ("Ctrl ↵", "Run the SQL query"),
        ],
    ),
    (
        "The selected function",
        &[
            ("f", "Focus: keep its stacks, with it as the root"),
            ("m", "Merge it into its callers"),
            ("d", "Drop the samples that have it"),
            ("r", "Collapse its recursion"),
            ("c", "Collapse its library"),
        ],
    ),
    (
        "Tables and flame graphs",
        &[
            ("↑ ↓", "Move"),
            ("← →", "Close and open a row; move along a graph"),
            ("↵", "Open a row's source; zoom into a box"),
            ("Esc", "Zoom out"),
        ],
    ),
    (
        "Timeline, focused or under the pointer",
        &[
            ("w s", "Zoom in and out, as the wheel does"),
            ("a d", "Pan, as Shift and the wheel do"),
            ("0", "Show the whole run"),
            ("g", "Filter to the time on show"),
            ("z", "Zoom to the filtered range"),
            ("↑ ↓ ↵", "Choose a track, and filter to it"),
            ("Esc", "Clear the range"),
        ],
    ),
];

/// What an exported file lacks.
const SERVER_KEYS: [&str; 6] = ["h", "b", "Ctrl ↵", "g", "z", "↑ ↓ ↵"];

/// The key, unless it is typed into a field, is part of a browser shortcut, or has been dealt with.
pub fn plain_key(event: &KeyboardEvent) -> Option<String> {
    let field = event.target().and_then(|target| target.dyn_into::<web_sys::Element>().ok());
    let is_typing =
        field.is_some_and(|field| field.matches("input:not([type=checkbox]), textarea, select").unwrap_or(false));
    (!is_typing && !event.ctrl_key() && !event.meta_key() && !event.alt_key() && !event.default_prevented())
        .then(|| event.key())
}

/// Whether the key was pressed while no element had the focus.
pub fn is_unfocused(event: &KeyboardEvent) -> bool {
    let target = event.target().and_then(|target| target.dyn_into::<web_sys::HtmlElement>().ok());
    target == document().body()
}

/// Returns whether the key meant something.
pub fn on_run_key(key: &str, navigation: Navigation) -> bool {
    let tab = key.parse::<usize>().ok().and_then(|number| TABS.get(number.checked_sub(1)?));
    match (key, tab, TRANSFORM_KEYS.iter().find(|(known, _)| *known == key)) {
        (_, Some(&page), _) => navigation.show(page, None),
        (.., Some(&(_, kind))) => navigation.transform(kind),
        ("h", ..) => navigation.show(fathom_schemas::view::Page::Threading, None),
        ("b", ..) => navigation.show(fathom_schemas::view::Page::Compare, None),
        ("/", ..) => _ = focus("#search"),
        ("t", ..) => _ = focus(".timeline .canvas"),
        ("v", ..) => _ = focus(".view [tabindex='0'], .view textarea, .view a"),
        ("i", ..) => navigation.push(|view| (view.is_inverted, view.zoom) = (!view.is_inverted, None)),
        ("x", ..) => navigation.push(|view| view.filter = Default::default()),
        _ => return false,
    }
    true
}

#[component]
pub fn Help(is_open: RwSignal<bool>) -> impl IntoView {
    let section = |(title, keys): (&'static str, &'static [(&'static str, &'static str)])| {
        let key =
            |&(key, meaning): &(&'static str, &'static str)| view! { <dt><kbd>{key}</kbd></dt><dd>{meaning}</dd> };
        view! { <section><h2>{title}</h2><dl>{keys.iter().filter(|(key, _)| crate::access::has_server() || !SERVER_KEYS.contains(key)).map(key).collect_view()}</dl></section> }
    };
    view! {
        <Show when=move || is_open.get()>
            <div class="backdrop" on:click=move |_| is_open.set(false)>
                <div class="help" role="dialog" aria-label="Keys">{HELP.map(section)}</div>
            </div>
        </Show>
    }
}
