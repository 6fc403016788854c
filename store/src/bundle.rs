//! A whole run as one file: a tar archive of its manifest, log and tables.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};

use fathom_schemas::manifest::{Manifest, Status};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{self, Sample};

use crate::{CHECKSUMS_PART, Error, LOG_PARTS, MANIFEST_FILE, OutgoingRun, Result, Results, Run, Snapshot, table_part};

/// A bundle begins with this, as the name of its first entry does.
pub const PREFIX: &str = "fathom-run/";
const MAX_BYTES: u64 = 32 << 30;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// The only files that a bundle may have, the manifest first.
fn parts() -> Vec<String> {
    let tables = stored::all().into_iter().map(|(table, ..)| table_part(table));
    [MANIFEST_FILE].into_iter().chain(LOG_PARTS).chain([CHECKSUMS_PART]).map(str::to_owned).chain(tables).collect()
}

pub fn write(run: &OutgoingRun, out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(out);
    for part in parts() {
        let Some(file) = run.file(&part) else { continue };
        let mut header = tar::Header::new_gnu();
        header.set_size(file.size_bytes);
        header.set_mode(0o644);
        // The output of a program that outlives its run may still grow.
        archive.append_data(&mut header, format!("{PREFIX}{part}"), file.open()?.take(file.size_bytes))?;
    }
    archive.finish()
}

/// Unpacks into the empty folder `to`. No name in the bundle is ever used as a path.
fn unpack(input: impl Read, to: &Run) -> io::Result<()> {
    let (known, mut room) = (parts(), MAX_BYTES);
    fs::create_dir(to.tables_path())?;
    File::create(to.log_path())?;
    for entry in tar::Archive::new(input).entries()?.raw(true) {
        let mut entry = entry?;
        let (name, size) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
        let part =
            known.iter().find(|part| name.strip_prefix(PREFIX) == Some(part) && entry.header().entry_type().is_file());
        let part = part.ok_or_else(|| io::Error::other(format!("its entry `{name}` is no part of a run")))?;
        let left = room.checked_sub(size).filter(|_| *part != known[0] || size <= MAX_MANIFEST_BYTES);
        room = left.ok_or_else(|| io::Error::other(format!("its entry `{name}` is beyond the limit on size")))?;
        if io::copy(&mut entry, &mut File::create(to.path().join(part))?)? < size {
            return Err(io::Error::other(format!("it ends in the middle of `{name}`")));
        }
    }
    Ok(())
}

/// Reads all of it, so that a run which passes here cannot fail later.
fn check(run: &Run) -> Result<Manifest> {
    crate::unpacked_size::check(run)?;
    let (snapshot, _) = Snapshot::open(run)?;
    snapshot.waits().and(snapshot.tasks()).and(snapshot.counters())?;
    snapshot.traced::<stored::Allocation>().and(snapshot.traced::<stored::Access>())?;
    snapshot.traced::<stored::GpuOp>().and(run.totals(|_| false))?;
    snapshot.samples(&Vec::from_iter(0..Sample::columns().len()), 0, 1)?.try_for_each(|batch| batch.map(drop))?;
    Ok(snapshot.manifest)
}

/// The inner error says what is wrong with the bundle. The run keeps its UUID, unless one here has it.
pub fn read(
    input: impl Read,
    results: &Results,
    name: Option<String>,
    labels: &BTreeMap<String, String>,
) -> Result<std::result::Result<Run, String>> {
    let draft = results.draft()?;
    match unpack(input, &draft.run) {
        Err(cause) if cause.raw_os_error().is_some() => return Err(Error::writing(results.path())(cause)),
        Err(cause) => return Ok(Err(cause.to_string())),
        Ok(()) => {}
    }
    let is_live = draft.run.manifest().is_ok_and(|manifest| manifest.status == Status::Recording);
    let mut manifest = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&draft.run))) {
        Ok(Ok(manifest)) if !is_live => manifest,
        Ok(Err(Error::Damaged { file, cause, .. })) => return Ok(Err(format!("its {file} is damaged: {cause}"))),
        Ok(Err(Error::TooNew { version, .. })) => {
            return Ok(Err(format!("it has format version {version}, and needs a newer Fathom")));
        }
        _ => return Ok(Err("it does not hold a finished run".to_owned())),
    };
    if uuid::Uuid::parse_str(&manifest.uuid).is_err() || results.find(&manifest.uuid).is_ok() {
        manifest.uuid = uuid::Uuid::new_v4().to_string();
    }
    // Its own name must not stand in for another run's name or UUID.
    let is_plain = |name: &String| {
        Results::check_name(name).is_ok() && uuid::Uuid::parse_str(name).is_err() && results.find(name).is_err()
    };
    manifest.name = name.or(manifest.name.filter(is_plain));
    manifest.provenance.labels.extend(labels.clone());
    draft.run.write_manifest(&manifest)?;
    results.adopt(draft).map(Ok)
}
