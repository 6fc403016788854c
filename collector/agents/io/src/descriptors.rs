//! The file of each of the process's descriptors, and its working folder. A forked child inherits them with its memory.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use fathom_agent_trace::io::FileId;
use fathom_agent_trace::{clock, ids, splitmix64};

/// Higher descriptors have no name. Only the pages in use take memory.
const MAX_DESCRIPTORS: usize = 1 << 18;

static FILES: [AtomicU64; MAX_DESCRIPTORS] = [const { AtomicU64::new(0) }; MAX_DESCRIPTORS];
static HIGHEST: AtomicI32 = AtomicI32::new(0);
static WORKING_FOLDER: AtomicU64 = AtomicU64::new(0);

fn entry(descriptor: i32) -> Option<&'static AtomicU64> {
    if descriptor == libc::AT_FDCWD { Some(&WORKING_FOLDER) } else { FILES.get(usize::try_from(descriptor).ok()?) }
}

/// The file of a descriptor, or of `AT_FDCWD`. `FileId::NONE` if its making was not seen.
pub fn known_file(descriptor: i32) -> FileId {
    FileId(entry(descriptor).map_or(0, |entry| entry.load(Relaxed)))
}

/// The same, but an unknown descriptor gets an id of its own until it is closed.
pub fn file_of(descriptor: i32) -> FileId {
    let known = known_file(descriptor);
    if known != FileId::NONE || !(0..MAX_DESCRIPTORS as i32).contains(&descriptor) {
        return known;
    }
    let place = u64::from(ids::tid()) << 32 | descriptor as u64;
    let file = FileId::unnamed(splitmix64(splitmix64(place) ^ clock::now_ns() as u64));
    set(descriptor, file);
    file
}

pub fn set(descriptor: i32, file: FileId) {
    if let Some(entry) = entry(descriptor) {
        entry.store(file.0, Relaxed);
        if descriptor > HIGHEST.load(Relaxed) {
            HIGHEST.fetch_max(descriptor, Relaxed);
        }
    }
}

pub fn forget(descriptors: RangeInclusive<u32>) {
    for descriptor in *descriptors.start()..=(*descriptors.end()).min(HIGHEST.load(Relaxed) as u32) {
        set(descriptor as i32, FileId::NONE);
    }
}
