//! The test bench: one test's scratch folder, with its own results and daemon, and helpers that run `fathom` in it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fathom_store::{Results, Run, Snapshot};
use serde_json::Value;
use tempfile::TempDir;

use crate::binary::{fathom_binary, public_binary};
use crate::process::{Finished, Running, finish, runs_as_root, wait_for, wait_until};
use crate::stacks::Stacks;

pub const ENGINES: [&str; 2] = ["perf", "ptrace"];
/// The ordinary user that tests become when they run as root.
pub const NOBODY: u32 = 65534;

/// Commands run in its folder. Dropping it stops its daemon and removes the folder.
pub struct Bench {
    folder: TempDir,
    results: PathBuf,
    pub(crate) user: Option<u32>,
    analysis: &'static str,
    engine: Option<&'static str>,
    /// The words that go before every command, such as `prlimit --nofile=64`.
    wrapper: Vec<OsString>,
    variables: Vec<(String, OsString)>,
    sees_other_programs: bool,
}

impl Default for Bench {
    fn default() -> Bench {
        Bench::new()
    }
}

impl Bench {
    pub fn new() -> Bench {
        let folder = tempfile::Builder::new().prefix("fathom-test-").tempdir().unwrap();
        let results = folder.path().join("results");
        Bench {
            folder,
            results,
            user: None,
            analysis: "hotspots",
            engine: None,
            wrapper: Vec::new(),
            variables: Vec::new(),
            sees_other_programs: false,
        }
    }

    /// A bench whose commands run as an ordinary user: [`NOBODY`] if the tests run as root, else their own user.
    pub fn unprivileged() -> Bench {
        let mut bench = Bench::new();
        if runs_as_root() {
            std::os::unix::fs::chown(bench.folder(), Some(NOBODY), Some(NOBODY)).unwrap();
            fs::set_permissions(bench.folder(), fs::Permissions::from_mode(0o755)).unwrap();
            bench.user = Some(NOBODY);
        }
        bench
    }

    /// Sets the analysis of `collect` commands, which is `hotspots` by default.
    pub fn analysing(mut self, analysis: &'static str) -> Bench {
        self.analysis = analysis;
        self
    }

    /// Sets the engine of `collect` commands.
    pub fn on(mut self, engine: &'static str) -> Bench {
        eprintln!("on the {engine} engine");
        self.engine = Some(engine);
        self
    }

    /// Runs every command under a seccomp filter that fails `perf_event_open`, as in a container.
    pub fn without_perf(self) -> Bench {
        let filter = self.build("forbid.c", &[]);
        self.through(&[filter.as_str(), "perf"])
    }

    /// Runs every command through a program that executes its last arguments, such as `prlimit --nofile=64`.
    pub fn through(mut self, wrapper: &[&str]) -> Bench {
        self.wrapper.extend(wrapper.iter().map(OsString::from));
        self
    }

    pub fn with_variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Bench {
        self.variables.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Keeps the finding `cpus_taken` in what [`Bench::json`] returns.
    pub fn seeing_other_programs(mut self) -> Bench {
        self.sees_other_programs = true;
        self
    }

    /// Keeps the results in this folder, relative to the bench's.
    pub fn with_results(mut self, folder: &str) -> Bench {
        self.results = self.path(folder);
        self
    }

    pub fn engine(&self) -> &'static str {
        self.engine.unwrap_or("auto")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn results(&self) -> &Path {
        &self.results
    }

    pub fn binary(&self) -> &'static Path {
        if self.user.is_some() { public_binary() } else { fathom_binary() }
    }

    /// A command for any program, which runs as the bench's user and in its folder and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.wrapper.iter().map(OsString::as_os_str).chain([program.as_ref()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder()).stdin(Stdio::null());
        command.env("FATHOM_RESULTS", &self.results).env("XDG_CACHE_HOME", self.path("cache"));
        command.env_remove("DEBUGINFOD_URLS").env_remove("DEBUGINFOD_CACHE_PATH").env_remove("FATHOM_LOG");
        // Cargo sets it for tests. Every target's loader would search its folders, and those calls would be counted.
        command.env_remove("LD_LIBRARY_PATH");
        // No test may reach a real bucket.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
            command.env_remove(name);
        }
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("HOME", self.folder()).env_remove("XDG_RUNTIME_DIR");
        }
        command.envs(self.variables.iter().cloned());
        command
    }

    /// `fathom` with these arguments, not yet started.
    pub fn fathom(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.binary());
        command.args(arguments);
        command
    }

    /// Runs `fathom`, whatever its status.
    #[track_caller]
    pub fn attempt(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.fathom(arguments))
    }

    /// Runs `fathom`, which must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.attempt(arguments).ok()
    }

    /// `fathom collect` with the bench's analysis and engine, not yet started.
    pub fn collector(&self, arguments: &[&str]) -> Command {
        let mut command = self.fathom(&["collect", self.analysis]);
        if let Some(engine) = self.engine {
            command.args(["--engine", engine]);
        }
        command.args(arguments);
        command
    }

    /// Collects, as in `bench.collect(&["--", &program, "300"])`. It must succeed.
    #[track_caller]
    pub fn collect(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.collector(arguments)).ok()
    }

    #[track_caller]
    pub fn start_collecting(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.collector(arguments))
    }

    /// Starts a program of the test's own, for Fathom to attach to.
    #[track_caller]
    pub fn start(&self, words: &[&str]) -> Running {
        Running::start(self.command(words[0]).args(&words[1..]))
    }

    /// Runs `fathom` with `--format json`. A summary comes without the finding `cpus_taken`, which the other tests would
    /// put before the one that a test is about.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let printed = self.run(&[arguments, &["--format", "json"]].concat()).stdout;
        let mut json: Value = serde_json::from_str(&printed).unwrap_or_else(|error| panic!("{error} in: {printed}"));
        if let Some(rows) = json.as_array_mut().filter(|_| !self.sees_other_programs) {
            rows.retain(|row| row["section"] != "finding" || row["name"] != "cpus_taken");
        }
        json
    }

    /// The rows of a query on the last run.
    #[track_caller]
    pub fn sql(&self, query: &str) -> Vec<Value> {
        self.sql_on("last", query)
    }

    #[track_caller]
    pub fn sql_on(&self, run: &str, query: &str) -> Vec<Value> {
        serde_json::from_value(self.json(&["sql", "--run", run, query])).unwrap()
    }

    /// The first value of a query on the last run; 0 for null.
    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        let rows = self.sql(query);
        let value = rows[0].as_object().unwrap().values().next().unwrap();
        if value.is_null() { 0 } else { value.as_i64().unwrap() }
    }

    /// The first column of a query on the last run, without its nulls.
    #[track_caller]
    pub fn texts(&self, query: &str) -> Vec<String> {
        let first = |row: &Value| Some(row.as_object()?.values().next()?.as_str()?.to_owned());
        self.sql(query).iter().filter_map(first).collect()
    }

    /// The codes of the last run's diagnostics.
    #[track_caller]
    pub fn diagnostics(&self) -> Vec<String> {
        self.texts("select code from diagnostics")
    }

    #[track_caller]
    pub fn has_diagnostic(&self, code: &str) -> bool {
        self.diagnostics().iter().any(|found| found == code)
    }

    /// The last run's stacks, weighted by its default event.
    #[track_caller]
    pub fn stacks(&self) -> Stacks {
        self.stacks_of("last")
    }

    #[track_caller]
    pub fn stacks_of(&self, run: &str) -> Stacks {
        Stacks::parse(&self.run(&["export", run, "--format", "folded"]).stdout)
    }

    /// The last run's stacks under these flags of `fathom export`, such as `["--event", "wait_time"]`.
    #[track_caller]
    pub fn stacks_with(&self, flags: &[&str]) -> Stacks {
        Stacks::parse(&self.run(&[&["export", "last", "--format", "folded"], flags].concat()).stdout)
    }

    /// Imports folded stacks as a run. `arguments` are added to `fathom import`.
    #[track_caller]
    pub fn import_folded(&self, stacks: &str, arguments: &[&str]) {
        std::fs::write(self.path("stacks.folded"), stacks).unwrap();
        self.run(&[&["import", "stacks.folded"], arguments].concat());
    }

    /// Creates an empty file. Workloads poll for such files, to move to their next phase or to end.
    pub fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    pub fn last_run(&self) -> Run {
        Results::new(&self.results).find("last").unwrap()
    }

    /// Waits until the last run has this many samples on disk, and returns how many it has.
    #[track_caller]
    pub fn wait_for_samples(&self, wanted: i64) -> i64 {
        wait_for("samples", || {
            let (snapshot, _) = Snapshot::open(&Results::new(&self.results).find("last").ok()?).ok()?;
            let batches = snapshot.samples(&[0], 0, 1).ok()?.flatten();
            let count: i64 = batches.map(|batch| batch.num_rows() as i64).sum();
            (count >= wanted).then_some(count)
        })
    }

    /// Collects until there are enough samples to judge, however busy the machine is.
    #[track_caller]
    pub fn record_a_while(&self, arguments: &[&str]) {
        let run_count = || Results::new(&self.results).runs().unwrap().len();
        let count_before = run_count();
        let collecting = self.start_collecting(arguments);
        wait_until("the run to begin", || run_count() > count_before || collecting.exit_code().is_some());
        assert_eq!(collecting.exit_code(), None);
        self.wait_for_samples(400);
        self.run(&["control", "last", "stop"]);
        collecting.wait();
    }

    #[track_caller]
    pub fn daemon_pid(&self) -> Option<u32> {
        self.json(&["daemon", "status"])["pid"].as_u64().map(|pid| pid as u32)
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let runs = Results::new(&self.results).runs().unwrap_or_default();
            for run in runs.iter().rev().take(2) {
                eprintln!("the log of {}:\n{}", run.id(), run.log_text(4096).unwrap_or_default());
            }
        }
        if self.results.exists() {
            self.attempt(&["daemon", "stop"]);
        }
    }
}
