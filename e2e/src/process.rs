//! Child processes under a time limit, waiting on conditions, and what /proc says of a process.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

/// Only a hang reaches this, however loaded the machine is.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[derive(Debug)]
pub struct Finished {
    /// The exit status, or 128 plus the signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts that it exited with 0.
    #[track_caller]
    pub fn ok(self) -> Finished {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self
    }
}

/// Runs `command` to its end, whatever its status.
#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    Running::start(command).wait()
}

/// A child in a process group of its own, with its output in files. Dropping it kills the group.
pub struct Running {
    child: Child,
    label: String,
    stdout: File,
    stderr: File,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Running {
        let stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::tempfile().unwrap();
        let label = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        command.process_group(0).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let child = wait_for(&label, || match command.spawn() {
            // Another test's fork may briefly hold a descriptor of a program that was just written.
            Err(error) if error.kind() == std::io::ErrorKind::ExecutableFileBusy => None,
            started => Some(started.unwrap_or_else(|error| panic!("cannot start {label}: {error}"))),
        });
        Running { child, label, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        read_from_start(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read_from_start(&self.stderr)
    }

    /// Waits until either stream holds `text`.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        wait_until(&format!("`{text}` from {}", self.label), || {
            let has_ended = self.exit_code().is_some();
            let printed = self.stdout() + &self.stderr();
            assert!(!has_ended || printed.contains(text), "{} ended without `{text}`:\n{printed}", self.label);
            printed.contains(text)
        });
    }

    /// The pid in a workload's `ready PID` line, once that has come.
    #[track_caller]
    pub fn announced_pid(&self) -> u32 {
        self.wait_for_output("ready ");
        wait_for("a pid", || {
            let stdout = self.stdout();
            let (_, after_ready) = stdout.split_once("ready ")?;
            let (pid, _) = after_ready.split_once(['\r', '\n'])?;
            pid.parse().ok()
        })
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    /// Leaves the child unreaped, so that its pid is not reused before the drop kills its group.
    pub fn exit_code(&self) -> Option<i32> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap()?;
        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
    }

    #[track_caller]
    pub fn wait(&self) -> Finished {
        let code = wait_for(&format!("the end of {}", self.label), || self.exit_code());
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let status = self.child.wait().ok().and_then(|status| status.code().or(status.signal()));
        if std::thread::panicking() {
            eprintln!("{} ended with {status:?}:\n{}", self.label, self.stderr());
        }
    }
}

fn read_from_start(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub(crate) fn runs_as_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Some fields of /proc/PID/stat.
pub struct Stat {
    pub state: String,
    pub parent_pid: u32,
    /// In user space and in the kernel together.
    pub cpu_ticks: u64,
    pub nice: i32,
    pub threads: u32,
}

impl Stat {
    /// None if there is no such process or thread.
    pub fn read(pid: u32) -> Option<Stat> {
        let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (_, after_name) = text.rsplit_once(") ")?;
        let fields: Vec<&str> = after_name.split(' ').collect();
        // By the numbers of proc_pid_stat(5), where the state is the third field.
        let field = |number: usize| fields[number - 3];
        Some(Stat {
            state: field(3).to_owned(),
            parent_pid: field(4).parse().unwrap(),
            cpu_ticks: field(14).parse::<u64>().unwrap() + field(15).parse::<u64>().unwrap(),
            nice: field(19).parse().unwrap(),
            threads: field(20).parse().unwrap(),
        })
    }
}

/// A zombie counts as ended, unless it is a main thread that others outlive.
pub fn is_alive(pid: u32) -> bool {
    Stat::read(pid).is_some_and(|stat| stat.state != "Z" || stat.threads != 1)
}

/// User and kernel time of all its threads.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = Stat::read(pid).unwrap_or_else(|| panic!("process {pid} is gone"));
    Duration::from_millis(stat.cpu_ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// Waits until the process has used this much more CPU time.
#[track_caller]
pub fn wait_for_work(pid: u32, milliseconds: u64) {
    let wanted = cpu_time(pid) + Duration::from_millis(milliseconds);
    wait_until("the target to work", || cpu_time(pid) >= wanted);
}

/// A field of /proc/PID/status, such as `VmRSS`.
pub fn memory_bytes(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}

/// A letter for each thread, as `ps` shows it.
pub fn thread_states(pid: u32) -> String {
    let mut states = String::new();
    for entry in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let tid = entry.file_name().to_string_lossy().parse().unwrap();
        if let Some(stat) = Stat::read(tid) {
            states += &stat.state;
        }
    }
    states
}
