//! What a test needs of the machine, and visible skips where that is missing.

use std::io::Write;
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::bench::{Bench, ENGINES};
use crate::process::{finish, runs_as_root};

/// Says that the test, or a part of it, cannot run here. Under `FATHOM_TEST_ALL=1` that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    let needs_all = std::env::var_os("FATHOM_TEST_ALL").is_some_and(|value| value == "1");
    assert!(!needs_all, "FATHOM_TEST_ALL is set, and this cannot run: {reason}");
    // Not `eprintln!`, whose output the test runner hides when a test passes.
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED in {}: {reason}", thread.name().unwrap_or("a test"));
}

/// Whether `program` is on the PATH. Its absence is a skip.
pub fn has_tool(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_installed = std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    if !is_installed {
        skip_for_missing(program);
    }
    is_installed
}

/// The real path of the interpreter that has this name on the PATH, such as `python3.9`. None is a skip.
pub fn python(name: &str) -> Option<String> {
    let path = interpreter_path(name, "sys");
    if path.is_none() {
        skip_for_missing(name);
    }
    path
}

/// The real path of `python3`, if it can import this package. None is a skip.
pub fn python_with(package: &str) -> Option<String> {
    let path = interpreter_path("python3", package);
    if path.is_none() {
        skip_for_missing(package);
    }
    path
}

fn interpreter_path(name: &str, package: &str) -> Option<String> {
    let script = format!("import sys, {package}; print(sys.executable, end='')");
    let output = Command::new(name).args(["-c", &script]).output().ok()?;
    if output.status.success() { String::from_utf8(output.stdout).ok() } else { None }
}

fn skip_for_missing(program: &str) {
    skip(&format!("`{program}` is not installed; scripts/test installs it"));
}

/// Whether the tests run as root. If not, that is a skip.
pub fn is_root() -> bool {
    if !runs_as_root() {
        skip("it needs root");
    }
    runs_as_root()
}

/// Whether the tests' own user may open perf events. If not, that is a skip.
pub fn has_perf_events() -> bool {
    static ALLOWED: LazyLock<bool> = LazyLock::new(|| Bench::new().may_open_perf_events());
    if !*ALLOWED {
        skip("perf_event_open is forbidden here");
    }
    *ALLOWED
}

/// Whether there are two CPUs or more. If not, that is a skip.
pub fn has_two_cpus() -> bool {
    let has_two = std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() >= 2);
    if !has_two {
        skip("it needs two CPUs");
    }
    has_two
}

/// A lock for tests that judge CPU use. No two tests of one file that hold it run at once.
pub fn quiet_machine() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The privileges that decide what the threading analysis can see.
#[derive(Clone, Copy, Debug)]
enum PrivilegeLevel {
    Root,
    /// Perf events of user space only.
    OrdinaryUser,
    NoPerfEvents,
}

impl PrivilegeLevel {
    /// None is a skip.
    fn bench(self) -> Option<Bench> {
        match self {
            PrivilegeLevel::Root => (is_root() && has_perf_events()).then(Bench::new),
            PrivilegeLevel::OrdinaryUser => Some(Bench::unprivileged()).filter(Bench::has_perf_events),
            PrivilegeLevel::NoPerfEvents => Some(Bench::unprivileged().without_perf()),
        }
    }
}

impl Bench {
    /// A bench for each engine that works here.
    pub fn each_engine() -> impl Iterator<Item = Bench> {
        let works = |engine: &&str| *engine != "perf" || has_perf_events();
        ENGINES.into_iter().filter(works).map(|engine| Bench::new().on(engine))
    }

    /// A bench for the threading analysis at each privilege level that is available here.
    pub fn each_privilege_level() -> impl Iterator<Item = Bench> {
        let levels = [PrivilegeLevel::Root, PrivilegeLevel::OrdinaryUser, PrivilegeLevel::NoPerfEvents];
        levels.into_iter().filter_map(|level| {
            eprintln!("at the privilege level {level:?}");
            Some(level.bench()?.analysing("threading"))
        })
    }

    /// Whether the bench's user may open perf events. If not, that is a skip.
    pub fn has_perf_events(&self) -> bool {
        let is_allowed = self.may_open_perf_events();
        if !is_allowed {
            skip("perf_event_open is forbidden for this user");
        }
        is_allowed
    }

    /// Whether its commands run as root.
    pub fn is_privileged(&self) -> bool {
        runs_as_root() && self.user.is_none()
    }

    /// Asks the kernel itself, so that a broken engine fails its tests and does not skip them.
    pub fn may_open_perf_events(&self) -> bool {
        finish(&mut self.command(self.build("probe_perf.c", &[]))).code == 0
    }
}
