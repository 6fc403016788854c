//! `jit-PID.dump`: records of code with times, bytes and lines. A runtime maps the file so that it is noticed.

use std::fs::File;
use std::io::Read;
use std::rc::Rc;

use super::{Change, names, number, text};
use crate::binary::{MappedFile, open_regular};

const MAGIC: u64 = 0x4a69_5444;
const HEADER_BYTES: usize = 40;
const PREFIX_BYTES: usize = 16;
const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_READ_BYTES: u64 = 256 << 20;
const MAX_CODE_BYTES: usize = 64 << 10;
/// V8 counts the addresses of lines as if an ELF header came before the code.
const V8_LINE_OFFSET: u64 = 64;

type Lines = Vec<(u64, u32, Rc<str>)>;

#[derive(Default)]
struct Parser {
    /// Known once the header has been read: whether the records' times are on our clock.
    has_times: Option<bool>,
    /// They come before their code's record, and have its address.
    lines: Option<(u64, Lines)>,
    is_broken: bool,
}

fn c_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|&byte| byte == 0)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

fn lines(body: &[u8]) -> Option<(u64, Lines)> {
    let (mut lines, mut rest) = (Lines::new(), body.get(16..)?);
    for _ in 0..number::<8>(body, 8)? {
        let (file, after) = c_string(rest.get(16..)?)?;
        // A file of one byte 0xff is the one before.
        let before = lines.last().map(|(.., file)| file).filter(|before| before.as_bytes() == file || file == [0xff]);
        lines.push((
            number::<8>(rest, 0)?,
            number::<4>(rest, 8)? as u32,
            before.cloned().unwrap_or_else(|| text(file).into()),
        ));
        rest = after;
    }
    Some((number::<8>(body, 0)?, lines))
}

impl Parser {
    fn load(&mut self, body: &[u8]) -> Option<Change> {
        let (address, size, (symbol, code)) =
            (number::<8>(body, 16)?, number::<8>(body, 24)?, c_string(body.get(40..)?)?);
        let mut method = names::of_symbol(address..address.checked_add(size)?, &text(symbol));
        method.code =
            code.get(..size as usize).filter(|code| code.len() <= MAX_CODE_BYTES).unwrap_or_default().to_vec();
        if let Some((_, lines)) = self.lines.take().filter(|(of, lines)| *of == address && !lines.is_empty()) {
            let is_shifted = method.language == Some("javascript")
                && lines.iter().all(|(at, ..)| at.wrapping_sub(address) >= V8_LINE_OFFSET);
            let start = address.wrapping_add(if is_shifted { V8_LINE_OFFSET } else { 0 });
            let placed = lines
                .into_iter()
                .filter_map(|(at, line, file)| Some((at.checked_sub(start)?.try_into().ok()?, Some(line), Some(file))));
            method.lines.extend(placed);
            method.lines.sort_by_key(|(offset, ..)| *offset);
        }
        Some(Change::Load(method))
    }

    /// Takes the whole records off the front of `bytes`. One that is cut short is still being written.
    fn take(&mut self, bytes: &mut &[u8]) -> Vec<(i64, Change)> {
        if self.has_times.is_none() && bytes.len() >= HEADER_BYTES {
            let (flags, size) = (number::<8>(bytes, 32), number::<4>(bytes, 8).unwrap_or(0) as usize);
            self.is_broken = number::<4>(bytes, 0) != Some(MAGIC) || size < HEADER_BYTES;
            self.has_times = bytes.split_off(..size).map(|_| flags.is_some_and(|flags| flags & 1 == 0));
        }
        let mut changes = Vec::new();
        while let (Some(has_times), Some(size), false) = (self.has_times, number::<4>(bytes, 4), self.is_broken) {
            self.is_broken = !(PREFIX_BYTES..=MAX_RECORD_BYTES).contains(&(size as usize));
            let Some((prefix, body)) =
                bytes.split_off(..size as usize).and_then(|record| record.split_at_checked(PREFIX_BYTES))
            else {
                break;
            };
            let change = match number::<4>(prefix, 0) {
                Some(0) => self.load(body),
                Some(1) => number::<8>(body, 16).zip(number::<8>(body, 24)).map(|(from, to)| Change::Move { from, to }),
                Some(2) => {
                    self.lines = lines(body);
                    None
                }
                _ => None,
            };
            changes.extend(
                change.map(|change| (number::<8>(prefix, 8).filter(|_| has_times).unwrap_or(0) as i64, change)),
            );
        }
        changes
    }
}

pub struct JitDump {
    file: File,
    unfinished: Vec<u8>,
    parser: Parser,
}

impl JitDump {
    /// None unless `mapping` is of such a file.
    pub fn open(mapping: &MappedFile, tid: u32) -> Option<JitDump> {
        let name = mapping.plain_path().file_name()?.to_str()?;
        (name.trim_start_matches("memfd:").starts_with("jit-") && name.ends_with(".dump")).then_some(())?;
        let paths = [mapping.path_through(tid), mapping.plain_path().to_owned(), mapping.link(tid)]
            .into_iter()
            .chain(mapping.descriptors(tid));
        let (file, _) = paths.filter_map(|path| open_regular(&path).ok()).next()?;
        Some(JitDump { file, unfinished: Vec::new(), parser: Parser::default() })
    }

    /// Each with its time, or 0 where that is on another clock.
    pub fn read_new(&mut self) -> Vec<(i64, Change)> {
        if self.parser.is_broken {
            return Vec::new();
        }
        let _ = self.file.by_ref().take(MAX_READ_BYTES).read_to_end(&mut self.unfinished);
        let mut rest = &self.unfinished[..];
        let changes = self.parser.take(&mut rest);
        self.unfinished = rest.to_vec();
        changes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn dump() -> Vec<u8> {
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let record = |id: u64, body: Vec<u8>| [words(&[(body.len() as u64 + 16) << 32 | id, 77]), body].concat();
        let lines = record(2, [words(&[0x100, 1, 0x102, 9]), b"a.c\0".to_vec()].concat());
        let load = record(0, [words(&[0, 0x100, 0x100, 4, 1]), b"f\0code".to_vec()].concat());
        [words(&[MAGIC, 40, 0, 0, 0]), lines, record(99, vec![1; 3]), load].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_dump_reads_the_same_wherever_its_writer_has_got_to(cut: prop::sample::Index) {
            let (dump, mut parser) = (dump(), Parser::default());
            let (mut first, second) = dump.split_at(cut.index(dump.len()));
            prop_assert!(parser.take(&mut first).is_empty());
            let changes = parser.take(&mut &[first, second].concat()[..]);
            let is_right = matches!(&changes[..], [(77, Change::Load(method))] if method.code == b"code" && method.lines == [(2, Some(9), Some("a.c".into()))]);
            prop_assert!(is_right, "{changes:?}");
        }

        #[test]
        fn damage_gives_no_more_methods_than_there_are_records(at: prop::sample::Index, byte: u8) {
            let mut dump = dump();
            *at.get_mut(&mut dump) = byte;
            prop_assert!(Parser::default().take(&mut &dump[..]).len() <= 3);
        }
    }
}
