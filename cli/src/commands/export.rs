//! `fathom export`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use fathom_backend::analysis::write_folded;
use fathom_store::Results;

use super::find_run;
use crate::selection::FilterFlags;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum ExportFormat {
    /// A line for each stack: its frames from the root, joined by semicolons, then its weight in the event's unit
    Folded,
}

#[derive(Debug, Args)]
pub struct Export {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    /// What to write
    #[arg(long)]
    format: ExportFormat,
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Export {
    pub fn run(self, results: &Results) -> Result<()> {
        let (selection, _) = self.filter.open(&find_run(results, &self.run)?)?;
        let write = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            match self.format {
                ExportFormat::Folded => write_folded(&selection, &mut out)?,
            }
            out.flush()
        };
        match &self.output {
            None => Ok(write(&mut io::stdout().lock())?),
            Some(path) => File::create(path)
                .and_then(|mut file| write(&mut file))
                .map_err(|cause| anyhow!("cannot write to {}: {cause}. Choose another file with -o", path.display())),
        }
    }
}
