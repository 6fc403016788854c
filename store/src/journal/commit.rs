//! The bytes of one commit: `length, crc32, parts`, where each part is `length, Arrow IPC stream`.

use std::io;

use fathom_schemas::manifest::Tally;
use fathom_schemas::rows::{Row, from_ipc, to_ipc};
use fathom_schemas::stored::{
    Access, Allocation, Code, Frame, GpuOp, Location, Mark, Module, Placed, Process, Reading, Release, Sample, Site,
    Source, Stack, TaskSpan, Thread, Wait,
};
use rustc_hash::FxHashMap;

/// The length and the checksum.
pub(super) const HEADER_BYTES: u64 = 8;
pub(super) const PART_COUNT: usize = 20;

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
    /// The waits that have not ended, as long as they are so far. They count only until the next tally.
    pub open_waits: Vec<Wait>,
    pub generated: Vec<Code>,
    pub tasks: Vec<TaskSpan>,
    pub counters: Vec<Reading>,
    pub allocations: Vec<Allocation>,
    pub releases: Vec<Release>,
    pub accesses: Vec<Access>,
    pub gpu_ops: Vec<GpuOp>,
    /// OpenCL programs. In place of a file, each has the names of its kernels with semicolons between.
    pub programs: Vec<Source>,
    pub tally: Option<Tally>,
}

/// A table whose rows have a stack, and that is read whole.
pub trait Traced: Placed {
    /// Its place in a commit.
    const PART: usize;

    /// Takes in when the blocks ended that had not by their commit.
    fn complete(&mut self, _freed_ns: &FxHashMap<u64, i64>) {}
}

impl Traced for Allocation {
    const PART: usize = 15;

    fn complete(&mut self, freed_ns: &FxHashMap<u64, i64>) {
        self.freed_ns = self.freed_ns.or_else(|| freed_ns.get(&self.id).copied());
    }
}

impl Traced for Access {
    const PART: usize = 17;
}

impl Traced for GpuOp {
    const PART: usize = 18;
}

fn part<R: Row>(rows: &[R]) -> io::Result<Vec<u8>> {
    if rows.is_empty() { Ok(Vec::new()) } else { to_ipc(rows).map_err(io::Error::other) }
}

fn length(bytes: &[u8]) -> io::Result<[u8; 4]> {
    Ok(u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())
}

/// A commit whose checksum holds, not yet decoded.
pub(super) struct Sealed(Vec<u8>);

impl Commit {
    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let tally = self.tally.as_ref().map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let parts: [Vec<u8>; PART_COUNT] = [
            part(&self.samples)?,
            part(&self.modules)?,
            part(&self.locations)?,
            part(&self.frames)?,
            part(&self.stacks)?,
            part(&self.processes)?,
            part(&self.threads)?,
            part(&self.marks)?,
            tally,
            part(&self.sites)?,
            part(&self.waits)?,
            part(&self.open_waits)?,
            part(&self.generated)?,
            part(&self.tasks)?,
            part(&self.counters)?,
            part(&self.allocations)?,
            part(&self.releases)?,
            part(&self.accesses)?,
            part(&self.gpu_ops)?,
            part(&self.programs)?,
        ];
        let mut body = Vec::new();
        for part in parts {
            body.extend(length(&part)?);
            body.extend(part);
        }
        Ok([&length(&body)?[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat())
    }
}

impl Sealed {
    /// None if the checksum does not hold.
    pub fn checked(body: Vec<u8>, checksum: u32) -> Option<Sealed> {
        // A crash can leave zeros, which would pass as an empty body with a right checksum.
        (!body.is_empty() && crc32fast::hash(&body) == checksum).then_some(Sealed(body))
    }

    pub fn size(&self) -> u64 {
        HEADER_BYTES + self.0.len() as u64
    }

    // Inlined with a constant index, the loop is unrolled, and LLVM takes exponential time over its bounds checks.
    #[inline(never)]
    fn part(&self, index: usize) -> Option<&[u8]> {
        let mut rest = self.0.as_slice();
        let mut parts = std::iter::from_fn(|| {
            let (length, after) = rest.split_first_chunk::<4>()?;
            let (part, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = after;
            Some(part)
        });
        parts.nth(index)
    }

    fn rows<R: Row>(&self, index: usize) -> Option<Vec<R>> {
        match self.part(index)? {
            [] => Some(Vec::new()),
            bytes => from_ipc(bytes).ok(),
        }
    }

    pub fn samples(&self) -> Option<Vec<Sample>> {
        self.rows(0)
    }

    pub fn waits(&self) -> Option<Vec<Wait>> {
        self.rows(10)
    }

    pub fn tasks(&self) -> Option<Vec<TaskSpan>> {
        self.rows(13)
    }

    pub fn counters(&self) -> Option<Vec<Reading>> {
        self.rows(14)
    }

    pub fn traced<R: Traced>(&self) -> Option<Vec<R>> {
        self.rows(R::PART)
    }

    pub fn releases(&self) -> Option<Vec<Release>> {
        self.rows(16)
    }

    pub fn programs(&self) -> Option<Vec<Source>> {
        self.rows(19)
    }

    /// Everything but the tables that grow with each event.
    pub fn dimensions(&self) -> Option<Commit> {
        Some(Commit {
            generated: self.rows(12)?,
            sites: self.rows(9)?,
            open_waits: self.rows(11)?,
            modules: self.rows(1)?,
            locations: self.rows(2)?,
            frames: self.rows(3)?,
            stacks: self.rows(4)?,
            processes: self.rows(5)?,
            threads: self.rows(6)?,
            marks: self.rows(7)?,
            tally: serde_json::from_slice(self.part(8)?).ok(),
            ..Commit::default()
        })
    }
}
