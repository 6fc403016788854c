//! Rows of boxes with the root at the top: the flame graph, where width is weight, and the flame chart, where it is time.

use std::collections::BTreeMap;

use fathom_calls::CompactSort;
use fathom_calls::Search;
use fathom_schemas::api::{Bulk, BulkHeader, Label, Node, Span};
use fathom_schemas::filter::{FunctionName, TimeRange};
use fathom_schemas::text::{printable, shorten};
use fathom_schemas::view::PathKey;

use crate::palette::{Colour, Scheme};
use crate::scene::{Frame, Rect, Scene, Shape, chars_in};

pub const ROW_HEIGHT: f64 = 18.0;
const MIN_BOX_WIDTH: f64 = 0.4;
const MIN_LABEL_CHARS: usize = 3;
const LEGEND_ENTRIES: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlameBox {
    /// In weight or in nanoseconds.
    pub start: i64,
    pub end: i64,
    /// None for the root, which stands for all samples.
    pub label: Option<u32>,
    pub own: i64,
    pub total: i64,
    pub path: PathKey,
}

/// A box by its row and its place in that row.
pub type Place = (usize, usize);

#[derive(Clone, Debug, Default)]
pub struct Flame {
    pub header: BulkHeader,
    /// Each row from left to right.
    rows: Vec<Vec<FlameBox>>,
    /// What fills the width, unless the caller shows another part.
    pub extent: TimeRange,
    /// In a comparison, each path's weight in the base and in the new.
    pub sides: BTreeMap<u64, [i64; 2]>,
    /// Whether colour shows how those differ.
    pub is_differential: bool,
}

pub struct Style<'a> {
    pub scheme: Scheme<'a>,
    pub search: &'a str,
    pub selected: Option<&'a FunctionName>,
    pub cursor: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Up,
    Down,
    Left,
    Right,
}

impl Flame {
    /// The path that was zoomed into fills the width, as do its callers.
    pub fn of_tree(tree: &Bulk<Node>) -> Flame {
        let (path, below) = tree.rows.split_at((tree.header.path_rows as usize).min(tree.rows.len()));
        let width = path.last().map_or(tree.header.total, |node| node.total);
        let boxed = |node: &Node, start, end| FlameBox {
            start,
            end,
            label: Some(node.label),
            own: node.own,
            total: node.total,
            path: PathKey { depth: node.depth, hash: node.key },
        };
        let mut rows = vec![vec![FlameBox { end: width, total: tree.header.total, ..FlameBox::default() }]];
        rows.extend(path.iter().map(|node| vec![boxed(node, 0, width)]));
        for node in below {
            let depth = (node.depth as usize).clamp(1, rows.len());
            rows.resize(rows.len().max(depth + 1), Vec::new());
            // After its last sibling, or else at its parent's left edge.
            let start = rows[depth - 1]
                .last()
                .map_or(0, |parent| parent.start)
                .max(rows[depth].last().map_or(0, |before| before.end));
            rows[depth].push(boxed(node, start, start + node.total));
        }
        Flame { header: tree.header.clone(), rows, extent: TimeRange::between(0, width.max(1)), ..Flame::default() }
    }

    pub fn of_chart(chart: &Bulk<Span>) -> Flame {
        let mut rows = vec![Vec::new(); chart.rows.iter().map(|span| span.depth as usize).max().unwrap_or(0)];
        for span in chart.rows.iter().filter(|span| span.depth > 0) {
            let (start, end) = (span.start_ns, span.end_ns);
            rows[span.depth as usize - 1].push(FlameBox {
                start,
                end,
                label: Some(span.label),
                total: end - start,
                ..FlameBox::default()
            });
        }
        Flame { header: chart.header.clone(), rows, extent: chart.header.span, ..Flame::default() }
    }

    pub fn height(&self) -> f64 {
        self.rows.len() as f64 * ROW_HEIGHT
    }

    pub fn get(&self, (row, index): Place) -> Option<&FlameBox> {
        self.rows.get(row)?.get(index)
    }

    pub fn label(&self, found: &FlameBox) -> Option<&Label> {
        self.header.labels.get(found.label? as usize)
    }

    fn covering(&self, row: usize, position: i64) -> Option<Place> {
        let index = self.rows.get(row)?.partition_point(|found| found.end <= position);
        self.get((row, index)).filter(|found| found.start <= position).map(|_| (row, index))
    }

    /// The box at a point, where `view` fills the frame's width.
    pub fn hit(&self, view: TimeRange, frame: Frame, x: f64, y: f64) -> Option<Place> {
        let position = view.start_ns + (x / frame.width * view.length_ns() as f64) as i64;
        self.covering(((y + frame.scroll) / ROW_HEIGHT) as usize, position).filter(|_| y >= 0.0)
    }

    /// Where an arrow key leads. Down is the widest callee.
    pub fn moved(&self, (row, index): Place, direction: Move) -> Option<Place> {
        let from = self.get((row, index))?;
        let to = match direction {
            Move::Left => (row, index.checked_sub(1)?),
            Move::Right => (row, index + 1),
            Move::Up => self.covering(row.checked_sub(1)?, from.start)?,
            Move::Down => {
                let callees = self
                    .rows
                    .get(row + 1)?
                    .iter()
                    .enumerate()
                    .filter(|(_, found)| (from.start..from.end).contains(&found.start));
                (row + 1, callees.max_by_key(|(_, found)| found.total)?.0)
            }
        };
        self.get(to).map(|_| to)
    }

    /// Draws the rows that are in `frame`, beginning `top` pixels down.
    pub fn draw(&self, scene: &mut Scene, view: TimeRange, frame: Frame, top: f64, style: &Style) {
        let (palette, search) = (style.scheme.palette, Search::new(style.search, self.header.labels.iter()));
        let scale = frame.width / view.length_ns().max(1) as f64;
        let mut colours = vec![None; self.header.labels.len()];
        let colour_of = |label: &Label| match !style.search.is_empty() && search.finds(label) {
            true => palette.matched,
            false => style.scheme.colour(label),
        };
        let first = (frame.scroll / ROW_HEIGHT) as usize;
        let mut outlines = Vec::new();
        for (row, boxes) in self.rows.iter().enumerate().skip(first).take((frame.height / ROW_HEIGHT) as usize + 2) {
            let y = top + row as f64 * ROW_HEIGHT - frame.scroll;
            for (index, found) in boxes.iter().enumerate() {
                let whole = Rect::new(
                    (found.start - view.start_ns) as f64 * scale,
                    y,
                    (found.end - found.start) as f64 * scale,
                    ROW_HEIGHT - 1.0,
                );
                let Some(mut rect) = whole.clipped(0.0, frame.width).filter(|rect| rect.width >= MIN_BOX_WIDTH) else {
                    continue;
                };
                rect.width -= if rect.width > 3.0 { 1.0 } else { 0.0 };
                let label = self.label(found);
                let colour = found
                    .label
                    .zip(label)
                    .map_or(palette.line, |(id, label)| *colours[id as usize].get_or_insert_with(|| colour_of(label)));
                let change =
                    self.sides.get(&found.path.hash).filter(|_| self.is_differential && colour != palette.matched);
                let colour = change.map_or(colour, |&sides| palette.of_change(sides));
                let is_above_zoom = row < self.header.path_rows as usize;
                scene.fill(rect, if is_above_zoom { colour.mixed(palette.background, 0.55) } else { colour });
                let room = chars_in(rect.width - 7.0);
                if room >= MIN_LABEL_CHARS {
                    let name = label.map_or("all".to_owned(), |label| shorten(&printable(&label.name), room));
                    scene.text(
                        rect.x + 4.0,
                        y + ROW_HEIGHT / 2.0,
                        name,
                        if is_above_zoom { palette.muted } else { palette.text },
                    );
                }
                let is_selected = label
                    .zip(style.selected)
                    .is_some_and(|(label, it)| label.name == it.name && label.module == it.module);
                if style.cursor == Some((row, index)) || (is_selected && rect.width >= 3.0) {
                    outlines.push(Shape::Outline(
                        rect,
                        if style.cursor == Some((row, index)) { palette.text } else { palette.accent },
                    ));
                }
            }
        }
        scene.0.extend(outlines);
    }

    /// The colours that cover the most area, with their names.
    pub fn legend(&self, scheme: &Scheme) -> Vec<(String, Colour)> {
        if self.is_differential {
            let steps =
                [("Gone", [1, 0]), ("Faster", [3, 2]), ("The same", [1, 1]), ("Slower", [2, 3]), ("New", [0, 1])];
            return steps.map(|(name, sides)| (name.to_owned(), scheme.palette.of_change(sides))).into();
        }
        let mut areas = vec![0i64; self.header.labels.len()];
        for found in self.rows.iter().flatten() {
            found
                .label
                .and_then(|label| areas.get_mut(label as usize))
                .into_iter()
                .for_each(|area| *area = area.saturating_add(found.end - found.start));
        }
        let mut classes = BTreeMap::<&str, (i64, Colour)>::new();
        for (label, area) in self.header.labels.iter().zip(areas) {
            let (name, colour) = scheme.class(label);
            let sum = &mut classes.entry(name).or_insert((0, colour)).0;
            *sum = sum.saturating_add(area);
        }
        let mut classes: Vec<_> = classes.into_iter().collect();
        classes.compact_sort_by_key(|(_, (area, _))| -area);
        classes.into_iter().take(LEGEND_ENTRIES).map(|(name, (_, colour))| (name.to_owned(), colour)).collect()
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::view::Colouring;

    use super::*;
    use crate::palette::LIGHT;

    const FRAME: Frame = Frame { width: 1000.0, height: 200.0, scroll: 0.0 };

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
        let place = flame.hit(flame.extent, FRAME, x, (row + 0.5) * ROW_HEIGHT)?;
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
        assert_eq!(
            [Move::Down, Move::Up, Move::Left].map(|key| flame.moved((1, 0), key)),
            [Some((2, 1)), Some((0, 0)), None]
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
        let (flame, mut scene) = (flame(0, &TREE), Scene::default());
        let style = Style {
            scheme: Scheme { palette: &LIGHT, colouring: Colouring::Kind, modules: &[] },
            search: "CIRCLE",
            selected: None,
            cursor: None,
        };
        flame.draw(&mut scene, flame.extent, Frame { scroll: 2.0 * ROW_HEIGHT, ..FRAME }, 0.0, &style);
        assert_eq!(scene.texts(), ["a", "b", "Circle<…>::area"]);
        assert_eq!(
            scene.0.iter().filter(|shape| matches!(shape, Shape::Fill(_, colour) if *colour == LIGHT.matched)).count(),
            1
        );
    }
}
