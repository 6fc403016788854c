//! The bar at the bottom, with the selected function and what can be done with it.

use fathom_schemas::filter::FunctionName;
use fathom_schemas::text::printable;
use fathom_schemas::view::Page;
use leptos::prelude::*;

use crate::access;
use crate::keys::TRANSFORM_KEYS;
use crate::navigation::Navigation;

fn hint() -> AnyView {
    let source = access::has_server().then_some(", or to see its source");
    view! { <span class="hint">"Select a function to focus, merge or drop it"{source}"."</span> }.into_any()
}

fn actions(function: &FunctionName, navigation: Navigation) -> AnyView {
    let name = printable(&function.name).into_owned();
    let transforms = TRANSFORM_KEYS.map(|(key, kind)| {
        view! { <button class="quiet" on:click=move |_| navigation.transform(kind)>{kind.label()}" "<kbd>{key}</kbd></button> }
    });
    let source = access::has_server().then(|| {
        view! { <button class="quiet" on:click=move |_| navigation.show(Page::Source, None)>"Source "<kbd>"7"</kbd></button> }
    });
    view! {
        <span class="name" data-function=function.to_string() title=name.clone()>{name.clone()}</span>
        <span class="hint">{printable(&function.module).into_owned()}</span>
        <span class="spacer"></span>
        {transforms}
        {source}
    }
    .into_any()
}

#[component]
pub fn SelectionBar(navigation: Navigation) -> impl IntoView {
    let function = navigation.select(|view| view.function.clone());
    let content = move || match function.get() {
        Some(function) => actions(&function, navigation),
        None => hint(),
    };
    view! { <footer class="bar selected" aria-label="Selected function" aria-live="polite">{content}</footer> }
}
