//! What `/proc/TID/status` says about a thread.

use fathom_core::{Pid, Tid};
use procfs::FromBufRead;
use procfs::process::Status;

use super::{field, read};

/// Parses the whole file. It is read here, as the `procfs` crate's reader refuses a thread whose name is not UTF-8.
pub(crate) fn status(tid: Tid) -> Option<Status> {
    let text = read(format!("/proc/{tid}/status"))?;
    Status::from_buf_read(text.as_bytes()).ok()
}

/// One field alone, as text. It is several times quicker than `status`, and has the fields that `Status` lacks.
pub(crate) fn status_field(tid: Tid, key: &str) -> Option<String> {
    field(&format!("/proc/{tid}/status"), key)
}

pub(crate) fn status_number(tid: Tid, key: &str) -> Option<u32> {
    status_field(tid, key)?.parse().ok()
}

pub(crate) fn process_of(tid: Tid) -> Option<Pid> {
    Some(Pid(status(tid)?.tgid as u32))
}

/// The real user id.
pub fn owner(pid: Pid) -> Option<u32> {
    Some(status(pid.main_thread())?.ruid)
}

/// A thread's id in its own pid namespace. It is a plain number, as it may name another thread in ours.
pub fn inner_tid(tid: Tid) -> Option<u32> {
    let status = status(tid)?;
    let innermost = status.nspid.and_then(|ids| ids.last().copied());
    Some(innermost.unwrap_or(status.pid) as u32)
}

/// A process's id in its own pid namespace.
pub fn inner_pid(pid: Pid) -> Option<u32> {
    inner_tid(pid.main_thread())
}

/// The CPUs in the thread's affinity mask.
pub(crate) fn allowed_cpus(tid: Tid) -> Option<Vec<u32>> {
    let ranges = status(tid)?.cpus_allowed_list?;
    Some(ranges.into_iter().flat_map(|(first, last)| first..=last).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proc::own_pid;

    #[test]
    fn a_thread_whose_name_is_not_utf_8_has_a_status() {
        let check = || {
            rustix::thread::set_name(c"a:\xff\nb").unwrap();
            let tid = Tid(rustix::thread::gettid().as_raw_nonzero().get() as u32);
            assert_eq!(process_of(tid), Some(own_pid()));
            assert_eq!(inner_tid(tid), Some(tid.0));
            assert!(!allowed_cpus(tid).unwrap().is_empty());
        };
        std::thread::spawn(check).join().unwrap();
    }
}
