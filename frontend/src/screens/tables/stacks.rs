//! The call-stack pane: the stacks that end in the selected function, heaviest first, one at a time.

use fathom_schemas::api::{CallStacks, Label};
use fathom_schemas::text::printable;
use leptos::prelude::*;

use crate::api::{self, Remote};
use crate::screens::run::OpenRun;
use crate::widgets::{States, function_name, weight_cell};

#[component]
pub fn StackPane(run: OpenRun) -> impl IntoView {
    let (selected, index) = (run.navigation.select(|view| view.function.clone()), RwSignal::new(0usize));
    let stacks = Remote::<CallStacks>::json(move || {
        Some(api::url("stacks", run.filtered().with("function", [selected.get()?])))
    });
    Effect::new(move || selected.with(|_| index.set(0)));
    let sent = move || stacks.with(|stacks| stacks.stacks.len()).unwrap_or(0);
    let shown = move || index.get().min(sent().saturating_sub(1));
    let frame = |label: &Label| view! { <li>{function_name(label)}<span class="dim">{printable(&label.module).into_owned()}</span></li> };
    let stack = move || {
        stacks.with(|stacks| {
            let stack = stacks.stacks.get(shown())?;
            let more = (stack.more_frames > 0).then(|| view! { <li class="dim">{format!("… {} more frames", stack.more_frames)}</li> });
            Some(view! { {weight_cell(Some(stack.weight), stacks.total, stacks.unit)}<ol>{stack.frames.iter().map(frame).collect_view()}{more}</ol> })
        })
    };
    view! {
        <aside class="column stack" aria-label="Call stack">
            <div class="bar tools">
                <strong>"Call Stack"</strong>
                <span class="hint">{move || stacks.with(|stacks| (stacks.count > 0).then(|| format!("{} of {}", shown() + 1, stacks.count)))}</span>
                <span class="spacer"></span>
                <button aria-label="Heavier stack" disabled=move || shown() == 0 on:click=move |_| index.set(untrack(shown) - 1)>"‹"</button>
                <button aria-label="Lighter stack" disabled=move || sent() <= shown() + 1 on:click=move |_| index.set(untrack(shown) + 1)>"›"</button>
            </div>
            <section class="pane">
                <div class="scroll">{stack}<Show when=move || selected.with(Option::is_none)><p class="notice">"Select a function."</p></Show></div>
                <States of=stacks empty=|stacks| stacks.stacks.is_empty().then_some("It has no time of its own here.") />
            </section>
        </aside>
    }
}
