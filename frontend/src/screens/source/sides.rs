//! In a comparison, the choice between the function as the base has it and as the new side has it.

use fathom_schemas::text::printable;
use leptos::prelude::*;

use super::columns::Columns;
use super::listing::Listing;
use crate::api::Remote;
use crate::navigation::Navigation;
use crate::widgets::Segmented;

/// A click on the other side, until that side's listing has come.
#[derive(Clone)]
struct Switch {
    to_base: bool,
    /// The number and text of the line that was selected.
    line: Option<(u32, String)>,
}

#[component]
pub fn SideChooser(navigation: Navigation, listing: Remote<Listing>, columns: Columns) -> impl IntoView {
    let has_base = navigation.select(|view| view.baseline.is_chosen());
    let is_of_base = Memo::new(move |_| listing.is_some_and(|listing| listing.base.is_some()));
    let switch = StoredValue::new(None::<Switch>);
    let lacking_side = RwSignal::new(None);
    let choose = move |to_base: bool| {
        if to_base == is_of_base.get_untracked() {
            return;
        }
        let with_text = |line| Some((line, listing.value.get_untracked()?.text_of(line)?));
        switch.set_value(Some(Switch { to_base, line: columns.selected_line().and_then(with_text) }));
        navigation.keep_selection();
        navigation.push(|view| view.shows_base_source = to_base);
    };

    // The server chooses the side that has the function. The link follows, so that Share and SQL know of the base.
    Effect::new(move || {
        let Some(shown) = listing.value.get().filter(|_| listing.is_current()) else { return };
        let is_of_base = shown.base.is_some();
        let switched = switch.try_update_value(Option::take).flatten();
        if let Some(Switch { to_base, .. }) = switched {
            lacking_side.set((to_base != is_of_base).then_some(if to_base { "The base" } else { "The new side" }));
        }
        navigation.replace(|view| {
            view.shows_base_source = is_of_base;
            if let Some(Switch { line, .. }) = switched {
                view.tables.line = line.and_then(|(line, text)| shown.moved_line(&text, line));
            }
        });
    });
    let subject = navigation.select(|view| (view.function.clone(), view.filter.clone()));
    Effect::new(move || {
        subject.with(|_| lacking_side.set(None));
    });

    let base_badge = move || {
        let title = listing.and_then(|listing| listing.base.clone())?;
        Some(view! { <span class="badge">{format!("In the base: {}", printable(&title))}</span> })
    };
    let lack = move || lacking_side.get().map(|side| format!("{side} has no samples of this function."));
    view! {
        <Show when=move || has_base.get()>
            <span class="hint" role="status">{lack}</span>
            {base_badge}
            <Segmented label="Side" all=&[true, false] text=|is_base| if is_base { "Base" } else { "New" }
                value=is_of_base choose />
        </Show>
    }
}
