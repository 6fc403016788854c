//! perf.data, as a file or as a pipe's stream, of any processor and byte order.

mod callers;
mod describe;
mod replay;
mod stream;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

pub use describe::{is_clock, plain_event_name};

use super::input::{Input, unreadable};
use super::sketch::Sketch;
use super::{bad, beyond, cut};
use crate::perf_records::Fields;
use crate::{Error, Result};
use describe::Description;

const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
const MAX_SECTION_BYTES: u64 = 64 << 20;
/// The feature that says that the records are in files of their own.
const IN_FOLDER: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    File,
    Pipe,
}

fn is_big_endian(head: &[u8]) -> bool {
    head.starts_with(b"2ELIFREP")
}

pub fn mode_of(head: &[u8]) -> Option<Mode> {
    (head.starts_with(b"PERFILE2") || is_big_endian(head)).then(|| {
        let size = Fields::new(&head[8..], is_big_endian(head)).u64();
        if size == Some(PIPE_HEADER_BYTES) { Mode::Pipe } else { Mode::File }
    })
}

pub fn read_pipe(mut input: Input, sketch: &mut Sketch) -> Result<()> {
    let description = Description::new(is_big_endian(input.head()));
    input.read_exact(&mut [0; PIPE_HEADER_BYTES as usize]).map_err(unreadable)?;
    let file_bytes = input.size();
    stream::read(input, PIPE_HEADER_BYTES, file_bytes, description, sketch)
}

pub fn read_file(mut file: File, sketch: &mut Sketch) -> Result<()> {
    let length = file.metadata().map_err(unreadable)?.len();
    let check = |what: &str, (offset, size): (u64, u64)| match offset.saturating_add(size) {
        end if end > length => Err(cut(format!("at byte {length}: its {what} should reach byte {end}"))),
        end => Ok(end),
    };
    let section = |what: &str, (offset, size): (u64, u64)| {
        check(what, (offset, size))?;
        let mut bytes = vec![
            0;
            Some(size)
                .filter(|&size| size <= MAX_SECTION_BYTES)
                .ok_or_else(|| beyond(format!("64 MiB for its {what}")))? as usize
        ];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).map_err(unreadable)
    };
    let header = section("header", (0, FILE_HEADER_BYTES))?;
    let is_big = is_big_endian(&header);
    let words = |bytes: &[u8]| Fields::new(bytes, is_big).words();
    let [_, _, entry_bytes, events_at, events_bytes, data_at, data_bytes, _, _, ref features @ ..] = words(&header)[..]
    else {
        return Err(cut("in its header"));
    };
    if !(80..=4096).contains(&entry_bytes) {
        return Err(bad(format!("its header gives each event {entry_bytes} bytes")));
    }
    let features: Vec<u64> = (0..256).filter(|&bit| features[bit as usize / 64] >> (bit % 64) & 1 == 1).collect();
    if features.contains(&IN_FOLDER) {
        return Err(Error::refused(
            "it is part of a folder that `perf record --threads` wrote",
            "Make one file of that with `perf inject -i FOLDER -o FILE`",
        ));
    }
    if data_bytes == 0 {
        return Err(Error::refused(
            "its header lists no records, as when `perf record` was killed",
            "Record again, and end perf with Ctrl-C",
        ));
    }
    let data_end = check("records", (data_at, data_bytes))?;
    let mut description = Description::new(is_big);
    for entry in section("list of events", (events_at, events_bytes))?.chunks_exact(entry_bytes as usize) {
        let (attributes, ids) = entry.split_at(entry.len() - 16);
        let ids = section("event ids", (words(ids)[0], words(ids)[1]))?;
        sketch.hold_names(4 * ids.len())?;
        description.add_event(attributes, &ids)?;
    }
    let places = words(&section("list of features", (data_end, 16 * features.len() as u64))?);
    for (&feature, place) in features.iter().zip(places.chunks_exact(2)) {
        check("features", (place[0], place[1]))?;
        if Description::uses(feature) {
            description.add_feature(feature, &section("features", (place[0], place[1]))?);
        }
    }
    file.seek(SeekFrom::Start(data_at)).map_err(unreadable)?;
    stream::read(file.take(data_bytes), data_at, Some(length), description, sketch)
}
