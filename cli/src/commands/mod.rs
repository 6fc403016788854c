//! One module for each command, with its flags.

pub mod collect;
pub mod daemon;
pub mod demo;
pub mod diff;
pub mod doctor;
mod env;
pub mod export;
pub mod import;
pub mod report;
pub mod runs;
pub mod serve;
pub mod share;
mod sheet;
pub mod sql;
mod summary;
mod threading;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fathom_collector::{debug_search_from_environment, finalize};
use fathom_store::{Results, Run};

use crate::args::{Cli, Command};
use crate::progress::Progress;

pub fn run(cli: Cli) -> Result<ExitCode> {
    if let Command::Sample(sample) = &cli.command {
        return sample.run().map(|()| ExitCode::SUCCESS);
    }
    let results = &cli.results()?;
    match cli.command {
        Command::Collect(collect) => return collect.run(results),
        Command::Doctor(doctor) => return doctor.run(results),
        Command::Diff(diff) => return diff.run(results),
        Command::Share(share) => share.run(results),
        Command::Import(import) => import.run(results),
        Command::Daemon(daemon) => daemon.run(results),
        Command::Demo(demo) => demo.run(results),
        Command::Env => env::run(results),
        Command::Control(steer) => steer.run(results),
        Command::Serve(serve) => serve.run(results, None),
        Command::List(list) => list.run(results),
        Command::Report(report) => report.run(results),
        Command::Sql(sql) => sql.run(results),
        Command::Export(export) => export.run(results),
        Command::Finalize(finalize) => finalize.run(results),
        Command::Rm(remove) => remove.run(results),
        Command::Sample(sample) => sample.run(),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Finds a run, and finalizes it if its recorder has died. If that fails, it still opens from its journal.
fn find_run(results: &Results, name: &str) -> Result<Run> {
    let run = results.find_or_open(name)?;
    let _progress = Progress::start(&format!("Recovering {}", run.id()));
    let _ = finalize::recover(&run, &debug_search_from_environment(&[]));
    Ok(run)
}

fn recover_all(results: &Results) {
    let _progress = Progress::start("Recovering interrupted runs");
    finalize::recover_all(results, &debug_search_from_environment(&[]));
}

/// This binary, by a path that also works after an upgrade has replaced the file.
pub fn own_program() -> PathBuf {
    std::env::current_exe()
        .ok()
        .filter(|path| path.exists())
        .unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}

/// The message in what a failed `fathom` has printed.
pub fn error_in(printed: &str) -> &str {
    printed.lines().find_map(|line| Some(line.split_once("error: ")?.1)).unwrap_or(printed.trim())
}
