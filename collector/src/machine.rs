//! Facts about this machine, and about the rights that this process has on it.

use std::fs;

use fathom_schemas::api::RunningProcess;
use fathom_schemas::manifest::Machine;
use rustix::process::{Resource, getrlimit};

use crate::procfs;

const STATUS: &str = "/proc/self/status";

pub fn describe() -> Machine {
    let system = rustix::system::uname();
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let os = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux");
    Machine {
        host: system.nodename().to_string_lossy().into_owned(),
        os: os.trim_matches('"').to_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        architecture: system.machine().to_string_lossy().into_owned(),
        cpu: procfs::field("/proc/cpuinfo", "model name").unwrap_or_else(|| "unknown".to_owned()),
        logical_cpus: procfs::online_cpus().len() as u32,
        memory_bytes: procfs::number("/proc/meminfo", "MemTotal").unwrap_or(0) * 1024,
        core_of_cpu: (0..=procfs::online_cpus().last().copied().unwrap_or(0)).map(first_sibling).collect(),
    }
}

fn first_sibling(cpu: u32) -> u32 {
    let siblings = procfs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
    siblings.and_then(|list| procfs::cpu_list(&list).first().copied()).unwrap_or(cpu)
}

/// The processes that this user may attach to, the busiest first.
pub fn processes() -> Vec<RunningProcess> {
    let user = rustix::process::geteuid();
    let describe = |pid| {
        procfs::status_number(pid, "Uid").filter(|&owner| user.is_root() || owner == user.as_raw())?;
        let cpu_ns = procfs::Stat::of(pid, pid)?.cpu_ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second());
        Some(RunningProcess { pid, command: procfs::command_line(&procfs::arguments(pid)?), cpu_ns: cpu_ns as i64 })
    };
    let mut processes: Vec<_> = procfs::pids().into_iter().filter_map(describe).collect();
    processes.sort_by_key(|process| -process.cpu_ns);
    processes
}

pub(crate) fn peak_memory_bytes() -> u64 {
    procfs::number(STATUS, "VmHWM").unwrap_or(0) * 1024
}

/// Whether Yama keeps this user from tracing their own running processes.
pub fn restricts_attaching() -> bool {
    procfs::sysctl("kernel.yama.ptrace_scope").is_some_and(|scope| scope > 0) && !may_trace_anyone()
}

/// Root in a container usually may not.
pub(crate) fn may_trace_anyone() -> bool {
    rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::SYS_PTRACE))
}

pub(crate) fn is_under_seccomp() -> bool {
    procfs::number(STATUS, "Seccomp").is_some_and(|mode| mode > 0)
}

/// All that decides what this process may record, as names and values. A child inherits every one.
pub fn rights() -> Vec<(String, String)> {
    let fields = ["Uid", "Gid", "Groups", "CapEff", "Seccomp", "Seccomp_filters"]
        .map(|key| (key.to_owned(), procfs::field(STATUS, key).unwrap_or_default().replace('\t', " ")));
    let links = ["ns/pid", "ns/mnt", "ns/user", "ns/time", "root"].map(|link| {
        (link.to_owned(), fs::read_link(format!("/proc/self/{link}")).unwrap_or_default().display().to_string())
    });
    let limits = [
        ("open files", getrlimit(Resource::Nofile).maximum),
        ("locked memory", getrlimit(Resource::Memlock).maximum),
        ("file size", getrlimit(Resource::Fsize).current),
    ]
    .map(|(name, limit)| (format!("limit on {name}"), limit.map_or("none".to_owned(), |limit| limit.to_string())));
    fields.into_iter().chain(links).chain(limits).collect()
}

pub(crate) fn footing() -> String {
    rights().into_iter().map(|(_, value)| value).collect::<Vec<_>>().join(";")
}

/// The kernel's settings that bear on profiling.
pub fn settings() -> Vec<(String, String)> {
    let names = [
        "kernel.perf_event_paranoid",
        "kernel.perf_event_mlock_kb",
        "kernel.perf_event_max_sample_rate",
        "kernel.kptr_restrict",
        "kernel.yama.ptrace_scope",
    ];
    names
        .map(|name| (name.to_owned(), procfs::sysctl(name).map_or("absent".to_owned(), |value| value.to_string())))
        .into()
}

/// Takes what the hard limits allow: an attach needs a descriptor for each thread and CPU.
pub(crate) fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        let _ = rustix::process::setrlimit(resource, limit);
    }
}
