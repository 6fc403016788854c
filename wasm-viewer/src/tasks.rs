//! Tasks and frames as labelled boxes on their tracks.

use fathom_schemas::api::{Bulk, Label, Span};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::{clip, printable};

use crate::axis::Axis;
use crate::palette::Palette;
use crate::scene::{Rect, Scene, chars_in};

/// The task of a row at a moment, or else one within `reach_ns`.
pub fn task_at(spans: &Bulk<Span>, row: u32, time_ns: i64, reach_ns: i64) -> Option<(&Label, TimeRange)> {
    let distance = |span: &&Span| (span.start_ns - time_ns).max(time_ns - span.end_ns);
    let span = spans.rows.iter().filter(|span| span.depth == row && distance(span) <= reach_ns).min_by_key(distance)?;
    Some((spans.header.labels.get(span.label as usize)?, TimeRange::between(span.start_ns, span.end_ns)))
}

/// With a name `chosen`, the others are washed out.
pub fn draw(
    scene: &mut Scene,
    spans: &Bulk<Span>,
    (row, axis): (u32, Axis),
    (y, height): (f64, f64),
    chosen: Option<&String>,
    palette: &Palette,
) {
    for span in spans.rows.iter().filter(|span| span.depth == row) {
        let (Some(band), Some(Label { name, .. })) = (
            axis.band(TimeRange::between(span.start_ns, span.end_ns), y, height),
            spans.header.labels.get(span.label as usize),
        ) else {
            continue;
        };
        let colour = if name.is_empty() { palette.muted.mixed(palette.background, 0.4) } else { palette.of_name(name) };
        let is_faded = chosen.is_some_and(|chosen| chosen != name);
        let gap = if band.width > 3.0 { 1.0 } else { 0.0 };
        scene.fill(
            Rect { width: band.width - gap, ..band },
            if is_faded { colour.mixed(palette.background, 0.7) } else { colour },
        );
        if let room @ 3.. = chars_in(band.width - 6.0) {
            scene.text(
                band.x + 3.0,
                y + height / 2.0 + 0.5,
                clip(&printable(name), room),
                if is_faded { palette.muted } else { palette.text },
            );
        }
    }
}
