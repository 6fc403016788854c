//! The limits that several formats share. Each is checked while reading, before the memory or the time has been spent.

use fathom_core::{Error, Result};
use fathom_schemas::units;
use fathom_unwind::MAX_FRAMES;

use crate::error::over_limit;

/// The limit for a time, and for the sum of an event's weights. Their sums and differences then fit 64 bits.
pub const MAX_SUM: u64 = 1 << 61;
/// The limit on the entries of one list in a JSON file, and on all of its samples together.
const MAX_ENTRIES: usize = 10_000_000;
/// The limit on the memory that a JSON or pprof file is parsed into. Two bytes of either can become a structure of a
/// hundred.
const MAX_PARSED_BYTES: usize = 512 << 20;
/// A stream's compression ratio is checked once it has given this much, so a small file may have any ratio.
const RATIO_CHECKED_FROM_BYTES: u64 = 64 << 20;

/// Refuses a count above `limit`. `what` is the plural of what is counted.
#[inline]
pub fn check_count(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        return Err(over_limit(format!("{} {what}", units::count(limit as i64))));
    }
    Ok(())
}

pub fn check_depth(frames: usize) -> Result<()> {
    check_count(frames, MAX_FRAMES, "frames in a stack")
}

pub fn check_json_list(entries: usize) -> Result<()> {
    check_count(entries, MAX_ENTRIES, "entries in a JSON list")
}

pub fn check_json_samples(samples: usize) -> Result<()> {
    check_count(samples, MAX_ENTRIES, "samples in a JSON file")
}

pub fn check_parsed_bytes(bytes: usize) -> Result<()> {
    if bytes > MAX_PARSED_BYTES {
        return Err(over_limit(format!("{} MiB of memory for a parsed JSON or pprof file", MAX_PARSED_BYTES >> 20)));
    }
    Ok(())
}

/// How large a stream may be once it is unpacked.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimit {
    pub gibibytes: u64,
    /// What it is the limit for, as the end of a sentence.
    pub subject: &'static str,
    /// The most bytes for each compressed one. It stops a stream whose length is unknown, or that is compressed twice.
    pub max_ratio: u64,
}

/// How far a stream has been unpacked.
#[derive(Clone, Copy, Debug)]
pub struct UnpackProgress {
    pub packed_bytes: u64,
    pub unpacked_bytes: u64,
    /// The size of the whole packed file. Unknown for a pipe.
    pub file_bytes: Option<u64>,
}

impl SizeLimit {
    pub fn check_size(self, bytes: u64) -> Result<()> {
        if bytes > self.gibibytes << 30 {
            return Err(over_limit(format!("{} GiB {}", self.gibibytes, self.subject)));
        }
        Ok(())
    }

    /// Checks the size and the ratio so far. It also refuses a stream that will pass the limit if the rest of it
    /// unpacks as its start has.
    pub fn check_progress(self, progress: UnpackProgress) -> Result<()> {
        self.check_size(progress.unpacked_bytes)?;
        if progress.unpacked_bytes < RATIO_CHECKED_FROM_BYTES {
            return Ok(());
        }
        let ratio = progress.unpacked_bytes as f64 / progress.packed_bytes.max(1) as f64;
        let expected_gibibytes = ratio * progress.file_bytes.unwrap_or(0) as f64 / f64::from(1 << 30);
        let cause = if expected_gibibytes > self.gibibytes as f64 {
            format!(
                "it would unpack to about {expected_gibibytes:.1} GiB, which is beyond the limit of {} GiB {}",
                self.gibibytes, self.subject
            )
        } else if ratio > self.max_ratio as f64 {
            format!("it unpacks to {ratio:.0} times its size, which is beyond the limit of {} times", self.max_ratio)
        } else {
            return Ok(());
        };
        Err(Error::refused(cause, "If you trust the file, unpack it and import that"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_judged_by_where_it_is_heading() {
        let limit = SizeLimit { gibibytes: 32, subject: "for a file", max_ratio: 500 };
        let check = |packed_bytes, file_bytes, unpacked_bytes| {
            let progress = UnpackProgress { packed_bytes, file_bytes, unpacked_bytes };
            limit.check_progress(progress).map_err(|error| error.to_string())
        };
        assert_eq!(check(1 << 20, Some(300 << 20), 100 << 20), Ok(()));
        assert!(check(1 << 20, Some(400 << 20), 100 << 20).unwrap_err().contains("about 39.1 GiB"));
        assert!(check(1 << 17, None, 100 << 20).unwrap_err().contains("800 times its size"));
        assert_eq!(check(1 << 10, None, 10 << 20), Ok(()));
        assert!(check(1 << 30, None, 33 << 30).unwrap_err().contains("limit of 32 GiB"));
    }
}
