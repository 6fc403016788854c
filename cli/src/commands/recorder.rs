//! `fathom recorder`: writes `fathom-record` to a file.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use fathom_store::PendingFile;

use crate::output::print_stderr;
use crate::recorders::{self, PROCESSORS};

#[derive(Debug, Args)]
pub struct Recorder {
    /// Where to write it
    #[arg(default_value = "fathom-record")]
    file: PathBuf,
    /// The processor that it is to run on [default: this machine's]
    #[arg(long, value_parser = PROCESSORS)]
    arch: Option<String>,
}

impl Recorder {
    pub fn run(self) -> Result<()> {
        let recorder = recorders::for_processor(self.arch.as_deref().unwrap_or(std::env::consts::ARCH))?;
        let path = self.file.display();
        write_program(&self.file, &recorder)
            .map_err(|cause| anyhow!("cannot write {path}: {cause}. Name another file"))?;
        print_stderr(&format!("Wrote {path}. `fathom import` opens the files that it records.\n"));
        Ok(())
    }
}

fn write_program(path: &Path, contents: &[u8]) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut pending = PendingFile::create(path)?;
    pending.file.write_all(contents)?;
    pending.file.set_permissions(Permissions::from_mode(0o755))?;
    pending.publish()
}
