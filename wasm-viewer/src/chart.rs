//! A line chart of values over time, for the answer to a query.

use fathom_calls::CompactSort;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::table::{Table, Value};

use crate::axis::{Axis, RULER_HEIGHT, round_step};
use crate::palette::Palette;
use crate::scene::{Rect, Scene, Shape, VisibleArea};

/// The width of the labels to the left of the plot.
const LEFT: f64 = 76.0;
const MARGIN: f64 = 14.0;
/// The most points that get a dot. More would hide the line.
const MAX_DOTS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chart {
    /// Nanoseconds and values, in time order.
    pub points: Vec<(i64, f64)>,
    pub value_name: String,
}

fn value_label(value: f64) -> String {
    let (size, unit) = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(size, _)| value.abs() >= *size)
        .unwrap_or((1.0, ""));
    format!("{}{unit}", format!("{:.4}", value / size).trim_end_matches('0').trim_end_matches('.'))
}

impl Chart {
    /// Reads a table's time and value columns. The time is in nanoseconds, unless its name ends in `_s`, `_ms` or
    /// `_us`.
    pub fn of(table: &Table) -> Option<Chart> {
        let (time, value) = table.chart_columns()?;
        let unit_ns = [("_s", 1e9), ("_ms", 1e6), ("_us", 1e3)]
            .into_iter()
            .find(|(end, _)| table.columns[time].ends_with(end))
            .map_or(1.0, |(_, ns)| ns);
        let point = |row: &Vec<Value>| {
            let time_ns = (row[time].number()? * unit_ns).clamp(-1e18, 1e18) as i64;
            Some((time_ns, row[value].number()?))
        };
        let mut points: Vec<_> = table.rows.iter().filter_map(point).collect();
        points.compact_sort_by_key(|(time_ns, _)| *time_ns);
        Some(Chart { points, value_name: table.columns[value].clone() })
    }

    fn axis(&self, area: VisibleArea) -> Option<Axis> {
        let &(first_ns, _) = self.points.first()?;
        let &(last_ns, _) = self.points.last()?;
        Some(Axis {
            view: TimeRange::between(first_ns, last_ns + 1),
            left: LEFT,
            width: (area.width - LEFT - MARGIN).max(1.0),
        })
    }

    pub fn nearest(&self, area: VisibleArea, x: f64) -> Option<(i64, f64)> {
        let time_ns = self.axis(area)?.time_at(x);
        self.points.iter().copied().min_by_key(|(point_ns, _)| point_ns.abs_diff(time_ns))
    }

    pub fn draw(&self, area: VisibleArea, palette: &Palette) -> Scene {
        let mut scene = Scene::default();
        let Some(axis) = self.axis(area) else { return scene };
        let (least, most) =
            self.points.iter().fold((0f64, 0f64), |(least, most), (_, value)| (least.min(*value), most.max(*value)));
        let step = round_step(if most > least { (most - least) / 5.0 } else { 1.0 });
        // The lowest and highest grid lines, in steps.
        let low = (least / step).floor();
        let high = (most / step).ceil().max(low + 1.0);
        let bottom = area.height - MARGIN;
        let y = |value: f64| bottom - (value / step - low) / (high - low) * (bottom - RULER_HEIGHT - MARGIN);
        axis.draw(&mut scene, bottom, palette);
        for value in (low as i64..=high as i64).take(12).map(|tick| tick as f64 * step) {
            scene.fill(Rect::new(LEFT, y(value), axis.width, 1.0), palette.line);
            scene.text_ending_at(LEFT - 8.0, y(value), value_label(value), palette.muted);
        }
        let points: Vec<_> = self.points.iter().map(|&(time_ns, value)| (axis.x(time_ns), y(value))).collect();
        if points.len() <= MAX_DOTS {
            for &(x, y) in &points {
                scene.fill(Rect::new(x - 2.0, y - 2.0, 4.0, 4.0), palette.accent);
            }
        }
        scene.push(Shape::Line(points, palette.accent));
        scene
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::row;

    use super::*;
    use crate::palette::LIGHT;

    #[test]
    fn a_table_becomes_points_in_time_order_under_round_values() {
        let chart = Chart::of(&Table::new(
            &["time_ms", "cpu", "thread_id"],
            [row![2, 4100, 9], row![1, 0.5, 9], row![3, None::<i64>, 9]],
        ))
        .unwrap();
        assert_eq!(
            (chart.value_name.as_str(), &chart.points[..]),
            ("cpu", &[(1_000_000, 0.5), (2_000_000, 4100.0)][..])
        );
        assert!(
            chart
                .draw(VisibleArea { width: 300.0, height: 200.0, scroll: 0.0 }, &LIGHT)
                .texts()
                .ends_with(&["0", "1k", "2k", "3k", "4k", "5k"])
        );
    }
}
