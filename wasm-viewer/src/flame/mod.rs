//! Rows of boxes with the root at the top: the flame graph, where width is weight, and the flame chart, where it is
//! time.

mod drawing;
mod threads;
mod thumbnail;
mod trunk;

use std::collections::BTreeMap;

use fathom_schemas::api::{Bulk, BulkHeader, Label, Node};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::view::PathKey;

use crate::axis::Axis;
use crate::scene::Strip;
pub use drawing::Style;
pub use threads::ThreadSection;
pub use trunk::Trunk;

pub const ROW_HEIGHT: f64 = 18.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlameBox {
    /// Its left edge, in weight or in nanoseconds.
    pub start: i64,
    pub end: i64,
    /// An index into the header's labels. None for a folded trunk, and for the root, which stands for all samples.
    pub label: Option<u32>,
    pub own: i64,
    pub total: i64,
    pub path: PathKey,
    /// For a folded trunk, its index.
    pub trunk: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoxPosition {
    pub row: usize,
    /// Within the row, from the left.
    pub index: usize,
}

/// A call path's weight on each side of a comparison.
#[derive(Clone, Copy, Debug)]
pub struct ComparedWeights {
    pub base: i64,
    pub new: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Flame {
    pub header: BulkHeader,
    /// Each row from left to right.
    rows: Vec<Vec<FlameBox>>,
    /// Where each row lies.
    strips: Vec<Strip>,
    /// The range of the boxes' `start` and `end` that fills the width, unless the caller draws another.
    pub extent: TimeRange,
    /// In a comparison, the weights of each path, by its hash.
    pub compared: BTreeMap<u64, ComparedWeights>,
    /// Whether a box's colour shows how its weight changed.
    pub is_differential: bool,
    /// A graph's chains of common callers, whether or not they are folded.
    pub trunks: Vec<Trunk>,
    /// A chart's threads, from the top.
    pub threads: Vec<ThreadSection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Up,
    Down,
    Left,
    Right,
}

impl Flame {
    /// Lays out a flame graph. The path that was zoomed into fills the width, as do its callers.
    pub fn of_tree(tree: &Bulk<Node>) -> Flame {
        let (path, below) = tree.rows.split_at((tree.header.path_rows as usize).min(tree.rows.len()));
        let width = path.last().map_or(tree.header.total, |node| node.total);
        let box_of = |node: &Node, start, end| FlameBox {
            start,
            end,
            label: Some(node.label),
            own: node.own,
            total: node.total,
            path: PathKey { depth: node.depth, hash: node.key },
            trunk: None,
        };
        let mut rows = vec![vec![FlameBox { end: width, total: tree.header.total, ..FlameBox::default() }]];
        rows.extend(path.iter().map(|node| vec![box_of(node, 0, width)]));
        for node in below {
            let depth = (node.depth as usize).clamp(1, rows.len());
            rows.resize(rows.len().max(depth + 1), Vec::new());
            // After its last sibling, or else at its parent's left edge.
            let parent_start = rows[depth - 1].last().map_or(0, |parent| parent.start);
            let previous_end = rows[depth].last().map_or(0, |previous| previous.end);
            let start = parent_start.max(previous_end);
            rows[depth].push(box_of(node, start, start + node.total));
        }
        let strips = Flame::even_strips(rows.len());
        let extent = TimeRange::between(0, width.max(1));
        let mut flame = Flame { header: tree.header.clone(), rows, strips, extent, ..Flame::default() };
        flame.trunks = flame.find_trunks();
        flame
    }

    fn even_strips(rows: usize) -> Vec<Strip> {
        (0..rows).map(|row| Strip { y: row as f64 * ROW_HEIGHT, height: ROW_HEIGHT }).collect()
    }

    pub fn height(&self) -> f64 {
        let last = self.threads.last().map(|section| &section.strip).or(self.strips.last());
        last.map_or(0.0, |strip| strip.y + strip.height)
    }

    pub fn strip(&self, row: usize) -> Option<Strip> {
        self.strips.get(row).copied()
    }

    pub fn get(&self, position: BoxPosition) -> Option<&FlameBox> {
        self.rows.get(position.row)?.get(position.index)
    }

    pub fn label(&self, flame_box: &FlameBox) -> Option<&Label> {
        self.header.labels.get(flame_box.label? as usize)
    }

    fn is_own(&self, flame_box: &FlameBox) -> bool {
        self.label(flame_box).is_some_and(Label::is_own)
    }

    /// The frames that a box stands for, if it is a folded trunk.
    pub fn trunk(&self, flame_box: &FlameBox) -> Option<&Trunk> {
        self.trunks.get(flame_box.trunk? as usize)
    }

    /// The boxes of a row that lie within the width of `caller`.
    fn boxes_under(&self, row: usize, caller: &FlameBox) -> &[FlameBox] {
        let boxes = self.rows.get(row).map_or(&[][..], Vec::as_slice);
        let boxes = &boxes[boxes.partition_point(|flame_box| flame_box.start < caller.start)..];
        &boxes[..boxes.partition_point(|flame_box| flame_box.start < caller.end)]
    }

    /// The box of a row that covers a weight or a time.
    fn box_covering(&self, row: usize, offset: i64) -> Option<BoxPosition> {
        let boxes = self.rows.get(row)?;
        let index = boxes.partition_point(|flame_box| flame_box.end <= offset);
        (boxes.get(index)?.start <= offset).then_some(BoxPosition { row, index })
    }

    /// The box at `x`, `y` pixels down the content.
    pub fn hit(&self, axis: Axis, x: f64, y: f64) -> Option<BoxPosition> {
        let row = self.strips.partition_point(|strip| strip.y + strip.height <= y);
        if x < axis.left || y < self.strips.get(row)?.y {
            return None;
        }
        self.box_covering(row, axis.time_at(x))
    }

    /// Where an arrow key leads. Down is the widest callee. In a chart, the ends of a stack lead to the next threads,
    /// and so does a closed thread.
    pub fn neighbour(&self, position: BoxPosition, direction: Move) -> Option<BoxPosition> {
        let from = self.get(position)?;
        let BoxPosition { row, index } = position;
        let rows = match self.thread_of(position) {
            Some(section) if section.is_open => section.rows.clone(),
            Some(_) => row..row + 1,
            None => 0..self.rows.len(),
        };
        let to = match direction {
            Move::Left => BoxPosition { row, index: index.checked_sub(1)? },
            Move::Right => BoxPosition { row, index: index + 1 },
            Move::Up if row == rows.start => self.in_next_thread(position, false)?,
            Move::Up => self.box_covering(row - 1, from.start)?,
            Move::Down => match self.boxes_under(row + 1, from).iter().max_by_key(|callee| callee.total) {
                Some(callee) if rows.contains(&(row + 1)) => self.box_covering(row + 1, callee.start)?,
                _ => self.in_next_thread(position, true)?,
            },
        };
        self.get(to).is_some().then_some(to)
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::view::Colouring;

    use super::*;
    use crate::palette::{LIGHT, Scheme};
    use crate::scene::{Scene, Shape, VisibleArea};

    const AREA: VisibleArea = VisibleArea { width: 1000.0, height: 200.0, scroll: 0.0 };

    /// Rows of depth, name and total, in pre-order.
    fn flame(path_rows: u32, rows: &[(u32, &str, i64)]) -> Flame {
        let labels = rows.iter().map(|(_, name, _)| Label { name: name.to_string(), ..Label::default() }).collect();
        let nodes = (0..)
            .zip(rows)
            .map(|(label, &(depth, _, total))| Node { depth, label, total, ..Node::default() })
            .collect();
        Flame::of_tree(&Bulk {
            header: BulkHeader { labels, total: 100, path_rows, ..BulkHeader::default() },
            rows: nodes,
        })
    }

    fn axis(flame: &Flame) -> Axis {
        Axis { view: flame.extent, left: 0.0, width: AREA.width }
    }

    fn name_at(flame: &Flame, x: f64, row: f64) -> Option<&str> {
        let place = flame.hit(axis(flame), x, (row + 0.5) * ROW_HEIGHT)?;
        Some(flame.label(flame.get(place)?).map_or("all", |label| &label.name))
    }

    const TREE: [(u32, &str, i64); 5] =
        [(1, "main", 100), (2, "a", 30), (3, "x", 1), (2, "b", 60), (3, "app::shapes::Circle<f64>::area", 12)];

    #[test]
    fn a_callee_begins_at_its_callers_edge_and_self_time_is_left_empty() {
        let flame = flame(0, &TREE);
        let found = [(5.0, 0.0), (5.0, 3.0), (50.0, 3.0), (301.0, 2.0), (301.0, 3.0), (950.0, 2.0)]
            .map(|(x, row)| name_at(&flame, x, row));
        assert_eq!(found, [Some("all"), Some("x"), None, Some("b"), Some(TREE[4].1), None]);
        let at = |row, index| BoxPosition { row, index };
        assert_eq!(
            [Move::Down, Move::Up, Move::Left].map(|key| flame.neighbour(at(1, 0), key)),
            [Some(at(2, 1)), Some(at(0, 0)), None]
        );
    }

    #[test]
    fn a_zoomed_path_fills_the_width() {
        let flame = flame(2, &[(1, "main", 100), (2, "b", 60), (3, "c", 30)]);
        assert_eq!(
            [(990.0, 2.0), (490.0, 3.0), (510.0, 3.0)].map(|(x, row)| name_at(&flame, x, row)),
            [Some("b"), Some("c"), None]
        );
    }

    #[test]
    fn an_overload_that_does_not_fit_is_shown_without_its_parameters() {
        let mut flame = flame(0, &[(1, "com.shop.Cart.add(com.shop.Item, int)", 15)]);
        flame.header.labels[0].variant = Some("(com.shop.Item, int)".into());
        let scheme = Scheme { palette: &LIGHT, colouring: Colouring::Kind, modules: &[] };
        let mut scene = Scene::default();
        flame.draw(&mut scene, axis(&flame), AREA, 0.0, &Style { scheme, search: "", selected: None, cursor: None });
        assert_eq!(scene.texts(), ["all", "com.shop.Cart.add"]);
    }

    #[test]
    fn only_visible_rows_are_drawn_with_labels_that_fit() {
        let flame = flame(0, &TREE);
        let mut scene = Scene::default();
        let style = Style {
            scheme: Scheme { palette: &LIGHT, colouring: Colouring::Kind, modules: &[] },
            search: "CIRCLE",
            selected: None,
            cursor: None,
        };
        flame.draw(&mut scene, axis(&flame), VisibleArea { scroll: 2.0 * ROW_HEIGHT, ..AREA }, 0.0, &style);
        assert_eq!(scene.texts(), ["a", "b", "Circle<…>::area"]);
        assert_eq!(
            scene
                .shapes
                .iter()
                .filter(|shape| matches!(shape, Shape::Fill(_, colour) if *colour == LIGHT.matched))
                .count(),
            1
        );
    }
}
