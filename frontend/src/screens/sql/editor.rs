//! The field for the query's text, with a menu of completions.

use leptos::ev::{KeyboardEvent, MouseEvent};
use leptos::html;
use leptos::prelude::*;
use web_sys::HtmlTextAreaElement;

use super::completion::{Completion, complete};

/// Focuses the field and selects one character. Lines and columns count from 1.
fn select_character(field: &HtmlTextAreaElement, line: u32, column: u32) {
    let Some(lines_above) = line.checked_sub(1) else { return };
    let text = field.value();
    let line_start: usize =
        text.split('\n').take(lines_above as usize).map(|line| line.encode_utf16().count() + 1).sum();
    let offset = line_start as u32 + column.saturating_sub(1);
    let _ = field.focus();
    let _ = field.set_selection_range(offset, offset + 1);
}

#[derive(Clone, Copy)]
struct CompletionMenu {
    field: NodeRef<html::Textarea>,
    draft: RwSignal<String>,
    /// None while the menu is closed.
    completion: RwSignal<Option<Completion>>,
    highlighted: RwSignal<usize>,
}

impl CompletionMenu {
    fn close(self) {
        self.completion.set(None);
    }

    fn on_input(self) {
        let Some(field) = self.field.get_untracked() else { return };
        let text = field.value();
        let caret = field.selection_start().ok().flatten();
        self.completion.set(caret.and_then(|caret| complete(&text, caret)));
        self.highlighted.set(0);
        self.draft.set(text);
    }

    fn accept(self, index: usize) {
        let Some(field) = self.field.get_untracked() else { return };
        let Some(Completion { suggestions, start, end, .. }) = self.completion.get_untracked() else { return };
        self.close();
        if let Some(name) = suggestions.get(index)
            && field.set_range_text_with_start_and_end_and_mode(name, start, end, "end").is_ok()
        {
            self.draft.set(field.value());
        }
    }

    fn on_key(self, event: &KeyboardEvent) {
        let Some(completion) = self.completion.get_untracked() else { return };
        let count = completion.suggestions.len();
        let highlighted = self.highlighted.get_untracked();
        match event.key().as_str() {
            "Tab" => self.accept(highlighted),
            "ArrowDown" => self.highlighted.set((highlighted + 1) % count),
            "ArrowUp" => self.highlighted.set((highlighted + count - 1) % count),
            _ => return self.close(),
        }
        event.prevent_default();
    }

    /// The list of suggestions, placed under the word's first character.
    fn view(self, completion: Completion) -> impl IntoView {
        let field = self.field.get_untracked();
        let left_pixels = 6 - field.as_ref().map_or(0, |field| field.scroll_left());
        let top_pixels = 12 - field.as_ref().map_or(0, |field| field.scroll_top());
        let position = format!(
            "left:calc({}ch + {left_pixels}px);top:calc({} * var(--code-line) + {top_pixels}px)",
            completion.column,
            completion.line + 1,
        );
        let option = move |(index, name): (usize, &'static str)| {
            let is_highlighted = move || (self.highlighted.get() == index).to_string();
            let choose = move |event: MouseEvent| {
                // The field keeps the focus.
                event.prevent_default();
                self.accept(index);
            };
            view! { <li role="option" aria-selected=is_highlighted on:mousedown=choose>{name}<kbd>"Tab"</kbd></li> }
        };
        let options = completion.suggestions.into_iter().enumerate().map(option).collect_view();
        view! { <ul role="listbox" aria-label="Completions" style=position>{options}</ul> }
    }
}

#[component]
pub fn Editor(
    draft: RwSignal<String>,
    /// The line and column of an error, to which the caret goes.
    error_position: Signal<Option<(u32, u32)>>,
    submit: impl Fn() + 'static,
) -> impl IntoView {
    let field = NodeRef::<html::Textarea>::new();
    let menu = CompletionMenu { field, draft, completion: RwSignal::new(None), highlighted: RwSignal::new(0) };
    Effect::new(move || {
        if let Some((line, column)) = error_position.get()
            && let Some(field) = field.get()
        {
            select_character(&field, line, column);
        }
    });
    let on_key = move |event: KeyboardEvent| {
        if event.key() == "Enter" && (event.ctrl_key() || event.meta_key()) {
            event.prevent_default();
            menu.close();
            submit();
        } else {
            menu.on_key(&event);
        }
    };
    view! {
        <div class="editor">
            <textarea node_ref=field aria-label="Query" spellcheck="false" autocomplete="off" wrap="off" prop:value=draft
                on:input=move |_| menu.on_input() on:keydown=on_key
                on:blur=move |_| menu.close() on:click=move |_| menu.close()></textarea>
            {move || menu.completion.get().map(|completion| menu.view(completion))}
        </div>
    }
}
