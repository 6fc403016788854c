//! This process's journal: shared memory that any thread appends to without a lock.
//!
//! It is written only through its mapping, since the host may close the descriptor and reuse its number.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use fathom_agent_journal::{self as layout, Entry, Event, Happening, header};
use fathom_agent_trace::{ids, sandbox, shared};

use crate::{host, imports};

/// None if there can be none.
static JOURNAL: OnceLock<Option<Journal>> = OnceLock::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);
/// The last part of the log is kept for the short entries that stop old names from being given to new code.
const RESERVED_BYTES: usize = layout::LOG_BYTES / 16;

/// Where it is mapped.
#[derive(Clone, Copy)]
struct Journal(usize);

impl Journal {
    fn word(self, offset: usize) -> &'static AtomicU64 {
        // SAFETY: callers pass a multiple of 8 inside the file, and a journal that is in use is never unmapped.
        unsafe { AtomicU64::from_ptr((self.0 + offset) as *mut u64) }
    }

    fn header(self, index: usize) -> &'static AtomicU64 {
        self.word(8 * index)
    }

    fn log_end(self) -> usize {
        (self.header(header::LOG_END).load(Relaxed) as usize).min(layout::LOG_BYTES)
    }

    /// Claims room in the log below `limit`, and returns its offset in the file.
    fn claim(self, size: usize, limit: usize) -> Option<usize> {
        let grown = |end: u64| end.checked_add(size as u64).filter(|&end| end <= limit as u64);
        Some(layout::LOG_START + self.header(header::LOG_END).fetch_update(Relaxed, Relaxed, grown).ok()? as usize)
    }

    /// The writer of what this process appends. None for a process that does not know its pid.
    fn writer(self) -> Option<u32> {
        let pid = ids::pid()?;
        if !IS_FORKED.load(Relaxed) {
            return Some(0);
        }
        if self.header(header::HAS_CHILD_WRITERS).load(Relaxed) == 0 {
            self.header(header::HAS_CHILD_WRITERS).store(1, Relaxed);
        }
        Some(pid)
    }

    fn append(self, entry: Entry, writer: u32, limit: usize) -> Option<()> {
        let start = self.claim(entry.size(), limit)?;
        // With its size, a reader can pass over the entry if this process is killed now.
        self.word(start).store(entry.size() as u64, Relaxed);
        let mut at = self.0 + start + 8;
        let head = entry.write(host::now_ns(), writer, |part| {
            // SAFETY: the parts add up to at most the entry's size, and that room is this call's alone.
            unsafe { std::ptr::copy_nonoverlapping(part.as_ptr(), at as *mut u8, part.len()) };
            at += part.len();
        });
        self.word(start).store(head, Release);
        Some(())
    }
}

extern "C" fn in_child() {
    ids::after_fork();
    IS_FORKED.store(true, Relaxed);
    // Looking at the imports takes a lock of the loader's, which another thread may have had at the fork.
    sandbox::expect_filter();
}

/// Shows the journal among the process's code, where a profiler looks, and sends it to one that launched us.
fn announce(fd: i32) {
    // SAFETY: the descriptor is open, and the kernel chooses the place.
    unsafe { libc::mmap(std::ptr::null_mut(), 1, libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE, fd, 0) };
    shared::send(fd);
}

fn create() -> Option<Journal> {
    if !sandbox::allows_setup() {
        return None;
    }
    imports::check();
    // SAFETY: the handler only stores to atomics, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    ids::set_up()?;
    let (base, fd) = shared::create(layout::NAME, layout::FILE_BYTES)?;
    let journal = Journal(base);
    journal.header(header::VERSION).store(layout::VERSION, Relaxed);
    journal.header(header::PID).store(std::process::id().into(), Relaxed);
    journal.header(header::CREATED_NS).store(host::now_ns() as u64, Relaxed);
    journal.header(header::MAGIC).store(layout::MAGIC, Release);
    announce(fd);
    Some(journal)
}

/// Call it when a stub has just loaded the agent. Only the first call makes system calls.
pub fn open() {
    JOURNAL.get_or_init(|| shared::keeping_errno(create));
}

fn current() -> Option<Journal> {
    *JOURNAL.get()?
}

/// Machine code may fill the first half of the log. After that a profiler reads it from the process.
pub fn has_room_for_code(size: usize) -> bool {
    current().is_some_and(|journal| journal.log_end().saturating_add(size) <= layout::LOG_BYTES / 2)
}

pub fn append(entry: Entry) {
    let Some(journal) = current() else { return };
    let Some(writer) = journal.writer() else { return };
    let is_short =
        matches!(entry, Entry::Stub | Entry::Unload { .. } | Entry::Forget { .. } | Entry::ObjectGone { .. });
    if journal.append(entry, writer, layout::LOG_BYTES - if is_short { 0 } else { RESERVED_BYTES }).is_none() {
        journal.header(header::DROPPED).fetch_add(1, Relaxed);
        if let Entry::Load(layout::Method { parent: 0, address, size, .. }) = entry {
            journal.append(Entry::Forget { address, size }, writer, layout::LOG_BYTES);
        }
    }
}

pub fn record(what: Happening) {
    record_at(host::now_ns(), what);
}

pub fn record_at(time_ns: i64, what: Happening) {
    let Some(journal) = current() else { return };
    let Some(writer) = journal.writer() else { return };
    let number = journal.header(header::EVENTS).fetch_add(1, Relaxed);
    let slot = layout::RING_START + 8 * layout::SLOT_WORDS * (number as usize % layout::RING_SLOTS);
    journal.word(slot).store(0, Relaxed);
    fence(Release);
    (1..)
        .zip(Event { time_ns, tid: host::tid(), what }.words())
        .for_each(|(index, word)| journal.word(slot + 8 * index).store(word, Relaxed));
    journal.word(slot + 8 * layout::SLOT_WRITER).store(writer.into(), Relaxed);
    journal.word(slot).store(number + 1, Release);
}
