//! Finds the very file that a process has mapped, wherever it now is.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::{Binary, image};
use crate::cache::Cache;
use crate::{procfs, sys};

/// How the kernel identifies a mapped file. The device is left out: overlayfs and btrfs report another than `stat`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Vec<u8>),
    Inode(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedFile {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// As the kernel prints it, which may end with ` (deleted)`.
    pub path: PathBuf,
    pub identity: Identity,
}

impl MappedFile {
    pub fn plain_path(&self) -> &Path {
        let bytes = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
    }

    pub fn is_file(&self) -> bool {
        let path = self.plain_path().as_os_str().as_bytes();
        path.starts_with(b"/") && !matches!(path, b"//anon" | b"/dev/zero" | b"/anon_hugepage")
    }

    /// The path as seen from here, through the root folder of `tid`.
    pub fn path_through(&self, tid: u32) -> PathBuf {
        Path::new(&format!("/proc/{tid}/root")).join(self.plain_path().strip_prefix("/").unwrap_or(&self.path))
    }

    pub fn link(&self, tid: u32) -> PathBuf {
        format!("/proc/{tid}/map_files/{:x}-{:x}", self.start, self.end).into()
    }

    /// A deleted file or a memfd is still within reach while the process holds it open.
    pub fn descriptors(&self, tid: u32) -> impl Iterator<Item = PathBuf> {
        let all = std::iter::once_with(move || fs::read_dir(format!("/proc/{tid}/fd")).into_iter().flatten().flatten());
        let is_same_file = |link: &PathBuf| {
            fs::read_link(link)
                .is_ok_and(|target| target.as_os_str().as_bytes().starts_with(self.plain_path().as_os_str().as_bytes()))
        };
        std::iter::once(format!("/proc/{tid}/exe").into())
            .chain(all.flatten().map(|entry| entry.path()))
            .filter(is_same_file)
    }

    fn is(&self, binary: &Binary, mapped_unix_ns: i64) -> bool {
        match (&self.identity, binary.stamp) {
            (Identity::BuildId(id), _) => binary.build_id.as_ref() == Some(id),
            // A rebuild can get the old inode, but not the old time.
            (Identity::Inode(inode), Some(stamp)) => {
                stamp.inode == *inode && !(mapped_unix_ns + 1..=sys::unix_ns()).contains(&stamp.modified_ns)
            }
            (Identity::Inode(_), None) => false,
        }
    }
}

/// The binary behind `mapping` of thread `tid`. `relative` is a process that may share its root and outlive it.
pub fn locate(
    mapping: &MappedFile,
    tid: u32,
    relative: Option<u32>,
    mapped_unix_ns: i64,
    cache: &Cache,
) -> Option<Arc<Binary>> {
    let named = [mapping.path_through(tid), mapping.plain_path().to_owned(), mapping.link(tid)];
    let mut paths =
        named.into_iter().chain(relative.map(|pid| mapping.path_through(pid))).chain(mapping.descriptors(tid));
    paths
        .find_map(|path| Binary::open(&path, cache).ok().filter(|binary| mapping.is(binary, mapped_unix_ns)))
        .or_else(|| match &mapping.identity {
            Identity::BuildId(id) => {
                cache.binaries.find(|_, known| known.build_id.as_ref() == Some(id) && known.is_intact())
            }
            Identity::Inode(_) => None,
        })
        .or_else(|| image::from_memory(mapping, tid).map(Arc::new))
}

/// The kernel gives every 64-bit process the same vDSO, so our own serves for all.
pub fn vdso() -> Option<Arc<Binary>> {
    static VDSO: OnceLock<Option<Arc<Binary>>> = OnceLock::new();
    let read = || {
        let mapping =
            procfs::code_mappings(std::process::id())?.into_iter().find(|found| found.path == Path::new("[vdso]"))?;
        let mut bytes = vec![0; (mapping.end - mapping.start) as usize];
        sys::memory::read(std::process::id(), mapping.start, &mut bytes);
        Binary::parse(bytes.into()).ok().map(Arc::new)
    };
    VDSO.get_or_init(read).clone()
}
