//! What the ring carries, and its form as words.

use crate::stack::DWARF_NUMBERS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Kernel,
    Copy,
    Fill,
    Map,
}

/// Times are `CLOCK_MONOTONIC` unless they are said to be the device's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Under pressure, one sample in `thinning` is kept.
    Allocated {
        address: u64,
        size: u64,
        thinning: u64,
    },
    Freed {
        address: u64,
    },
    /// Its text is the device's name.
    QueueMade {
        queue: u64,
    },
    /// Its text is the kernel's or operation's name. The call ended at the record's time.
    Enqueued {
        id: u64,
        queue: u64,
        operation: Operation,
        size: u64,
        called_ns: u64,
    },
    /// The device's times of queueing, start and end. None if it failed.
    Completed {
        id: u64,
        stamps: Option<[u64; 3]>,
    },
    /// The thread has built a program, or else waited for a device.
    HostCall {
        is_build: bool,
        called_ns: u64,
    },
    /// Its text is a program's kernels with semicolons between, a 0, and its source.
    Program,
    /// The process is about to execute a program without the heap sampler: because it has a seccomp filter, or else
    /// because the sampler is out of its reach.
    LeftOut {
        is_filtered: bool,
    },
}

/// Who wrote a record. The ids are those of its own pid namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Author {
    /// Tells the processes of a ring apart, as pids are reused. The one that made the ring has 0.
    pub serial: u32,
    pub parent_serial: u32,
    pub pid: u32,
    pub tid: u32,
}

impl Author {
    pub(crate) fn words(self) -> [u64; 2] {
        let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        [join(self.serial, self.parent_serial), join(self.pid, self.tid)]
    }

    pub(crate) fn of([serials, ids]: [u64; 2]) -> Author {
        Author {
            serial: (serials >> 32) as u32,
            parent_serial: serials as u32,
            pid: (ids >> 32) as u32,
            tid: ids as u32,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub time_ns: i64,
    pub author: Author,
    pub body: Body,
    pub text: Vec<u8>,
    /// In the order of `DWARF_NUMBERS`, with the stack from its pointer up.
    pub stack: Option<([u64; DWARF_NUMBERS.len()], Vec<u8>)>,
}

impl Body {
    pub(crate) fn words(self) -> [u64; 6] {
        match self {
            Body::Allocated { address, size, thinning } => [1, address, size, thinning, 0, 0],
            Body::Freed { address } => [2, address, 0, 0, 0, 0],
            Body::QueueMade { queue } => [3, queue, 0, 0, 0, 0],
            Body::Enqueued { id, queue, operation, size, called_ns } => {
                [4, id, queue, operation as u64, size, called_ns]
            }
            Body::Completed { id, stamps: Some([queued, start, end]) } => [5, id, 1, queued, start, end],
            Body::Completed { id, stamps: None } => [5, id, 0, 0, 0, 0],
            Body::HostCall { is_build, called_ns } => [6, is_build.into(), called_ns, 0, 0, 0],
            Body::Program => [7, 0, 0, 0, 0, 0],
            Body::LeftOut { is_filtered } => [8, is_filtered.into(), 0, 0, 0, 0],
        }
    }

    pub(crate) fn of([kind, a, b, c, d, e]: [u64; 6]) -> Option<Body> {
        Some(match kind {
            1 => Body::Allocated { address: a, size: b, thinning: c },
            2 => Body::Freed { address: a },
            3 => Body::QueueMade { queue: a },
            4 => {
                let operation =
                    *[Operation::Kernel, Operation::Copy, Operation::Fill, Operation::Map].get(c as usize)?;
                Body::Enqueued { id: a, queue: b, operation, size: d, called_ns: e }
            }
            5 => Body::Completed { id: a, stamps: (b == 1).then_some([c, d, e]) },
            6 => Body::HostCall { is_build: a == 1, called_ns: b },
            7 => Body::Program,
            8 => Body::LeftOut { is_filtered: a == 1 },
            _ => return None,
        })
    }
}
