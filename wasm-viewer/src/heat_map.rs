//! A heat map of activity. Time runs down each column and then across, so a spike of a few milliseconds
//! shows in a run of minutes, and one that recurs forms a line.

use fathom_schemas::api::Level;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::units::duration;

use crate::axis::{Axis, RULER_HEIGHT, round_step};
use crate::palette::Palette;
use crate::scene::{Rect, Scene, VisibleArea};

pub const ROWS: usize = 50;
pub const HEIGHT: f64 = RULER_HEIGHT + 3.0 * ROWS as f64 + 2.0;
/// The width of the labels to the left of the map.
const LEFT: f64 = 76.0;
const SHADES: usize = 16;
const MIN_COLUMN_WIDTH: f64 = 3.0;
/// Roughly the fewest columns in a view. A column is a second, unless the view is too short for that to show a pattern,
/// or too long for it to fit.
const MIN_COLUMNS: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeatMap {
    /// Whole columns that cover the view.
    pub axis: Axis,
    column_ns: i64,
    cell_height: f64,
}

impl HeatMap {
    pub fn new(view: TimeRange, area: VisibleArea) -> HeatMap {
        let width = (area.width - LEFT).max(MIN_COLUMN_WIDTH);
        let narrowest_ns = view.length_ns() as f64 * MIN_COLUMN_WIDTH / width;
        let preferred_ns = (view.length_ns() / MIN_COLUMNS / 2).clamp(50_000, 1_000_000_000);
        let column_ns = round_step(narrowest_ns.max(preferred_ns as f64)) as i64;
        let view = TimeRange::between(
            view.start_ns / column_ns * column_ns,
            ((view.end_ns - 1) / column_ns + 1).saturating_mul(column_ns),
        );
        HeatMap {
            axis: Axis { view, left: LEFT, width },
            column_ns,
            cell_height: (area.height - RULER_HEIGHT - 2.0).max(1.0) / ROWS as f64,
        }
    }

    pub fn cells(&self) -> usize {
        (self.axis.view.length_ns() / self.column_ns) as usize * ROWS
    }

    fn cell_ns(&self) -> i64 {
        self.column_ns / ROWS as i64
    }

    /// The time of the cell at a point, or of the nearest one.
    pub fn cell_at(&self, x: f64, y: f64) -> TimeRange {
        let row = (((y - RULER_HEIGHT) / self.cell_height) as usize).min(ROWS - 1);
        let column = self.axis.time_at(x).min(self.axis.view.end_ns - 1) / self.column_ns;
        let start_ns = column * self.column_ns + row as i64 * self.cell_ns();
        TimeRange { start_ns, end_ns: start_ns + self.cell_ns() }
    }

    /// Draws the map. `levels` has a value for each cell. The cells in `range` get the accent colour.
    pub fn draw(&self, levels: &[Level], range: Option<TimeRange>, palette: &Palette) -> Scene {
        let mut scene = Scene::default();
        let height = self.cell_height * ROWS as f64;
        self.axis.draw(&mut scene, RULER_HEIGHT, palette);
        scene.fill(Rect::new(LEFT, RULER_HEIGHT, self.axis.width, height), palette.faint);
        scene.text_ending_at(LEFT - 8.0, RULER_HEIGHT + 6.0, "+0".to_owned(), palette.muted);
        let column_length = format!("+{}", duration(self.column_ns));
        scene.text_ending_at(LEFT - 8.0, RULER_HEIGHT + height - 6.0, column_length, palette.muted);

        // Cells of one shade are drawn together, as changing colour costs more than filling.
        let mut by_shade = vec![CellsOfShade::default(); SHADES + 1];
        let peak = levels.iter().map(|level| level.value).fold(f32::MIN_POSITIVE, f32::max);
        let cell_width = self.axis.width * ROWS as f64 / self.cells() as f64;
        let cell_ns = self.cell_ns();
        for (cell, level) in levels.iter().enumerate().take(self.cells()) {
            let x = LEFT + (cell / ROWS) as f64 * cell_width;
            let y = RULER_HEIGHT + (cell % ROWS) as f64 * self.cell_height;
            let rect = Rect::new(x, y, cell_width, self.cell_height);
            let shade = ((level.value / peak * SHADES as f32).ceil() as usize).min(SHADES);
            let start_ns = self.axis.view.start_ns + cell as i64 * cell_ns;
            if range.is_some_and(|range| range.contains(start_ns)) {
                by_shade[shade].in_range.push(rect);
            } else if shade > 0 {
                by_shade[shade].outside.push(rect);
            }
        }
        for (shade, cells) in by_shade.into_iter().enumerate() {
            let strength = shade as f32 / SHADES as f32;
            // What a range leaves out fades, as it does on the tracks.
            let heat = palette.faint.mixed(palette.heat, if range.is_some() { 0.35 * strength } else { strength });
            let accent = palette.faint.mixed(palette.accent, 0.25 + 0.75 * strength);
            for rect in cells.outside {
                scene.fill(rect, heat);
            }
            for rect in cells.in_range {
                scene.fill(rect, accent);
            }
        }
        scene
    }
}

#[derive(Clone, Default)]
struct CellsOfShade {
    in_range: Vec<Rect>,
    outside: Vec<Rect>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_minutes_gets_a_column_a_second_and_cells_of_20_ms() {
        let map = HeatMap::new(
            TimeRange::between(0, 99_500_000_000),
            VisibleArea { width: LEFT + 1000.0, height: HEIGHT, scroll: 0.0 },
        );
        assert_eq!(map.cells(), 100 * ROWS);
        assert_eq!(map.cell_at(LEFT + 425.0, RULER_HEIGHT + 31.0), TimeRange::between(42_200_000_000, 42_220_000_000));
        assert_eq!(map.cell_at(1e6, 1e6).end_ns, 100_000_000_000);
    }
}
