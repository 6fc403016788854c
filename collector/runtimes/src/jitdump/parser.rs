//! Turns a jitdump's records into changes of generated code.
//!
//! `linux_perf_data` parses the header and each record. Its reader and one parser trust the sizes in the file, which
//! the target writes, so those are checked here first.

use std::rc::Rc;

use fathom_core::MonotonicNs;
use fathom_core::generated::{Change, LineEntry, TimedChange};
use linux_perf_data::Endianness;
use linux_perf_data::jitdump::{
    JitCodeDebugInfoRecord, JitCodeLoadRecord, JitCodeMoveRecord, JitDumpError, JitDumpHeader, JitDumpRecordHeader,
    JitDumpRecordType,
};
use linux_perf_data::linux_perf_event_reader::RawData;

use crate::bytes::{text, u64_at};
use crate::method_names;

const ENDIAN: Endianness = Endianness::LittleEndian;
const MAGIC: [u8; 4] = *b"DTiJ";
/// The header's flag for records that have the processor's time stamps, and not the monotonic clock's.
const ARCH_TIMESTAMP: u64 = 1;
const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_CODE_BYTES: usize = 64 << 10;
/// In a record of loaded code: where its size is.
const CODE_SIZE_OFFSET: usize = 24;
/// In a record of debug information: where its number of entries is, and the size of the shortest entry.
const ENTRY_COUNT_OFFSET: usize = 8;
const MIN_ENTRY_BYTES: usize = 17;
/// In place of a file's name: the same as in the entry before.
const SAME_FILE: &[u8] = &[0xff];
/// V8 counts the addresses of lines as if an ELF header came before the code.
const V8_LINE_OFFSET: u64 = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    BeforeHeader,
    InRecords {
        has_monotonic_times: bool,
    },
    Broken,
}

/// A record of debug information. It comes before the record of its code.
struct LineTable {
    code_address: u64,
    entries: Vec<SourceLine>,
}

struct SourceLine {
    address: u64,
    line: u32,
    file: Rc<str>,
}

#[derive(Default)]
pub struct Parser {
    state: State,
    line_table: Option<LineTable>,
}

impl Parser {
    pub fn is_broken(&self) -> bool {
        self.state == State::Broken
    }

    /// Takes the whole records off the front of `bytes`. One that is cut short is still being written.
    pub fn take_records(&mut self, bytes: &mut &[u8]) -> Vec<TimedChange> {
        if self.state == State::BeforeHeader {
            self.state = take_header(bytes);
        }
        let mut changes = Vec::new();
        while let State::InRecords { has_monotonic_times } = self.state {
            let Ok(header) = JitDumpRecordHeader::parse(ENDIAN, RawData::Single(bytes)) else { break };
            let size = header.total_size as usize;
            if !(JitDumpRecordHeader::SIZE..=MAX_RECORD_BYTES).contains(&size) {
                self.state = State::Broken;
                break;
            }
            let Some(record) = bytes.split_off(..size) else { break };
            if let Some(change) = self.parse_record(header.record_type, &record[JitDumpRecordHeader::SIZE..]) {
                let time =
                    if has_monotonic_times { MonotonicNs(header.timestamp as i64) } else { MonotonicNs::default() };
                changes.push(TimedChange { time, change });
            }
        }
        changes
    }

    fn parse_record(&mut self, kind: JitDumpRecordType, body: &[u8]) -> Option<Change> {
        match kind {
            JitDumpRecordType::JIT_CODE_LOAD => self.load(body),
            JitDumpRecordType::JIT_CODE_MOVE => {
                let record = JitCodeMoveRecord::parse(ENDIAN, RawData::Single(body)).ok()?;
                Some(Change::Move { from: record.old_code_addr, to: record.new_code_addr })
            }
            JitDumpRecordType::JIT_CODE_DEBUG_INFO => {
                self.line_table = parse_line_table(body);
                None
            }
            _ => None,
        }
    }

    fn load(&mut self, body: &[u8]) -> Option<Change> {
        let code_size = u64_at(body, CODE_SIZE_OFFSET)?;
        // A writer may leave the code out. The parser takes such a record only with a size of 0.
        let mut without_code;
        let record = match JitCodeLoadRecord::parse(ENDIAN, RawData::Single(body)) {
            Ok(record) => record,
            Err(_) => {
                without_code = body.to_vec();
                without_code[CODE_SIZE_OFFSET..][..8].fill(0);
                JitCodeLoadRecord::parse(ENDIAN, RawData::Single(&without_code)).ok()?
            }
        };
        let start = record.code_addr;
        let code = record.code_bytes.as_slice();
        let end = start.checked_add(code_size)?;
        let mut method = method_names::method(start..end, &text(&record.function_name.as_slice()));
        if code.len() <= MAX_CODE_BYTES {
            method.code = code.into_owned();
        }
        if let Some(table) = self.line_table.take().filter(|table| table.code_address == start) {
            let is_from_v8 = method.language == Some("javascript")
                && table.entries.iter().all(|entry| entry.address.wrapping_sub(start) >= V8_LINE_OFFSET);
            let base = if is_from_v8 { start.wrapping_add(V8_LINE_OFFSET) } else { start };
            for SourceLine { address, line, file } in table.entries {
                if let Some(offset) = address.checked_sub(base).and_then(|offset| u32::try_from(offset).ok()) {
                    method.lines.push(LineEntry { offset, line: Some(line), file: Some(file) });
                }
            }
            method.lines.sort_by_key(|entry| entry.offset);
        }
        Some(Change::Load(method))
    }
}

/// Takes the header off the front of `bytes` if it is whole, and returns the state after that.
fn take_header(bytes: &mut &[u8]) -> State {
    if bytes.len() < JitDumpHeader::SIZE {
        return State::BeforeHeader;
    }
    match JitDumpHeader::parse(RawData::Single(bytes)) {
        Ok(header) if header.magic == MAGIC => match bytes.split_off(..header.total_size as usize) {
            Some(_) => State::InRecords { has_monotonic_times: header.flags & ARCH_TIMESTAMP == 0 },
            None => State::BeforeHeader,
        },
        Err(JitDumpError::NotEnoughBytesForHeader) => State::BeforeHeader,
        _ => State::Broken,
    }
}

fn parse_line_table(body: &[u8]) -> Option<LineTable> {
    if u64_at(body, ENTRY_COUNT_OFFSET)? > (body.len() / MIN_ENTRY_BYTES) as u64 {
        return None;
    }
    let record = JitCodeDebugInfoRecord::parse(ENDIAN, RawData::Single(body)).ok()?;
    let mut entries: Vec<SourceLine> = Vec::with_capacity(record.entries.len());
    for entry in record.entries {
        let path = entry.file_path.as_slice();
        let file = match entries.last() {
            Some(before) if *path == *SAME_FILE || *path == *before.file.as_bytes() => before.file.clone(),
            _ => text(&path).into(),
        };
        entries.push(SourceLine { address: entry.code_addr, line: entry.line, file });
    }
    Some(LineTable { code_address: record.code_addr, entries })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A header, the lines of `f`, a record of an unknown kind, and the code of `f`. All are at time 77.
    fn dump() -> Vec<u8> {
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let record = |kind: u64, body: Vec<u8>| [words(&[(body.len() as u64 + 16) << 32 | kind, 77]), body].concat();
        let lines = record(2, [words(&[0x100, 1, 0x102, 9]), b"a.c\0".to_vec()].concat());
        let load = record(0, [words(&[0, 0x100, 0x100, 4, 1]), b"f\0code".to_vec()].concat());
        [words(&[u32::from_le_bytes(MAGIC).into(), 40, 0, 0, 0]), lines, record(99, vec![1; 3]), load].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_dump_reads_the_same_wherever_its_writer_has_got_to(cut: prop::sample::Index) {
            let dump = dump();
            let mut parser = Parser::default();
            let (mut first, second) = dump.split_at(cut.index(dump.len()));
            prop_assert!(parser.take_records(&mut first).is_empty());
            let changes = parser.take_records(&mut &[first, second].concat()[..]);
            let [TimedChange { time, change: Change::Load(method) }] = &changes[..] else { panic!("{changes:?}") };
            prop_assert_eq!(*time, MonotonicNs(77));
            prop_assert_eq!(&method.code, b"code");
            prop_assert_eq!(&method.lines, &[LineEntry { offset: 2, line: Some(9), file: Some("a.c".into()) }]);
        }
    }

    #[test]
    fn a_record_that_leaves_its_code_out_still_names_it() {
        let mut dump = dump();
        let code_size = dump.len() - b"f\0code".len() - 16;
        dump[code_size] = 200;
        let changes = Parser::default().take_records(&mut &dump[..]);
        let [TimedChange { change: Change::Load(method), .. }] = &changes[..] else { panic!("{changes:?}") };
        assert_eq!((method.name.as_str(), method.range.clone(), method.code.len()), ("f", 0x100..0x100 + 200, 0));
    }

    #[test]
    fn damage_to_any_byte_gives_no_more_methods_than_there_are_records() {
        for position in 0..dump().len() {
            for byte in [0, 1, 0x7f, 0xff] {
                let mut damaged = dump();
                damaged[position] = byte;
                assert!(Parser::default().take_records(&mut &damaged[..]).len() <= 3);
            }
        }
    }
}
