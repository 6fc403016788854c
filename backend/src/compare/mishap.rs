//! Why two runs may not show the same work. A program that died early is not faster, and nor is one of which less
//! was recorded.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::{Aim, Manifest, Status};
use fathom_schemas::stored::mark_kind;
use fathom_schemas::units::{count, duration};

use crate::profile::Selection;

/// A shortfall of up to one part in this many is below the least change that gets a verdict.
const TOLERANCE: i64 = 20;

pub fn mishap(sides: &[Selection; 2]) -> Option<String> {
    sides.iter().find_map(incomplete).or_else(|| unequal_attaches(sides)).or_else(|| unequal_statuses(sides))
}

fn is_launch(manifest: &Manifest) -> bool {
    matches!(manifest.aim, Some(Aim::Launch { .. }))
}

/// Whether the side stops where the recording did, and not where its target or a chosen range did.
fn is_cut_short(side: &Selection) -> bool {
    let profile = &side.profile;
    let was_running = profile.manifest().tally.was_outlived || profile.manifest().status == Status::Recording;
    match side.range() {
        Some(range) => was_running && range.end_ns > profile.span().end_ns,
        // Under --repeat the unfinished iteration is left out.
        None => was_running && profile.iterations().len() == 1,
    }
}

fn incomplete(side: &Selection) -> Option<String> {
    let (manifest, span) = (side.profile.manifest(), side.profile.span());
    let (id, length) = (side.profile.snapshot.run.id(), duration(span.length_ns()));
    if manifest.status == Status::Recovered {
        Some(format!("{id} is incomplete: its recorder was killed, or its journal failed or was damaged."))
    } else if manifest.status == Status::Recording && is_cut_short(side) {
        Some(format!("{id} is incomplete: it is still recording."))
    } else if is_launch(manifest) && is_cut_short(side) {
        Some(format!("{id} is incomplete: its recording ended after {length}, before its program did."))
    } else if side.range().is_none() && span.start_ns > 0 {
        Some(format!("Only the last {length} of {id} were kept, so the two may not show the same work."))
    } else if has_notable_loss(side) {
        Some(format!("{id} is incomplete: {} of its samples were lost.", count(manifest.tally.lost_samples as i64)))
    } else {
        None
    }
}

fn compared_span(side: &Selection) -> TimeRange {
    let span = side.profile.span();
    side.range().and_then(|range| range.within(span)).unwrap_or(span)
}

fn has_notable_loss(side: &Selection) -> bool {
    let losses = side.profile.tasks.marks.iter().filter(|mark| mark.kind == mark_kind::LOST);
    let mut spans = losses.map(|mark| TimeRange { start_ns: mark.start_ns, end_ns: mark.start_ns + mark.duration_ns });
    let is_affected = side.range().is_none_or(|range| spans.any(|lost| lost.within(range).is_some()));
    is_affected && side.profile.manifest().tally.lost_samples > side.samples.count / TOLERANCE as u64
}

/// An attach normally ends before its target does, so it is incomplete only beside a longer recording.
fn unequal_attaches([base, new]: &[Selection; 2]) -> Option<String> {
    [(base, new), (new, base)].into_iter().find_map(|(side, other)| {
        let [own_ns, other_ns] = [side, other].map(|side| compared_span(side).length_ns());
        let is_shorter = other_ns - own_ns > other_ns / TOLERANCE;
        (is_cut_short(side) && is_shorter).then(|| {
            let [id, other_id] = [side, other].map(|side| side.profile.snapshot.run.id());
            format!("{id} is incomplete: it covers {}, and {other_id} {}.", duration(own_ns), duration(other_ns))
        })
    })
}

fn unequal_statuses(sides: &[Selection; 2]) -> Option<String> {
    let [base, new] = sides.each_ref().map(|side| side.profile.manifest().tally.exit_code);
    let (base, new) = base.zip(new).filter(|(base, new)| base != new)?;
    Some(format!(
        "The base ended with status {base} and the new run with {new}, so they may not have done the same work."
    ))
}
