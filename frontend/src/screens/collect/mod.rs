//! Starts a run from the browser: what to profile, and how.

mod processes;

use fathom_schemas::api::{CollectForm, Readiness, TargetKind};
use fathom_schemas::manifest::{Analysis, Engine};
use fathom_schemas::view::{Page, ViewState};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;

use super::SelfCheck;
use crate::api;
use crate::browser::{remember, remembered};
use crate::navigation::navigation;
use crate::widgets::{CopyButton, Problem, Segmented, Toggle, prose};
use processes::ProcessPicker;

const FORM_KEY: &str = "collect";

/// The form that the page opens with.
pub fn prefill(form: &CollectForm) {
    remember(FORM_KEY, &serde_json::to_string(form).unwrap_or_default());
}

fn field(
    form: RwSignal<CollectForm>,
    label: &'static str,
    placeholder: &'static str,
    text: fn(&mut CollectForm) -> &mut String,
) -> impl IntoView {
    view! {
        <label class="field">
            <span>{label}</span>
            <input placeholder=placeholder spellcheck="false" autocomplete="off" prop:value=move || text(&mut form.get()).clone()
                on:input=move |event| form.update(|form| *text(form) = event_target_value(&event)) />
        </label>
    }
}

fn analysis_choice(form: RwSignal<CollectForm>, analysis: Analysis) -> impl IntoView {
    let (name, about) = (analysis.label(), format!("{}.", analysis.about()));
    view! {
        <label class="option">
            <input type="radio" name="analysis" prop:checked=move || form.with(|form| form.analysis == analysis) on:change=move |_| form.update(|form| form.analysis = analysis) />
            <div><strong>{name}</strong>" "<span class="dim">{about}</span></div>
        </label>
    }
}

/// One engine, or with None the automatic choice. One that does not work here says why.
fn engine_choice(form: RwSignal<CollectForm>, check: SelfCheck, engine: Option<Engine>) -> impl IntoView {
    let row = Memo::new(move |_| {
        let analysis = form.with(|form| form.analysis.name());
        check.outcome.get()?.ok()?.into_iter().find(|row| Some(row.engine) == engine && row.analysis == analysis)
    });
    let (name, about) = match engine {
        None | Some(Engine::Import | Engine::Counting) => ("Automatic", "perf where it is allowed, ptrace elsewhere."),
        Some(Engine::Perf) => ("perf", "The kernel takes the samples. It costs the least, and sees kernel frames."),
        Some(Engine::Ptrace) => ("ptrace", "Stops running threads for a moment. It needs no rights."),
    };
    let state = move || match row.get() {
        Some(row) => {
            let why = row
                .cause
                .map(|cause| view! { <p>{prose(&format!("Because {cause}. {}", row.fix.unwrap_or_default()))}</p> });
            Some(view! { <span class="badge" data-state=row.status.name()>{row.status.label()}</span>{why} }.into_any())
        }
        None => (engine.is_some() && check.is_running.get())
            .then(|| view! { <span class="badge">"Checking…"</span> }.into_any()),
    };
    view! {
        <label class="option">
            <input type="radio" name="engine" prop:checked=move || form.with(|form| form.engine == engine) on:change=move |_| form.update(|form| form.engine = engine)
                disabled=move || row.get().is_some_and(|row| row.status == Readiness::Unavailable) />
            <div><strong>{name}</strong>" "<span class="dim">{about}</span>" "{state}</div>
        </label>
    }
}

#[component]
pub fn CollectScreen() -> impl IntoView {
    let (navigation, check) = (navigation(), SelfCheck::default());
    let last: CollectForm = remembered(FORM_KEY).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    let form = RwSignal::new(last);
    // A check of them all could still be running when the user's own run begins.
    let analysis = Memo::new(move |_| form.with(|form| form.analysis));
    Effect::new(move || check.start(Some(analysis.get())));
    let (problem, is_starting) = (RwSignal::new(None::<String>), RwSignal::new(false));
    let (target, command_line) = (
        Memo::new(move |_| form.with(|form| form.target)),
        Memo::new(move |_| form.with(fathom_collect_form::command_line)),
    );
    let start = move |event: SubmitEvent| {
        event.prevent_default();
        let form = form.get_untracked();
        // By the next time, its pid may be another process's.
        prefill(&CollectForm { pid: None, ..form.clone() });
        is_starting.set(true);
        spawn_local(async move {
            match api::send::<String>("POST", "api/collect", &form).await {
                Ok(run) => {
                    let page = match form.analysis {
                        Analysis::Hotspots => Page::FlameGraph,
                        Analysis::Threading => Page::Threading,
                        _ => Page::Analysis,
                    };
                    navigation.push(|view| *view = ViewState::of_run(&run, page));
                }
                Err(failure) => _ = problem.try_set(Some(failure.message)),
            }
            is_starting.try_set(false);
        });
    };
    let what = move || {
        match target.get() {
        TargetKind::Launch => view! {
            {field(form, "Command", "./program --its-flag", |form| &mut form.command)}
            {field(form, "Working folder", "The server's own", |form| &mut form.folder)}
            {field(form, "Iterations", "1. A comparison is surer with 5", |form| &mut form.repeat)}
            <p class="dim">{prose("Its output is kept in the run's Log. For pipes or variables, use `sh -c '…'`.")}</p>
        }
        .into_any(),
        TargetKind::Pid => view! { <ProcessPicker form /> }.into_any(),
        TargetKind::Process => field(form, "Process name", "nginx", |form| &mut form.process).into_any(),
        TargetKind::Cgroup => field(form, "Cgroup", "/system.slice/nginx.service", |form| &mut form.cgroup).into_any(),
        TargetKind::System => view! { <p class="dim">"Every process on this machine. Without the rights for that, it is only your own, and the run says so."</p> }.into_any(),
    }
    };
    view! {
        <main class="view"><section class="pane"><div class="scroll">
            <form class="page collect" on:submit=start>
                <h1>"Collect"</h1>
                <section>
                    <h2>"What"</h2>
                    <Segmented label="Target" all=TargetKind::ALL text=TargetKind::label value=target choose=move |target| form.update(|form| form.target = target) />
                    {what}
                </section>
                <section>
                    <h2>"How"</h2>
                    {Analysis::ALL.iter().map(|&analysis| analysis_choice(form, analysis)).collect_view()}
                    <Show when=move || form.with(|form| form.analysis.has_samples())>
                        <h2>"Engine"</h2>
                        {[None, Some(Engine::Perf), Some(Engine::Ptrace)].map(|engine| engine_choice(form, check, engine))}
                    </Show>
                    <div class="fields">
                        {field(form, "Name", "None", |form| &mut form.name)}
                        {field(form, "Labels", "branch=main os=linux", |form| &mut form.labels)}
                        {field(form, "Interval", "1ms", |form| &mut form.interval)}
                        {field(form, "Duration", "Until stopped", |form| &mut form.duration)}
                        {field(form, "Keep last", "Everything", |form| &mut form.keep_last)}
                    </div>
                    <Toggle label="Start paused" is_on=Signal::derive(move || form.with(|form| form.start_paused)) set=move |is_on| form.update(|form| form.start_paused = is_on) />
                    <Toggle label="No stacks" is_on=Signal::derive(move || form.with(|form| form.no_stacks)) set=move |is_on| form.update(|form| form.no_stacks = is_on) />
                    <Show when=move || form.with(|form| form.analysis == Analysis::Gpu)>
                        <Toggle label="Kernel source" is_on=Signal::derive(move || form.with(|form| form.kernel_source)) set=move |is_on| form.update(|form| form.kernel_source = is_on) />
                    </Show>
                </section>
                <footer>
                    <button class="primary" type="submit" disabled=move || is_starting.get() || command_line.with(Result::is_err)>"Start"</button>
                    <code aria-label="Command line" class:dim=move || command_line.with(Result::is_err)>{move || command_line.get().unwrap_or_else(|missing| missing)}</code>
                    <CopyButton label="Copy command" text=move || command_line.get_untracked().unwrap_or_default() />
                </footer>
                {move || problem.get().map(|message| view! { <Problem message /> })}
            </form>
        </div></section></main>
    }
}
