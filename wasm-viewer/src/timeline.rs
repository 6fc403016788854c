//! The timeline: a ruler and the whole run's CPU use, fixed above rows of tracks that scroll.
//!
//! A track's levels are its values over time: the sampled event's rate, or a counter's value.

use std::ops::Range;

use fathom_schemas::api::{Bulk, MarkSpan, Span, TrackId};
use fathom_schemas::filter::{SampleFilter, TimeRange};
use fathom_schemas::stored::mark_kind;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::units::Unit;
use fathom_schemas::waits::{ThreadState, TrackWait};

use crate::activity::Activity;
use crate::axis::{Axis, RULER_HEIGHT};
use crate::buckets::{TrackLevels, TrackStates};
use crate::commands::LaneView;
use crate::name_cell::{NameCell, Part};
use crate::palette::{Colour, Palette};
use crate::rows::{Content, Rows};
use crate::scene::{CHAR_WIDTH, Rect, Scene, Shape, Stacks, Strip, VisibleArea, chars_in};
use crate::states::{Overlay, Place};
use crate::tasks::TrackTasks;
use crate::tracks::Track;

pub const HEADER_HEIGHT: f64 = RULER_HEIGHT + 28.0;
/// Pinned rows stay in place while they take at most this share of the height. Beyond it they scroll with the others.
const MAX_FIXED_SHARE: f64 = 0.7;
/// The share of the background in the colours of a track that the filter leaves out.
const FADE: f32 = 0.65;

/// Where the rows and the time axis lie.
pub struct Timeline<'a> {
    pub rows: &'a Rows,
    pub view: TimeRange,
    pub area: VisibleArea,
}

/// What is drawn on the tracks. A part is None until it has been fetched, and in a run that does not have it.
pub struct Contents<'a> {
    pub levels: Option<&'a TrackLevels>,
    /// In a threading run, the tracks of processes and threads show these in place of their levels.
    pub states: Option<&'a TrackStates>,
    /// Each span of the critical path, after its thread.
    pub critical_path: &'a [(u32, TimeRange)],
    /// The selected wait, and the one under the pointer.
    pub waits: [Option<&'a TrackWait>; 2],
    pub tasks: Option<&'a Bulk<Span>>,
    pub marks: &'a [MarkSpan],
    /// During a drag, its range is the one being dragged.
    pub filter: &'a SampleFilter,
    /// Whether code has one colour for all kinds and names, as the view below gives those colours other meanings.
    pub is_plain: bool,
    /// Whether a search leaves samples out of the levels. They then do not tell what the threads ran.
    pub are_levels_thinned: bool,
    /// The row that the keyboard is on.
    pub cursor: Option<usize>,
    /// The row whose name the pointer is on.
    pub hovered: Option<(usize, Part)>,
    pub header_title: &'a str,
    /// The machine's CPUs, if known.
    pub cpus: Option<u32>,
}

/// What is at a point of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// None in the header, and below the last row.
    pub row: Option<usize>,
    /// The time at that point. None over the rows' names.
    pub time_ns: Option<i64>,
    /// The part of the row's name.
    pub part: Option<Part>,
}

pub fn content_height(rows: &Rows) -> f64 {
    HEADER_HEIGHT + rows.height() + 2.0
}

/// Whether the filter names the track's process or thread.
fn is_selected(track: &Track, filter: &SampleFilter) -> bool {
    filter.processes.contains(&track.process) || matches!(track.id, TrackId::Thread(id) if filter.threads.contains(&id))
}

impl Contents<'_> {
    /// The level that fills a track's height. For CPU time that is the peak in whole CPUs, but at most `max_cpus`.
    /// For any other event, all tracks share the scale of the header.
    fn full_scale(&self, track: TrackId, max_cpus: u32) -> f32 {
        let Some(levels) = self.levels else { return 1.0 };
        let peak_of = |track| {
            let buckets = levels.of_track(track)?;
            Some(buckets.iter().map(|level| level.value).fold(f32::MIN_POSITIVE, f32::max))
        };
        let Some(peak) = peak_of(track) else { return 1.0 };
        if levels.reply.header.unit == Unit::Time {
            peak.round().clamp(1.0, max_cpus.max(1) as f32)
        } else {
            peak.max(peak_of(TrackId::All).unwrap_or(peak))
        }
    }

    fn plain_colour(&self, palette: &Palette) -> Option<Colour> {
        self.is_plain.then(|| palette.of_state(ThreadState::Running))
    }

    fn max_cpus(&self) -> u32 {
        self.cpus.unwrap_or(u32::MAX)
    }
}

impl Timeline<'_> {
    pub fn axis(&self) -> Axis {
        Axis::beside_names(self.view, self.area.width)
    }

    /// The rows that do not scroll, and the y at which the others come out from under them.
    pub fn fixed_rows(&self) -> (Range<usize>, f64) {
        let height = self.rows.all[..self.rows.pinned].last().map_or(0.0, |last| last.top + last.height);
        if height <= MAX_FIXED_SHARE * (self.area.height - HEADER_HEIGHT) {
            (0..self.rows.pinned, HEADER_HEIGHT + height)
        } else {
            (0..0, HEADER_HEIGHT)
        }
    }

    /// Those of the other rows that are on screen.
    pub fn scrolled_rows(&self) -> Range<usize> {
        let row_at = |y: f64| self.rows.row_at(y - HEADER_HEIGHT + self.area.scroll.max(0.0));
        let first = row_at(self.fixed_rows().1);
        first..(row_at(self.area.height) + 1).clamp(first, self.rows.all.len())
    }

    fn strip_of(&self, row: usize) -> Strip {
        let scroll = if self.fixed_rows().0.contains(&row) { 0.0 } else { self.area.scroll };
        Strip { y: HEADER_HEIGHT + self.rows.all[row].top - scroll, height: self.rows.all[row].height }
    }

    pub fn place_of(&self, row: usize) -> Place {
        let (fixed, fixed_bottom) = self.fixed_rows();
        let strip = self.strip_of(row);
        let top = if fixed.contains(&row) { strip.y } else { strip.y.max(fixed_bottom) };
        match strip.y + strip.height - top {
            ..=0.0 => Place::Beyond(fixed_bottom),
            _ if top >= self.area.height => Place::Beyond(self.area.height),
            height => Place::Shown(Strip { y: top, height }),
        }
    }

    fn name_cell(&self, row: usize) -> NameCell<'_> {
        let Strip { y, height } = self.strip_of(row);
        let rect = Rect::new(0.0, y, self.axis().left, height);
        NameCell { row: &self.rows.all[row], track: self.rows.track(row), title: self.rows.title(row), rect }
    }

    pub fn hit(&self, x: f64, y: f64) -> Hit {
        let scroll = if y < self.fixed_rows().1 { 0.0 } else { self.area.scroll };
        let row = self.rows.row_at(y - HEADER_HEIGHT + scroll);
        let row = (y >= HEADER_HEIGHT && row < self.rows.all.len()).then_some(row);
        let time_ns = (x >= self.axis().left).then(|| self.axis().time_at(x));
        let part = row.filter(|_| time_ns.is_none()).map(|row| self.name_cell(row).part_at(x, y));
        Hit { row, time_ns, part }
    }

    pub fn draw(&self, contents: &Contents, palette: &Palette) -> Scene {
        let mut scene = Scene::default();
        let axis = self.axis();
        let (fixed, fixed_bottom) = self.fixed_rows();
        for row in self.scrolled_rows() {
            self.draw_row(&mut scene, row, contents, palette);
        }
        // The header and the fixed rows cover what is scrolled under them.
        scene.fill(Rect::new(0.0, 0.0, self.area.width, fixed_bottom), palette.background);
        for row in fixed {
            self.draw_row(&mut scene, row, contents, palette);
        }
        if let Some(last_pinned) = self.rows.pinned.checked_sub(1)
            && let Place::Shown(Strip { y, height }) = self.place_of(last_pinned)
        {
            scene.fill(Rect::new(0.0, y + height - 1.0, self.area.width, 1.0), palette.muted);
        }
        self.draw_header(&mut scene, contents, palette);
        self.draw_across_rows(&mut scene, contents, palette);
        for mark in contents.marks {
            draw_mark(&mut scene, &axis, mark, self.area.height, palette);
        }
        if let Some(range) = contents.filter.range {
            draw_range(&mut scene, &axis, range, self.area.height, palette);
        }
        scene
    }

    fn draw_row(&self, scene: &mut Scene, row: usize, contents: &Contents, palette: &Palette) {
        let axis = self.axis();
        let cell = self.name_cell(row);
        let strip = Strip { y: cell.rect.y + 1.0, height: cell.rect.height - 2.0 };
        let filter = contents.filter;
        let is_selected = cell.track.is_some_and(|track| is_selected(track, filter));
        let has_selection = !filter.processes.is_empty() || !filter.threads.is_empty();
        let is_faded = cell.row.is_hidden || (has_selection && !is_selected);

        match (&cell.row.content, cell.track) {
            (_, Some(track)) => self.draw_track(scene, track, strip, is_faded, contents, palette),
            (Content::Fold { lives, .. }, _) => draw_lives(scene, lives, axis, strip, palette),
            _ => {
                let tracks = &self.rows.tracks;
                let view = LaneView { tracks, axis, strip, is_plain: contents.is_plain, kept: &filter.processes };
                view.draw(scene, self.rows.lane(row).unwrap_or_default(), palette);
            }
        }
        if is_selected {
            scene.fill(cell.rect, palette.accent.with_alpha(0.16));
        }
        let is_prominent = cell.track.is_some_and(Track::has_activity) && !is_faded;
        let hovered = contents.hovered.filter(|&(hovered, _)| hovered == row).map(|(_, part)| part);
        cell.draw(scene, hovered, if is_prominent { palette.text } else { palette.muted }, palette);
        if contents.cursor == Some(row) {
            scene.push(Shape::Outline(cell.rect, palette.accent));
        }
    }

    fn draw_track(
        &self,
        scene: &mut Scene,
        track: &Track,
        strip: Strip,
        is_faded: bool,
        contents: &Contents,
        palette: &Palette,
    ) {
        let axis = self.axis();
        let lifetime = axis.rect(track.life, strip);
        if let Some(lifetime) = lifetime {
            scene.fill(lifetime, palette.faint);
        }
        let activity = Activity { track: track.id, axis, strip };
        let stacks = match (track.id, &track.counter, contents.states) {
            (TrackId::Tasks(index), ..) => {
                if let Some(reply) = contents.tasks {
                    let kept_name = contents.filter.task.as_ref();
                    TrackTasks { reply, track: index }.draw(scene, axis, strip, kept_name, contents.is_plain, palette);
                }
                None
            }
            (_, Some(counter), _) => {
                let highest = (counter.highest as f32).max(f32::MIN_POSITIVE);
                contents.levels.and_then(|levels| activity.levels(levels, highest, Some(palette.level), palette))
            }
            (_, _, Some(states)) => {
                let levels = contents.levels.filter(|_| !contents.is_plain && !contents.are_levels_thinned);
                activity.states(states, levels, palette)
            }
            _ => contents.levels.and_then(|levels| {
                let full_scale = contents.full_scale(track.id, track.threads.min(contents.max_cpus()));
                activity.levels(levels, full_scale, contents.plain_colour(palette), palette)
            }),
        };
        let Some(mut stacks) = stacks else { return };
        if is_faded && track.has_activity() {
            for colour in &mut stacks.colours {
                *colour = colour.mixed(palette.faint, FADE);
            }
        }
        scene.push(Shape::Stacks(Stacks { backdrop: lifetime.map(|rect| (rect, palette.faint)), ..stacks }));
    }

    /// The lines from threads to their GPU work, the critical path, and waits.
    fn draw_across_rows(&self, scene: &mut Scene, contents: &Contents, palette: &Palette) {
        let axis = self.axis();
        let place_of_thread = |thread: u32| Some(self.place_of(self.rows.row_of_thread(thread)?));
        for row in self.fixed_rows().0.chain(self.scrolled_rows()) {
            if let (Some(reply), Some(&Track { id: TrackId::Tasks(track), .. })) =
                (contents.tasks, self.rows.track(row))
            {
                let y_of_thread = |thread| place_of_thread(thread).map(Place::middle);
                TrackTasks { reply, track }.draw_enqueue_lines(
                    scene,
                    axis,
                    self.place_of(row).middle(),
                    y_of_thread,
                    palette,
                );
            }
        }
        let overlay = Overlay { axis, place_of_thread: &place_of_thread };
        overlay.draw_critical_path(scene, contents.critical_path, palette);
        for wait in contents.waits.into_iter().flatten() {
            overlay.draw_wait(scene, wait, palette);
        }
    }

    /// The ruler, and under it the level of all threads together.
    fn draw_header(&self, scene: &mut Scene, contents: &Contents, palette: &Palette) {
        let axis = self.axis();
        axis.draw(scene, RULER_HEIGHT, palette);

        let full_scale = contents.full_scale(TrackId::All, contents.max_cpus());
        let strip = Strip { y: RULER_HEIGHT, height: HEADER_HEIGHT - RULER_HEIGHT - 2.0 };
        let activity = Activity { track: TrackId::All, axis, strip };
        let colour = contents.plain_colour(palette);
        if let Some(stacks) = contents.levels.and_then(|levels| activity.levels(levels, full_scale, colour, palette)) {
            scene.push(Shape::Stacks(stacks));
        }

        let middle = (RULER_HEIGHT + HEADER_HEIGHT) / 2.0 + 1.0;
        scene.text(16.0, middle, contents.header_title, palette.text);
        if contents.levels.is_some_and(|levels| levels.reply.header.unit == Unit::Time) {
            let scale = match contents.cpus {
                Some(cpus) => format!("0 to {full_scale:.0} of {cpus} CPUs"),
                None => format!("0 to {full_scale:.0} threads"),
            };
            scene.text_ending_at(axis.left - 8.0, middle, scale, palette.muted);
        }
        scene.fill(Rect::new(0.0, HEADER_HEIGHT - 2.0, self.area.width, 1.0), palette.line);
        scene.fill(Rect::new(axis.left - 1.0, 0.0, 1.0, self.area.height), palette.line);
    }
}

/// A thin band over the times at which any track of a fold was alive. `lives` are in the order of their starts.
fn draw_lives(scene: &mut Scene, lives: &[TimeRange], axis: Axis, strip: Strip, palette: &Palette) {
    let band = Strip { y: strip.y + strip.height / 2.0 - 2.0, height: 4.0 };
    let pixel_ns = (axis.view.length_ns() as f64 / axis.width) as i64;
    let mut rest = lives.iter().peekable();
    while let Some(&(mut joined)) = rest.next() {
        while let Some(life) = rest.next_if(|life| life.start_ns <= joined.end_ns.saturating_add(pixel_ns)) {
            joined.end_ns = joined.end_ns.max(life.end_ns);
        }
        if let Some(rect) = axis.rect(joined, band) {
            scene.fill(rect, palette.line);
        }
    }
}

fn draw_mark(scene: &mut Scene, axis: &Axis, mark: &MarkSpan, height: f64, palette: &Palette) {
    let Some(rect) = axis.rect(mark.range, Strip { y: RULER_HEIGHT, height: height - RULER_HEIGHT }) else { return };
    let fill = match mark.kind.as_str() {
        mark_kind::MARK => palette.text,
        // A pause and lost samples both mean that data is missing.
        _ if rect.width > 4.0 => palette.muted.with_alpha(0.25),
        _ => palette.muted.with_alpha(0.8),
    };
    scene.fill(rect, fill);

    // A user's mark is only a line, so its name stands beside it.
    let max_chars = if mark.kind == mark_kind::MARK { 24 } else { chars_in(rect.width - 8.0) };
    if max_chars >= 4 {
        let name = clip(&printable(&mark.name), max_chars).into_owned();
        let name_width = name.chars().count() as f64 * CHAR_WIDTH + 7.0;
        scene.fill(Rect::new(rect.x + 1.0, RULER_HEIGHT, name_width, 13.0), palette.background.with_alpha(0.85));
        scene.text(rect.x + 4.0, RULER_HEIGHT + 7.0, name, fill.with_alpha(1.0));
    }
}

/// Fades what is outside the range, tints its part of the ruler, and draws its edges.
fn draw_range(scene: &mut Scene, axis: &Axis, range: TimeRange, height: f64, palette: &Palette) {
    let mut fill = |rect: Option<Rect>, colour| {
        if let Some(rect) = rect {
            scene.fill(rect, colour);
        }
    };
    let start = axis.x(range.start_ns);
    let end = axis.x(range.end_ns);
    let plot = Rect::new(axis.left, RULER_HEIGHT, axis.width, height - RULER_HEIGHT);
    fill(plot.clipped(axis.left, start), palette.background.with_alpha(0.62));
    fill(plot.clipped(end, axis.right()), palette.background.with_alpha(0.62));
    fill(axis.rect(range, Strip { y: 0.0, height: RULER_HEIGHT }), palette.accent.with_alpha(0.16));
    for x in [start, end - 1.0] {
        fill(Rect::new(x, 0.0, 1.0, height).clipped(axis.left, axis.right()), palette.accent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::palette::LIGHT;
    use crate::rows_tests::{overview, rows};

    #[test]
    fn of_ten_thousand_tracks_only_those_on_screen_and_the_pinned_are_drawn_and_hit() {
        let run = overview(&format!("- 0-1000 {} app", ["5"; 10_000].join(",")));
        let rows = rows(&run, "pin=t9999&track-height=all.20");
        let area = VisibleArea { width: 1000.0, height: HEADER_HEIGHT + 59.0, scroll: 5001.0 * 20.0 };
        let timeline = Timeline { rows: &rows, view: TimeRange::between(0, 800), area };
        let contents = Contents {
            levels: None,
            states: None,
            critical_path: &[],
            waits: [None; 2],
            tasks: None,
            marks: &[],
            filter: &SampleFilter::default(),
            is_plain: false,
            are_levels_thinned: false,
            cursor: None,
            hovered: None,
            header_title: "",
            cpus: Some(2),
        };
        let scene = timeline.draw(&contents, &LIGHT);
        assert_eq!(
            scene.texts().into_iter().filter(|text| text.starts_with('t')).collect::<Vec<_>>(),
            ["t5000", "t5001", "t9999"]
        );
        let below_header = |x, y| timeline.hit(x, HEADER_HEIGHT + y);
        assert_eq!(below_header(600.0, 30.0), Hit { row: Some(5002), time_ns: Some(400), part: None });
        assert_eq!(below_header(50.0, 10.0), Hit { row: Some(0), time_ns: None, part: Some(Part::Title) });
        let parts = [(130.0, 10.0), (170.0, 10.0), (170.0, 19.0)].map(|(x, y)| below_header(x, y).part);
        assert_eq!(parts, [Part::Pin, Part::Hide, Part::Edge].map(Some));
        assert_eq!(timeline.hit(10.0, 10.0), Hit { row: None, time_ns: None, part: None });
    }
}
