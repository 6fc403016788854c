//! The two ways to end a recording.

use fathom_core::Result;
use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::{Manifest, Status};
use fathom_store::Run;
use fathom_store::journal::{Journal, Seal};
use fathom_symbols::Symbolizer;

use crate::hot_parts::HotParts;
use crate::publish::{close_tally, publish};
use crate::recover::recover;
use crate::run_files::remove_recording_files;

/// Each binary names one, and so links only that. Parquet would be half of the stand-alone recorder.
#[derive(Clone, Copy)]
pub struct Finalizer {
    /// Ends a run whose lock the caller holds.
    pub finish: fn(&Run, Manifest, Status, &mut Symbolizer) -> Result<()>,
    /// Ends a run if its recorder has died.
    pub recover: fn(&Run, &DebugSearch) -> Result<bool>,
}

impl Finalizer {
    /// Writes the run's tables.
    pub const PUBLISHING: Finalizer = Finalizer { finish: publish, recover };
    /// Leaves the tables, and any recovery, to the machine that the journal is sent to.
    pub const SEALING: Finalizer = Finalizer { finish: seal, recover: |_, _| Ok(false) };
}

fn seal(run: &Run, mut manifest: Manifest, status: Status, symbolizer: &mut Symbolizer) -> Result<()> {
    let mut hot_parts = HotParts::default();
    Journal::scan(run, |mut segment| {
        hot_parts.add(&mut segment, symbolizer, |sample| sample);
        Ok(())
    })?;
    let (sources, code) = hot_parts.read(symbolizer);
    close_tally(&mut manifest, status, symbolizer);
    Seal { status, tally: manifest.tally.clone(), sources, code }.write(run)?;
    run.write_manifest(&Manifest { status, ..manifest })?;
    remove_recording_files(run);
    Ok(())
}
