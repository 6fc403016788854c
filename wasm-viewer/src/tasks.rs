//! Tasks, frames and GPU work as labelled boxes on their tracks.
//!
//! A task and a frame are spans of time that the target has marked through the ITT API.

use fathom_schemas::api::{Bulk, Label, Span};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::{clip, printable};

use crate::axis::Axis;
use crate::palette::{Colour, Palette};
use crate::scene::{Rect, Scene, Shape, Strip, chars_in};

/// With more spans than this in view, no lines from their threads are drawn, as they would hide the tracks.
const MAX_ENQUEUE_LINES: usize = 100;
const MIN_LABEL_CHARS: usize = 3;

#[derive(Clone, Copy)]
pub struct BoxStyle {
    pub colour: Colour,
    pub is_faded: bool,
}

/// A box with as much of its name as fits.
pub fn draw_box(scene: &mut Scene, rect: Rect, name: &str, BoxStyle { colour, is_faded }: BoxStyle, palette: &Palette) {
    let gap = if rect.width > 3.0 { 1.0 } else { 0.0 };
    let colour = if is_faded { colour.mixed(palette.background, 0.7) } else { colour };
    scene.fill(Rect { width: rect.width - gap, ..rect }, colour);

    let max_chars = chars_in(rect.width - 6.0);
    if max_chars >= MIN_LABEL_CHARS {
        let text_colour = if is_faded { palette.muted } else { palette.text };
        let middle = rect.y + rect.height / 2.0 + 0.5;
        scene.text(rect.x + 3.0, middle, clip(&printable(&clip(name, max_chars + 1)), max_chars), text_colour);
    }
}

/// The tasks of one track, out of a reply that has those of several.
#[derive(Clone, Copy)]
pub struct TrackTasks<'a> {
    pub reply: &'a Bulk<Span>,
    /// The track's index among the run's task tracks.
    pub track: u32,
}

impl<'a> TrackTasks<'a> {
    fn spans(self) -> impl Iterator<Item = &'a Span> + Clone {
        self.reply.rows.iter().filter(move |span| span.depth == self.track)
    }

    fn label(self, span: &Span) -> Option<&'a Label> {
        self.reply.header.labels.get(span.label as usize)
    }

    /// The task at a moment, or else the nearest within `tolerance_ns`.
    pub fn at(self, time_ns: i64, tolerance_ns: i64) -> Option<(&'a Label, &'a Span)> {
        let distance = |span: &&Span| (span.start_ns - time_ns).max(time_ns - span.end_ns);
        let span = self.spans().filter(|span| distance(span) <= tolerance_ns).min_by_key(distance)?;
        Some((self.label(span)?, span))
    }

    /// Draws a box for each task. If the filter keeps the tasks of one name, the others are faded. Plain boxes all have
    /// one colour.
    pub fn draw(
        self,
        scene: &mut Scene,
        axis: Axis,
        strip: Strip,
        kept_name: Option<&String>,
        is_plain: bool,
        palette: &Palette,
    ) {
        for span in self.spans() {
            let Some(rect) = axis.rect(TimeRange::between(span.start_ns, span.end_ns), strip) else { continue };
            let Some(Label { name, .. }) = self.label(span) else { continue };
            let is_faded = kept_name.is_some_and(|kept| kept != name);
            // A box without a name stands for several short tasks.
            let colour = if is_plain || name.is_empty() { palette.level } else { palette.of_task(name) };
            draw_box(scene, rect, name, BoxStyle { colour, is_faded }, palette);
        }
    }

    /// A line to each piece of GPU work, from the moment on its thread's track at which it was enqueued.
    /// `y` is the middle of this track, and `y_of_thread` gives the middle of a thread's.
    pub fn draw_enqueue_lines(
        self,
        scene: &mut Scene,
        axis: Axis,
        y: f64,
        y_of_thread: impl Fn(u32) -> Option<f64>,
        palette: &Palette,
    ) {
        let visible = self.spans().filter(|span| axis.view.contains(span.start_ns));
        if visible.clone().nth(MAX_ENQUEUE_LINES).is_some() {
            return;
        }
        for span in visible {
            let Some(queued_ns) = span.queued_ns.filter(|&ns| axis.view.contains(ns)) else { continue };
            let Some(from_y) = span.thread.and_then(&y_of_thread) else { continue };
            let from_x = axis.x(queued_ns);
            scene.push(Shape::Line(vec![(from_x, from_y), (axis.x(span.start_ns), y)], palette.text.with_alpha(0.55)));
            scene.fill(Rect::new(from_x - 1.5, from_y - 1.5, 3.0, 3.0), palette.text);
        }
    }
}
