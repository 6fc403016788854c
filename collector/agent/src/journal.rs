//! This process's journal: shared memory that any thread appends to without a lock.
//!
//! It is written only through its mapping, since the host may close the descriptor and reuse its number.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use fathom_agent_journal::{self as layout, Entry, Event, Happening, header};
use fathom_agent_trace::shared;

use crate::host;

/// Where the journal is mapped: 0 before the first event, and `FAILED` if there can be none.
static BASE: AtomicUsize = AtomicUsize::new(0);
const FAILED: usize = 1;
/// In a forked child, the parent's journal and how much of its log was there at the fork.
static INHERITED: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];
static HAS_FORK_HANDLERS: AtomicBool = AtomicBool::new(false);
/// The last part of the log is kept for the short entries that stop old names from being given to new code.
const RESERVED_BYTES: usize = layout::LOG_BYTES / 16;

thread_local! {
    /// The journal in whose time the thread's id was read, and that id. A fork changes both.
    static TID: Cell<(usize, u32)> = const { Cell::new((0, 0)) };
}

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

    fn append(self, entry: Entry, limit: usize) -> Option<()> {
        let start = self.claim(entry.size(), limit)?;
        let mut at = self.0 + start + 8;
        let head = entry.write(host::now_ns(), |part| {
            // SAFETY: the parts add up to at most the entry's size, and that room is this call's alone.
            unsafe { std::ptr::copy_nonoverlapping(part.as_ptr(), at as *mut u8, part.len()) };
            at += part.len();
        });
        self.word(start).store(head, Release);
        Some(())
    }

    /// Takes over the entries that were whole at the fork.
    fn inherit(self, parent: Journal, length: usize) {
        let mut whole = 0;
        while let size @ 1.. = parent.word(layout::LOG_START + whole).load(Acquire) as u32 as usize
            && size.is_multiple_of(8)
            && whole + size <= length
        {
            whole += size;
        }
        // SAFETY: both logs have `whole` bytes. The parent never changes a whole entry, and no one else has ours yet.
        unsafe {
            std::ptr::copy_nonoverlapping(
                (parent.0 + layout::LOG_START) as *const u8,
                (self.0 + layout::LOG_START) as *mut u8,
                whole,
            )
        };
        self.header(header::LOG_END).store(whole as u64, Release);
    }
}

extern "C" fn before_fork() {
    if let base @ 2.. = BASE.load(Acquire) {
        INHERITED[0].store(base, Relaxed);
        INHERITED[1].store(Journal(base).log_end(), Relaxed);
    }
}

/// Most children only exec, so a journal of their own is made at their first event.
extern "C" fn in_child() {
    BASE.store(0, Release);
}

/// Shows the journal among the process's code, where a profiler looks, and sends it to one that launched us.
fn announce(fd: i32) {
    // SAFETY: the descriptor is open, and the kernel chooses the place.
    unsafe { libc::mmap(std::ptr::null_mut(), 1, libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE, fd, 0) };
    shared::send(fd);
}

#[cold]
fn open() {
    if !HAS_FORK_HANDLERS.swap(true, Relaxed) {
        // SAFETY: both handlers only store to atomics, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
    }
    let Some((journal, fd)) = shared::create(layout::NAME, layout::FILE_BYTES).map(|(base, fd)| (Journal(base), fd))
    else {
        return BASE.compare_exchange(0, FAILED, AcqRel, Acquire).map_or((), drop);
    };
    if let parent @ 1.. = INHERITED[0].load(Relaxed) {
        journal.inherit(Journal(parent), INHERITED[1].load(Relaxed));
    }
    let facts = [
        (header::VERSION, layout::VERSION),
        (header::PID, std::process::id().into()),
        (header::CREATED_NS, host::now_ns() as u64),
    ];
    facts
        .into_iter()
        .chain([(header::MAGIC, layout::MAGIC)])
        .for_each(|(index, value)| journal.header(index).store(value, Release));
    if BASE.compare_exchange(0, journal.0, AcqRel, Acquire).is_ok() {
        announce(fd);
    } else {
        // SAFETY: another thread was quicker, so nobody has seen this mapping or descriptor.
        unsafe {
            libc::munmap(journal.0 as *mut libc::c_void, layout::FILE_BYTES);
            libc::close(fd);
        }
    }
}

fn current() -> Option<Journal> {
    if BASE.load(Acquire) == 0 {
        host::keeping_errno(open);
    }
    Some(BASE.load(Acquire)).filter(|&base| base > FAILED).map(Journal)
}

/// Machine code may fill the first half of the log. After that a profiler reads it from the process.
pub fn has_room_for_code(size: usize) -> bool {
    current().is_some_and(|journal| journal.log_end().saturating_add(size) <= layout::LOG_BYTES / 2)
}

pub fn append(entry: Entry) {
    let Some(journal) = current() else { return };
    let is_short =
        matches!(entry, Entry::Stub | Entry::Unload { .. } | Entry::Forget { .. } | Entry::ObjectGone { .. });
    if journal.append(entry, layout::LOG_BYTES - if is_short { 0 } else { RESERVED_BYTES }).is_none() {
        journal.header(header::DROPPED).fetch_add(1, Relaxed);
        if let Entry::Load(layout::Method { parent: 0, address, size, .. }) = entry {
            journal.append(Entry::Forget { address, size }, layout::LOG_BYTES);
        }
    }
}

pub fn record(what: Happening) {
    record_at(host::now_ns(), what);
}

pub fn record_at(time_ns: i64, what: Happening) {
    let Some(journal) = current() else { return };
    let tid = TID.with(|known| {
        if known.get().0 != journal.0 {
            known.set((journal.0, host::tid()));
        }
        known.get().1
    });
    let number = journal.header(header::EVENTS).fetch_add(1, Relaxed);
    let slot = layout::RING_START + 8 * layout::SLOT_WORDS * (number as usize % layout::RING_SLOTS);
    journal.word(slot).store(0, Relaxed);
    fence(Release);
    (1..)
        .zip(Event { time_ns, tid, what }.words())
        .for_each(|(index, word)| journal.word(slot + 8 * index).store(word, Relaxed));
    journal.word(slot).store(number + 1, Release);
}
