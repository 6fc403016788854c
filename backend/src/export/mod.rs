//! A run as a file, for other tools and other people.

mod firefox;
mod folded;
mod html;
mod pprof;

use std::io::{self, Write};

use fathom_schemas::api::ExportFormat;
use fathom_schemas::manifest::Status;
use fathom_store::{Run, bundle};

pub use folded::write_folded;

use crate::profile::Selection;
use crate::server::Asset;
use crate::{Error, Result};

/// Each writer returns the errors of its output apart from its own, as only the caller knows where that goes.
pub type Written = Result<io::Result<()>>;

pub struct Export<'a> {
    pub selection: &'a Selection,
    /// The run's default event with no filter.
    pub whole: &'a Selection,
    /// Whether source text and command lines go into it.
    pub has_source: bool,
    pub assets: &'a [Asset],
}

fn write_bundle(run: &Run, has_source: bool, out: impl Write) -> Written {
    if run.manifest()?.status == Status::Recording {
        return Err(fathom_store::Error::Live(run.id().to_owned()).into());
    }
    if has_source {
        return Ok(bundle::write(run, out));
    }
    let scratch = tempfile::tempdir()
        .map_err(|cause| Error::Request(format!("cannot make a temporary folder: {cause}. Set TMPDIR")))?;
    let draft = fathom_store::Results::new(scratch.path()).draft()?;
    bundle::copy_without_source(run, &draft.run)?;
    Ok(bundle::write(&draft.run, out))
}

impl Export<'_> {
    /// A bundle is of the whole run, whatever the filter.
    pub fn write(&self, format: ExportFormat, mut out: impl Write) -> Written {
        match format {
            ExportFormat::Folded => Ok(write_folded(self.selection, &mut out)),
            ExportFormat::Pprof => Ok(pprof::write(self.selection, out)),
            ExportFormat::Firefox => Ok(firefox::write(self.selection, out)),
            ExportFormat::Html => html::write(self, out),
            ExportFormat::Bundle => write_bundle(&self.whole.profile.snapshot.run, self.has_source, out),
        }
    }
}
