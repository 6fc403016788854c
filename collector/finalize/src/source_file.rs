//! Finds and reads a source file that debug information names.

use std::io::Read;
use std::path::{Path, PathBuf};

use fathom_schemas::stored::Module;
use fathom_symbols::{Stamp, open_regular, source_archive};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// The extensions of the files that may be read. Debug information can name any path, and a run may be shared.
const SOURCE_EXTENSIONS: [&str; 47] = [
    "py", "pyx", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "vue", "svelte", "java", "cs", "lua", "hx",
    "jl", "wat", "c", "h", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "inl", "ipp", "tcc", "inc", "rs", "go", "s",
    "asm", "f", "f90", "f95", "zig", "d", "cu", "swift", "m", "kt", "scala", "groovy", "clj",
];

/// The module that a source file was compiled into.
pub struct SourceOrigin {
    binary_path: PathBuf,
    built_unix_ns: Option<i64>,
}

impl SourceOrigin {
    pub fn of(module: &Module) -> SourceOrigin {
        let built_unix_ns = module.stamp.as_deref().and_then(Stamp::modified_ns_in);
        SourceOrigin { binary_path: module.path.clone().into(), built_unix_ns }
    }

    /// Reads a source file. One that was edited after the build is left out: its lines no longer match.
    pub fn read_source(&self, file: &str, archives: &mut source_archive::Reader) -> Option<String> {
        if looks_like_source(Path::new(file))
            && let Some(bytes) = archives.read(file, MAX_FILE_BYTES)
        {
            return Some(String::from_utf8_lossy(&bytes).into_owned());
        }
        let path = self.locate(Path::new(file))?;
        if !looks_like_source(&path) {
            return None;
        }
        let (mut opened, metadata) = open_regular(&path).ok()?;
        let stamp = Stamp::of(&metadata);
        let was_edited = self.built_unix_ns.is_some_and(|built_ns| stamp.modified_ns > built_ns);
        if was_edited || stamp.size > MAX_FILE_BYTES {
            return None;
        }
        let mut bytes = Vec::new();
        opened.read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Finds a file, and searches the folders above the binary for a relative one. Reproducible builds name their files
    /// relative to the project, which most often holds the binary too.
    fn locate(&self, file: &Path) -> Option<PathBuf> {
        let above_binary = self.binary_path.ancestors().skip(1).map(|folder| folder.join(file));
        let candidates = std::iter::once(file.to_owned()).chain(above_binary);
        candidates.filter(|path| path.is_absolute()).find_map(|path| path.canonicalize().ok())
    }
}

fn looks_like_source(path: &Path) -> bool {
    match path.extension() {
        Some(extension) => SOURCE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)),
        // The headers of C++'s standard library have no extension.
        None => path.components().any(|part| part.as_os_str() == "c++"),
    }
}
