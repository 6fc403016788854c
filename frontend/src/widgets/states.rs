//! What a pane says while it has nothing to show: loading, empty, or failed.

use leptos::prelude::*;

use crate::api::Remote;

/// One of Fathom's own messages, with its `commands` set as code.
pub fn prose(text: &str) -> impl IntoView + use<> {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 { view! { <code>{part.to_owned()}</code> }.into_any() } else { part.to_owned().into_any() }
    };
    text.split('`').enumerate().map(part).collect_view()
}

#[component]
pub fn Problem(message: String) -> impl IntoView {
    let mut letters = message.trim_end_matches('.').chars();
    let sentence: String =
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect();
    view! { <p class="problem" role="alert">{prose(&sentence)}</p> }
}

/// Lies over its pane. While an older answer is still on show, only a thin bar tells that a new one is coming.
#[component]
pub fn States<T: Send + Sync + 'static>(
    of: Remote<T>,
    /// What to say if the answer has nothing in it.
    #[prop(default = |_| None)]
    empty: fn(&T) -> Option<&'static str>,
) -> impl IntoView {
    let notice = move || match (of.failure.get(), of.with(empty)) {
        (Some(failure), _) => Some(
            view! { <Problem message=failure.message /><button on:click=move |_| of.reload()>"Try again"</button> }
                .into_any(),
        ),
        (_, Some(text)) => text.map(|text| view! { <p class="notice">{prose(text)}</p> }.into_any()),
        (_, None) => of.is_loading.get().then(|| view! { <p class="notice late">"Reading the run…"</p> }.into_any()),
    };
    view! {
        {move || of.is_loading.get().then(|| view! { <div class="loading" role="progressbar" aria-label="Loading"></div> })}
        {move || notice().map(|notice| view! { <div class="cover">{notice}</div> })}
    }
}
