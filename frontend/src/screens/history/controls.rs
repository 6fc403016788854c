//! The controls that choose a history's function, labels and event.

use fathom_schemas::events;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::history::{History, RunLabel};
use fathom_schemas::text::printable;
use leptos::prelude::*;

use crate::api::Remote;
use crate::navigation::navigation;
use crate::widgets::{Menu, MenuItem};

#[component]
pub fn FunctionField(history: Remote<History>) -> impl IntoView {
    let navigation = navigation();
    let name = navigation.select(|view| view.function.clone().unwrap_or_default().name);
    let choose = move |event| {
        let name = event_target_value(&event).trim().to_owned();
        // An empty module matches any.
        let function = (!name.is_empty()).then_some(FunctionName { module: String::new(), name });
        navigation.push(|view| view.function = function);
    };
    let suggestions = move || {
        let history = history.value.get()?;
        let names = history.functions.iter().map(|(function, _)| function.name.clone());
        Some(names.map(|name| view! { <option value=name></option> }).collect_view())
    };
    view! {
        <input class="function" aria-label="Function" placeholder="A function's name; empty for the whole program"
            list="function-names" prop:value=name on:change=choose />
        <datalist id="function-names">{suggestions}</datalist>
    }
}

/// The labels that runs must have, and a menu of those that would narrow them down further.
#[component]
pub fn LabelFilter(history: Remote<History>) -> impl IntoView {
    let navigation = navigation();
    let labels = navigation.select(|view| view.labels.clone());
    let crumb = move |label: RunLabel| {
        let text = printable(&label.to_string()).into_owned();
        let remove = move |_| navigation.push(|view| view.labels.retain(|other| *other != label));
        view! { <button class="crumb" title="Remove this label" on:click=remove>{text}</button> }
    };
    let add = move |text: String| {
        if let Ok(label) = text.parse() {
            navigation.push(|view| view.labels.push(label));
        }
    };
    let menu = move || {
        let history = history.value.get().filter(|history| !history.labels.is_empty())?;
        let mut items = vec![MenuItem::new("", "Only runs with…")];
        items.extend(history.labels.iter().map(|label| MenuItem::new(label.to_string(), label.to_string())));
        Some(view! { <Menu label="Label" items value=String::new() choose=add /> })
    };
    view! {
        {move || labels.get().into_iter().map(crumb).collect_view()}
        {menu}
    }
}

/// Chooses the event. It is shown only if the runs have several.
#[component]
pub fn EventMenu(history: Remote<History>) -> impl IntoView {
    let navigation = navigation();
    let items = Signal::derive(move || {
        let names = history.with(|history| history.events.clone()).unwrap_or_default();
        names.iter().map(|name| MenuItem::new(name, events::title(name))).collect::<Vec<_>>()
    });
    let value =
        Signal::derive(move || history.and_then(|history| Some(history.event.clone()?.name)).unwrap_or_default());
    let choose = move |name| navigation.push(|view| view.filter.samples.event = Some(name));
    let has_choice = move || items.with(Vec::len) > 1;
    view! { <Show when=has_choice><Menu label="Event" items value choose /></Show> }
}
