//! Reads the journal that the agent keeps in a process.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use fathom_agent_journal::{self as layout, Entry, Event, header};
use rustc_hash::FxHashMap;

use super::{Change, Method, number, object, text};
use crate::binary::{Identity, MappedFile};
use crate::procfs::{self, Stat};
use crate::sys;

const SLOT_BYTES: usize = 8 * layout::SLOT_WORDS;
/// An entry or event that stays unfinished this long has lost its writer.
const PATIENCE_NS: i64 = 500_000_000;
/// A fork is reported within this long.
const FORK_DELAY_NS: i64 = 300_000_000;

/// How far a journal had been read at some time.
#[derive(Clone, Copy, Default)]
struct Bookmark {
    time_ns: i64,
    log: u64,
    events: Option<u64>,
}

/// The writers whose entries a forked child has inherited, each with the time of the fork that ended that.
#[derive(Clone, Default)]
pub struct Lineage(Vec<(u32, i64)>);

impl Lineage {
    pub fn of(pid: u32) -> Lineage {
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second() as i64;
        let (mut ancestors, mut child) = (Vec::new(), pid);
        loop {
            let forked_ns = procfs::started_ns(child).map_or(i64::MAX, |started_ns| started_ns + tick_ns);
            let parent = Stat::of(child, child).map(|stat| stat.parent);
            match parent.filter(|&parent| Stat::of(parent, parent).is_some_and(|stat| stat.is_fresh_fork)) {
                Some(parent) => {
                    ancestors.extend(procfs::inner_id(parent).map(|writer| (writer, forked_ns)));
                    child = parent;
                }
                None => return Lineage([ancestors, vec![(0, forked_ns)]].concat()),
            }
        }
    }

    fn includes(&self, writer: u32, time_ns: i64) -> bool {
        self.0.iter().any(|&(ancestor, forked_ns)| ancestor == writer && time_ns <= forked_ns)
    }
}

/// A journal as one process has it. Forked children share their parent's, and each takes its own entries from it.
#[derive(Clone)]
pub struct AgentJournal {
    file: Arc<File>,
    /// Where the journal begins in `file`, which is the process's whole memory if it has closed the descriptor.
    base: u64,
    pub inode: u64,
    /// The process that made it, as that sees itself.
    pub pid: u32,
    pub created_ns: i64,
    writer: u32,
    lineage: Lineage,
    log_read: u64,
    events_read: Option<u64>,
    /// The older one is from before any fork that has not been reported yet.
    bookmarks: [Bookmark; 2],
    /// Since when an unfinished entry, and an unfinished event, have held up the reading.
    stalled_ns: [Option<i64>; 2],
    patience_ns: i64,
    pub names: Arc<FxHashMap<u64, String>>,
    pub dropped_entries: u64,
    pub lost_events: u64,
}

/// What was new in a journal. Times are on the clock of events.
#[derive(Default)]
pub struct News {
    pub code: Vec<(i64, Change)>,
    pub thread_names: Vec<(u32, String)>,
    pub events: Vec<Event>,
}

fn method_of(reported: layout::Method) -> Method {
    let optional = |bytes: &[u8]| Some(text(bytes)).filter(|text| !text.is_empty());
    // Each pair has the end of its range, and so the start of the next.
    let pairs =
        reported.lines.chunks(8).filter_map(|pair| Some((number::<4>(pair, 0)? as u32, number::<4>(pair, 4)? as u32)));
    let mut lines: Vec<_> = pairs
        .scan(0, |start, (end, line)| Some((std::mem::replace(start, end), Some(line).filter(|&line| line > 0), None)))
        .collect();
    lines.sort_by_key(|(offset, ..)| *offset);
    let plain =
        super::names::of_symbol(reported.address..reported.address.saturating_add(reported.size), &text(reported.name));
    Method {
        name: optional(reported.class).map_or_else(|| plain.name.clone(), |class| format!("{class}::{}", plain.name)),
        module: optional(reported.module)
            .map(|module| fathom_schemas::text::file_name(&module).to_owned())
            .or(plain.module.clone()),
        file: optional(reported.file).map(Into::into).or(plain.file.clone()),
        definition: plain.definition.clone().or(optional(reported.file).map(|file| (file.into(), None))),
        lines: if lines.is_empty() { plain.lines.clone() } else { lines },
        code: reported.code.to_vec(),
        id: reported.id,
        ..plain
    }
}

impl AgentJournal {
    pub fn is_mapped_by(mapping: &MappedFile) -> bool {
        mapping.plain_path().to_str().and_then(|path| path.strip_prefix("/memfd:")) == layout::NAME.to_str().ok()
    }

    pub fn from_mapping(mapping: &MappedFile, tid: u32) -> Option<AgentJournal> {
        let Identity::Inode(inode) = mapping.identity else { return None };
        let mut held = mapping.descriptors(tid).chain([mapping.link(tid)]).filter_map(|path| File::open(path).ok());
        held.find(|file| file.metadata().is_ok_and(|found| found.ino() == inode)).and_then(Self::from_file).or_else(
            || {
                let (_, whole) = procfs::mappings(tid)?
                    .into_iter()
                    .find(|(is_code, found)| !is_code && found.identity == mapping.identity)?;
                Self::open(File::open(format!("/proc/{tid}/mem")).ok()?, whole.start, inode)
            },
        )
    }

    pub fn from_file(file: File) -> Option<AgentJournal> {
        let inode = file.metadata().ok().filter(|found| found.is_file())?.ino();
        Self::open(file, 0, inode)
    }

    fn open(file: File, base: u64, inode: u64) -> Option<AgentJournal> {
        let mut journal = AgentJournal {
            file: Arc::new(file),
            base,
            inode,
            pid: 0,
            created_ns: 0,
            writer: 0,
            lineage: Lineage::default(),
            log_read: 0,
            events_read: None,
            bookmarks: Default::default(),
            stalled_ns: [None; 2],
            patience_ns: PATIENCE_NS,
            names: Arc::default(),
            dropped_entries: 0,
            lost_events: 0,
        };
        let words = journal
            .header()
            .filter(|words| words[header::MAGIC] == layout::MAGIC && words[header::VERSION] == layout::VERSION)?;
        (journal.pid, journal.created_ns) = (words[header::PID] as u32, words[header::CREATED_NS] as i64);
        Some(journal)
    }

    fn bytes(&self, offset: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, self.base + offset as u64).ok().map(|()| bytes)
    }

    fn header(&self) -> Option<[u64; header::WORDS]> {
        Some(self.bytes(0, 8 * header::WORDS)?.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
    }

    /// For a process that was forked before the run. `pid` is as it sees itself.
    pub fn read_as_child(&mut self, pid: u32, lineage: Lineage) {
        (self.writer, self.lineage) = (pid, lineage);
    }

    /// The same for one that was forked just now, which needs only what it writes itself.
    pub fn for_child(&self, pid: u32) -> AgentJournal {
        let Bookmark { log, events, .. } = self.bookmarks[0];
        AgentJournal {
            writer: pid,
            lineage: Lineage::default(),
            log_read: log,
            events_read: events,
            stalled_ns: [None; 2],
            dropped_entries: 0,
            lost_events: 0,
            ..self.clone()
        }
    }

    pub fn forks_are_known_until(&mut self, time_ns: i64) {
        if time_ns - self.bookmarks[1].time_ns > FORK_DELAY_NS {
            let here = Bookmark { time_ns: sys::now_ns(), log: self.log_read, events: self.events_read };
            self.bookmarks = [self.bookmarks[1], here];
        }
    }

    /// For the last reading: what others have left unfinished must not hide this process's last words.
    pub fn stop_waiting(&mut self) {
        self.patience_ns = 0;
    }

    /// Whether what holds up the log (0) or the events (1) is given up on.
    fn has_waited(&mut self, part: usize) -> bool {
        let now_ns = sys::now_ns();
        now_ns - *self.stalled_ns[part].get_or_insert(now_ns) >= self.patience_ns
    }

    pub fn read_new(&mut self) -> News {
        let mut news = News::default();
        let Some(words) = self.header() else { return news };
        let is_child = self.writer != 0;
        // Most children only exec, and then there is nothing to read.
        if is_child && self.lineage.0.is_empty() && words[header::HAS_CHILD_WRITERS] == 0 {
            self.events_read = None;
            return news;
        }
        let lost_before = self.lost_events;
        let log_end = words[header::LOG_END].min(layout::LOG_BYTES as u64);
        while self.read_log(log_end, &mut news).is_some() {}
        self.read_events(words[header::EVENTS], &mut news);
        if is_child && news.events.is_empty() {
            self.lost_events = lost_before;
        }
        if !is_child || !news.code.is_empty() {
            self.dropped_entries = words[header::DROPPED];
        }
        news
    }

    /// Reads up to an unfinished entry. Returns Some if it has passed over that, so that more can be read.
    fn read_log(&mut self, end: u64, news: &mut News) -> Option<()> {
        let start = layout::LOG_START + self.log_read as usize;
        let claimed = self.bytes(start, end.checked_sub(self.log_read).filter(|&length| length > 0)? as usize)?;
        let whole = std::iter::successors(Some(0), |&at| Some(at + Entry::size_of(&claimed[at..])?)).last()?;
        // A copy may take an entry's body before the word that says that it is whole, so what was whole is read again.
        let bytes = self.bytes(start, whole)?;
        let mut rest = &bytes[..];
        while let Some(entry) = Entry::size_of(rest).and_then(|size| rest.split_off(..size)) {
            let Some((writer, (time_ns, entry))) = Entry::writer_of(entry).zip(Entry::read(entry)) else { continue };
            let is_own = writer == self.writer;
            if !is_own && !self.lineage.includes(writer, time_ns) {
                continue;
            }
            let mut change = |change| news.code.push((time_ns, change));
            match entry {
                Entry::Stub => change(Change::Stub),
                Entry::Load(method) if method.parent == 0 => change(Change::Load(method_of(method))),
                Entry::Load(method) => change(Change::Inline { parent: method.parent, method: method_of(method) }),
                Entry::Update(method) => change(Change::Update {
                    range: method.address..method.address.saturating_add(method.size),
                    code: method.code.to_vec(),
                }),
                Entry::Unload { id } => change(Change::Unload { id }),
                Entry::Forget { address, size } => change(Change::Forget(address..address.saturating_add(size))),
                Entry::Object { key, sections, elf } => {
                    let places: Vec<_> =
                        sections.chunks(16).filter_map(|pair| number::<8>(pair, 0).zip(number::<8>(pair, 8))).collect();
                    object::loads(key | 1, elf, &places).into_iter().for_each(change);
                }
                Entry::ObjectGone { key } => change(Change::ObjectGone(key | 1)),
                Entry::Name { key, text: name } => _ = Arc::make_mut(&mut self.names).insert(key, text(name)),
                Entry::ThreadName { tid, text: name } => news.thread_names.extend(is_own.then(|| (tid, text(name)))),
            }
        }
        self.log_read += whole as u64;
        if whole > 0 {
            self.stalled_ns[0] = None;
        }
        let unfinished = Entry::claimed_size_of(&claimed[whole..]).filter(|_| self.has_waited(0))?;
        self.log_read += unfinished as u64;
        self.stalled_ns[0] = None;
        Some(())
    }

    fn read_events(&mut self, end: u64, news: &mut News) -> Option<()> {
        let oldest = end.saturating_sub(layout::RING_SLOTS as u64);
        // What the ring had lost before the first look was before the run.
        self.lost_events += self.events_read.map_or(0, |read| oldest.saturating_sub(read));
        let mut next = *self.events_read.insert(self.events_read.unwrap_or(0).clamp(oldest, end));
        while next < end {
            let slot = next as usize % layout::RING_SLOTS;
            let length = ((end - next) as usize).min(layout::RING_SLOTS - slot) * SLOT_BYTES;
            let read = || self.bytes(layout::RING_START + slot * SLOT_BYTES, length);
            let (first_copy, second_copy) = (read()?, read()?);
            // An event counts if its slot had its number both before and as it was copied.
            for (before, now) in first_copy.chunks(SLOT_BYTES).zip(second_copy.chunks(SLOT_BYTES)) {
                let words = now.as_chunks().0.first_chunk::<6>()?.map(u64::from_le_bytes);
                let is_own = number::<8>(now, 8 * layout::SLOT_WRITER)? == u64::from(self.writer);
                match number::<8>(before, 0)? {
                    // It is still being written, unless its thread has been killed or long been left behind.
                    stamp if stamp <= next && end - next < layout::RING_SLOTS as u64 / 2 && !self.has_waited(1) => {
                        return Some(());
                    }
                    stamp if stamp <= next && self.patience_ns == 0 => {}
                    stamp if stamp == next + 1 && words[0] == stamp => {
                        news.events.extend(Event::from_words(*words.last_chunk()?).filter(|_| is_own))
                    }
                    _ => self.lost_events += 1,
                }
                self.stalled_ns[1] = None;
                next += 1;
                self.events_read = Some(next);
            }
        }
        Some(())
    }
}
