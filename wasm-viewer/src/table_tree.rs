//! The rows of a tree table: which are open, in what order, and their children as they arrive.

use fathom_calls::{CompactSort, extend};
use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::units::Unit;
use fathom_schemas::view::{PathKey, SortKey};

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Tells it from the table's other rows, whatever the filter.
    pub id: u64,
    pub label: Label,
    pub node: Node,
    pub parent: Option<usize>,
    pub is_open: bool,
    /// Whether the table came with it open.
    pub starts_open: bool,
    /// The indexes of its children. None until they have been fetched.
    children: Option<Vec<usize>>,
}

impl Row {
    pub fn path(&self) -> PathKey {
        PathKey { depth: self.node.depth, hash: self.node.key }
    }

    pub fn needs_children(&self) -> bool {
        self.node.has_children && self.children.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub struct TableTree {
    pub rows: Vec<Row>,
    pub total: i64,
    pub unit: Unit,
    roots: Vec<usize>,
}

impl TableTree {
    /// Builds the tree from the server's first reply. Rows whose children came too are open.
    pub fn new(reply: &Bulk<Node>) -> TableTree {
        let mut tree = TableTree { total: reply.header.total, unit: reply.header.unit, ..TableTree::default() };
        tree.insert_children(None, reply);
        for row in &mut tree.rows {
            row.starts_open = row.is_open;
        }
        tree
    }

    /// Opens the rows of `opened`, and those that start open and are not in `closed`. It closes the rest.
    pub fn set_open_rows(&mut self, opened: &[u64], closed: &[u64]) {
        for row in &mut self.rows {
            row.is_open = opened.contains(&row.id) || (row.starts_open && !closed.contains(&row.id));
        }
    }

    /// Puts the reply's rows under `parent`, leaving out those that only lead to it.
    pub fn insert_children(&mut self, parent: Option<usize>, reply: &Bulk<Node>) {
        // The rows from `parent` down to the last one that was added. `parent` itself is never taken off.
        let mut path = Vec::from_iter(parent);
        let fixed_rows = path.len();
        if let Some(parent) = parent {
            self.rows[parent].children = Some(Vec::new());
        }
        let nodes = reply.rows.get(reply.header.path_rows as usize..).unwrap_or_default();
        // The server sends the whole tree for a path that is gone.
        if parent.zip(nodes.first()).is_some_and(|(parent, first)| first.depth != self.rows[parent].node.depth + 1) {
            return;
        }
        for node in nodes {
            while path.len() > fixed_rows && path.last().is_some_and(|&above| self.rows[above].node.depth >= node.depth)
            {
                path.pop();
            }
            let index = self.rows.len();
            let parent = path.last().copied();
            match parent.map(|parent| &mut self.rows[parent]) {
                Some(parent) => {
                    parent.is_open = true;
                    parent.children.get_or_insert_default().push(index);
                }
                None => self.roots.push(index),
            }
            let label = reply.header.labels.get(node.label as usize).cloned().unwrap_or_default();
            let id = extend(parent.map_or(0, |parent| self.rows[parent].id), node.key);
            let node = node.clone();
            self.rows.push(Row { id, label, node, parent, is_open: false, starts_open: false, children: None });
            path.push(index);
        }
    }

    /// The indexes of the rows whose ancestors are all open, from the top.
    /// Siblings are sorted: weights heaviest first and names from A, unless reversed.
    pub fn visible_rows(&self, sort: SortKey, is_reversed: bool) -> Vec<usize> {
        // Reversed, because the walk below takes from the end.
        let last_first = |siblings: &[usize]| {
            let mut sorted = siblings.to_vec();
            sorted.compact_sort_by(|&a, &b| {
                let (a, b) = (&self.rows[a], &self.rows[b]);
                match sort {
                    SortKey::Natural => std::cmp::Ordering::Equal,
                    SortKey::Own => b.node.own.cmp(&a.node.own),
                    SortKey::Total => b.node.total.cmp(&a.node.total),
                    SortKey::Name => a.label.name.cmp(&b.label.name),
                    SortKey::Module => a.label.module.cmp(&b.label.module),
                }
            });
            if !is_reversed {
                sorted.reverse();
            }
            sorted
        };
        let mut visible = Vec::new();
        let mut pending = last_first(&self.roots);
        while let Some(index) = pending.pop() {
            visible.push(index);
            let row = &self.rows[index];
            if row.is_open
                && let Some(children) = &row.children
            {
                pending.extend(last_first(children));
            }
        }
        visible
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::api::BulkHeader;

    use super::*;

    fn reply(path_rows: u32, rows: &[(u32, &str)]) -> Bulk<Node> {
        let labels = rows.iter().map(|(_, name)| Label { name: name.to_string(), ..Label::default() }).collect();
        let rows = (0..)
            .zip(rows)
            .map(|(label, &(depth, _))| Node {
                depth,
                label,
                key: u64::from(label) + 1,
                has_children: true,
                ..Node::default()
            })
            .collect();
        Bulk { header: BulkHeader { labels, path_rows, ..BulkHeader::default() }, rows }
    }

    #[test]
    fn rows_open_close_and_sort_among_their_siblings() {
        let mut tree = TableTree::new(&reply(0, &[(1, "main"), (2, "z"), (2, "b"), (1, "exit")]));
        let names = |tree: &TableTree, sort| {
            tree.visible_rows(sort, false)
                .iter()
                .map(|&row| tree.rows[row].label.name.as_str())
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert!(tree.rows[1].needs_children() && !tree.rows[0].needs_children());
        tree.insert_children(Some(1), &reply(2, &[(1, "main"), (2, "z"), (3, "y"), (3, "x")]));
        assert_eq!(names(&tree, SortKey::Natural), "main z y x b exit");
        assert_eq!(names(&tree, SortKey::Name), "exit main b z x y");
        tree.set_open_rows(&[], &[]);
        assert_eq!(names(&tree, SortKey::Natural), "main z b exit");
        tree.set_open_rows(&[tree.rows[1].id], &[tree.rows[0].id]);
        assert_eq!(names(&tree, SortKey::Natural), "main exit");
    }
}
