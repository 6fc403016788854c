//! The programs inside this one, which are written to the results folder when they are needed.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use fathom_collector::inject::{AGENT, HEAP_AGENT};
use fathom_store::{Error, Results};

/// Each keeps one path across upgrades. A program that has loaded an earlier file keeps that.
fn install(results: &Results, (folder, name): (&str, &str), bytes: &[u8]) -> Result<PathBuf> {
    let folder = results.path().join(folder);
    let path = folder.join(name);
    let replace = || {
        fs::create_dir_all(&folder)?;
        let mut draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempfile_in(&folder)?;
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

pub fn heap_agent(results: &Results) -> Result<PathBuf> {
    install(results, (".agent", HEAP_AGENT), include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_heap.so")))
}

/// Its source goes beside it, and first, as a run leaves out a file that is newer than its binary.
pub fn sample(results: &Results) -> Result<PathBuf> {
    install(results, (".demo/sample/src", "matrix.rs"), include_bytes!("../../sample/src/matrix.rs"))?;
    let mut program = Vec::new();
    flate2::read::GzDecoder::new(&include_bytes!(concat!(env!("OUT_DIR"), "/sample.gz"))[..])
        .read_to_end(&mut program)?;
    install(results, (".demo", "multiply"), &program)
}
