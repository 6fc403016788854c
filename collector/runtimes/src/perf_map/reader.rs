//! Parses a perf map, and follows it as it grows.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use fathom_core::MonotonicNs;
use fathom_core::generated::Change;

use crate::bytes::text;
use crate::method_names;

/// The most that is read in one go.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: usize = 1 << 20;
/// A last line without a line feed counts once the file has not grown for this long.
const UNFINISHED_LINE_NS: i64 = 5_000_000;

#[derive(Debug, PartialEq, Eq)]
struct MapEntry {
    range: Range<u64>,
    symbol: String,
}

/// Parses the lines of the form `START SIZE NAME`, and leaves out any other.
fn parse(lines: &[u8]) -> impl Iterator<Item = MapEntry> {
    lines.split(|&byte| byte == b'\n').filter_map(parse_line)
}

fn parse_line(line: &[u8]) -> Option<MapEntry> {
    let line = text(line);
    let (start, rest) = line.trim_start_matches('\u{feff}').trim().split_once([' ', '\t'])?;
    let (size, symbol) = rest.trim_start().split_once([' ', '\t'])?;
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok();
    let start = hex(start)?;
    let end = start.checked_add(hex(size)?)?;
    Some(MapEntry { range: start..end, symbol: symbol.trim_start().to_owned() })
}

fn changes(lines: &[u8]) -> Vec<Change> {
    parse(lines).map(|entry| Change::Load(method_names::method(entry.range, &entry.symbol))).collect()
}

pub struct MapReader {
    file: File,
    /// What follows the last line feed.
    unfinished: Vec<u8>,
    /// When the file last grew. None once `unfinished` has been taken as a line.
    grew: Option<MonotonicNs>,
}

impl MapReader {
    pub fn new(file: File) -> MapReader {
        MapReader { file, unfinished: Vec::new(), grew: None }
    }

    pub fn read_new(&mut self, now: MonotonicNs) -> Vec<Change> {
        let read = self.file.by_ref().take(MAX_READ_BYTES).read_to_end(&mut self.unfinished);
        if read.is_ok_and(|count| count > 0) {
            self.grew = Some(now);
        }
        // A last line may never get its end. If more of it does come, the whole line takes its place.
        if self.grew.is_some_and(|grew| now - grew > UNFINISHED_LINE_NS) {
            self.grew = None;
            return changes(&self.unfinished);
        }
        let lines_end = self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let rest = self.unfinished.split_off(lines_end);
        let lines = std::mem::take(&mut self.unfinished);
        if rest.len() < MAX_LINE_BYTES {
            self.unfinished = rest;
        }
        changes(&lines)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_runtimes_spelling_is_read_and_other_lines_are_left_out() {
        let map = b"\xef\xbb\xbf0x10 0x8 a b\r\n\n# note\n20  4\tc\nffffffffffffffff 2 wraps\n30 1\n";
        let entries: Vec<_> = parse(map).map(|entry| (entry.range, entry.symbol)).collect();
        assert_eq!(entries, [(0x10..0x18, "a b".to_owned()), (0x20..0x24, "c".to_owned())]);
    }

    #[test]
    fn a_line_counts_once_it_is_whole_or_has_stopped_growing() {
        let mut written = tempfile::NamedTempFile::new().unwrap();
        let mut reader = MapReader::new(written.reopen().unwrap());
        let mut read_at = |time_ns| reader.read_new(MonotonicNs(time_ns));
        written.write_all(b"10 8 ha").unwrap();
        assert!(read_at(0).is_empty() && read_at(1).is_empty());
        assert!(matches!(&read_at(2 * UNFINISHED_LINE_NS)[..], [Change::Load(method)] if method.name == "ha"));
        written.write_all(b"lf\n").unwrap();
        assert!(matches!(&read_at(3 * UNFINISHED_LINE_NS)[..], [Change::Load(method)] if method.name == "half"));
    }
}
