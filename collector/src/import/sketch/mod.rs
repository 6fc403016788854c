//! A run while it is being imported: what every format's parser fills, within the limits.

mod publish;

use std::path::Path;
use std::sync::Arc;

use fathom_schemas::events::{COUNT, CPU_TIME, Derived, LOAD_LATENCY, NANOSECONDS, PARTS, plain_name};
use fathom_schemas::manifest::{Engine, Event, FORMAT_VERSION, Import, Manifest, Sampling};
use fathom_schemas::stored::{
    self, Access, Frame, MAX_TRACED, MAX_WAITS, NO_STACK, Process, Sample, Thread, Wait, module_kind,
};
use fathom_schemas::text::{clip, file_name};
use fathom_schemas::units::count;
use fathom_store::Run;
use fathom_store::journal::{Commit, Segment};
use rustc_hash::FxHashMap;

use super::amounts::MAX_SUM;
use super::limits::check_depth;
use super::{Request, beyond};
use crate::Result;
use crate::binary::Binary;
use crate::pmu::Processor;
use crate::record::interner::Interner;
use crate::record::modules::Module;
use crate::symbols::Namer;
use fathom_store::Log;

pub const UNKNOWN: &str = "[unknown]";
pub const KERNEL: &str = "[kernel]";
const MAX_STACKS: usize = 20_000_000;
const MAX_THREADS: usize = 1_000_000;
const MAX_NAME_CHARS: usize = 4096;
/// The memory for the rows of frames, modules, processes and threads, with their names.
const MAX_NAME_BYTES: usize = 512 << 20;
const COMMIT_ROWS: usize = 1 << 18;

struct Measure {
    event: Event,
    /// The lowest that has samples is the default.
    rank: usize,
    samples: u64,
    size: u64,
    largest: i64,
}

pub struct Sketch {
    pub manifest: Manifest,
    pub import: Import,
    pub namer: Namer,
    pub interner: Interner,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// When the profile was made, or 0. A file of this machine that is newer cannot be what it sampled.
    pub written_unix_ns: i64,
    pub processor: Processor,
    run: Run,
    log: Log,
    segment: Segment,
    commit: Commit,
    modules: FxHashMap<(String, &'static str), Arc<Module>>,
    ids: FxHashMap<(u32, Option<u32>), u32>,
    measures: Vec<Measure>,
    depths: Vec<u32>,
    next_key: u64,
    name_bytes: usize,
    waits: usize,
    accesses: u64,
    /// What was skipped, how often, and where first.
    skipped: Vec<(&'static str, u64, String)>,
}

/// Tools write a frame's address where they have no name for it.
pub fn is_address(name: &str) -> bool {
    name.strip_prefix("0x").is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok())
}

/// A frame that came with its name, and with the file of its function.
pub fn frame(function: &str, file: Option<&str>, line: Option<u32>) -> Frame {
    let file = file.filter(|file| !file.is_empty()).map(|file| clip(file, MAX_NAME_CHARS).into_owned());
    let function = if function.is_empty() { UNKNOWN } else { function };
    Frame {
        function: clip(function, MAX_NAME_CHARS).into_owned(),
        named: function != UNKNOWN && !is_address(function),
        defined_in: file.clone(),
        file,
        line: line.filter(|&line| line > 0),
        ..Frame::default()
    }
}

impl Sketch {
    pub fn new(run: &Run, request: &Request, written_unix_ns: i64) -> Result<Sketch> {
        let log = Log::open(run, false);
        let mut namer = Namer::new(request.debug_files.clone(), Arc::default(), log.clone());
        namer.leave_kernel_unnamed();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            fathom_version: env!("CARGO_PKG_VERSION").to_owned(),
            uuid: uuid::Uuid::new_v4().to_string(),
            name: request.name.clone(),
            provenance: request.provenance.clone(),
            command: file_name(request.title).to_owned(),
            sampling: Sampling { engine: Engine::Import, stacks: true, ..Sampling::default() },
            ..Manifest::default()
        };
        let (import, interner, commit, modules, ids) = Default::default();
        let (processes, threads, measures, depths, skipped) = Default::default();
        let (segment, run) = (Segment::create(run, 0)?, run.clone());
        Ok(Sketch {
            manifest,
            import,
            namer,
            interner,
            processes,
            threads,
            written_unix_ns,
            run,
            log,
            segment,
            commit,
            modules,
            ids,
            measures,
            depths,
            next_key: 0,
            name_bytes: 0,
            waits: 0,
            accesses: 0,
            processor: Processor::default(),
            skipped,
        })
    }

    /// A new event, under a name that needs no quoting and that no other has.
    pub fn event(&mut self, name: &str, unit: &str, rank: usize) -> Result<u8> {
        let index = u8::try_from(self.measures.len()).map_err(|_| beyond("256 events"))?;
        let name = plain_name(name);
        let mut name = if name.is_empty() { "samples".to_owned() } else { clip(&name, 100).into_owned() };
        // Every heading then says that its numbers are scaled.
        name.extend(PARTS.iter().filter(|(part, _)| unit.starts_with(part)).flat_map(|(part, _)| ["_in_", part]));
        let is_reserved =
            name.parse::<Derived>().is_ok() || name == LOAD_LATENCY || (name == CPU_TIME && unit != NANOSECONDS);
        while is_reserved && !name.contains("imported") || self.measures.iter().any(|known| known.event.name == name) {
            name = if is_reserved { format!("imported_{name}") } else { format!("{name}_{index}") };
        }
        let event = Event { name, unit: if unit.is_empty() { COUNT } else { unit }.to_owned() };
        self.measures.push(Measure { event, rank, samples: 0, size: 0, largest: 0 });
        Ok(index)
    }

    /// Counts memory that a parser holds for names until the end of the file.
    pub fn hold_names(&mut self, bytes: usize) -> Result<()> {
        self.name_bytes += bytes;
        self.check_names()
    }

    pub fn check_names(&self) -> Result<()> {
        if self.name_bytes > MAX_NAME_BYTES {
            return Err(beyond(format!("{} MiB of memory for distinct frames and names", MAX_NAME_BYTES >> 20)));
        }
        Ok(())
    }

    fn add_module(&mut self, row: stored::Module, binary: Option<Arc<Binary>>) -> Arc<Module> {
        // The row is held here and by the interner, and its name is a part of its path.
        let id_bytes = row.build_id.as_ref().map_or(0, String::len);
        self.name_bytes += 2 * (size_of::<Module>() + 2 * row.path.len() + id_bytes);
        self.next_key += 1;
        let name = if row.path.is_empty() { UNKNOWN } else { file_name(&row.path) }.to_owned();
        Arc::new(Module { key: self.next_key, row: stored::Module { name, ..row }, binary })
    }

    /// A module that has no binary.
    pub fn module(&mut self, path: &str, kind: &'static str) -> Arc<Module> {
        let key = (clip(path, MAX_NAME_CHARS).into_owned(), kind);
        self.modules.get(&key).cloned().unwrap_or_else(|| {
            let stamp = Some(format!("0:{}", self.written_unix_ns));
            let module = self.add_module(
                stored::Module { path: key.0.clone(), kind: kind.to_owned(), stamp, ..Default::default() },
                None,
            );
            self.modules.entry(key).or_insert(module).clone()
        })
    }

    /// A new module for a binary. A file of this machine serves only if it has the build id, or else the inode.
    pub fn binary(&mut self, path: &str, build_id: Option<String>, inode: Option<u64>) -> Arc<Module> {
        let mut row = stored::Module { path: path.to_owned(), build_id, ..Default::default() };
        let open = |path: &Path| Binary::open(path, &Default::default()).ok();
        let has_id = |found: &Arc<Binary>| found.hex_id() == row.build_id;
        let (binary, kind) = match (&row.build_id, path) {
            (_, "[vdso]") => (crate::binary::vdso().filter(|own| has_id(own) || inode.is_some()), module_kind::VDSO),
            (Some(id), _) => {
                // perf keeps a copy of each binary that it has sampled.
                let kept = || {
                    open(
                        &std::env::home_dir()?
                            .join(".debug/.build-id")
                            .join(id.get(..2)?)
                            .join(id.get(2..)?)
                            .join("elf"),
                    )
                };
                (self.namer.files().local_binary(&row).or_else(|| kept().filter(has_id)), module_kind::FILE)
            }
            (None, _) => {
                let is_same = |stamp: crate::binary::Stamp| {
                    Some(stamp.inode) == inode && stamp.modified_ns <= self.written_unix_ns
                };
                (
                    inode.and_then(|_| open(Path::new(path))).filter(|found| found.stamp.is_some_and(is_same)),
                    module_kind::FILE,
                )
            }
        };
        row.kind = if binary.is_some() { kind } else { module_kind::UNREADABLE }.to_owned();
        row.stamp = binary.as_ref().and_then(|binary| Some(binary.stamp?.text()));
        row.build_id = row.build_id.or_else(|| binary.as_ref()?.hex_id());
        self.add_module(row, binary)
    }

    /// A new location with these frames, innermost first.
    pub fn named(&mut self, module: &Module, frames: Vec<Frame>) -> Result<u32> {
        check_depth(frames.len())?;
        let bytes =
            |frame: &Frame| size_of::<Frame>() + frame.function.len() + 2 * frame.file.as_ref().map_or(0, String::len);
        self.hold_names(frames.iter().map(bytes).sum())?;
        self.next_key += 1;
        let (location, _) = self.interner.bare_location(module, self.next_key);
        self.interner.describe(location, frames);
        Ok(location)
    }

    pub fn marker(&mut self, name: &str) -> u32 {
        let module = self.module(name, module_kind::MARKER);
        self.interner.location(&module, 0)
    }

    pub fn stack(&mut self, parent: Option<u32>, location: u32) -> Result<u32> {
        let stack = self.interner.stack(parent, location);
        if stack as usize == self.depths.len() {
            self.depths.push(parent.map_or(0, |parent| self.depths[parent as usize]) + 1);
        }
        check_depth(self.depths[stack as usize] as usize)?;
        if self.depths.len() > MAX_STACKS {
            return Err(beyond(format!("{} call paths", count(MAX_STACKS as i64))));
        }
        Ok(stack)
    }

    /// The stack of these locations, outermost first.
    pub fn path(&mut self, locations: impl IntoIterator<Item = u32>) -> Result<u32> {
        let stack = locations.into_iter().try_fold(None, |parent, location| self.stack(parent, location).map(Some))?;
        stack.map_or_else(
            || {
                let marker = self.marker(NO_STACK);
                self.stack(None, marker)
            },
            Ok,
        )
    }

    /// A new process, which from now on is the one with this pid.
    pub fn add_process(&mut self, row: Process) -> u32 {
        let id = self.processes.len() as u32;
        self.ids.insert((row.pid, None), id);
        let name = clip(&row.name, MAX_NAME_CHARS).into_owned();
        let command = clip(&row.command, MAX_NAME_CHARS).into_owned();
        self.name_bytes += size_of::<Process>() + name.len() + command.len();
        self.processes.push(Process { id, name, command, ..row });
        id
    }

    pub fn process(&self, pid: u32) -> Option<u32> {
        self.ids.get(&(pid, None)).copied()
    }

    pub fn known_thread(&self, pid: u32, tid: u32) -> Option<u32> {
        self.ids
            .get(&(pid, Some(tid)))
            .copied()
            .filter(|&known| Some(self.threads[known as usize].process) == self.process(pid))
    }

    /// The thread with these ids in the process's current program. A new one, or a new process, gets `name`.
    pub fn thread(&mut self, pid: u32, tid: u32, name: &str) -> Result<u32> {
        let name = || clip(name, MAX_NAME_CHARS).into_owned();
        let process = self
            .process(pid)
            .unwrap_or_else(|| self.add_process(Process { pid, name: name(), command: name(), ..Process::default() }));
        let id = self.threads.len() as u32;
        match self.known_thread(pid, tid) {
            Some(known) => return Ok(known),
            _ if self.threads.len() >= MAX_THREADS => {
                return Err(beyond(format!("{} threads", count(MAX_THREADS as i64))));
            }
            _ => self.ids.insert((pid, Some(tid)), id),
        };
        let name = name();
        self.hold_names(size_of::<Thread>() + name.len())?;
        self.threads.push(Thread { id, process, tid, name, ..Thread::default() });
        Ok(id)
    }

    /// The thread of a format that has none.
    pub fn only_thread(&mut self) -> Result<u32> {
        self.thread(0, 0, &self.manifest.command.clone())
    }

    fn reach(&mut self, time_ns: i64) -> Result<()> {
        self.manifest.tally.elapsed_ns = self.manifest.tally.elapsed_ns.max(time_ns);
        if time_ns as u64 > MAX_SUM { Err(beyond("70 years from its first time to its last")) } else { Ok(()) }
    }

    pub fn sample(&mut self, mut sample: Sample) -> Result<()> {
        sample.time_ns = sample.time_ns.max(0);
        self.reach(sample.time_ns)?;
        let measure = &mut self.measures[usize::from(sample.event)];
        measure.size = measure.size.saturating_add(sample.weight.unsigned_abs());
        (measure.samples, measure.largest) = (measure.samples + 1, measure.largest.max(sample.weight));
        if measure.size > MAX_SUM {
            return Err(beyond("2 to the 61st for the sum of an event's weights"));
        }
        self.commit.samples.push(sample);
        self.flush_if_full()
    }

    pub fn wait(&mut self, wait: Wait) -> Result<()> {
        self.reach(wait.start_ns.saturating_add(wait.duration_ns))?;
        self.waits += 1;
        if self.waits > MAX_WAITS {
            return Err(beyond(format!("{} waits", count(MAX_WAITS as i64))));
        }
        self.commit.waits.push(wait);
        self.flush_if_full()
    }

    /// Its sample follows.
    pub fn access(&mut self, access: Access) -> Result<()> {
        self.accesses += 1;
        self.manifest.sampling.has_loads |= access.level.is_some();
        self.commit.accesses.push(access);
        if self.accesses > MAX_TRACED {
            Err(beyond(format!("{} memory accesses", count(MAX_TRACED as i64))))
        } else {
            Ok(())
        }
    }

    /// Counts a record that is left out. `place` is asked for the first of each kind.
    pub fn skip(&mut self, what: &'static str, place: impl FnOnce() -> String) {
        match self.skipped.iter_mut().find(|(known, ..)| *known == what) {
            Some((_, count, _)) => *count += 1,
            None => self.skipped.push((what, 1, clip(&place(), 200).into_owned())),
        }
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.commit.samples.len() + self.commit.waits.len() >= COMMIT_ROWS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let mut commit = std::mem::take(&mut self.commit);
        commit.samples.sort_by_key(|sample| sample.time_ns);
        for (module, locations) in self.interner.drain_into(&mut commit) {
            commit.frames.extend(self.namer.name(&module.row, module.binary.as_ref(), &locations));
        }
        Ok(self.segment.append(&commit)?)
    }
}
