//! Adds calls up into rows. Calls that are alike share a row for one *window* of time.

use std::rc::Rc;

use fathom_agent_trace::io::{Call, FileId, IoCall, Naming, SLOW_CALL_NS, size_class};
use fathom_core::{Context, EventId, Pid, ResolvedStack, RunNs, Task};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{IoOp, Sample, StackState};
use rustc_hash::FxHashMap;

use super::names::Names;
use super::site_stacks::{Caller, SiteStacks};
use super::totals::{Totals, kind_of};
use super::turns::{Request, Turn, Turns};

/// A window is this part of the run so far, within these bounds.
const WINDOWS_IN_RUN: i64 = 200;
const MIN_WINDOW_NS: i64 = 5_000_000;
const MAX_WINDOW_NS: i64 = 100_000_000;
/// How long calls wait for their site's first stack.
const MAX_STACK_WAIT_NS: i64 = 2_000_000_000;
/// Once a run has this many rows, a file with fewer than `MIN_CALLS_FOR_OWN_ROW` quick calls in a window counts for its
/// folder. A walk through millions of files would otherwise fill the run within seconds.
const MAX_ROWS_BY_FILE: usize = 500_000;
const MIN_CALLS_FOR_OWN_ROW: i64 = 32;

#[derive(Clone, Copy)]
pub struct IoEvents {
    pub time: EventId,
    pub calls: EventId,
    pub bytes: EventId,
}

/// What the calls of one row have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RowKey {
    task: Task,
    caller: Caller,
    call: Call,
    file: FileId,
    has_failed: bool,
    size_class: u32,
    /// The power of ten of the nanoseconds.
    latency_magnitude: u32,
    /// A slow call's end, which gives it a row of its own.
    slow_end: Option<RunNs>,
}

type NamedRows = FxHashMap<(RowKey, Option<Rc<str>>), Totals>;

fn merge_by_folder(rows: NamedRows) -> NamedRows {
    let mut calls = FxHashMap::<Option<Rc<str>>, i64>::default();
    for ((_, name), totals) in &rows {
        *calls.entry(name.clone()).or_default() += totals.count;
    }
    let mut merged = NamedRows::default();
    for ((key, mut name), totals) in rows {
        let is_minor = key.slow_end.is_none() && calls[&name] < MIN_CALLS_FOR_OWN_ROW;
        if let Some((folder, _)) =
            name.as_deref().filter(|name| is_minor && name.starts_with('/')).and_then(|path| path.rsplit_once('/'))
        {
            name = Some(format!("{folder}/*").into());
        }
        merged.entry((key, name)).and_modify(|sum| sum.add(&totals)).or_insert(totals);
    }
    merged
}

pub struct CallLog {
    pub names: Names,
    pub stacks: SiteStacks,
    pub events: IoEvents,
    rows_written: usize,
    turns: Turns<(RowKey, u32)>,
    /// Each has the site of its first call.
    open_rows: FxHashMap<RowKey, (Totals, u32)>,
    read_until: RunNs,
    window_end: RunNs,
}

impl CallLog {
    pub fn new(events: IoEvents) -> CallLog {
        CallLog {
            names: Names::default(),
            events,
            stacks: SiteStacks::default(),
            rows_written: 0,
            turns: Turns::default(),
            open_rows: FxHashMap::default(),
            read_until: RunNs::START,
            window_end: RunNs::START,
        }
    }

    pub fn add(&mut self, call: &IoCall, task: Task, end: RunNs, stack: Option<ResolvedStack>, context: &mut Context) {
        self.end_window_before(end, context);
        self.update_names(call, task.pid, end, context);
        let caller = self.stacks.caller_of(call, stack);
        if context.is_paused_at(end) {
            return;
        }
        let key = RowKey {
            task,
            caller,
            call: call.call,
            file: call.file,
            has_failed: call.result < 0,
            size_class: size_class(call.asked_bytes.into()),
            latency_magnitude: call.duration_ns.max(1).ilog10(),
            slow_end: (call.duration_ns >= SLOW_CALL_NS).then_some(end),
        };
        let mut totals = Totals::of_call(call, end, context.tasks.thread(task));
        if let Some(role) = self.names.get(call.file).and_then(|name| name.role) {
            let request = Request { row: (key, call.site), sent: totals.start };
            match self.turns.follow(task.pid, role, call, request) {
                Some(Turn::Replied) => totals.replies = totals.count,
                // It counts for the code that has asked. In an event loop, other code reads the answer.
                Some(Turn::Answered(Request { row: (key, site), sent })) => {
                    let trip = Totals::of_round_trip(sent, end, context.tasks.thread(key.task));
                    self.add_to_row(key, site, trip);
                }
                None => {}
            }
        }
        self.add_to_row(key, call.site, totals);
    }

    fn add_to_row(&mut self, key: RowKey, site: u32, totals: Totals) {
        self.open_rows.entry(key).and_modify(|(sum, _)| sum.add(&totals)).or_insert((totals, site));
    }

    fn update_names(&mut self, call: &IoCall, pid: Pid, end: RunNs, context: &Context) {
        let is_nameless = call.file != FileId::NONE && call.descriptor >= 0 && self.names.get(call.file).is_none();
        match (call.call == Call::Close, is_nameless) {
            (true, true) => self.names.give_up_on(call.file, call.descriptor),
            (true, false) => self.names.closed(call.file, end),
            (false, true) => self.names.look_up(call.file, pid, call.descriptor, context.now()),
            (false, false) => {}
        }
        if matches!(call.call, Call::Accept | Call::Accept4) {
            self.names.define(FileId::of(Naming::Accepted, call.file, &[]), Naming::Accepted, call.file, &[]);
        }
    }

    /// All calls up to `until` have been added.
    pub fn advance(&mut self, until: RunNs, context: &mut Context) {
        self.read_until = self.read_until.max(until);
        self.end_window_before(until, context);
    }

    fn end_window_before(&mut self, time: RunNs, context: &mut Context) {
        if time >= self.window_end {
            self.write_settled_rows(context);
            self.window_end = time + (time.0 / WINDOWS_IN_RUN).clamp(MIN_WINDOW_NS, MAX_WINDOW_NS);
        }
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.names.executing(pid);
        self.turns.forget_process(pid);
    }

    /// Drops every stack's id, as a new journal segment has others.
    pub fn forget_stacks(&mut self) {
        self.stacks = SiteStacks::default();
        for (key, site) in self.turns.rows_mut() {
            key.caller = Caller::Site(*site);
        }
        for (key, (totals, site)) in std::mem::take(&mut self.open_rows) {
            self.add_to_row(RowKey { caller: Caller::Site(site), ..key }, site, totals);
        }
    }

    /// Writes the open rows, but for those whose file's name or stack may still come.
    pub fn write_settled_rows(&mut self, context: &mut Context) {
        self.names.settle(self.read_until);
        self.write_rows(context, |log, key, totals| {
            let may_get_stack =
                matches!(key.caller, Caller::Site(_)) && log.read_until - totals.first_end < MAX_STACK_WAIT_NS;
            log.names.is_settled(key.file) && !may_get_stack
        });
    }

    pub fn write_all_rows(&mut self, context: &mut Context) {
        self.write_rows(context, |_, _, _| true);
    }

    fn write_rows(&mut self, context: &mut Context, is_due: impl Fn(&CallLog, &RowKey, &Totals) -> bool) {
        // Several ids may have one name.
        let mut due = NamedRows::default();
        for (mut key, (totals, site)) in std::mem::take(&mut self.open_rows) {
            if key.caller == Caller::Site(site) {
                key.caller = self.stacks.last(site, key.file);
            }
            if !is_due(self, &key, &totals) {
                self.add_to_row(key, site, totals);
                continue;
            }
            if key.caller == Caller::Site(site) {
                let none = || Caller::Stack { id: context.no_stack(), state: StackState::Cut as u8 };
                key.caller = self.stacks.rough(site).unwrap_or_else(none);
            }
            let name = self.names.get(key.file).map(|name| name.text.clone());
            key.file = if key.file.is_durable() { FileId::NONE.durable() } else { FileId::NONE };
            due.entry((key, name)).and_modify(|sum| sum.add(&totals)).or_insert(totals);
        }
        if self.rows_written >= MAX_ROWS_BY_FILE {
            due = merge_by_folder(due);
        }
        if (MAX_ROWS_BY_FILE.saturating_sub(due.len())..MAX_ROWS_BY_FILE).contains(&self.rows_written) {
            let message = "The run had so many rows that later files with a few quick calls count for their folder, as `FOLDER/*`.";
            context.tally.note(Diagnostic::info(
                "io_files_merged",
                message,
                "Record a part of the run to see each file.",
            ));
        }
        self.rows_written += due.len();
        let mut due = Vec::from_iter(due);
        due.sort_by_key(|(_, totals)| totals.end);
        for ((key, name), totals) in due {
            self.write_row(key, name.as_deref(), &totals, context);
        }
    }

    fn write_row(&self, key: RowKey, name: Option<&str>, totals: &Totals, context: &mut Context) {
        let Caller::Stack { id: stack, state } = key.caller else { return };
        let row = IoOp {
            stack: stack.0,
            kind: kind_of(key.call).name().to_owned(),
            call: key.call.name().to_owned(),
            file: name.map(str::to_owned),
            errors: if key.has_failed { totals.count } else { 0 },
            is_durable: key.file.is_durable() && key.call.writes(),
            ..totals.to_row()
        };
        let IoEvents { time, calls, bytes } = self.events;
        for (event, weight) in [(time, row.duration_ns), (calls, row.count), (bytes, row.bytes)] {
            if weight > 0 {
                let sample = Sample { time_ns: row.end_ns, thread: row.thread, stack: row.stack, ..Sample::default() };
                context.commit.samples.push(Sample { event: event.0, weight, state, ..sample });
            }
        }
        context.commit.io_ops.push(row);
    }
}
