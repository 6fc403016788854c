//! How many CPUs the target may really use: its threads' affinity, and its cgroup's quota.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fathom_schemas::manifest::Capacity;

use crate::procfs;

/// A thread with this many samples does real work, unlike a wrapper such as `taskset` before it has done its job.
const WORKING_SAMPLES: u64 = 16;

#[derive(Default)]
pub struct Limits {
    /// The union over the threads that work.
    allowed: BTreeSet<u32>,
    /// Of the thread that was last seen, for a run in which none works.
    fallback: usize,
    cgroups: String,
    quota: Option<Quota>,
}

#[derive(Debug, PartialEq)]
struct Quota {
    cpus: f64,
    folder: PathBuf,
    throttled_before_ns: i64,
}

fn throttled_ns(folder: &Path) -> Option<i64> {
    let stat = procfs::read(folder.join("cpu.stat"))?;
    let value = |key: &str| stat.lines().find_map(|line| line.strip_prefix(key)?.parse::<i64>().ok());
    value("throttled_time ").or_else(|| Some(value("throttled_usec ")? * 1000))
}

fn quota_cpus(folder: &Path) -> Option<f64> {
    let read = |file: &str| procfs::read(folder.join(file));
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    let mut numbers = text.split_ascii_whitespace().map(|word| word.parse::<f64>().ok().filter(|&number| number > 0.0));
    Some(numbers.next()?? / numbers.next()??)
}

/// The tightest quota above a thread whose `/proc/TID/cgroup` is `listed`.
fn tightest(listed: &str, root: &Path) -> Option<Quota> {
    let folder = |line: &str| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some(root.join(path.trim_start_matches('/'))),
        [_, controllers, path] if controllers.split(',').any(|name| name == "cpu") => {
            Some(root.join("cpu").join(path.trim_start_matches('/')))
        }
        _ => None,
    };
    let folders: Vec<PathBuf> = listed.lines().filter_map(folder).collect();
    let above = folders.iter().flat_map(|folder| folder.ancestors().take_while(|above| above.starts_with(root)));
    let (cpus, folder) =
        above.filter_map(|folder| Some((quota_cpus(folder)?, folder))).min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Quota { cpus, folder: folder.to_owned(), throttled_before_ns: throttled_ns(folder).unwrap_or(0) })
}

impl Limits {
    /// Looks at a thread that has had `samples` samples. A thread may change its affinity at any time, so it is
    /// looked at again whenever that number has doubled.
    pub fn observe(&mut self, tid: u32, samples: u64) {
        let is_working = samples >= WORKING_SAMPLES && samples.is_power_of_two();
        if !is_working && (samples > 1 || !self.allowed.is_empty()) {
            return;
        }
        let Some(list) = procfs::field(&format!("/proc/{tid}/status"), "Cpus_allowed_list") else { return };
        let cpus = procfs::cpu_list(&list);
        self.fallback = cpus.len();
        self.allowed.extend(cpus.into_iter().filter(|_| is_working));
        if let Some(listed) = procfs::read(format!("/proc/{tid}/cgroup")).filter(|listed| *listed != self.cgroups) {
            let found = tightest(&listed, Path::new("/sys/fs/cgroup"));
            let is_same = |known: &Quota| found.as_ref().is_some_and(|found| found.folder == known.folder);
            (self.quota, self.cgroups) = (self.quota.take().filter(is_same).or(found), listed);
        }
    }

    /// `before` is what was measured last, which stands in for a cgroup that is gone.
    pub fn measure(&self, before: Option<Capacity>) -> Option<Capacity> {
        let allowed = if self.allowed.is_empty() { self.fallback } else { self.allowed.len() };
        let throttled =
            self.quota.as_ref().and_then(|quota| Some(throttled_ns(&quota.folder)? - quota.throttled_before_ns));
        (allowed > 0).then(|| Capacity {
            allowed_cpus: allowed as u32,
            quota_cpus: self.quota.as_ref().map(|quota| quota.cpus),
            throttled_ns: throttled.or(before.map(|before| before.throttled_ns)).unwrap_or(0),
        })
    }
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
        let quota = Quota { cpus: 1.5, folder: root.path().join("pod"), throttled_before_ns: 7000 };
        assert_eq!(tightest("0::/pod/app\n", root.path()), Some(quota));
        assert_eq!(tightest("3:cpu,cpuacct:/old\n0::/\n", root.path()).unwrap().cpus, 0.5);
        assert_eq!(tightest("3:cpu,cpuacct:/\n0::/\n", root.path()), None);
    }
}
