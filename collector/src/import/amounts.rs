//! Other tools' units and fractions, as the whole numbers that a run stores.

use fathom_schemas::events::PARTS;

/// Sums and differences of weights and of times then fit 64 bits.
pub const MAX_SUM: u64 = 1 << 61;

/// The nanoseconds in one of `unit`, if it is one of time.
pub fn nanoseconds_in(unit: &str) -> Option<i64> {
    match unit.strip_suffix('s').unwrap_or(unit) {
        "nanosecond" | "n" => Some(1),
        "microsecond" | "u" | "µ" => Some(1_000),
        "millisecond" | "m" => Some(1_000_000),
        "second" => Some(1_000_000_000),
        _ => None,
    }
}

/// Counts that may have fractions, in billionths, as whole numbers of the largest unit that holds them all.
/// Returns that unit's size in billionths, and its name.
pub fn unit_for(counts: impl Iterator<Item = i128> + Clone, whole: &str) -> (i128, String) {
    let size: i128 = counts.clone().map(i128::abs).fold(0, i128::saturating_add);
    let parts =
        PARTS.map(|(part, count)| ((1e9 / count) as i128, format!("{part} of a {}", whole.trim_end_matches('s'))));
    let is_enough =
        |(unit, _): &(i128, _)| size / unit > (MAX_SUM / 1000).into() || counts.clone().all(|count| count % unit == 0);
    // Every count is a whole number of the last.
    std::iter::once((1_000_000_000, whole.to_owned())).chain(parts).find(is_enough).unwrap_or_default()
}

pub fn billionths(count: f64) -> i128 {
    (count.trunc() as i128).saturating_mul(1_000_000_000).saturating_add((count.fract() * 1e9).round() as i128)
}

pub fn in_units(billionths: i128, unit: i128) -> i64 {
    (billionths.saturating_add(billionths.signum() * (unit / 2)) / unit).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
