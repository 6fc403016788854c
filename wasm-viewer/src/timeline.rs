//! The timeline: a ruler and the whole run's CPU use, fixed above rows of tracks that scroll.

use std::ops::Range;

use fathom_schemas::api::{Bulk, Lane, Level, MarkSpan, Span};
use fathom_schemas::filter::{SampleFilter, TimeRange};
use fathom_schemas::stored::mark_kind;
use fathom_schemas::text::{clip, printable};
use fathom_schemas::units::Unit;

use crate::axis::{Axis, RULER_HEIGHT};
use crate::palette::{Colour, Palette};
use crate::scene::{CHAR_WIDTH, Frame, Rect, Scene, Shape, chars_in};
use crate::states::{Overlay, States};
use crate::tracks::Track;

pub const TRACK_HEIGHT: f64 = 16.0;
pub const HEADER_HEIGHT: f64 = RULER_HEIGHT + 28.0;
const INDENT_WIDTH: f64 = 9.0;
const MAX_INDENT: u32 = 8;

/// The levels of some lanes, as the server sent them.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub lanes: Vec<Lane>,
    pub levels: Bulk<Level>,
}

impl Activity {
    pub fn of(&self, lane: Lane) -> Option<&[Level]> {
        self.levels
            .rows
            .chunks((self.levels.rows.len() / self.lanes.len().max(1)).max(1))
            .nth(self.lanes.iter().position(|found| *found == lane)?)
    }

    /// The lane's level at a moment.
    pub fn at(&self, lane: Lane, time_ns: i64) -> Option<f32> {
        let (levels, span) = (self.of(lane)?, self.levels.header.span);
        let bucket = (time_ns - span.start_ns) as f64 / span.length_ns() as f64 * levels.len() as f64;
        levels.get(bucket as usize).filter(|_| span.contains(time_ns)).map(|level| level.value)
    }
}

pub struct Timeline<'a> {
    pub tracks: &'a [Track],
    pub view: TimeRange,
    pub frame: Frame,
}

pub struct Contents<'a> {
    pub activity: Option<&'a Activity>,
    /// In a threading run, tracks show these in place of their activity.
    pub states: Option<&'a States>,
    pub overlay: Option<Overlay<'a>>,
    pub tasks: Option<&'a Bulk<Span>>,
    /// By thread, the row of its track.
    pub thread_rows: &'a [Option<usize>],
    pub marks: &'a [MarkSpan],
    /// Its range is the one being dragged, while there is one.
    pub filter: &'a SampleFilter,
    pub cursor: Option<usize>,
    pub total_title: &'a str,
    /// None where they are unknown, or do not bound the event.
    pub cpus: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// None in the header.
    pub track: Option<usize>,
    /// None over the names.
    pub time_ns: Option<i64>,
}

pub fn content_height(tracks: usize) -> f64 {
    HEADER_HEIGHT + tracks as f64 * TRACK_HEIGHT + 2.0
}

pub fn is_chosen(track: &Track, filter: &SampleFilter) -> bool {
    filter.processes.contains(&track.process) || matches!(track.lane, Lane::Thread(id) if filter.threads.contains(&id))
}

impl Timeline<'_> {
    pub fn axis(&self) -> Axis {
        let left = (self.frame.width * 0.2).clamp(160.0, 380.0).round();
        Axis { view: self.view, left, width: (self.frame.width - left).max(1.0) }
    }

    /// The rows that are on screen.
    pub fn visible(&self) -> Range<usize> {
        let row_at = |y: f64| (((y + self.frame.scroll) / TRACK_HEIGHT) as usize).min(self.tracks.len());
        row_at(0.0)..row_at(self.frame.height - HEADER_HEIGHT + TRACK_HEIGHT)
    }

    pub fn hit(&self, x: f64, y: f64) -> Hit {
        let row = ((y - HEADER_HEIGHT + self.frame.scroll) / TRACK_HEIGHT) as usize;
        Hit {
            track: (y >= HEADER_HEIGHT && row < self.tracks.len()).then_some(row),
            time_ns: (x >= self.axis().left).then(|| self.axis().time_at(x)),
        }
    }

    pub fn draw(&self, contents: &Contents, palette: &Palette) -> Scene {
        let (mut scene, axis, Frame { width, height, scroll }) = (Scene::default(), self.axis(), self.frame);
        let is_filtered = !contents.filter.processes.is_empty() || !contents.filter.threads.is_empty();
        for row in self.visible() {
            let (track, y) = (&self.tracks[row], HEADER_HEIGHT + row as f64 * TRACK_HEIGHT - scroll);
            let is_chosen = is_chosen(track, contents.filter);
            if is_chosen {
                scene.fill(Rect::new(0.0, y, axis.left, TRACK_HEIGHT), palette.accent.with_alpha(0.16));
            }
            scene.0.extend(
                axis.band(track.life, y + 1.0, TRACK_HEIGHT - 2.0).map(|life| Shape::Fill(life, palette.faint)),
            );
            let colour =
                if is_filtered && !is_chosen { palette.muted.mixed(palette.background, 0.6) } else { palette.activity };
            let place = (y + 1.0, TRACK_HEIGHT - 2.0);
            match (track.lane, contents.states) {
                (Lane::Tasks(row), _) => contents.tasks.iter().for_each(|spans| {
                    crate::tasks::draw(&mut scene, spans, (row, axis), place, contents.filter.task.as_ref(), palette)
                }),
                (Lane::Counter(_), _) => {
                    let highest = track.counter.as_ref().map_or(1.0, |counter| counter.highest as f32);
                    self.draw_columns(
                        &mut scene,
                        contents,
                        track.lane,
                        highest,
                        place,
                        palette.muted.mixed(palette.background, 0.35),
                    );
                }
                (_, Some(states)) => {
                    states.draw(&mut scene, axis, track.lane, place, is_filtered && !is_chosen, palette)
                }
                (_, None) => {
                    _ = self.draw_levels(
                        &mut scene,
                        contents,
                        track.lane,
                        track.threads.min(contents.cpus.unwrap_or(u32::MAX)),
                        place,
                        colour,
                    )
                }
            }

            let (x, number, middle) = (
                12.0 + f64::from(track.indent.min(MAX_INDENT)) * INDENT_WIDTH,
                match &track.counter {
                    Some(counter) => format!("to {}", counter.unit.text(counter.highest)),
                    None => track.number.map(|number| number.to_string()).unwrap_or_default(),
                },
                y + TRACK_HEIGHT / 2.0 + 0.5,
            );
            let room = chars_in(axis.left - x - 14.0 - number.len() as f64 * CHAR_WIDTH);
            scene.text(
                x,
                middle,
                clip(&printable(&track.title), room),
                if track.number.is_none() || (is_filtered && !is_chosen) { palette.muted } else { palette.text },
            );
            scene.text_ending_at(axis.left - 8.0, middle, number, palette.muted);
            scene.0.extend(
                (contents.cursor == Some(row))
                    .then(|| Shape::Outline(Rect::new(0.0, y, axis.left, TRACK_HEIGHT), palette.accent)),
            );
        }

        let middle_of = |row: usize| HEADER_HEIGHT + (row as f64 + 0.5) * TRACK_HEIGHT - scroll;
        for (row, spans) in self.visible().filter_map(|row| Some((row, contents.tasks?))) {
            if let Lane::Tasks(lane) = self.tracks[row].lane {
                let y_of = |thread: u32| contents.thread_rows.get(thread as usize).copied().flatten().map(middle_of);
                crate::tasks::draw_origins(&mut scene, spans, (lane, axis, middle_of(row)), y_of, palette);
            }
        }
        contents.overlay.iter().for_each(|overlay| overlay.draw(&mut scene, axis, HEADER_HEIGHT - scroll, palette));
        scene.fill(Rect::new(0.0, 0.0, width, HEADER_HEIGHT), palette.background);
        axis.draw(&mut scene, HEADER_HEIGHT, palette);
        let peak = self.draw_levels(
            &mut scene,
            contents,
            Lane::All,
            1,
            (RULER_HEIGHT, HEADER_HEIGHT - RULER_HEIGHT - 2.0),
            palette.accent.mixed(palette.background, 0.15),
        );
        let middle = (RULER_HEIGHT + HEADER_HEIGHT) / 2.0;
        scene.text(12.0, middle, contents.total_title, palette.text);
        if contents.activity.is_some_and(|activity| activity.levels.header.unit == Unit::Time) {
            scene.text_ending_at(
                axis.left - 8.0,
                middle,
                contents
                    .cpus
                    .map_or(format!("0 to {peak:.0} threads"), |cpus| format!("0 to {peak:.0} of {cpus} CPUs")),
                palette.muted,
            );
        }
        scene.fill(Rect::new(0.0, HEADER_HEIGHT - 2.0, width, 1.0), palette.line);
        scene.fill(Rect::new(axis.left - 1.0, 0.0, 1.0, height), palette.line);
        contents.marks.iter().for_each(|mark| draw_mark(&mut scene, &axis, mark, height, palette));
        contents.filter.range.iter().for_each(|&range| draw_range(&mut scene, &axis, range, height, palette));
        scene
    }

    /// The full height is `cpus`, or the peak where that is higher or the event is not time. Returns that.
    fn draw_levels(
        &self,
        scene: &mut Scene,
        contents: &Contents,
        lane: Lane,
        cpus: u32,
        (y, height): (f64, f64),
        colour: Colour,
    ) -> f32 {
        let Some((activity, levels)) = contents.activity.and_then(|activity| Some((activity, activity.of(lane)?)))
        else {
            return 1.0;
        };
        let peak = levels.iter().map(|level| level.value).fold(f32::MIN_POSITIVE, f32::max);
        let full = match lane {
            _ if activity.levels.header.unit != Unit::Time => {
                activity.of(Lane::All).into_iter().flatten().map(|level| level.value).fold(peak, f32::max)
            }
            Lane::All => peak.round().clamp(1.0, contents.cpus.unwrap_or(u32::MAX).max(1) as f32),
            _ => peak.round().clamp(1.0, cpus.max(1) as f32),
        };
        self.draw_columns(scene, contents, lane, full, (y, height), colour);
        full
    }

    /// Draws a lane where its own span falls in the view, so that panning need not wait for the server.
    fn draw_columns(
        &self,
        scene: &mut Scene,
        contents: &Contents,
        lane: Lane,
        full: f32,
        (y, height): (f64, f64),
        colour: Colour,
    ) {
        let Some((activity, levels)) = contents.activity.and_then(|activity| Some((activity, activity.of(lane)?)))
        else {
            return;
        };
        let (axis, span) = (self.axis(), activity.levels.header.span);
        let (left, step) = (axis.x(span.start_ns), (axis.x(span.end_ns) - axis.x(span.start_ns)) / levels.len() as f64);
        let bucket_at = |x: f64| (((x - left) / step).round().max(0.0) as usize).min(levels.len());
        let (first, last) = (bucket_at(axis.left), bucket_at(axis.left + axis.width));
        let shares = levels[first..last].iter().map(|level| (level.value / full).min(1.0)).collect();
        let rect = Rect::new(left + first as f64 * step, y, (last - first) as f64 * step, height);
        scene.0.extend(rect.clipped(axis.left, self.frame.width).map(|rect| Shape::Columns(rect, shares, colour)));
    }
}

fn draw_mark(scene: &mut Scene, axis: &Axis, mark: &MarkSpan, height: f64, palette: &Palette) {
    let Some(band) = axis.band(mark.range, RULER_HEIGHT, height - RULER_HEIGHT) else { return };
    let (colour, alpha, room) = match mark.kind.as_str() {
        mark_kind::MARK => (palette.heat, 1.0, 24),
        mark_kind::PAUSED => (palette.muted, 0.2, chars_in(band.width - 8.0)),
        _ => (palette.warning, if band.width > 4.0 { 0.25 } else { 0.8 }, chars_in(band.width - 8.0)),
    };
    scene.fill(band, colour.with_alpha(alpha));
    if room >= 4 {
        let name = clip(&printable(&mark.name), room).into_owned();
        scene.fill(
            Rect::new(band.x + 1.0, RULER_HEIGHT, name.chars().count() as f64 * CHAR_WIDTH + 7.0, 13.0),
            palette.background.with_alpha(0.85),
        );
        scene.text(band.x + 4.0, RULER_HEIGHT + 7.0, name, colour);
    }
}

/// What is outside the range is washed out.
fn draw_range(scene: &mut Scene, axis: &Axis, range: TimeRange, height: f64, palette: &Palette) {
    let (start, end, right) = (axis.x(range.start_ns), axis.x(range.end_ns), axis.left + axis.width);
    let plot = Rect::new(axis.left, RULER_HEIGHT, axis.width, height - RULER_HEIGHT);
    let outside = [plot.clipped(axis.left, start), plot.clipped(end, right)];
    scene.0.extend(outside.into_iter().flatten().map(|rect| Shape::Fill(rect, palette.background.with_alpha(0.62))));
    scene.0.extend(axis.band(range, 0.0, RULER_HEIGHT).map(|rect| Shape::Fill(rect, palette.accent.with_alpha(0.16))));
    let edges = [start, end - 1.0].map(|x| Rect::new(x, 0.0, 1.0, height).clipped(axis.left, right));
    scene.0.extend(edges.into_iter().flatten().map(|rect| Shape::Fill(rect, palette.accent)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::palette::LIGHT;

    #[test]
    fn of_ten_thousand_tracks_only_those_on_screen_are_drawn_and_hit() {
        let view = TimeRange::between(0, 800);
        let track = |id| Track {
            lane: Lane::Thread(id),
            process: 0,
            indent: 0,
            title: format!("t{id}"),
            number: Some(id),
            detail: String::new(),
            life: view,
            threads: 1,
            counter: None,
        };
        let tracks: Vec<_> = (0..10_000).map(track).collect();
        let frame = Frame { width: 1000.0, height: HEADER_HEIGHT + 2.0 * TRACK_HEIGHT, scroll: 5000.0 * TRACK_HEIGHT };
        let timeline = Timeline { tracks: &tracks, view, frame };
        let contents = Contents {
            activity: None,
            states: None,
            overlay: None,
            tasks: None,
            thread_rows: &[],
            marks: &[],
            filter: &SampleFilter::default(),
            cursor: None,
            total_title: "",
            cpus: Some(2),
        };
        let scene = timeline.draw(&contents, &LIGHT);
        assert_eq!(
            scene.texts().into_iter().filter(|text| text.starts_with('t')).collect::<Vec<_>>(),
            ["t5000", "t5001", "t5002"]
        );
        assert_eq!(timeline.hit(600.0, HEADER_HEIGHT + 20.0), Hit { track: Some(5001), time_ns: Some(400) });
        assert_eq!(timeline.hit(10.0, 10.0), Hit { track: None, time_ns: None });
    }
}
