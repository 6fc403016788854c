//! A track's activity as stacked columns: its levels by kind of code and, in a threading run, its threads' states.

use fathom_schemas::api::{CodeKind, Level, TrackId};
use fathom_schemas::waits::ThreadState;

use crate::axis::Axis;
use crate::buckets::{TrackLevels, TrackStates};
use crate::palette::{Colour, Palette};
use crate::scene::{Stacks, Strip};

const KINDS: usize = CodeKind::ALL.len();

/// Where one track's activity is drawn.
#[derive(Clone, Copy)]
pub struct Activity {
    pub track: TrackId,
    pub axis: Axis,
    pub strip: Strip,
}

/// For each level, the kinds of code of the next one that has samples, or else of the last. A sample stands for the
/// CPU time since the one before it, and a thread may run many times in between.
fn kinds_of_next_samples(levels: &[Level]) -> Option<Vec<[f32; KINDS]>> {
    let mut next = levels.iter().rfind(|level| level.value > 0.0)?.kind_shares();
    let mut kinds = vec![next; levels.len()];
    for (kinds, level) in kinds.iter_mut().zip(levels).rev() {
        if level.value > 0.0 {
            next = level.kind_shares();
        }
        *kinds = next;
    }
    Some(kinds)
}

impl Activity {
    /// The levels in one colour, or with None by kind of code. A level of `full_scale` fills the height.
    pub fn levels(
        self,
        levels: &TrackLevels,
        full_scale: f32,
        colour: Option<Colour>,
        palette: &Palette,
    ) -> Option<Stacks> {
        let (buckets, rect) = levels.visible(self.track, self.axis, self.strip)?;
        let colours = colour.map_or_else(|| palette.kinds.to_vec(), |colour| vec![colour]);
        let mut shares = Vec::with_capacity(buckets.len() * colours.len());
        for level in buckets {
            let height = (level.value / full_scale).clamp(0.0, 1.0);
            match colour {
                Some(_) => shares.push(height),
                None => shares.extend(level.kind_shares().map(|share| share * height)),
            }
        }
        Some(Stacks { rect, never_lost: colours.len(), colours, shares, backdrop: None })
    }

    /// The states from the bottom up. With `levels`, the time of running is split by the kinds of code of its samples.
    pub fn states(self, states: &TrackStates, levels: Option<&TrackLevels>, palette: &Palette) -> Option<Stacks> {
        let (buckets, rect) = states.visible(self.track, self.axis, self.strip)?;
        let sampled = levels
            .and_then(|levels| Some((levels.reply.header.span, kinds_of_next_samples(levels.of_track(self.track)?)?)));
        let colours = [&palette.kinds[..], &palette.states].concat();
        let mut shares = Vec::with_capacity(buckets.len() * colours.len());
        for (index, bucket) in buckets.iter().enumerate() {
            let mut by_state = bucket.shares();
            let mut by_kind = [0.0; KINDS];
            // The two replies need not have the same buckets, and one of them comes first.
            let time_ns = self.axis.time_at(rect.x + (index as f64 + 0.5) * rect.width / buckets.len() as f64);
            if let Some((span, kinds)) = &sampled
                && span.contains(time_ns)
            {
                let place = (time_ns - span.start_ns) as f64 / span.length_ns() as f64 * kinds.len() as f64;
                let running = std::mem::take(&mut by_state[ThreadState::Running as usize]);
                by_kind = kinds[(place as usize).min(kinds.len() - 1)].map(|share| share * running);
            }
            shares.extend(by_kind);
            shares.extend(by_state);
        }
        Some(Stacks { rect, colours, shares, never_lost: KINDS + ThreadState::Preempted as usize, backdrop: None })
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::filter::TimeRange;
    use fathom_schemas::waits::State;

    use super::*;
    use crate::buckets::TrackBuckets;
    use crate::palette::LIGHT;

    const AXIS: Axis = Axis { view: TimeRange { start_ns: 0, end_ns: 90 }, left: 0.0, width: 90.0 };
    const ACTIVITY: Activity =
        Activity { track: TrackId::Thread(0), axis: AXIS, strip: Strip { y: 0.0, height: 10.0 } };

    fn buckets<R: Default>(rows: Vec<R>) -> TrackBuckets<R> {
        let mut buckets = TrackBuckets { tracks: vec![ACTIVITY.track], ..TrackBuckets::default() };
        buckets.reply.header.span = AXIS.view;
        buckets.reply.rows = rows;
        buckets
    }

    /// The layers of each column that have a share.
    fn layers(stacks: Option<Stacks>) -> Vec<Vec<(Colour, f32)>> {
        let Stacks { colours, shares, .. } = stacks.unwrap();
        let column = |shares: &[f32]| {
            colours.iter().copied().zip(shares.iter().copied()).filter(|(_, share)| *share > 0.0).collect()
        };
        shares.chunks(colours.len()).map(column).collect()
    }

    #[test]
    fn a_level_is_stacked_by_kind_of_code() {
        let levels = buckets(vec![Level::new(1.0, [1, 0, 0, 4, 0])]);
        let [user, _, _, kernel, _] = LIGHT.kinds;
        assert_eq!(layers(ACTIVITY.levels(&levels, 2.0, None, &LIGHT)), [[(user, 0.1), (kernel, 0.4)]]);
        assert_eq!(layers(ACTIVITY.levels(&levels, 2.0, Some(LIGHT.level), &LIGHT)), [[(LIGHT.level, 0.5)]]);
    }

    #[test]
    fn running_is_at_the_bottom_in_the_colour_of_the_next_sample() {
        let states = buckets(vec![State { running: 51, locked: 204, ..State::default() }; 3]);
        let levels =
            buckets(vec![Level::new(1.0, [1, 0, 0, 0, 0]), Level::default(), Level::new(1.0, [0, 0, 0, 1, 0])]);
        let [user, _, _, kernel, _] = LIGHT.kinds;
        let under_lock = |colour| vec![(colour, 0.2), (LIGHT.of_state(ThreadState::Locked), 0.8)];
        assert_eq!(layers(ACTIVITY.states(&states, Some(&levels), &LIGHT)), [user, kernel, kernel].map(under_lock));
        assert_eq!(layers(ACTIVITY.states(&states, None, &LIGHT))[0], under_lock(LIGHT.of_state(ThreadState::Running)));
    }
}
