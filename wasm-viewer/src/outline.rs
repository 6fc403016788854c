//! The rows of a tree table: which are open, in what order, and their children as they arrive.

use fathom_calls::CompactSort;
use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::units::Unit;
use fathom_schemas::view::{PathKey, SortKey};

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub label: Label,
    pub node: Node,
    pub parent: Option<usize>,
    pub is_open: bool,
    /// None until they have been fetched.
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
pub struct Outline {
    pub rows: Vec<Row>,
    pub total: i64,
    pub unit: Unit,
    roots: Vec<usize>,
}

impl Outline {
    /// Rows whose children came too are open.
    pub fn new(bulk: &Bulk<Node>) -> Outline {
        let mut outline = Outline { total: bulk.header.total, unit: bulk.header.unit, ..Outline::default() };
        outline.adopt(None, bulk);
        outline
    }

    /// Puts the reply's rows under `parent`, leaving out those that only lead to it.
    pub fn adopt(&mut self, parent: Option<usize>, bulk: &Bulk<Node>) {
        let mut path = Vec::from_iter(parent);
        if let Some(parent) = parent {
            self.rows[parent].children = Some(Vec::new());
        }
        for node in bulk.rows.iter().skip(bulk.header.path_rows as usize) {
            while path.len() > usize::from(parent.is_some())
                && path.last().is_some_and(|&above| self.rows[above].node.depth >= node.depth)
            {
                path.pop();
            }
            let (index, parent) = (self.rows.len(), path.last().copied());
            match parent.map(|parent| &mut self.rows[parent]) {
                Some(parent) => {
                    parent.is_open = true;
                    parent.children.get_or_insert_default().push(index);
                }
                None => self.roots.push(index),
            }
            let label = bulk.header.labels.get(node.label as usize).cloned().unwrap_or_default();
            self.rows.push(Row { label, node: node.clone(), parent, is_open: false, children: None });
            path.push(index);
        }
    }

    /// The rows on show, from the top. Siblings are sorted: weights heaviest first and names from A, unless reversed.
    pub fn visible(&self, sort: SortKey, is_reversed: bool) -> Vec<usize> {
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
        let (mut visible, mut waiting) = (Vec::new(), last_first(&self.roots));
        while let Some(index) = waiting.pop() {
            visible.push(index);
            waiting.extend(
                self.rows[index]
                    .children
                    .as_deref()
                    .filter(|_| self.rows[index].is_open)
                    .map(last_first)
                    .unwrap_or_default(),
            );
        }
        visible
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::api::BulkHeader;

    use super::*;

    fn bulk(path_rows: u32, rows: &[(u32, &str)]) -> Bulk<Node> {
        let labels = rows.iter().map(|(_, name)| Label { name: name.to_string(), ..Label::default() }).collect();
        let rows = (0..)
            .zip(rows)
            .map(|(label, &(depth, _))| Node { depth, label, has_children: true, ..Node::default() })
            .collect();
        Bulk { header: BulkHeader { labels, path_rows, ..BulkHeader::default() }, rows }
    }

    #[test]
    fn rows_open_close_and_sort_among_their_siblings() {
        let mut outline = Outline::new(&bulk(0, &[(1, "main"), (2, "z"), (2, "b"), (1, "exit")]));
        let names = |outline: &Outline, sort| {
            outline
                .visible(sort, false)
                .iter()
                .map(|&row| outline.rows[row].label.name.as_str())
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert!(outline.rows[1].needs_children() && !outline.rows[0].needs_children());
        outline.adopt(Some(1), &bulk(2, &[(1, "main"), (2, "z"), (3, "y"), (3, "x")]));
        assert_eq!(names(&outline, SortKey::Natural), "main z y x b exit");
        assert_eq!(names(&outline, SortKey::Name), "exit main b z x y");
        outline.rows[0].is_open = false;
        assert_eq!(names(&outline, SortKey::Natural), "main exit");
    }
}
