//! The command line. docs/cli.md is made from it.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, Subcommand};
use fathom_bucket::{Bucket, is_address};
use fathom_schemas::text::is_unprintable;
use fathom_schemas::units::{SECOND_NS, parse_duration, parse_size};
use fathom_store::Results;

use crate::commands::{
    collect, daemon, demo, diff, doctor, export, history, import, prune, push, report, runs, serve, share, sql,
};

const DEFAULT_CACHE_BYTES: u64 = 5_000_000_000;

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
    /// The folder of runs, or s3://BUCKET/PREFIX [default: $FATHOM_RESULTS, else ~/.local/share/fathom]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    results: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Exits on a mistake, with clap's message and a tip for the most common one.
    pub fn from_arguments() -> Cli {
        Cli::try_parse().unwrap_or_else(|mut error| {
            let stray =
                error.get(ContextKind::InvalidArg).map(ToString::to_string).filter(|word| !word.starts_with('-'));
            let is_collect = std::env::args_os().any(|word| word == "collect");
            if let Some(program) = stray.filter(|_| is_collect && error.kind() == ErrorKind::UnknownArgument) {
                let tip = format!("put `--` before the program, as in `fathom collect hotspots -- {program}`");
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            // clap quotes the mistaken word as it is.
            if error.use_stderr() && std::env::args_os().any(|word| word.to_string_lossy().contains(is_unprintable)) {
                crate::output::tell(&error.render().to_string());
                std::process::exit(error.exit_code());
            }
            error.exit()
        })
    }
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
    /// Print a run's summary, hotspots, call tree, or another of its tables
    Report(report::Report),
    /// Query runs with read-only SQL
    Sql(sql::Sql),
    /// Compare two runs, or two ranges of one
    Diff(diff::Diff),
    /// Print a function's cost in each of the runs that have some labels
    History(history::History),
    /// Upload a run to a bucket, whole or not at all
    Push(push::Push),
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
    /// Delete the oldest runs, by age or by size
    Prune(prune::Prune),
    /// Check what works on this machine, by really collecting
    Doctor(doctor::Doctor),
    /// Look at the background recorder, or stop it
    #[command(subcommand)]
    Daemon(daemon::Daemon),
    /// Print a shell's script for completing commands
    #[command(after_help = "Example:\n  source <(fathom completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Manual { folder: PathBuf },
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Fathom's part of one of the user's folders.
fn own_folder(name: &str, in_home: &str) -> Option<PathBuf> {
    Some(variable(name).or_else(|| Some(std::env::home_dir()?.join(in_home)))?.join("fathom"))
}

fn bucket_results(address: &str) -> anyhow::Result<Results> {
    let caches =
        own_folder("XDG_CACHE_HOME", ".cache").context("there is no home folder for a cache. Set XDG_CACHE_HOME")?;
    let limit = variable("FATHOM_CACHE_SIZE").map(|size| parse_size(&size.to_string_lossy()));
    let limit = limit.transpose().map_err(|why| anyhow!("in FATHOM_CACHE_SIZE, {why}"))?;
    Ok(Bucket::at(address)?.results(&caches.join("buckets"), limit.unwrap_or(DEFAULT_CACHE_BYTES)))
}

impl Cli {
    pub fn results(&self) -> anyhow::Result<Results> {
        let chosen = self.results.clone().or_else(|| variable("FATHOM_RESULTS"));
        if let Some(address) = chosen.as_deref().and_then(|path| path.to_str()).filter(|text| is_address(text)) {
            return bucket_results(address);
        }
        chosen
            .or_else(|| own_folder("XDG_DATA_HOME", ".local/share"))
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

/// Ends the command as clap does for flags that do not go together.
pub fn refuse_flags(mistake: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{mistake}\n")).exit()
}

/// Nanoseconds, above 0. A bare number is seconds.
pub fn length_of_time(text: &str) -> Result<i64, String> {
    Some(parse_duration(text, SECOND_NS)?).filter(|&ns| ns > 0).ok_or_else(|| "it must be longer than 0".to_owned())
}
