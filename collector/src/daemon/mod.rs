//! The daemon: one for each results folder and user, started by the first command that needs it.

mod client;
mod server;
pub(crate) mod socket;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use fathom_store::Results;

pub use client::{Recorder, Session, Steerer, status, stop};
pub use server::{serve, serve_one};

pub use crate::record::control;

const SOCKET_FILE: &str = "socket";

/// The folder of the daemon's socket, lock and log.
fn home(results: &Results) -> PathBuf {
    results.path().join(format!(".daemon-{}", rustix::process::geteuid().as_raw()))
}

/// Makes that folder, and refuses one that another user could have prepared.
fn make_home(results: &Results) -> io::Result<PathBuf> {
    let home = home(results);
    DirBuilder::new().recursive(true).mode(0o700).create(&home)?;
    let metadata = home.symlink_metadata()?;
    if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("{} is not private", home.display())));
    }
    Ok(home)
}

pub fn log_path(results: &Results) -> PathBuf {
    home(results).join("log")
}

/// Identifies the running binary.
fn build() -> String {
    std::fs::metadata("/proc/self/exe").map(|found| crate::binary::Stamp::of(&found).text()).unwrap_or_default()
}
