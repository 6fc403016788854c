//! Keeps a perf map that Fathom makes a runtime write private, and removes it when its process has ended.
//!
//! A map names a program's functions and files. Node and the JVM create theirs in `/tmp` for everyone to read, but keep
//! the mode of a file that is already there.

use std::env;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fathom_core::Pid;
use fathom_linux::clock;
use fathom_linux::launch::LaunchCommand;
use fathom_symbols::open_regular;

use super::cleanup::{CleanupEntry, CleanupList};
use super::tmp_folder::TmpFolder;

/// A map that somebody still means to read. Dropping this leaves it to `CleanupList::remove_orphans`.
pub struct PrivateMap {
    folder: Arc<TmpFolder>,
    entry: Option<CleanupEntry>,
}

impl PrivateMap {
    /// Makes a process's map private, and lists it for removal. The process may have begun it, or not yet.
    pub fn claim(pid: Pid, folder: Arc<TmpFolder>, cleanup: &CleanupList) -> PrivateMap {
        let entry = cleanup.add(pid, &folder);
        folder.make_map_private();
        PrivateMap { folder, entry }
    }

    /// Claims the map of a launched program, unless it is a script or setuid. That may go on as another user, who could
    /// not open our file.
    pub fn claim_before_exec(launch: &LaunchCommand, pid: Pid, cleanup: &CleanupList) {
        let program = launch.command.first().and_then(|program| find_program(Path::new(program)));
        if program.is_some_and(|path| is_elf_without_setuid(&path)) {
            PrivateMap::claim(pid, Arc::new(TmpFolder::of(pid, clock::now())), cleanup);
        }
    }

    pub fn remove(self) {
        self.folder.remove_map();
        if let Some(entry) = self.entry {
            entry.remove();
        }
    }
}

fn find_program(program: &Path) -> Option<PathBuf> {
    if program.components().count() != 1 {
        return Some(program.to_owned());
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn is_elf_without_setuid(path: &Path) -> bool {
    let Ok((mut file, metadata)) = open_regular(path) else { return false };
    let mut magic = [0; 4];
    file.read_exact(&mut magic).is_ok() && magic == object::elf::ELFMAG && metadata.mode() & libc::S_ISUID == 0
}
