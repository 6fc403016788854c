//! Takes a profile or a bundle that is chosen or dropped on the page, and opens its new run.

use fathom_schemas::text::printable;
use fathom_schemas::view::{Page, Query, ViewState};
use leptos::prelude::*;
use leptos::task::spawn_local;
use leptos::{ev, html};
use web_sys::FileList;

use crate::navigation::{Navigation, navigation};
use crate::widgets::Problem;
use crate::{access, api};

const BUTTON_TITLE: &str = "perf.data, pprof, folded stacks, speedscope, .cpuprofile, a Chrome trace, a Firefox profile \
    or a bundle. A drop on any page does the same";

#[derive(Clone)]
enum Progress {
    Idle,
    Uploading { file_name: String },
    Refused { reasons: Vec<String> },
}

#[derive(Clone, Copy)]
pub struct Importer {
    navigation: Navigation,
    progress: RwSignal<Progress>,
}

fn has_files(event: &ev::DragEvent) -> bool {
    event.data_transfer().is_some_and(|dragged| dragged.types().includes(&"Files".into(), 0))
}

impl Importer {
    pub fn provide() -> Importer {
        let importer = Importer { navigation: navigation(), progress: RwSignal::new(Progress::Idle) };
        provide_context(importer);
        if access::is_owner() {
            importer.accept_drops();
        }
        importer
    }

    fn accept_drops(self) {
        window_event_listener(ev::dragover, move |event| {
            if has_files(&event) {
                event.prevent_default();
            }
        });
        window_event_listener(ev::drop, move |event| {
            if has_files(&event) {
                event.prevent_default();
                self.import(event.data_transfer().and_then(|dropped| dropped.files()));
            }
        });
    }

    /// Uploads the files one after another. A refusal does not stop the rest, and all are shown at the end.
    fn import(self, files: Option<FileList>) {
        let Some(files) = files else { return };
        // The list is copied, because resetting the file input empties it.
        let files: Vec<_> = (0..files.length()).filter_map(|index| files.get(index)).collect();
        spawn_local(async move {
            let mut reasons = Vec::new();
            for file in files {
                self.progress.set(Progress::Uploading { file_name: file.name() });
                let url = api::url("import", Query::default().with("file", [file.name()]));
                match api::upload::<String>(&url, file).await {
                    Ok(run) => self.navigation.open(ViewState::of_run(&run, Page::Summary)),
                    Err(failure) => reasons.push(failure.message),
                }
            }
            self.progress.set(if reasons.is_empty() { Progress::Idle } else { Progress::Refused { reasons } });
        });
    }

    pub fn view(self) -> impl IntoView {
        move || match self.progress.get() {
            Progress::Idle => ().into_any(),
            Progress::Uploading { file_name } => {
                view! { <p class="note" role="status">{format!("Importing {}…", printable(&file_name))}</p> }.into_any()
            }
            Progress::Refused { reasons } => {
                let problems = reasons.into_iter().map(|message| view! { <Problem message /> }).collect_view();
                view! { <div on:click=move |_| self.progress.set(Progress::Idle)>{problems}</div> }.into_any()
            }
        }
    }
}

#[component]
pub fn ImportButton() -> impl IntoView {
    let importer = use_context().unwrap_or_else(Importer::provide);
    let file_input = NodeRef::<html::Input>::new();
    let choose_files = move |_| {
        if let Some(input) = file_input.get_untracked() {
            input.click();
        }
    };
    let import_chosen = move |_| {
        if let Some(input) = file_input.get_untracked() {
            importer.import(input.files());
            input.set_value("");
        }
    };
    view! {
        <button title=BUTTON_TITLE on:click=choose_files>"Import…"</button>
        <input type="file" node_ref=file_input multiple hidden aria-label="Profile to import" on:change=import_chosen />
    }
}
