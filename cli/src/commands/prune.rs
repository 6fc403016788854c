//! `fathom prune`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::{ArgGroup, Args};
use fathom_bucket::{Bucket, is_address};
use fathom_schemas::units::{bytes, counted, parse_size};
use fathom_store::{Results, Run};

use crate::args::length_of_time;
use crate::output::{complain, print, tell};
use crate::provenance::Matching;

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
    #[arg(long, group = "limit", value_name = "TIME", value_parser = age)]
    older_than: Option<Duration>,
    /// Remove the oldest runs until the rest take at most this much, such as 10GB
    #[arg(long, group = "limit", value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    #[command(flatten)]
    matching: Matching,
    /// Only say which runs would go
    #[arg(long, short = 'n')]
    dry_run: bool,
}

/// A bare number that was meant as days or gigabytes would remove nearly everything.
fn with_unit<'a>(text: &'a str, example: &str) -> Result<&'a str, String> {
    let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
    has_unit.then_some(text).ok_or_else(|| format!("it needs a unit, as in {example}"))
}

fn age(text: &str) -> Result<Duration, String> {
    length_of_time(with_unit(text, "30d")?).map(|ns| Duration::from_nanos(ns as u64))
}

fn size(text: &str) -> Result<u64, String> {
    parse_size(with_unit(text, "10GB")?)
}

struct Candidate {
    run: Run,
    started: SystemTime,
    size_bytes: u64,
}

impl Prune {
    /// Oldest first.
    fn candidates(&self, results: &Results) -> Result<Vec<Candidate>> {
        let mut runs = Vec::new();
        for run in results.runs()? {
            match run.manifest() {
                Ok(manifest) if manifest.provenance.has_all(&self.matching.labels) => {
                    let started = manifest.started_unix_ns().map(|ns| UNIX_EPOCH + Duration::from_nanos(ns as u64));
                    let started = started.or(run.manifest_time()).unwrap_or_else(SystemTime::now);
                    runs.push(Candidate { started, size_bytes: run.size_bytes(), run });
                }
                Ok(_) => {}
                Err(problem) if problem.is_unknown_run() => {}
                Err(problem) => complain("warning", &problem.to_string()),
            }
        }
        runs.sort_by_key(|candidate| candidate.started);
        Ok(runs)
    }

    pub fn run(self, results: &Results) -> Result<()> {
        let runs = self.candidates(results)?;
        let all_bytes: u64 = runs.iter().map(|candidate| candidate.size_bytes).sum();
        let (mut freed_bytes, mut removed) = (0, 0);
        for Candidate { run, started, size_bytes } in runs.iter().filter(|candidate| !candidate.run.has_writer()) {
            let is_old = self.older_than.is_some_and(|age| started.elapsed().is_ok_and(|elapsed| elapsed > age));
            if is_old || self.max_size.is_some_and(|limit| all_bytes - freed_bytes > limit) {
                // Another command may have removed it meanwhile.
                if !self.dry_run
                    && let Err(error) = run.remove()
                    && !error.is_unknown_run()
                {
                    return Err(error.into());
                }
                print(&format!("{}\n", run.id()))?;
                (freed_bytes, removed) = (freed_bytes + size_bytes, removed + 1);
            }
        }
        let (verb, kept) = (if self.dry_run { "Would remove" } else { "Removed" }, runs.len() as i64 - removed);
        let [freed, left] = [freed_bytes, all_bytes - freed_bytes].map(bytes);
        let kept = counted(kept, if self.matching.labels.is_empty() { "run" } else { "matching run" });
        tell(&format!("{verb} {} ({freed}), leaving {kept} ({left}).\n", counted(removed, "run")));
        if let Some(address) = results.address().to_str().filter(|address| is_address(address) && !self.dry_run)
            && let swept @ 1.. = Bucket::at(address)?.sweep()?
        {
            tell(&format!("Removed {} of interrupted pushes.\n", counted(swept as i64, "file")));
        }
        Ok(())
    }
}
