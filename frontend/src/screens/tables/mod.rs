//! The three table views: Bottom-up, the Top-down tree and Caller/Callee.

mod stacks;
mod tree_table;

use fathom_schemas::view::{Grouping, Query};
use leptos::prelude::*;

use super::run::OpenRun;
use crate::api;
use crate::widgets::Choice;
use stacks::StackPane;
use tree_table::{Layout, Tree, TreeTable};

#[component]
pub fn BottomUp(run: OpenRun) -> impl IntoView {
    let (navigation, grouping) = (run.navigation, run.navigation.select(|view| view.grouping));
    let grouped = move || run.filtered().with("group", [grouping.get().name()]);
    let children = move |path| match grouping.get() {
        Grouping::Function => api::url("tree", run.filtered().with("inverted", [true]).with("zoom", [path])),
        _ => api::url("groups", grouped().with("zoom", [path])),
    };
    let tree = Tree::new(move || Some(api::url("groups", grouped())), children);
    let title = |grouping: Grouping| {
        format!("{} / {}", grouping.label(), if grouping == Grouping::Function { "Call Stack" } else { "Function" })
    };
    let options: Vec<_> = Grouping::ALL
        .iter()
        .filter(|&&grouping| crate::access::has_grouping(grouping))
        .map(|&grouping| (grouping.name().to_owned(), title(grouping)))
        .collect();
    let layout =
        Signal::derive(move || if grouping.get() == Grouping::Function { Layout::Inverted } else { Layout::Groups });
    view! {
        <div class="split">
            <TreeTable run tree layout title=Signal::derive(move || title(grouping.get()))>
                <span class="hint">"Grouping"</span>
                <Choice label="Grouping" options value=Signal::derive(move || grouping.get().name().to_owned())
                    choose=move |name| navigation.push(|view| view.grouping = name.parse().unwrap_or_default()) />
            </TreeTable>
            <StackPane run />
        </div>
    }
}

#[component]
pub fn TopDown(run: OpenRun) -> impl IntoView {
    let tree = Tree::new(
        move || Some(api::url("tree", run.filtered())),
        move |path| api::url("tree", run.filtered().with("zoom", [path])),
    );
    view! {
        <div class="split">
            <TreeTable run tree layout=Layout::TopDown title="Function Stack".to_owned()>
                <span class="hint">"From the roots down. The heavy branches are open."</span>
            </TreeTable>
        </div>
    }
}

#[component]
pub fn CallerCallee(run: OpenRun) -> impl IntoView {
    let about = move || {
        run.navigation.with(|view| view.function.clone()).map(|function| run.filtered().with("function", [function]))
    };
    let list = move |route, query: Signal<Option<Query>>| {
        Tree::new(move || Some(api::url(route, query.get()?)), |_| String::new())
    };
    let (all, about) = (list("functions", Signal::derive(move || Some(run.filtered()))), Signal::derive(about));
    view! {
        <div class="split halves">
            <TreeTable run tree=all layout=Layout::Functions title="Function".to_owned()><strong>"Functions"</strong></TreeTable>
            <div class="stacked">
                <TreeTable run tree=list("callers", about) layout=Layout::Neighbours title="Caller".to_owned()>
                    <strong>"Callers"</strong><span class="hint">"Shares are of the selected function's total."</span>
                </TreeTable>
                <TreeTable run tree=list("callees", about) layout=Layout::Neighbours title="Callee".to_owned()><strong>"Callees"</strong></TreeTable>
            </div>
        </div>
    }
}
