//! The Summary's parts about the user's own code: its heaviest branch, and the packages, which can be marked as theirs.

use std::cmp::Reverse;

use fathom_schemas::api::{Bulk, CodeKind, Label, Node, Summary};
use fathom_schemas::manifest::Status;
use fathom_schemas::own_code::{Branch, BranchStep, Correction};
use fathom_schemas::text::printable;
use fathom_schemas::view::{Grouping, Page};
use leptos::ev::MouseEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::access;
use crate::api::{self, Remote};
use crate::keys::is_repeated;
use crate::navigation::{Navigation, switch_page};
use crate::open_run::OpenRun;
use crate::widgets::{function_name, weight_cell};

const INDENT_PIXELS: usize = 12;
const FIRST_PACKAGES: usize = 6;
const PACKAGES_ID: &str = "packages";

pub fn branch(branch: &Branch, summary: &Summary, navigation: Navigation) -> AnyView {
    let row = |(depth, step): (usize, &BranchStep)| {
        let function = step.label.function();
        let page =
            if step.line.is_some() && access::has_page(Page::Source) { Page::Source } else { Page::CallerCallee };
        let line = step.line.filter(|_| page == Page::Source);
        let link = move || {
            navigation.link(|view| {
                switch_page(view, page);
                view.function = function.clone();
                view.tables.line = line;
            })
        };
        view! {
            <a class="row steps" class:lead-step=depth == branch.callers.len() href=link>
                <span class="tree" style:padding-left=format!("{}px", depth * INDENT_PIXELS)>{function_name(&step.label)}</span>
                {weight_cell(Some(step.total), summary.total, summary.unit)}
                <span class="dim">{printable(&step.place()).into_owned()}</span>
            </a>
        }
    };
    view! {
        <h2>"Heaviest Branch of Your Code"</h2>
        <div class="branch" role="group" aria-label="Heaviest branch">
            <div class="row head steps">
                <span>"Function"</span><span class="number">"Total"</span><span>"Line or Package"</span>
            </div>
            {branch.steps().map(row).collect_view()}
        </div>
    }
    .into_any()
}

#[derive(Clone, Copy)]
pub struct Packages {
    run: OpenRun,
    rows: Remote<Bulk<Node>>,
    /// It changes with a correction too.
    summary: Remote<Summary>,
    shows_all: Memo<bool>,
}

impl Packages {
    pub fn new(run: OpenRun, summary: Remote<Summary>) -> Packages {
        let url = move || {
            let has_samples = run.analysis()?.has_samples();
            has_samples.then(|| api::url("groups", run.filtered().with("group", [Grouping::Package.name()])))
        };
        let shows_all = run.navigation.is_opened(PACKAGES_ID);
        Packages { run, rows: Remote::new(url, |bytes, _| api::bulk(bytes)), summary, shows_all }
    }

    fn correct(self, correction: Correction) {
        let url = api::url("code", self.run.query());
        spawn_local(async move {
            let outcome = api::send::<()>("POST", &url, &correction).await;
            self.run.problem.try_set(outcome.err().map(|failure| failure.message));
            self.rows.reload();
            self.summary.reload();
        });
    }

    /// A button that moves a package to the other side, where the user may change the run.
    fn button(self, label: &Label) -> Option<impl IntoView + use<>> {
        let is_finished = self.run.overview.is_some_and(|overview| overview.manifest.status != Status::Recording);
        let (text, is_mine) = match CodeKind::of_package_row(label) {
            _ if !access::is_owner() || !is_finished => return None,
            CodeKind::User => ("Mark as not mine", false),
            CodeKind::ThirdParty | CodeKind::System => ("Mark as mine", true),
            CodeKind::Kernel | CodeKind::Unknown => return None,
        };
        let correction = Correction { pattern: label.name.clone(), is_mine };
        let description = format!("{text}: {}", printable(&label.name));
        let correct = move |event: MouseEvent| {
            if !is_repeated(&event) {
                self.correct(correction.clone());
            }
        };
        Some(view! { <button class="quiet" aria-label=description on:click=correct>{text}</button> })
    }

    pub fn view(self) -> Option<AnyView> {
        let packages = self.rows.value.get().filter(|packages| !packages.rows.is_empty())?;
        let mut rows = Vec::from_iter(&packages.rows);
        // The runtime is at the root of every stack, which says nothing.
        rows.sort_by_key(|row| {
            let kind = packages.header.labels.get(row.label as usize).map(CodeKind::of_package_row);
            Reverse(if kind == Some(CodeKind::System) { row.own } else { row.total })
        });
        let hidden = if self.shows_all.get() { 0 } else { rows.len().saturating_sub(FIRST_PACKAGES) };
        rows.truncate(rows.len() - hidden);
        let header = &packages.header;
        let row = |row: &Node| {
            let label = header.labels.get(row.label as usize)?;
            Some(view! {
                <div class="row package">
                    <span class="tree">
                        <span class="name" data-kind=CodeKind::of_package_row(label).name()>{printable(&label.name).into_owned()}</span>
                    </span>
                    {weight_cell(Some(row.own), header.total, header.unit)}
                    {weight_cell(Some(row.total), header.total, header.unit)}
                    <span class="dim">{label.module.clone()}</span>
                    <span>{self.button(label)}</span>
                </div>
            })
        };
        let more = (hidden > 0).then(|| {
            view! { <button class="quiet" on:click=move |_| self.run.navigation.expand(PACKAGES_ID)>{format!("Show {hidden} more")}</button> }
        });
        let table = view! {
            <h2>"Packages"</h2>
            <div class="packages" role="group" aria-label="Packages">
                <div class="row head package">
                    <span>"Package"</span><span class="number">"Self"</span><span class="number">"Total"</span>
                    <span>"Kind of Code"</span><span></span>
                </div>
                {rows.into_iter().map(row).collect_view()}
                {more}
            </div>
        };
        Some(table.into_any())
    }
}
