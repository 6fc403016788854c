//! Makes a run's folder of the pieces of a stream. At any moment it reads as a live run does.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use fathom_schemas::manifest::{Diagnostic, FORMAT_VERSION, Manifest, Remote, Status};

use super::Piece;
use crate::journal::segment_path;
use crate::{Error, Result, Results, Run, bundle};

/// The caller holds the run's lock for as long as this lasts.
pub struct Arrival {
    run: Run,
    results: Results,
    remote: Option<Remote>,
    is_published: bool,
}

impl Arrival {
    /// The manifest that a run begins with, from the bytes of a `Piece::Manifest`.
    pub fn parse_manifest(bytes: &[u8]) -> Result<Manifest> {
        let bad = |cause| Error::BadStream(format!("its manifest is damaged: {cause}"));
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(bad)?;
        if let Some(version) = json["format_version"].as_u64().filter(|&version| version > FORMAT_VERSION.into()) {
            return Err(Error::BadStream(bundle::needs_newer_release(version)));
        }
        Ok(Manifest { status: Status::Recording, ..serde_json::from_value(json).map_err(bad)? })
    }

    /// `run` is in `results`, and has only its first manifest. Every later one gets that one's `remote`.
    pub fn new(results: &Results, run: Run) -> Result<Arrival> {
        fs::create_dir(run.journal_path()).map_err(Error::writing(run.path()))?;
        append(&run.log_path(), &[])?;
        Ok(Arrival { remote: run.manifest()?.remote, run, results: results.clone(), is_published: false })
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Whether the finished run has taken the journal's place.
    pub fn is_published(&self) -> bool {
        self.is_published
    }

    pub fn take(&mut self, piece: Piece, bytes: &[u8]) -> Result<()> {
        match piece {
            Piece::Exit(code) => self.amend(|manifest| manifest.tally.exit_code = Some(code)),
            _ if self.is_published => Err(Error::BadStream("it goes on after the end of its run".to_owned())),
            Piece::Manifest => self.write_manifest(Arrival::parse_manifest(bytes)?),
            Piece::Segment(number) => append(&segment_path(&self.run, number), bytes),
            Piece::DroppedSegment(number) => {
                let _ = fs::remove_file(segment_path(&self.run, number));
                Ok(())
            }
            Piece::Log => append(&self.run.log_path(), bytes),
            Piece::Bundle => append(&self.bundle_path(), bytes),
            Piece::BundleEnd => self.publish(),
        }
    }

    /// Says why the stream has ended before its bundle. The run is then to be recovered from its journal.
    pub fn note_cut(&self, message: String, fix: &str) -> Result<()> {
        self.amend(|manifest| manifest.tally.note(Diagnostic::warning("recovered", message, fix)))
    }

    fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let mut manifest = self.run.manifest()?;
        change(&mut manifest);
        self.run.write_manifest(&manifest)
    }

    fn write_manifest(&self, manifest: Manifest) -> Result<()> {
        self.run.write_manifest(&Manifest { remote: self.remote.clone(), ..manifest })
    }

    fn bundle_path(&self) -> PathBuf {
        self.run.path().join("bundle.new")
    }

    /// Takes over the bundle's tables and manifest, in the order in which finalization publishes its own.
    fn publish(&mut self) -> Result<()> {
        let path = self.bundle_path();
        let file = File::open(&path).map_err(|_| Error::BadStream("its bundle is missing".to_owned()))?;
        let _ = fs::remove_file(&path);
        let draft = bundle::unpack_draft(file, &self.results)?.map_err(Error::BadStream)?;
        let unwritable = Error::writing(self.run.path());
        // The journal is deleted next, so the tables must be on disk first.
        for table in fs::read_dir(draft.run.tables_path()).map_err(&unwritable)?.flatten() {
            File::open(table.path()).and_then(|file| file.sync_data()).map_err(&unwritable)?;
        }
        fs::rename(draft.run.tables_path(), self.run.tables_path()).map_err(&unwritable)?;
        self.write_manifest(draft.run.manifest()?)?;
        let _ = fs::remove_dir_all(self.run.journal_path());
        self.is_published = true;
        Ok(())
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.bundle_path());
    }
}

fn append(path: &Path, bytes: &[u8]) -> Result<()> {
    let file = File::options().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(bytes)).map_err(Error::writing(path))
}
