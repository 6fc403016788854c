//! Turns what a process tells its agent into rows: tasks, frames, marks, counters, thread names and pauses.

use fathom_agent_journal::{Event, Happening};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Reading, TaskSpan, mark_kind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::spans::{Name, Open, Spans};
use crate::jit::agent::{AgentJournal, Lineage};
use crate::procfs;
use crate::record::pauses::Pauser;
use crate::record::recorder::Recorder;
use crate::record::tasks::InnerIds;
use crate::symbols::{SymbolTable, demangle};

/// Of tasks, marks and counter levels together. They are all in memory while the run is open.
const MAX_ROWS: u64 = 5_000_000;

pub struct Agent {
    pub journal: AgentJournal,
    /// The process, as we see it.
    pid: u32,
    pub ids: InnerIds,
    spans: Spans,
    /// The levels from before the run.
    early_levels: FxHashMap<u64, f64>,
    /// The events that have been seen to end.
    lasting_events: FxHashSet<Name>,
    /// By module, for the tasks that are announced by their function's address.
    symbols: FxHashMap<u64, SymbolTable>,
}

impl Agent {
    pub fn new(mut journal: AgentJournal, pid: u32) -> Agent {
        let inner_pid = procfs::inner_id(pid).unwrap_or(journal.pid);
        if inner_pid != journal.pid {
            journal.read_as_child(inner_pid, Lineage::of(pid));
        }
        Self::reading(journal, pid, inner_pid)
    }

    fn reading(journal: AgentJournal, pid: u32, inner_pid: u32) -> Agent {
        let ids = InnerIds::known_as(pid, inner_pid);
        let (spans, early_levels, lasting_events, symbols) = Default::default();
        Agent { journal, pid, ids, spans, early_levels, lasting_events, symbols }
    }

    /// For a child that was forked during the run, and already has its parent's code.
    pub fn for_child(&self, pid: u32) -> Agent {
        let inner_pid = procfs::inner_id(pid).unwrap_or(pid);
        Self::reading(self.journal.for_child(inner_pid), pid, inner_pid)
    }

    fn name(&self, key: u64) -> String {
        self.journal
            .names
            .get(&key)
            .cloned()
            .unwrap_or_else(|| if key == 0 { String::new() } else { format!("{key:#x}") })
    }

    /// The name of the function at an address, if a task has that in place of a name.
    fn function_at(&mut self, key: u64, tid: u32, recorder: &mut Recorder) -> Option<String> {
        let space = &recorder.tasks.process(self.ids.task(tid)).space;
        let region = space.find(key).filter(|_| !self.journal.names.contains_key(&key))?;
        let binary = region.module.binary.as_ref()?;
        let symbols = self.symbols.entry(region.module.key).or_insert_with(|| SymbolTable::of(binary, binary, false));
        Some(demangle(symbols.find(region.module_address(key))?).name)
    }

    /// An event has no domain, and needs no end. One that never has an end is a moment.
    fn close(&mut self, open: Open, end_ns: i64, has_ended: bool, recorder: &mut Recorder) {
        self.lasting_events.extend((open.domain == 0 && has_ended).then_some(open.name));
        match open.name {
            Name::Key(key) if open.domain == 0 && !self.lasting_events.contains(&open.name) => {
                let time_ns = recorder.since_origin(open.start_ns);
                if time_ns > 0 && Self::has_room(recorder) {
                    recorder.mark(mark_kind::MARK, self.name(key), time_ns, time_ns);
                }
            }
            _ => self.end(open, end_ns, recorder),
        }
    }

    fn has_room(recorder: &mut Recorder) -> bool {
        recorder.announced_rows += 1;
        if recorder.announced_rows > MAX_ROWS {
            let message = "The target announced more than 5 million tasks, marks and counter levels. The later ones were left out.";
            recorder.tally.note(Diagnostic::warning(
                "too_many_tasks",
                message,
                "Record a shorter part, or announce fewer.",
            ));
        }
        recorder.announced_rows <= MAX_ROWS
    }

    fn end(&mut self, open: Open, end_ns: i64, recorder: &mut Recorder) {
        let (start_ns, end_ns) = (recorder.since_origin(open.start_ns), recorder.since_origin(end_ns));
        let is_in_pause = recorder.pauses.cover(start_ns) && recorder.pauses.cover(end_ns);
        if end_ns > 0 && end_ns >= start_ns && !is_in_pause && Self::has_room(recorder) {
            let (name, is_frame) = match open.name {
                Name::Key(key) => (self.function_at(key, open.tid, recorder).unwrap_or_else(|| self.name(key)), false),
                Name::Frame(number) => (format!("Frame {number}"), true),
            };
            let task = self.ids.task(open.tid);
            recorder.tasks.sighted(task, start_ns);
            let thread = recorder.tasks.sighted(task, end_ns);
            recorder.commit.tasks.push(TaskSpan {
                name,
                domain: self.name(open.domain),
                is_frame,
                thread,
                start_ns,
                duration_ns: end_ns - start_ns,
            });
        }
    }

    fn level(&self, name: u64, value: f64, time_ns: i64, recorder: &mut Recorder) {
        let process = Some(recorder.tasks.process_row(self.pid));
        recorder.commit.counters.push(Reading { time_ns, process, name: self.name(name), unit: None, value });
    }

    pub fn follow(&mut self, event: Event, recorder: &mut Recorder) {
        let time_ns = recorder.since_origin(event.time_ns);
        match event.what {
            Happening::Counter { name, value } if time_ns == 0 => _ = self.early_levels.insert(name, value),
            Happening::Counter { name, value } if Self::has_room(recorder) => {
                self.level(name, value, time_ns, recorder)
            }
            // Whoever attaches wants samples, whatever the target said before.
            Happening::Mark { .. } | Happening::Pause | Happening::Resume if time_ns == 0 => {}
            Happening::Mark { name } if Self::has_room(recorder) => {
                recorder.mark(mark_kind::MARK, self.name(name), time_ns, time_ns)
            }
            Happening::Pause => {
                recorder.tally.is_steered_by_target = true;
                recorder.pause(time_ns, Pauser::Target);
            }
            Happening::Resume if recorder.pauses.by() != Some(Pauser::User) => {
                recorder.tally.is_steered_by_target = true;
                recorder.resume(time_ns);
            }
            what => {
                let has_ended = !matches!(what, Happening::TaskBegins { .. });
                self.spans
                    .follow(event)
                    .into_iter()
                    .for_each(|open| self.close(open, event.time_ns, has_ended, recorder));
            }
        }
    }

    /// Ends what is still open, and says what the journal could not hold.
    pub fn finish(&mut self, end_ns: i64, recorder: &mut Recorder) {
        self.spans.take_open().into_iter().for_each(|open| self.close(open, end_ns, false, recorder));
        std::mem::take(&mut self.early_levels)
            .into_iter()
            .for_each(|(name, value)| self.level(name, value, 0, recorder));
        for (count, code, message, fix) in [
            (
                self.journal.dropped_entries,
                "agent_full",
                "The agent's 64 MB for names were full, so some generated code has none.",
                "Restart the program.",
            ),
            (
                self.journal.lost_events,
                "agent_overrun",
                "Tasks and counters came faster than they could be read, and some were lost.",
                "Announce fewer.",
            ),
        ] {
            if count > 0 {
                recorder.tally.note(Diagnostic::warning(code, message, fix).times(count));
            }
        }
    }
}
