//! A folder that only this user can use, in a place where others can write.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

/// Makes the folder, and refuses one that another user could have prepared.
pub fn make(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = folder.symlink_metadata()?;
    let is_ours = metadata.uid() == rustix::process::geteuid().as_raw();
    let is_open_to_others = metadata.mode() & 0o077 != 0;
    if !metadata.is_dir() || !is_ours || is_open_to_others {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("{} is not private", folder.display())));
    }
    Ok(())
}
