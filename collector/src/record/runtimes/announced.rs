//! Turns what a process tells its agent into rows: tasks, frames, marks, counters, thread names and pauses.

use fathom_agent_journal::{Event, Happening};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{Reading, TaskSpan, mark_kind};
use rustc_hash::FxHashMap;

use super::spans::{Name, Open, Spans};
use crate::jit::agent::{AgentJournal, Lineage};
use crate::procfs;
use crate::record::pauses::Pauser;
use crate::record::recorder::Recorder;
use crate::record::tasks::InnerIds;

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
        Agent { journal, pid, ids, spans: Spans::default(), early_levels: FxHashMap::default() }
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
                Name::Key(key) => (self.name(key), false),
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
            _ => self.spans.follow(event).into_iter().for_each(|open| self.end(open, event.time_ns, recorder)),
        }
    }

    /// Ends what is still open, and says what the journal could not hold.
    pub fn finish(&mut self, end_ns: i64, recorder: &mut Recorder) {
        self.spans.take_open().into_iter().for_each(|open| self.end(open, end_ns, recorder));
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
