//! The changes of a what-if, which are kept in the link.

use fathom_schemas::text::printable;
use fathom_schemas::what_if::{FACTORS, RANKED_FACTOR, Speedup, parse_factor};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;

use crate::navigation::Navigation;

fn change_row(name: &str, detail: AnyView, remove: impl Fn() + 'static) -> AnyView {
    let name = printable(name).into_owned();
    let label = format!("Undo {name}");
    view! {
        <li>
            <span class="name" title=name.clone()>{name.clone()}</span>
            {detail}
            <button class="quiet" aria-label=label on:click=move |_| remove()>"×"</button>
        </li>
    }
    .into_any()
}

fn speedup_row(index: usize, function: &str, navigation: Navigation) -> AnyView {
    let factor =
        navigation.select(move |view| view.changes.faster.get(index).map(|speedup| speedup.factor.to_string()));
    let on_change = move |event| {
        let Ok(factor) = parse_factor(&event_target_value(&event)) else { return };
        navigation.push(|view| {
            if let Some(speedup) = view.changes.faster.get_mut(index) {
                speedup.factor = factor;
            }
        });
    };
    let detail = view! {
        <input type="number" required step="any" min=*FACTORS.start() max=*FACTORS.end() prop:value=move || factor.get()
            aria-label=format!("Factor of {}", printable(function)) on:change=on_change />
        <span class="dim">"times as fast"</span>
    };
    let name = function.to_owned();
    let remove = move || navigation.push(|view| view.changes.faster.retain(|speedup| speedup.function != name));
    change_row(function, detail.into_any(), remove)
}

fn lock_row(lock: &str, navigation: Navigation) -> AnyView {
    let name = lock.to_owned();
    let remove = move || navigation.push(|view| view.changes.removed_locks.retain(|lock| *lock != name));
    change_row(lock, view! { <span class="dim">"removed"</span> }.into_any(), remove)
}

#[component]
pub fn ChangeList(navigation: Navigation) -> impl IntoView {
    // A row is not made anew when its factor changes, so that its field keeps the keyboard.
    let functions =
        navigation.select(|view| Vec::from_iter(view.changes.faster.iter().map(|speedup| speedup.function.clone())));
    let locks = navigation.select(|view| view.changes.removed_locks.clone());
    let speedups = move || {
        functions.get().iter().enumerate().map(|(index, name)| speedup_row(index, name, navigation)).collect_view()
    };
    let removals = move || locks.get().iter().map(|lock| lock_row(lock, navigation)).collect_view();

    // It begins with the function that is selected in the other views.
    let typed = RwSignal::new(navigation.current().function.map(|function| function.name).unwrap_or_default());
    let add = move |event: SubmitEvent| {
        event.prevent_default();
        let function = typed.get_untracked().trim().to_owned();
        if !function.is_empty() && !functions.get_untracked().contains(&function) {
            navigation.push(|view| view.changes.faster.push(Speedup { function, factor: RANKED_FACTOR }));
        }
        typed.set(String::new());
    };
    view! {
        <ul class="changes" aria-label="Changes">{speedups}{removals}</ul>
        <form on:submit=add>
            <input type="text" aria-label="Function" placeholder="Any function, by its whole name" spellcheck="false"
                prop:value=typed on:input=move |event| typed.set(event_target_value(&event)) />
            <button>"Make faster"</button>
        </form>
    }
}
