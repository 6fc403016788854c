//! Finds and reads a source file that debug information names.

use std::io::Read;
use std::path::{Path, PathBuf};

use fathom_schemas::stored::{Module, module_kind};
use fathom_symbols::{Stamp, TargetFile, TargetFiles, source_archive};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// The extensions of the files that may be read. Debug information can name any path, and a run may be shared.
const SOURCE_EXTENSIONS: [&str; 47] = [
    "py", "pyx", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "vue", "svelte", "java", "cs", "lua", "hx",
    "jl", "wat", "c", "h", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "inl", "ipp", "tcc", "inc", "rs", "go", "s",
    "asm", "f", "f90", "f95", "zig", "d", "cu", "swift", "m", "kt", "scala", "groovy", "clj",
];

/// The module that a source file was compiled into, or that a script is.
pub struct SourceOrigin {
    binary_path: PathBuf,
    stamp: Option<Stamp>,
    is_compiled: bool,
}

impl SourceOrigin {
    pub fn of(module: &Module) -> SourceOrigin {
        let stamp = module.stamp.as_deref().and_then(Stamp::parse);
        SourceOrigin { binary_path: module.path.clone().into(), stamp, is_compiled: module.kind == module_kind::FILE }
    }

    /// Reads a source file. One that was edited after the build is left out: its lines no longer match.
    pub fn read_source(
        &self,
        file: &str,
        files: &TargetFiles,
        archives: &mut source_archive::Reader,
    ) -> Option<String> {
        if looks_like_source(Path::new(file))
            && let Some(bytes) = archives.read(file, files, MAX_FILE_BYTES)
        {
            return Some(String::from_utf8_lossy(&bytes).into_owned());
        }
        // A container's binary may well have been built on its host.
        let on_host = || self.locate(Path::new(file), &TargetFiles::default()).filter(|_| self.is_compiled);
        let mut found = self.locate(Path::new(file), files).or_else(on_host)?;
        let stamp = Stamp::of(&found.metadata);
        if !looks_like_source(&found.real_path) || self.is_another_version(file, stamp) || stamp.size > MAX_FILE_BYTES {
            return None;
        }
        let mut bytes = Vec::new();
        found.file.read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn is_another_version(&self, file: &str, found: Stamp) -> bool {
        let Some(recorded) = self.stamp else { return false };
        // This machine's script of the same path may be an older one than another machine has run.
        let is_the_module = self.binary_path == Path::new(file);
        found.modified_ns > recorded.modified_ns || (is_the_module && found.size != recorded.size)
    }

    /// Finds a file, and searches the folders above the binary for a relative one. Reproducible builds name their files
    /// relative to the project, which most often holds the binary too.
    fn locate(&self, file: &Path, files: &TargetFiles) -> Option<TargetFile> {
        let above_binary = self.binary_path.ancestors().skip(1).map(|folder| folder.join(file));
        let candidates = std::iter::once(file.to_owned()).chain(above_binary);
        candidates.filter(|path| path.is_absolute()).find_map(|path| files.open(&path))
    }
}

fn looks_like_source(path: &Path) -> bool {
    match path.extension() {
        Some(extension) => SOURCE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)),
        // The headers of C++'s standard library have no extension.
        None => path.components().any(|part| part.as_os_str() == "c++"),
    }
}
