//! Turns other tools' units and fractions into the whole numbers that a run stores.

use fathom_schemas::events::PARTS;

use crate::limits::MAX_SUM;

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

/// A fixed-point number with nine decimals. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Decimal {
    billionths: i128,
}

impl Decimal {
    pub const MIN: Decimal = Decimal { billionths: i128::MIN };
    pub const ZERO: Decimal = Decimal { billionths: 0 };
    pub const ONE: Decimal = Decimal { billionths: 1_000_000_000 };

    pub fn from_integer(value: i64) -> Decimal {
        Decimal::ONE.times(value)
    }

    pub fn from_float(value: f64) -> Decimal {
        let whole = (value.trunc() as i128).saturating_mul(Decimal::ONE.billionths);
        let fraction = (value.fract() * 1e9).round() as i128;
        Decimal { billionths: whole.saturating_add(fraction) }
    }

    pub fn plus(self, other: Decimal) -> Decimal {
        Decimal { billionths: self.billionths.saturating_add(other.billionths) }
    }

    pub fn minus(self, other: Decimal) -> Decimal {
        Decimal { billionths: self.billionths.saturating_sub(other.billionths) }
    }

    pub fn times(self, factor: i64) -> Decimal {
        Decimal { billionths: self.billionths.saturating_mul(factor.into()) }
    }
}

/// The unit in which an event's weights are stored: the file's own, or a part such as "thousandths of a count".
pub struct StoredUnit {
    pub name: String,
    /// Its size, in billionths of the file's unit.
    billionths: i128,
}

impl StoredUnit {
    /// The file's own unit, in which fractions are rounded.
    pub fn whole(name: &str) -> StoredUnit {
        StoredUnit { name: name.to_owned(), billionths: Decimal::ONE.billionths }
    }

    /// The largest unit of which all `weights` are whole numbers, unless their sum would then pass the limit.
    pub fn fitting(weights: impl Iterator<Item = Decimal> + Clone, file_unit: &str) -> StoredUnit {
        let magnitudes = weights.map(|weight| weight.billionths.saturating_abs());
        let sum = magnitudes.clone().fold(0, i128::saturating_add);
        let mut unit = StoredUnit::whole(file_unit);
        // Each part is a thousandth of the one before.
        for (part_name, parts_in_whole) in PARTS {
            let is_exact = magnitudes.clone().all(|magnitude| magnitude % unit.billionths == 0);
            let next_would_overflow = sum / unit.billionths > (MAX_SUM / 1000).into();
            if is_exact || next_would_overflow {
                break;
            }
            let name = format!("{part_name} of a {}", file_unit.trim_end_matches('s'));
            unit = StoredUnit { name, billionths: (1e9 / parts_in_whole) as i128 };
        }
        unit
    }

    /// The nearest whole number of this unit.
    pub fn count(&self, value: Decimal) -> i64 {
        let half = value.billionths.signum() * (self.billionths / 2);
        let count = value.billionths.saturating_add(half) / self.billionths;
        count.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}
