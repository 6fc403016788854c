//! A run's name in the top bar, with the controls of a live one.

use fathom_schemas::daemon::Control;
use fathom_schemas::manifest::Status;
use fathom_schemas::text::printable;
use fathom_schemas::units::seconds;
use leptos::prelude::*;
use leptos::task::spawn_local;

use super::OpenRun;
use crate::api;

#[component]
pub fn RunTitle(run: OpenRun) -> impl IntoView {
    let name = Memo::new(move |_| {
        run.overview.with(|overview| {
            let name =
                overview.manifest.name.as_ref().map_or(overview.id.clone(), |name| format!("{} {name}", overview.id));
            (name, printable(&overview.manifest.command).into_owned())
        })
    });
    Effect::new(move |_| name.get().inspect(|(name, _)| document().set_title(&format!("{name} · Fathom"))).is_some());
    let status = Memo::new(move |_| run.overview.with(|overview| overview.manifest.status));
    let is_paused = Memo::new(move |_| run.overview.with(|overview| overview.manifest.tally.is_paused) == Some(true));

    let button = move |text: &'static str, control: Control| {
        let steer = move |_| {
            let (url, control) = (api::url("control", run.query()), control.clone());
            spawn_local(async move {
                run.problem.try_set(api::send::<()>("POST", &url, &control).await.err().map(|failure| failure.message));
                run.overview.reload();
            });
        };
        crate::access::is_owner().then(|| view! { <button on:click=steer>{text}</button> })
    };
    let elapsed = move || run.overview.with(|overview| seconds(overview.manifest.tally.elapsed_ns));
    let state = move || {
        match status.get()? {
        Status::Complete => None,
        Status::Recovered => Some(view! { <span class="badge" data-state="limited">"Recovered"</span> }.into_any()),
        Status::Recording => Some(
            view! {
                <span class="badge" data-state="recording">{move || if is_paused.get() { "Paused " } else { "Recording " }}{elapsed}</span>
                {move || if is_paused.get() { button("Resume", Control::Resume) } else { button("Pause", Control::Pause) }}
                {button("Mark", Control::Mark { label: "Mark".to_owned() })}
                {button("Stop", Control::Stop)}
            }
            .into_any(),
        ),
    }
    };
    view! {
        {move || name.get().map(|(name, command)| view! { <h1>{name}</h1><code title=command.clone()>{command.clone()}</code> })}
        {state}
    }
}
