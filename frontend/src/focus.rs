//! Keeps the keyboard on the view, so that it never falls to the page, where the arrows do nothing.

use leptos::prelude::*;

use crate::browser::{element, has_element};

/// Gives the keyboard to the view's table or graph, or else to what scrolls there.
pub fn focus_view() {
    let Some(target) = [".view [tabindex='0']", ".view .scroll", ".view"].into_iter().find_map(element) else { return };
    if !target.has_attribute("tabindex") {
        target.set_tab_index(-1);
    }
    let _ = target.focus();
}

/// Moves the keyboard to a view that is about to be drawn, unless the user is typing, or in a dialog or a menu.
pub fn focus_new_view() {
    request_animation_frame(|| {
        if !has_element("dialog[open], [role=menu], :is(input:not([type=checkbox]), textarea):focus") {
            focus_view();
        }
    });
}

/// Moves the keyboard to the view, if the element that has it is removed by what is about to be drawn.
pub fn catch_lost_focus() {
    let Some(focused) = document().active_element() else { return };
    request_animation_frame(move || {
        if !focused.is_connected() && document().active_element() == document().body().map(Into::into) {
            focus_view();
        }
    });
}
