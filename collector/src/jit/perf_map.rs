//! `/tmp/perf-PID.map`: a line of start, size and name for each function. A later line wins.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol};

use super::{Change, names, text};
use crate::binary::{Binary, Stamp, open_regular};
use crate::{procfs, sys};

/// The most that is read in one go. The rest comes at the next look.
const MAX_READ_BYTES: u64 = 64 << 20;
const LINE_PATIENCE_NS: i64 = 5_000_000;
const MAX_LINE_BYTES: usize = 1 << 20;
/// File times are coarse, and so is a process's start.
const CLOCK_SLACK_NS: i64 = 50_000_000;
const PRIVATE_MODE: u32 = 0o600;

pub fn map_name(pid: u32) -> String {
    format!("perf-{pid}.map")
}

pub fn pid_in_map_name(name: &str) -> Option<u32> {
    name.strip_prefix("perf-")?.strip_suffix(".map")?.parse().ok()
}

/// Whether a binary holds Node, under any name. Each build exports this function to its addons.
pub fn is_node(binary: &Binary) -> bool {
    let is_it = |symbol: object::Symbol| symbol.is_definition() && symbol.name() == Ok("node_module_register");
    binary.elf().is_some_and(|elf| elf.dynamic_symbols().any(is_it))
}

/// The user who will own the files that a process makes. None if it has several, and so may yet change.
fn sole_user(pid: u32) -> Option<u32> {
    let users = procfs::field(&format!("/proc/{pid}/status"), "Uid")?;
    let mut users = users.split_whitespace();
    let real = users.next()?;
    users.all(|user| user == real).then(|| real.parse().ok())?
}

/// A process's `/tmp`, which stays within reach when the process has gone.
#[derive(Debug)]
pub struct Scratch {
    /// None if the process shares ours, or could not be looked at.
    folder: Option<File>,
    /// As its own namespace has it.
    pub pid: u32,
    user: Option<u32>,
    sole_user: Option<u32>,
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
            sole_user: sole_user(pid),
            started_unix_ns: procfs::started_ns(pid).unwrap_or(seen_ns) + sys::unix_ns() - sys::now_ns(),
        }
    }

    pub fn folder(&self) -> PathBuf {
        use std::os::fd::AsRawFd;
        self.folder
            .as_ref()
            .map_or("/tmp".into(), |folder| format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()).into())
    }

    pub fn is_our_tmp(&self) -> bool {
        self.folder.is_none()
    }

    fn map_path(&self) -> PathBuf {
        self.folder().join(map_name(self.pid))
    }

    /// Leaves a map that only the process's user can read: an empty one, or the one that is there.
    pub fn make_map_private(&self) {
        if self.create_private_map().is_none() {
            self.restrict_map();
        }
    }

    /// The file gets its name last, as V8 aborts if it cannot open its map.
    fn create_private_map(&self) -> Option<()> {
        let user = self.sole_user?;
        let draft = tempfile::NamedTempFile::new_in(self.folder()).ok()?;
        draft.as_file().set_permissions(Permissions::from_mode(PRIVATE_MODE)).ok()?;
        fchown(draft.as_file(), Some(user), None).ok()?;
        draft.persist_noclobber(self.map_path()).ok().map(drop)
    }

    /// Anyone can put a link in its place, and that must not lead us to change another file.
    fn restrict_map(&self) -> Option<()> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags).open(self.map_path()).ok()?;
        let found = file.metadata().ok()?;
        let is_its_own = [self.user, Some(rustix::process::geteuid().as_raw())].contains(&Some(found.uid()));
        if !found.is_file() || found.nlink() != 1 || !is_its_own {
            return None;
        }
        file.set_permissions(Permissions::from_mode(PRIVATE_MODE)).ok()
    }

    pub fn remove_map(&self) {
        if self.open_map().is_some() {
            let _ = fs::remove_file(self.map_path());
        }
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
    fn a_map_is_made_private_before_or_after_it_is_begun_but_never_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let scratch = Scratch { folder: File::open(folder.path()).ok(), ..Scratch::of(std::process::id(), 0) };
        let (map, other) = (scratch.map_path(), folder.path().join("other"));
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
        let write_public = |path: &Path| {
            fs::write(path, "10 8 f\n").unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
        };
        scratch.make_map_private();
        assert_eq!(mode(&map), 0o600);

        write_public(&map);
        scratch.make_map_private();
        assert_eq!((mode(&map), fs::read_to_string(&map).unwrap().as_str()), (0o600, "10 8 f\n"));

        write_public(&other);
        for link in [std::os::unix::fs::symlink, fs::hard_link] {
            fs::remove_file(&map).unwrap();
            link(&other, &map).unwrap();
            scratch.make_map_private();
            assert_eq!(mode(&other), 0o644);
        }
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
