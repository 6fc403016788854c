//! What a perf.data says about itself: its events, its machine, and the build ids of its binaries.

use fathom_schemas::manifest::Machine;
use fathom_schemas::text::shell_line;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::binary::hex;
use crate::import::{bad, beyond};
use crate::perf_records::{self, Content, Fields, Layout, Record};
use crate::pmu::Processor;

const BUILD_IDS: u64 = 2;
const HOST: u64 = 3;
const KERNEL: u64 = 4;
const ARCHITECTURE: u64 = 6;
const CPUS: u64 = 7;
const CPU: u64 = 8;
const CPU_ID: u64 = 9;
const MEMORY: u64 = 10;
const COMMAND: u64 = 11;
const EVENTS: u64 = 12;
const CLOCK: u64 = 29;
const MAX_EVENTS: usize = 4096;

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 7] =
    ["cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults", "major-faults"];

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    pub layout: Layout,
    /// Whether each thread has counters of its own.
    pub is_inherited: bool,
}

#[derive(Default)]
pub struct Description {
    pub is_big_endian: bool,
    pub events: Vec<Event>,
    pub event_of_id: FxHashMap<u64, usize>,
    pub build_ids: FxHashMap<String, String>,
    pub machine: Machine,
    pub processor: Processor,
    pub command: Option<String>,
    /// What turns the records' clock into nanoseconds since 1970.
    pub clock_offset_ns: Option<i64>,
}

/// perf's name without its modifiers: `cycles:ppu` is `cycles`, and `cpu/mem-loads,ldlat=30/P` is `mem-loads`.
pub fn plain_event_name(name: &str) -> String {
    let is_modifiers = |letters: &str| letters.chars().all(|letter| "ukhpPGHSDIWebR".contains(letter));
    let name = name.rsplit_once(':').filter(|(_, letters)| is_modifiers(letters)).map_or(name, |(name, _)| name);
    // libpfm's names have their settings after colons.
    let name = if name.contains('=') && !name.contains('/') { name.split(':').next().unwrap_or(name) } else { name };
    match name.split('/').collect::<Vec<_>>()[..] {
        ["cpu", terms, _] if !terms.starts_with("event=") => terms.split(',').next().unwrap_or(terms).to_owned(),
        [name, terms, _] if terms.contains('=') && is_clock(name) => name.to_owned(),
        [unit, terms, _] => format!("{unit}/{}", plain_event_name(terms)),
        // perf prints the names of Intel's and Arm's events in either case.
        _ => name.to_lowercase(),
    }
}

pub fn is_clock(name: &str) -> bool {
    SOFTWARE[..2].contains(&name.split([':', '/']).next().unwrap_or(name))
}

impl Description {
    pub fn new(is_big_endian: bool) -> Description {
        Description { is_big_endian, ..Description::default() }
    }

    pub fn fields<'a>(&self, bytes: &'a [u8]) -> Fields<'a> {
        Fields::new(bytes, self.is_big_endian)
    }

    fn event(&self, attributes: &[u8]) -> Option<Event> {
        let mut fields = self.fields(attributes);
        let (kind, _size, words) = (fields.u32()?, fields.u32()?, fields.words());
        let [config, period, sample_type, read_format, flags, ..] = words[..] else { return None };
        // A compiler lays bit fields out from the other end there.
        let flags = if self.is_big_endian { flags.reverse_bits() } else { flags };
        let generic = match kind {
            0 => HARDWARE.get(config as u32 as usize),
            1 => SOFTWARE.get(config as usize),
            _ => None,
        };
        let layout = Layout {
            period,
            is_frequency: flags >> 10 & 1 == 1,
            sample_type,
            read_format,
            branch_type: words.get(8).copied().unwrap_or(0),
            user_registers: words.get(9).copied().unwrap_or(0),
            has_trailer: flags >> 18 & 1 == 1,
        };
        let name = generic.map_or_else(|| format!("event-{kind}-{config:x}"), |name| name.to_string());
        Some(Event { name, layout, is_inherited: flags >> 1 & 1 == 1 })
    }

    fn event_of(&self, kind: u32, body: Fields) -> Option<usize> {
        let first = self.events.first()?.layout;
        if self.events.len() == 1 || !first.has_ids() {
            return Some(0);
        }
        let id = first.id_in(kind, body)?;
        // The records that perf makes up have no id.
        self.event_of_id.get(&id).copied().or((kind != perf_records::SAMPLE || id == 0).then_some(0))
    }

    /// None if it is damaged, or of an unknown event.
    pub fn record(&self, kind: u32, flags: u16, body: &[u8]) -> Option<Record> {
        let index = self.event_of(kind, self.fields(body))?;
        let mut record = perf_records::parse(&self.events[index].layout, kind, flags, self.fields(body))?;
        if let Content::Sample(sample) = &mut record.content {
            sample.event = index;
        }
        Some(record)
    }

    pub fn add_event(&mut self, attributes: &[u8], ids: &[u8]) -> Result<()> {
        let index = self.events.len();
        self.events.push(
            self.event(attributes)
                .ok_or_else(|| bad(format!("the description of its event {} is too short", index + 1)))?,
        );
        self.event_of_id.extend(self.fields(ids).words().into_iter().map(|id| (id, index)));
        if index < MAX_EVENTS { Ok(()) } else { Err(beyond("4,096 described events")) }
    }

    pub fn rename(&mut self, id: u64, name: String) {
        self.event_of_id.get(&id).into_iter().for_each(|&index| self.events[index].name.clone_from(&name));
    }

    /// Returns what follows the entry.
    pub fn add_build_id<'a>(&mut self, mut fields: Fields<'a>) -> Option<Fields<'a>> {
        let (_kind, flags, size, _pid) = (fields.u32()?, fields.u16()?, fields.u16()?, fields.u32()?);
        let (id, path) = (fields.part(24, 1)?.rest, fields.part(u64::from(size).checked_sub(36)?, 1)?.text());
        // Before perf recorded the length, it padded a shorter id with zeros.
        let padding = id[..20].rchunks(4).take_while(|word| *word == [0; 4]).count();
        let length = if flags >> 15 == 1 { usize::from(id[20]).min(20) } else { 20 - 4 * padding };
        self.build_ids.extend((length > 0).then(|| (path, hex(&id[..length]))));
        Some(fields)
    }

    pub fn uses(feature: u64) -> bool {
        (BUILD_IDS..=EVENTS).contains(&feature) || feature == CLOCK
    }

    /// One that is damaged costs only what it would have said.
    pub fn add_feature(&mut self, feature: u64, bytes: &[u8]) -> Option<()> {
        let mut fields = self.fields(bytes);
        match feature {
            BUILD_IDS => loop {
                fields = self.add_build_id(fields)?;
            },
            HOST => self.machine.host = fields.string()?,
            KERNEL => self.machine.kernel = fields.string()?,
            ARCHITECTURE => self.machine.architecture = fields.string()?,
            CPUS => self.machine.logical_cpus = fields.u32().and(fields.u32())?.min(1 << 16),
            CPU => self.machine.cpu = fields.string()?,
            CPU_ID => self.processor = Processor::parse(&fields.string()?)?,
            MEMORY => self.machine.memory_bytes = fields.u64()?.saturating_mul(1024),
            COMMAND => {
                self.command =
                    Some(shell_line(&(0..fields.u32()?).map(|_| fields.string()).collect::<Option<Vec<_>>>()?))
            }
            EVENTS => {
                let (count, size) = (fields.u32()?, fields.u32()?);
                for index in 0..count as usize {
                    let (_attributes, ids, name) = (fields.part(size.into(), 1)?, fields.u32()?, fields.string()?);
                    let index = fields
                        .part(ids.into(), 8)?
                        .u64()
                        .and_then(|id| self.event_of_id.get(&id).copied())
                        .unwrap_or(index);
                    self.events.get_mut(index)?.name = name;
                }
            }
            CLOCK => self.clock_offset_ns = Some(fields.u64().and(fields.u64())?.wrapping_sub(fields.u64()?) as i64),
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modifiers_and_terms_are_no_part_of_an_events_name() {
        let names = [
            "cycles:ppu",
            "sched:sched_switch",
            "cpu/mem-loads,ldlat=30/P",
            "cpu_core/cycles:P/",
            "cpu-clock/period=9/",
        ];
        assert_eq!(
            names.map(plain_event_name),
            ["cycles", "sched:sched_switch", "mem-loads", "cpu_core/cycles", "cpu-clock"]
        );
    }
}
