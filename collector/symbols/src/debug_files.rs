//! Finds a module's binary and its separate debug files, and checks that they are of the same build.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::Module;
use fathom_store::Log;
use object::Object;

use crate::debuginfod::Debuginfod;
use crate::dwarf::has_dwarf;
use crate::{Binary, BinaryCache, TargetFiles, hex};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
/// No further folder is listed after this many entries.
const MAX_SEARCHED_ENTRIES: usize = 50_000;

pub struct DebugFiles {
    /// The folders that the user has named for searching.
    folders: Vec<String>,
    /// Every ELF file under those folders, listed on first need.
    index: Option<Vec<IndexedFile>>,
    debuginfod: Debuginfod,
    /// Where the target's own paths begin, if that is not `/`.
    root: Option<String>,
    target_files: TargetFiles,
    pub(crate) cache: Arc<BinaryCache>,
}

struct IndexedFile {
    path: PathBuf,
    /// In hexadecimal.
    build_id: Option<String>,
}

pub(crate) struct FoundFile {
    pub binary: Arc<Binary>,
    pub path: PathBuf,
}

impl DebugFiles {
    pub(crate) fn new(search: DebugSearch, cache: Arc<BinaryCache>, log: Log) -> DebugFiles {
        let (debuginfod, target_files) = (Debuginfod::new(&search, log), TargetFiles::under(search.root.as_deref()));
        DebugFiles { debuginfod, target_files, root: search.root, folders: search.folders, index: None, cache }
    }

    pub fn target_files(&self) -> &TargetFiles {
        &self.target_files
    }

    /// The binary of a stored module, if this very build of it is still on this machine.
    pub fn local_binary(&mut self, module: &Module) -> Option<Arc<Binary>> {
        // Its debug file has the same build id, but no code.
        let is_wanted = |file: &Binary| is_build_of(module, file) && has_code(file);
        let paths = self.paths_of_module(module);
        match self.open_first(&paths, is_wanted) {
            Some(found) => Some(found.binary),
            None => self.cache.find(is_wanted),
        }
    }

    /// The binary of a stored module, or else its debug file, which is enough to symbolize it.
    pub fn binary_or_debug_file(&mut self, module: &Module) -> Option<Arc<Binary>> {
        if let Some(binary) = self.local_binary(module) {
            return Some(binary);
        }
        let mut paths = self.paths_of_module(module);
        paths.extend(module.build_id.as_deref().and_then(system_debug_path));
        let found = self.open_first(&paths, |file| is_build_of(module, file));
        Some(found.or_else(|| self.download(module.build_id.as_ref()?))?.binary)
    }

    pub(crate) fn folders(&self) -> &[String] {
        &self.folders
    }

    pub(crate) fn diagnostic(&self) -> Option<Diagnostic> {
        self.debuginfod.diagnostic()
    }

    /// The separate debug file of `binary`, if it has no DWARF of its own. One with only symbols is the fallback.
    pub(crate) fn debug_file(&mut self, binary: &Binary, binary_path: &Path) -> Option<FoundFile> {
        if has_dwarf(binary) {
            return None;
        }
        let debug_link = binary.elf()?.gnu_debuglink().ok().flatten();
        let build_id = binary.hex_id();
        let mut paths = Vec::new();
        if let Some(build_id) = &build_id {
            paths.extend(self.paths_by_build_id(build_id));
        }
        if let Some((name, _)) = debug_link
            && let Some(folder) = binary_path.parent()
        {
            paths.extend(self.paths_by_debug_link(OsStr::from_bytes(name), folder));
        }
        let is_same_build = |file: &Binary| match &binary.build_id {
            Some(_) => file.build_id == binary.build_id,
            None => debug_link.is_some_and(|(_, checksum)| crc32fast::hash(&file.bytes) == checksum),
        };
        self.open_first(&paths, |file| has_dwarf(file) && is_same_build(file))
            .or_else(|| self.download(build_id.as_ref()?))
            .or_else(|| self.open_first(&paths, |file| has_symbol_table(file) && is_same_build(file)))
    }

    /// The file into which dwz has moved the DWARF that `dwarf_file` shares with others. It is an error if
    /// `dwarf_file` names one that cannot be found.
    pub(crate) fn supplementary_file(
        &mut self,
        dwarf_file: &Binary,
        dwarf_path: &Path,
    ) -> Result<Option<Arc<Binary>>, String> {
        // Stripping leaves the link behind.
        let Some(elf) = dwarf_file.elf().filter(|elf| elf.has_debug_symbols()) else { return Ok(None) };
        let Ok(Some((name, build_id))) = elf.gnu_debugaltlink() else { return Ok(None) };
        let name = Path::new(OsStr::from_bytes(name));
        let build_id = hex(build_id);
        let mut paths = self.paths_by_build_id(&build_id);
        // The name is relative to where the file really is, and not to a link under `.build-id`.
        let real_path = dwarf_path.canonicalize().unwrap_or_else(|_| dwarf_path.to_owned());
        paths.push(real_path.with_file_name("").join(name));
        match self.open_first(&paths, |file| has_build_id(file, &build_id)).or_else(|| self.download(&build_id)) {
            Some(found) => Ok(Some(found.binary)),
            None => Err(format!("its shared debug file {} is missing", name.display())),
        }
    }

    fn paths_by_build_id(&mut self, build_id: &str) -> Vec<PathBuf> {
        let mut paths = self.search_index(|file| file.build_id.as_deref() == Some(build_id));
        paths.extend(system_debug_path(build_id));
        paths
    }

    /// Where gdb looks for the file that `.gnu_debuglink` names, and then the search folders.
    fn paths_by_debug_link(&mut self, name: &OsStr, binary_folder: &Path) -> Vec<PathBuf> {
        let under_system = Path::new(SYSTEM_FOLDER).join(binary_folder.strip_prefix("/").unwrap_or(binary_folder));
        let mut paths =
            vec![binary_folder.join(name), binary_folder.join(".debug").join(name), under_system.join(name)];
        paths.extend(self.search_index(|file| file.path.file_name() == Some(name)));
        paths
    }

    fn paths_of_module(&mut self, module: &Module) -> Vec<PathBuf> {
        let recorded_path = Path::new(&module.path);
        let mut paths = self.search_index(|file| match file.build_id {
            Some(_) => file.build_id == module.build_id,
            None => file.path.file_name() == recorded_path.file_name(),
        });
        paths.push(recorded_path.to_owned());
        paths
    }

    fn search_index(&mut self, is_wanted: impl Fn(&IndexedFile) -> bool) -> Vec<PathBuf> {
        let index = self.index.get_or_insert_with(|| index_folders(&self.folders));
        index.iter().filter(|file| is_wanted(file)).map(|file| file.path.clone()).collect()
    }

    fn open_first(&self, paths: &[PathBuf], is_wanted: impl Fn(&Binary) -> bool) -> Option<FoundFile> {
        // Every file is checked for its build, so it does no harm to look both in a container and on its host.
        let under_root = |path: &PathBuf| Some(Path::new(self.root.as_ref()?).join(path.strip_prefix("/").ok()?));
        for path in paths.iter().cloned().chain(paths.iter().filter_map(under_root)) {
            if let Ok(binary) = Binary::open(&path, &self.cache)
                && is_wanted(&binary)
            {
                return Some(FoundFile { binary, path });
            }
        }
        None
    }

    fn download(&mut self, build_id: &str) -> Option<FoundFile> {
        let path = self.debuginfod.fetch(build_id)?;
        self.open_first(&[path], |file| has_build_id(file, build_id))
    }
}

fn index_folders(roots: &[String]) -> Vec<IndexedFile> {
    let mut pending: Vec<PathBuf> = roots.iter().map(PathBuf::from).collect();
    let mut files = Vec::new();
    let mut entry_count = 0;
    while entry_count < MAX_SEARCHED_ENTRIES
        && let Some(folder) = pending.pop()
    {
        let Ok(entries) = folder.read_dir() else { continue };
        for entry in entries.flatten() {
            entry_count += 1;
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
                continue;
            }
            // These files bypass the shared cache, from which they would evict the ones in use.
            if let Ok(binary) = Binary::open(&path, &BinaryCache::default()) {
                files.push(IndexedFile { path, build_id: binary.hex_id() });
            }
        }
    }
    files
}

/// Where a distribution's debug package puts the file.
fn system_debug_path(build_id: &str) -> Option<PathBuf> {
    let (first_byte, rest) = build_id.split_at_checked(2)?;
    Some(format!("{SYSTEM_FOLDER}/.build-id/{first_byte}/{rest}.debug").into())
}

fn is_build_of(module: &Module, file: &Binary) -> bool {
    match &module.build_id {
        Some(build_id) => has_build_id(file, build_id),
        None => file.stamp.is_some_and(|stamp| Some(stamp.text()) == module.stamp),
    }
}

fn has_build_id(file: &Binary, build_id: &str) -> bool {
    file.hex_id().as_deref() == Some(build_id)
}

fn has_code(file: &Binary) -> bool {
    file.elf().is_some_and(|elf| matches!(file.section(&elf, ".text"), Ok(Some(_))))
}

fn has_symbol_table(file: &Binary) -> bool {
    file.elf().is_some_and(|elf| elf.symbol_table().is_some())
}
