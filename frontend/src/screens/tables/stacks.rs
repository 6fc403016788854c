//! The call-stack pane: the stacks that end in the selected function, heaviest first, one at a time.

use fathom_schemas::api::{CallStacks, Label};
use fathom_schemas::text::printable;
use fathom_schemas::view::Page;
use leptos::prelude::*;

use crate::access;
use crate::api::{self, Remote};
use crate::navigation::{Navigation, switch_page};
use crate::open_run::OpenRun;
use crate::widgets::{RequestStatus, function_name, weight_cell};

fn frame_view(label: &Label, navigation: Navigation) -> impl IntoView + use<> {
    let function = label.function();
    let page = if access::has_page(Page::Source) { Page::Source } else { Page::CallerCallee };
    let link = move || {
        navigation.link(|view| {
            switch_page(view, page);
            view.function = function.clone();
        })
    };
    view! { <li><a href=link>{function_name(label)}</a><span class="dim">{printable(&label.module).into_owned()}</span></li> }
}

fn stack_view(stacks: &CallStacks, index: usize, navigation: Navigation) -> Option<impl IntoView + use<>> {
    let stack = stacks.stacks.get(index)?;
    let more = (stack.more_frames > 0).then(|| format!("… {} more frames", stack.more_frames));
    Some(view! {
        {weight_cell(Some(stack.weight), stacks.total, stacks.unit)}
        <ol>
            {stack.frames.iter().map(|label| frame_view(label, navigation)).collect_view()}
            {more.map(|text| view! { <li class="dim">{text}</li> })}
        </ol>
    })
}

#[component]
pub fn StackPane(run: OpenRun) -> impl IntoView {
    let selected = run.navigation.select(|view| view.function.clone());
    let stacks = Remote::<CallStacks>::json(move || {
        Some(api::url("stacks", run.filtered().with("function", [selected.get()?])))
    });
    let chosen = RwSignal::new(0usize);
    Effect::new(move || {
        selected.track();
        chosen.set(0);
    });
    // The server sends only the heaviest stacks, and a narrower filter may leave fewer than before.
    let last = move || stacks.with(|stacks| stacks.stacks.len()).unwrap_or(0).saturating_sub(1);
    let shown = move || chosen.get().min(last());
    let counter =
        move || stacks.and_then(|stacks| (stacks.count > 0).then(|| format!("{} of {}", shown() + 1, stacks.count)));
    view! {
        <section class="column stack" aria-label="Call stack">
            <div class="bar tools">
                <strong>"Call Stack"</strong>
                <span class="hint">{counter}</span>
                <span class="spacer"></span>
                <button aria-label="Heavier stack" disabled=move || shown() == 0
                    on:click=move |_| chosen.set(untrack(shown) - 1)>"‹"</button>
                <button aria-label="Lighter stack" disabled=move || shown() == last()
                    on:click=move |_| chosen.set(untrack(shown) + 1)>"›"</button>
            </div>
            <section class="pane">
                <div class="scroll" tabindex="0">
                    {move || stacks.and_then(|stacks| stack_view(stacks, shown(), run.navigation))}
                    <Show when=move || selected.with(Option::is_none)><p class="notice">"Select a function."</p></Show>
                </div>
                <RequestStatus of=stacks empty=|stacks| stacks.stacks.is_empty().then_some("It has no time of its own here.") />
            </section>
        </section>
    }
}
