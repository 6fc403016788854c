//! Tasks, frames and GPU work as labelled boxes on their tracks.

use fathom_schemas::api::{Bulk, Label, Span};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::{clip, printable};

use crate::axis::Axis;
use crate::palette::Palette;
use crate::scene::{Rect, Scene, Shape, chars_in};

const MAX_ORIGINS: usize = 100;

/// The task of a row at a moment, or else one within `reach_ns`.
pub fn task_at(spans: &Bulk<Span>, row: u32, time_ns: i64, reach_ns: i64) -> Option<(&Label, &Span)> {
    let distance = |span: &&Span| (span.start_ns - time_ns).max(time_ns - span.end_ns);
    let span = spans.rows.iter().filter(|span| span.depth == row && distance(span) <= reach_ns).min_by_key(distance)?;
    Some((spans.header.labels.get(span.label as usize)?, span))
}

/// A line to each piece of a row's GPU work, from the moment on its thread's track at which it was enqueued.
/// `y_of` gives the middle of a thread's track. A crowd of lines would hide the tracks, so it gets none.
pub fn draw_origins(
    scene: &mut Scene,
    spans: &Bulk<Span>,
    (row, axis, y): (u32, Axis, f64),
    y_of: impl Fn(u32) -> Option<f64>,
    palette: &Palette,
) {
    let shown = spans.rows.iter().filter(|span| span.depth == row && axis.view.contains(span.start_ns));
    for span in shown.clone().filter(|_| shown.clone().nth(MAX_ORIGINS).is_none()) {
        if let Some((queued_ns, from_y)) =
            span.queued_ns.filter(|&ns| axis.view.contains(ns)).zip(span.thread.and_then(&y_of))
        {
            let from_x = axis.x(queued_ns);
            scene
                .0
                .push(Shape::Line(vec![(from_x, from_y), (axis.x(span.start_ns), y)], palette.text.with_alpha(0.55)));
            scene.fill(Rect::new(from_x - 1.5, from_y - 1.5, 3.0, 3.0), palette.text);
        }
    }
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
