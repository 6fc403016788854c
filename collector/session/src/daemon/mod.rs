//! The daemon: one for each results folder and user, started by the first command that needs it.

mod client;
mod server;

use std::io;
use std::path::PathBuf;

use fathom_store::Results;
use fathom_symbols::Stamp;

use crate::private_folder;
pub(crate) use client::{ControlSender, LiveRun, RecorderConnection};
pub use client::{RecorderChoice, status, stop};
pub use server::{serve, serve_one};

const SOCKET_FILE: &str = "socket";

/// The folder of the daemon's socket, lock and log.
fn daemon_folder(results: &Results) -> PathBuf {
    results.path().join(format!(".daemon-{}", rustix::process::geteuid().as_raw()))
}

fn make_daemon_folder(results: &Results) -> io::Result<PathBuf> {
    let folder = daemon_folder(results);
    private_folder::make(&folder)?;
    Ok(folder)
}

pub fn log_path(results: &Results) -> PathBuf {
    daemon_folder(results).join("log")
}

/// Identifies the running binary. It changes when an upgrade replaces the file.
fn build_stamp() -> String {
    std::fs::metadata("/proc/self/exe").map(|found| Stamp::of(&found).text()).unwrap_or_default()
}
