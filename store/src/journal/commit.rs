//! The bytes of one commit: `length, crc32, parts`, where each part is `length, Arrow IPC stream`.
//!
//! A part's position says which table it holds, and an empty part has no rows. A commit of an earlier format version
//! has fewer parts, and its streams may have fewer columns.

use std::io;

use fathom_schemas::manifest::{FORMAT_VERSION, Tally};
use fathom_schemas::rows::{FIRST_FORMAT_VERSION, Row, from_ipc, to_ipc};
use fathom_schemas::stored::{
    Access, Allocation, Await, Code, Frame, GpuOp, IoOp, Location, Mark, Module, Process, Reading, Release, Sample,
    Site, Source, Stack, TaskSpan, Thread, Wait,
};

use super::{Traced, part};
use crate::format::known_tables;

/// The size of a length, and of a checksum. Both are little-endian.
pub(super) const WORD_BYTES: u64 = 4;
/// The length and the checksum.
pub(super) const HEADER_BYTES: u64 = 2 * WORD_BYTES;
const PARTS_OF_FIRST_VERSION: usize = 20;

/// How many parts each commit of a format version has. Every table that came after the first version adds one.
pub(super) fn part_count(format_version: u32) -> usize {
    let later_versions = FIRST_FORMAT_VERSION + 1..=format_version;
    PARTS_OF_FIRST_VERSION + known_tables().iter().filter(|table| later_versions.contains(&table.since)).count()
}

/// New rows. They refer only to rows of this commit or of earlier ones in the same segment.
/// A process or thread that comes again replaces its earlier row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commit {
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub marks: Vec<Mark>,
    pub samples: Vec<Sample>,
    pub sites: Vec<Site>,
    pub waits: Vec<Wait>,
    /// The waits that have not ended, with their durations so far. The next commit with a tally replaces them.
    pub open_waits: Vec<Wait>,
    /// Machine code from JIT compilers.
    pub generated: Vec<Code>,
    pub tasks: Vec<TaskSpan>,
    pub counters: Vec<Reading>,
    pub allocations: Vec<Allocation>,
    pub releases: Vec<Release>,
    pub accesses: Vec<Access>,
    pub gpu_ops: Vec<GpuOp>,
    /// OpenCL programs. In place of a file, each has the names of its kernels with semicolons between.
    pub programs: Vec<Source>,
    pub awaits: Vec<Await>,
    pub io_ops: Vec<IoOp>,
    pub tally: Option<Tally>,
}

impl Commit {
    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let mut parts = vec![Vec::new(); part_count(FORMAT_VERSION)];
        parts[part::SAMPLES] = encode_rows(&self.samples)?;
        parts[part::MODULES] = encode_rows(&self.modules)?;
        parts[part::LOCATIONS] = encode_rows(&self.locations)?;
        parts[part::FRAMES] = encode_rows(&self.frames)?;
        parts[part::STACKS] = encode_rows(&self.stacks)?;
        parts[part::PROCESSES] = encode_rows(&self.processes)?;
        parts[part::THREADS] = encode_rows(&self.threads)?;
        parts[part::MARKS] = encode_rows(&self.marks)?;
        parts[part::SITES] = encode_rows(&self.sites)?;
        parts[part::WAITS] = encode_rows(&self.waits)?;
        parts[part::OPEN_WAITS] = encode_rows(&self.open_waits)?;
        parts[part::GENERATED] = encode_rows(&self.generated)?;
        parts[part::TASKS] = encode_rows(&self.tasks)?;
        parts[part::COUNTERS] = encode_rows(&self.counters)?;
        parts[part::ALLOCATIONS] = encode_rows(&self.allocations)?;
        parts[part::RELEASES] = encode_rows(&self.releases)?;
        parts[part::ACCESSES] = encode_rows(&self.accesses)?;
        parts[part::GPU_OPS] = encode_rows(&self.gpu_ops)?;
        parts[part::PROGRAMS] = encode_rows(&self.programs)?;
        parts[part::AWAITS] = encode_rows(&self.awaits)?;
        parts[part::IO_OPS] = encode_rows(&self.io_ops)?;
        if let Some(tally) = &self.tally {
            parts[part::TALLY] = serde_json::to_vec(tally)?;
        }
        join_parts(parts)
    }
}

fn encode_rows<R: Row>(rows: &[R]) -> io::Result<Vec<u8>> {
    if rows.is_empty() { Ok(Vec::new()) } else { to_ipc(rows).map_err(io::Error::other) }
}

fn encode_length(bytes: &[u8]) -> io::Result<[u8; 4]> {
    Ok(u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())
}

/// A whole commit, with its header.
pub(super) fn join_parts(parts: Vec<Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    for part in parts {
        body.extend(encode_length(&part)?);
        body.extend(part);
    }
    let checksum = crc32fast::hash(&body).to_le_bytes();
    Ok([&encode_length(&body)?[..], &checksum, &body].concat())
}

/// The body of a commit whose checksum holds. Each method decodes one part, and gives None if it is absent or
/// malformed.
pub(super) struct EncodedCommit(Vec<u8>);

impl EncodedCommit {
    /// Takes a commit's body, unless its checksum does not hold.
    pub fn checked(body: Vec<u8>, checksum: u32) -> Option<EncodedCommit> {
        // A crash can leave zeros, which would pass as an empty body with a right checksum.
        if body.is_empty() || crc32fast::hash(&body) != checksum {
            return None;
        }
        Some(EncodedCommit(body))
    }

    /// The commit's size in the file, with its header.
    pub fn size_bytes(&self) -> u64 {
        HEADER_BYTES + self.0.len() as u64
    }

    // Inlined with a constant index, the loop is unrolled, and LLVM takes exponential time over its bounds checks.
    #[inline(never)]
    fn part(&self, index: usize) -> Option<&[u8]> {
        let mut part: &[u8] = &[];
        let mut rest = self.0.as_slice();
        for _ in 0..=index {
            let (length, after_length) = rest.split_first_chunk()?;
            (part, rest) = after_length.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        }
        Some(part)
    }

    fn rows<R: Row>(&self, index: usize) -> Option<Vec<R>> {
        match self.part(index)? {
            [] => Some(Vec::new()),
            bytes => from_ipc(bytes).ok(),
        }
    }

    pub fn samples(&self) -> Option<Vec<Sample>> {
        self.rows(part::SAMPLES)
    }

    pub fn waits(&self) -> Option<Vec<Wait>> {
        self.rows(part::WAITS)
    }

    pub fn tasks(&self) -> Option<Vec<TaskSpan>> {
        self.rows(part::TASKS)
    }

    pub fn counters(&self) -> Option<Vec<Reading>> {
        self.rows(part::COUNTERS)
    }

    pub fn releases(&self) -> Option<Vec<Release>> {
        self.rows(part::RELEASES)
    }

    pub fn programs(&self) -> Option<Vec<Source>> {
        self.rows(part::PROGRAMS)
    }

    pub fn traced<R: Traced>(&self) -> Option<Vec<R>> {
        self.rows(R::PART)
    }

    /// Decodes everything but the tables that grow with each event.
    pub fn dimensions(&self) -> Option<Commit> {
        Some(Commit {
            modules: self.rows(part::MODULES)?,
            locations: self.rows(part::LOCATIONS)?,
            frames: self.rows(part::FRAMES)?,
            stacks: self.rows(part::STACKS)?,
            processes: self.rows(part::PROCESSES)?,
            threads: self.rows(part::THREADS)?,
            marks: self.rows(part::MARKS)?,
            sites: self.rows(part::SITES)?,
            open_waits: self.rows(part::OPEN_WAITS)?,
            generated: self.rows(part::GENERATED)?,
            tally: serde_json::from_slice(self.part(part::TALLY)?).ok(),
            ..Commit::default()
        })
    }
}
