//! The open menu: its place in the window, its keys, and the focus, which it takes and gives back.

use fathom_schemas::text::{printable, shorten_function};
use leptos::ev::{self, KeyboardEvent, MouseEvent};
use leptos::html;
use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::JsCast;
use web_sys::HtmlElement;

use super::entries::{Action, Entry};
use crate::browser::{copy, focus};
use crate::focus::focus_view;
use crate::keys::has_modifier;
use crate::navigation::href;
use crate::open_run::OpenRun;
use crate::widgets::scroller::Point;
use crate::widgets::tooltip::tooltip;

const NAME_CHARS: usize = 36;
/// The least distance from the window's edges.
const MARGIN: f64 = 4.0;

/// Where the menu begins along one axis: after the pointer, or else before it, or else as far in as it must.
fn place(pointer: f64, size: f64, window_size: f64) -> f64 {
    let last = window_size - size - MARGIN;
    let start = if pointer > last && pointer - size >= MARGIN { pointer - size } else { pointer };
    start.min(last).max(MARGIN)
}

#[derive(Clone, Copy)]
struct OpenMenu {
    run: OpenRun,
    entries: StoredValue<Vec<Entry>>,
    /// The index of the entry that has the keyboard.
    cursor: StoredValue<usize>,
    /// What had the keyboard before.
    opener: StoredValue<Option<HtmlElement>, LocalStorage>,
    close: Callback<()>,
}

impl OpenMenu {
    fn move_cursor(self, index: usize) {
        self.cursor.try_set_value(index);
        focus(&format!("#function-menu-{index}"));
    }

    fn dismiss(self) {
        let Some(opener) = self.opener.try_get_value() else { return };
        match opener.filter(|opener| opener.is_connected() && opener.tag_name() != "BODY") {
            Some(opener) => _ = opener.focus(),
            None => focus_view(),
        }
        self.close.try_run(());
    }

    fn activate(self, index: usize) {
        let Some(entry) = self.entries.with_value(|entries| entries.get(index).cloned()) else { return };
        self.dismiss();
        let OpenRun { navigation, problem, .. } = self.run;
        match entry.action {
            Action::Show(view) => {
                navigation.keep_selection();
                navigation.open(*view);
            }
            Action::Copy(text) => spawn_local(async move {
                if !copy(&text).await {
                    problem.try_set(Some("The browser refused to copy. Allow this page to use the clipboard".into()));
                }
            }),
        }
    }

    fn on_key(self, event: &KeyboardEvent) {
        // No key acts on the view behind the menu.
        event.stop_propagation();
        if event.ctrl_key() || event.meta_key() || event.alt_key() {
            return;
        }
        let count = self.entries.with_value(Vec::len).max(1);
        let cursor = self.cursor.get_value();
        match event.key().as_str() {
            "ArrowDown" => self.move_cursor((cursor + 1) % count),
            "ArrowUp" => self.move_cursor((cursor + count - 1) % count),
            "Home" | "PageUp" => self.move_cursor(0),
            "End" | "PageDown" => self.move_cursor(count - 1),
            "Enter" | " " => self.activate(cursor),
            "Escape" | "Tab" => self.dismiss(),
            key => {
                let has_key = |entry: &Entry| entry.key.as_deref() == Some(key);
                let Some(index) = self.entries.with_value(|entries| entries.iter().position(has_key)) else { return };
                self.activate(index);
            }
        }
        event.prevent_default();
    }

    /// An entry that shows a view is a link, so that it can be opened in another tab.
    fn entry_view(self, index: usize, entry: Entry) -> AnyView {
        let link = match &entry.action {
            Action::Show(view) => Some(href(view)),
            Action::Copy(_) => None,
        };
        let is_link = link.is_some();
        let on_click = move |event: MouseEvent| {
            event.stop_propagation();
            if !(is_link && has_modifier(&event)) {
                event.prevent_default();
                self.activate(index);
            }
        };
        let shown_key = entry.key.clone().map(|key| view! { <kbd aria-hidden="true">{key}</kbd> });
        view! {
            <a id=format!("function-menu-{index}") role="menuitem" tabindex="-1" href=link aria-keyshortcuts=entry.key
                on:click=on_click on:mousemove=move |_| self.move_cursor(index)>{entry.text}{shown_key}</a>
        }
        .into_any()
    }
}

#[component]
pub fn Popup(run: OpenRun, name: String, groups: Vec<Vec<Entry>>, at: Point, close: Callback<()>) -> impl IntoView {
    let menu = OpenMenu {
        run,
        entries: StoredValue::new(groups.concat()),
        cursor: StoredValue::new(0),
        opener: StoredValue::new_local(document().active_element().and_then(|element| element.dyn_into().ok())),
        close,
    };
    let tooltip = tooltip();
    let element = NodeRef::<html::Div>::new();
    let corner = RwSignal::new(Point::default());
    Effect::new(move || {
        let (Some(element), Some(page)) = (element.get(), document().document_element()) else { return };
        corner.set(Point {
            x: place(at.x, element.offset_width().into(), page.client_width().into()),
            y: place(at.y, element.offset_height().into(), page.client_height().into()),
        });
        tooltip.hide();
        menu.move_cursor(0);
    });
    let listeners = [
        window_event_listener(ev::popstate, move |_| menu.dismiss()),
        window_event_listener(ev::resize, move |_| menu.dismiss()),
    ];
    on_cleanup(move || {
        for listener in listeners {
            listener.remove();
        }
    });

    let mut items = Vec::new();
    let mut index = 0;
    for group in groups {
        items.push(view! { <hr /> }.into_any());
        for entry in group {
            items.push(menu.entry_view(index, entry));
            index += 1;
        }
    }
    let name = printable(&name).into_owned();
    let heading = shorten_function(&name, NAME_CHARS);
    let on_other_menu = move |event: MouseEvent| {
        event.prevent_default();
        menu.dismiss();
    };
    // The backdrop takes the click that closes the menu, which would otherwise zoom a graph or follow a link.
    view! {
        <div class="menu-backdrop" on:click=move |_| menu.dismiss() on:wheel=move |_| menu.dismiss()
            on:contextmenu=on_other_menu></div>
        <div class="menu" role="menu" tabindex="-1" aria-label=name.clone() node_ref=element
            style=move || corner.with(|corner| format!("left:{}px;top:{}px", corner.x, corner.y))
            on:keydown=move |event| menu.on_key(&event) on:contextmenu=|event| event.prevent_default()>
            <code aria-hidden="true" title=name.clone()>{heading}</code>
            {items}
        </div>
    }
}
