//! Draws the thin rows of closed threads. They have tens of thousands of boxes, so neighbours are joined.

use fathom_calls::CompactSort;

use crate::palette::Colour;
use crate::scene::{Rect, Scene, Strip};

/// Of the rows within a band of this height, only the last is drawn.
const BAND_HEIGHT: f64 = 3.0;
/// Boxes that are nearer than this are joined.
const TOUCHING: f64 = 0.5;

#[derive(Default)]
pub struct Thumbnail {
    finished: Vec<(Rect, Colour)>,
    /// The rectangles that reach down to the last row, from the left. The next row may extend them.
    growing: Vec<(Rect, Colour)>,
}

impl Thumbnail {
    /// The bands that a row fills. None if it ends within the one that it began in.
    pub fn band(row: Strip) -> Option<Strip> {
        // The margin keeps a rounding error from opening a gap between two rows.
        let snap = |y: f64| (y / BAND_HEIGHT + 1e-6).floor() * BAND_HEIGHT;
        let height = snap(row.y + row.height) - snap(row.y);
        (height > 0.0).then(|| Strip { y: snap(row.y), height })
    }

    /// Takes a row's boxes, from the left.
    pub fn add_row(&mut self, boxes: impl Iterator<Item = (Rect, Colour)>) {
        let mut runs = Vec::<(Rect, Colour)>::new();
        for (rect, colour) in boxes {
            match runs.last_mut() {
                Some((run, run_colour)) if *run_colour == colour && rect.x - (run.x + run.width) < TOUCHING => {
                    run.width = rect.x + rect.width - run.x;
                }
                _ => runs.push((rect, colour)),
            }
        }
        for (above, colour) in self.growing.drain(..) {
            let index = runs.partition_point(|(run, _)| run.x < above.x - TOUCHING);
            let continues = |run: &Rect| {
                let gaps = [run.x - above.x, run.width - above.width, run.y - (above.y + above.height)];
                gaps.iter().all(|gap| gap.abs() < TOUCHING)
            };
            match runs.get_mut(index) {
                Some((run, run_colour)) if *run_colour == colour && continues(run) => {
                    run.y = above.y;
                    run.height += above.height;
                }
                _ => self.finished.push((above, colour)),
            }
        }
        self.growing = runs;
    }

    /// Draws colour by colour, as a change of it is what costs most.
    pub fn draw(mut self, scene: &mut Scene) {
        self.finished.append(&mut self.growing);
        self.finished.compact_sort_by_key(|(_, colour)| colour.rgb);
        for (rect, colour) in self.finished {
            scene.fill(rect, colour);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::palette::LIGHT;
    use crate::scene::Shape;

    #[test]
    fn neighbours_of_one_colour_become_one_rectangle() {
        let cell = |x, y| (Rect::new(x, y, 2.0, 3.0), LIGHT.line);
        let mut thumbnail = Thumbnail::default();
        thumbnail.add_row([cell(0.0, 0.0), cell(2.0, 0.0), cell(9.0, 0.0)].into_iter());
        thumbnail.add_row([cell(0.0, 3.0), cell(2.0, 3.0)].into_iter());
        let mut scene = Scene::default();
        thumbnail.draw(&mut scene);
        let expected = [Rect::new(9.0, 0.0, 2.0, 3.0), Rect::new(0.0, 0.0, 4.0, 6.0)];
        assert_eq!(scene.shapes, expected.map(|rect| Shape::Fill(rect, LIGHT.line)));
    }
}
