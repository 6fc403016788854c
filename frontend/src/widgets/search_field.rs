//! A search field whose text is in the link, and which of its edits are steps that Back undoes.

use std::time::Duration;

use fathom_schemas::view::ViewState;
use leptos::ev::KeyboardEvent;
use leptos::prelude::*;

use crate::browser::Debounce;
use crate::navigation::Navigation;

const TYPING_PAUSE: Duration = Duration::from_millis(180);

/// As in a text editor, typing on is one step, and so is deleting on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Edit {
    is_deletion: bool,
    /// The entry of the browser's history that has it.
    step: u32,
}

type SetText = fn(&mut ViewState, String);

/// Puts `text` into the view in place of `old`, and returns that edit. `last` is the one that it may continue.
fn apply(navigation: Navigation, set_text: SetText, old: String, text: String, last: Option<Edit>) -> Option<Edit> {
    let text = if text.trim().is_empty() { String::new() } else { text };
    if text == old {
        return last;
    }
    let is_deletion = old.starts_with(&text);
    let is_at_end = is_deletion || text.starts_with(&old);
    let change = move |view: &mut ViewState| set_text(view, text);
    if is_at_end && last == Some(Edit { is_deletion, step: navigation.step() }) {
        navigation.replace(change);
    } else {
        navigation.push(change);
    }
    Some(Edit { is_deletion, step: navigation.step() })
}

#[component]
pub fn SearchField(
    navigation: Navigation,
    id: &'static str,
    label: &'static str,
    placeholder: &'static str,
    title: &'static str,
    text: fn(&ViewState) -> &String,
    set_text: SetText,
    /// Moves the keyboard to what was found.
    on_enter: fn(),
) -> impl IntoView {
    let search = navigation.select(move |view| text(view).clone());
    let apply = move |text, last| apply(navigation, set_text, search.get_untracked(), text, last);
    let typing = Debounce::new();
    let last_edit = StoredValue::new(None);
    let on_input = move |event| {
        let text = event_target_value(&event);
        typing.after(TYPING_PAUSE, move || last_edit.set_value(apply(text, last_edit.get_value())));
    };
    // Leaving the field ends the step, and applies what was typed just before.
    let on_blur = move |event| {
        if typing.cancel() {
            apply(event_target_value(&event), last_edit.get_value());
        }
        last_edit.try_set_value(None);
    };
    let on_key = move |event: KeyboardEvent| {
        if event.key() == "Enter" {
            on_enter();
        }
    };
    view! {
        <input id=id type="search" placeholder=placeholder title=title
            aria-label=label autocomplete="off" spellcheck="false" prop:value=search
            on:input=on_input on:blur=on_blur on:keydown=on_key />
    }
}
