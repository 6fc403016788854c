//! Gives the web server its hands: the collector, which the backend itself does not link.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fathom_backend::server::Host;
use fathom_collector::{daemon, debug_search_from_environment, finalize, import, machine};
use fathom_schemas::api::{CollectForm, DoctorRow, RunningProcess, TargetKind};
use fathom_schemas::daemon::Control;
use fathom_schemas::manifest::Analysis;
use fathom_store::{Results, Run};

use crate::commands::{doctor, error_in, own_program};

const START_PATIENCE: Duration = Duration::from_secs(30);
/// A program that cannot be executed takes its new run with it, within this time.
const EXEC_PATIENCE: Duration = Duration::from_millis(150);

pub struct ThisMachine(pub Results);

impl ThisMachine {
    /// Runs the very command that the page shows, apart from the server, so that neither ends with the other.
    fn start(&self, form: &CollectForm) -> Result<String> {
        self.0.ensure_writable()?;
        let (uuid, arguments) =
            (uuid::Uuid::new_v4().to_string(), fathom_collect_form::arguments(form).map_err(anyhow::Error::msg)?);
        let output = tempfile::Builder::new().prefix(".output").append(true).tempfile_in(self.0.path())?;
        let mut command = Command::new(own_program());
        command
            .arg("--results")
            .arg(self.0.path())
            .args(&arguments[..2])
            .args(["--quiet", "--uuid", &uuid])
            .args(&arguments[2..]);
        command.stdin(Stdio::null()).stdout(output.as_file().try_clone()?).stderr(output.as_file().try_clone()?);
        if form.target == TargetKind::Launch && !form.folder.is_empty() {
            let in_home = Path::new(&form.folder).strip_prefix("~").ok().zip(std::env::home_dir());
            let folder = in_home.map_or_else(|| form.folder.as_str().into(), |(rest, home)| home.join(rest));
            ensure!(folder.is_dir(), "there is no folder `{}`. Check the working folder", form.folder);
            command.current_dir(folder);
        }
        fathom_collector::detach(&mut command);
        let (mut child, started, mut appeared) =
            (command.spawn().context("cannot start `fathom collect`")?, Instant::now(), None);
        loop {
            let has_ended = child.try_wait()?.is_some();
            match self.0.find(&uuid) {
                Ok(run) if has_ended || appeared.get_or_insert_with(Instant::now).elapsed() > EXEC_PATIENCE => {
                    output.persist(run.output_path())?;
                    std::thread::spawn(move || child.wait());
                    return Ok(uuid);
                }
                Err(_) if has_ended => bail!("{}", error_in(&fs::read_to_string(output.path())?)),
                _ => ensure!(started.elapsed() < START_PATIENCE, "the run has not begun in time. Open the self-check"),
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Host for ThisMachine {
    fn recover(&self) {
        finalize::recover_all(&self.0, &debug_search_from_environment(&[]));
    }

    fn doctor(&self, analyses: &[Analysis]) -> Result<Vec<DoctorRow>, String> {
        doctor::examine(&self.0, analyses, &|_| {}).map(|examined| examined.rows).map_err(|error| format!("{error:#}"))
    }

    fn processes(&self) -> Vec<RunningProcess> {
        machine::processes()
    }

    fn collect(&self, form: &CollectForm) -> Result<String, String> {
        self.start(form).map_err(|error| format!("{error:#}"))
    }

    fn control(&self, run: &Run, control: &Control) -> Result<(), String> {
        daemon::control(run, control).map_err(|error| error.to_string())
    }

    fn import(&self, file: fs::File, title: &str) -> Result<Run, String> {
        let debug_files = debug_search_from_environment(&[]);
        let request = import::Request { title, name: None, provenance: Default::default(), debug_files };
        import::import(file, &self.0, &request).map_err(|error| error.to_string())
    }

    fn query_command(&self) -> Command {
        let mut command = Command::new(own_program());
        command.arg("--results").arg(self.0.address()).args(["sql", "--for-server", "-"]);
        command
    }
}
