//! The limits on what is imported. Each is checked while reading, before the memory or the time has been spent.

use fathom_schemas::units::count;

use super::beyond;
use crate::unwind::MAX_FRAMES;
use crate::{Error, Result};

/// The entries of one list in a JSON file, and the samples of a JSON or pprof file.
const MAX_ENTRIES: usize = 10_000_000;
/// What a JSON or pprof file is parsed into. Two bytes of either can become a structure of a hundred.
const MAX_PARSED_BYTES: usize = 512 << 20;
/// A compressed stream is judged once it has given this much, so a small file may compress as well as it likes.
const JUDGED_FROM_BYTES: u64 = 64 << 20;

pub fn check_depth(frames: usize) -> Result<()> {
    if frames > MAX_FRAMES { Err(beyond(format!("{} frames in a stack", count(MAX_FRAMES as i64)))) } else { Ok(()) }
}

pub fn check_entries(entries: usize, what: &str) -> Result<()> {
    if entries > MAX_ENTRIES { Err(beyond(format!("{} {what}", count(MAX_ENTRIES as i64)))) } else { Ok(()) }
}

pub fn check_parsed(bytes: usize) -> Result<()> {
    if bytes > MAX_PARSED_BYTES {
        return Err(beyond(format!("{} MiB of memory for a parsed JSON or pprof file", MAX_PARSED_BYTES >> 20)));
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
    pub ratio: u64,
}

/// How far a stream has been unpacked.
#[derive(Clone, Copy, Debug)]
pub struct Unpacking {
    pub packed_bytes: u64,
    /// Unknown for a pipe.
    pub file_bytes: Option<u64>,
    pub unpacked_bytes: u64,
}

impl SizeLimit {
    pub fn check_size(self, bytes: u64) -> Result<()> {
        if bytes > self.gibibytes << 30 {
            Err(beyond(format!("{} GiB {}", self.gibibytes, self.subject)))
        } else {
            Ok(())
        }
    }

    /// Also refuses a stream that will pass the limit if the rest of it unpacks as its start has.
    pub fn check_unpacking(self, Unpacking { packed_bytes, file_bytes, unpacked_bytes }: Unpacking) -> Result<()> {
        self.check_size(unpacked_bytes)?;
        if unpacked_bytes < JUDGED_FROM_BYTES {
            return Ok(());
        }
        let ratio = unpacked_bytes as f64 / packed_bytes.max(1) as f64;
        let expected_gibibytes = ratio * file_bytes.unwrap_or(0) as f64 / f64::from(1 << 30);
        let cause = if expected_gibibytes > self.gibibytes as f64 {
            format!(
                "it would unpack to about {expected_gibibytes:.1} GiB, which is beyond the limit of {} GiB {}",
                self.gibibytes, self.subject
            )
        } else if ratio > self.ratio as f64 {
            format!("it unpacks to {ratio:.0} times its size, which is beyond the limit of {} times", self.ratio)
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
        let limit = SizeLimit { gibibytes: 32, subject: "for a file", ratio: 500 };
        let judge = |packed_bytes, file_bytes, unpacked_bytes| {
            limit
                .check_unpacking(Unpacking { packed_bytes, file_bytes, unpacked_bytes })
                .map_err(|error| error.to_string())
        };
        assert_eq!(judge(1 << 20, Some(300 << 20), 100 << 20), Ok(()));
        assert!(judge(1 << 20, Some(400 << 20), 100 << 20).unwrap_err().contains("about 39.1 GiB"));
        assert!(judge(1 << 17, None, 100 << 20).unwrap_err().contains("800 times its size"));
        assert_eq!(judge(1 << 10, None, 10 << 20), Ok(()));
        assert!(judge(1 << 30, None, 33 << 30).unwrap_err().contains("limit of 32 GiB"));
    }
}
