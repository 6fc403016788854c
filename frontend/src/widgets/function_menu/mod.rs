//! The context menu of a function, wherever a run's views name one.
//!
//! A canvas opens it itself. A table needs only `function_name` in its row, or a link to a function in a `tr`. Any
//! other row can give such a link as its `data-menu-link`.

mod entries;
mod popup;

use fathom_schemas::filter::FunctionName;
use fathom_schemas::view::{Query, ViewState};
use leptos::ev::{self, KeyboardEvent};
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::Element;

use super::scroller::Point;
use crate::browser::element;
use crate::keys::plain_key;
use crate::open_run::OpenRun;
pub use entries::Entry;
use popup::Popup;

const NAMED: &str = "[data-function]";
/// The attribute that highlights the row whose menu is open.
const OPEN_MARK: &str = "data-has-menu";

/// The function that a menu is about.
#[derive(Clone, Default)]
pub struct MenuTarget {
    pub function: FunctionName,
    /// The view that its row links to. That has the row's event, so the other views of the function take it too.
    pub linked_view: Option<ViewState>,
    /// In a comparison, whether a side lacks the function.
    pub is_missing_in_base: bool,
    pub is_missing_in_new: bool,
    /// In a comparison by line, the row's line on each side.
    pub base_line: Option<u32>,
    pub new_line: Option<u32>,
    /// What only the place that opens the menu offers.
    pub more_entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct FunctionMenu {
    /// What it is open for, and where in the window.
    shown: RwSignal<Option<(MenuTarget, Point)>>,
}

pub fn function_menu() -> FunctionMenu {
    use_context().unwrap_or_else(FunctionMenu::provide)
}

/// Whether it is a key that opens a context menu.
pub fn is_menu_key(event: &KeyboardEvent) -> bool {
    plain_key(event).is_some_and(|key| key == "ContextMenu" || (key == "F10" && event.shift_key()))
}

/// The element itself if it matches, or else its first descendant that does.
fn within(element: &Element, selector: &str) -> Option<Element> {
    if element.matches(selector) == Ok(true) { Some(element.clone()) } else { element.query_selector(selector).ok()? }
}

/// The row that an element is in, and its function.
fn target_at(element: &Element) -> Option<(Element, MenuTarget)> {
    let row = element.closest(".row, tr, li").ok()?.or_else(|| element.closest(NAMED).ok()?)?;
    let menu_link = row.get_attribute("data-menu-link");
    let is_of_link = menu_link.is_some() || row.tag_name() == "TR";
    let href = menu_link.or_else(|| within(&row, "a[href^='?']")?.get_attribute("href"));
    let link = href.and_then(|href| Query::parse(&href).view().ok());
    let function: FunctionName = match within(&row, NAMED) {
        Some(named) => named.get_attribute("data-function")?.parse().ok()?,
        None => link.as_ref().filter(|_| is_of_link)?.function.clone()?,
    };
    let missing_in = row.get_attribute("data-missing-in");
    let line_in = |attribute: &str| row.get_attribute(attribute).and_then(|line| line.parse::<u32>().ok());
    let target = MenuTarget {
        linked_view: link.filter(|view| view.function.as_ref() == Some(&function)),
        function,
        is_missing_in_base: missing_in.as_deref() == Some("base"),
        is_missing_in_new: missing_in.as_deref() == Some("new"),
        base_line: line_in("data-base-line"),
        new_line: line_in("data-new-line"),
        more_entries: Vec::new(),
    };
    Some((row, target))
}

/// The row that has the keyboard, or else the selected function in the bar at the bottom.
fn target_of_keyboard() -> Option<(Element, MenuTarget)> {
    let focused = document().active_element()?;
    let is_grid = focused.get_attribute("role").as_deref() == Some("grid");
    let row = if is_grid { within(&focused, "[aria-selected=true]") } else { Some(focused) };
    row.and_then(|row| target_at(&row)).or_else(|| target_at(element("footer [data-function]")?.as_ref()))
}

impl FunctionMenu {
    pub fn provide() -> FunctionMenu {
        let menu = FunctionMenu { shown: RwSignal::new(None) };
        provide_context(menu);
        menu
    }

    pub fn open(self, target: MenuTarget, at: Point) {
        self.shown.set(Some((target, at)));
    }

    fn open_for_row(self, row: &Element, target: MenuTarget, at: Point) {
        let _ = row.set_attribute(OPEN_MARK, "");
        self.open(target, at);
    }

    fn close(self) {
        if let Some(row) = element(&format!("[{OPEN_MARK}]")) {
            let _ = row.remove_attribute(OPEN_MARK);
        }
        self.shown.try_set(None);
    }

    /// The menu while it is open. For as long as this is in the page, the tables' rows open it.
    pub fn view(self, run: OpenRun) -> impl IntoView {
        let pointer = window_event_listener(ev::contextmenu, move |event| {
            // With Shift it is the browser's own menu.
            if !event.default_prevented()
                && !event.shift_key()
                && let Some(element) = event.target().and_then(|target| target.dyn_into::<Element>().ok())
                && let Some((row, target)) = target_at(&element)
            {
                event.prevent_default();
                self.open_for_row(&row, target, Point::in_window(&event));
            }
        });
        let keyboard = window_event_listener(ev::keydown, move |event| {
            if is_menu_key(&event)
                && let Some((row, target)) = target_of_keyboard()
            {
                event.prevent_default();
                let bounds = within(&row, NAMED).as_ref().unwrap_or(&row).get_bounding_client_rect();
                self.open_for_row(&row, target, Point { x: bounds.left(), y: bounds.bottom() });
            }
        });
        on_cleanup(move || {
            pointer.remove();
            keyboard.remove();
        });
        move || {
            let (target, at) = self.shown.get()?;
            let groups = untrack(|| entries::entries(&target, run));
            let close = Callback::new(move |()| self.close());
            Some(view! { <Popup run name=target.function.name groups at close /> })
        }
    }
}
