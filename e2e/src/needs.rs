//! What a test needs of the machine, and visible skips where that is missing.

use std::io::Write;
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::{Bench, finish};

/// Says that the test, or a part of it, cannot run here. Under `FATHOM_TEST_ALL=1` that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    let needs_all = std::env::var_os("FATHOM_TEST_ALL").is_some_and(|value| value == "1");
    assert!(!needs_all, "FATHOM_TEST_ALL is set, and this cannot run: {reason}");
    // Past the test runner's capture, which would hide the line.
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED in {}: {reason}", thread.name().unwrap_or("a test"));
}

/// Whether `program` is on the PATH. Its absence is a skip.
pub fn has_tool(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    is_there(program, std::env::split_paths(&path).any(|folder| folder.join(program).is_file()))
}

/// The path of the interpreter that a name on the PATH leads to, such as `python3.9`.
pub fn python(name: &str) -> Option<String> {
    interpreter(name, "sys").or_else(|| is_there(name, false).then(String::new))
}

/// The same for a `python3` that has this package.
pub fn python_with(package: &str) -> Option<String> {
    interpreter("python3", package).or_else(|| is_there(package, false).then(String::new))
}

fn interpreter(name: &str, package: &str) -> Option<String> {
    let asked =
        Command::new(name).args(["-c", &format!("import sys, {package}; print(sys.executable, end='')")]).output();
    String::from_utf8(asked.ok().filter(|output| output.status.success())?.stdout).ok()
}

fn is_there(program: &str, is_found: bool) -> bool {
    if !is_found {
        skip(&format!("`{program}` is not installed; scripts/test installs it"));
    }
    is_found
}

pub(crate) fn runs_as_root() -> bool {
    rustix::process::geteuid().is_root()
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

/// Keeps other tests of this file off the CPUs while it is held, for one that judges how those were used.
pub fn quiet_machine() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Bench {
    /// A bench for threading on each footing that can be had here: with the kernel's side, without, and with no perf events.
    pub fn each_footing() -> impl Iterator<Item = Bench> {
        let benches: [fn() -> Option<Bench>; 3] = [
            || (is_root() && has_perf_events()).then(Bench::new),
            || Some(Bench::unprivileged()).filter(Bench::has_perf_events),
            || Some(Bench::unprivileged().without_perf()),
        ];
        (1..).zip(benches).filter_map(|(footing, bench)| {
            eprintln!("on footing {footing} of 3");
            Some(bench()?.analysing("threading"))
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
