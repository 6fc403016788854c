//! The arrows of jumps beside a listing of instructions. Each row draws its own slice of them, as SVG paths.

use std::fmt::Write;

/// More arrows side by side cannot be followed. The rest are only marked at their ends, until one is picked.
const MAX_LANES: usize = 6;
const LANE_PIXELS: f64 = 5.0;
/// The room between the innermost lane and the text.
const HEAD_PIXELS: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Arrow {
    from: usize,
    to: usize,
    /// 0 is nearest to the text.
    lane: Option<usize>,
}

impl Arrow {
    fn top(self) -> usize {
        self.from.min(self.to)
    }

    fn bottom(self) -> usize {
        self.from.max(self.to)
    }

    /// Jumps to one place merge, so those can share a lane.
    fn collides_with(self, other: Arrow) -> bool {
        self.to != other.to && self.top() <= other.bottom() && other.top() <= self.bottom()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Jumps {
    arrows: Vec<Arrow>,
    /// With a last one for the picked arrow, if some have no lane.
    lanes: usize,
}

/// What one row draws.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowPaths {
    pub plain: String,
    /// The arrows that begin or end at the picked row.
    pub picked: String,
}

impl Jumps {
    /// `jumps` are pairs of rows: from and to. Short ones get the inner lanes, so nested loops look nested.
    pub fn new(jumps: impl IntoIterator<Item = (usize, usize)>) -> Jumps {
        let mut arrows: Vec<_> = jumps.into_iter().map(|(from, to)| Arrow { from, to, lane: None }).collect();
        arrows.sort_unstable_by_key(|arrow| (arrow.bottom() - arrow.top(), arrow.from));
        let mut lanes: [Vec<Arrow>; MAX_LANES] = Default::default();
        for arrow in &mut arrows {
            arrow.lane = lanes.iter().position(|lane| !lane.iter().any(|other| arrow.collides_with(*other)));
            if let Some(lane) = arrow.lane {
                lanes[lane].push(*arrow);
            }
        }
        let lanes = arrows.iter().map(|arrow| arrow.lane.unwrap_or(MAX_LANES) + 1).max().unwrap_or(0);
        Jumps { arrows, lanes }
    }

    pub fn width(&self) -> f64 {
        if self.lanes == 0 { 0.0 } else { self.lanes as f64 * LANE_PIXELS + HEAD_PIXELS }
    }

    pub fn paths(&self, row: usize, picked_row: Option<usize>, row_height: f64) -> RowPaths {
        let mut paths = RowPaths::default();
        // Lines lie on the centres of pixels, so that they are sharp.
        let (right, middle) = (self.width() - 0.5, (row_height / 2.0).floor() + 0.5);
        for &arrow in self.arrows.iter().filter(|arrow| (arrow.top()..=arrow.bottom()).contains(&row)) {
            let is_picked = picked_row == Some(arrow.from) || picked_row == Some(arrow.to);
            let path = if is_picked { &mut paths.picked } else { &mut paths.plain };
            let lane = arrow.lane.or(is_picked.then_some(MAX_LANES));
            let x = right - HEAD_PIXELS - lane.map_or(-3.0, |lane| lane as f64 * LANE_PIXELS);
            let reach = if lane.is_some() { row_height } else { 4.0 };
            let top = if row == arrow.top() { middle } else { (middle - reach).max(0.0) };
            let bottom = if row == arrow.bottom() { middle } else { (middle + reach).min(row_height) };
            let is_end = row == arrow.from || row == arrow.to;
            if is_end {
                let _ = write!(path, "M{x} {middle}H{right}");
            }
            if is_end || lane.is_some() {
                let _ = write!(path, "M{x} {top}V{bottom}");
            }
            if row == arrow.to {
                let _ = write!(path, "M{right} {middle}m-4 -3l4 3l-4 3");
            }
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_inner_loop_lies_inside_its_outer_one_and_has_a_head_only_at_its_target() {
        let jumps = Jumps::new([(9, 1), (6, 3)]);
        assert_eq!(
            Vec::from_iter(jumps.arrows.iter().map(|arrow| (arrow.from, arrow.lane))),
            [(6, Some(0)), (9, Some(1))]
        );
        let row = |row| jumps.paths(row, Some(6), 22.0);
        assert_eq!(row(0), RowPaths::default());
        assert_eq!(row(4), RowPaths { plain: "M4.5 0V22".into(), picked: "M9.5 0V22".into() });
        assert_eq!(row(3).picked, "M9.5 11.5H17.5M9.5 11.5V22M17.5 11.5m-4 -3l4 3l-4 3");
        assert_eq!(row(6).picked, "M9.5 11.5H17.5M9.5 0V11.5");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn arrows_to_different_rows_never_overlap_and_a_picked_one_is_drawn_whole(
            pairs in prop::collection::vec((0..40usize, 0..40usize), 1..30),
        ) {
            let jumps = Jumps::new(pairs);
            for (index, &arrow) in jumps.arrows.iter().enumerate() {
                let mut in_lane = jumps.arrows[..index].iter().filter(|other| other.lane.is_some() && other.lane == arrow.lane);
                prop_assert!(in_lane.all(|other| other.to == arrow.to || other.bottom() < arrow.top() || arrow.bottom() < other.top()));
                for row in arrow.top()..=arrow.bottom() {
                    let picked = jumps.paths(row, Some(arrow.from), 22.0).picked;
                    prop_assert!(picked.contains('V') && !picked.contains("M-"));
                }
            }
        }
    }
}
