//! The query's text, with completion of tables, columns and keywords.

use fathom_calls::CompactSort;
use leptos::ev::KeyboardEvent;
use leptos::html;
use leptos::prelude::*;

const MAX_SUGGESTIONS: usize = 8;
const WORDS: &str = "select distinct from where group order having limit join using between case count sum avg coalesce desc like with shaped_frames";

/// The word that ends at the caret, and where it is.
#[derive(Clone, Debug, Default, PartialEq)]
struct Completion {
    suggestions: Vec<&'static str>,
    /// In UTF-16 units, as the browser counts.
    start: u32,
    end: u32,
    /// Where the word begins on screen: a line, and characters into it.
    line: usize,
    column: usize,
}

fn completion(text: &str, caret: u32) -> Option<Completion> {
    let before = String::from_utf16_lossy(&text.encode_utf16().take(caret as usize).collect::<Vec<_>>());
    let rest = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let word = Some(before[rest.len()..].to_ascii_lowercase())
        .filter(|word| word.len() >= 2 && rest.matches('\'').count() % 2 == 0)?;
    // The columns of tables that the query names come first.
    let mut tables = fathom_schemas::sql::tables();
    tables.compact_sort_by_key(|table| !text.contains(table.name));
    let columns = tables.iter().flat_map(|table| table.columns.iter().map(|column| column.name));
    let mut suggestions = Vec::new();
    for name in tables.iter().map(|table| table.name).chain(columns).chain(WORDS.split(' ')) {
        if name.starts_with(&word)
            && name != word
            && !suggestions.contains(&name)
            && suggestions.len() < MAX_SUGGESTIONS
        {
            suggestions.push(name);
        }
    }
    let (line, column) = (rest.matches('\n').count(), rest.rsplit('\n').next().unwrap_or_default().chars().count());
    (!suggestions.is_empty()).then_some(Completion {
        suggestions,
        start: caret - word.len() as u32,
        end: caret,
        line,
        column,
    })
}

/// The caret goes to `place` when that is set, as it is by an error.
#[component]
pub fn Editor(draft: RwSignal<String>, place: Signal<Option<(u32, u32)>>, run: impl Fn() + 'static) -> impl IntoView {
    let (field, offered, chosen) =
        (NodeRef::<html::Textarea>::new(), RwSignal::new(None::<Completion>), RwSignal::new(0usize));
    Effect::new(move |_| {
        let ((line, column), field) = (place.get()?, field.get()?);
        let text = field.value();
        let above: usize =
            text.split('\n').take(line.checked_sub(1)? as usize).map(|line| line.encode_utf16().count() + 1).sum();
        let at = above as u32 + column.saturating_sub(1);
        field.focus().and_then(|()| field.set_selection_range(at, at + 1)).ok()
    });

    let on_input = move |_| {
        let Some(field) = field.get_untracked() else { return };
        draft.set(field.value());
        offered.set(field.selection_start().ok().flatten().and_then(|caret| completion(&field.value(), caret)));
        chosen.set(0);
    };
    let accept = move |index: usize| {
        let (field, offer) = (field.get_untracked()?, offered.try_update(Option::take)??);
        field
            .set_range_text_with_start_and_end_and_mode(offer.suggestions.get(index)?, offer.start, offer.end, "end")
            .ok()?;
        draft.set(field.value());
        Some(())
    };
    let on_key = move |event: KeyboardEvent| {
        let count = offered.with_untracked(|offer| offer.as_ref().map_or(0, |offer| offer.suggestions.len()));
        match event.key().as_str() {
            "Enter" if event.ctrl_key() || event.meta_key() => {
                offered.set(None);
                run();
            }
            _ if count == 0 => return,
            "Tab" => _ = accept(chosen.get_untracked()),
            "ArrowDown" => chosen.update(|chosen| *chosen = (*chosen + 1) % count),
            "ArrowUp" => chosen.update(|chosen| *chosen = (*chosen + count - 1) % count),
            _ => return offered.set(None),
        }
        event.prevent_default();
    };
    let menu = move |offer: Completion| {
        let (left, top) = field.get_untracked().map_or((0, 0), |field| (field.scroll_left(), field.scroll_top()));
        let place = format!(
            "left:calc({}ch + {}px);top:calc({} * var(--code-line) + {}px)",
            offer.column,
            6 - left,
            offer.line + 1,
            12 - top
        );
        let option = move |(index, name): (usize, &'static str)| {
            let choose = move |event: leptos::ev::MouseEvent| {
                event.prevent_default();
                accept(index);
            };
            view! { <li role="option" aria-selected=move || (chosen.get() == index).to_string() on:mousedown=choose>{name}<kbd>"Tab"</kbd></li> }
        };
        view! { <ul role="listbox" aria-label="Completions" style=place>{offer.suggestions.into_iter().enumerate().map(option).collect_view()}</ul> }
    };
    view! {
        <div class="editor">
            <textarea node_ref=field aria-label="Query" spellcheck="false" autocomplete="off" wrap="off" prop:value=draft
                on:input=on_input on:keydown=on_key on:blur=move |_| offered.set(None) on:click=move |_| offered.set(None)></textarea>
            {move || offered.get().map(menu)}
        </div>
    }
}
