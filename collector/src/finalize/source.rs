//! Finds and reads a source file that debug information names.

use std::io::Read;
use std::path::{Path, PathBuf};

use fathom_schemas::stored::Module;

use crate::binary::{Stamp, open_regular};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Debug information can name any path, and a run may be shared, so only what looks like source is read.
const SOURCE_EXTENSIONS: [&str; 37] = [
    "py", "pyx", "js", "mjs", "cjs", "ts", "java", "cs", "lua", "hx", "jl", "wat", "c", "h", "cc", "cpp", "cxx", "c++",
    "hh", "hpp", "hxx", "inl", "ipp", "tcc", "inc", "rs", "go", "s", "asm", "f", "f90", "f95", "zig", "d", "cu",
    "swift", "m",
];

/// The binary that a file went into.
pub struct Build {
    path: PathBuf,
    written_ns: Option<i64>,
}

impl Build {
    pub fn of(module: &Module) -> Build {
        let written_ns = module.stamp.as_ref().and_then(|stamp| stamp.split_once(':')?.1.parse().ok());
        Build { path: module.path.clone().into(), written_ns }
    }

    /// Reproducible builds name their files relative to the project, which most often holds the binary too.
    fn locate(&self, file: &Path) -> Option<PathBuf> {
        let near = self.path.ancestors().skip(1).map(|folder| folder.join(file));
        let mut paths = std::iter::once(file.to_owned()).chain(near).filter(|path| path.is_absolute());
        paths.find_map(|path| path.canonicalize().ok())
    }

    /// A file that was edited after the build is left out: its lines no longer match.
    pub fn read_source(&self, file: &str) -> Option<String> {
        let path = self.locate(Path::new(file))?;
        let looks_like_source = match path.extension() {
            Some(extension) => SOURCE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)),
            None => path.components().any(|part| part.as_os_str() == "c++"),
        };
        let (mut opened, metadata) = open_regular(&path).ok().filter(|_| looks_like_source)?;
        let stamp = Stamp::of(&metadata);
        (stamp.size <= MAX_FILE_BYTES && self.written_ns.is_none_or(|ns| stamp.modified_ns <= ns)).then_some(())?;
        let mut bytes = Vec::new();
        opened.read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}
