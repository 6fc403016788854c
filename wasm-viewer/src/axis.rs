//! Time along the horizontal: pixels, ticks, zooming and panning.

use fathom_schemas::filter::TimeRange;

use crate::palette::Palette;
use crate::scene::{Rect, Scene, Strip};

pub const RULER_HEIGHT: f64 = 20.0;
const MIN_TICK_SPACING: f64 = 90.0;
const SHORTEST_VIEW_NS: i64 = 100_000;

/// `view` laid out from `left` over `width` pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub view: TimeRange,
    pub left: f64,
    pub width: f64,
}

/// Rounds up to 1, 2 or 5 times a power of ten.
pub fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.max(f64::MIN_POSITIVE).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

/// Seconds with as many decimals as tell times `step_ns` apart.
pub fn time_label(time_ns: i64, step_ns: i64) -> String {
    format!("{:.*}s", 9usize.saturating_sub(step_ns.max(1).ilog10() as usize), time_ns as f64 / 1e9)
}

impl Axis {
    /// The axis of a pane that has a column of names at its left. The timeline and the flame chart both use it.
    pub fn beside_names(view: TimeRange, pane_width: f64) -> Axis {
        let left = (pane_width * 0.2).clamp(160.0, 380.0).round();
        Axis { view, left, width: (pane_width - left).max(1.0) }
    }

    pub fn x(&self, time_ns: i64) -> f64 {
        self.left + (time_ns as f64 - self.view.start_ns as f64) / self.view.length_ns() as f64 * self.width
    }

    pub fn right(&self) -> f64 {
        self.left + self.width
    }

    /// Points beyond either end count as that end.
    pub fn time_at(&self, x: f64) -> i64 {
        self.view.start_ns + (((x - self.left) / self.width).clamp(0.0, 1.0) * self.view.length_ns() as f64) as i64
    }

    /// The visible part of a span of time, at least a pixel wide.
    pub fn rect(&self, range: TimeRange, strip: Strip) -> Option<Rect> {
        let x = self.x(range.start_ns);
        let width = (self.x(range.end_ns) - x).max(1.0);
        Rect::new(x, strip.y, width, strip.height).clipped(self.left, self.right())
    }

    /// A ruler along the top, with grid lines down to `bottom`.
    pub fn draw(&self, scene: &mut Scene, bottom: f64, palette: &Palette) {
        let step_ns = (round_step(self.view.length_ns() as f64 * MIN_TICK_SPACING / self.width.max(1.0)) as i64).max(1);
        let first_tick = self.view.start_ns.div_euclid(step_ns) * step_ns;
        let ticks = std::iter::successors(Some(first_tick), |tick| tick.checked_add(step_ns));
        for tick in ticks.take_while(|&tick| tick < self.view.end_ns).filter(|&tick| tick >= self.view.start_ns) {
            scene.fill(Rect::new(self.x(tick), 4.0, 1.0, bottom - 4.0), palette.line);
            scene.text(self.x(tick) + 5.0, RULER_HEIGHT / 2.0 + 1.0, time_label(tick, step_ns), palette.muted);
        }
    }
}

/// `view` with its length times `factor`, around `anchor_ns`, and kept inside `whole`.
pub fn zoomed(view: TimeRange, whole: TimeRange, anchor_ns: i64, factor: f64) -> TimeRange {
    let length_ns = ((view.length_ns() as f64 * factor) as i64).max(SHORTEST_VIEW_NS);
    let share_before_anchor = (anchor_ns - view.start_ns) as f64 / view.length_ns() as f64;
    kept_inside(anchor_ns - (share_before_anchor * length_ns as f64) as i64, length_ns, whole)
}

/// `view` moved by a share of its length.
pub fn panned(view: TimeRange, whole: TimeRange, share: f64) -> TimeRange {
    kept_inside(view.start_ns + (view.length_ns() as f64 * share) as i64, view.length_ns(), whole)
}

fn kept_inside(start_ns: i64, length_ns: i64, whole: TimeRange) -> TimeRange {
    let length_ns = length_ns.min(whole.length_ns());
    let start_ns = start_ns.clamp(whole.start_ns, whole.end_ns - length_ns);
    TimeRange { start_ns, end_ns: start_ns + length_ns }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::palette::LIGHT;

    #[test]
    fn ticks_are_round_and_as_exact_as_needed() {
        let mut scene = Scene::default();
        Axis { view: TimeRange::between(1_234_000_000, 1_300_000_000), left: 0.0, width: 400.0 }
            .draw(&mut scene, 50.0, &LIGHT);
        assert_eq!(scene.texts(), ["1.24s", "1.26s", "1.28s"]);
    }

    #[test]
    fn zooming_keeps_the_anchor_in_place() {
        let whole = TimeRange::between(0, 8_000_000);
        assert_eq!(zoomed(whole, whole, 2_000_000, 0.5), TimeRange::between(1_000_000, 5_000_000));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn no_moves_leave_the_run(
            length in 1..1i64 << 50,
            moves in prop::collection::vec((0.0..1.0f64, 0.01..50.0f64, -3.0..3.0f64), 1..30),
        ) {
            let whole = TimeRange::between(77, 77 + length);
            let mut view = whole;
            for (at, factor, share) in moves {
                view = panned(zoomed(view, whole, Axis { view, left: 0.0, width: 1.0 }.time_at(at), factor), whole, share);
                prop_assert!(whole.start_ns <= view.start_ns && view.start_ns < view.end_ns && view.end_ns <= whole.end_ns);
            }
        }
    }
}
