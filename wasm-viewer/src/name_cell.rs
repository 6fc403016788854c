//! The cell at the left of a timeline row: its title, the arrow of its fold, and the buttons that pin and hide it.

use fathom_schemas::text::{clip, printable};

use crate::palette::{Colour, Palette};
use crate::rows::Row;
use crate::scene::{CHAR_WIDTH, Rect, Scene, Shape, chars_in};
use crate::tracks::Track;

const INDENT_WIDTH: f64 = 9.0;
const MAX_INDENT: u32 = 8;
const ARROW_WIDTH: f64 = 16.0;
const BUTTON_WIDTH: f64 = 38.0;
const BUTTON_HEIGHT: f64 = 14.0;
const MARGIN: f64 = 6.0;
/// The height of the lower edge, by which a track is resized.
const EDGE: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Title,
    Fold,
    Pin,
    Hide,
    Edge,
}

pub struct NameCell<'a> {
    pub row: &'a Row,
    /// None for a lane or the head of a fold.
    pub track: Option<&'a Track>,
    pub title: &'a str,
    pub rect: Rect,
}

impl NameCell<'_> {
    fn title_x(&self) -> f64 {
        ARROW_WIDTH + f64::from(self.row.indent.min(MAX_INDENT)) * INDENT_WIDTH
    }

    fn middle(&self) -> f64 {
        self.rect.y + self.rect.height / 2.0
    }

    /// Pin, then Hide.
    fn buttons(&self) -> [Rect; 2] {
        let x = |from_right: f64| self.rect.width - MARGIN - from_right * BUTTON_WIDTH;
        [2.0, 1.0]
            .map(|place| Rect::new(x(place), self.middle() - BUTTON_HEIGHT / 2.0, BUTTON_WIDTH - 2.0, BUTTON_HEIGHT))
    }

    pub fn part_at(&self, x: f64, y: f64) -> Part {
        let [pin, hide] = self.buttons();
        match self.track {
            None if self.row.fold.is_some() => Part::Fold,
            None => Part::Title,
            Some(_) if y >= self.rect.y + self.rect.height - EDGE => Part::Edge,
            Some(_) if x < self.title_x() && self.row.fold.is_some() => Part::Fold,
            Some(_) if x >= hide.x => Part::Hide,
            Some(_) if x >= pin.x => Part::Pin,
            Some(_) => Part::Title,
        }
    }

    /// Under the pointer, which is on `hovered`, the buttons replace the pid, the tid or a counter's scale.
    pub fn draw(&self, scene: &mut Scene, hovered: Option<Part>, title_colour: Colour, palette: &Palette) {
        let x = self.title_x();
        let middle = self.middle();
        if self.row.fold.is_some() {
            let corners = if self.row.is_open {
                [(-3.5, -1.5), (0.0, 2.0), (3.5, -1.5)]
            } else {
                [(-1.5, -3.5), (2.0, 0.0), (-1.5, 3.5)]
            };
            scene.push(Shape::Line(corners.map(|(dx, dy)| (x - 8.0 + dx, middle + dy)).to_vec(), palette.muted));
        }
        let mut title_end = self.rect.width - MARGIN;
        match (self.track, hovered) {
            (Some(_), Some(part)) => {
                self.draw_buttons(scene, part, palette);
                title_end -= 2.0 * BUTTON_WIDTH;
            }
            (Some(track), None) => {
                let note = match &track.counter {
                    Some(counter) => format!("to {}", counter.unit.text(counter.highest)),
                    None => track.pid_or_tid.map(|id| id.to_string()).unwrap_or_default(),
                };
                title_end -= note.len() as f64 * CHAR_WIDTH + MARGIN;
                scene.text_ending_at(self.rect.width - 8.0, middle + 0.5, note, palette.muted);
            }
            (None, _) => {}
        }
        // A command line can be megabytes long, and this runs for every frame.
        let max_chars = chars_in(title_end - x);
        scene.text(x, middle + 0.5, clip(&printable(&clip(self.title, max_chars + 1)), max_chars), title_colour);
    }

    fn draw_buttons(&self, scene: &mut Scene, hovered: Part, palette: &Palette) {
        let pin = (Part::Pin, if self.row.is_pinned { "Unpin" } else { "Pin" });
        let hide = (Part::Hide, if self.row.is_hidden { "Show" } else { "Hide" });
        for ((part, text), rect) in [pin, hide].into_iter().zip(self.buttons()) {
            let (fill, text_colour) =
                if part == hovered { (palette.accent, palette.background) } else { (palette.line, palette.text) };
            scene.fill(rect, fill);
            let x = rect.x + (rect.width - text.len() as f64 * CHAR_WIDTH) / 2.0;
            scene.text(x, self.middle() + 0.5, text, text_colour);
        }
    }
}
