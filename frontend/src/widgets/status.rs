//! Messages, and what a pane says while it has nothing to show: loading, empty, or failed.

use fathom_schemas::api::FailureKind;
use fathom_schemas::filter::Filter;
use fathom_schemas::view::Page;
use leptos::prelude::*;

use crate::api::Remote;
use crate::navigation::navigation;
use crate::open_run::NO_SAMPLES;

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

/// Says that an answer which is on show cannot be brought up to date just now.
#[component]
pub fn Outage<T: Send + Sync + 'static>(of: Remote<T>) -> impl IntoView {
    let message = Memo::new(move |_| of.outage.get().map(|failure| as_sentence(&failure.message)));
    move || {
        let message = message.get()?;
        Some(view! { <p class="note" role="status">{prose(&message)}" This page goes on by itself after that."</p> })
    }
}

/// The buttons that lead out of a view which the filter has left empty.
#[component]
pub fn WaysOut() -> impl IntoView {
    let navigation = navigation();
    let is_filtered = navigation.select(|view| view.filter != Filter::default());
    let is_of_function = navigation.select(|view| view.page == Page::Source && view.function.is_some());
    view! {
        <p class="ways-out">
            <Show when=move || is_of_function.get()>
                <button on:click=move |_| navigation.push(|view| view.function = None)>"Show the hottest function"</button>
            </Show>
            <Show when=move || is_filtered.get()>
                <button on:click=move |_| navigation.push(|view| view.filter = Filter::default())>"Clear the filter"</button>
            </Show>
        </p>
    }
}

fn empty_notice(text: &str, has_ways_out: bool) -> AnyView {
    view! { <p class="notice">{prose(text)}</p>{has_ways_out.then(|| view! { <WaysOut /> })} }.into_any()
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
            if failure.kind == FailureKind::Empty {
                return Some(empty_notice(&as_sentence(&failure.message), true));
            }
            let retry = view! { <button on:click=move |_| of.reload()>"Try again"</button> };
            return Some(view! { <Problem message=failure.message />{retry} }.into_any());
        }
        if let Some(text) = of.with(empty) {
            return text.map(|text| empty_notice(text, text == NO_SAMPLES));
        }
        of.is_loading.get().then(|| view! { <p class="notice late">"Reading the run…"</p> }.into_any())
    };
    view! {
        {move || of.is_loading.get().then(|| view! { <div class="loading" role="progressbar" aria-label="Loading"></div> })}
        {move || notice().map(|notice| view! { <div class="cover">{notice}</div> })}
    }
}
