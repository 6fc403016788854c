//! Picks a running process or container to attach to.

use fathom_schemas::api::{CollectForm, RunningProcess};
use fathom_schemas::text::printable;
use fathom_schemas::units::seconds;
use leptos::prelude::*;

use crate::api::Remote;
use crate::widgets::RequestStatus;

/// The most matching processes that are listed, the busiest first.
const MAX_LISTED: usize = 200;

fn container_badge(name: &str) -> impl IntoView + use<> {
    view! { <span class="badge" title="Its container">{printable(name).into_owned()}</span>" " }
}

/// For a host, whose processes are not listed.
pub fn pid_field(form: RwSignal<CollectForm>) -> impl IntoView {
    let initial = form.with_untracked(|form| form.pid.map(|pid| pid.to_string()));
    view! {
        <label class="field">
            <span>"Pid"</span>
            <input inputmode="numeric" placeholder="As ps prints it there" autocomplete="off" value=initial
                on:input=move |event| form.update(|form| form.pid = event_target_value(&event).trim().parse().ok()) />
        </label>
    }
}

/// The busiest process of each container, with the CPU time of all of them.
fn containers(processes: &[RunningProcess]) -> Vec<RunningProcess> {
    let mut containers: Vec<RunningProcess> = Vec::new();
    for process in processes.iter().filter(|process| process.container.is_some()) {
        match containers.iter_mut().find(|known| known.container == process.container) {
            Some(known) => known.cpu_ns += process.cpu_ns,
            None => containers.push(process.clone()),
        }
    }
    containers
}

#[component]
pub fn ContainerPicker(form: RwSignal<CollectForm>) -> impl IntoView {
    let processes = Remote::<Vec<RunningProcess>>::json(|| Some("api/processes".to_owned()));
    let option = move |busiest: RunningProcess| {
        let name = busiest.container.unwrap_or_default();
        let (badge, chosen) = (container_badge(&name), name.clone());
        view! {
            <label class="row process container">
                <input type="radio" name="container" prop:checked=move || form.with(|form| form.container == name)
                    on:change=move |_| form.update(|form| form.container = chosen.clone()) />
                <code>{badge}{printable(&busiest.command).into_owned()}</code>
                <span class="number dim">{seconds(busiest.cpu_ns)}</span>
            </label>
        }
    };
    move || {
        processes.with(|processes| match containers(processes) {
            none if none.is_empty() => {
                view! { <p class="dim">"No running container is yours to attach to. Root's need a server that runs as root."</p> }
                    .into_any()
            }
            found => {
                let options = found.into_iter().map(option).collect_view();
                view! { <div class="pane picker"><div class="scroll">{options}</div></div> }.into_any()
            }
        })
    }
}

#[component]
pub fn ProcessPicker(form: RwSignal<CollectForm>) -> impl IntoView {
    let processes = Remote::<Vec<RunningProcess>>::json(|| Some("api/processes".to_owned()));
    let search = RwSignal::new(String::new());
    let option = move |process: &RunningProcess| {
        let pid = process.pid;
        let command = printable(&process.command).into_owned();
        view! {
            <label class="row process" title=command.clone()>
                <input type="radio" name="pid" prop:checked=move || form.with(|form| form.pid == Some(pid))
                    on:change=move |_| form.update(|form| form.pid = Some(pid)) />
                <span class="number">{pid}</span>
                <code>{process.container.as_deref().map(container_badge)}{command.clone()}</code>
                <span class="number dim">{seconds(process.cpu_ns)}</span>
            </label>
        }
    };
    let matching = move || {
        let search = search.get().trim().to_lowercase();
        let matches = |process: &&RunningProcess| {
            let mut texts = std::iter::once(&process.command).chain(&process.container);
            texts.any(|text| text.to_lowercase().contains(&search)) || process.pid.to_string() == search
        };
        processes.with(|processes| processes.iter().filter(matches).take(MAX_LISTED).map(option).collect_view())
    };
    view! {
        <div class="labels">
            <input type="search" aria-label="Find a process" placeholder="Find by command, container or pid" bind:value=search />
            <button type="button" on:click=move |_| processes.reload()>"Refresh"</button>
        </div>
        <div class="pane picker"><div class="scroll">{matching}</div><RequestStatus of=processes /></div>
    }
}
