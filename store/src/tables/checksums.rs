//! `checksums.json`: the CRC-32 of each table's file, since Parquet itself notices little damage.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::file_name;

pub(super) const FILE_NAME: &str = "checksums.json";
const READ_BUFFER_BYTES: usize = 256 << 10;

/// The CRC-32 of each file, by its name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Checksums(BTreeMap<String, u32>);

impl Checksums {
    pub fn of_folder(folder: &Path) -> io::Result<Checksums> {
        let mut checksums = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            checksums.insert(entry.file_name().to_string_lossy().into_owned(), checksum_of_file(&entry.path())?);
        }
        Ok(Checksums(checksums))
    }

    pub fn get(&self, table: &str) -> Option<u32> {
        self.0.get(&file_name(table)).copied()
    }

    pub fn set(&mut self, table: &str, file_content: &[u8]) {
        self.0.insert(file_name(table), crc32fast::hash(file_content));
    }
}

pub(super) fn checksum_of_file(path: &Path) -> io::Result<u32> {
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    loop {
        let bytes = input.fill_buf()?;
        if bytes.is_empty() {
            return Ok(hasher.finalize());
        }
        hasher.update(bytes);
        let length = bytes.len();
        input.consume(length);
    }
}
