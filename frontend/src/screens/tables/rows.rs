//! The rows of a tree table, whose children are fetched when a row is first opened. The link says which are open.

use std::sync::Arc;

use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::view::{PathKey, SortKey};
use fathom_wasm_viewer::table_tree::{Row, TableTree};
use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::api::{self, Remote};
use crate::open_run::OpenRun;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// Functions by self weight, which open to their callers.
    Inverted,
    /// Groups, which open to their functions.
    Groups,
    /// Groups that have a total weight too.
    Packages,
    TopDown,
    Functions,
    /// The callers or callees of the selected function.
    Neighbours,
}

/// The cells of the Self and Total columns. None where the weight means nothing.
pub struct ShownWeights {
    pub own: Option<i64>,
    pub total: Option<i64>,
}

impl TableKind {
    pub fn weights(self, row: &Row) -> ShownWeights {
        let node = &row.node;
        match self {
            // A caller's row has the part of the top row's self weight that came through it.
            TableKind::Inverted if node.depth > 1 => ShownWeights { own: Some(node.total), total: None },
            TableKind::Groups if node.depth == 1 => ShownWeights { own: Some(node.own), total: None },
            _ => ShownWeights { own: Some(node.own), total: Some(node.total) },
        }
    }

    pub fn can_open(self, row: &Row) -> bool {
        row.node.has_children && !matches!(self, TableKind::Functions | TableKind::Neighbours)
    }

    /// The order in which the server sends the rows.
    pub fn natural_order(self) -> SortKey {
        if matches!(self, TableKind::TopDown | TableKind::Neighbours) { SortKey::Total } else { SortKey::Own }
    }

    /// These rows, with exact weights.
    pub fn as_table(self, tree: &TableTree, indexes: &[usize]) -> Table {
        let rows = indexes.iter().filter_map(|&index| tree.rows.get(index)).map(|row| {
            let ShownWeights { own, total } = self.weights(row);
            row![row.node.depth - 1, &row.label.name, own, total, &row.label.module, row.label.file.clone()]
        });
        Table::new(&["depth", "name", "self_weight", "total_weight", "module", "file"], rows)
    }
}

/// A row's id as a link has it.
pub fn id_text(row: &Row) -> String {
    format!("{:x}", row.id)
}

pub fn parse_id(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

/// The ids of the rows that the user has opened, and of those that they have closed.
#[derive(Clone, PartialEq)]
struct Toggled {
    opened: Vec<u64>,
    closed: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct TableRows {
    run: OpenRun,
    /// The rows that the table opens with.
    pub initial: Remote<TableTree>,
    /// The initial rows, and the children of those that were opened.
    pub tree: RwSignal<TableTree>,
    /// The initial rows that `tree` was made of.
    source: StoredValue<Option<Arc<TableTree>>>,
    toggled: Memo<Toggled>,
    /// Whether `tree` is being brought up to date.
    is_updating: StoredValue<bool>,
    children_url: Callback<PathKey, String>,
}

impl TableRows {
    pub fn new(
        run: OpenRun,
        url: impl Fn() -> Option<String> + Send + Sync + 'static,
        children_url: impl Fn(PathKey) -> String + Send + Sync + 'static,
    ) -> TableRows {
        let ids = |texts: &[String]| texts.iter().filter_map(|text| parse_id(text)).collect();
        let rows = TableRows {
            run,
            initial: Remote::new(url, |bytes, _| Ok(TableTree::new(&api::bulk(bytes)?))),
            tree: RwSignal::default(),
            source: StoredValue::new(None),
            toggled: run
                .navigation
                .select(move |view| Toggled { opened: ids(&view.tables.opened), closed: ids(&view.tables.closed) }),
            is_updating: StoredValue::new(false),
            children_url: Callback::new(children_url),
        };
        Effect::new(move || {
            rows.initial.value.track();
            rows.toggled.track();
            if !rows.is_updating.get_value() {
                rows.is_updating.set_value(true);
                spawn_local(async move {
                    while rows.update().await == Some(false) {}
                    rows.is_updating.try_set_value(false);
                });
            }
        });
        rows
    }

    /// The rows of a table in which none opens.
    pub fn flat(run: OpenRun, url: impl Fn() -> Option<String> + Send + Sync + 'static) -> TableRows {
        TableRows::new(run, url, |_| String::new())
    }

    pub fn get(self, index: usize) -> Option<Row> {
        self.tree.with_untracked(|tree| tree.rows.get(index).cloned())
    }

    pub fn set_open(self, index: usize, is_open: bool) {
        if let Some(row) = self.get(index) {
            self.run.navigation.set_open(&id_text(&row), is_open, row.starts_open);
        }
    }

    /// Fetches the children of the open rows, and then shows all at once, so that a refresh closes nothing meanwhile.
    ///
    /// Returns whether the result is still up to date. None if the table is gone, or waits for other initial rows.
    async fn update(self) -> Option<bool> {
        let Some(initial) = self.initial.value.try_get_untracked()? else {
            self.source.set_value(None);
            self.tree.set(TableTree::default());
            return None;
        };
        let is_made_of = |rows: Option<Arc<TableTree>>| rows.is_some_and(|rows| Arc::ptr_eq(&rows, &initial));
        let toggled = self.toggled.get_untracked();
        let mut tree = if is_made_of(self.source.get_value()) { self.tree.get_untracked() } else { (*initial).clone() };
        while let Some(index) =
            tree.rows.iter().position(|row| row.needs_children() && toggled.opened.contains(&row.id))
        {
            if !untrack(|| self.initial.is_current()) {
                return None;
            }
            let url = untrack(|| self.children_url.run(tree.rows[index].path()));
            let outcome = api::get(&url).await.and_then(|bytes| api::bulk(&bytes));
            if self.tree.is_disposed() {
                return None;
            }
            match outcome {
                Ok(children) => tree.insert_children(Some(index), &children),
                Err(failure) => {
                    self.run.problem.set(Some(failure.message));
                    break;
                }
            }
        }
        tree.set_open_rows(&toggled.opened, &toggled.closed);
        self.tree.set(tree);
        self.source.set_value(Some(initial.clone()));
        Some(is_made_of(self.initial.value.get_untracked()) && self.toggled.get_untracked() == toggled)
    }
}
