//! The flame chart: a section of rows for each thread, with its name beside it.

use std::ops::Range;

use fathom_schemas::api::{Bulk, ChartThread, Span};
use fathom_schemas::text::{clip, printable};
use fathom_schemas::units::weight;

use super::{BoxPosition, Flame, FlameBox, ROW_HEIGHT};
use crate::palette::Palette;
use crate::scene::{Rect, Scene, Strip, VisibleArea, chars_in};

/// A closed thread's stacks are squeezed into this height, which is also the least of an open one.
const CLOSED_HEIGHT: f64 = 2.0 * ROW_HEIGHT;
const MAX_CLOSED_ROW_HEIGHT: f64 = 3.0;
const GAP: f64 = 6.0;
const NAME_LEFT: f64 = 12.0;

#[derive(Clone, Debug)]
pub struct ThreadSection {
    pub thread: ChartThread,
    pub is_open: bool,
    pub strip: Strip,
    pub(super) rows: Range<usize>,
}

impl Flame {
    /// Lays out a flame chart, with every thread open.
    pub fn of_chart(chart: &Bulk<Span>) -> Flame {
        let mut flame = Flame { header: chart.header.clone(), extent: chart.header.span, ..Flame::default() };
        for spans in chart.rows.chunk_by(|a, b| a.thread == b.thread) {
            let Some(thread) = chart.header.threads.iter().find(|thread| Some(thread.id) == spans[0].thread) else {
                continue;
            };
            let first_row = flame.rows.len();
            let depth = spans.iter().map(|span| span.depth as usize).max().unwrap_or(0);
            flame.rows.resize(first_row + depth, Vec::new());
            for span in spans.iter().filter(|span| span.depth > 0) {
                flame.rows[first_row + span.depth as usize - 1].push(FlameBox {
                    start: span.start_ns,
                    end: span.end_ns,
                    label: Some(span.label),
                    total: span.end_ns - span.start_ns,
                    ..FlameBox::default()
                });
            }
            flame.threads.push(ThreadSection {
                thread: thread.clone(),
                is_open: true,
                strip: Strip { y: 0.0, height: 0.0 },
                rows: first_row..flame.rows.len(),
            });
        }
        flame.set_open_threads(|_| true);
        flame
    }

    /// Places the threads' rows. `is_open` gets a thread's id.
    pub fn set_open_threads(&mut self, is_open: impl Fn(u32) -> bool) {
        self.strips.clear();
        let mut y = 0.0;
        for section in &mut self.threads {
            section.is_open = is_open(section.thread.id);
            let depth = section.rows.len() as f64;
            let height = if section.is_open { ROW_HEIGHT } else { (CLOSED_HEIGHT / depth).min(MAX_CLOSED_ROW_HEIGHT) };
            self.strips.extend((0..section.rows.len()).map(|row| Strip { y: y + row as f64 * height, height }));
            section.strip = Strip { y, height: (depth * height).round().max(CLOSED_HEIGHT) + GAP };
            y += section.strip.height;
        }
    }

    /// The busiest thread that runs the user's code, or else the busiest. A runtime's compiler is often busier.
    pub fn lead_thread(&self) -> Option<u32> {
        let runs_own_code = |section: &&ThreadSection| {
            self.rows[section.rows.clone()].iter().flatten().any(|flame_box| self.is_own(flame_box))
        };
        self.threads.iter().find(runs_own_code).or(self.threads.first()).map(|section| section.thread.id)
    }

    /// The thread that is `y` pixels down the content.
    pub fn thread_at(&self, y: f64) -> Option<&ThreadSection> {
        self.threads.iter().find(|section| (0.0..section.strip.height).contains(&(y - section.strip.y)))
    }

    pub fn thread_of(&self, position: BoxPosition) -> Option<&ThreadSection> {
        self.threads.iter().find(|section| section.rows.contains(&position.row))
    }

    /// The outermost box nearest in time, in the thread below or above that of `position`.
    pub(super) fn in_next_thread(&self, position: BoxPosition, is_below: bool) -> Option<BoxPosition> {
        let index = self.threads.iter().position(|section| section.rows.contains(&position.row))?;
        let row = self.threads.get(if is_below { index + 1 } else { index.checked_sub(1)? })?.rows.start;
        let start = self.get(position)?.start;
        let boxes = self.rows.get(row)?;
        let index = boxes.partition_point(|flame_box| flame_box.end <= start).min(boxes.len().checked_sub(1)?);
        Some(BoxPosition { row, index })
    }

    /// Draws the lines between the threads, and their names left of `axis_left`. A name stays in sight while its thread
    /// does.
    pub(super) fn draw_threads(
        &self,
        scene: &mut Scene,
        axis_left: f64,
        area: VisibleArea,
        top: f64,
        palette: &Palette,
    ) {
        let max_chars = chars_in(axis_left - 2.0 * NAME_LEFT);
        for section in &self.threads {
            let y = top + section.strip.y - area.scroll;
            let bottom = y + section.strip.height;
            scene.fill(Rect::new(0.0, bottom - GAP / 2.0 - 1.0, area.width, 1.0), palette.line);
            let middle = y.max(top).min(bottom - GAP - CLOSED_HEIGHT) + ROW_HEIGHT / 2.0;
            let name = format!("{} {}", if section.is_open { '▾' } else { '▸' }, printable(&section.thread.title));
            scene.text(NAME_LEFT, middle, clip(&name, max_chars), palette.text);
            let total = format!("  {}", weight(section.thread.weight, self.header.unit));
            scene.text(NAME_LEFT, middle + ROW_HEIGHT - 2.0, total, palette.muted);
        }
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::api::{BulkHeader, CodeKind, Label};
    use fathom_schemas::filter::TimeRange;

    use super::*;
    use crate::axis::Axis;
    use crate::flame::Move;

    #[test]
    fn the_lead_thread_is_the_first_with_the_users_code() {
        let threads = [7, 3].map(|id| ChartThread { id, ..ChartThread::default() }).into();
        let labels =
            [CodeKind::System, CodeKind::User].map(|kind| Label { kind: Some(kind), ..Label::default() }).into();
        let rows =
            [(7, 0), (3, 1)].map(|(id, label)| Span { thread: Some(id), depth: 1, label, ..Span::default() }).into();
        let chart = Flame::of_chart(&Bulk { header: BulkHeader { threads, labels, ..BulkHeader::default() }, rows });
        assert_eq!(chart.lead_thread(), Some(3));
    }

    #[test]
    fn a_closed_thread_is_low_and_the_arrows_lead_from_thread_to_thread() {
        let span =
            |thread, depth, start_ns| Span { thread: Some(thread), depth, start_ns, end_ns: 100, ..Span::default() };
        let threads = [7, 3].map(|id| ChartThread { id, ..ChartThread::default() }).into();
        let rows = (1..=9).map(|depth| span(7, depth, 0)).chain([span(3, 1, 50)]).collect();
        let mut chart = Flame::of_chart(&Bulk { header: BulkHeader { threads, ..BulkHeader::default() }, rows });
        let axis = Axis { view: TimeRange::between(0, 100), left: 200.0, width: 100.0 };
        let at = |row| Some(BoxPosition { row, index: 0 });
        assert_eq!([199.0, 210.0].map(|x| chart.hit(axis, x, 45.0)), [None, at(2)]);

        chart.set_open_threads(|id| id == 3);
        assert_eq!([210.0, 260.0].map(|x| chart.hit(axis, x, 45.0)), [None, at(9)]);
        assert_eq!([20.0, 45.0].map(|y| chart.thread_at(y).unwrap().thread.id), [7, 3]);
        assert_eq!(chart.neighbour(at(0).unwrap(), Move::Down), at(9));
        assert_eq!(chart.neighbour(at(9).unwrap(), Move::Up), at(0));
    }
}
