//! `fathom prune`: deletes the oldest runs, by age or by size.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::{ArgGroup, Args};
use fathom_bucket::{Bucket, is_address};
use fathom_schemas::units::{bytes, counted, parse_size};
use fathom_store::{Results, Run};

use crate::args::parse_positive_duration;
use crate::output::{print, print_stderr, print_warning};
use fathom_record::labels::LabelFilter;

const EXAMPLES: &str = "\
Examples:
  fathom prune --older-than 30d --dry-run
  fathom prune --max-size 10GB
  fathom prune --older-than 7d --label branch=preview --results s3://profiles/shop

It prints the id of each run that it removes. A run that is recording, or whose manifest cannot be read, stays.";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("limit").required(true).multiple(true))]
pub struct Prune {
    /// Remove the runs that began longer ago than this, such as 30d or 12h
    #[arg(long, group = "limit", value_name = "TIME", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Remove the oldest runs until the rest take at most this much, such as 10GB
    #[arg(long, group = "limit", value_name = "SIZE", value_parser = parse_max_size)]
    max_size: Option<u64>,
    #[command(flatten)]
    label_filter: LabelFilter,
    /// Only say which runs would go
    #[arg(long, short = 'n')]
    dry_run: bool,
}

/// Refuses a bare number. One that was meant as days or gigabytes would remove nearly everything.
fn require_unit<'a>(text: &'a str, example: &str) -> Result<&'a str, String> {
    let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
    if has_unit { Ok(text) } else { Err(format!("it needs a unit, as in {example}")) }
}

fn parse_age(text: &str) -> Result<Duration, String> {
    let age_ns = parse_positive_duration(require_unit(text, "30d")?)?;
    Ok(Duration::from_nanos(age_ns as u64))
}

fn parse_max_size(text: &str) -> Result<u64, String> {
    parse_size(require_unit(text, "10GB")?)
}

struct Candidate {
    run: Run,
    started: SystemTime,
    size_bytes: u64,
}

impl Prune {
    /// The runs that have the wanted labels, oldest first.
    fn candidates(&self, results: &Results) -> Result<Vec<Candidate>> {
        let mut runs = Vec::new();
        for run in results.runs()? {
            match run.manifest() {
                Ok(manifest) if manifest.provenance.has_all(&self.label_filter.labels) => {
                    let started = manifest.started_unix_ns().map(|ns| UNIX_EPOCH + Duration::from_nanos(ns as u64));
                    let started = started.or(run.manifest_time()).unwrap_or_else(SystemTime::now);
                    runs.push(Candidate { started, size_bytes: run.size_bytes(), run });
                }
                Ok(_) => {}
                Err(problem) if problem.is_unknown_run() => {}
                Err(problem) => print_warning(&problem.to_string()),
            }
        }
        runs.sort_by_key(|candidate| candidate.started);
        Ok(runs)
    }

    pub fn run(self, results: &Results) -> Result<()> {
        let runs = self.candidates(results)?;
        let all_bytes: u64 = runs.iter().map(|candidate| candidate.size_bytes).sum();
        let mut freed_bytes = 0;
        let mut removed = 0;
        for Candidate { run, started, size_bytes } in &runs {
            if run.has_writer() {
                continue;
            }
            let is_too_old = self.older_than.is_some_and(|age| started.elapsed().is_ok_and(|elapsed| elapsed > age));
            let is_over_size = self.max_size.is_some_and(|limit| all_bytes - freed_bytes > limit);
            if !is_too_old && !is_over_size {
                continue;
            }
            if !self.dry_run {
                remove_if_present(run)?;
            }
            print(&format!("{}\n", run.id()))?;
            freed_bytes += size_bytes;
            removed += 1;
        }

        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        let noun = if self.label_filter.labels.is_empty() { "run" } else { "matching run" };
        let kept = counted(runs.len() as i64 - removed, noun);
        let freed = bytes(freed_bytes);
        let left = bytes(all_bytes - freed_bytes);
        print_stderr(&format!("{verb} {} ({freed}), leaving {kept} ({left}).\n", counted(removed, "run")));
        if !self.dry_run {
            remove_interrupted_pushes(results)?;
        }
        Ok(())
    }
}

/// Removes the run, unless another command has done so meanwhile.
fn remove_if_present(run: &Run) -> Result<()> {
    match run.remove() {
        Err(error) if !error.is_unknown_run() => Err(error.into()),
        _ => Ok(()),
    }
}

fn remove_interrupted_pushes(results: &Results) -> Result<()> {
    if let Some(address) = results.address().to_str()
        && is_address(address)
    {
        let files = Bucket::at(address)?.sweep()?;
        if files > 0 {
            print_stderr(&format!("Removed {} of interrupted pushes.\n", counted(files as i64, "file")));
        }
    }
    Ok(())
}
