//! Reads the journal that the agent keeps in a process.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use fathom_agent_journal::{self as layout, Entry, Event, header};
use rustc_hash::FxHashMap;

use super::{Change, Method, number, object, text};
use crate::binary::{Identity, MappedFile};
use crate::procfs;

const SLOT_BYTES: usize = 8 * layout::SLOT_WORDS;

pub struct AgentJournal {
    file: File,
    /// Where the journal begins in `file`, which is the process's whole memory if it has closed the descriptor.
    base: u64,
    pub inode: u64,
    /// The process that writes it, as that sees itself. A forked child has its parent's until it has an event of its own.
    pub pid: u32,
    pub created_ns: i64,
    log_read: u64,
    events_read: Option<u64>,
    pub names: FxHashMap<u64, String>,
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
        let (names, log_read, events_read) = Default::default();
        let mut journal = AgentJournal {
            file,
            base,
            inode,
            pid: 0,
            created_ns: 0,
            log_read,
            events_read,
            names,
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

    pub fn read_new(&mut self) -> News {
        let mut news = News::default();
        if let Some(words) = self.header() {
            self.dropped_entries = words[header::DROPPED];
            self.read_log(words[header::LOG_END].min(layout::LOG_BYTES as u64), &mut news);
            self.read_events(words[header::EVENTS], &mut news);
        }
        news
    }

    fn read_log(&mut self, end: u64, news: &mut News) -> Option<()> {
        let start = layout::LOG_START + self.log_read as usize;
        let claimed = self.bytes(start, end.checked_sub(self.log_read).filter(|&length| length > 0)? as usize)?;
        let whole = std::iter::successors(Some(0), |&at| Some(at + Entry::size_of(&claimed[at..])?)).last()?;
        // A copy may take an entry's body before the word that says that it is whole, so what was whole is read again.
        let bytes = self.bytes(start, whole)?;
        let mut rest = &bytes[..];
        while let Some(entry) = Entry::size_of(rest).and_then(|size| rest.split_off(..size)) {
            let Some((time_ns, entry)) = Entry::read(entry) else { continue };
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
                Entry::Name { key, text: name } => _ = self.names.insert(key, text(name)),
                Entry::ThreadName { tid, text: name } => news.thread_names.push((tid, text(name))),
            }
        }
        self.log_read += whole as u64;
        Some(())
    }

    fn read_events(&mut self, end: u64, news: &mut News) -> Option<()> {
        let oldest = end.saturating_sub(layout::RING_SLOTS as u64);
        // What the ring had lost before the first look was before the run.
        self.lost_events += self.events_read.map_or(0, |read| oldest.saturating_sub(read));
        let mut next = *self.events_read.insert(self.events_read.unwrap_or(0).clamp(oldest, end));
        while next < end {
            let slot = next as usize % layout::RING_SLOTS;
            let read = || {
                self.bytes(
                    layout::RING_START + slot * SLOT_BYTES,
                    ((end - next) as usize).min(layout::RING_SLOTS - slot) * SLOT_BYTES,
                )
            };
            // An event counts if its slot had its number both before and as it was copied.
            for (before, now) in read()?.chunks(SLOT_BYTES).zip(read()?.chunks(SLOT_BYTES)) {
                let words = now.as_chunks().0.first_chunk::<6>()?.map(u64::from_le_bytes);
                match number::<8>(before, 0)? {
                    // It is still being written, unless its thread has long been left behind.
                    stamp if stamp <= next && end - next < layout::RING_SLOTS as u64 / 2 => return Some(()),
                    stamp if stamp == next + 1 && words[0] == stamp => {
                        news.events.extend(Event::from_words(*words.last_chunk()?))
                    }
                    _ => self.lost_events += 1,
                }
                next += 1;
                self.events_read = Some(next);
            }
        }
        Some(())
    }
}
