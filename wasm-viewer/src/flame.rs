//! Rows of boxes with the root at the top: the flame graph, where width is weight, and the flame chart, where it is
//! time.

use std::collections::BTreeMap;

use fathom_calls::CompactSort;
use fathom_calls::Search;
use fathom_schemas::api::{Bulk, BulkHeader, Label, Node, Span};
use fathom_schemas::filter::{FunctionName, TimeRange};
use fathom_schemas::text::{printable, shorten};
use fathom_schemas::view::PathKey;

use crate::palette::{Colour, Scheme};
use crate::scene::{Rect, Scene, Shape, VisibleArea, chars_in};

pub const ROW_HEIGHT: f64 = 18.0;
const MIN_BOX_WIDTH: f64 = 0.4;
const MIN_LABEL_CHARS: usize = 3;
const LEGEND_ENTRIES: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlameBox {
    /// Its left edge, in weight or in nanoseconds.
    pub start: i64,
    pub end: i64,
    /// An index into the header's labels. None for the root, which stands for all samples.
    pub label: Option<u32>,
    pub own: i64,
    pub total: i64,
    pub path: PathKey,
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
    /// The range of the boxes' `start` and `end` that fills the width, unless the caller draws another.
    pub extent: TimeRange,
    /// In a comparison, the weights of each path, by its hash.
    pub compared: BTreeMap<u64, ComparedWeights>,
    /// Whether a box's colour shows how its weight changed.
    pub is_differential: bool,
}

pub struct Style<'a> {
    pub scheme: Scheme<'a>,
    pub search: &'a str,
    pub selected: Option<&'a FunctionName>,
    /// The box that the keyboard is on.
    pub cursor: Option<BoxPosition>,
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
        Flame { header: tree.header.clone(), rows, extent: TimeRange::between(0, width.max(1)), ..Flame::default() }
    }

    pub fn of_chart(chart: &Bulk<Span>) -> Flame {
        let mut rows = vec![Vec::new(); chart.rows.iter().map(|span| span.depth as usize).max().unwrap_or(0)];
        for span in chart.rows.iter().filter(|span| span.depth > 0) {
            rows[span.depth as usize - 1].push(FlameBox {
                start: span.start_ns,
                end: span.end_ns,
                label: Some(span.label),
                total: span.end_ns - span.start_ns,
                ..FlameBox::default()
            });
        }
        Flame { header: chart.header.clone(), rows, extent: chart.header.span, ..Flame::default() }
    }

    pub fn height(&self) -> f64 {
        self.rows.len() as f64 * ROW_HEIGHT
    }

    pub fn get(&self, position: BoxPosition) -> Option<&FlameBox> {
        self.rows.get(position.row)?.get(position.index)
    }

    pub fn label(&self, flame_box: &FlameBox) -> Option<&Label> {
        self.header.labels.get(flame_box.label? as usize)
    }

    /// The box of a row that covers a weight or a time.
    fn box_covering(&self, row: usize, offset: i64) -> Option<BoxPosition> {
        let boxes = self.rows.get(row)?;
        let index = boxes.partition_point(|flame_box| flame_box.end <= offset);
        (boxes.get(index)?.start <= offset).then_some(BoxPosition { row, index })
    }

    /// The box at a point, where `view` fills the area's width.
    pub fn hit(&self, view: TimeRange, area: VisibleArea, x: f64, y: f64) -> Option<BoxPosition> {
        if y < 0.0 {
            return None;
        }
        let offset = view.start_ns + (x / area.width * view.length_ns() as f64) as i64;
        self.box_covering(((y + area.scroll) / ROW_HEIGHT) as usize, offset)
    }

    /// Where an arrow key leads. Down is the widest callee.
    pub fn neighbour(&self, position: BoxPosition, direction: Move) -> Option<BoxPosition> {
        let from = self.get(position)?;
        let BoxPosition { row, index } = position;
        let to = match direction {
            Move::Left => BoxPosition { row, index: index.checked_sub(1)? },
            Move::Right => BoxPosition { row, index: index + 1 },
            Move::Up => self.box_covering(row.checked_sub(1)?, from.start)?,
            Move::Down => {
                let below = self.rows.get(row + 1)?.iter().enumerate();
                let callees = below.filter(|(_, callee)| (from.start..from.end).contains(&callee.start));
                let (index, _) = callees.max_by_key(|(_, callee)| callee.total)?;
                BoxPosition { row: row + 1, index }
            }
        };
        self.get(to).is_some().then_some(to)
    }

    /// Draws the rows that are in `area`, beginning `top` pixels down.
    pub fn draw(&self, scene: &mut Scene, view: TimeRange, area: VisibleArea, top: f64, style: &Style) {
        let palette = style.scheme.palette;
        let mut colours = BoxColours::new(self, style);
        let scale = area.width / view.length_ns().max(1) as f64;
        let first_row = (area.scroll / ROW_HEIGHT) as usize;
        let row_count = (area.height / ROW_HEIGHT) as usize + 2;
        // These come last, so that no neighbour covers them.
        let mut outlines = Vec::new();
        for (row, boxes) in self.rows.iter().enumerate().skip(first_row).take(row_count) {
            let y = top + row as f64 * ROW_HEIGHT - area.scroll;
            let is_above_zoom = row < self.header.path_rows as usize;
            for (index, flame_box) in boxes.iter().enumerate() {
                let x = (flame_box.start - view.start_ns) as f64 * scale;
                let width = (flame_box.end - flame_box.start) as f64 * scale;
                let Some(mut rect) = Rect::new(x, y, width, ROW_HEIGHT - 1.0).clipped(0.0, area.width) else {
                    continue;
                };
                if rect.width < MIN_BOX_WIDTH {
                    continue;
                }
                if rect.width > 3.0 {
                    rect.width -= 1.0;
                }
                let colour = colours.of_box(flame_box);
                scene.fill(rect, if is_above_zoom { colour.mixed(palette.background, 0.55) } else { colour });

                let label = self.label(flame_box);
                let max_chars = chars_in(rect.width - 7.0);
                if max_chars >= MIN_LABEL_CHARS {
                    let name = label.map_or("all".to_owned(), |label| shorten(&printable(&label.name), max_chars));
                    let text_colour = if is_above_zoom { palette.muted } else { palette.text };
                    scene.text(rect.x + 4.0, y + ROW_HEIGHT / 2.0, name, text_colour);
                }
                if style.cursor == Some(BoxPosition { row, index }) {
                    outlines.push(Shape::Outline(rect, palette.text));
                } else if rect.width >= 3.0 && label.is_some_and(|label| style.is_selected(label)) {
                    outlines.push(Shape::Outline(rect, palette.accent));
                }
            }
        }
        scene.shapes.extend(outlines);
    }

    /// The colours that cover the most area, with their names.
    pub fn legend(&self, scheme: &Scheme) -> Vec<(String, Colour)> {
        if self.is_differential {
            let entry = |name: &str, base, new| (name.to_owned(), scheme.palette.of_change(base, new));
            return vec![
                entry("Gone", 1, 0),
                entry("Faster", 3, 2),
                entry("The same", 1, 1),
                entry("Slower", 2, 3),
                entry("New", 0, 1),
            ];
        }
        let mut widths_by_label = vec![0i64; self.header.labels.len()];
        for flame_box in self.rows.iter().flatten() {
            if let Some(width) = flame_box.label.and_then(|label| widths_by_label.get_mut(label as usize)) {
                *width = width.saturating_add(flame_box.end - flame_box.start);
            }
        }
        let mut entries = BTreeMap::<&str, (i64, Colour)>::new();
        for (label, width) in self.header.labels.iter().zip(widths_by_label) {
            let (name, colour) = scheme.legend_entry(label);
            let (sum, _) = entries.entry(name).or_insert((0, colour));
            *sum = sum.saturating_add(width);
        }
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.compact_sort_by_key(|(_, (width, _))| -width);
        entries.into_iter().take(LEGEND_ENTRIES).map(|(name, (_, colour))| (name.to_owned(), colour)).collect()
    }
}

impl Style<'_> {
    fn is_selected(&self, label: &Label) -> bool {
        self.selected.is_some_and(|function| label.name == function.name && label.module == function.module)
    }
}

/// Chooses the colours of one drawing. Each label is matched against the search only once.
struct BoxColours<'a> {
    flame: &'a Flame,
    style: &'a Style<'a>,
    search: Search,
    by_label: Vec<Option<Colour>>,
}

impl<'a> BoxColours<'a> {
    fn new(flame: &'a Flame, style: &'a Style) -> BoxColours<'a> {
        let labels = &flame.header.labels;
        BoxColours {
            flame,
            style,
            search: Search::new(style.search, labels.iter()),
            by_label: vec![None; labels.len()],
        }
    }

    fn of_box(&mut self, flame_box: &FlameBox) -> Colour {
        let palette = self.style.scheme.palette;
        let colour = flame_box.label.and_then(|id| self.of_label(id as usize)).unwrap_or(palette.line);
        if self.flame.is_differential
            && colour != palette.matched
            && let Some(weights) = self.flame.compared.get(&flame_box.path.hash)
        {
            return palette.of_change(weights.base, weights.new);
        }
        colour
    }

    fn of_label(&mut self, id: usize) -> Option<Colour> {
        let label = self.flame.header.labels.get(id)?;
        let scheme = &self.style.scheme;
        let colour = self.by_label[id].get_or_insert_with(|| {
            let is_match = !self.style.search.is_empty() && self.search.matches(label);
            if is_match { scheme.palette.matched } else { scheme.colour(label) }
        });
        Some(*colour)
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::view::Colouring;

    use super::*;
    use crate::palette::LIGHT;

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

    fn name_at(flame: &Flame, x: f64, row: f64) -> Option<&str> {
        let place = flame.hit(flame.extent, AREA, x, (row + 0.5) * ROW_HEIGHT)?;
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
    fn only_visible_rows_are_drawn_with_labels_that_fit() {
        let flame = flame(0, &TREE);
        let mut scene = Scene::default();
        let style = Style {
            scheme: Scheme { palette: &LIGHT, colouring: Colouring::Kind, modules: &[] },
            search: "CIRCLE",
            selected: None,
            cursor: None,
        };
        flame.draw(&mut scene, flame.extent, VisibleArea { scroll: 2.0 * ROW_HEIGHT, ..AREA }, 0.0, &style);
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
