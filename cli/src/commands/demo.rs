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

const ITERATIONS: u32 = 5;

#[derive(Debug, Args)]
pub struct Demo {
    #[command(flatten)]
    serve: Serve,
}

/// Returns the run's UUID.
fn profile(results: &Results, version: &str, flags: &[&str]) -> Result<String> {
    tell(&format!("Profiling the {version} version of a threaded matrix multiply, {ITERATIONS} times.\n"));
    let words = std::iter::once("sample").chain(flags.iter().copied()).map(OsString::from);
    let command = std::iter::once(own_program().into()).chain(words).collect();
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

#[derive(Debug, Args)]
pub struct Sample {
    /// The rows and columns of each matrix
    #[arg(long, default_value_t = 768, value_parser = clap::value_parser!(u16).range(1..=4096))]
    size: u16,
    #[arg(long, default_value_t = 1)]
    rounds: usize,
    #[arg(long)]
    fixed: bool,
    /// First use OpenCL, and print why if that fails
    #[arg(long)]
    opencl: bool,
}

impl Sample {
    pub fn run(&self) -> Result<()> {
        if let Some(Err(why)) = self.opencl.then(fathom_sample::opencl::write_a_buffer) {
            crate::output::print(why)?;
        }
        std::hint::black_box(fathom_sample::run(self.fixed, self.size.into(), self.rounds)?);
        Ok(())
    }
}
