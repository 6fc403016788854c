//! Parses the kernel's records, in the layout that `Plan::attributes` asks for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings as abi;

use crate::arch::{PERF_REGISTER_ORDER, Registers};
use crate::binary::{Identity, MappedFile};
use crate::engine::{Event, Extra, Sample, Task, Turn, UserStack};
use crate::pmu::data_source::Load;
use crate::pmu::{Pace, Payload};

/// Thread, time, CPU and id, at the end of every record but a sample.
const TRAILER_BYTES: usize = 32;
/// Call chains hold markers from here up, between their addresses.
pub const FIRST_MARKER: u64 = -4095i64 as u64;
pub const USER_MARKER: u64 = -512i64 as u64;

#[derive(Debug)]
pub enum Record {
    /// A sample still lacks its event, which follows from the id.
    Event(Event),
    Lost(u64),
    Throttle,
    Unthrottle,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes(4)?.first_chunk()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes(8)?.first_chunk()?))
    }

    fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// The record's time, its event's id and its content; None for kinds that are of no use here.
/// `counter` is set for the sample of a counter.
pub fn parse(bytes: &[u8], counter: Option<(Pace, Payload)>) -> Option<(i64, u64, Record)> {
    let mut fields = Fields(bytes);
    let (kind, flags) = (fields.u32()?, u32::from(u16::from_ne_bytes(*fields.bytes(4)?.first_chunk()?)));
    if kind == abi::PERF_RECORD_SAMPLE {
        return sample(fields, counter);
    }
    let mut trailer = Fields(fields.0.split_off(fields.0.len().checked_sub(TRAILER_BYTES)?..)?);
    let (task, time_ns, _, id) = (trailer.task()?, trailer.u64()?, trailer.u64()?, trailer.u64()?);
    let record = match kind {
        abi::PERF_RECORD_SWITCH => {
            let turn =
                match (flags & abi::PERF_RECORD_MISC_SWITCH_OUT, flags & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) {
                    (0, _) => Turn::Runs,
                    (_, 0) => Turn::Blocks(1),
                    _ => Turn::Preempted(1),
                };
            Record::Event(Event::Switch(task, turn))
        }
        abi::PERF_RECORD_MMAP2 => Record::Event(map(fields, flags)?),
        abi::PERF_RECORD_COMM => {
            let (task, name) = (fields.task()?, String::from_utf8_lossy(fields.text()).into_owned());
            let is_exec = flags & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            Record::Event(if is_exec { Event::Exec { pid: task.pid, name } } else { Event::Rename { task, name } })
        }
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (pid, parent_pid, tid, parent_tid) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
            let (parent, child) = (Task { pid: parent_pid, tid: parent_tid }, Task { pid, tid });
            Record::Event(if kind == abi::PERF_RECORD_FORK {
                Event::Fork { parent, child }
            } else {
                Event::Exit(child)
            })
        }
        abi::PERF_RECORD_LOST => Record::Lost(fields.u64().and_then(|_id| fields.u64())?),
        abi::PERF_RECORD_LOST_SAMPLES => Record::Lost(fields.u64()?),
        abi::PERF_RECORD_THROTTLE => Record::Throttle,
        abi::PERF_RECORD_UNTHROTTLE => Record::Unthrottle,
        _ => return None,
    };
    Some((time_ns as i64, id, record))
}

/// The id of a sample's event; None for any other record.
pub fn sample_id(bytes: &[u8]) -> Option<u64> {
    let mut fields = Fields(bytes);
    (fields.u32()? == abi::PERF_RECORD_SAMPLE).then_some(())?;
    fields.u32().and_then(|_flags_and_size| fields.u64())
}

/// The time of a tracepoint's sample, the thread that it fired in, and its own fields.
pub fn traced(bytes: &[u8]) -> Option<(i64, u32, &[u8])> {
    let mut fields = Fields(bytes.get(16..)?);
    let (task, time_ns, _cpu, length) = (fields.task()?, fields.u64()?, fields.u64()?, fields.u32()?);
    Some((time_ns as i64, task.tid, fields.bytes(length as usize)?))
}

fn map(mut fields: Fields, flags: u32) -> Option<Event> {
    let (task, start, length, offset) = (fields.task()?, fields.u64()?, fields.u64()?, fields.u64()?);
    let identity = match fields.bytes(24)? {
        [length, _, _, _, id @ ..] if flags & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 => {
            Identity::BuildId(id.get(..usize::from(*length))?.to_vec())
        }
        device_and_inode => Identity::Inode(Fields(&device_and_inode[8..]).u64()?),
    };
    let _protection_and_flags = fields.u64()?;
    let path = OsStr::from_bytes(fields.text()).into();
    let mapping = MappedFile { start, end: start.checked_add(length)?, offset, path, identity };
    Some(if flags & abi::PERF_RECORD_MISC_MMAP_DATA == 0 {
        Event::Map { task, mapping }
    } else {
        Event::MapData { task, mapping }
    })
}

fn sample(mut fields: Fields, counter: Option<(Pace, Payload)>) -> Option<(i64, u64, Record)> {
    let (pace, payload) = counter.unwrap_or((Pace::Counted, Payload::Nothing));
    let (id, task, time_ns) = (fields.u64()?, fields.task()?, fields.u64()?);
    let address = if matches!(payload, Payload::Address | Payload::Load) { fields.u64()? } else { 0 };
    let (cpu, _) = (fields.u32()?, fields.u32()?);
    let weight = match pace {
        Pace::Counted => 0,
        Pace::Period(period) => period as i64,
        Pace::PerSecond(_) => fields.u64()? as i64,
    };
    let mut extra = Extra::Nothing;
    if payload == Payload::Group {
        let (count, _times) = (fields.u64()?, fields.bytes(16)?);
        extra = Extra::Values((0..count).map(|_| fields.u64()).collect::<Option<_>>()?);
    }
    let (mut kernel, mut frame_pointer_chain, mut is_user) = (Vec::new(), Vec::new(), false);
    for _ in 0..fields.u64()? {
        match fields.u64()? {
            marker @ FIRST_MARKER.. => is_user = marker == USER_MARKER,
            address if is_user => frame_pointer_chain.push(address),
            address => kernel.push(address),
        }
    }
    let abi = fields.u64()?;
    let mut registers = (abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE)).then(Registers::default);
    if let Some(registers) = &mut registers {
        for register in PERF_REGISTER_ORDER {
            registers.set(register, Some(fields.u64()?));
        }
    }
    let room = usize::try_from(fields.u64()?).ok()?;
    let copy = fields.bytes(room)?;
    let used = if room == 0 { 0 } else { usize::try_from(fields.u64()?).ok()? };
    let stack = if abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_32) {
        UserStack::Unsupported { is_stopped: false }
    } else {
        UserStack::Copied { bytes: copy.get(..used)?.to_vec(), frame_pointer_chain }
    };
    match payload {
        Payload::Address => extra = Extra::Access { address, load: None },
        Payload::Load => {
            let (latency, source) = (fields.u64()?, fields.u64()?);
            extra = Extra::Access { address, load: Load::of(source, latency) };
        }
        _ => {}
    }
    let sample = Sample { task, cpu, event: 0, weight, kernel, registers, stack, extra };
    Some((time_ns as i64, id, Record::Event(Event::Sample(Box::new(sample)))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_load_has_its_address_period_latency_and_level() {
        let words =
            [u64::from(abi::PERF_RECORD_SAMPLE), 7, 1 << 32 | 1, 99, 0x1234, 0, 10_007, 0, 0, 0, 81, 2 | 0x42 << 5];
        let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        let Some((.., Record::Event(Event::Sample(sample)))) = parse(&bytes, Some((Pace::PerSecond(1), Payload::Load)))
        else {
            panic!("no sample")
        };
        let load = Some(Load { level: "L3", latency: 81, is_contended: false });
        assert!(
            sample.weight == 10_007
                && matches!(sample.extra, Extra::Access { address: 0x1234, load: found } if found == load)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn a_sample_parses_whole_or_not_at_all(stack in prop::collection::vec(any::<u64>(), 1..20), missing in 0..200usize) {
            let header = u64::from(abi::PERF_RECORD_SAMPLE);
            let size = 8 * stack.len() as u64;
            let words = [&[header, 7, 1 << 32 | 1, 99, 0, 3, -128i64 as u64, 0xabc, USER_MARKER, 2][..], &[5; 17], &[size], &stack, &[size - 8]];
            let bytes: Vec<u8> = words.concat().into_iter().flat_map(u64::to_ne_bytes).collect();
            prop_assert_eq!(parse(&bytes[..bytes.len() - missing], None).is_some(), missing == 0);
            let Some((99, 7, Record::Event(Event::Sample(sample)))) = parse(&bytes, None) else { panic!("not the sample") };
            prop_assert_eq!(&sample.kernel, &[0xabc]);
            let is_partly_used = matches!(sample.stack, UserStack::Copied { bytes, .. } if bytes.len() as u64 == size - 8);
            prop_assert!(is_partly_used);
        }
    }
}
