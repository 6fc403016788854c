//! How many CPUs the target may really use: its threads' affinity, and its cgroup's quota.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fathom_core::Tid;
use fathom_schemas::manifest::Capacity;
use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups};

use crate::proc;

/// A thread with this many samples does real work, unlike a wrapper such as `taskset` before it has done its job.
pub(crate) const WORKING_SAMPLES: u64 = 16;

#[derive(Default)]
pub struct CpuLimits {
    /// The union of the affinities of the threads that work.
    allowed_cpus: BTreeSet<u32>,
    /// The size of the affinity of the thread that was read last, for a run in which none works.
    last_affinity_size: usize,
    /// The text of `/proc/TID/cgroup` that `quota` was found from.
    cgroups: String,
    quota: Option<Quota>,
}

#[derive(Debug, PartialEq)]
struct Quota {
    cpus: f64,
    cgroup: PathBuf,
    /// How long the cgroup had been throttled when it was found.
    throttled_before_ns: i64,
}

impl CpuLimits {
    /// Reads the limits of a thread that has had `samples` samples. A thread may change its affinity at any time, so
    /// they are read again whenever that number has doubled.
    pub fn observe(&mut self, tid: Tid, samples: u64) {
        let is_working = samples >= WORKING_SAMPLES && samples.is_power_of_two();
        let is_fallback = samples <= 1 && self.allowed_cpus.is_empty();
        if !is_working && !is_fallback {
            return;
        }
        let Some(cpus) = proc::allowed_cpus(tid) else { return };
        self.last_affinity_size = cpus.len();
        if is_working {
            self.allowed_cpus.extend(cpus);
        }
        self.observe_quota(tid);
    }

    fn observe_quota(&mut self, tid: Tid) {
        let Some(cgroups) = proc::read(format!("/proc/{tid}/cgroup")) else { return };
        if cgroups == self.cgroups {
            return;
        }
        let found = tightest_quota(&cgroups, Path::new("/sys/fs/cgroup"));
        let is_known = matches!((&found, &self.quota), (Some(found), Some(known)) if found.cgroup == known.cgroup);
        if !is_known {
            self.quota = found;
        }
        self.cgroups = cgroups;
    }

    /// The CPUs on which the threads that work may run.
    pub(crate) fn allowed_cpus(&self) -> &BTreeSet<u32> {
        &self.allowed_cpus
    }

    pub(crate) fn quota_cpus(&self) -> Option<f64> {
        self.quota.as_ref().map(|quota| quota.cpus)
    }

    /// The CPUs that the target may use now. `previous` is the last result, which stands in for a cgroup that is gone.
    pub fn measure(&self, previous: Option<Capacity>) -> Option<Capacity> {
        let allowed = if self.allowed_cpus.is_empty() { self.last_affinity_size } else { self.allowed_cpus.len() };
        if allowed == 0 {
            return None;
        }
        let throttled_ns = self.quota.as_ref().and_then(Quota::throttled_since_found_ns);
        Some(Capacity {
            allowed_cpus: allowed as u32,
            quota_cpus: self.quota_cpus(),
            throttled_ns: throttled_ns.or(previous.map(|previous| previous.throttled_ns)).unwrap_or(0),
        })
    }
}

impl Quota {
    fn throttled_since_found_ns(&self) -> Option<i64> {
        Some(throttled_ns(&self.cgroup)? - self.throttled_before_ns)
    }
}

/// How long a cgroup has been throttled. Version 1 of cgroups counts nanoseconds, and version 2 microseconds.
fn throttled_ns(cgroup: &Path) -> Option<i64> {
    let stat = proc::read(cgroup.join("cpu.stat"))?;
    let value = |key: &str| stat.lines().find_map(|line| line.strip_prefix(key)?.parse::<i64>().ok());
    value("throttled_time ").or_else(|| Some(value("throttled_usec ")? * 1000))
}

/// A cgroup's quota, in CPUs. None if it has no quota, which version 2 writes as `max` and version 1 as -1.
fn quota_cpus(cgroup: &Path) -> Option<f64> {
    let read = |file: &str| proc::read(cgroup.join(file));
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    let mut words = text.split_ascii_whitespace();
    let quota: f64 = words.next()?.parse().ok()?;
    let period: f64 = words.next()?.parse().ok()?;
    (quota > 0.0 && period > 0.0).then(|| quota / period)
}

/// The cgroup's folder, if its hierarchy can have a CPU quota. That of version 2 lists no controllers.
fn cpu_controller_folder(cgroup: &ProcessCGroup, root: &Path) -> Option<PathBuf> {
    let path = cgroup.pathname.trim_start_matches('/');
    if cgroup.controllers.is_empty() {
        Some(root.join(path))
    } else if cgroup.controllers.iter().any(|name| name == "cpu") {
        Some(root.join("cpu").join(path))
    } else {
        None
    }
}

/// The tightest quota of a thread's cgroups and their ancestors. `cgroups` is the text of its `/proc/TID/cgroup`.
fn tightest_quota(cgroups: &str, root: &Path) -> Option<Quota> {
    let ProcessCGroups(cgroups) = ProcessCGroups::from_buf_read(cgroups.as_bytes()).ok()?;
    let mut tightest: Option<Quota> = None;
    for folder in cgroups.iter().filter_map(|cgroup| cpu_controller_folder(cgroup, root)) {
        for cgroup in folder.ancestors().take_while(|ancestor| ancestor.starts_with(root)) {
            let Some(cpus) = quota_cpus(cgroup) else { continue };
            if tightest.as_ref().is_none_or(|tightest| cpus < tightest.cpus) {
                let throttled_before_ns = throttled_ns(cgroup).unwrap_or(0);
                tightest = Some(Quota { cpus, cgroup: cgroup.to_owned(), throttled_before_ns });
            }
        }
    }
    tightest
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_tightest_quota_above_a_thread_counts_in_either_hierarchy() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/cpu.max", "150000 100000\n"),
            ("pod/cpu.stat", "nr_throttled 3\nthrottled_usec 7\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("cpu/old/cpu.cfs_quota_us", "50000\n"),
            ("cpu/old/cpu.cfs_period_us", "100000\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        let quota = Quota { cpus: 1.5, cgroup: root.path().join("pod"), throttled_before_ns: 7000 };
        assert_eq!(tightest_quota("0::/pod/app\n", root.path()), Some(quota));
        assert_eq!(tightest_quota("3:cpu,cpuacct:/old\n0::/\n", root.path()).unwrap().cpus, 0.5);
        assert_eq!(tightest_quota("3:cpu,cpuacct:/\n0::/\n", root.path()), None);
    }
}
