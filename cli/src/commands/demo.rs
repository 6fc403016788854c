//! `fathom demo`, and the sample that it profiles.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Args;
use fathom_collector::signals::SignalSet;
use fathom_schemas::view::{Page, ViewState};
use fathom_store::Results;

use super::collect::Collect;
use super::own_program;
use super::serve::Serve;
use crate::output::tell;

#[derive(Debug, Args)]
pub struct Demo {
    #[command(flatten)]
    serve: Serve,
}

impl Demo {
    pub fn run(self, results: &Results) -> Result<()> {
        tell("Profiling a threaded matrix multiply: first a slow version, then the fixed one.\n");
        let (id, code) = Collect::of(vec![OsString::from(own_program()), "sample".into()], "demo").launch(results)?;
        ensure!(code == 0, "the sample ended with status {code}. Run `fathom doctor` to check this machine");
        // The launch has blocked the signals that must now end the server.
        SignalSet::of(&[]).make_the_mask();
        tell("\n");
        self.serve.run(results, Some(ViewState::of_run(&results.find(&id)?.manifest()?.uuid, Page::Summary)))
    }
}

#[derive(Debug, Args)]
pub struct Sample {
    /// The rows and columns of each matrix
    #[arg(long, default_value_t = 768, value_parser = clap::value_parser!(u16).range(1..=4096))]
    size: u16,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

impl Sample {
    pub fn run(&self) -> Result<()> {
        ensure!(fathom_sample::run(self.size.into(), self.rounds)?, "the two products differ");
        Ok(())
    }
}
