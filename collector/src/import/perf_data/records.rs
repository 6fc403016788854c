//! The kernel's records, in the layout that each event has asked for.

use perf_event_open_sys::bindings as abi;

use super::describe::{Description, Event};
use super::fields::Fields;
use crate::binary::hex;
use crate::pmu::data_source::Load;

const MMAP: u32 = abi::PERF_RECORD_MMAP;
const LOST: u32 = abi::PERF_RECORD_LOST;
const COMM: u32 = abi::PERF_RECORD_COMM;
const EXIT: u32 = abi::PERF_RECORD_EXIT;
const THROTTLE: u32 = abi::PERF_RECORD_THROTTLE;
const FORK: u32 = abi::PERF_RECORD_FORK;
const SAMPLE: u32 = abi::PERF_RECORD_SAMPLE;
const MMAP2: u32 = abi::PERF_RECORD_MMAP2;
const LOST_SAMPLES: u32 = abi::PERF_RECORD_LOST_SAMPLES;
const SWITCH: u32 = abi::PERF_RECORD_SWITCH;
const SWITCH_CPU_WIDE: u32 = abi::PERF_RECORD_SWITCH_CPU_WIDE;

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
}

#[derive(Default)]
pub struct Sample {
    pub event: usize,
    pub period: u64,
    pub address: Option<u64>,
    pub is_user: bool,
    /// Ids with their counters' values, which then stand in for the period.
    pub readings: Vec<(u64, u64)>,
    pub chain: Vec<u64>,
    /// Set for 64-bit code only.
    pub registers: Vec<u64>,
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
    pub path: String,
    pub build_id: Option<String>,
    pub inode: Option<u64>,
    pub is_data: bool,
    pub is_user: bool,
}

fn event_of(description: &Description, kind: u32, body: Fields) -> Option<usize> {
    let layout = description.events.first()?.sample_type;
    let (words, before) = (body.rest.len() / 8, |bits: u64| (layout & bits).count_ones() as usize);
    let position = match (kind == SAMPLE, layout & IDENTIFIER != 0) {
        _ if description.events.len() == 1 || layout & (IDENTIFIER | ID) == 0 => return Some(0),
        (true, true) => 0,
        (true, false) => before(IP | TID | TIME | ADDR),
        (false, true) => words.saturating_sub(1),
        (false, false) => words.saturating_sub(1 + before(CPU | STREAM_ID)),
    };
    let id = description.fields(body.rest.get(8 * position..)?).u64()?;
    // The records that perf makes up have no id.
    description.event_of_id.get(&id).copied().or((kind != SAMPLE || id == 0).then_some(0))
}

fn readings(fields: &mut Fields, format: u64) -> Option<Vec<(u64, u64)>> {
    let (has, times) = (|bit: u32| format >> bit & 1 == 1, u64::from((format & 3).count_ones()));
    let (first, _times) = (fields.u64()?, fields.part(times, 8)?);
    let mut read = |value: Option<u64>| {
        let (value, id, _lost) = (value.or_else(|| fields.u64())?, fields.u64_if(has(2))?, fields.u64_if(has(4))?);
        Some((id, value))
    };
    let all: Vec<_> =
        if has(3) { (0..first).map(|_| read(None)).collect::<Option<_>>()? } else { vec![read(Some(first))?] };
    Some(if has(2) { all } else { Vec::new() })
}

fn sample(mut fields: Fields, index: usize, event: &Event, flags: u16) -> Option<Record> {
    let (has, mut record) = (|bit| event.sample_type & bit != 0, Record::default());
    let mut sample = Sample { event: index, is_user: flags & 7 == 2, ..Sample::default() };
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
    sample.chain = fields.part(depth, 8)?.words();
    if has(RAW) {
        let size = fields.u32()?;
        fields.part(size.into(), 1)?;
    }
    if has(BRANCH_STACK) {
        let (count, _index) = (fields.u64()?, fields.u64_if(event.branch_type >> 17 & 1 == 1)?);
        fields.part(count, 24 + 8 * (event.branch_type >> 19 & 1))?;
    }
    let abi = fields.u64_if(has(REGS_USER))?;
    let registers = fields.part(if abi == 0 { 0 } else { event.user_registers.count_ones().into() }, 8)?;
    sample.registers = if abi == 2 { registers.words() } else { Vec::new() };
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
            build_id = identity.rest.get(4..4 + usize::from(identity.rest[0])).filter(|id| !id.is_empty()).map(hex);
        } else {
            inode = identity.u64().and(identity.u64());
        }
    }
    Some(Mapping {
        start,
        length,
        offset,
        path: fields.text(),
        build_id,
        inode,
        is_data: flags >> 13 & 1 == 1,
        is_user: flags & 7 == 2,
    })
}

/// None if it is damaged, or of an unknown event.
pub fn parse(description: &Description, kind: u32, flags: u16, body: &[u8]) -> Option<Record> {
    let mut fields = description.fields(body);
    let index = event_of(description, kind, fields)?;
    let (event, mut record) = (&description.events[index], Record::default());
    if kind == SAMPLE {
        return sample(fields, index, event, flags);
    }
    if event.has_trailer {
        let size = 8 * (event.sample_type & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER)).count_ones() as usize;
        let mut trailer = description.fields(&body[body.len().checked_sub(size)?..]);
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
        _ => Content::Other,
    };
    Some(record)
}
