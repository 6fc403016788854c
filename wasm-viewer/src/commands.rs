//! The chart of commands: processes as labelled slices, packed into as few lanes as ran at once.

use fathom_calls::CompactSort;
use fathom_schemas::filter::TimeRange;

use crate::axis::Axis;
use crate::command_title::fitting_part;
use crate::palette::Palette;
use crate::scene::{Scene, Strip, chars_in};
use crate::tasks::{BoxStyle, draw_box};
use crate::tracks::{LEADING_RATIO, ProcessGroup, Track, Tracks};

/// What ran beside this many others is only in the fold of short-lived processes.
const MAX_LANES: usize = 256;
/// A run has a chart if its short-lived processes have this share of its weight.
const MIN_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice {
    /// An index of `Tracks::all`.
    pub track: usize,
    pub life: TimeRange,
    /// The programs are numbered from the heaviest slice down, so that those get different colours.
    program: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommandChart {
    /// Each in time order, without overlaps.
    pub lanes: Vec<Vec<Slice>>,
    /// What it is sorted by among the processes. One that outweighs each of its slices by far comes before it.
    pub weight: i64,
}

/// Whether the process only waited for its children, as a shell or a compiler's driver does.
fn only_waits(group: &ProcessGroup, track: &Track) -> bool {
    group.has_children && track.weight < track.life.length_ns() / 4
}

/// Puts each slice into the first lane that is free.
fn pack(mut slices: Vec<Slice>) -> Vec<Vec<Slice>> {
    slices.compact_sort_by_key(|slice| slice.life.start_ns);
    let mut lanes: Vec<Vec<Slice>> = Vec::new();
    for slice in slices {
        let is_free = |lane: &Vec<Slice>| lane.last().is_none_or(|last| last.life.end_ns <= slice.life.start_ns);
        match lanes.iter().position(is_free) {
            Some(free) => lanes[free].push(slice),
            None if lanes.len() < MAX_LANES => lanes.push(vec![slice]),
            None => {}
        }
    }
    lanes
}

impl CommandChart {
    /// None unless short-lived processes did much of the run's work.
    pub fn of(tracks: &Tracks) -> Option<CommandChart> {
        let is_command = |group: &&ProcessGroup| {
            let track = &tracks.all[group.track];
            track.life.length_ns() < tracks.span.length_ns() / 10 * 9 && !only_waits(group, track)
        };
        let mut commands: Vec<usize> = tracks.processes.iter().filter(is_command).map(|group| group.track).collect();
        commands.compact_sort_by_key(|&track| -tracks.all[track].weight);

        let minor = commands.iter().map(|&track| &tracks.all[track]).filter(|track| track.is_minor);
        let minor_weight = minor.clone().map(|track| track.weight).fold(0, i64::saturating_add);
        let total: f64 = tracks.processes.iter().map(|group| tracks.all[group.track].weight as f64).sum();
        if minor_weight == 0 || (minor_weight as f64) < MIN_SHARE * total || minor.clone().count() < 2 {
            return None;
        }
        let heaviest = minor.map(|track| track.weight).max()?;

        let mut programs = std::collections::BTreeMap::new();
        let mut slices = Vec::new();
        for track in commands {
            let Track { title, life, .. } = &tracks.all[track];
            let next = programs.len();
            let program = *programs.entry(title.split(' ').next()).or_insert(next);
            slices.push(Slice { track, life: *life, program });
        }
        Some(CommandChart { lanes: pack(slices), weight: minor_weight.min(heaviest.saturating_mul(LEADING_RATIO) - 1) })
    }
}

/// The slices of a lane that overlap `range`.
fn slices_in(lane: &[Slice], range: TimeRange) -> &[Slice] {
    let rest = &lane[lane.partition_point(|slice| slice.life.end_ns < range.start_ns)..];
    &rest[..rest.partition_point(|slice| slice.life.start_ns <= range.end_ns)]
}

/// The slice at a moment, or else the nearest within `tolerance_ns`.
pub fn slice_at(lane: &[Slice], time_ns: i64, tolerance_ns: i64) -> Option<&Slice> {
    let near = slices_in(lane, TimeRange::between(time_ns - tolerance_ns, time_ns + tolerance_ns));
    near.iter().min_by_key(|slice| (slice.life.start_ns - time_ns).max(time_ns - slice.life.end_ns))
}

/// Where a lane is drawn, and how.
pub struct LaneView<'a> {
    pub tracks: &'a Tracks,
    pub axis: Axis,
    pub strip: Strip,
    pub is_plain: bool,
    /// The processes that the filter keeps. If there are any, the others are faded.
    pub kept: &'a [u32],
}

impl LaneView<'_> {
    pub fn draw(&self, scene: &mut Scene, lane: &[Slice], palette: &Palette) {
        let mut covered_to = f64::MIN;
        for slice in slices_in(lane, self.axis.view) {
            let Some(rect) = self.axis.rect(slice.life, self.strip) else { continue };
            // Of the thousands that may share a pixel, one is drawn.
            if rect.x + rect.width < covered_to + 1.0 {
                continue;
            }
            covered_to = rect.x + rect.width;
            let track = &self.tracks.all[slice.track];
            let style = BoxStyle {
                colour: if self.is_plain { palette.level } else { palette.of_box(slice.program) },
                is_faded: !self.kept.is_empty() && !self.kept.contains(&track.process),
            };
            draw_box(scene, rect, fitting_part(&track.title, chars_in(rect.width - 6.0)), style, palette);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn there_are_as_many_lanes_as_ran_at_once_and_each_slice_is_found(lives in prop::collection::vec((0..50i64, 1..20i64), 1..30)) {
            let slice = |(track, &(start, length)): (usize, &(i64, i64))| {
                Slice { track, life: TimeRange::between(2 * start, 2 * (start + length)), program: 0 }
            };
            let slices: Vec<_> = lives.iter().enumerate().map(slice).collect();
            let lanes = pack(slices.clone());
            let at_once = (0..140).map(|ns| slices.iter().filter(|slice| slice.life.contains(ns)).count()).max();
            prop_assert_eq!(Some(lanes.len()), at_once);
            for slice in &slices {
                let finds = |lane: &&Vec<Slice>| slice_at(lane, slice.life.start_ns + 1, 0) == Some(slice);
                prop_assert_eq!(lanes.iter().filter(finds).count(), 1);
            }
        }
    }
}
