//! What a threading run adds to the timeline: the states of threads, wake-up arrows and the critical path.

use fathom_schemas::api::{ProcessTrack, TrackId};
use fathom_schemas::waits::{State, WakeUpGraph};

use crate::axis::Axis;
use crate::palette::Palette;
use crate::scene::{Rect, Scene, Shape, Strip};
use crate::tracks::{TRACK_HEIGHT, Track};

const ARROW_HEAD: f64 = 3.0;
const PATH_THICKNESS: f64 = 2.5;

/// Stacks each bucket's states from the bottom up. `fade` is the share of the background in their colours.
pub fn draw_states(scene: &mut Scene, buckets: &[State], rect: Rect, fade: f32, palette: &Palette) {
    // The top state comes first and is drawn from the floor, so that each later one covers its lower part.
    for (index, &colour) in palette.states.iter().enumerate().rev() {
        let stacked_height = |bucket: &State| {
            let shares = bucket.shares();
            if shares[index] > 0.0 { shares[..=index].iter().sum::<f32>().min(1.0) } else { 0.0 }
        };
        let heights = buckets.iter().map(stacked_height).collect();
        scene.push(Shape::Columns(rect, heights, colour.mixed(palette.background, fade)));
    }
}

/// For each thread id, the row of its track. The only thread of a process is on that process's row.
pub fn rows_of_threads(tracks: &[Track], processes: &[ProcessTrack]) -> Vec<Option<usize>> {
    let mut rows = vec![None; processes.iter().map(|process| process.threads.len()).sum()];
    let first_thread = |process: u32| Some(processes.get(process as usize)?.threads.first()?.id);
    for (row, track) in tracks.iter().enumerate() {
        let thread = match track.id {
            TrackId::Thread(id) => Some(id),
            TrackId::Tasks(_) => None,
            _ => first_thread(track.process),
        };
        if let Some(slot) = thread.and_then(|id| rows.get_mut(id as usize)) {
            *slot = Some(row);
        }
    }
    rows
}

/// Wake-ups and the critical path, which are drawn across the tracks.
pub struct WakeUpOverlay<'a> {
    pub wake_ups: &'a WakeUpGraph,
    /// For each thread id, the row of its track.
    pub thread_rows: &'a [Option<usize>],
}

impl WakeUpOverlay<'_> {
    /// Underlines the critical path and draws the arrows. `top` is where the first track would be drawn.
    pub fn draw(&self, scene: &mut Scene, axis: Axis, top: f64, palette: &Palette) {
        let top_of = |thread: u32| {
            let row = (*self.thread_rows.get(thread as usize)?)?;
            Some(top + row as f64 * TRACK_HEIGHT)
        };
        for &(thread, range) in &self.wake_ups.critical_path {
            let Some(y) = top_of(thread) else { continue };
            let underline = Strip { y: y + TRACK_HEIGHT - PATH_THICKNESS, height: PATH_THICKNESS };
            if let Some(rect) = axis.rect(range, underline) {
                scene.fill(rect, palette.text);
            }
        }
        for wake_up in self.wake_ups.wake_ups.iter().filter(|wake_up| axis.view.contains(wake_up.delay.start_ns)) {
            let (Some(waker_y), Some(woken_y)) = (top_of(wake_up.waker), top_of(wake_up.woken)) else { continue };
            let from = (axis.x(wake_up.delay.start_ns), waker_y + TRACK_HEIGHT / 2.0);
            let to = (axis.x(wake_up.delay.end_ns), woken_y + TRACK_HEIGHT / 2.0);
            scene.push(Shape::Line(arrow(from, to), palette.text.with_alpha(0.6)));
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
    use fathom_schemas::filter::TimeRange;
    use fathom_schemas::waits::WakeUp;

    use super::*;
    use crate::buckets::TrackStates;
    use crate::palette::LIGHT;

    const AXIS: Axis = Axis { view: TimeRange { start_ns: 0, end_ns: 100 }, left: 0.0, width: 100.0 };

    #[test]
    fn states_are_stacked_with_running_at_the_bottom() {
        let mut states = TrackStates { tracks: vec![TrackId::Thread(0)], ..TrackStates::default() };
        states.reply.header.span = AXIS.view;
        states.reply.rows = vec![State { running: 51, locked: 204, ..State::default() }];
        let (buckets, rect) = states.visible(TrackId::Thread(0), AXIS, Strip { y: 0.0, height: 10.0 }).unwrap();
        let mut scene = Scene::default();
        draw_states(&mut scene, buckets, rect, 0.0, &LIGHT);
        let heights =
            scene.shapes.iter().map(|shape| if let Shape::Columns(_, heights, _) = shape { heights[0] } else { -1.0 });
        assert_eq!(heights.collect::<Vec<_>>(), [0.0, 1.0, 0.0, 0.0, 0.2]);
    }

    #[test]
    fn an_arrow_runs_from_the_waker_to_where_the_woken_thread_starts() {
        let wake_ups = vec![WakeUp { waker: 1, woken: 0, delay: TimeRange::between(20, 30) }];
        let mut scene = Scene::default();
        WakeUpOverlay {
            wake_ups: &WakeUpGraph { wake_ups, ..WakeUpGraph::default() },
            thread_rows: &[Some(2), Some(0)],
        }
        .draw(&mut scene, AXIS, 0.0, &LIGHT);
        assert!(matches!(&scene.shapes[..], [Shape::Line(points, _)] if points[..2] == [(20.0, 8.0), (30.0, 40.0)]));
    }
}
