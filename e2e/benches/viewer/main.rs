//! Times the server on large generated runs, over HTTP, as the browser uses it. docs/performance.md has the
//! figures.
//!
//! `cargo bench --bench viewer -- [--keep DIR | --from DIR] [--rounds N] [--no-sql] [RUN]...`

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a benchmark that cannot go on should stop at once")]

mod engines;
mod generate;
mod page;
mod program;
mod random;

use std::path::{Path, PathBuf};
use std::time::Duration;

use fathom_e2e::Server;
use fathom_schemas::units::{bytes, count};
use fathom_store::{Results, Run};

use generate::{RECIPES, Recipe};
use page::{Page, Step};

#[derive(Default)]
struct Options {
    /// Only generate the runs, into this results folder.
    keep: Option<PathBuf>,
    /// Measure the runs that `--keep` left in this folder.
    from: Option<PathBuf>,
    rounds: usize,
    skips_sql: bool,
    /// Empty means all.
    runs: Vec<String>,
}

fn options() -> Options {
    let mut options = Options { rounds: 3, ..Options::default() };
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        match word.as_str() {
            "--keep" => options.keep = Some(words.next().expect("--keep takes a folder").into()),
            "--from" => options.from = Some(words.next().expect("--from takes a folder").into()),
            "--rounds" => options.rounds = words.next().and_then(|n| n.parse().ok()).expect("--rounds takes a number"),
            "--no-sql" => options.skips_sql = true,
            "--bench" => {}
            _ => {
                assert!(RECIPES.iter().any(|recipe| recipe.name == word), "the runs are 10m, 100m, deep and threads");
                options.runs.push(word);
            }
        }
    }
    options
}

/// The longest that the steps of a visit should take.
struct Goals {
    opening: Duration,
    interaction: Duration,
}

fn goals(recipe: &Recipe) -> Option<Goals> {
    match recipe.name {
        "10m" => Some(Goals { opening: Duration::from_secs(1), interaction: Duration::from_millis(300) }),
        "100m" => Some(Goals { opening: Duration::from_secs(3), interaction: Duration::from_secs(1) }),
        _ => None,
    }
}

/// Each round is a list of the same steps.
fn print(rounds: &[Vec<Step>], goal_of: impl Fn(usize) -> Option<Duration>) {
    for (index, step) in rounds.first().into_iter().flatten().enumerate() {
        let mut times: Vec<_> = rounds.iter().map(|round| round[index].took).collect();
        times.sort();
        let median = times[times.len() / 2];
        let worst = times[times.len() - 1];
        let reply = if step.bytes > 0 { bytes(step.bytes as u64) } else { String::new() };
        let verdict = if goal_of(index).is_some_and(|goal| median > goal) { "  over the goal" } else { "" };
        println!("{:<34}{:>7} ms{:>7} ms{reply:>10}{verdict}", step.name, median.as_millis(), worst.as_millis());
    }
}

fn measure(fathom: &Path, results: &Results, run: &Run, recipe: &Recipe, options: &Options) {
    println!("\n{}: {} samples, {} on disk", recipe.name, count(recipe.samples as i64), bytes(run.size_bytes()));
    println!("{:<34}{:>10}{:>10}{:>10}", "", "median", "worst", "replies");
    let bucket_ns = run.manifest().unwrap().tally.elapsed_ns / 1000;
    let mut visits = Vec::new();
    let mut scans = Vec::new();
    let mut peak_bytes = 0;
    let compares_engines = goals(recipe).is_some() && !options.skips_sql;
    for _ in 0..options.rounds {
        let mut command = std::process::Command::new(fathom);
        command.arg("--results").arg(results.path());
        let server = Server::start(command);
        let page = Page { server: &server, run: recipe.name };
        visits.push(std::iter::once(page.open()).chain(page.explore()).collect());
        peak_bytes = peak_bytes.max(server.peak_bytes());
        if compares_engines {
            scans.push(engines::datafusion(&page, bucket_ns));
        }
    }
    print(&visits, |step| goals(recipe).map(|goals| if step == 0 { goals.opening } else { goals.interaction }));
    println!("{:<34}{:>10}", "The server's peak memory", bytes(peak_bytes));
    print(&scans, |_| None);
    if compares_engines {
        match (0..options.rounds).map(|_| engines::duckdb(run, bucket_ns)).collect::<Option<Vec<_>>>() {
            Some(rounds) => print(&rounds, |_| None),
            None => println!("DuckDB: skipped, as `python3` cannot import it. Run `pip install duckdb`."),
        }
    }
}

fn main() {
    let options = options();
    let scratch = tempfile::tempdir().unwrap();
    let results = Results::new(options.keep.as_deref().or(options.from.as_deref()).unwrap_or(scratch.path()));
    for recipe in RECIPES.iter().filter(|recipe| options.runs.is_empty() || options.runs.contains(&recipe.name.into()))
    {
        let run = if options.from.is_some() { results.find(recipe.name).unwrap() } else { recipe.write(&results) };
        if options.keep.is_some() {
            println!("{} is {}", recipe.name, run.path().display());
        } else {
            measure(fathom_e2e::fathom_binary(), &results, &run, recipe, &options);
        }
    }
}
