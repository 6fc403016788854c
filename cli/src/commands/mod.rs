//! One module for each command, with its flags.

pub mod collect;
pub mod daemon;
pub mod demo;
pub mod diff;
pub mod doctor;
mod env;
pub mod export;
pub mod history;
pub mod import;
mod manual;
pub mod prune;
pub mod push;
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

use anyhow::{Result, anyhow};
use fathom_collector::{debug_search_from_environment, finalize};
use fathom_store::{Results, Run};

use crate::args::{Cli, Command};
use crate::progress::Progress;

pub fn run(cli: Cli) -> Result<ExitCode> {
    let chosen = cli.results();
    if let Ok(results) = &chosen {
        clear_leftovers(results);
    }
    let any = || chosen.as_ref().map_err(|error| anyhow!("{error:#}"));
    let local = || any().and_then(|results| Ok(results.ensure_local().map(|()| results)?));
    match cli.command {
        Command::Collect(collect) => return collect.run(local()?),
        Command::Doctor(doctor) => return doctor.run(local()?),
        Command::Diff(diff) => return diff.run(any()?),
        Command::Import(import) => return import.run(local()?),
        Command::Demo(demo) => demo.run(local()?),
        Command::Control(steer) => steer.run(local()?),
        Command::Env => env::run(local()?),
        Command::Finalize(finalize) => finalize.run(local()?),
        Command::Daemon(daemon) => daemon.run(local()?),
        Command::Serve(serve) => serve.run(any()?, None),
        Command::List(list) => list.run(any()?),
        Command::Report(report) => report.run(any()?),
        Command::Sql(sql) => sql.run(any()?),
        Command::History(history) => history.run(any()?),
        Command::Push(push) => push.run(any()?),
        Command::Share(share) => share.run(any()?),
        Command::Export(export) => export.run(any()?),
        Command::Rm(remove) => remove.run(any()?),
        Command::Prune(prune) => prune.run(any()?),
        Command::Completions { shell } => manual::completions(shell),
        Command::Manual { folder } => manual::write_pages(&folder),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// A killed command cannot clean up, so the next one does.
fn clear_leftovers(results: &Results) {
    results.clear_leftovers();
    fathom_collector::private_maps::remove_orphans(results);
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
