//! Writes the libraries and the sample program that a binary embeds to the results folder, when they are needed.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fathom_core::{Error, Result};
use fathom_linux::agents::{HEAP_AGENT, IO_AGENT, ITT_OPENCL_AGENT};
use fathom_store::Results;
use flate2::read::GzDecoder;

const AGENT_FOLDER: &str = ".agent";
const SAMPLE_FOLDER: &str = ".demo";
/// Where the sample's debug information says its source is, relative to the program.
const SAMPLE_SOURCE_FOLDER: &str = "cli/sample/src";
/// Where root keeps the preloaded agents if other users cannot reach the results folder.
const PUBLIC_FOLDER: &str = "/var/cache/fathom";

/// The shared libraries that targets load, gzipped.
#[derive(Clone, Copy)]
pub struct Agents {
    /// Stands in for Intel's ITT and JIT collector, and is an OpenCL layer.
    pub itt_opencl: &'static [u8],
    pub heap: &'static [u8],
    pub io: &'static [u8],
}

impl Agents {
    pub fn install_itt_opencl(&self, results: &Results) -> Result<PathBuf> {
        install(&results.path().join(AGENT_FOLDER), ITT_OPENCL_AGENT, &unpack(self.itt_opencl)?)
    }

    pub fn install_heap(&self, results: &Results) -> Result<PathBuf> {
        install_preloaded(results, HEAP_AGENT, &unpack(self.heap)?)
    }

    pub fn install_io(&self, results: &Results) -> Result<PathBuf> {
        install_preloaded(results, IO_AGENT, &unpack(self.io)?)
    }
}

/// Installs a library for `LD_PRELOAD`. A program that root starts may switch to another user, whose loader prints an
/// error for a preloaded library that it cannot read. So root uses a public copy if the results folder is private.
fn install_preloaded(results: &Results, name: &str, contents: &[u8]) -> Result<PathBuf> {
    let in_results = install(&results.path().join(AGENT_FOLDER), name, contents)?;
    if !rustix::process::geteuid().is_root() || is_reachable_by_all(&in_results) {
        return Ok(in_results);
    }
    let public_copy = install(Path::new(PUBLIC_FOLDER), name, contents);
    let is_folder_public = fs::set_permissions(PUBLIC_FOLDER, fs::Permissions::from_mode(0o755)).is_ok();
    match public_copy {
        Ok(path) if is_folder_public => Ok(path),
        _ => Ok(in_results),
    }
}

/// The matrix multiplication that the demo and the self-check profile.
#[derive(Clone, Copy)]
pub struct SampleProgram {
    pub gzipped_binary: &'static [u8],
    /// The same, linked statically, for a system that cannot run the other. Only `fathom-record` has it.
    pub gzipped_static_binary: &'static [u8],
    /// The text of its `matrix.rs`.
    pub source: &'static [u8],
}

impl SampleProgram {
    /// Returns the program's path.
    pub fn install(&self, results: &Results) -> Result<PathBuf> {
        self.install_as("multiply", self.gzipped_binary, results)
    }

    pub fn install_static(&self, results: &Results) -> Result<PathBuf> {
        self.install_as("multiply-static", self.gzipped_static_binary, results)
    }

    fn install_as(&self, name: &str, gzipped: &[u8], results: &Results) -> Result<PathBuf> {
        let folder = results.path().join(SAMPLE_FOLDER);
        // The source is written first, as a run leaves out a source file that is newer than its binary.
        install(&folder.join(SAMPLE_SOURCE_FOLDER), "matrix.rs", self.source)?;
        install(&folder, name, &unpack(gzipped)?)
    }
}

fn unpack(gzipped: &[u8]) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    GzDecoder::new(gzipped).read_to_end(&mut contents).map_err(Error::system("unpack an embedded file"))?;
    Ok(contents)
}

/// Writes a file unless it is current, and returns its path, which an upgrade does not change. It is replaced by a
/// rename, so a process that has mapped the old one is safe.
fn install(folder: &Path, name: &str, contents: &[u8]) -> Result<PathBuf> {
    let path = folder.join(name);
    let is_current = fs::read(&path).is_ok_and(|found| found == contents);
    if !is_current {
        replace_file(folder, &path, contents).map_err(fathom_store::Error::writing(&path))?;
    }
    Ok(path)
}

fn replace_file(folder: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    temporary.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
    temporary.write_all(contents)?;
    temporary.persist(path)?;
    Ok(())
}

/// Whether the file and every folder above it have the execute bit for other users.
fn is_reachable_by_all(path: &Path) -> bool {
    let allows_others = |part: &Path| fs::metadata(part).is_ok_and(|found| found.permissions().mode() & 0o001 != 0);
    fs::canonicalize(path).is_ok_and(|path| path.ancestors().all(allows_others))
}
