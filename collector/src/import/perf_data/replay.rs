//! Follows processes, mappings and switches through the records, and gives each sample its stack.

use std::sync::Arc;

use fathom_schemas::events::{COUNT, CPU_TIME, NANOSECONDS};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{self, CUT_STACK, Process, StackState, Wait, module_kind};
use fathom_schemas::units::count;
use fathom_schemas::waits::Call;
use rustc_hash::FxHashMap;

use super::callers;
use super::describe::{Description, is_clock, plain_event_name};
use crate::binary::{Identity, MappedFile, hex};
use crate::import::beyond;
use crate::import::sketch::{KERNEL, Sketch};
use crate::perf_records::{Content, Mapping, Record, Sample};
use crate::record::address_space::{AddressSpace, Region};
use crate::record::data::{DataMap, DataNames};
use crate::record::interner::Cause;
use crate::record::modules::Module;
use crate::record::stacks::Unwinder;
use crate::{Result, machine};

/// In all address spaces together. A fork shares its parent's until either maps something.
const MAX_MAPPINGS: usize = 4_000_000;
/// The kernel's own limit on pids, and so on the threads that have names.
const MAX_TASKS: usize = 1 << 22;
/// Beyond these, samples stop waiting for their user frames.
const MAX_DEFERRED_SAMPLES: usize = 1000;
const MAX_DEFERRED_THREADS: usize = 1000;

/// What is known of a thread between its switches.
#[derive(Default)]
struct Turns {
    /// When it left the CPU, and the site of that wait.
    away: Option<(i64, u32)>,
    /// The stack of its last sample, and whether that was taken at a switch.
    last_stack: Option<(u32, bool)>,
}

pub struct Replay<'a> {
    pub sketch: &'a mut Sketch,
    own_machine: fathom_schemas::manifest::Machine,
    kernel: Arc<Module>,
    anonymous: Arc<Module>,
    files: FxHashMap<(String, Option<String>, Option<u64>), Arc<Module>>,
    spaces: FxHashMap<u32, Arc<AddressSpace>>,
    data: FxHashMap<u32, Arc<DataMap>>,
    data_names: DataNames,
    mappings: usize,
    /// By tid. A thread gets a row only once it has something to show.
    names: FxHashMap<u32, String>,
    /// By pid: the process that forked it, and when its program began.
    births: FxHashMap<u32, (Option<u32>, i64)>,
    turns: FxHashMap<u32, Turns>,
    /// The run's event for each described one, and whether it is sampled at switches.
    events: FxHashMap<usize, (u8, bool)>,
    /// By the counter's id, and its thread if each has its own.
    readings: FxHashMap<(u64, Option<u32>), u64>,
    /// By tid: samples in the kernel, with their times, whose user frames come when the thread leaves that.
    deferred: FxHashMap<u32, Vec<(Record, i64)>>,
    unwinder: Unwinder,
    origin_ns: Option<u64>,
    now_ns: i64,
    lost: [u64; 2],
}

impl<'a> Replay<'a> {
    pub fn new(sketch: &'a mut Sketch) -> Replay<'a> {
        (sketch.import.format, sketch.import.has_addresses) = ("perf.data".to_owned(), true);
        let (kernel, anonymous) =
            (sketch.module(KERNEL, module_kind::KERNEL), sketch.module("[anonymous]", module_kind::ANONYMOUS));
        let (files, spaces, names, births, turns, events, readings, unwinder) = Default::default();
        let own_machine = machine::describe();
        Replay {
            sketch,
            own_machine,
            kernel,
            anonymous,
            files,
            spaces,
            data: FxHashMap::default(),
            data_names: DataNames::default(),
            mappings: 0,
            names,
            births,
            turns,
            events,
            readings,
            deferred: FxHashMap::default(),
            unwinder,
            origin_ns: None,
            now_ns: 0,
            lost: [0; 2],
        }
    }

    fn name(&self, tid: u32) -> String {
        self.names
            .get(&tid)
            .cloned()
            .unwrap_or_else(|| if tid == 0 { "swapper".to_owned() } else { format!("[tid {}]", tid as i32) })
    }

    fn thread(&mut self, pid: u32, tid: u32) -> Result<u32> {
        let birth = self.births.remove(&pid);
        if birth.is_some() || self.sketch.process(pid).is_none() {
            let (name, (parent_pid, start_ns)) = (self.name(pid), birth.unwrap_or_default());
            let parent = parent_pid.and_then(|pid| self.sketch.process(pid));
            self.sketch.add_process(Process {
                pid,
                parent,
                command: name.clone(),
                name,
                start_ns,
                ..Process::default()
            });
        }
        let (count, thread) = (self.sketch.threads.len(), self.sketch.thread(pid, tid, "")?);
        if thread as usize == count {
            (self.sketch.threads[count].name, self.sketch.threads[count].start_ns) = (self.name(tid), self.now_ns);
        }
        Ok(thread)
    }

    /// The thread's row, if it has one in the program that its process now runs.
    fn known_thread(&self, pid: u32, tid: u32) -> Option<u32> {
        self.sketch.known_thread(pid, tid).filter(|_| !self.births.contains_key(&pid))
    }

    fn end_wait(&mut self, thread: u32) -> Result<()> {
        let Some((start_ns, site)) = self.turns.get_mut(&thread).and_then(|turns| turns.away.take()) else {
            return Ok(());
        };
        self.sketch.wait(Wait {
            start_ns,
            duration_ns: self.now_ns - start_ns,
            thread,
            site,
            count: 1,
            ready_ns: None,
            waker_tid: None,
        })
    }

    fn end_thread(&mut self, pid: u32, tid: u32) -> Result<()> {
        let Some(thread) = self.known_thread(pid, tid) else { return Ok(()) };
        let row = &mut self.sketch.threads[thread as usize];
        row.end_ns = Some(self.now_ns);
        let process = &mut self.sketch.processes[row.process as usize];
        // Other threads can end after the main one.
        if pid == tid || process.end_ns.is_some() {
            process.end_ns = Some(self.now_ns);
        }
        self.end_wait(thread)
    }

    /// The mappings that only this process holds, and that its exec would free.
    fn unshared_mappings(&self, pid: u32) -> usize {
        let code = self.spaces.get(&pid).filter(|space| Arc::strong_count(space) == 1);
        let data = self.data.get(&pid).filter(|data| Arc::strong_count(data) == 1);
        code.map_or(0, |space| space.regions().len()) + data.map_or(0, |data| data.count())
    }

    fn map(&mut self, pid: u32, mapping: Mapping, description: &Description) {
        let Mapping { start, length, offset, path, build_id, inode, is_data, is_user } = mapping;
        let (path, build_id) = (path.to_string_lossy().into_owned(), build_id.as_deref().map(hex));
        let is_own_machine = (&description.machine.host, &description.machine.kernel)
            == (&self.own_machine.host, &self.own_machine.kernel);
        if !is_user {
            // The offset is where the kernel's code began, which changes at each boot.
            if is_own_machine && path.starts_with("[kernel.kallsyms]") {
                self.sketch.namer.name_kernel_at(offset);
            }
            return;
        }
        let file = MappedFile {
            start,
            end: start.saturating_add(length),
            offset,
            path: path.clone().into(),
            identity: Identity::Inode(0),
        };
        if is_data {
            return Arc::make_mut(self.data.entry(pid).or_default()).insert(&file);
        }
        let module = if file.is_file() || path == "[vdso]" {
            let key = (
                file.plain_path().to_string_lossy().into_owned(),
                build_id.or_else(|| description.build_ids.get(&path).cloned()),
                inode.filter(|_| is_own_machine),
            );
            self.files
                .entry(key)
                .or_insert_with_key(|(path, build_id, inode)| self.sketch.binary(path, build_id.clone(), *inode))
                .clone()
        } else {
            self.anonymous.clone()
        };
        if file.start < file.end {
            Arc::make_mut(self.spaces.entry(pid).or_default()).insert(Region { file, module });
        }
    }

    fn event(&mut self, index: usize, description: &Description) -> Result<(u8, bool)> {
        if let Some(&known) = self.events.get(&index) {
            return Ok(known);
        }
        let (event, name) = (&description.events[index], plain_event_name(&description.events[index].name));
        let is_at_switches = ["sched:sched_switch", "context-switches", "cs"].contains(&name.as_str());
        let id = if is_clock(&name) {
            self.sketch.event(CPU_TIME, NANOSECONDS, 0)?
        } else {
            self.sketch.event(&name, COUNT, 1 + index)?
        };
        if event.layout.is_frequency {
            self.sketch.manifest.sampling.interval_ns = (1_000_000_000 / event.layout.period.max(1)) as i64;
        }
        Ok(*self.events.entry(index).or_insert((id, is_at_switches)))
    }

    fn sample(&mut self, record: &Record, sample: &Sample, description: &Description) -> Result<()> {
        let (thread, space) =
            (self.thread(record.pid, record.tid)?, self.spaces.get(&record.pid).cloned().unwrap_or_default());
        let (addresses, state) = callers::of(sample, &space, description, &mut self.unwinder);
        let mut path = Vec::from_iter((state == StackState::Cut).then(|| self.sketch.marker(CUT_STACK)));
        path.extend(addresses.into_iter().rev().map(|(address, is_user)| match space.find(address) {
            _ if !is_user => self.sketch.interner.location(&self.kernel, address),
            Some(region) => self.sketch.interner.location(&region.module, region.module_address(address)),
            None => self.sketch.interner.location(&self.anonymous, address),
        }));
        let (stack, is_at_switch) = (self.sketch.path(path)?, self.event(sample.event, description)?.1);
        self.turns.entry(thread).or_default().last_stack = Some((stack, is_at_switch));
        self.sketch.import.has_times |= record.time_ns.is_some();
        self.sketch.import.has_cpus |= record.cpu.is_some();
        let is_fault = plain_event_name(&description.events[sample.event].name).ends_with("faults");
        if sample.load.is_some() || (is_fault && sample.data.is_some()) {
            let (data, touched) = (self.data.entry(record.pid).or_default(), (sample.data.unwrap_or(0), sample.load));
            let (access, weight) = (
                self.data_names.access(touched, None, &space, data),
                sample.period.min(stored::MAX_AMOUNT as u64) as i64,
            );
            self.sketch.access(stored::Access {
                time_ns: self.now_ns,
                thread,
                stack,
                weight,
                address: sample.data,
                ..access
            })?;
        }
        let readings: Vec<_> = sample.readings.iter().filter_map(|&(id, value)| Some((id?, value))).collect();
        let mut weights = Vec::from_iter(readings.is_empty().then_some((sample.event, sample.period)));
        let owner = description.events[sample.event].is_inherited.then_some(record.tid);
        for (id, value) in readings {
            let grown = value.saturating_sub(self.readings.insert((id, owner), value).unwrap_or(0));
            weights.extend(description.event_of_id.get(&id).filter(|_| grown > 0).map(|&event| (event, grown)));
        }
        weights.into_iter().try_for_each(|(event, weight)| {
            let (event, weight) = (self.event(event, description)?.0, weight.min(i64::MAX as u64) as i64);
            self.sketch.sample(stored::Sample {
                time_ns: self.now_ns,
                thread,
                cpu: record.cpu.unwrap_or(0),
                event,
                weight,
                stack,
                state: state as u8,
                full_stack: None,
            })
        })
    }

    /// Stores the thread's waiting samples, with the user frames that have come for those of one cookie.
    fn complete_deferred(&mut self, tid: u32, chain: Option<(u64, &[u64])>, description: &Description) -> Result<()> {
        let now_ns = self.now_ns;
        for (mut record, time_ns) in self.deferred.remove(&tid).unwrap_or_default() {
            let Content::Sample(mut sample) = std::mem::take(&mut record.content) else { continue };
            if let Some((_, user)) = chain.filter(|(cookie, _)| sample.chain.deferred_cookie == Some(*cookie)) {
                sample.chain.user = user.to_vec();
                sample.chain.deferred_cookie = None;
            }
            self.now_ns = time_ns;
            self.sample(&record, &sample, description)?;
        }
        self.now_ns = now_ns;
        Ok(())
    }

    fn switch(&mut self, record: &Record, is_out: bool, is_preempted: bool) -> Result<()> {
        let thread = self.thread(record.pid, record.tid)?;
        self.end_wait(thread)?;
        if is_out {
            let turns = self.turns.entry(thread).or_default();
            let (call, stack) = match turns.last_stack {
                found if is_preempted => (Call::Preempted, found.map(|(stack, _)| stack)),
                Some((stack, true)) => (Call::Unknown, Some(stack)),
                _ => (Call::Unseen, None),
            };
            turns.last_stack.take_if(|(_, is_at_switch)| *is_at_switch);
            let stack = stack.map_or_else(|| self.sketch.path([]), Ok)?;
            turns.away = Some((self.now_ns, self.sketch.interner.site(stack, Cause { call, ..Cause::default() })));
        }
        Ok(())
    }

    pub fn take(&mut self, record: Record, description: &Description) -> Result<()> {
        let Record { pid, tid, .. } = record;
        if let Some(time_ns) = record.time_ns.filter(|_| {
            self.origin_ns.is_some() || matches!(record.content, Content::Sample(_) | Content::Switch { .. })
        }) {
            self.now_ns = self
                .now_ns
                .max(time_ns.saturating_sub(*self.origin_ns.get_or_insert(time_ns)).min(i64::MAX as u64) as i64);
        }
        match record.content {
            Content::Sample(ref sample) if sample.chain.deferred_cookie.is_some() => {
                let waiting = self.deferred.entry(tid).or_default();
                waiting.push((record, self.now_ns));
                if waiting.len() > MAX_DEFERRED_SAMPLES || self.deferred.len() > MAX_DEFERRED_THREADS {
                    self.complete_deferred(tid, None, description)?;
                }
            }
            Content::DeferredChain { cookie, user } => {
                self.complete_deferred(tid, Some((cookie, &user)), description)?
            }
            Content::Sample(ref sample) => self.sample(&record, sample, description)?,
            // The idle task waits for nothing, and one that has exited has no id.
            Content::Switch { is_out, is_preempted } if tid != 0 && tid != u32::MAX && record.time_ns.is_some() => {
                self.switch(&record, is_out, is_preempted)?
            }
            Content::Map(mapping) => {
                let before = self.unshared_mappings(pid);
                self.map(pid, *mapping, description);
                self.mappings = (self.mappings + self.unshared_mappings(pid)).saturating_sub(before);
                self.sketch.check_names()?;
            }
            Content::Name { mut name, is_exec } => {
                // Linux keeps 15 bytes of a name, and a fork copies it.
                name.truncate(name.floor_char_boundary(64));
                name.shrink_to_fit();
                if is_exec {
                    self.end_thread(pid, tid)?;
                    self.mappings = self.mappings.saturating_sub(self.unshared_mappings(pid));
                    self.spaces.remove(&pid);
                    self.data.remove(&pid);
                    let parent = self.births.get(&pid).map_or(Some(pid), |(parent, _)| *parent);
                    self.births.insert(pid, (parent, self.now_ns));
                }
                self.known_thread(pid, tid)
                    .into_iter()
                    .for_each(|thread| self.sketch.threads[thread as usize].name.clone_from(&name));
                self.names.insert(tid, name);
            }
            Content::Fork { parent_pid, parent_tid } => {
                self.names.insert(tid, self.name(parent_tid));
                if pid != parent_pid && pid == tid {
                    self.mappings = self.mappings.saturating_sub(self.unshared_mappings(pid));
                    self.spaces.insert(pid, self.spaces.get(&parent_pid).cloned().unwrap_or_default());
                    self.data.insert(pid, self.data.get(&parent_pid).cloned().unwrap_or_default());
                    self.births.insert(pid, (Some(parent_pid), self.now_ns));
                }
            }
            Content::Exit => {
                self.complete_deferred(tid, None, description)?;
                self.end_thread(pid, tid)?
            }
            Content::Lost { count, is_summary } => {
                self.lost[usize::from(is_summary)] = self.lost[usize::from(is_summary)].saturating_add(count)
            }
            Content::Throttle => self.sketch.manifest.tally.note(Diagnostic::warning(
                "throttled",
                "The kernel held back sampling for a while, as the rate was above its limit.",
                "Record with a lower `perf record -F`.",
            )),
            Content::Switch { .. } | Content::Unthrottle | Content::Other => {}
        }
        if self.mappings > MAX_MAPPINGS {
            return Err(beyond(format!("{} memory mappings", count(MAX_MAPPINGS as i64))));
        }
        if self.names.len().max(self.births.len()).max(self.readings.len()) > MAX_TASKS {
            return Err(beyond(format!("{} thread or counter ids", count(MAX_TASKS as i64))));
        }
        Ok(())
    }

    pub fn finish(mut self, description: Description) -> Result<()> {
        for tid in self.deferred.keys().copied().collect::<Vec<_>>() {
            self.complete_deferred(tid, None, &description)?;
        }
        (0..self.sketch.threads.len() as u32).try_for_each(|thread| self.end_wait(thread))?;
        let last_ns = self.sketch.manifest.tally.elapsed_ns;
        self.sketch
            .threads
            .iter_mut()
            .filter_map(|row| row.end_ns.as_mut())
            .for_each(|end_ns| *end_ns = last_ns.min(*end_ns));
        self.sketch
            .processes
            .iter_mut()
            .filter_map(|row| row.end_ns.as_mut())
            .for_each(|end_ns| *end_ns = last_ns.min(*end_ns));
        let manifest = &mut self.sketch.manifest;
        manifest.tally.lost_samples = self.lost[0].max(self.lost[1]).min(1 << 61);
        manifest.started_unix_ns = description
            .clock_offset_ns
            .zip(self.origin_ns)
            .map_or(0, |(offset, origin)| offset.wrapping_add(origin as i64).max(0));
        manifest.command = description.command.unwrap_or(std::mem::take(&mut manifest.command));
        manifest.machine = description.machine;
        self.sketch.processor = description.processor;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::Request;

    #[test]
    fn a_process_ends_with_a_thread_that_outlives_its_main_one() {
        let folder = tempfile::tempdir().unwrap();
        let results = fathom_store::Results::new(folder.path());
        let draft = results.draft().unwrap();
        let request =
            Request { title: "it", name: None, provenance: Default::default(), debug_files: Default::default() };
        let mut sketch = Sketch::new(&draft.run, &request, 0).unwrap();
        let mut replay = Replay::new(&mut sketch);
        for (tid, now_ns, end_ns) in [(8, 1, None), (7, 2, Some(2)), (9, 3, Some(3))] {
            replay.now_ns = now_ns;
            replay.thread(7, tid).unwrap();
            replay.end_thread(7, tid).unwrap();
            assert_eq!(replay.sketch.processes[0].end_ns, end_ns);
        }
    }
}
