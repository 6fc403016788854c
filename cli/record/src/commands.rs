//! `control`, and the commands by which Fathom itself starts this binary.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use fathom_record::control::Order;
use fathom_record::messages::print_stderr;
use fathom_record::{Options, Place, failure};
use fathom_schemas::daemon::Failure;
use fathom_session::client::Finalizer;
use fathom_session::install::SampleProgram;
use fathom_session::{daemon, remote, standalone};
use fathom_store::{Results, Run};

use crate::to_file::{NoticePrinter, print_errors};

static SAMPLE: SampleProgram = SampleProgram {
    gzipped_static_binary: include_bytes!(concat!(env!("OUT_DIR"), "/static-sample.gz")),
    gzipped_binary: include_bytes!(concat!(env!("OUT_DIR"), "/small-sample.gz")),
    source: &[],
};

pub fn is_first_word(word: &OsStr) -> bool {
    ["control", "relay", "daemon", "--results"].iter().any(|known| word == *known)
}

#[derive(Debug, Parser)]
#[command(name = "fathom-record")]
pub struct Commands {
    #[arg(long, global = true, hide = true)]
    results: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Pause, resume, mark or stop a recording of yours on this machine
    Control {
        /// The recording's --name, or `last`
        run: String,
        #[command(flatten)]
        order: Order,
    },
    /// Serve `fathom --ssh` on standard input and output
    #[command(hide = true)]
    Relay,
    /// Record into the results folder, as a stage of the self-check
    #[command(hide = true)]
    Collect(Box<Options>),
    /// Be the private recorder of the client on standard input
    #[command(hide = true)]
    Daemon {
        #[arg(value_parser = ["run"])]
        action: String,
        #[arg(long)]
        private: bool,
    },
}

impl Commands {
    pub fn run(self) -> Result<ExitCode> {
        let results = self.results.map(Results::new).context("--results is missing");
        match self.command {
            Command::Control { run, order } => {
                let (control, done) = order.into_control();
                standalone::control_streamed(&find_live_run(&run)?, &control)?;
                print_stderr(&format!("{done}.\n"));
            }
            Command::Relay => remote::relay(&SAMPLE, |options, scratch, observer| {
                let options: Options =
                    serde_json::from_value(options).map_err(|cause| Failure::without_fix(cause.to_string()))?;
                options.check_events().map_err(Failure::without_fix)?;
                options
                    .record(&Place::standalone(&scratch.results, &scratch.lasting), observer)
                    .map_err(|error| failure::to_failure(&error))
            })?,
            Command::Collect(options) => {
                let results = &results?;
                let place = Place::standalone(results, results);
                let outcome = options.record(&place, Arc::new(NoticePrinter { is_quiet: true }))?;
                return Ok(ExitCode::from(outcome.status(print_errors(&outcome))));
            }
            Command::Daemon { .. } => daemon::serve_one(&results?, Finalizer::SEALING)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn find_live_run(name: &str) -> Result<Run> {
    let is_meant = |run: &Run| name == "last" || run.manifest().is_ok_and(|found| found.name.as_deref() == Some(name));
    standalone::live_runs().into_iter().rfind(is_meant).with_context(|| {
        format!(
            "there is no recording `{name}`. Run this as the same user, with the same TMPDIR and in the file's folder"
        )
    })
}
