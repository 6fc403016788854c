//! A modal dialog. The browser keeps the keyboard inside it, closes it on Escape, and gives the focus back.

use leptos::ev::{KeyboardEvent, MouseEvent};
use leptos::html;
use leptos::prelude::*;

use crate::keys::is_repeated;

/// It opens when it is drawn, and clears `is_open` when it has closed. Draw it only while that is set.
#[component]
pub fn Dialog(
    label: &'static str,
    /// The class of the box that holds `children`.
    kind: &'static str,
    is_open: RwSignal<bool>,
    /// A key that closes it, besides Escape.
    #[prop(optional)]
    closing_key: Option<&'static str>,
    children: Children,
) -> impl IntoView {
    let dialog = NodeRef::<html::Dialog>::new();
    Effect::new(move || {
        if let Some(dialog) = dialog.get() {
            let _ = dialog.show_modal();
        }
    });
    let close = move || {
        if let Some(dialog) = dialog.get_untracked() {
            dialog.close();
        }
    };
    // The box fills the dialog, so only a click on the backdrop has the dialog itself as its target.
    let on_click = move |event: MouseEvent| {
        if event.target() == event.current_target() && !is_repeated(&event) {
            close();
        }
    };
    let on_key = move |event: KeyboardEvent| {
        if closing_key == Some(event.key().as_str()) {
            event.prevent_default();
            close();
        }
    };
    view! {
        <dialog node_ref=dialog aria-label=label on:close=move |_| is_open.set(false) on:click=on_click on:keydown=on_key>
            <div class=kind tabindex="0">{children()}</div>
        </dialog>
    }
}
