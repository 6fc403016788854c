//! Notices new threads and processes without tracing their parents, by the last id that the kernel has given out.

use std::ops::Range;

use crate::engine::ptrace::cached_file::CachedFile;

/// With more new ids than this, it is quicker to list the target's threads and children.
const MAX_NEW_IDS: u32 = 256;
/// Both files end with the last id. In some containers the second is imitated, and lags.
const LAST_PID_PATH: &str = "/proc/sys/kernel/ns_last_pid";
const FALLBACK_PATH: &str = "/proc/loadavg";

pub struct NewIds {
    file: CachedFile,
    last_id: Option<u32>,
}

impl NewIds {
    pub fn from_now() -> NewIds {
        let path = if std::fs::read(LAST_PID_PATH).is_ok() { LAST_PID_PATH } else { FALLBACK_PATH };
        let mut new_ids = NewIds { file: CachedFile::new(path.to_owned()), last_id: None };
        new_ids.take();
        new_ids
    }

    /// The ids given out since the last call, to anyone. None if they are unknown, too many, or have wrapped around.
    pub fn take(&mut self) -> Option<Range<u32>> {
        let text = self.file.read(&mut [0; 128])?;
        let current: u32 = text.split_ascii_whitespace().last()?.parse().ok()?;
        if current == 0 {
            return None;
        }
        let previous = self.last_id.replace(current)?;
        let count = current.checked_sub(previous)?;
        (count <= MAX_NEW_IDS).then_some(previous + 1..current + 1)
    }
}
