//! A range of a process's memory, and the file behind it.

use std::path::{Path, PathBuf};

/// The paths under which the kernel shows memory that has no file. The last is .NET's generated code, which is mapped
/// once to be written and once to be run.
const ANONYMOUS_PATHS: [&str; 4] = ["//anon", "/dev/zero", "/anon_hugepage", "/memfd:doublemapper"];

/// How the kernel identifies a mapped file. The device is left out: overlayfs and btrfs report another than `stat`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId(Vec<u8>),
    Inode(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedFile {
    pub start: u64,
    pub end: u64,
    /// Where `start` lies in the file.
    pub offset: u64,
    /// Without the ` (deleted)` that the kernel may append.
    pub path: PathBuf,
    pub is_deleted: bool,
    pub identity: FileIdentity,
}

impl MappedFile {
    /// False for anonymous memory, and for the kernel's own mappings such as `[vdso]`.
    pub fn is_file(&self) -> bool {
        is_path_of_file(&self.path)
    }

    pub fn range(&self) -> fathom_symbols::MappedRange {
        fathom_symbols::MappedRange { start: self.start, end: self.end, offset: self.offset }
    }
}

/// Whether the path of a mapping names a file.
pub fn is_path_of_file(path: &Path) -> bool {
    // As text, since `Path` takes `//anon` and `/anon` to be equal.
    path.has_root() && !ANONYMOUS_PATHS.iter().any(|anonymous| path.as_os_str() == *anonymous)
}
