//! What a threading run draws across the tracks: the critical path, and a wait with the wake-up that ended it.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::waits::TrackWait;

use crate::axis::Axis;
use crate::palette::Palette;
use crate::scene::{Rect, Scene, Shape, Strip};

const ARROW_HEAD: f64 = 4.0;
const PATH_THICKNESS: f64 = 2.0;

/// Where a thread's row is. One that is scrolled out of sight has only the edge behind which it lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Shown(Strip),
    Beyond(f64),
}

impl Place {
    pub fn middle(self) -> f64 {
        match self {
            Place::Shown(strip) => strip.y + strip.height / 2.0,
            Place::Beyond(edge) => edge,
        }
    }
}

pub struct Overlay<'a> {
    pub axis: Axis,
    pub place_of_thread: &'a dyn Fn(u32) -> Option<Place>,
}

impl Overlay<'_> {
    /// Underlines each span on its thread's row.
    pub fn draw_critical_path(&self, scene: &mut Scene, path: &[(u32, TimeRange)], palette: &Palette) {
        for &(thread, range) in path {
            let Some(Place::Shown(row)) = (self.place_of_thread)(thread) else { continue };
            let underline = Strip { y: row.y + row.height - PATH_THICKNESS, height: PATH_THICKNESS };
            if let Some(rect) = self.axis.rect(range, underline) {
                scene.fill(rect, palette.text);
            }
        }
    }

    /// Outlines the wait, and draws an arrow from its waker to where the thread ran again.
    pub fn draw_wait(&self, scene: &mut Scene, wait: &TrackWait, palette: &Palette) {
        let Some(woken) = (self.place_of_thread)(wait.thread) else { return };
        if let Place::Shown(row) = woken
            && let Some(rect) = self.axis.rect(wait.range, row)
        {
            scene.push(Shape::Outline(Rect { width: rect.width.max(3.0), ..rect }, palette.text));
        }
        let Some(waker) = wait.waker.and_then(self.place_of_thread) else { return };
        if self.axis.view.contains(wait.woken_ns) {
            let from = (self.axis.x(wait.woken_ns), waker.middle());
            let to = (self.axis.x(wait.range.end_ns).min(self.axis.right()), woken.middle());
            scene.fill(Rect::new(from.0 - 2.5, from.1 - 2.5, 5.0, 5.0), palette.text);
            scene.push(Shape::Line(arrow(from, to), palette.text));
        }
    }
}

/// The points of one line that forms an arrow with its head.
fn arrow((from_x, from_y): (f64, f64), (to_x, to_y): (f64, f64)) -> Vec<(f64, f64)> {
    let length = (to_x - from_x).hypot(to_y - from_y).max(1.0);
    let along_x = (to_x - from_x) / length * ARROW_HEAD;
    let along_y = (to_y - from_y) / length * ARROW_HEAD;
    let barb = |side: f64| (to_x - 1.4 * along_x - side * along_y, to_y - 1.4 * along_y + side * along_x);
    vec![(from_x, from_y), (to_x, to_y), barb(1.0), (to_x, to_y), barb(-1.0)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::palette::LIGHT;

    #[test]
    fn an_arrow_runs_from_the_waker_to_where_the_woken_thread_starts() {
        let axis = Axis { view: TimeRange::between(0, 100), left: 0.0, width: 100.0 };
        let places = [Place::Shown(Strip { y: 30.0, height: 20.0 }), Place::Beyond(8.0)];
        let overlay = Overlay { axis, place_of_thread: &|thread| Some(places[thread as usize]) };
        let arrows = |waker| {
            let wait = TrackWait { range: TimeRange::between(5, 30), waker, woken_ns: 20, ..TrackWait::default() };
            let mut scene = Scene::default();
            overlay.draw_wait(&mut scene, &wait, &LIGHT);
            assert_eq!(scene.shapes[0], Shape::Outline(Rect::new(5.0, 30.0, 25.0, 20.0), LIGHT.text));
            let ends =
                |shape: &Shape| if let Shape::Line(points, _) = shape { Some([points[0], points[1]]) } else { None };
            scene.shapes.iter().filter_map(ends).collect::<Vec<_>>()
        };
        assert_eq!(arrows(Some(1)), [[(20.0, 8.0), (30.0, 40.0)]]);
        assert!(arrows(None).is_empty());
    }
}
