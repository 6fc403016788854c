//! The programs inside this one, which are written to the results folder when they are needed.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fathom_collector::inject::{AGENT, HEAP_AGENT};
use fathom_store::{Error, Results};

/// Where root keeps the heap sampler if other users cannot reach the results folder.
const PUBLIC_FOLDER: &str = "/var/cache/fathom";

fn install(results: &Results, (folder, name): (&str, &str), bytes: &[u8]) -> Result<PathBuf> {
    install_in(&results.path().join(folder), name, bytes)
}

/// Each keeps one path across upgrades. A program that has loaded an earlier file keeps that.
fn install_in(folder: &Path, name: &str, bytes: &[u8]) -> Result<PathBuf> {
    let path = folder.join(name);
    let replace = || {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
        draft.write_all(bytes)?;
        draft.persist(&path).map(drop).map_err(io::Error::from)
    };
    if !fs::read(&path).is_ok_and(|found| found == bytes) {
        replace().map_err(Error::writing(&path))?;
    }
    Ok(path)
}

pub fn agent(results: &Results) -> Result<PathBuf> {
    install(results, (".agent", AGENT), include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_agent.so")))
}

fn is_open_to_all(path: &Path) -> bool {
    let is_open = |part: &Path| fs::metadata(part).is_ok_and(|found| found.permissions().mode() & 0o001 != 0);
    fs::canonicalize(path).is_ok_and(|path| path.ancestors().all(is_open))
}

/// Root's program may go on as another user, whose loader would complain of a library that it cannot read.
pub fn heap_agent(results: &Results) -> Result<PathBuf> {
    let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_heap.so"));
    let own = install(results, (".agent", HEAP_AGENT), bytes)?;
    if !rustix::process::geteuid().is_root() || is_open_to_all(&own) {
        return Ok(own);
    }
    let public = install_in(Path::new(PUBLIC_FOLDER), HEAP_AGENT, bytes).ok();
    let is_open = fs::set_permissions(PUBLIC_FOLDER, fs::Permissions::from_mode(0o755)).is_ok();
    Ok(public.filter(|_| is_open).unwrap_or(own))
}

/// Its source goes beside it, and first, as a run leaves out a file that is newer than its binary.
pub fn sample(results: &Results) -> Result<PathBuf> {
    install(results, (".demo/cli/sample/src", "matrix.rs"), include_bytes!("../sample/src/matrix.rs"))?;
    let mut program = Vec::new();
    flate2::read::GzDecoder::new(&include_bytes!(concat!(env!("OUT_DIR"), "/sample.gz"))[..])
        .read_to_end(&mut program)?;
    install(results, (".demo", "multiply"), &program)
}
