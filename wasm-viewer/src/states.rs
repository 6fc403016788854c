//! What a threading run adds to the timeline: the states of each lane, wake-up arrows and the critical path.

use fathom_schemas::api::{Bulk, Lane, ProcessTrack};
use fathom_schemas::waits::{Handovers, State};

use crate::axis::Axis;
use crate::palette::Palette;
use crate::scene::{Rect, Scene, Shape};
use crate::timeline::TRACK_HEIGHT;
use crate::tracks::Track;

const ARROW_HEAD: f64 = 3.0;
const PATH_THICKNESS: f64 = 2.5;

/// The states of some lanes, as the server sent them.
#[derive(Clone, Debug, Default)]
pub struct States {
    pub lanes: Vec<Lane>,
    pub states: Bulk<State>,
}

impl States {
    fn of(&self, lane: Lane) -> Option<&[State]> {
        let mut by_lane = self.states.rows.chunks((self.states.rows.len() / self.lanes.len().max(1)).max(1));
        by_lane.nth(self.lanes.iter().position(|found| *found == lane)?)
    }

    pub fn at(&self, lane: Lane, time_ns: i64) -> Option<&State> {
        let (states, span) = (self.of(lane)?, self.states.header.span);
        let bucket = (time_ns - span.start_ns) as f64 / span.length_ns() as f64 * states.len() as f64;
        states.get(bucket as usize).filter(|_| span.contains(time_ns))
    }

    /// Stacks the states from the bottom up, where their own span falls in the view.
    pub fn draw(
        &self,
        scene: &mut Scene,
        axis: Axis,
        lane: Lane,
        (y, height): (f64, f64),
        is_faded: bool,
        palette: &Palette,
    ) {
        let (Some(states), span) = (self.of(lane), self.states.header.span) else { return };
        let (left, step) = (axis.x(span.start_ns), (axis.x(span.end_ns) - axis.x(span.start_ns)) / states.len() as f64);
        let bucket_at = |x: f64| (((x - left) / step).round().max(0.0) as usize).min(states.len());
        let (first, last) = (bucket_at(axis.left), bucket_at(axis.left + axis.width));
        let rect = Rect::new(left + first as f64 * step, y, (last - first) as f64 * step, height);
        let Some(rect) = rect.clipped(axis.left, axis.left + axis.width) else { return };
        // The tallest first, so that each later one covers the lower part of those before.
        for (top, &colour) in palette.states.iter().enumerate().rev() {
            let height_of =
                |shares: [f32; 5]| if shares[top] > 0.0 { shares[..=top].iter().sum::<f32>().min(1.0) } else { 0.0 };
            let heights = states[first..last].iter().map(|state| height_of(state.shares())).collect();
            scene.0.push(Shape::Columns(
                rect,
                heights,
                if is_faded { colour.mixed(palette.background, 0.65) } else { colour },
            ));
        }
    }
}

/// Wake-ups and the critical path, with each thread's row among the tracks.
pub struct Overlay<'a> {
    pub handovers: &'a Handovers,
    pub rows: &'a [Option<usize>],
}

/// By thread. The only thread of a process is on that process's row.
pub fn rows_of_threads(tracks: &[Track], processes: &[ProcessTrack]) -> Vec<Option<usize>> {
    let mut rows = vec![None; processes.iter().map(|process| process.threads.len()).sum()];
    for (row, track) in tracks.iter().enumerate() {
        let thread = match track.lane {
            Lane::Thread(id) => Some(id),
            Lane::Tasks(_) => None,
            _ => processes
                .get(track.process as usize)
                .and_then(|process| process.threads.first())
                .map(|thread| thread.id),
        };
        if let Some(slot) = thread.and_then(|id| rows.get_mut(id as usize)) {
            *slot = Some(row);
        }
    }
    rows
}

impl Overlay<'_> {
    /// `top` is where the first track would be drawn.
    pub fn draw(&self, scene: &mut Scene, axis: Axis, top: f64, palette: &Palette) {
        let y_of = |thread: u32| Some(top + (*self.rows.get(thread as usize)?)? as f64 * TRACK_HEIGHT);
        for &(thread, range) in &self.handovers.critical_path {
            let band = y_of(thread).and_then(|y| axis.band(range, y + TRACK_HEIGHT - PATH_THICKNESS, PATH_THICKNESS));
            scene.0.extend(band.map(|band| Shape::Fill(band, palette.text)));
        }
        for wake_up in self.handovers.wake_ups.iter().filter(|wake_up| axis.view.contains(wake_up.delay.start_ns)) {
            let (Some(from), Some(to)) = (y_of(wake_up.waker), y_of(wake_up.woken)) else { continue };
            let from = (axis.x(wake_up.delay.start_ns), from + TRACK_HEIGHT / 2.0);
            let to = (axis.x(wake_up.delay.end_ns), to + TRACK_HEIGHT / 2.0);
            let length = (to.0 - from.0).hypot(to.1 - from.1).max(1.0);
            let (along_x, along_y) = ((to.0 - from.0) / length * ARROW_HEAD, (to.1 - from.1) / length * ARROW_HEAD);
            let barb = |side: f64| (to.0 - 1.4 * along_x - side * along_y, to.1 - 1.4 * along_y + side * along_x);
            scene.0.push(Shape::Line(vec![from, to, barb(1.0), to, barb(-1.0)], palette.text.with_alpha(0.6)));
        }
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::filter::TimeRange;
    use fathom_schemas::waits::WakeUp;

    use super::*;
    use crate::palette::LIGHT;

    const AXIS: Axis = Axis { view: TimeRange { start_ns: 0, end_ns: 100 }, left: 0.0, width: 100.0 };

    #[test]
    fn states_are_stacked_with_running_at_the_bottom() {
        let mut states = States { lanes: vec![Lane::Thread(0)], ..States::default() };
        (states.states.header.span, states.states.rows) =
            (AXIS.view, vec![State { running: 51, locked: 204, ..State::default() }]);
        let mut scene = Scene::default();
        states.draw(&mut scene, AXIS, Lane::Thread(0), (0.0, 10.0), false, &LIGHT);
        let heights =
            scene.0.iter().map(|shape| if let Shape::Columns(_, heights, _) = shape { heights[0] } else { -1.0 });
        assert_eq!(heights.collect::<Vec<_>>(), [0.0, 1.0, 0.0, 0.0, 0.2]);
    }

    #[test]
    fn an_arrow_runs_from_the_waker_to_where_the_woken_thread_starts() {
        let wake_ups = vec![WakeUp { waker: 1, woken: 0, delay: TimeRange::between(20, 30) }];
        let mut scene = Scene::default();
        Overlay { handovers: &Handovers { wake_ups, ..Handovers::default() }, rows: &[Some(2), Some(0)] }
            .draw(&mut scene, AXIS, 0.0, &LIGHT);
        assert!(matches!(&scene.0[..], [Shape::Line(points, _)] if points[..2] == [(20.0, 8.0), (30.0, 40.0)]));
    }
}
