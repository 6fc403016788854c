//! A file that appears whole or not at all, and leaves nothing behind if its writer is killed.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

pub struct PendingFile {
    pub file: File,
    destination: PathBuf,
    /// Its path before the rename. It depends only on the destination, so a retry clears what a killed writer left.
    temporary: PathBuf,
    /// Whether the file is at `temporary`. One that was made with `O_TMPFILE` has no name at first.
    is_linked: bool,
}

impl PendingFile {
    pub fn create(destination: &Path) -> io::Result<PendingFile> {
        let destination = std::path::absolute(destination)?;
        let folder = destination.parent().unwrap_or(&destination);
        let name = destination.file_name().unwrap_or_default();
        let temporary = folder.join(format!(".fathom-partial-{:08x}", crc32fast::hash(name.as_bytes())));
        let _ = fs::remove_file(&temporary);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        match rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)) {
            Ok(unnamed) => Ok(PendingFile { file: unnamed.into(), destination, temporary, is_linked: false }),
            // NFS and some other file systems have no O_TMPFILE.
            Err(_) => Ok(PendingFile { file: File::create_new(&temporary)?, destination, temporary, is_linked: true }),
        }
    }

    /// Puts it in place of whatever is at its destination.
    pub fn publish(mut self) -> io::Result<()> {
        if !self.is_linked {
            let descriptor = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            rustix::fs::linkat(CWD, descriptor, CWD, &self.temporary, AtFlags::SYMLINK_FOLLOW)?;
            self.is_linked = true;
        }
        fs::rename(&self.temporary, &self.destination)?;
        self.is_linked = false;
        Ok(())
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        if self.is_linked {
            let _ = fs::remove_file(&self.temporary);
        }
    }
}
