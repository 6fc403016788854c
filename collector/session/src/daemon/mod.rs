//! The daemon: one for each results folder and user, started by the first command that needs it.

mod client;
mod server;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use fathom_store::Results;
use fathom_symbols::Stamp;

pub(crate) use client::{ControlSender, LiveRun, RecorderConnection};
pub use client::{RecorderChoice, status, stop};
pub use server::{serve, serve_one};

const SOCKET_FILE: &str = "socket";

/// The folder of the daemon's socket, lock and log.
fn daemon_folder(results: &Results) -> PathBuf {
    results.path().join(format!(".daemon-{}", rustix::process::geteuid().as_raw()))
}

/// Makes the daemon's folder, and refuses one that another user could have prepared.
fn make_daemon_folder(results: &Results) -> io::Result<PathBuf> {
    let folder = daemon_folder(results);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let metadata = folder.symlink_metadata()?;
    let is_ours = metadata.uid() == rustix::process::geteuid().as_raw();
    let is_open_to_others = metadata.mode() & 0o077 != 0;
    if !metadata.is_dir() || !is_ours || is_open_to_others {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("{} is not private", folder.display())));
    }
    Ok(folder)
}

pub fn log_path(results: &Results) -> PathBuf {
    daemon_folder(results).join("log")
}

/// Identifies the running binary. It changes when an upgrade replaces the file.
fn build_stamp() -> String {
    std::fs::metadata("/proc/self/exe").map(|found| Stamp::of(&found).text()).unwrap_or_default()
}
