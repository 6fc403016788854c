//! `fathom rm`: deletes runs.

use anyhow::Result;
use clap::Args;
use fathom_store::Results;

use crate::output::print_stderr;

#[derive(Debug, Args)]
pub struct Remove {
    /// Ids such as r000hs, names, paths, or `last`
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
}

impl Remove {
    /// Finds all the runs first, so that a mistyped name deletes none.
    pub fn run(self, results: &Results) -> Result<()> {
        let runs = self.runs.iter().map(|name| results.find_or_open(name)).collect::<Result<Vec<_>, _>>()?;
        for run in runs.iter().filter(|run| run.path().exists()) {
            run.remove()?;
            print_stderr(&format!("Removed {}.\n", run.id()));
        }
        Ok(())
    }
}
