//! Opens files that belong to others, and tells their versions apart.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// What tells one version of a file from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified_ns: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Stamp {
        let modified_ns = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        Stamp { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), modified_ns }
    }

    /// The part that is stored with a run.
    pub fn text(&self) -> String {
        format!("{}:{}", self.size, self.modified_ns)
    }

    /// The part that `text` has.
    pub fn parse(text: &str) -> Option<Stamp> {
        let (size, modified_ns) = text.split_once(':')?;
        Some(Stamp { size: size.parse().ok()?, modified_ns: modified_ns.parse().ok()?, ..Stamp::default() })
    }
}

/// Opens a path that a target named: it may be a pipe or a device, which must not block or be disturbed.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    require_regular(&path.metadata()?)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    // The path may have been replaced since the first check.
    let metadata = file.metadata()?;
    require_regular(&metadata)?;
    Ok((file, metadata))
}

fn require_regular(metadata: &Metadata) -> io::Result<()> {
    if metadata.is_file() {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"))
    }
}
