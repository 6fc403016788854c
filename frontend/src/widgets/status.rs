//! Messages, and what a pane says while it has nothing to show: loading, empty, or failed.

use leptos::prelude::*;

use crate::api::Remote;

/// One of Fathom's own messages, with its `commands` set as code.
pub fn prose(text: &str) -> impl IntoView + use<> {
    let part = |(index, part): (usize, &str)| {
        let is_quoted = index % 2 == 1;
        if is_quoted { view! { <code>{part.to_owned()}</code> }.into_any() } else { part.to_owned().into_any() }
    };
    text.split('`').enumerate().map(part).collect_view()
}

/// The message with a capital letter and one full stop.
fn as_sentence(message: &str) -> String {
    let mut letters = message.trim_end_matches('.').chars();
    let mut sentence = String::new();
    if let Some(first) = letters.next() {
        sentence.extend(first.to_uppercase());
    }
    sentence + letters.as_str() + "."
}

#[component]
pub fn Problem(message: String) -> impl IntoView {
    view! { <p class="problem" role="alert">{prose(&as_sentence(&message))}</p> }
}

/// A pane that has only this text.
pub fn notice_pane(text: &str) -> AnyView {
    view! { <section class="pane"><div class="cover"><p class="notice">{prose(text)}</p></div></section> }.into_any()
}

/// Lies over the pane that shows a request's answer.
/// While an older answer is still on show, only a thin bar tells that a new one is coming.
#[component]
pub fn RequestStatus<T: Send + Sync + 'static>(
    of: Remote<T>,
    /// What to say if the answer has nothing in it.
    #[prop(default = |_| None)]
    empty: fn(&T) -> Option<&'static str>,
) -> impl IntoView {
    let notice = move || {
        if let Some(failure) = of.failure.get() {
            let retry = view! { <button on:click=move |_| of.reload()>"Try again"</button> };
            return Some(view! { <Problem message=failure.message />{retry} }.into_any());
        }
        if let Some(text) = of.with(empty) {
            return text.map(|text| view! { <p class="notice">{prose(text)}</p> }.into_any());
        }
        of.is_loading.get().then(|| view! { <p class="notice late">"Reading the run…"</p> }.into_any())
    };
    view! {
        {move || of.is_loading.get().then(|| view! { <div class="loading" role="progressbar" aria-label="Loading"></div> })}
        {move || notice().map(|notice| view! { <div class="cover">{notice}</div> })}
    }
}
