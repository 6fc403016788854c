//! The loop of a live run: pump the engine, obey orders and timers, commit to the journal.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use fathom_schemas::daemon::{Control, Failure, Recording, Update};
use fathom_schemas::manifest::{Analysis, Diagnostic, Tally};
use fathom_schemas::measured::Usage;
use fathom_schemas::stored::{MAX_TRACED, MAX_WAITS, mark_kind};
use fathom_schemas::text::clip;
use fathom_schemas::units::count;
use rustc_hash::FxHashSet;

use super::levels::Levels;
use super::pauses::Pauser;
use super::recorder::Recorder;
use super::runtimes::Runtimes;
use super::steering::Order;
use super::traces::Traces;
use super::writer::Writer;
use crate::daemon::socket::Connection;
use crate::engine::{Engine, Reach, Subject};
use crate::sys;
use fathom_store::Log;

/// Short enough that, with the sync after it, a crash loses under a second.
const COMMIT_EVERY_NS: i64 = 400_000_000;
/// A new module is sent to be named this soon, so that its symbols are loaded before the run ends.
const NEW_MODULE_COMMIT_NS: i64 = 40_000_000;
/// An engine's events are older than this only when the recorder has fallen behind.
const ENGINE_DELAY_NS: i64 = 200_000_000;
const WATCH_EVERY_NS: i64 = 100_000_000;
/// About 40 MB of interned stacks and locations.
const MAX_SEGMENT_LOAD: usize = 1_000_000;
/// A flight recorder keeps its window in this many segments, and at most one more.
const SEGMENTS_IN_WINDOW: i64 = 4;
const MAX_LABEL_CHARS: usize = 200;

pub struct Ending {
    pub reason: &'static str,
    /// The order that ended the run, if one did.
    pub control: Option<Control>,
    /// Those who wait for the run to be published.
    pub callers: Vec<Connection>,
    pub tally: Tally,
}

pub struct Sampler<'a> {
    request: &'a Recording,
    subject: &'a Subject,
    engine: Box<dyn Engine>,
    recorder: Recorder,
    writer: &'a Writer,
    log: &'a Log,
    /// The cgroup's or system's processes at the last look.
    members: FxHashSet<u32>,
    levels: Levels,
    /// The commits that are kept: when each was made, and its allocations, accesses and GPU operations.
    traced: VecDeque<(i64, u64)>,
    traced_rows: u64,
    is_engine_paused: bool,
    resumes_at_ns: Option<i64>,
    committed_ns: i64,
    segment_began_ns: i64,
}

impl<'a> Sampler<'a> {
    pub fn new(
        request: &'a Recording,
        subject: &'a Subject,
        engine: Box<dyn Engine>,
        recorder: Recorder,
        writer: &'a Writer,
        log: &'a Log,
    ) -> Sampler<'a> {
        Sampler {
            request,
            subject,
            engine,
            recorder,
            writer,
            log,
            members: subject.pids.iter().copied().collect(),
            levels: Levels::new(subject.reach == Reach::System, request.analysis == Analysis::Gpu),
            traced: VecDeque::new(),
            traced_rows: 0,
            is_engine_paused: request.start_paused,
            resumes_at_ns: request.resume_after_ns,
            committed_ns: 0,
            segment_began_ns: 0,
        }
    }

    pub fn run(mut self, orders: &Receiver<Order>, updates: &dyn Fn(Update)) -> Ending {
        // Most of a system's processes never run, so those are met at their first sample.
        if matches!(self.subject.reach, Reach::Processes | Reach::Cgroup(_)) {
            self.subject.pids.iter().for_each(|&pid| self.recorder.meet(pid));
        }
        let mut watched_ns = 0;
        loop {
            self.levels.look_if_due(&self.subject.pids, &mut self.recorder);
            self.engine.pump(&mut self.recorder);
            let settled_ns = self.recorder.now_ns() - if self.is_engine_paused { 0 } else { ENGINE_DELAY_NS };
            self.recorder.advance(settled_ns);
            self.steer_engine();
            for order in orders.try_iter() {
                if let Some((reason, order)) = self.obey(order) {
                    return self.finish(reason, Some(order));
                }
            }
            let now_ns = self.recorder.now_ns();
            if self.resumes_at_ns.is_some_and(|at_ns| now_ns >= at_ns) {
                self.set_paused(false);
                self.commit(self.recorder.now_ns());
            }
            if self.request.duration_ns.is_some_and(|limit_ns| now_ns >= limit_ns) {
                return self.finish("the duration was over", None);
            }
            if now_ns - watched_ns >= WATCH_EVERY_NS {
                watched_ns = now_ns;
                if self.writer.has_failed() {
                    return self.finish("the journal failed", None);
                } else if self.is_full() {
                    return self.finish("it reached its limit on rows", None);
                } else if self.subject.has_ended() {
                    return self.finish("the target ended", None);
                }
            }
            let wait_ns = if self.recorder.has_new_module() { NEW_MODULE_COMMIT_NS } else { COMMIT_EVERY_NS };
            if now_ns - self.committed_ns >= wait_ns {
                self.commit(now_ns);
                self.add_newcomers();
                updates(Update::Progress {
                    elapsed_ns: now_ns,
                    samples: self.recorder.sample_count,
                    paused: self.recorder.pauses.by().is_some(),
                });
            }
        }
    }

    fn is_full(&mut self) -> bool {
        let kept_from_ns = self.recorder.tally.kept_from_ns;
        while let Some((_, rows)) = self.traced.pop_front_if(|(time_ns, _)| *time_ns < kept_from_ns) {
            self.traced_rows -= rows;
        }
        let (code, limit) =
            if self.recorder.watch.as_mut().is_some_and(|watch| watch.count_since(kept_from_ns) >= MAX_WAITS) {
                ("too_many_waits", format!("{} waits", count(MAX_WAITS as i64)))
            } else if self.traced_rows >= MAX_TRACED {
                (
                    "too_many_rows",
                    format!("{} sampled allocations, accesses and GPU operations", count(MAX_TRACED as i64)),
                )
            } else {
                return false;
            };
        let fix = "Record a part of the run, with --resume-after, --duration or a short --keep-last.";
        self.recorder.tally.note(Diagnostic::warning(code, format!("Recording stopped at the limit of {limit}."), fix));
        true
    }

    /// Hands the order back if it ends the run.
    fn obey(&mut self, order: Order) -> Option<(&'static str, Order)> {
        match &order.control {
            Control::Stop => return Some(("it was stopped", order)),
            Control::Discard => return Some(("the target did not start", order)),
            Control::TargetExited { code, usage } => {
                self.engine.launch_ended(usage.user_ns + usage.kernel_ns);
                self.recorder.tally.exit_code = Some(*code);
                return Some(("the target ended", order));
            }
            Control::Repeat { pid } => {
                if let Err(cause) = self.repeat(*pid) {
                    let message = format!("the next iteration could not be attached to: {cause}");
                    self.log.warn(&message);
                    if let Some(caller) = &order.caller {
                        let _ = caller.send(&Update::Failed(Failure::without_fix(message)));
                    }
                    return None;
                }
            }
            Control::Pause => self.set_paused(true),
            Control::Resume => self.set_paused(false),
            Control::Mark { label } => {
                let now_ns = self.recorder.now_ns();
                self.recorder.mark(mark_kind::MARK, clip(label, MAX_LABEL_CHARS).into_owned(), now_ns, now_ns);
            }
        }
        // Whoever reads the run after the answer sees what the order did.
        self.commit(self.recorder.now_ns());
        self.writer.when_written(move || order.caller.iter().for_each(|caller| _ = caller.send(&Update::Done)));
        None
    }

    fn repeat(&mut self, pid: u32) -> std::io::Result<()> {
        let counted_ns = self.engine.counted_cpu_ns();
        self.engine.add_held(pid)?;
        self.recorder.tally.counted_ns.extend(counted_ns);
        let now_ns = self.recorder.now_ns();
        self.recorder.tally.repeated_ns.push(now_ns);
        let label = format!("Iteration {}", self.recorder.tally.repeated_ns.len() + 1);
        self.recorder.mark(mark_kind::MARK, label, now_ns, now_ns);
        Ok(())
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.resumes_at_ns = None;
        if is_paused {
            self.recorder.pause(self.recorder.now_ns(), Pauser::User);
            self.steer_engine();
        } else {
            self.set_engine_paused(false);
            self.recorder.resume(self.recorder.now_ns());
        }
        self.log.debug(if is_paused { "paused" } else { "resumed" });
    }

    /// The engine rests during a pause, unless the target may end that at any moment. Its samples are then thrown away.
    fn steer_engine(&mut self) {
        let has_agents = self.recorder.runtimes.as_ref().is_some_and(|runtimes| runtimes.has_agents);
        self.set_engine_paused(match self.recorder.pauses.by() {
            Some(Pauser::User) => true,
            Some(Pauser::Start) => !has_agents,
            Some(Pauser::Target) | None => false,
        });
    }

    fn set_engine_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.is_engine_paused, is_paused) == is_paused {
            return;
        }
        self.engine.set_paused(is_paused);
        if !is_paused {
            self.recorder.tasks.resync(self.recorder.now_ns());
            self.subject.running_now().into_iter().for_each(|pid| self.recorder.meet(pid));
        }
    }

    /// Attaches to processes that have entered the cgroup or system without being forked by one that is sampled.
    fn add_newcomers(&mut self) {
        if self.engine.covers_newcomers() {
            return;
        }
        let members: FxHashSet<u32> = self.subject.members().into_iter().collect();
        for &pid in members.difference(&self.members) {
            if !self.recorder.tasks.knows(pid) && self.engine.add(pid).is_ok() {
                self.recorder.meet(pid);
            }
        }
        self.members = members;
    }

    fn update_tally(&mut self, now_ns: i64) {
        let Recorder { tally, pauses, .. } = &mut self.recorder;
        tally.elapsed_ns = now_ns;
        (tally.paused_ns, tally.is_paused) = (pauses.total_ns(now_ns), pauses.by().is_some());
        tally.kept_from_ns = self.request.keep_last_ns.map_or(0, |window_ns| (now_ns - window_ns).max(0));
        tally.collector_cpu_ns = sys::thread_cpu_ns();
        tally.usage = (!self.request.analysis.has_samples()).then(|| self.levels.usage());
    }

    fn commit(&mut self, now_ns: i64) {
        self.update_tally(now_ns);
        self.engine.account(&mut self.recorder.tally);
        let (commit, unnamed) = self.recorder.take_commit();
        let rows = (commit.allocations.len() + commit.accesses.len() + commit.gpu_ops.len()) as u64;
        self.traced.extend((rows > 0 && self.request.keep_last_ns.is_some()).then_some((now_ns, rows)));
        self.traced_rows += rows;
        self.writer.commit((commit, unnamed));
        self.writer.add_late_frames(self.recorder.interner.take_late_frames());
        self.committed_ns = now_ns;
        let is_due = |window_ns: i64| now_ns - self.segment_began_ns >= window_ns / SEGMENTS_IN_WINDOW;
        if self.recorder.load() >= MAX_SEGMENT_LOAD || self.request.keep_last_ns.is_some_and(is_due) {
            self.recorder.begin_segment();
            self.levels.begin_segment();
            self.writer.begin_segment();
            self.segment_began_ns = now_ns;
        }
    }

    fn finish(mut self, reason: &'static str, order: Option<Order>) -> Ending {
        // The time that an order waited for its turn is not the target's.
        let waited_ns = order
            .as_ref()
            .filter(|order| matches!(order.control, Control::TargetExited { .. }))
            .map_or(0, |order| sys::now_ns() - order.time_ns);
        let end_ns = self.recorder.now_ns() - waited_ns;
        self.levels.look(&[], end_ns, &mut self.recorder);
        self.update_tally(end_ns);
        if let (Some(Control::TargetExited { usage: exact, .. }), Tally { usage: Some(seen), paused_ns: 0, .. }) =
            (order.as_ref().map(|order| &order.control), &mut self.recorder.tally)
        {
            *seen = Usage { peak_bytes: seen.peak_bytes.max(exact.peak_bytes), ..**exact };
        }
        self.recorder.tally.was_outlived = self.recorder.tally.exit_code.is_none() && !self.subject.has_ended();

        let mut recorder = self.recorder;
        let mut counted = recorder.tally.clone();
        let totals = self.engine.finish(&mut recorder, &mut counted);
        (recorder.tally.counts, recorder.tally.census) = (counted.counts, counted.census);
        let end_ns = if self.request.analysis.has_samples() { end_ns.max(recorder.last_event_ns) } else { end_ns };
        recorder.advance(end_ns);
        recorder.tracing(Traces::finish);
        recorder.with_runtimes(end_ns, Runtimes::finish);
        recorder.watching(|watch, recorder| watch.end(|_| true, end_ns, recorder));
        recorder.resume(end_ns);
        recorder.count_loss(totals.loss);
        let tally = &mut recorder.tally;
        (tally.paused_ns, tally.is_paused, tally.stopped_python) =
            (recorder.pauses.total_ns(end_ns), false, totals.has_stopped_some);
        tally.elapsed_ns = end_ns;
        tally.collector_cpu_ns = sys::thread_cpu_ns() + totals.own_cpu_ns;
        totals.diagnostics.into_iter().for_each(|diagnostic| tally.note(diagnostic));
        // The kernel's count is of the whole run, so it says nothing about a flight recorder's window.
        let accounted_ns = recorder.sampled_cpu_ns + tally.lost_samples as i64 * self.request.interval_ns;
        tally.unsampled_ns = totals
            .counted_cpu_ns
            .filter(|_| tally.kept_from_ns == 0)
            .map(|counted_ns| (counted_ns - accounted_ns).max(0));
        tally.counted_ns.extend(totals.counted_cpu_ns.filter(|_| !tally.counted_ns.is_empty()));
        if tally.counted_ns.len() != tally.repeated_ns.len() + 1 || tally.kept_from_ns > 0 || tally.paused_ns > 0 {
            tally.counted_ns.clear();
        }
        self.writer.commit(recorder.take_commit());
        self.writer.add_late_frames(recorder.interner.take_late_frames());
        let (control, caller) = order.map(|order| (order.control, order.caller)).unzip();
        Ending { reason, control, callers: Vec::from_iter(caller.flatten()), tally: recorder.tally }
    }
}
