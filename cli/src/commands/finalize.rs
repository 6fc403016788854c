//! `fathom finalize`: symbolizes a run again, with more debug files.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use fathom_schemas::units::count;
use fathom_store::Results;
use fathom_symbols::debug_search_from_environment;

use crate::output::{print_stderr, print_warning};
use crate::progress::Progress;

#[derive(Debug, Args)]
pub struct Finalize {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    /// Also look for binaries and debug files in this folder and below it. Repeatable
    #[arg(long, value_name = "DIR")]
    search_dir: Vec<PathBuf>,
}

impl Finalize {
    pub fn run(self, results: &Results) -> Result<()> {
        let run = results.find_or_open(&self.run)?;
        for folder in &self.search_dir {
            ensure!(folder.is_dir(), "there is no folder {}. Check the path after --search-dir", folder.display());
        }
        let progress = Progress::start(&format!("Symbolizing {}", run.id()));
        let outcome = fathom_finalize::resymbolize(&run, &debug_search_from_environment(&self.search_dir))?;
        drop(progress);
        for problem in &outcome.problems {
            print_warning(problem);
        }
        let improved = count(outcome.improved as i64);
        let all = count(outcome.locations as i64);
        let unnamed = count(outcome.unnamed as i64);
        print_stderr(&format!(
            "{}: {improved} of {all} addresses gained names or lines; {unnamed} have no name.\n",
            run.id()
        ));
        Ok(())
    }
}
