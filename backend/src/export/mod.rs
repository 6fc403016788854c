//! A run as a file, for other tools and other people.

mod firefox;
mod folded;
mod html;
mod pprof;
mod views;

use std::io::{self, Write};

use fathom_schemas::api::ExportFormat;
use fathom_schemas::manifest::Status;
use fathom_store::{OutgoingRun, Run, bundle};

pub use fathom_calls::ExportedViews;
pub use folded::write_folded;
pub use views::PageRequest;

use crate::model::Selection;
use crate::{Asset, Result};

/// The outcome of an export. The inner result is that of writing to the output, which only the caller can name in a
/// message.
pub type Written = Result<io::Result<()>>;

/// What to export. It has secrets unless its selections are of a redacted run.
pub struct Export<'a> {
    pub selection: &'a Selection,
    /// The same run with no filter.
    pub unfiltered: &'a Selection,
    /// Whether source text and command lines go into it.
    pub has_source: bool,
    /// From [`PageRequest::views`]. Only a page needs them.
    pub views: ExportedViews,
    pub assets: &'a [Asset],
}

fn write_bundle(run: &Run, has_source: bool, out: impl Write) -> Written {
    if run.manifest()?.status == Status::Recording {
        return Err(fathom_store::Error::Live(run.id().to_owned()).into());
    }
    let outgoing = OutgoingRun::of(run)?;
    let outgoing = if has_source { outgoing } else { outgoing.without_source()? };
    Ok(bundle::write(&outgoing, out))
}

impl Export<'_> {
    /// Writes the selection in `format`. A bundle is of the whole run, whatever the filter.
    pub fn write(&self, format: ExportFormat, mut out: impl Write) -> Written {
        match format {
            ExportFormat::Folded => Ok(write_folded(self.selection, &mut out)),
            ExportFormat::Pprof => Ok(pprof::write(self.selection, out)),
            ExportFormat::Firefox => Ok(firefox::write(self.selection, out)),
            ExportFormat::Html => html::write(self, out),
            ExportFormat::Bundle => write_bundle(&self.unfiltered.profile.snapshot.run, self.has_source, out),
        }
    }
}
