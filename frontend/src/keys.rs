//! The keys that work everywhere, and the list of all keys.

use fathom_schemas::filter::{Filter, TransformKind};
use fathom_schemas::view::Page;
use leptos::ev::{KeyboardEvent, MouseEvent};
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::HtmlElement;

use crate::access;
use crate::browser::{focus, has_element};
use crate::focus::focus_view;
use crate::navigation::Navigation;

/// The views that the keys 1 to 9 go to.
const NUMBERED_PAGES: [Page; 9] = [
    Page::Summary,
    Page::BottomUp,
    Page::TopDown,
    Page::CallerCallee,
    Page::FlameGraph,
    Page::FlameChart,
    Page::Source,
    Page::Sql,
    Page::Log,
];

pub const TRANSFORM_KEYS: [(&str, TransformKind); 5] = [
    ("f", TransformKind::Focus),
    ("m", TransformKind::Merge),
    ("d", TransformKind::Drop),
    ("r", TransformKind::CollapseRecursion),
    ("c", TransformKind::CollapseLibrary),
];

/// Each section's title, and its keys with their meanings.
const HELP: [(&str, &[(&str, &str)]); 5] = [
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
            ("Shift F10", "Open its menu, as the Menu key and a right click do"),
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
            ("↑ ↓", "Move; pick a line in Source"),
            ("n p", "Pick the next or previous line with samples"),
            ("← →", "Close and open a row; move along a graph"),
            ("↵", "Open a row's source; zoom into a box, or unfold it; follow a jump"),
            ("Shift ↵", "Open a compared row's source in the base"),
            ("Space", "Open or close a thread of the flame chart"),
            ("Esc", "Zoom out"),
        ],
    ),
    (
        "Timeline or flame chart, focused or pointed at",
        &[
            ("w s", "Zoom in and out, as the wheel does"),
            ("a d", "Pan, as Shift and the wheel do"),
            ("0", "Show the whole run"),
            ("g", "Filter to the time on show"),
            ("z", "Zoom to the filtered range"),
            ("Esc", "Clear the selected wait, or the range"),
        ],
    ),
    (
        "Tracks, with the keyboard on the timeline",
        &[
            ("↑ ↓ ↵", "Choose a track, and filter to it"),
            ("← →", "Close and open a group"),
            ("p", "Pin the track that ↑ ↓ have chosen, or unpin it"),
            ("Del", "Hide it, or show it again"),
            ("Shift ↑ ↓", "Make it shorter or taller"),
            ("- +", "The same for all tracks"),
            ("< >", "The same for the whole timeline"),
            ("l", "In a threading run, select its longest wait on show"),
            ("T", "Find tracks; Tab goes on to their order"),
        ],
    ),
];

/// The keys of `HELP` that do nothing in an exported page.
const SERVER_KEYS: [&str; 9] = ["Space", "h", "b", "Ctrl ↵", "Shift ↵", "n p", "g", "z", "↑ ↓ ↵"];

fn target_element(event: &KeyboardEvent) -> Option<HtmlElement> {
    event.target()?.dyn_into().ok()
}

/// The key, unless it is typed into a field or a dialog, is part of a browser shortcut, or has been dealt with.
pub fn plain_key(event: &KeyboardEvent) -> Option<String> {
    let is_field = |element: HtmlElement| element.matches("input:not([type=checkbox]), textarea, select") == Ok(true);
    let is_typing = target_element(event).is_some_and(is_field) || has_element("dialog[open]");
    let is_shortcut = event.ctrl_key() || event.meta_key() || event.alt_key();
    if is_typing || is_shortcut || event.default_prevented() { None } else { Some(event.key()) }
}

/// Whether the key was pressed while no element had the focus.
pub fn is_unfocused(event: &KeyboardEvent) -> bool {
    target_element(event) == document().body()
}

/// Whether Ctrl, Cmd or Shift was held. Such a click adds to a selection, or opens a link elsewhere.
pub fn has_modifier(event: &MouseEvent) -> bool {
    event.ctrl_key() || event.meta_key() || event.shift_key()
}

/// Whether it is the second click of a double click, which must not send a command again.
pub fn is_repeated(event: &MouseEvent) -> bool {
    event.detail() > 1
}

fn numbered_page(key: &str) -> Option<Page> {
    let number: usize = key.parse().ok()?;
    NUMBERED_PAGES.get(number.checked_sub(1)?).copied()
}

pub fn key_of_page(page: Page) -> Option<String> {
    NUMBERED_PAGES.iter().position(|&other| other == page).map(|index| (index + 1).to_string())
}

/// Handles the keys that work in every view of a run. Returns whether the key was one of them.
pub fn on_run_key(key: &str, navigation: Navigation) -> bool {
    if let Some(page) = numbered_page(key) {
        navigation.show(page, None);
        return true;
    }
    if let Some(&(_, kind)) = TRANSFORM_KEYS.iter().find(|(known, _)| *known == key) {
        navigation.transform(kind);
        return true;
    }
    match key {
        "h" => navigation.show(Page::Threading, None),
        "b" => navigation.show(Page::Compare, None),
        "/" => focus("#search"),
        "t" => focus(".timeline .canvas"),
        "T" => focus("#find-tracks"),
        "v" => {
            if has_element(".view textarea") {
                focus(".view textarea")
            } else {
                focus_view()
            }
        }
        "i" => navigation.push(|view| {
            view.is_inverted = !view.is_inverted;
            view.zoom = None;
        }),
        "x" => navigation.push(|view| view.filter = Filter::default()),
        _ => return false,
    }
    true
}

fn help_section((title, keys): (&'static str, &'static [(&'static str, &'static str)])) -> impl IntoView {
    let working = keys.iter().filter(|(key, _)| access::has_server() || !SERVER_KEYS.contains(key));
    let entries = working.map(|&(key, meaning)| view! { <dt><kbd>{key}</kbd></dt><dd>{meaning}</dd> });
    view! { <section><h2>{title}</h2><dl>{entries.collect_view()}</dl></section> }
}

/// What the dialog of keys holds.
pub fn help() -> impl IntoView {
    HELP.map(help_section)
}
