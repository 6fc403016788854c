//! Numbers as people read and type them.

pub const SECOND_NS: i64 = 1_000_000_000;
/// How many `Unit::Millionths` make a whole. Weights are whole numbers, so fractions are counted in these.
pub const MILLIONTHS: f64 = 1e6;

crate::named::named_enums! {
    /// What a number is of, which decides how it is written.
    Unit {
        Count = "count" "",
        Time = "nanoseconds" "",
        Bytes = "bytes" "",
        Share = "share" "",
        Ratio = "ratio" "",
        Rate = "bytes/s" "",
        Cpus = "CPUs" "",
        Millionths = "millionths" "",
    }
}

impl Unit {
    pub fn text(self, value: f64) -> String {
        match self {
            Unit::Time if value != 0.0 && value.abs() < 1e7 => duration(three_significant_digits(value) as i64),
            Unit::Count | Unit::Time | Unit::Bytes | Unit::Millionths => weight(value.round() as i64, self),
            Unit::Share => percent(value),
            Unit::Ratio | Unit::Cpus => format!("{value:.2}"),
            Unit::Rate => format!("{}/s", bytes(value as u64)),
        }
    }
}

fn three_significant_digits(value: f64) -> f64 {
    let step = 10f64.powi(value.abs().log10() as i32 - 2);
    (value / step).round() * step
}

/// Seconds with three decimals, as VTune prints them.
pub fn seconds(ns: i64) -> String {
    format!("{:.3}s", ns as f64 / 1e9)
}

/// A duration in the unit that suits it, without trailing zeros.
pub fn duration(ns: i64) -> String {
    let (size, unit) = match ns.unsigned_abs() {
        0 => (1.0, "s"),
        1..1_000 => (1.0, "ns"),
        1_000..1_000_000 => (1e3, "µs"),
        1_000_000..1_000_000_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let digits = format!("{:.3}", ns as f64 / size);
    format!("{} {unit}", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// A number with commas between its thousands.
pub fn count(value: i64) -> String {
    let digits = value.unsigned_abs().to_string();
    let mut grouped = String::from(if value < 0 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// A number with its noun, such as `1 wait` or `2 waits`.
pub fn counted(value: i64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// Writes a sum of an event's weights in its unit.
pub fn weight(value: i64, unit: Unit) -> String {
    match unit {
        Unit::Time => seconds(value),
        Unit::Bytes => format!("{}{}", if value < 0 { "-" } else { "" }, bytes(value.unsigned_abs())),
        Unit::Millionths => (value as f64 / MILLIONTHS).to_string(),
        _ => count(value),
    }
}

pub fn bytes(value: u64) -> String {
    match value {
        0..1_000 => format!("{value} B"),
        1_000..1_000_000 => format!("{:.0} kB", value as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", value as f64 / 1e6),
        _ => format!("{:.1} GB", value as f64 / 1e9),
    }
}

pub fn share(part: i64, whole: i64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// A share in percent. Only all of it is 100%, and only none of it is 0%.
pub fn percent(share: f64) -> String {
    match share {
        small if small > 0.0 && small < 0.0005 => "<0.1%".to_owned(),
        large if (0.9995..1.0).contains(&large) => "99.9%".to_owned(),
        _ => format!("{:.1}%", share * 100.0),
    }
}

/// Reads `250ms`, `1.5s` or `2h`. A bare number is in units of `bare_ns`.
pub fn parse_duration(text: &str, bare_ns: i64) -> Result<i64, String> {
    let wrong = || format!("`{text}` is not a duration; write it like 500us, 10ms, 2s, 5m, 1h or 30d");
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit_ns = match unit.trim() {
        "" => bare_ns,
        "ns" => 1,
        "us" | "µs" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND_NS,
        "m" | "min" => 60 * SECOND_NS,
        "h" => 3_600 * SECOND_NS,
        "d" => 86_400 * SECOND_NS,
        _ => return Err(wrong()),
    };
    let ns = number.parse::<f64>().map_err(|_| wrong())? * unit_ns as f64;
    if ns > 1e18 {
        return Err(format!("`{text}` is longer than the limit of 30 years"));
    }
    Ok(ns.round() as i64)
}

/// Reads a number of bytes. `GB` and `G` are powers of 1000, as sizes are printed, and `GiB` of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let wrong = || format!("`{text}` is not a size; write it like 500MB, 10GB or 1TiB");
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (base, prefix) = unit.strip_suffix('i').map_or((1000f64, unit), |prefix| (1024.0, prefix));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).ok_or_else(wrong)?;
    Ok((number.parse::<f64>().map_err(|_| wrong())? * base.powi(power as i32)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_in_both_kinds_of_unit() {
        assert_eq!(["12", "1.5 kB", "2M", "1GiB"].map(parse_size), [12, 1500, 2_000_000, 1 << 30].map(Ok));
        assert!(["", "GB", "-1GB", "1 furlong"].map(parse_size).iter().all(Result::is_err));
    }

    #[test]
    fn durations_parse_with_and_without_a_unit() {
        assert_eq!(parse_duration("0.1ms", SECOND_NS), Ok(100_000));
        assert_eq!(parse_duration("2", SECOND_NS), Ok(2 * SECOND_NS));
        assert_eq!(parse_duration("1.5 m", 1), Ok(90 * SECOND_NS));
        for wrong in ["", "-1s", "fast", "1e3", "1.2.3s", "99999999d"] {
            assert!(parse_duration(wrong, 1).is_err(), "{wrong}");
        }
    }

    #[test]
    fn numbers_read_well() {
        assert_eq!([duration(0), duration(100_000), duration(10 * SECOND_NS)], ["0 s", "100 µs", "10 s"]);
        assert_eq!([count(999), count(-1_234_567)], ["999", "-1,234,567"]);
        assert_eq!([percent(0.0), percent(1e-5), percent(0.99999), percent(1.0)], ["0.0%", "<0.1%", "99.9%", "100.0%"]);
    }
}
