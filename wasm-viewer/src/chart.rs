//! A line chart of values over time, for the answer to a query.

use std::cmp::Reverse;

use fathom_calls::CompactSort;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::table::{Table, Value};

use crate::axis::{Axis, RULER_HEIGHT, round_step};
use crate::palette::{Colour, Palette};
use crate::scene::{Rect, Scene, Shape, VisibleArea};

/// The width of the labels to the left of the plot.
const LEFT: f64 = 76.0;
const MARGIN: f64 = 14.0;
/// The most points that get a dot. More would hide the line.
const MAX_DOTS: usize = 200;

/// The lines' colours, which stand out on a light background and on a dark one. There are no more lines than these.
const COLOURS: [u32; 8] = [0x3b86d8, 0xd9731a, 0x2f9e63, 0xd9534f, 0x9670d6, 0x1f9ca8, 0xa08c14, 0xcf5fa5];

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub colour: Colour,
    /// Nanoseconds and values, in time order.
    pub points: Vec<(i64, f64)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chart {
    /// What is drawn, such as `cpu_s by thread`.
    pub subject: String,
    /// The largest first.
    pub series: Vec<Series>,
    /// How many smaller series there are.
    pub left_out: usize,
}

/// The rows of one line, and the values of the columns that tell it from the others.
struct Group<'a> {
    key: String,
    rows: Vec<&'a [Value]>,
}

fn group_rows<'a>(table: &'a Table, key_columns: &[usize]) -> Vec<Group<'a>> {
    let key_text = |value: &Value| if *value == Value::Null { "null".to_owned() } else { value.text() };
    let key_of = |row: &[Value]| Vec::from_iter(key_columns.iter().map(|&column| key_text(&row[column]))).join(", ");
    let mut keyed: Vec<_> = table.rows.iter().map(|row| (key_of(row), row.as_slice())).collect();
    keyed.compact_sort_by(|a, b| a.0.cmp(&b.0));
    let group =
        |rows: &[(String, &'a [Value])]| Group { key: rows[0].0.clone(), rows: rows.iter().map(|row| row.1).collect() };
    keyed.chunk_by(|a, b| a.0 == b.0).map(group).collect()
}

fn repeats_a_time(points: &[(i64, f64)]) -> bool {
    points.windows(2).any(|pair| pair[0].0 == pair[1].0)
}

/// A line for each value column and each combination of the key columns.
fn all_series(table: &Table, time: usize, keys: &[usize], values: &[usize]) -> Vec<Series> {
    let unit_ns = [("_s", 1e9), ("_ms", 1e6), ("_us", 1e3)]
        .into_iter()
        .find(|(end, _)| table.columns[time].ends_with(end))
        .map_or(1.0, |(_, ns)| ns);
    let finite = |cell: &Value| cell.number().filter(|number| number.is_finite());
    let mut all = Vec::new();
    for Group { key, rows } in group_rows(table, keys) {
        for &value in values {
            let point = |row: &&[Value]| {
                let time_ns = (finite(&row[time])? * unit_ns).clamp(-1e18, 1e18) as i64;
                Some((time_ns, finite(&row[value])?))
            };
            let mut points: Vec<_> = rows.iter().filter_map(point).collect();
            points.compact_sort_by_key(|(time_ns, _)| *time_ns);
            let name = match (keys, values) {
                ([], _) => table.columns[value].clone(),
                (_, [_]) => key.clone(),
                _ => format!("{} of {key}", table.columns[value]),
            };
            all.push(Series { name, colour: Colour { rgb: COLOURS[0], alpha: 1.0 }, points });
        }
    }
    all
}

fn value_label(value: f64) -> String {
    let (size, unit) = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(size, _)| value.abs() >= *size)
        .unwrap_or((1.0, ""));
    format!("{}{unit}", format!("{:.4}", value / size).trim_end_matches('0').trim_end_matches('.'))
}

impl Chart {
    /// Reads a table's times and values. The time is in nanoseconds, unless its name ends in `_s`, `_ms` or `_us`.
    ///
    /// Columns of text split the rows into series. If a series then has two values at one time, so do all other columns
    /// but the last value.
    pub fn of(table: &Table) -> Option<Chart> {
        let (time, last_value) = table.chart_columns()?;
        let others = || (0..table.columns.len()).filter(|&column| column != time);
        let mut keys = Vec::from_iter(others().filter(|&column| !table.is_numeric(column)));
        let mut values = Vec::from_iter(others().filter(|&column| column == last_value || table.is_measure(column)));
        let mut series = all_series(table, time, &keys, &values);
        if series.iter().any(|series| repeats_a_time(&series.points)) {
            keys = others().filter(|&column| column != last_value).collect();
            values = vec![last_value];
            series = all_series(table, time, &keys, &values);
        }

        // Numbers that are not negative have the order of their bits.
        let size = |series: &Series| series.points.iter().map(|(_, value)| value.abs()).sum::<f64>().to_bits();
        series.compact_sort_by_key(|series| Reverse(size(series)));
        let left_out = series.len().saturating_sub(COLOURS.len());
        series.truncate(COLOURS.len());
        for (series, rgb) in series.iter_mut().zip(COLOURS) {
            series.colour.rgb = rgb;
        }
        let names = |columns: &[usize]| Vec::from_iter(columns.iter().map(|&at| table.columns[at].as_str())).join(", ");
        let subject = if keys.is_empty() { names(&values) } else { format!("{} by {}", names(&values), names(&keys)) };
        Some(Chart { subject, series, left_out })
    }

    fn points(&self) -> impl Iterator<Item = (i64, f64)> {
        self.series.iter().flat_map(|series| series.points.iter().copied())
    }

    fn axis(&self, area: VisibleArea) -> Option<Axis> {
        let times = || self.points().map(|(time_ns, _)| time_ns);
        Some(Axis {
            view: TimeRange::between(times().min()?, times().max()? + 1),
            left: LEFT,
            width: (area.width - LEFT - MARGIN).max(1.0),
        })
    }

    /// The time of the point that is nearest to `x`, with the name and value of each series that has a point then.
    pub fn nearest(&self, area: VisibleArea, x: f64) -> Option<(i64, Vec<(&str, f64)>)> {
        let pointer_ns = self.axis(area)?.time_at(x);
        let (time_ns, _) = self.points().min_by_key(|(point_ns, _)| point_ns.abs_diff(pointer_ns))?;
        let mut values = Vec::new();
        for Series { name, points, .. } in &self.series {
            if let Some(&(_, value)) = points.iter().find(|(point_ns, _)| *point_ns == time_ns) {
                values.push((name.as_str(), value));
            }
        }
        Some((time_ns, values))
    }

    pub fn draw(&self, area: VisibleArea, palette: &Palette) -> Scene {
        let mut scene = Scene::default();
        let Some(axis) = self.axis(area) else { return scene };
        let (least, most) =
            self.points().fold((0f64, 0f64), |(least, most), (_, value)| (least.min(value), most.max(value)));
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
        for series in &self.series {
            let points: Vec<_> = series.points.iter().map(|&(time_ns, value)| (axis.x(time_ns), y(value))).collect();
            // No line can go through several values at one time.
            let has_line = !repeats_a_time(&series.points);
            if points.len() <= MAX_DOTS || !has_line {
                for &(x, y) in &points {
                    scene.fill(Rect::new(x - 2.0, y - 2.0, 4.0, 4.0), series.colour);
                }
            }
            if has_line {
                scene.push(Shape::Line(points, series.colour));
            }
        }
        scene
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::row;

    use super::*;
    use crate::palette::LIGHT;

    #[test]
    fn each_series_has_a_line_of_its_own() {
        let lines = |columns: &[&str], rows: &[Vec<Value>]| {
            let chart = Chart::of(&Table::new(columns, rows.to_vec())).unwrap();
            let lines = chart.series.iter().map(|series| format!(" {}:{}", series.name, series.points.len()));
            chart.subject.clone() + &String::from_iter(lines)
        };
        let by_name = [row![1, "a", 1], row![1, "b", 5], row![2, "a", 1], row![3, "a", f64::NAN]];
        assert_eq!(lines(&["time_s", "thread", "busy"], &by_name), "busy by thread b:1 a:2");
        assert_eq!(lines(&["time_s", "core", "busy"], &[row![1, 0, 3], row![1, 1, 2]]), "busy by core 0:1 1:1");
        assert_eq!(lines(&["time_s", "read", "sent"], &[row![1, 9, 3], row![2, 1, 2]]), "read, sent read:2 sent:2");
    }

    #[test]
    fn a_table_becomes_points_in_time_order_under_round_values() {
        let chart = Chart::of(&Table::new(
            &["time_ms", "cpu", "thread_id"],
            [row![2, 4100, 9], row![1, 0.5, 9], row![3, None::<i64>, 9]],
        ))
        .unwrap();
        assert_eq!(
            (chart.subject.as_str(), &chart.series[0].points[..]),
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
