//! What is to be drawn, in CSS pixels.

use crate::palette::Colour;

/// The width of a character in the widest common face of `FONT`. It is monospaced, so what fits is known without a
/// browser.
pub const CHAR_WIDTH: f64 = 6.63;
pub const FONT: &str = "11px ui-monospace, 'SF Mono', Menlo, 'DejaVu Sans Mono', Consolas, monospace";

/// The visible part of a canvas whose content may be taller.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VisibleArea {
    pub width: f64,
    pub height: f64,
    /// How far the content is scrolled down.
    pub scroll: f64,
}

/// The vertical extent of something that runs along the time axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strip {
    pub y: f64,
    pub height: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

impl Rect {
    pub fn new(x: f64, y: f64, width: f64, height: f64) -> Rect {
        Rect { x, y, width, height }
    }

    /// The part from `left` to `right`, if there is one.
    pub fn clipped(self, left: f64, right: f64) -> Option<Rect> {
        let x = self.x.max(left);
        let end = (self.x + self.width).min(right);
        (end > x).then_some(Rect { x, width: end - x, ..self })
    }
}

/// Columns of equal width that rise from the bottom of the rectangle. They replace what is under it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stacks {
    pub rect: Rect,
    /// The layers, from the bottom up.
    pub colours: Vec<Colour>,
    /// Each layer's share of the height in the first column, then in the second, and so on.
    pub shares: Vec<f32>,
    /// This many of the lowest layers get one pixel between them, however little they have.
    pub never_lost: usize,
    /// What is above the layers, in the columns that this rectangle reaches. Elsewhere that is transparent.
    pub backdrop: Option<(Rect, Colour)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Fill(Rect, Colour),
    Outline(Rect, Colour),
    /// `x` is the text's left end, and `y` its middle line.
    Text {
        x: f64,
        y: f64,
        text: String,
        colour: Colour,
    },
    Stacks(Stacks),
    Line(Vec<(f64, f64)>, Colour),
}

/// Shapes in the order of painting, so a later one covers an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scene {
    pub shapes: Vec<Shape>,
}

impl Scene {
    pub fn push(&mut self, shape: Shape) {
        self.shapes.push(shape);
    }

    pub fn fill(&mut self, rect: Rect, colour: Colour) {
        self.shapes.push(Shape::Fill(rect, colour));
    }

    pub fn text(&mut self, x: f64, y: f64, text: impl Into<String>, colour: Colour) {
        self.shapes.push(Shape::Text { x, y, text: text.into(), colour });
    }

    pub fn text_ending_at(&mut self, x: f64, y: f64, text: String, colour: Colour) {
        self.text(x - text.chars().count() as f64 * CHAR_WIDTH, y, text, colour);
    }

    #[cfg(test)]
    pub fn texts(&self) -> Vec<&str> {
        self.shapes
            .iter()
            .filter_map(|shape| if let Shape::Text { text, .. } = shape { Some(text.as_str()) } else { None })
            .collect()
    }
}

/// How many characters fit into `width`.
pub fn chars_in(width: f64) -> usize {
    (width / CHAR_WIDTH) as usize
}
