//! `fathom control`: pauses, resumes, marks or stops a live run.

use anyhow::Result;
use clap::Args;
use fathom_record::control::Order;
use fathom_store::Results;

use crate::output::print_stderr;
use crate::progress::Progress;

#[derive(Debug, Args)]
pub struct ControlRun {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    #[command(flatten)]
    order: Order,
}

impl ControlRun {
    pub fn run(self, results: &Results) -> Result<()> {
        let run = results.find_or_open(&self.run)?;
        let (control, done) = self.order.into_control();
        let progress = Progress::start(&format!("Waiting for {}", run.id()));
        fathom_session::control(&run, &control)?;
        drop(progress);
        print_stderr(&format!("{done} {}.\n", run.id()));
        Ok(())
    }
}
