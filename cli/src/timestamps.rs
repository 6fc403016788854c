//! Formats the times at which runs started.

use chrono::{DateTime, Local, SecondsFormat};

/// The time in UTC, for CSV and JSON.
pub fn rfc3339(unix_ns: i64) -> String {
    DateTime::from_timestamp_nanos(unix_ns).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// The time in the user's zone, for text.
pub fn local_time(unix_ns: i64) -> String {
    DateTime::from_timestamp_nanos(unix_ns).with_timezone(&Local).format("%Y-%m-%d %H:%M:%S").to_string()
}
