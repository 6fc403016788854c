//! The timeline: a ruler and the whole run's CPU use, fixed above rows of tracks that scroll.
//!
//! A track's levels are its values over time: the sampled event's rate, or a counter's value.

use std::ops::Range;

use fathom_schemas::api::{Bulk, MarkSpan, Span, TrackId};
use fathom_schemas::filter::{SampleFilter, TimeRange};
use fathom_schemas::stored::mark_kind;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::units::Unit;
use fathom_schemas::waits::WakeUpGraph;

use crate::axis::{Axis, RULER_HEIGHT};
use crate::buckets::{TrackLevels, TrackStates};
use crate::palette::{Colour, Palette};
use crate::scene::{CHAR_WIDTH, Rect, Scene, Shape, Strip, VisibleArea, chars_in};
use crate::states::{WakeUpOverlay, draw_states};
use crate::tasks::TrackTasks;
use crate::tracks::{TRACK_HEIGHT, Track};

pub const HEADER_HEIGHT: f64 = RULER_HEIGHT + 28.0;
const INDENT_WIDTH: f64 = 9.0;
const MAX_INDENT: u32 = 8;

/// Where the tracks and the time axis lie.
pub struct Timeline<'a> {
    pub tracks: &'a [Track],
    pub view: TimeRange,
    pub area: VisibleArea,
}

/// What is drawn on the tracks. A part is None until it has been fetched, and in a run that does not have it.
pub struct Contents<'a> {
    pub levels: Option<&'a TrackLevels>,
    /// In a threading run, the tracks of processes and threads show these in place of their levels.
    pub states: Option<&'a TrackStates>,
    pub wake_ups: Option<&'a WakeUpGraph>,
    pub tasks: Option<&'a Bulk<Span>>,
    /// For each thread id, the row of its track.
    pub thread_rows: &'a [Option<usize>],
    pub marks: &'a [MarkSpan],
    /// During a drag, its range is the one being dragged.
    pub filter: &'a SampleFilter,
    /// The row that the keyboard is on.
    pub cursor: Option<usize>,
    pub header_title: &'a str,
    /// The machine's CPUs, if known.
    pub cpus: Option<u32>,
}

/// What is at a point of the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// The track's row. None in the header.
    pub row: Option<usize>,
    /// The time at that point. None over the tracks' names.
    pub time_ns: Option<i64>,
}

pub fn content_height(tracks: usize) -> f64 {
    HEADER_HEIGHT + tracks as f64 * TRACK_HEIGHT + 2.0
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

    fn max_cpus(&self) -> u32 {
        self.cpus.unwrap_or(u32::MAX)
    }
}

impl Timeline<'_> {
    pub fn axis(&self) -> Axis {
        Axis::beside_names(self.view, self.area.width)
    }

    /// The rows that are on screen.
    pub fn visible_rows(&self) -> Range<usize> {
        let row_at = |y: f64| (((y + self.area.scroll) / TRACK_HEIGHT) as usize).min(self.tracks.len());
        row_at(0.0)..row_at(self.area.height - HEADER_HEIGHT + TRACK_HEIGHT)
    }

    pub fn hit(&self, x: f64, y: f64) -> Hit {
        let row = ((y - HEADER_HEIGHT + self.area.scroll) / TRACK_HEIGHT) as usize;
        Hit {
            row: (y >= HEADER_HEIGHT && row < self.tracks.len()).then_some(row),
            time_ns: (x >= self.axis().left).then(|| self.axis().time_at(x)),
        }
    }

    pub fn draw(&self, contents: &Contents, palette: &Palette) -> Scene {
        let mut scene = Scene::default();
        let axis = self.axis();
        for row in self.visible_rows() {
            self.draw_track(&mut scene, row, contents, palette);
        }
        self.draw_enqueue_lines(&mut scene, contents, palette);
        if let Some(wake_ups) = contents.wake_ups {
            let overlay = WakeUpOverlay { wake_ups, thread_rows: contents.thread_rows };
            overlay.draw(&mut scene, axis, self.top_of(0), palette);
        }
        // The header covers the tracks that are scrolled under it.
        self.draw_header(&mut scene, contents, palette);
        for mark in contents.marks {
            draw_mark(&mut scene, &axis, mark, self.area.height, palette);
        }
        if let Some(range) = contents.filter.range {
            draw_range(&mut scene, &axis, range, self.area.height, palette);
        }
        scene
    }

    fn top_of(&self, row: usize) -> f64 {
        HEADER_HEIGHT + row as f64 * TRACK_HEIGHT - self.area.scroll
    }

    fn draw_track(&self, scene: &mut Scene, row: usize, contents: &Contents, palette: &Palette) {
        let track = &self.tracks[row];
        let axis = self.axis();
        let name_cell = Rect::new(0.0, self.top_of(row), axis.left, TRACK_HEIGHT);
        let strip = Strip { y: name_cell.y + 1.0, height: TRACK_HEIGHT - 2.0 };
        let is_selected = is_selected(track, contents.filter);
        let has_selection = !contents.filter.processes.is_empty() || !contents.filter.threads.is_empty();
        let is_faded = has_selection && !is_selected;

        if is_selected {
            scene.fill(name_cell, palette.accent.with_alpha(0.16));
        }
        if let Some(lifetime) = axis.rect(track.life, strip) {
            scene.fill(lifetime, palette.faint);
        }
        match (track.id, contents.states) {
            (TrackId::Tasks(index), _) => {
                if let Some(reply) = contents.tasks {
                    TrackTasks { reply, track: index }.draw(scene, axis, strip, contents.filter.task.as_ref(), palette);
                }
            }
            (TrackId::Counter(_), _) => {
                let highest = track.counter.as_ref().map_or(1.0, |counter| counter.highest as f32);
                let colour = palette.muted.mixed(palette.background, 0.35);
                self.draw_levels(scene, contents, track.id, highest, strip, colour);
            }
            (_, Some(states)) => {
                if let Some((buckets, rect)) = states.visible(track.id, axis, strip) {
                    let fade = if is_faded { 0.65 } else { 0.0 };
                    draw_states(scene, buckets, rect, fade, palette);
                }
            }
            (_, None) => {
                let full_scale = contents.full_scale(track.id, track.threads.min(contents.max_cpus()));
                let colour = if is_faded { palette.muted.mixed(palette.background, 0.6) } else { palette.activity };
                self.draw_levels(scene, contents, track.id, full_scale, strip, colour);
            }
        }

        let title_colour = if track.pid_or_tid.is_none() || is_faded { palette.muted } else { palette.text };
        draw_name(scene, track, name_cell, title_colour, palette);
        if contents.cursor == Some(row) {
            scene.push(Shape::Outline(name_cell, palette.accent));
        }
    }

    fn draw_enqueue_lines(&self, scene: &mut Scene, contents: &Contents, palette: &Palette) {
        let Some(reply) = contents.tasks else { return };
        let middle_of = |row: usize| self.top_of(row) + TRACK_HEIGHT / 2.0;
        let y_of_thread = |thread: u32| contents.thread_rows.get(thread as usize).copied().flatten().map(middle_of);
        for row in self.visible_rows() {
            if let TrackId::Tasks(track) = self.tracks[row].id {
                TrackTasks { reply, track }.draw_enqueue_lines(
                    scene,
                    self.axis(),
                    middle_of(row),
                    y_of_thread,
                    palette,
                );
            }
        }
    }

    /// The ruler, and under it the level of all threads together.
    fn draw_header(&self, scene: &mut Scene, contents: &Contents, palette: &Palette) {
        let axis = self.axis();
        scene.fill(Rect::new(0.0, 0.0, self.area.width, HEADER_HEIGHT), palette.background);
        axis.draw(scene, HEADER_HEIGHT, palette);

        let full_scale = contents.full_scale(TrackId::All, contents.max_cpus());
        let strip = Strip { y: RULER_HEIGHT, height: HEADER_HEIGHT - RULER_HEIGHT - 2.0 };
        let colour = palette.accent.mixed(palette.background, 0.15);
        self.draw_levels(scene, contents, TrackId::All, full_scale, strip, colour);

        let middle = (RULER_HEIGHT + HEADER_HEIGHT) / 2.0;
        scene.text(12.0, middle, contents.header_title, palette.text);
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

    fn draw_levels(
        &self,
        scene: &mut Scene,
        contents: &Contents,
        track: TrackId,
        full_scale: f32,
        strip: Strip,
        colour: Colour,
    ) {
        let Some(levels) = contents.levels else { return };
        let Some((buckets, rect)) = levels.visible(track, self.axis(), strip) else { return };
        let heights = buckets.iter().map(|level| (level.value / full_scale).min(1.0)).collect();
        scene.push(Shape::Columns(rect, heights, colour));
    }
}

/// The track's title, and at the right of the cell its pid or tid, or the scale of a counter.
fn draw_name(scene: &mut Scene, track: &Track, cell: Rect, title_colour: Colour, palette: &Palette) {
    let note = match &track.counter {
        Some(counter) => format!("to {}", counter.unit.text(counter.highest)),
        None => track.pid_or_tid.map(|id| id.to_string()).unwrap_or_default(),
    };
    let x = 12.0 + f64::from(track.indent.min(MAX_INDENT)) * INDENT_WIDTH;
    let middle = cell.y + cell.height / 2.0 + 0.5;
    let max_chars = chars_in(cell.width - x - 14.0 - note.len() as f64 * CHAR_WIDTH);
    scene.text(x, middle, clip(&printable(&track.title), max_chars), title_colour);
    scene.text_ending_at(cell.width - 8.0, middle, note, palette.muted);
}

fn draw_mark(scene: &mut Scene, axis: &Axis, mark: &MarkSpan, height: f64, palette: &Palette) {
    let Some(rect) = axis.rect(mark.range, Strip { y: RULER_HEIGHT, height: height - RULER_HEIGHT }) else { return };
    let fill = match mark.kind.as_str() {
        mark_kind::MARK => palette.heat,
        mark_kind::PAUSED => palette.muted.with_alpha(0.2),
        _ if rect.width > 4.0 => palette.warning.with_alpha(0.25),
        _ => palette.warning.with_alpha(0.8),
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

    #[test]
    fn of_ten_thousand_tracks_only_those_on_screen_are_drawn_and_hit() {
        let view = TimeRange::between(0, 800);
        let track = |id| Track {
            id: TrackId::Thread(id),
            process: 0,
            indent: 0,
            title: format!("t{id}"),
            pid_or_tid: Some(id),
            detail: String::new(),
            life: view,
            threads: 1,
            counter: None,
        };
        let tracks: Vec<_> = (0..10_000).map(track).collect();
        let area =
            VisibleArea { width: 1000.0, height: HEADER_HEIGHT + 2.0 * TRACK_HEIGHT, scroll: 5000.0 * TRACK_HEIGHT };
        let timeline = Timeline { tracks: &tracks, view, area };
        let contents = Contents {
            levels: None,
            states: None,
            wake_ups: None,
            tasks: None,
            thread_rows: &[],
            marks: &[],
            filter: &SampleFilter::default(),
            cursor: None,
            header_title: "",
            cpus: Some(2),
        };
        let scene = timeline.draw(&contents, &LIGHT);
        assert_eq!(
            scene.texts().into_iter().filter(|text| text.starts_with('t')).collect::<Vec<_>>(),
            ["t5000", "t5001", "t5002"]
        );
        assert_eq!(timeline.hit(600.0, HEADER_HEIGHT + 20.0), Hit { row: Some(5001), time_ns: Some(400) });
        assert_eq!(timeline.hit(10.0, 10.0), Hit { row: None, time_ns: None });
    }
}
