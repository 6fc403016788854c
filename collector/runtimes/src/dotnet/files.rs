//! The files that .NET writes under a launch's variables. Those that Fathom has caused must not outlast the recording,
//! and those that a script has asked for must.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fathom_core::{Context, Pid, Region, Task};
use fathom_linux::{clock, proc};
use fathom_schemas::manifest::Diagnostic;
use fathom_symbols::Stamp;
use rustc_hash::FxHashMap;

use super::ipc;
use super::launch::{ENABLED_BY_LAUNCH, ENABLING_VARIABLE};

/// How long all survivors together have to close their dumps.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// A file may seem this much older than its process, as file times and a process's start are both coarse.
const CLOCK_SLACK_NS: i64 = 50_000_000;
/// Where the runtime writes when it is given no folder.
const DEFAULT_FOLDER: &str = "/tmp";

pub struct LaunchFiles {
    /// The private folder, which is removed after the recording.
    folder: PathBuf,
    /// The processes that have the launch's own value of the variable.
    writers: FxHashMap<Pid, Writer>,
    /// The dumps in `folder` that a process has asked for itself.
    users_dumps: Vec<PathBuf>,
}

struct Writer {
    /// Its `TMPDIR`. It is held open, so that a container's stays within reach when the process has gone.
    temporary_folder: Option<File>,
    inner_pid: u32,
    started_unix_ns: i64,
    has_dump: bool,
}

/// None if the process has gone.
fn environment(pid: Pid) -> Option<String> {
    proc::read(format!("/proc/{pid}/environ")).filter(|variables| !variables.is_empty())
}

fn value<'a>(environment: &'a str, name: &str) -> Option<&'a str> {
    environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

fn is_enabled_by_launch(environment: &str) -> bool {
    value(environment, ENABLING_VARIABLE) == Some(ENABLED_BY_LAUNCH)
}

impl Writer {
    fn of(pid: Pid) -> Option<Writer> {
        let environment = environment(pid).filter(|variables| is_enabled_by_launch(variables))?;
        let folder = value(&environment, "TMPDIR").filter(|path| !path.is_empty()).unwrap_or(DEFAULT_FOLDER);
        let base = if folder.starts_with('/') { "root" } else { "cwd" };
        Some(Writer {
            // The last slash admits only a folder. Opening a pipe would block the recorder.
            temporary_folder: File::open(format!("/proc/{pid}/{base}/{folder}/")).ok(),
            inner_pid: proc::inner_pid(pid)?,
            started_unix_ns: clock::unix_ns() - (clock::now() - proc::start_time(pid)?),
            has_dump: false,
        })
    }

    fn temporary_path(&self) -> Option<PathBuf> {
        Some(format!("/proc/self/fd/{}", self.temporary_folder.as_ref()?.as_raw_fd()).into())
    }

    /// Early releases of .NET 6 and 7 write two maps for any value of the variable. Without the second, the first is
    /// another compiler's.
    fn remove_maps(&self) {
        let Some(folder) = self.temporary_path() else { return };
        let maps = ["perf", "perfinfo"].map(|kind| folder.join(format!("{kind}-{}.map", self.inner_pid)));
        let is_its_own = |map: &PathBuf| {
            map.symlink_metadata().is_ok_and(|metadata| {
                metadata.is_file() && Stamp::of(&metadata).modified_ns + CLOCK_SLACK_NS >= self.started_unix_ns
            })
        };
        if maps.iter().all(is_its_own) {
            for map in maps {
                let _ = fs::remove_file(map);
            }
        }
    }
}

/// Puts a file where the runtime would have written it. A link also gets what its process writes later.
fn keep(file: &Path) -> io::Result<()> {
    let destination = Path::new(DEFAULT_FOLDER).join(file.file_name().unwrap_or_default());
    let _ = fs::remove_file(&destination);
    if fs::hard_link(file, &destination).is_err() {
        let mut copy = File::options().write(true).create_new(true).mode(0o600).open(destination)?;
        io::copy(&mut File::open(file)?, &mut copy)?;
    }
    Ok(())
}

impl LaunchFiles {
    pub fn new(folder: &Path) -> LaunchFiles {
        LaunchFiles { folder: folder.to_owned(), writers: FxHashMap::default(), users_dumps: Vec::new() }
    }

    pub fn add_process(&mut self, pid: Pid) {
        if let Some(writer) = Writer::of(pid) {
            self.writers.entry(pid).or_insert(writer);
        }
    }

    /// If the region is a dump that the launch has caused, unlinks it. `jitdump` has just opened it, and without a name
    /// it goes when its process does, whatever becomes of Fathom.
    pub fn mapped(&mut self, pid: Pid, region: &Region) {
        let path = &region.file.path;
        if path.parent() != Some(&self.folder) || region.file.is_deleted {
            return;
        }
        self.add_process(pid);
        if let Some(writer) = self.writers.get_mut(&pid) {
            writer.has_dump = true;
        } else if environment(pid).is_some() || self.folder.join(format!("perf-{pid}.map")).exists() {
            self.users_dumps.push(path.clone());
            return;
        }
        let _ = fs::remove_file(path);
    }

    pub fn process_gone(&mut self, pid: Pid) {
        if let Some(writer) = self.writers.remove(&pid) {
            writer.remove_maps();
        }
    }

    pub fn finish(&mut self, context: &mut Context) {
        self.stop_survivors(context);
        self.keep_users_files(context);
    }

    /// A runtime appends to its dump until it exits, which would fill the disk through a file that nobody can see.
    fn stop_survivors(&self, context: &mut Context) {
        let is_alive = |pid: Pid| proc::is_alive(Task::main_thread_of(pid));
        let mut requests = Vec::new();
        for (&pid, writer) in &self.writers {
            if writer.has_dump && is_alive(pid) {
                requests.push((pid, writer.temporary_path().and_then(|folder| ipc::disable_perf_map(pid, &folder))));
            }
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        let mut still_writing = Vec::new();
        for (pid, request) in requests {
            if !request.is_some_and(|request| request.succeeds_by(deadline)) && is_alive(pid) {
                still_writing.push(pid.to_string());
            }
        }
        if !still_writing.is_empty() {
            let message = format!(
                "These .NET processes did not confirm that they have closed their jitdumps, which may go on growing \
                 unseen on the results' disk: {}.",
                still_writing.join(", ")
            );
            context.warn("dotnet_dump_open", message, "The room is freed when they end. `--no-inject` causes no dump.");
        }
    }

    fn keep_users_files(&self, context: &mut Context) {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        // The launch asks for no perf map.
        let is_map = |file: &Path| {
            let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            name.starts_with("perf") && name.ends_with(".map")
        };
        for file in files.filter(|file| is_map(file) || self.users_dumps.contains(file)) {
            let fix = "To have them written elsewhere, also set DOTNET_PerfMapJitDumpPath.";
            match keep(&file) {
                Ok(()) => {
                    let message = "The perf maps and jitdumps that a .NET process has asked for itself are in /tmp.";
                    context.tally.note(Diagnostic::info("dotnet_files_kept", message, fix));
                }
                Err(error) => {
                    let message =
                        format!("A .NET process's own perf map or jitdump could not be put in /tmp: {error}.");
                    context.warn("dotnet_files_lost", message, fix);
                }
            }
        }
    }
}
