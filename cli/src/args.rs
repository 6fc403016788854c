//! The command line. docs/cli.md is made from it.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};
use fathom_schemas::units::{SECOND_NS, parse_duration};
use fathom_store::Results;

use crate::commands::{collect, daemon, demo, diff, doctor, export, import, report, runs, serve, share, sql};

const EXAMPLES: &str = "\
Examples:
  fathom demo                              See it work on a built-in sample
  fathom collect hotspots -- ./program     Profile a program
  fathom report last hotspots              Print its hottest functions
  fathom diff r000hs r001hs                Say what changed, and whether that is real
  fathom serve                             Explore every run in a browser

RUN is an id such as r000hs, a --name, the path of a run's folder, or `last`.";

/// A profiler for Linux that you use in a browser.
#[derive(Debug, Parser)]
#[command(name = "fathom", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Cli {
    /// The folder of runs [default: $FATHOM_RESULTS, else ~/.local/share/fathom]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    results: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Profile a built-in sample and open it in the browser
    Demo(demo::Demo),
    /// Record a program, a running process, a cgroup or the whole system
    Collect(collect::Collect),
    /// Pause, resume, mark or stop a live run
    Control(runs::Steer),
    /// Print the variables that let a program started elsewhere record its JIT code and tasks for a later attach
    #[command(
        after_help = "Example:\n  eval \"$(fathom env)\"; ./server &\n  fathom collect hotspots --process server"
    )]
    Env,
    /// Serve the web app, and print its link
    Serve(serve::Serve),
    /// List the runs
    List(runs::List),
    /// Print a run's summary, hotspots, call tree, callers, lines, threads, locks or log
    Report(report::Report),
    /// Query runs with read-only SQL
    Sql(sql::Sql),
    /// Compare two runs, or two ranges of one
    Diff(diff::Diff),
    /// Make, list or revoke read-only links
    Share(share::Share),
    /// Make a run of another tool's profile, or of a bundle
    Import(import::Import),
    /// Write a run as one page, as a bundle, or in another tool's format
    Export(export::Export),
    /// Name a run's frames again, with more debug files
    Finalize(runs::Finalize),
    /// Delete runs
    Rm(runs::Remove),
    /// Check what works on this machine, by really collecting
    Doctor(doctor::Doctor),
    /// Look at the background recorder, or stop it
    #[command(subcommand)]
    Daemon(daemon::Daemon),
    /// The program that `demo` and `doctor` profile
    #[command(hide = true)]
    Sample(demo::Sample),
}

impl Cli {
    pub fn results(&self) -> anyhow::Result<Results> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = || variable("XDG_DATA_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/share")));
        let folder =
            self.results.clone().or_else(|| variable("FATHOM_RESULTS")).or_else(|| Some(data()?.join("fathom")));
        folder
            .map(Results::new)
            .context("there is no home folder to keep runs in. Pass --results DIR, or set FATHOM_RESULTS")
    }
}

/// A parser for one of `all`, which `--help` then lists.
pub fn one_of<T: Copy + Default + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|&value| name(value)))
        .map(move |text| all.iter().copied().find(|&value| name(value) == text).unwrap_or_default())
}

/// Nanoseconds, above 0. A bare number is seconds.
pub fn length_of_time(text: &str) -> Result<i64, String> {
    Some(parse_duration(text, SECOND_NS)?).filter(|&ns| ns > 0).ok_or_else(|| "it must be longer than 0".to_owned())
}
