//! `/tmp/perf-PID.map`: a line of start, size and name for each function. A later line wins.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Change, names, text};
use crate::binary::{Stamp, open_regular};
use crate::{procfs, sys};

/// The most that is read in one go. The rest comes at the next look.
const MAX_READ_BYTES: u64 = 64 << 20;
const LINE_PATIENCE_NS: i64 = 5_000_000;
const MAX_LINE_BYTES: usize = 1 << 20;
/// File times are coarse, and so is a process's start.
const CLOCK_SLACK_NS: i64 = 50_000_000;

/// A process's `/tmp`, which stays within reach when the process has gone.
#[derive(Debug)]
pub struct Scratch {
    /// None if the process shares ours, or could not be looked at.
    folder: Option<File>,
    /// As its own namespace has it.
    pub pid: u32,
    user: Option<u32>,
    started_unix_ns: i64,
}

impl Scratch {
    /// `seen_ns` stands in for the start of a process that has already ended.
    pub fn of(pid: u32, seen_ns: i64) -> Scratch {
        let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
        let is_ours =
            |folder: &File| folder.metadata().ok().map(identity) == Path::new("/tmp").metadata().ok().map(identity);
        Scratch {
            // The last slash admits only a folder. Opening a pipe of that name would block the recorder.
            folder: File::open(format!("/proc/{pid}/root/tmp/")).ok().filter(|folder| !is_ours(folder)),
            pid: procfs::inner_id(pid).unwrap_or(pid),
            user: procfs::status_number(pid, "Uid"),
            started_unix_ns: procfs::started_ns(pid).unwrap_or(seen_ns) + sys::unix_ns() - sys::now_ns(),
        }
    }

    pub fn folder(&self) -> PathBuf {
        use std::os::fd::AsRawFd;
        self.folder
            .as_ref()
            .map_or("/tmp".into(), |folder| format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()).into())
    }

    pub fn map_path(&self) -> PathBuf {
        self.folder().join(format!("perf-{}.map", self.pid))
    }

    /// None if there is no map, or it is a link, another user's, or left by an earlier process with this pid.
    pub fn open_map(&self) -> Option<File> {
        let path = Some(self.map_path()).filter(|path| !path.is_symlink())?;
        let (file, metadata) = open_regular(&path).ok()?;
        let is_its_own =
            [Some(0), self.user, Some(rustix::process::geteuid().as_raw())].contains(&Some(metadata.uid()));
        (is_its_own && Stamp::of(&metadata).modified_ns + CLOCK_SLACK_NS >= self.started_unix_ns).then_some(file)
    }
}

fn parse_line(line: &[u8]) -> Option<(Range<u64>, String)> {
    let line = text(line);
    let (start, rest) = line.trim_start_matches('\u{feff}').trim().split_once([' ', '\t'])?;
    let (size, name) = rest.trim_start().split_once([' ', '\t'])?;
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok();
    Some((hex(start)?..hex(start)?.checked_add(hex(size)?)?, name.trim_start().to_owned()))
}

/// Each line's range and name. Lines of any other form are left out.
pub fn parse(lines: &[u8]) -> impl Iterator<Item = (Range<u64>, String)> {
    lines.split(|&byte| byte == b'\n').filter_map(parse_line)
}

fn loads(lines: &[u8]) -> Vec<Change> {
    parse(lines).map(|(range, symbol)| Change::Load(names::of_symbol(range, &symbol))).collect()
}

/// A map that is read as it grows.
pub struct PerfMap {
    file: File,
    unfinished: Vec<u8>,
    /// When the file last grew, until what it left unfinished has been taken as a line.
    grown_ns: Option<i64>,
}

impl PerfMap {
    pub fn new(file: File) -> PerfMap {
        PerfMap { file, unfinished: Vec::new(), grown_ns: None }
    }

    pub fn read_new(&mut self, now_ns: i64) -> Vec<Change> {
        if self.file.by_ref().take(MAX_READ_BYTES).read_to_end(&mut self.unfinished).is_ok_and(|bytes| bytes > 0) {
            self.grown_ns = Some(now_ns);
        }
        // A last line may never get its end. If more of it does come, the whole line takes its place.
        if self.grown_ns.take_if(|grown_ns| now_ns - *grown_ns > LINE_PATIENCE_NS).is_some() {
            return loads(&self.unfinished);
        }
        let rest =
            self.unfinished.split_off(self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        let lines =
            std::mem::replace(&mut self.unfinished, if rest.len() < MAX_LINE_BYTES { rest } else { Vec::new() });
        loads(&lines)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_runtimes_spelling_is_read_and_other_lines_are_left_out() {
        let found: Vec<_> =
            parse(b"\xef\xbb\xbf0x10 0x8 a b\r\n\n# note\n20  4\tc\nffffffffffffffff 2 wraps\n30 1\n").collect();
        assert_eq!(found, [(0x10..0x18, "a b".to_owned()), (0x20..0x24, "c".to_owned())]);
    }

    #[test]
    fn a_line_counts_once_it_is_whole_or_has_stopped_growing() {
        let mut written = tempfile::NamedTempFile::new().unwrap();
        let mut map = PerfMap::new(written.reopen().unwrap());
        written.write_all(b"10 8 ha").unwrap();
        assert!(map.read_new(0).is_empty() && map.read_new(1).is_empty());
        assert!(matches!(&map.read_new(2 * LINE_PATIENCE_NS)[..], [Change::Load(method)] if method.name == "ha"));
        written.write_all(b"lf\n").unwrap();
        assert!(matches!(&map.read_new(3 * LINE_PATIENCE_NS)[..], [Change::Load(method)] if method.name == "half"));
    }
}
