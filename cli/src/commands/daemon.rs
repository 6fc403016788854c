//! `fathom daemon`.

use anyhow::Result;
use clap::Subcommand;
use fathom_collector::daemon;
use fathom_schemas::units::{bytes, counted};
use fathom_store::Results;

use crate::output::{Format, Printing, print_json, tell};
use crate::progress::Progress;

#[derive(Debug, Subcommand)]
pub enum Daemon {
    /// Say whether the results folder's daemon is running. Its JSON is one object
    Status(Printing),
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
            Daemon::Run { private: true } => daemon::serve_one(results)?,
            Daemon::Run { private: false } => daemon::serve(results)?,
            Daemon::Status(printing) => status(results, printing)?,
            Daemon::Stop => {
                let progress = Progress::start("Waiting for the daemon to save its runs");
                let stopped = daemon::stop(results);
                drop(progress);
                tell(
                    &stopped.map_or("No daemon is running.\n".to_owned(), |pid| {
                        format!("Stopped the daemon (pid {pid}).\n")
                    }),
                );
            }
        }
        Ok(())
    }
}

fn status(results: &Results, printing: Printing) -> Result<()> {
    let found = daemon::status(results);
    let found = found.as_ref();
    let names = ["running", "pid", "version", "recordings", "cache_bytes"];
    let values = fathom_schemas::row![
        found.is_some(),
        found.map(|hello| hello.pid),
        found.map(|hello| &hello.version),
        found.map(|hello| hello.recordings),
        found.map(|hello| hello.cache_bytes),
    ];
    if printing.format == Format::Json {
        let fields =
            names.iter().zip(&values).map(|(name, value)| Ok((name.to_string(), serde_json::to_value(value)?)));
        return Ok(print_json(&format!("{}\n", serde_json::Value::Object(fields.collect::<Result<_>>()?)))?);
    }
    let describe = || match found {
        Some(hello) => format!(
            "The daemon is running: pid {}, version {}, {}, {} cached.\n",
            hello.pid,
            hello.version,
            counted(hello.recordings.into(), "live run"),
            bytes(hello.cache_bytes)
        ),
        None => "No daemon is running. The next `fathom collect` starts one.\n".to_owned(),
    };
    Ok(printing.print(&fathom_schemas::table::Table::new(&names, [values]), describe)?)
}
