//! Why two runs may not show the same work. A program that died early is not faster, and nor is one of which less
//! was recorded.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::{Aim, Manifest, Status};
use fathom_schemas::stored::mark_kind;
use fathom_schemas::units::{count, duration};

use super::sides::iterations;
use crate::profile::Selection;

/// A shortfall of up to one part in this many is below the least change that gets a verdict.
const TOLERANCE: i64 = 20;

pub struct Mishap {
    pub text: String,
    /// Whether the sides are at least alike in what they lack, as two recordings of a server for ten seconds are.
    pub allows_verdicts: bool,
}

/// How much of its target's work one iteration of a run has.
#[derive(Clone, Copy, Debug)]
pub struct Extent<'a> {
    pub id: &'a str,
    pub status: Option<i32>,
    /// Whether it begins or ends where the recording did, and not where its target or a chosen range did.
    pub is_partial: bool,
    pub length_ns: i64,
    pub paused_ns: i64,
    is_steered_by_target: bool,
}

impl<'a> Extent<'a> {
    /// Under `--repeat`, the iterations that failed or were cut off are left out, and so are the paused ones of a run
    /// that its target did not steer.
    pub fn of_run(id: &'a str, manifest: &Manifest) -> Extent<'a> {
        let (tally, iterations) = (&manifest.tally, i64::from(manifest.iterations()));
        let was_running = tally.was_outlived || manifest.status == Status::Recording;
        Extent {
            id,
            status: if iterations > 1 { Some(0) } else { tally.exit_code },
            is_partial: (was_running && iterations == 1) || tally.kept_from_ns > 0,
            length_ns: (tally.elapsed_ns - tally.kept_from_ns) / iterations,
            paused_ns: if iterations == 1 || tally.is_steered_by_target { tally.paused_ns / iterations } else { 0 },
            is_steered_by_target: tally.is_steered_by_target,
        }
    }

    fn of(side: &'a Selection) -> Extent<'a> {
        let (profile, manifest) = (&side.profile, side.profile.manifest());
        let parts: Vec<TimeRange> =
            iterations(side).iter().filter_map(|part| part.range()?.within(profile.span())).collect();
        let mean =
            |lengths: Vec<TimeRange>| lengths.iter().map(|it| it.length_ns()).sum::<i64>() / parts.len().max(1) as i64;
        let pauses = profile.pauses();
        let paused = pauses.iter().flat_map(|pause| parts.iter().filter_map(|part| pause.within(*part)));
        let whole = Extent::of_run(profile.snapshot.run.id(), manifest);
        let was_running = manifest.tally.was_outlived || manifest.status == Status::Recording;
        Extent {
            is_partial: side
                .range()
                .map_or(whole.is_partial, |range| was_running && range.end_ns > profile.span().end_ns),
            length_ns: mean(parts.clone()),
            paused_ns: mean(paused.collect()),
            ..whole
        }
    }

    /// Why the two do not show the same work, if they do not.
    pub fn mismatch(&self, other: &Extent) -> Option<String> {
        let slack_ns = self.length_ns.max(other.length_ns) / TOLERANCE;
        let shortfall = |(side, other): (&Extent, &Extent)| {
            let (id, other_id) = (side.id, other.id);
            if side.is_partial && other.length_ns - side.length_ns > slack_ns {
                let [own, others] = [side, other].map(|side| duration(side.length_ns));
                return Some(format!("{id} is incomplete: it covers {own}, and {other_id} {others}."));
            }
            let is_chosen = side.is_steered_by_target && other.is_steered_by_target;
            (side.paused_ns - other.paused_ns > slack_ns && !is_chosen).then(|| {
                let [own, others] = [side, other].map(|side| duration(side.paused_ns));
                format!("{id} is incomplete: it was paused for {own}, and {other_id} for {others}.")
            })
        };
        [(self, other), (other, self)].into_iter().find_map(shortfall).or_else(|| {
            let (own, others) = self.status.zip(other.status).filter(|(own, others)| own != others)?;
            let (id, other_id) = (self.id, other.id);
            Some(format!(
                "{id} ended with status {own} and {other_id} with {others}, so they may not have done the same work."
            ))
        })
    }
}

pub fn is_launch(manifest: &Manifest) -> bool {
    matches!(manifest.aim, Some(Aim::Launch { .. }))
}

/// Why a run that has `samples` lacks some of what was recorded.
pub fn damage(id: &str, manifest: &Manifest, samples: u64) -> Option<String> {
    let lost = manifest.tally.lost_samples;
    if manifest.status == Status::Recovered {
        Some(format!("{id} is incomplete: its recorder was killed, or its journal failed or was damaged."))
    } else {
        (lost > samples / TOLERANCE as u64)
            .then(|| format!("{id} is incomplete: {} of its samples were lost.", count(lost as i64)))
    }
}

fn damage_of(side: &Selection) -> Option<String> {
    let losses = side.profile.tasks.marks.iter().filter(|mark| mark.kind == mark_kind::LOST);
    let mut spans = losses.map(|mark| TimeRange { start_ns: mark.start_ns, end_ns: mark.start_ns + mark.duration_ns });
    let has_losses = side.range().is_none_or(|range| spans.any(|lost| lost.within(range).is_some()));
    damage(
        side.profile.snapshot.run.id(),
        side.profile.manifest(),
        if has_losses { side.samples.count } else { u64::MAX },
    )
}

/// An attach normally ends before its target does, so that alone does not make it incomplete.
fn unfinished((side, extent): (&Selection, &Extent)) -> Option<String> {
    let (manifest, id, length) = (side.profile.manifest(), extent.id, duration(side.profile.span().length_ns()));
    if !extent.is_partial {
        None
    } else if manifest.status == Status::Recording {
        Some(format!("{id} is incomplete: it is still recording."))
    } else if manifest.tally.kept_from_ns > 0 && side.range().is_none() {
        Some(format!("Only the last {length} of {id} were kept, so the two may not show the same work."))
    } else {
        is_launch(manifest)
            .then(|| format!("{id} is incomplete: its recording ended after {length}, before its program did."))
    }
}

fn emptied(side: &Selection) -> Option<String> {
    (side.is_narrowed() && side.by_stack().is_empty())
        .then(|| format!("The filter keeps nothing of {}. Widen it.", side.profile.snapshot.run.id()))
}

/// `is_of_samples` is false where waits are compared, which a filter may keep although it keeps no sample.
pub fn mishap(sides: &[Selection; 2], is_of_samples: bool) -> Option<Mishap> {
    let extents = sides.each_ref().map(Extent::of);
    let fatal = |text| Mishap { text, allows_verdicts: false };
    let mismatch = extents[0].mismatch(&extents[1]);
    let are_alike = mismatch.is_none() && extents.iter().all(|extent| extent.is_partial);
    let unfinished = sides.iter().zip(&extents).find_map(unfinished);
    (sides.iter().find_map(damage_of).map(fatal))
        .or(unfinished.map(|text| Mishap { text, allows_verdicts: are_alike }))
        .or(mismatch.map(fatal))
        .or_else(|| sides.iter().filter(|_| is_of_samples).find_map(emptied).map(fatal))
}
