//! Turns the kernel's records into the engine's events.

use crate::binary::{Identity, MappedFile};
use crate::engine::{Event, Extra, Sample, Task, Turn, UserStack};
use crate::perf_records::{self, Content, Fields, Layout, Mapping};
use crate::{arch, procfs};

#[derive(Debug)]
pub enum Record {
    /// A sample still lacks its event, which follows from the id.
    Event(Event),
    /// The thread in which a tracepoint fired, and its own fields.
    Traced {
        tid: u32,
        fields: Vec<u8>,
    },
    Lost(u64),
    Throttle,
    Unthrottle,
}

/// A record from one of our rings, not yet parsed.
pub struct Raw<'a> {
    kind: u32,
    flags: u16,
    body: Fields<'a>,
}

impl<'a> Raw<'a> {
    pub fn of(bytes: &'a [u8]) -> Option<Raw<'a>> {
        let mut body = Fields::new(bytes, cfg!(target_endian = "big"));
        let (kind, flags, _size) = (body.u32()?, body.u16()?, body.u16()?);
        Some(Raw { kind, flags, body })
    }

    pub fn is_sample(&self) -> bool {
        self.kind == perf_records::SAMPLE
    }

    /// The id of its event. `any` is the layout of any of our events.
    pub fn id(&self, any: &Layout) -> Option<u64> {
        any.id_in(self.kind, self.body)
    }

    /// Its time and content; None for kinds that are of no use here.
    pub fn parse(&self, layout: &Layout) -> Option<(i64, Record)> {
        let record = perf_records::parse(layout, self.kind, self.flags, self.body)?;
        let task = Task { pid: record.pid, tid: record.tid };
        // A task outside our pid namespace has the id 0, so it cannot be told from the others there.
        let is_foreign = task.pid == 0 && procfs::is_in_pid_namespace();
        let time_ns = record.time_ns? as i64;
        let event = match record.content {
            Content::Sample(sample) if !sample.raw.is_empty() => {
                return Some((time_ns, Record::Traced { tid: task.tid, fields: sample.raw }));
            }
            Content::Lost { count, .. } => return Some((time_ns, Record::Lost(count))),
            Content::Throttle => return Some((time_ns, Record::Throttle)),
            Content::Unthrottle => return Some((time_ns, Record::Unthrottle)),
            Content::Sample(_) if is_foreign => Event::Foreign,
            _ if is_foreign => return None,
            Content::Sample(sample) => Event::Sample(Box::new(sample_of(*sample, task, record.cpu?, layout))),
            Content::Switch { is_out: false, .. } => Event::Switch(task, Turn::Runs),
            Content::Switch { is_preempted: false, .. } => Event::Switch(task, Turn::Blocks(1)),
            Content::Switch { .. } => Event::Switch(task, Turn::Preempted(1)),
            Content::Map(mapping) => mapped(*mapping, task)?,
            Content::Name { name, is_exec: true } => Event::Exec { pid: task.pid, name },
            Content::Name { name, .. } => Event::Rename { task, name },
            Content::Fork { parent_pid, parent_tid } => {
                Event::Fork { parent: Task { pid: parent_pid, tid: parent_tid }, child: task }
            }
            Content::Exit => Event::Exit(task),
            Content::DeferredChain { .. } | Content::Other => return None,
        };
        Some((time_ns, Record::Event(event)))
    }
}

fn mapped(mapping: Mapping, task: Task) -> Option<Event> {
    let Mapping { start, length, offset, path, build_id, inode, is_data, .. } = mapping;
    let identity = build_id.map_or(Identity::Inode(inode.unwrap_or(0)), Identity::BuildId);
    let mapping = MappedFile { start, end: start.checked_add(length)?, offset, path: path.into(), identity };
    Some(if is_data { Event::MapData { task, mapping } } else { Event::Map { task, mapping } })
}

fn sample_of(sample: perf_records::Sample, task: Task, cpu: u32, layout: &Layout) -> Sample {
    let extra = match sample.data {
        Some(address) => Extra::Access { address, load: sample.load },
        None if sample.readings.is_empty() => Extra::Nothing,
        None => Extra::Values(sample.readings.iter().map(|(_, value)| *value).collect()),
    };
    let stack = if sample.is_32_bit {
        UserStack::Unsupported { is_stopped: false }
    } else {
        UserStack::Copied { bytes: sample.stack.unwrap_or_default(), frame_pointer_chain: sample.chain.user }
    };
    let registers = arch::perf_registers(layout.user_registers, &sample.registers);
    Sample { task, cpu, event: 0, weight: sample.period as i64, kernel: sample.chain.kernel, registers, stack, extra }
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings as abi;
    use proptest::prelude::*;

    use super::*;
    use crate::pmu::data_source::Load;

    const KERNEL_MARKER: u64 = -128i64 as u64;
    const USER_MARKER: u64 = -512i64 as u64;

    fn layout(more: u32) -> Layout {
        let common = abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU;
        let stack = abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER;
        Layout {
            sample_type: (common | stack | more).into(),
            user_registers: arch::PERF_REGISTER_MASK,
            ..Layout::default()
        }
    }

    /// A sample of the event 7 at the time 99.
    fn bytes(pid: u64, rest: &[u64]) -> Vec<u8> {
        let start = [u64::from(abi::PERF_RECORD_SAMPLE), 7, pid << 32 | pid, 99];
        start.iter().chain(rest).flat_map(|word| word.to_ne_bytes()).collect()
    }

    fn event(bytes: &[u8], layout: &Layout) -> Option<Event> {
        let (99, Record::Event(event)) = Raw::of(bytes)?.parse(layout)? else { panic!("another record") };
        Some(event)
    }

    #[test]
    fn a_load_has_its_address_period_latency_and_level() {
        let more =
            abi::PERF_SAMPLE_ADDR | abi::PERF_SAMPLE_PERIOD | abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_DATA_SRC;
        let found = event(&bytes(1, &[0x1234, 0, 10_007, 0, 0, 0, 81, 2 | 0x42 << 5]), &layout(more));
        let Some(Event::Sample(sample)) = found else { panic!("no sample") };
        let load = Some(Load { level: "L3", latency: 81, is_contended: false });
        assert_eq!(sample.weight, 10_007);
        assert!(matches!(sample.extra, Extra::Access { address: 0x1234, load: found } if found == load));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn a_sample_parses_whole_or_not_at_all(stack in prop::collection::vec(any::<u64>(), 1..20), missing in 0..200usize) {
            let size = 8 * stack.len() as u64;
            let chain = [5, KERNEL_MARKER, 0xabc, USER_MARKER, u64::MAX, 42];
            let bytes = bytes(1, &[&[0][..], &chain, &[2], &[5; 17], &[size], &stack, &[size - 8]].concat());
            prop_assert_eq!(event(&bytes[..bytes.len() - missing], &layout(0)).is_some(), missing == 0);
            let Some(Event::Sample(sample)) = event(&bytes, &layout(0)) else { panic!("not the sample") };
            prop_assert_eq!(&sample.kernel, &[0xabc]);
            let is_partly_used = matches!(sample.stack, UserStack::Copied { bytes, .. } if bytes.len() as u64 == size - 8);
            prop_assert!(is_partly_used);
        }
    }
}
