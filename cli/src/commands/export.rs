//! `fathom export`.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use fathom_backend::export::{self, Written};
use fathom_backend::profile::Detail;
use fathom_schemas::api::ExportFormat;
use fathom_schemas::manifest::Analysis;
use fathom_store::{PendingFile, Results};

use super::find_run;
use crate::args::one_of;
use crate::assets::ASSETS;
use crate::output::{complain, tell};
use crate::progress::Progress;
use crate::selection::{FilterFlags, warn_if_all_is_filtered};

const FORMATS: &str = "\
Formats:
  folded   A line for each stack: its frames from the root, joined by semicolons, then its weight in the event's unit
  pprof    For `go tool pprof`
  firefox  For the Firefox Profiler
  html     One page with the viewer and what the filter keeps, which opens from disk
  bundle   The whole run, for `fathom import`";

#[derive(Debug, Args)]
#[command(after_help = FORMATS)]
pub struct Export {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    /// What to write [default: what the extension after -o says]
    #[arg(long, value_parser = one_of(ExportFormat::ALL, ExportFormat::name), required_unless_present = "output")]
    format: Option<ExportFormat>,
    /// The file to write, or `-` for standard output [default: standard output for folded, else the run's id with
    /// the format's extension]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave out source text and command lines
    #[arg(long)]
    no_source: bool,
    /// Keep the credentials in command lines, and the program's output
    #[arg(long)]
    with_secrets: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

/// A plain file is replaced only by a whole one. A device, pipe or link is written through.
fn write_file(path: &Path, write: impl Fn(&mut dyn Write) -> Written) -> Written {
    let through = |mut file: &File| write(&mut file);
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        return File::create(path).map_or_else(|cause| Ok(Err(cause)), |file| through(&file));
    }
    match PendingFile::create(path) {
        Ok(pending) => Ok(through(&pending.file)?.and_then(|()| pending.publish())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Err(io::Error::other("its folder does not exist"))),
        Err(cause) => Ok(Err(cause.kind().into())),
    }
}

impl Export {
    fn format(&self) -> Result<ExportFormat> {
        let name = self.output.as_deref().map(Path::to_string_lossy).unwrap_or_default();
        let by_name =
            ExportFormat::ALL.iter().copied().find(|format| name.ends_with(&format!(".{}", format.extension())));
        self.format.or(by_name).ok_or_else(|| anyhow!("the name `{name}` does not say what to write. Add --format"))
    }

    pub fn run(self, results: &Results) -> Result<()> {
        let (format, run) = (self.format()?, find_run(results, &self.run)?.with_redaction(!self.with_secrets));
        ensure!(
            format != ExportFormat::Bundle || self.filter == FilterFlags::default(),
            "a bundle holds the whole run. Leave out the filter, or use --format html"
        );
        let (selection, whole) = match format {
            ExportFormat::Folded | ExportFormat::Bundle => self.filter.open(&run)?,
            _ => self.filter.open_with(&run, Detail::Samples)?,
        };
        warn_if_all_is_filtered(&selection, &whole);
        let iterations = whole.profile.iterations().len();
        if iterations > 1 && selection.range().is_none() && !matches!(format, ExportFormat::Bundle | ExportFormat::Html)
        {
            complain(
                "note",
                &format!("this adds up {iterations} iterations. Only a bundle keeps them apart for `fathom diff`"),
            );
        }
        if format == ExportFormat::Html && whole.profile.manifest().analysis != Analysis::Hotspots {
            complain(
                "note",
                "a page has one event's stacks, and not the analysis's own view. A bundle or `fathom share` has that",
            );
        }
        let export =
            export::Export { selection: &selection, whole: &whole, has_source: !self.no_source, assets: &ASSETS };
        let write = |out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            Ok(export.write(format, &mut out)?.and_then(|()| out.flush()))
        };
        let by_default =
            || (format != ExportFormat::Folded).then(|| format!("{}.{}", run.id(), format.extension()).into());
        let Some(path) = self.output.or_else(by_default).filter(|path| path != Path::new("-")) else {
            let is_binary = matches!(format, ExportFormat::Pprof | ExportFormat::Bundle);
            ensure!(!is_binary || !io::stdout().is_terminal(), "that format is not text. Name a file with -o");
            if io::stdout().is_terminal() {
                let mut text = Vec::new();
                write(&mut text)??;
                return Ok(crate::output::print(&String::from_utf8_lossy(&text))?);
            }
            return Ok(write(&mut io::stdout().lock())??);
        };
        let progress = Progress::start(&format!("Exporting {}", run.id()));
        write_file(&path, write)?
            .map_err(|cause| anyhow!("cannot write to {}: {cause}. Choose another file with -o", path.display()))?;
        drop(progress);
        tell(&format!("Wrote {}.\n", path.display()));
        Ok(())
    }
}
