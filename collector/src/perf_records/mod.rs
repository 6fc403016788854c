//! The kernel's perf records, in the layout that their event has asked for. The engine and the importer both use this.

mod chain;
mod fields;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings as abi;

pub use chain::Chain;
pub use fields::Fields;

use crate::pmu::data_source::Load;

const MMAP: u32 = abi::PERF_RECORD_MMAP;
const LOST: u32 = abi::PERF_RECORD_LOST;
const COMM: u32 = abi::PERF_RECORD_COMM;
const EXIT: u32 = abi::PERF_RECORD_EXIT;
const THROTTLE: u32 = abi::PERF_RECORD_THROTTLE;
const UNTHROTTLE: u32 = abi::PERF_RECORD_UNTHROTTLE;
const FORK: u32 = abi::PERF_RECORD_FORK;
pub const SAMPLE: u32 = abi::PERF_RECORD_SAMPLE;
const MMAP2: u32 = abi::PERF_RECORD_MMAP2;
const LOST_SAMPLES: u32 = abi::PERF_RECORD_LOST_SAMPLES;
const SWITCH: u32 = abi::PERF_RECORD_SWITCH;
const SWITCH_CPU_WIDE: u32 = abi::PERF_RECORD_SWITCH_CPU_WIDE;
const CALLCHAIN_DEFERRED: u32 = 22;

/// The bits of `sample_type`.
const IP: u64 = abi::PERF_SAMPLE_IP as u64;
const TID: u64 = abi::PERF_SAMPLE_TID as u64;
const TIME: u64 = abi::PERF_SAMPLE_TIME as u64;
const ADDR: u64 = abi::PERF_SAMPLE_ADDR as u64;
const READ: u64 = abi::PERF_SAMPLE_READ as u64;
const CALLCHAIN: u64 = abi::PERF_SAMPLE_CALLCHAIN as u64;
const ID: u64 = abi::PERF_SAMPLE_ID as u64;
const CPU: u64 = abi::PERF_SAMPLE_CPU as u64;
const PERIOD: u64 = abi::PERF_SAMPLE_PERIOD as u64;
const STREAM_ID: u64 = abi::PERF_SAMPLE_STREAM_ID as u64;
const RAW: u64 = abi::PERF_SAMPLE_RAW as u64;
const BRANCH_STACK: u64 = abi::PERF_SAMPLE_BRANCH_STACK as u64;
const REGS_USER: u64 = abi::PERF_SAMPLE_REGS_USER as u64;
const STACK_USER: u64 = abi::PERF_SAMPLE_STACK_USER as u64;
const WEIGHT: u64 = (abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_WEIGHT_STRUCT) as u64;
const DATA_SRC: u64 = abi::PERF_SAMPLE_DATA_SRC as u64;
const IDENTIFIER: u64 = abi::PERF_SAMPLE_IDENTIFIER as u64;

/// The bits of `branch_sample_type`.
const CALL_STACK: u64 = 1 << 11;
const HARDWARE_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// The parts of an event's attributes that decide what its records hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// The period, or with `is_frequency` the samples a second.
    pub period: u64,
    pub is_frequency: bool,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_type: u64,
    pub user_registers: u64,
    /// Whether other records than samples end with their thread and time.
    pub has_trailer: bool,
}

impl Layout {
    /// Whether its samples were to have their callers.
    pub fn has_callers(&self) -> bool {
        self.sample_type & CALLCHAIN != 0
    }

    /// The id of a record's event, if records have one. All events of a recording have it in the same place.
    pub fn id_in(&self, kind: u32, mut body: Fields) -> Option<u64> {
        let words = body.rest.len() / 8;
        let count = |bits: u64| (self.sample_type & bits).count_ones() as usize;
        let position = match (kind == SAMPLE, self.sample_type & IDENTIFIER != 0) {
            _ if !self.has_ids() => return None,
            (true, true) => 0,
            (true, false) => count(IP | TID | TIME | ADDR),
            (false, true) => words.saturating_sub(1),
            (false, false) => words.saturating_sub(1 + count(CPU | STREAM_ID)),
        };
        body.part(position as u64, 8)?;
        body.u64()
    }

    pub fn has_ids(&self) -> bool {
        self.sample_type & (IDENTIFIER | ID) != 0
    }
}

#[derive(Default)]
pub struct Record {
    pub pid: u32,
    pub tid: u32,
    pub time_ns: Option<u64>,
    pub cpu: Option<u32>,
    pub content: Content,
}

#[derive(Default)]
pub enum Content {
    /// Of no use to a profile, such as a namespace or a cgroup.
    #[default]
    Other,
    Sample(Box<Sample>),
    Map(Box<Mapping>),
    Name {
        name: String,
        is_exec: bool,
    },
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit,
    Switch {
        is_out: bool,
        is_preempted: bool,
    },
    /// perf repeats the kernel's counts in records of the second kind.
    Lost {
        count: u64,
        is_summary: bool,
    },
    Throttle,
    Unthrottle,
    /// The user's part of the chains of the samples that have this cookie.
    DeferredChain {
        cookie: u64,
        user: Vec<u64>,
    },
}

#[derive(Default)]
pub struct Sample {
    /// Left to the caller, who knows its events.
    pub event: usize,
    pub period: u64,
    pub address: Option<u64>,
    pub is_user: bool,
    /// The values of its counters, each with its id if the layout has ids.
    pub readings: Vec<(Option<u64>, u64)>,
    pub chain: Chain,
    /// A tracepoint's own fields.
    pub raw: Vec<u8>,
    /// The calls that the processor had recorded as not yet returned from, innermost first.
    pub open_calls: Option<Vec<u64>>,
    pub registers: Vec<u64>,
    pub is_32_bit: bool,
    /// Where the caller is to be found by unwinding.
    pub stack: Option<Vec<u8>>,
    /// The address of the data that it touched.
    pub data: Option<u64>,
    pub load: Option<Load>,
}

pub struct Mapping {
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    pub path: OsString,
    pub build_id: Option<Vec<u8>>,
    pub inode: Option<u64>,
    pub is_data: bool,
    pub is_user: bool,
}

fn readings(fields: &mut Fields, format: u64) -> Option<Vec<(Option<u64>, u64)>> {
    let has = |bit: u32| format & u64::from(bit) != 0;
    let times =
        u64::from(has(abi::PERF_FORMAT_TOTAL_TIME_ENABLED)) + u64::from(has(abi::PERF_FORMAT_TOTAL_TIME_RUNNING));
    let first = fields.u64()?;
    fields.part(times, 8)?;
    let mut read = |value: Option<u64>| {
        let value = value.or_else(|| fields.u64())?;
        let id = fields.u64_if(has(abi::PERF_FORMAT_ID))?;
        fields.u64_if(has(abi::PERF_FORMAT_LOST))?;
        Some((has(abi::PERF_FORMAT_ID).then_some(id), value))
    };
    if has(abi::PERF_FORMAT_GROUP) { (0..first).map(|_| read(None)).collect() } else { Some(vec![read(Some(first))?]) }
}

fn sample(mut fields: Fields, event: &Layout, flags: u16) -> Option<Record> {
    let (has, mut record) = (|bit| event.sample_type & bit != 0, Record::default());
    let mut sample = Sample { is_user: flags & 7 == 2, ..Sample::default() };
    fields.u64_if(has(IDENTIFIER))?;
    sample.address = Some(fields.u64_if(has(IP))?).filter(|_| has(IP));
    if has(TID) {
        (record.pid, record.tid) = (fields.u32()?, fields.u32()?);
    }
    record.time_ns = Some(fields.u64_if(has(TIME))?).filter(|_| has(TIME));
    sample.data = Some(fields.u64_if(has(ADDR))?).filter(|_| has(ADDR));
    fields.part((event.sample_type & (ID | STREAM_ID)).count_ones().into(), 8)?;
    if has(CPU) {
        record.cpu = fields.part(1, 8)?.u32();
    }
    sample.period = if has(PERIOD) {
        fields.u64()?
    } else if event.is_frequency {
        1
    } else {
        event.period
    };
    if has(READ) {
        sample.readings = readings(&mut fields, event.read_format)?;
    }
    let depth = fields.u64_if(has(CALLCHAIN))?;
    sample.chain = Chain::of(&fields.part(depth, 8)?.words(), sample.is_user);
    if has(RAW) {
        let size = fields.u32()?;
        sample.raw = fields.part(size.into(), 1)?.rest.to_vec();
    }
    if has(BRANCH_STACK) {
        let count = fields.u64()?;
        fields.u64_if(event.branch_type & HARDWARE_INDEX != 0)?;
        // Each has its source, its target and flags.
        let branches = fields.part(count, 24)?;
        fields.part(count, if event.branch_type & BRANCH_COUNTERS != 0 { 8 } else { 0 })?;
        if event.branch_type & CALL_STACK != 0 {
            sample.open_calls = Some(branches.words().into_iter().step_by(3).collect());
        }
    }
    let abi = fields.u64_if(has(REGS_USER))?;
    let registers = fields.part(if abi == 0 { 0 } else { event.user_registers.count_ones().into() }, 8)?;
    sample.registers = registers.words();
    sample.is_32_bit = abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_32);
    let room = fields.u64_if(has(STACK_USER))?;
    let (copy, used) = (fields.part(room, 1)?.rest, fields.u64_if(room > 0)?);
    sample.stack = (has(STACK_USER) && abi != 0).then(|| copy[..used.min(room) as usize].to_vec());
    let (weight, source) = (fields.u64_if(has(WEIGHT))?, fields.u64_if(has(DATA_SRC))?);
    sample.load = Load::of(source, weight);
    Some(Record { content: Content::Sample(Box::new(sample)), ..record })
}

fn mapping(mut fields: Fields, kind: u32, flags: u16) -> Option<Mapping> {
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let (mut build_id, mut inode) = (None, None);
    if kind == MMAP2 {
        let mut identity = fields.part(4, 8)?;
        if flags >> 14 & 1 == 1 {
            build_id =
                identity.rest.get(4..4 + usize::from(identity.rest[0])).filter(|id| !id.is_empty()).map(<[u8]>::to_vec);
        } else {
            inode = identity.u64().and(identity.u64());
        }
    }
    Some(Mapping {
        start,
        length,
        offset,
        path: OsStr::from_bytes(fields.until_zero()).to_owned(),
        build_id,
        inode,
        is_data: flags >> 13 & 1 == 1,
        is_user: flags & 7 == 2,
    })
}

/// `fields` are the record's after its header. None if it is damaged.
pub fn parse(event: &Layout, kind: u32, flags: u16, mut fields: Fields) -> Option<Record> {
    if kind == SAMPLE {
        return sample(fields, event, flags);
    }
    let mut record = Record::default();
    if event.has_trailer {
        let size = 8 * (event.sample_type & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER)).count_ones() as usize;
        let mut trailer = fields;
        trailer.part(fields.rest.len().checked_sub(size)? as u64, 1)?;
        if event.sample_type & TID != 0 {
            (record.pid, record.tid) = (trailer.u32()?, trailer.u32()?);
        }
        record.time_ns = trailer.u64().filter(|&time_ns| event.sample_type & TIME != 0 && time_ns > 0);
    }
    let is_set = |bit: u32| flags >> bit & 1 == 1;
    record.content = match kind {
        MMAP | MMAP2 => {
            (record.pid, record.tid) = (fields.u32()?, fields.u32()?);
            Content::Map(Box::new(mapping(fields, kind, flags)?))
        }
        COMM => {
            (record.pid, record.tid) = (fields.u32()?, fields.u32()?);
            Content::Name { name: fields.text(), is_exec: is_set(13) }
        }
        FORK | EXIT => {
            let (pid, parent_pid, tid, parent_tid) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
            (record.pid, record.tid) = (pid, tid);
            if kind == FORK { Content::Fork { parent_pid, parent_tid } } else { Content::Exit }
        }
        SWITCH | SWITCH_CPU_WIDE => Content::Switch { is_out: is_set(13), is_preempted: is_set(14) },
        LOST => Content::Lost { count: fields.u64().and(fields.u64())?, is_summary: false },
        LOST_SAMPLES => Content::Lost { count: fields.u64()?, is_summary: true },
        THROTTLE => Content::Throttle,
        UNTHROTTLE => Content::Unthrottle,
        CALLCHAIN_DEFERRED => {
            let (cookie, depth) = (fields.u64()?, fields.u64()?);
            Content::DeferredChain { cookie, user: Chain::of(&fields.part(depth, 8)?.words(), true).user }
        }
        _ => Content::Other,
    };
    Some(record)
}
