//! `fathom import`.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use fathom_collector::debug_search_from_environment;
use fathom_collector::import::{Request, import};
use fathom_schemas::manifest::Severity;
use fathom_store::Results;

use crate::output::{complain, print, tell};
use crate::progress::Progress;
use crate::provenance::Labelling;

#[derive(Debug, Args)]
pub struct Import {
    /// perf.data, `perf script` text, folded stacks, pprof, speedscope, .cpuprofile, Firefox Profiler or a bundle,
    /// gzipped or not. `-` is standard input
    file: PathBuf,
    /// A name to refer to the run by
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    labelling: Labelling,
    /// Also look for the binaries and debug files of a perf.data in this folder. Repeatable
    #[arg(long, value_name = "DIR")]
    search_dir: Vec<PathBuf>,
}

impl Import {
    pub fn run(self, results: &Results) -> Result<()> {
        let (title, opened) = match self.file.to_str() {
            Some("-") => ("standard input".to_owned(), std::io::stdin().as_fd().try_clone_to_owned().map(File::from)),
            _ => (self.file.display().to_string(), File::open(&self.file)),
        };
        let file = opened.map_err(|cause| anyhow!("cannot open {title}: {cause}. Check its path and your rights"))?;
        ensure!(!file.metadata()?.is_dir(), "{title} is a folder. Name the profile in it");
        let provenance = self.labelling.provenance()?;
        let progress = Progress::start(&format!("Importing {title}"));
        let debug_files = debug_search_from_environment(&self.search_dir);
        let run = import(file, results, &Request { title: &title, name: self.name, provenance, debug_files })?;
        drop(progress);
        let (id, manifest) = (run.id(), run.manifest()?);
        let notable = manifest.tally.diagnostics.iter().filter(|found| found.severity != Severity::Info);
        notable.for_each(|found| complain("warning", &format!("{} {}", found.message, found.fix)));
        print(&format!("{id}\n"))?;
        let view = if manifest.analysis.has_sheet() { "" } else { " hotspots" };
        tell(&format!("Imported {title}. Explore it with `fathom serve`, or `fathom report {id}{view}`.\n"));
        Ok(())
    }
}
