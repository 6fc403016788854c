//! `fathom demo`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Args;
use fathom_collector::signals::SignalSet;
use fathom_schemas::view::{Page, ViewState};
use fathom_store::Results;

use super::collect::Collect;
use super::serve::Serve;
use crate::embedded;
use crate::output::tell;

const ITERATIONS: u32 = 5;

#[derive(Debug, Args)]
pub struct Demo {
    #[command(flatten)]
    serve: Serve,
}

/// Returns the run's UUID.
fn profile(results: &Results, version: &str, flags: &[&str]) -> Result<String> {
    tell(&format!("Profiling the {version} version of a threaded matrix multiply, {ITERATIONS} times.\n"));
    let command = std::iter::once(embedded::sample(results)?.into()).chain(flags.iter().map(OsString::from)).collect();
    let (id, code) = Collect::of(command, &format!("demo-{version}"), ITERATIONS).launch(results)?;
    ensure!(code == 0, "the sample ended with status {code}. Run `fathom doctor` to check this machine");
    Ok(results.find(&id)?.manifest()?.uuid)
}

impl Demo {
    pub fn run(self, results: &Results) -> Result<()> {
        let (slow, fixed) = (profile(results, "slow", &[])?, profile(results, "fixed", &["--fixed"])?);
        // The launches have blocked the signals that must now end the server.
        SignalSet::of(&[]).make_the_mask();
        let mut view = ViewState::of_run(&fixed, Page::Compare);
        view.baseline.run = Some(slow);
        self.serve.run(results, Some(view))
    }
}
