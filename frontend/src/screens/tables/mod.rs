//! The three table views: Bottom-up, the Top-down tree and Caller/Callee.

mod rows;
mod stacks;
mod tree_table;

use fathom_schemas::view::{Grouping, TableState};
use leptos::prelude::*;

use crate::open_run::OpenRun;
use crate::widgets::{Menu, MenuItem};
use crate::{access, api};
use rows::{TableKind, TableRows};
use stacks::StackPane;
use tree_table::TreeTable;

/// What the rows are, then what they open to.
fn grouping_title(grouping: Grouping) -> String {
    let children = if grouping == Grouping::Function { "Call Stack" } else { "Function" };
    format!("{} / {children}", grouping.label())
}

#[component]
pub fn BottomUp(run: OpenRun) -> impl IntoView {
    let navigation = run.navigation;
    let grouping = navigation.select(|view| view.grouping);
    let grouped_query = move || run.filtered().with("group", [grouping.get().name()]);
    let children_url = move |path| match grouping.get() {
        Grouping::Function => api::url("tree", run.filtered().with("inverted", [true]).with("zoom", [path])),
        _ => api::url("groups", grouped_query().with("zoom", [path])),
    };
    let rows = TableRows::new(run, move || Some(api::url("groups", grouped_query())), children_url);
    let kind = Signal::derive(move || match grouping.get() {
        Grouping::Function => TableKind::Inverted,
        Grouping::Package => TableKind::Packages,
        _ => TableKind::Groups,
    });
    let groupings = Grouping::ALL.iter().copied().filter(|&grouping| access::has_grouping(grouping));
    let choose_grouping = move |name: String| {
        navigation.push(|view| {
            view.grouping = name.parse().unwrap_or_default();
            // A row's id holds only within its grouping: thread 1 has that of CPU 1.
            view.tables = TableState::default();
        })
    };
    let items: Vec<_> = groupings.map(|grouping| MenuItem::new(grouping.name(), grouping_title(grouping))).collect();
    view! {
        <div class="split">
            <TreeTable run rows kind title=Signal::derive(move || grouping_title(grouping.get()))>
                <span class="hint">"Grouping"</span>
                <Menu label="Grouping" items value=Signal::derive(move || grouping.get().name().to_owned())
                    choose=choose_grouping />
            </TreeTable>
            <StackPane run />
        </div>
    }
}

#[component]
pub fn TopDown(run: OpenRun) -> impl IntoView {
    let rows = TableRows::new(
        run,
        move || Some(api::url("tree", run.filtered())),
        move |path| api::url("tree", run.filtered().with("zoom", [path])),
    );
    view! {
        <div class="split">
            <TreeTable run rows kind=TableKind::TopDown title="Function Stack".to_owned()>
                <span class="hint">"From the roots down. The heavy branches are open."</span>
            </TreeTable>
        </div>
    }
}

#[component]
pub fn CallerCallee(run: OpenRun) -> impl IntoView {
    let neighbours_url = move |route| {
        let function = run.navigation.with(|view| view.function.clone())?;
        Some(api::url(route, run.filtered().with("function", [function])))
    };
    let functions = TableRows::flat(run, move || Some(api::url("functions", run.filtered())));
    let callers = TableRows::flat(run, move || neighbours_url("callers"));
    let callees = TableRows::flat(run, move || neighbours_url("callees"));
    view! {
        <div class="split halves">
            <TreeTable run rows=functions kind=TableKind::Functions title="Function".to_owned()>
                <strong>"Functions"</strong>
            </TreeTable>
            <div class="stacked">
                <TreeTable run rows=callers kind=TableKind::Neighbours title="Caller".to_owned()>
                    <strong>"Callers"</strong><span class="hint">"Shares are of the selected function's total."</span>
                </TreeTable>
                <TreeTable run rows=callees kind=TableKind::Neighbours title="Callee".to_owned()>
                    <strong>"Callees"</strong>
                </TreeTable>
            </div>
        </div>
    }
}
