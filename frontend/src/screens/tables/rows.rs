//! The rows of a tree table, whose children are fetched when a row is first opened.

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

#[derive(Clone, Copy)]
pub struct TableRows {
    /// The rows that the table opens with.
    pub initial: Remote<TableTree>,
    /// The initial rows, and the children that were fetched since.
    pub tree: RwSignal<TableTree>,
    /// Counts the replacements of `tree`, so that children never join a tree that they were not fetched for.
    generation: StoredValue<u32>,
    children_url: Callback<PathKey, String>,
}

impl TableRows {
    pub fn new(
        url: impl Fn() -> Option<String> + Send + Sync + 'static,
        children_url: impl Fn(PathKey) -> String + Send + Sync + 'static,
    ) -> TableRows {
        let rows = TableRows {
            initial: Remote::new(url, |bytes, _| Ok(TableTree::new(&api::bulk(bytes)?))),
            tree: RwSignal::default(),
            generation: StoredValue::new(0),
            children_url: Callback::new(children_url),
        };
        Effect::new(move || {
            rows.generation.update_value(|generation| *generation += 1);
            rows.tree.set(rows.initial.with(TableTree::clone).unwrap_or_default());
        });
        rows
    }

    /// The rows of a table in which none opens.
    pub fn flat(url: impl Fn() -> Option<String> + Send + Sync + 'static) -> TableRows {
        TableRows::new(url, |_| String::new())
    }

    pub fn get(self, index: usize) -> Option<Row> {
        self.tree.with_untracked(|tree| tree.rows.get(index).cloned())
    }

    pub fn set_open(self, run: OpenRun, index: usize, is_open: bool) {
        // While the table is loading, its rows are those of the previous filter.
        if self.initial.is_loading.get_untracked() {
            return;
        }
        let Some(row) = self.get(index) else { return };
        if is_open && row.needs_children() {
            self.fetch_children(run, index, row.path());
        } else {
            self.tree.update(|tree| tree.rows[index].is_open = is_open);
        }
    }

    fn fetch_children(self, run: OpenRun, index: usize, path: PathKey) {
        let url = untrack(|| self.children_url.run(path));
        let generation = self.generation.get_value();
        spawn_local(async move {
            let outcome = api::get(&url).await.and_then(|bytes| api::bulk(&bytes));
            if self.generation.try_get_value() != Some(generation) {
                return;
            }
            match outcome {
                Ok(children) => self.tree.update(|tree| tree.insert_children(Some(index), &children)),
                Err(failure) => run.problem.set(Some(failure.message)),
            }
        });
    }
}
