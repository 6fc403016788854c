//! Source files inside zip archives, as Java's libraries and the JDK ship them. One has a path such as
//! `/opt/jdk/lib/src.zip!/java.base/java/lang/String.java`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use zip::ZipArchive;

use crate::{TargetFiles, open_regular};

const SEPARATOR: &str = "!/";

/// The names of an archive's entries. There are none if it cannot be read.
pub fn entries(archive: &Path) -> Vec<String> {
    let opened = open_regular(archive).ok().and_then(|(file, _)| ZipArchive::new(BufReader::new(file)).ok());
    let Some(archive) = opened else { return Vec::new() };
    archive.file_names().map(str::to_owned).collect()
}

pub fn path_of(archive: &Path, entry: &str) -> String {
    format!("{}{SEPARATOR}{entry}", archive.display())
}

/// Reads the files that paths in archives name. It keeps the last archive open, as most are in the same.
#[derive(Default)]
pub struct Reader {
    last: Option<(String, ZipArchive<BufReader<File>>)>,
}

impl Reader {
    /// None if `path` is in no archive, or its file is longer than `max_bytes`.
    pub fn read(&mut self, path: &str, files: &TargetFiles, max_bytes: u64) -> Option<Vec<u8>> {
        let (archive_path, entry) = path.split_once(SEPARATOR)?;
        if self.last.as_ref().is_none_or(|(last, _)| last != archive_path) {
            let file = files.open(Path::new(archive_path))?.file;
            self.last = Some((archive_path.to_owned(), ZipArchive::new(BufReader::new(file)).ok()?));
        }
        let (_, archive) = self.last.as_mut()?;
        let mut bytes = Vec::new();
        archive.by_name(entry).ok()?.take(max_bytes + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 <= max_bytes).then_some(bytes)
    }
}
