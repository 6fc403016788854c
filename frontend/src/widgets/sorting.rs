//! The order of a table, which is part of the link, and the headings that change it.

use fathom_schemas::view::{SortKey, ViewState};
use leptos::ev::KeyboardEvent;
use leptos::prelude::*;

use crate::navigation::Navigation;

/// The column that a table is sorted by. Numbers go from the largest down and names from A, unless reversed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortOrder {
    pub key: SortKey,
    pub is_reversed: bool,
}

impl SortOrder {
    pub fn of(view: &ViewState) -> SortOrder {
        SortOrder { key: view.sort, is_reversed: view.is_sort_reversed }
    }

    /// The heading of the column of `key`. A click sorts by it, and another reverses the order.
    pub fn heading(self, navigation: Navigation, key: SortKey, text: String) -> impl IntoView {
        let is_current = key == self.key;
        let is_number = !matches!(key, SortKey::Name | SortKey::Module);
        let direction = if is_number != self.is_reversed { "descending" } else { "ascending" };
        let sort = move |_| {
            navigation.push(|view| {
                view.sort = key;
                view.is_sort_reversed = is_current && !self.is_reversed;
            })
        };
        // Enter presses the button, and must not open the table's row too.
        let keep_enter = |event: KeyboardEvent| {
            if event.key() == "Enter" {
                event.stop_propagation();
            }
        };
        // A column may have no heading, and then cannot be sorted.
        let button = (!text.is_empty())
            .then(|| view! { <button class:number=is_number on:click=sort on:keydown=keep_enter>{text}</button> });
        view! {
            <span class="sortable" role="columnheader" aria-sort=is_current.then_some(direction)>{button}</span>
        }
    }
}
