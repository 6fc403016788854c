//! Judges whether a resource grows over a long test.

const GROWTH_ALLOWED: f64 = 1.15;
/// For counts that are too small for a ratio, such as those of file descriptors.
const SLACK: f64 = 4.0;

/// Prints the median of each fifth of the readings, and returns whether the last has not outgrown the second.
///
/// The first fifth is the warm-up.
pub fn is_steady(name: &str, readings: impl Iterator<Item = u64>, format: fn(u64) -> String) -> bool {
    let mut readings: Vec<_> = readings.collect();
    let fifth = readings.len().div_ceil(5);
    let mut medians = Vec::new();
    for part in readings.chunks_mut(fifth) {
        part.sort_unstable();
        medians.push(part[part.len() / 2]);
    }
    let is_steady = medians[medians.len() - 1] as f64 <= GROWTH_ALLOWED * medians[1] as f64 + SLACK;
    let cells: String = medians.iter().map(|&median| format!("{:>10}", format(median))).collect();
    println!("{name:<26}{cells}{}", if is_steady { "" } else { "  GROWS" });
    is_steady
}
