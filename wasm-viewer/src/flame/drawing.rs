//! Draws the boxes with their colours and labels, and names those colours for the legend.

use std::collections::BTreeMap;

use fathom_calls::{CompactSort, Search};
use fathom_schemas::api::Label;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::text::{clip, printable, shorten_function};

use super::thumbnail::Thumbnail;
use super::{BoxPosition, Flame, FlameBox, ROW_HEIGHT, Trunk};
use crate::axis::Axis;
use crate::palette::{Colour, Scheme};
use crate::scene::{Rect, Scene, Shape, VisibleArea, chars_in};

const MIN_BOX_WIDTH: f64 = 0.4;
const THIN_CURSOR_HEIGHT: f64 = 6.0;
const MIN_LABEL_CHARS: usize = 3;
const TRUNK_NAME_CHARS: usize = 28;
const LEGEND_ENTRIES: usize = 7;

pub struct Style<'a> {
    pub scheme: Scheme<'a>,
    pub search: &'a str,
    pub selected: Option<&'a FunctionName>,
    /// The box that the keyboard is on.
    pub cursor: Option<BoxPosition>,
}

impl Flame {
    /// Draws the rows that are in `area`, beginning `top` pixels down.
    pub fn draw(&self, scene: &mut Scene, axis: Axis, area: VisibleArea, top: f64, style: &Style) {
        let palette = style.scheme.palette;
        let mut colours = BoxColours::new(self, style);
        let scale = axis.width / axis.view.length_ns().max(1) as f64;
        let mut thumbnail = Thumbnail::default();
        // These come last, so that no neighbour covers them.
        let mut outlines = Vec::new();
        for (row, (boxes, strip)) in self.rows.iter().zip(&self.strips).enumerate() {
            let y = top + strip.y - area.scroll;
            if y + strip.height <= top || y >= area.height {
                continue;
            }
            let rect_of = |flame_box: &FlameBox, y, height| {
                let x = axis.left + (flame_box.start - axis.view.start_ns) as f64 * scale;
                let width = (flame_box.end - flame_box.start) as f64 * scale;
                Rect::new(x, y, width, height).clipped(axis.left, axis.right())
            };
            if strip.height < ROW_HEIGHT {
                if let Some(band) = Thumbnail::band(*strip) {
                    let y = top + band.y - area.scroll;
                    let fill = |flame_box| Some((rect_of(flame_box, y, band.height)?, colours.unshaded(flame_box)));
                    thumbnail.add_row(boxes.iter().filter_map(fill));
                }
                let cursor = style.cursor.filter(|cursor| cursor.row == row).and_then(|cursor| boxes.get(cursor.index));
                let outline = cursor.and_then(|flame_box| rect_of(flame_box, y, THIN_CURSOR_HEIGHT));
                outlines.extend(outline.map(|rect| Shape::Outline(rect, palette.text)));
                continue;
            }
            let is_above_zoom = row < self.header.path_rows as usize;
            for (index, flame_box) in boxes.iter().enumerate() {
                let Some(mut rect) = rect_of(flame_box, y, ROW_HEIGHT - 1.0) else { continue };
                if rect.width < MIN_BOX_WIDTH {
                    continue;
                }
                if rect.width > 3.0 {
                    rect.width -= 1.0;
                }
                let colour = colours.of_box(flame_box);
                scene.fill(rect, if is_above_zoom { colour.mixed(palette.background, 0.55) } else { colour });

                let max_chars = chars_in(rect.width - 7.0);
                if max_chars >= MIN_LABEL_CHARS {
                    let text_colour = if is_above_zoom { palette.muted } else { palette.text };
                    scene.text(rect.x + 4.0, y + ROW_HEIGHT / 2.0, self.text_of(flame_box, max_chars), text_colour);
                }
                if style.cursor == Some(BoxPosition { row, index }) {
                    outlines.push(Shape::Outline(rect, palette.text));
                } else if rect.width >= 3.0 && self.has_selected(flame_box, style) {
                    outlines.push(Shape::Outline(rect, palette.accent));
                }
            }
        }
        thumbnail.draw(scene);
        scene.shapes.extend(outlines);
        self.draw_threads(scene, axis.left, area, top, palette);
    }

    fn has_selected(&self, flame_box: &FlameBox, style: &Style) -> bool {
        let frames = self.trunk(flame_box).map_or(std::slice::from_ref(flame_box), |trunk| &trunk.frames);
        frames.iter().any(|frame| self.label(frame).is_some_and(|label| style.is_selected(label)))
    }

    fn text_of(&self, flame_box: &FlameBox, max_chars: usize) -> String {
        match (self.label(flame_box), self.trunk(flame_box)) {
            (Some(label), _) => {
                // Parameters are long, and their beginning seldom tells overloads apart.
                let has_parameters = label.name[label.plain_name().len()..].starts_with('(');
                let drops_parameters = has_parameters && label.name.chars().count() > max_chars;
                shorten_function(&printable(if drops_parameters { label.plain_name() } else { &label.name }), max_chars)
            }
            (None, Some(trunk)) => self.trunk_text(trunk, max_chars),
            (None, None) => "all".to_owned(),
        }
    }

    /// The number of a trunk's frames, and as many of the last ones as fit.
    fn trunk_text(&self, trunk: &Trunk, max_chars: usize) -> String {
        let count = format!("▸ {} callers", trunk.frames.len());
        let mut text = clip(&count, max_chars).into_owned();
        let mut names = String::new();
        for (index, frame) in trunk.frames.iter().enumerate().rev() {
            let name = self.text_of(frame, TRUNK_NAME_CHARS);
            names = if names.is_empty() { name } else { format!("{name} › {names}") };
            let longer = format!("{count}: {}{names}", if index > 0 { "… › " } else { "" });
            if longer.chars().count() > max_chars {
                break;
            }
            text = longer;
        }
        text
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
    unshaded_by_label: Vec<Option<Colour>>,
}

impl<'a> BoxColours<'a> {
    fn new(flame: &'a Flame, style: &'a Style) -> BoxColours<'a> {
        let labels = &flame.header.labels;
        BoxColours {
            flame,
            style,
            search: Search::new(style.search, labels.iter()),
            by_label: vec![None; labels.len()],
            unshaded_by_label: vec![None; labels.len()],
        }
    }

    fn of_box(&mut self, flame_box: &FlameBox) -> Colour {
        let palette = self.style.scheme.palette;
        if let Some(trunk) = self.flame.trunk(flame_box) {
            let has_match = trunk.frames.iter().any(|frame| self.of_box(frame) == palette.matched);
            return if has_match { palette.matched } else { palette.line };
        }
        let colour = flame_box.label.and_then(|id| self.of_label(id as usize)).unwrap_or(palette.line);
        if self.flame.is_differential
            && colour != palette.matched
            && let Some(weights) = self.flame.compared.get(&flame_box.path.hash)
        {
            return palette.of_change(weights.base, weights.new);
        }
        colour
    }

    /// The legend's colour, which neighbours are likely to share.
    fn unshaded(&mut self, flame_box: &FlameBox) -> Colour {
        let scheme = &self.style.scheme;
        let Some((id, label)) = flame_box.label.zip(self.flame.label(flame_box)) else { return scheme.palette.line };
        *self.unshaded_by_label[id as usize].get_or_insert_with(|| {
            let is_match = !self.style.search.is_empty() && self.search.matches(label);
            if is_match { scheme.palette.matched } else { scheme.legend_entry(label).1 }
        })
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
