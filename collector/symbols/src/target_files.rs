//! Opens files by the paths that a target knows them by, which in a container are not this machine's.

use std::fs::{self, File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::open_regular;

/// The default is for a target that sees what this process does.
#[derive(Clone, Default)]
pub struct TargetFiles {
    /// It stays open, so that an image's files can still be read after its container has ended.
    root: Option<Arc<OwnedFd>>,
    /// False for a service that only has some mounts of its own, such as a private /tmp.
    has_other_root: bool,
}

pub struct TargetFile {
    pub file: File,
    pub metadata: Metadata,
    /// Its path without links.
    pub real_path: PathBuf,
}

impl TargetFiles {
    /// `root` is a path such as `/proc/PID/root`.
    pub fn under(root: Option<&str>) -> TargetFiles {
        let Some(root) = root else { return TargetFiles::default() };
        let identity = |path: &str| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        let opened = rustix::fs::open(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        TargetFiles {
            has_other_root: opened.is_ok() && identity(root) != identity("/"),
            root: opened.ok().map(Arc::new),
        }
    }

    /// Opens a regular file.
    pub fn open(&self, path: &Path) -> Option<TargetFile> {
        let in_root = self.open_in_root(path);
        if in_root.is_some() || self.has_other_root {
            return in_root;
        }
        let real_path = path.canonicalize().ok()?;
        let (file, metadata) = open_regular(&real_path).ok()?;
        Some(TargetFile { file, metadata, real_path })
    }

    fn open_in_root(&self, path: &Path) -> Option<TargetFile> {
        // A link in a container must not lead to a file of the host.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let found = rustix::fs::openat2(self.root.as_ref()?, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
        let link = PathBuf::from(format!("/proc/self/fd/{}", found.as_raw_fd()));
        let (file, metadata) = open_regular(&link).ok()?;
        Some(TargetFile { file, metadata, real_path: link.read_link().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_stays_inside_the_root_and_the_hosts_files_do_not_stand_in() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("app.py"), "inside").unwrap();
        std::os::unix::fs::symlink("/app.py", root.path().join("alias.py")).unwrap();
        std::os::unix::fs::symlink("/etc/passwd", root.path().join("escape.py")).unwrap();
        let files = TargetFiles::under(root.path().to_str());
        let size = |path: &str| files.open(Path::new(path)).map(|opened| opened.metadata.len());
        assert_eq!(["/alias.py", "/escape.py", "/etc/passwd"].map(size), [Some(6), None, None]);
    }
}
