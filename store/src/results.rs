//! Numbers, creates and finds the runs of one results folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use fathom_schemas::manifest::Manifest;

use crate::run::{RecorderLock, Run};
use crate::{Error, Result};

/// Holds the next run's number, so that a removed run's number is never used again.
const COUNTER_FILE: &str = ".next-run";
const MAX_NAME_CHARS: usize = 100;

#[derive(Clone, Debug)]
pub struct Results {
    path: PathBuf,
}

impl Results {
    pub fn new(path: impl Into<PathBuf>) -> Results {
        let path = path.into();
        Results { path: std::path::absolute(&path).unwrap_or(path) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder if need be, and fails if nothing can be written there.
    pub fn ensure_writable(&self) -> Result<()> {
        self.open_counter().map(drop)
    }

    fn open_counter(&self) -> Result<File> {
        fs::create_dir_all(&self.path)
            .and_then(|()| {
                File::options().read(true).write(true).create(true).truncate(false).open(self.path.join(COUNTER_FILE))
            })
            .map_err(Error::writing(&self.path))
    }

    /// The runs, oldest first. None is opened, so a damaged one hides no other.
    pub fn runs(&self) -> Result<Vec<Run>> {
        let entries = match fs::read_dir(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(Error::reading(&self.path))?,
        };
        let mut runs: Vec<Run> = entries
            .flatten()
            .filter(|entry| Run::number_in(&entry.file_name().to_string_lossy()).is_some() && entry.path().is_dir())
            .map(|entry| Run::at(entry.path()))
            .collect();
        runs.sort_by(|a, b| (a.number(), a.id()).cmp(&(b.number(), b.id())));
        Ok(runs)
    }

    /// Finds a run by id, UUID or name, or `last`. Of runs that share a name, the newest is meant.
    pub fn find(&self, name: &str) -> Result<Run> {
        let mut runs = self.runs()?;
        if name == "last" {
            return runs.pop().ok_or_else(|| Error::NoRuns(self.path.clone()));
        }
        let is_called =
            |run: &Run| run.manifest().is_ok_and(|found| found.uuid == name || found.name.as_deref() == Some(name));
        match runs.iter().rposition(|run| run.id() == name).or_else(|| runs.iter().rposition(is_called)) {
            Some(index) => Ok(runs.swap_remove(index)),
            None => Err(Error::UnknownRun { name: name.to_owned(), results: self.path.clone() }),
        }
    }

    /// Like `find`, but also takes the path of a run's folder. Never give it a name from a request.
    pub fn find_or_open(&self, name: &str) -> Result<Run> {
        self.find(name).or_else(|unknown| match fs::canonicalize(name) {
            Ok(path) if Run::is_run_folder(&path) => Ok(Run::at(path)),
            _ => Err(unknown),
        })
    }

    pub fn check_name(name: &str) -> Result<()> {
        let why = if name.trim().is_empty() {
            "it is empty"
        } else if name.chars().count() > MAX_NAME_CHARS {
            "it is longer than 100 characters"
        } else if name == "last" || Run::number_in(name).is_some() {
            "it reads like a run's id"
        } else if name.contains(char::is_control) {
            "it has a control character"
        } else {
            return Ok(());
        };
        Err(Error::BadName { name: name.to_owned(), why })
    }

    /// Makes the next run. It appears whole, with its manifest and already locked by its recorder.
    pub fn create(&self, manifest: &Manifest) -> Result<(Run, RecorderLock)> {
        let failed = Error::writing(&self.path);
        let mut counter = self.open_counter()?;
        counter.lock().map_err(&failed)?;
        let mut stored = String::new();
        // A damaged counter is no reason to refuse a run: the folders give a floor.
        let _ = counter.read_to_string(&mut stored);
        let after_existing = self.runs()?.last().map_or(0, |run| run.number().saturating_add(1));
        let number = stored.trim().parse().unwrap_or(0).max(after_existing);
        counter.write_all_at(format!("{:<10}\n", number.saturating_add(1)).as_bytes(), 0).map_err(&failed)?;

        let draft = Run::at(self.path.join(".new-run"));
        let _ = fs::remove_dir_all(draft.path());
        // Command lines and source text can be private.
        DirBuilder::new().mode(0o700).create(draft.path()).map_err(&failed)?;
        let lock = draft.lock()?;
        draft.write_manifest(manifest)?;
        let path = self.path.join(format!("r{number:03}{}", manifest.analysis.suffix()));
        fs::rename(draft.path(), &path).map_err(&failed)?;
        Ok((Run::at(path), lock))
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::manifest::FORMAT_VERSION;

    use super::*;

    fn create(results: &Results, name: Option<&str>) -> Run {
        let manifest = Manifest { format_version: FORMAT_VERSION, name: name.map(Into::into), ..Manifest::default() };
        results.create(&manifest).unwrap().0
    }

    #[test]
    fn a_removed_runs_number_is_not_used_again() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        create(&results, None);
        create(&results, None).remove().unwrap();
        assert_eq!(create(&results, None).id(), "r002hs");
    }

    #[test]
    fn runs_are_found_by_id_name_recency_and_path() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        assert!(matches!(results.find("last"), Err(Error::NoRuns(_))));
        let first = create(&results, Some("base"));
        create(&results, Some("base"));
        create(&results, None);
        let path = first.path().to_str().unwrap();
        for (name, id) in [("r000hs", "r000hs"), ("base", "r001hs"), ("last", "r002hs"), (path, "r000hs")] {
            assert_eq!(results.find_or_open(name).unwrap().id(), id);
        }
        assert!(matches!(results.find(path), Err(Error::UnknownRun { .. })));
    }
}
