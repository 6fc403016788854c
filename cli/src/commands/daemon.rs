//! `fathom daemon`: asks about the background recorder, stops it, or runs as it.

use anyhow::Result;
use clap::Subcommand;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::units::{bytes, counted};
use fathom_session::client::Finalizer;
use fathom_session::daemon;
use fathom_store::Results;

use crate::output::{Format, OutputFlags, print_json, print_stderr};
use crate::progress::Progress;

#[derive(Debug, Subcommand)]
pub enum Daemon {
    /// Say whether the results folder's daemon is running. Its JSON is one object
    Status(OutputFlags),
    /// Save its live runs, and end it
    Stop,
    /// Be the daemon. Commands start it by themselves
    #[command(hide = true)]
    Run {
        /// Record one run for the client on standard input
        #[arg(long)]
        private: bool,
    },
}

impl Daemon {
    pub fn run(self, results: &Results) -> Result<()> {
        match self {
            Daemon::Run { private: true } => daemon::serve_one(results, Finalizer::PUBLISHING)?,
            Daemon::Run { private: false } => daemon::serve(results)?,
            Daemon::Status(output) => print_status(results, output)?,
            Daemon::Stop => {
                let progress = Progress::start("Waiting for the daemon to save its runs");
                let stopped_pid = daemon::stop(results);
                drop(progress);
                match stopped_pid {
                    Some(pid) => print_stderr(&format!("Stopped the daemon (pid {pid}).\n")),
                    None => print_stderr("No daemon is running.\n"),
                }
            }
        }
        Ok(())
    }
}

fn print_status(results: &Results, output: OutputFlags) -> Result<()> {
    let running = daemon::status(results);
    let running = running.as_ref();
    let names = ["running", "pid", "version", "recordings", "cache_bytes"];
    let values = row![
        running.is_some(),
        running.map(|daemon| daemon.pid),
        running.map(|daemon| &daemon.version),
        running.map(|daemon| daemon.recordings),
        running.map(|daemon| daemon.cache_bytes),
    ];
    if output.format == Format::Json {
        let mut object = serde_json::Map::new();
        for (name, value) in names.iter().zip(&values) {
            object.insert(name.to_string(), serde_json::to_value(value)?);
        }
        return Ok(print_json(&format!("{}\n", serde_json::Value::Object(object)))?);
    }
    let describe = || match running {
        Some(daemon) => format!(
            "The daemon is running: pid {}, version {}, {}, {} cached.\n",
            daemon.pid,
            daemon.version,
            counted(daemon.recordings.into(), "live run"),
            bytes(daemon.cache_bytes)
        ),
        None => "No daemon is running. The next `fathom collect` starts one.\n".to_owned(),
    };
    Ok(output.print(&Table::new(&names, [values]), describe)?)
}
