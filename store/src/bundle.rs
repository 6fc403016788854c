//! A whole run as one file: a tar archive of its manifest, log and tables.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fathom_schemas::manifest::Status;
use fathom_schemas::rows::Row;
use fathom_schemas::stored::Sample;
use uuid::Uuid;

use crate::format::known_tables;
use crate::journal::for_each_traced_table;
use crate::{
    CHECKSUMS_FILE, Draft, Error, LOG_AND_OUTPUT_FILES, MANIFEST_FILE, OutgoingRun, Result, Results, Run, Snapshot,
    table_file, unpacked_size,
};

/// The beginning of each entry's name, and so of the bundle itself.
pub const PREFIX: &str = "fathom-run/";
pub(crate) const MAX_BYTES: u64 = 32 << 30;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// The only files that a bundle may have. The manifest is first, so a reader has the format version before any table.
fn allowed_files() -> Vec<String> {
    let mut files = vec![MANIFEST_FILE.to_owned()];
    files.extend(LOG_AND_OUTPUT_FILES.map(str::to_owned));
    files.push(CHECKSUMS_FILE.to_owned());
    files.extend(known_tables().iter().map(|table| table_file(table.name)));
    files
}

pub fn write(run: &OutgoingRun, out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(out);
    for name in allowed_files() {
        let Some(file) = run.file(&name) else { continue };
        let mut header = tar::Header::new_gnu();
        header.set_size(file.size_bytes);
        header.set_mode(0o644);
        // The output of a program that outlives its run may still grow.
        archive.append_data(&mut header, format!("{PREFIX}{name}"), file.open()?.take(file.size_bytes))?;
    }
    archive.finish()
}

/// Adds the bundle's run to `results`. The inner error says what is wrong with the bundle.
pub fn read(
    input: impl Read,
    results: &Results,
    name: Option<String>,
    labels: &BTreeMap<String, String>,
) -> Result<std::result::Result<Run, String>> {
    match unpack_draft(input, results)? {
        Ok(draft) => adopt(draft, results, name, labels).map(Ok),
        Err(problem) => Ok(Err(problem)),
    }
}

/// Unpacks a bundle, and checks all of it. The inner error says what is wrong with it.
pub(crate) fn unpack_draft(input: impl Read, results: &Results) -> Result<std::result::Result<Draft, String>> {
    let draft = results.draft()?;
    let checked = match unpack(input, &draft.run) {
        Ok(()) => check(&draft.run),
        Err(cause) if cause.raw_os_error().is_some() => return Err(Error::writing(results.path())(cause)),
        // A later format version has tables that this release does not know.
        Err(cause) => match draft.run.manifest() {
            Err(Error::TooNew { version, .. }) => Err(needs_newer_release(version)),
            _ => Err(cause.to_string()),
        },
    };
    Ok(checked.map(|()| draft))
}

/// Adds a run that was recorded elsewhere. It keeps its UUID and its name, unless they would hide another run's.
pub(crate) fn adopt(
    draft: Draft,
    results: &Results,
    name: Option<String>,
    labels: &BTreeMap<String, String>,
) -> Result<Run> {
    let mut manifest = draft.run.manifest()?;
    if Uuid::parse_str(&manifest.uuid).is_err() || results.find(&manifest.uuid).is_ok() {
        manifest.uuid = Uuid::new_v4().to_string();
    }
    let is_free = |name: &String| {
        Results::check_name(name).is_ok() && Uuid::parse_str(name).is_err() && results.find(name).is_err()
    };
    manifest.name = name.or(manifest.name.filter(is_free));
    manifest.provenance.labels.extend(labels.clone());
    draft.run.write_manifest(&manifest)?;
    results.adopt(draft)
}

/// Unpacks into the empty folder of `run`. No name in the bundle is ever used as a path.
fn unpack(input: impl Read, run: &Run) -> io::Result<()> {
    let allowed = allowed_files();
    let mut remaining_bytes = MAX_BYTES;
    fs::create_dir(run.tables_path())?;
    File::create(run.log_path())?;
    for entry in tar::Archive::new(input).entries()?.raw(true) {
        let mut entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let file = match allowed.iter().find(|file| name.strip_prefix(PREFIX) == Some(file)) {
            Some(file) if entry.header().entry_type().is_file() => file,
            _ => return Err(io::Error::other(format!("its entry `{name}` is no part of a run"))),
        };
        let size = entry.size();
        if size > remaining_bytes || (file == MANIFEST_FILE && size > MAX_MANIFEST_BYTES) {
            return Err(io::Error::other(format!("its entry `{name}` is beyond the limit on size")));
        }
        remaining_bytes -= size;
        let copied = io::copy(&mut entry, &mut File::create(run.path().join(file))?)?;
        if copied < size {
            return Err(io::Error::other(format!("it ends in the middle of `{name}`")));
        }
    }
    Ok(())
}

/// The error says what is wrong with an unpacked run.
fn check(run: &Run) -> std::result::Result<(), String> {
    let is_recording = run.manifest().is_ok_and(|manifest| manifest.status == Status::Recording);
    // The Parquet reader can panic on a malformed file.
    match catch_unwind(AssertUnwindSafe(|| read_all_tables(run))) {
        Ok(Ok(())) if !is_recording => Ok(()),
        Ok(Err(Error::Damaged { file, cause, .. })) => Err(format!("its {file} is damaged: {cause}")),
        Ok(Err(Error::TooNew { version, .. })) => Err(needs_newer_release(version)),
        _ => Err("it does not hold a finished run".to_owned()),
    }
}

pub(crate) fn needs_newer_release(version: u64) -> String {
    format!("it has format version {version}, and needs a newer Fathom")
}

/// Reads every table once, so that a run that passes here cannot fail later.
fn read_all_tables(run: &Run) -> Result<()> {
    unpacked_size::check(run)?;
    let (snapshot, _) = Snapshot::open(run)?;
    snapshot.waits()?;
    snapshot.tasks()?;
    snapshot.counters()?;
    for_each_traced_table!(R => if snapshot.has_table::<R>() {
        snapshot.traced::<R>()?;
    });
    run.totals(|_| false)?;
    let all_columns: Vec<usize> = (0..Sample::columns().len()).collect();
    let (partition, partitions) = (0, 1);
    for batch in snapshot.samples(&all_columns, partition, partitions)? {
        batch?;
    }
    // This covers any table that no line above reads.
    run.verify()?;
    Ok(())
}
