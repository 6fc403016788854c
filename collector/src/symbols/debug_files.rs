//! Finds the separate files that describe a binary, and checks that they belong to it.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::Module;
use object::Object;

use super::debuginfod::Debuginfod;
use super::dwarf::has_dwarf;
use crate::binary::{Binary, hex};
use crate::cache::Cache;
use fathom_store::Log;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
const DEFAULT_DEBUGINFOD_SECONDS: u64 = 10;
/// A search folder is looked through up to this many entries.
const MAX_SEARCHED_FILES: usize = 50_000;

/// Reads the variables that elfutils and gdb read.
pub fn debug_search_from_environment(folders: &[PathBuf]) -> DebugSearch {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let cache_home = variable("XDG_CACHE_HOME").or_else(|| Some(format!("{}/.cache", variable("HOME")?)));
    let absolute = |path: &Path| Some(std::path::absolute(path).ok()?.to_string_lossy().into_owned());
    let cache = variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(format!("{}/debuginfod_client", cache_home?)));
    DebugSearch {
        folders: folders.iter().filter_map(|folder| absolute(folder)).collect(),
        debuginfod_urls: variable("DEBUGINFOD_URLS")
            .unwrap_or_default()
            .split_whitespace()
            .map(str::to_owned)
            .collect(),
        debuginfod_cache: cache.and_then(|path| absolute(Path::new(&path))),
        debuginfod_seconds: variable("DEBUGINFOD_MAXTIME")
            .and_then(|seconds| seconds.parse().ok())
            .map_or(DEFAULT_DEBUGINFOD_SECONDS, |seconds| if seconds == 0 { u64::MAX } else { seconds }),
        debuginfod_headers: variable("DEBUGINFOD_HEADERS_FILE").and_then(|path| absolute(Path::new(&path))),
    }
}

pub struct DebugFiles {
    folders: Vec<String>,
    /// Every ELF file under the search folders with its build id, listed on first need.
    searched: Option<Vec<(PathBuf, Option<String>)>>,
    debuginfod: Debuginfod,
    cache: Arc<Cache>,
}

type Found = (Arc<Binary>, PathBuf);

impl DebugFiles {
    pub fn new(search: DebugSearch, cache: Arc<Cache>, log: Log) -> DebugFiles {
        DebugFiles { debuginfod: Debuginfod::new(&search, log), folders: search.folders, searched: None, cache }
    }

    pub fn folders(&self) -> &[String] {
        &self.folders
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        self.debuginfod.diagnostic()
    }

    fn searched(&mut self, is_wanted: impl Fn(&Path, Option<&str>) -> bool) -> Vec<PathBuf> {
        let searched = self.searched.get_or_insert_with(|| {
            let (mut folders, mut files) = (Vec::from_iter(self.folders.iter().map(PathBuf::from)), Vec::new());
            let mut entries = 0;
            while let Some(folder) = folders.pop().filter(|_| entries < MAX_SEARCHED_FILES) {
                for entry in folder.read_dir().into_iter().flatten().flatten() {
                    entries += 1;
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        folders.push(entry.path());
                    } else if let Ok(binary) = Binary::open(&entry.path(), &Cache::default()) {
                        files.push((entry.path(), binary.hex_id()));
                    }
                }
            }
            files
        });
        searched.iter().filter(|(path, id)| is_wanted(path, id.as_deref())).map(|(path, _)| path.clone()).collect()
    }

    fn first(&self, paths: impl IntoIterator<Item = PathBuf>, is_right: impl Fn(&Binary) -> bool) -> Option<Found> {
        paths
            .into_iter()
            .find_map(|path| Some((Binary::open(&path, &self.cache).ok().filter(|file| is_right(file))?, path)))
    }

    /// The places on this machine that may have the file with this build id.
    fn by_build_id(&mut self, id: &[u8]) -> Vec<PathBuf> {
        let id = hex(id);
        let mut paths = self.searched(|_, found| found == Some(&id));
        paths.extend(system_path(&id));
        paths
    }

    fn download(&mut self, id: &[u8]) -> Option<Found> {
        let path = self.debuginfod.fetch(&hex(id))?;
        self.first([path], |file| file.build_id.as_deref() == Some(id))
    }

    /// The separate debug file of `binary`, if it has no DWARF of its own. One with only symbols is second best.
    pub fn debug_file(&mut self, binary: &Binary, path: &Path) -> Option<Found> {
        if has_dwarf(binary) {
            return None;
        }
        let elf = binary.elf()?;
        let link = elf.gnu_debuglink().ok().flatten();
        let mut paths = binary.build_id.as_ref().map(|id| self.by_build_id(id)).unwrap_or_default();
        if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
            let name = OsStr::from_bytes(name);
            let mirrored = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            paths.extend([folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]);
            paths.extend(self.searched(|path, _| path.file_name() == Some(name)));
        }
        let belongs = |file: &Binary| match &binary.build_id {
            Some(_) => file.build_id == binary.build_id,
            None => link.is_some_and(|(_, checksum)| crc32fast::hash(&file.bytes) == checksum),
        };
        self.first(paths.clone(), |file| has_dwarf(file) && belongs(file))
            .or_else(|| self.download(binary.build_id.as_ref()?))
            .or_else(|| {
                self.first(paths, |file| file.elf().is_some_and(|elf| elf.symbol_table().is_some()) && belongs(file))
            })
    }

    /// The file into which dwz moved what `holder` shares with others; an error if it names one that is not found.
    pub fn shared_file(&mut self, holder: &Binary, path: &Path) -> Result<Option<Arc<Binary>>, String> {
        // Stripping leaves the link behind.
        let elf = holder.elf().filter(|elf| elf.has_debug_symbols());
        let Some((name, id)) = elf.as_ref().and_then(|elf| elf.gnu_debugaltlink().ok()?) else { return Ok(None) };
        let name = Path::new(OsStr::from_bytes(name));
        let mut paths = self.by_build_id(id);
        paths.push(path.canonicalize().unwrap_or_else(|_| path.to_owned()).with_file_name("").join(name));
        let found = self.first(paths, |file| file.build_id.as_deref() == Some(id)).or_else(|| self.download(id));
        found.map(|(file, _)| Some(file)).ok_or_else(|| format!("its shared debug file {} is missing", name.display()))
    }

    fn places_of(&mut self, module: &Module) -> Vec<PathBuf> {
        let path = Path::new(&module.path);
        let mut paths = self.searched(|found, id| match id {
            Some(id) => module.build_id.as_deref() == Some(id),
            None => found.file_name() == path.file_name(),
        });
        paths.push(path.to_owned());
        paths
    }

    /// The binary of a stored module, if this very build of it is still on this machine.
    pub fn local_binary(&mut self, module: &Module) -> Option<Arc<Binary>> {
        // Its debug file has the same build id, but no code.
        let is_right = |file: &Binary| {
            is_build_of(module, file)
                && file.elf().is_some_and(|elf| matches!(file.section(&elf, ".text"), Ok(Some(_))))
        };
        let paths = self.places_of(module);
        self.first(paths, is_right)
            .map(|(file, _)| file)
            .or_else(|| self.cache.binaries.find(|_, file| is_right(file) && file.is_intact()))
    }

    /// The binary of a stored module, or else its debug file, which is enough for names.
    pub fn binary(&mut self, module: &Module) -> Option<Arc<Binary>> {
        self.local_binary(module).or_else(|| {
            let mut paths = self.places_of(module);
            paths.extend(module.build_id.as_deref().and_then(system_path));
            let found = self.first(paths, |file| is_build_of(module, file)).or_else(|| {
                let path = self.debuginfod.fetch(module.build_id.as_ref()?)?;
                self.first([path], |file| is_build_of(module, file))
            });
            found.map(|(file, _)| file)
        })
    }
}

fn system_path(build_id: &str) -> Option<PathBuf> {
    build_id.split_at_checked(2).map(|(first, rest)| format!("{SYSTEM_FOLDER}/.build-id/{first}/{rest}.debug").into())
}

fn is_build_of(module: &Module, file: &Binary) -> bool {
    match &module.build_id {
        Some(id) => file.hex_id().as_ref() == Some(id),
        None => file.stamp.is_some_and(|stamp| Some(stamp.text()) == module.stamp),
    }
}
