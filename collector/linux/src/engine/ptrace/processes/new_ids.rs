//! Notices new threads and processes without tracing their parents, by the last id that the kernel has given out.

use fathom_core::Pid;

use crate::engine::ptrace::cached_file::CachedFile;
use crate::proc;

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

    /// The ids given out since the last call, to anyone. None if they are unknown.
    pub fn take(&mut self) -> Option<GivenIds> {
        let text = self.file.read(&mut [0; 128])?;
        let current: u32 = text.split_ascii_whitespace().last()?.parse().ok()?;
        if current == 0 {
            return None;
        }
        Some(GivenIds { after: self.last_id.replace(current)?, last: current })
    }
}

/// A run of ids, which may wrap around at the system's highest.
pub struct GivenIds {
    after: u32,
    last: u32,
}

impl GivenIds {
    /// Each of them. None if they are too many, or have wrapped around.
    pub fn few(&self) -> Option<impl Iterator<Item = u32> + use<>> {
        (self.last.checked_sub(self.after)? <= MAX_NEW_IDS).then_some(self.after + 1..=self.last)
    }

    /// Those that are the ids of running processes.
    pub fn processes(&self) -> impl Iterator<Item = Pid> {
        proc::pids().into_iter().filter(|pid| self.contains(pid.0))
    }

    fn contains(&self, id: u32) -> bool {
        if self.after <= self.last { self.after < id && id <= self.last } else { self.after < id || id <= self.last }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_wrap_around_are_at_both_ends() {
        let wrapped = GivenIds { after: 32_760, last: 305 };
        assert!(wrapped.few().is_none());
        assert_eq!([32_760, 32_761, 305, 306].map(|id| wrapped.contains(id)), [false, true, true, false]);
        assert_eq!(GivenIds { after: 7, last: 9 }.few().unwrap().collect::<Vec<_>>(), [8, 9]);
    }
}
