//! Notices new threads and processes without tracing their parents, by the last id that the kernel has given out.

use super::gauge::Gauge;

/// With more new ids than this, it is quicker to list the target's threads and children.
const MAX_NEW_IDS: u32 = 256;

pub struct NewIds {
    last_pid: Gauge,
    last: Option<u32>,
}

impl NewIds {
    pub fn new() -> NewIds {
        // Both end with that id. In some containers the second is imitated, and lags.
        let exact = "/proc/sys/kernel/ns_last_pid";
        let path = if std::fs::read(exact).is_ok() { exact } else { "/proc/loadavg" };
        let mut ids = NewIds { last_pid: Gauge::at(path.to_owned()), last: None };
        ids.take();
        ids
    }

    /// The ids given out since the last call, to anyone. None if that is not known.
    pub fn take(&mut self) -> Option<std::ops::Range<u32>> {
        let text = self.last_pid.read(&mut [0; 128])?;
        let last: u32 = text.split_ascii_whitespace().last()?.parse().ok().filter(|&last| last != 0)?;
        let before = self.last.replace(last)?;
        (last.checked_sub(before)? <= MAX_NEW_IDS).then_some(before + 1..last + 1)
    }
}
