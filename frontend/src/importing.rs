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

#[derive(Clone, Copy)]
pub struct Importer {
    navigation: Navigation,
    /// The file that is on its way, or why some were refused.
    state: RwSignal<Option<Result<String, Vec<String>>>>,
}

impl Importer {
    pub fn provide() -> Importer {
        let importer = Importer { navigation: navigation(), state: RwSignal::default() };
        provide_context(importer);
        if access::is_owner() {
            let has_files = |event: &ev::DragEvent| {
                event.data_transfer().is_some_and(|dragged| dragged.types().includes(&"Files".into(), 0))
            };
            window_event_listener(ev::dragover, move |event| _ = has_files(&event).then(|| event.prevent_default()));
            window_event_listener(ev::drop, move |event| {
                if has_files(&event) {
                    event.prevent_default();
                    importer.take(event.data_transfer().and_then(|dropped| dropped.files()));
                }
            });
        }
        importer
    }

    /// One after another. A refusal does not stop the rest, and all are shown at the end.
    fn take(self, files: Option<FileList>) {
        let files: Vec<_> =
            files.iter().flat_map(|files| (0..files.length()).filter_map(|index| files.get(index))).collect();
        spawn_local(async move {
            let mut refusals = Vec::new();
            for file in files {
                self.state.set(Some(Ok(file.name())));
                match api::upload::<String>(&api::url("import", Query::default().with("file", [file.name()])), file)
                    .await
                {
                    Ok(run) => self.navigation.push(|view| *view = ViewState::of_run(&run, Page::Summary)),
                    Err(failure) => refusals.push(failure.message),
                }
            }
            self.state.set((!refusals.is_empty()).then_some(Err(refusals)));
        });
    }

    pub fn view(self) -> impl IntoView {
        move || {
            self.state.get().map(|state| match state {
                Ok(name) => {
                    view! { <p class="note" role="status">{format!("Importing {}…", printable(&name))}</p> }.into_any()
                }
                Err(refusals) => {
                    let problems = refusals.into_iter().map(|message| view! { <Problem message /> }).collect_view();
                    view! { <div on:click=move |_| self.state.set(None)>{problems}</div> }.into_any()
                }
            })
        }
    }
}

#[component]
pub fn ImportButton() -> impl IntoView {
    let (importer, chooser) = (use_context().unwrap_or_else(Importer::provide), NodeRef::<html::Input>::new());
    let take = move |_| {
        chooser.get_untracked().inspect(|chooser| {
            importer.take(chooser.files());
            chooser.set_value("");
        });
    };
    view! {
        <button title="perf.data, pprof, folded stacks, speedscope, .cpuprofile, a Chrome trace, a Firefox profile or a bundle. A drop on any page does the same"
            on:click=move |_| _ = chooser.get_untracked().inspect(|chooser| chooser.click())>"Import…"</button>
        <input type="file" node_ref=chooser multiple hidden aria-label="Profile to import" on:change=take />
    }
}
