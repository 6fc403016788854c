//! What a function's menu offers, which is only what can work on this page.

use fathom_schemas::filter::{MAX_TRANSFORMS, TransformKind};
use fathom_schemas::manifest::Status;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::view::{Page, ViewState};
use fathom_schemas::what_if::{MAX_CHANGES, RANKED_FACTOR, Speedup};
use leptos::prelude::*;

use super::MenuTarget;
use crate::access;
use crate::keys::{TRANSFORM_KEYS, key_of_page};
use crate::navigation::{add_transform, switch_page};
use crate::open_run::OpenRun;

const MODULE_CHARS: usize = 24;

#[derive(Clone)]
pub enum Action {
    Show(Box<ViewState>),
    Copy(String),
}

#[derive(Clone)]
pub struct Entry {
    pub text: String,
    /// The key that does the same to the selected function. It works in the menu too.
    pub key: Option<String>,
    pub action: Action,
}

impl Entry {
    pub fn showing(text: impl Into<String>, view: ViewState) -> Entry {
        Entry { text: text.into(), key: None, action: Action::Show(Box::new(view)) }
    }
}

/// The function's view on another page.
fn on_page(target: &MenuTarget, current: &ViewState, page: Page) -> ViewState {
    let linked_view = target.linked_view.as_ref().filter(|_| current.page != Page::Compare);
    let mut view = linked_view.unwrap_or(current).clone();
    switch_page(&mut view, page);
    view.function = Some(target.function.clone());
    if page == Page::FlameGraph {
        view.zoom = None;
    }
    if page == Page::Source && current.page == Page::Compare {
        view.tables.line = target.new_line;
    }
    view
}

fn views(target: &MenuTarget, current: &ViewState) -> Vec<Entry> {
    let pages = [
        (Page::Source, "Open source"),
        (Page::CallerCallee, "Show callers and callees"),
        (Page::BottomUp, "Show in Bottom-up"),
        (Page::FlameGraph, "Show in the flame graph"),
    ];
    // A table of callers names other functions than the selected one.
    let is_shown = |page| page == current.page && current.function.as_ref() == Some(&target.function);
    let offered = pages.into_iter().filter(|&(page, _)| access::has_page(page) && !is_shown(page));
    let entry = |(page, text)| Entry { key: key_of_page(page), ..Entry::showing(text, on_page(target, current, page)) };
    let mut entries = if target.is_missing_in_new { Vec::new() } else { offered.map(entry).collect() };
    if current.page == Page::Compare && access::has_page(Page::Source) && !target.is_missing_in_base {
        let mut view = ViewState { shows_base_source: true, ..on_page(target, current, Page::Source) };
        view.tables.line = target.base_line;
        entries.insert(entries.len().min(1), Entry::showing("Open source in the base", view));
    }
    entries
}

/// The view in which a change of the filter shows: this one if it follows the filter, or else the flame graph.
fn filtered_view(target: &MenuTarget, current: &ViewState) -> ViewState {
    if matches!(current.page, Page::Sql | Page::WhatIf) || access::ignores_filter(current.page) {
        on_page(target, current, Page::FlameGraph)
    } else {
        ViewState { function: Some(target.function.clone()), ..current.clone() }
    }
}

fn filters(target: &MenuTarget, current: &ViewState) -> Vec<Entry> {
    let start = filtered_view(target, current);
    let module = &target.function.module;
    let transform = |(key, kind): (&str, TransformKind)| {
        let text = match kind {
            TransformKind::Focus => "Focus on it".to_owned(),
            TransformKind::Merge => "Merge into its callers".to_owned(),
            TransformKind::Drop => "Drop its samples".to_owned(),
            TransformKind::CollapseRecursion => "Collapse its recursion".to_owned(),
            TransformKind::CollapseLibrary if module.is_empty() => return None,
            TransformKind::CollapseLibrary => format!("Collapse {}", clip(&printable(module), MODULE_CHARS)),
        };
        let mut view = start.clone();
        add_transform(&mut view, kind);
        let is_within_limit = view.filter.shape.transforms.len() <= MAX_TRANSFORMS;
        is_within_limit.then(|| Entry { key: Some(key.to_owned()), ..Entry::showing(text, view) })
    };
    let mut entries = Vec::from_iter(TRANSFORM_KEYS.into_iter().filter_map(transform));
    let mut searched = start;
    searched.filter.shape.search = target.function.name.clone();
    entries.push(Entry::showing("Search for it", searched));
    entries
}

fn what_if(target: &MenuTarget, current: &ViewState) -> Option<Entry> {
    let mut view = ViewState { function: Some(target.function.clone()), ..current.clone() };
    switch_page(&mut view, Page::WhatIf);
    let faster = &mut view.changes.faster;
    if faster.len() >= MAX_CHANGES {
        return None;
    }
    faster.retain(|speedup| speedup.function != target.function.name);
    faster.push(Speedup { function: target.function.name.clone(), factor: RANKED_FACTOR });
    Some(Entry::showing("What if it were twice as fast?", view))
}

fn others(target: &MenuTarget, current: &ViewState, run: OpenRun) -> Vec<Entry> {
    let mut entries = Vec::new();
    let is_finished = run.overview.is_some_and(|overview| overview.manifest.status != Status::Recording);
    if access::has_server() && run.has_wakers() && is_finished && !target.is_missing_in_new {
        entries.extend(what_if(target, current));
    }
    if access::has_page(Page::History) {
        let mut view = ViewState { page: Page::History, function: Some(target.function.clone()), ..Default::default() };
        view.labels = run.overview.with(|overview| overview.manifest.provenance.labels().collect()).unwrap_or_default();
        entries.push(Entry::showing("Show its history over runs", view));
    }
    if window().is_secure_context() {
        entries.push(Entry { text: "Copy name".into(), key: None, action: Action::Copy(target.function.name.clone()) });
    }
    entries
}

/// The entries in groups, none of which is empty.
pub fn entries(target: &MenuTarget, run: OpenRun) -> Vec<Vec<Entry>> {
    let current = run.navigation.current();
    let groups = [
        views(target, &current),
        target.more_entries.clone(),
        filters(target, &current),
        others(target, &current, run),
    ];
    groups.into_iter().filter(|group| !group.is_empty()).collect()
}
