//! Each thread's steps, and what a change makes of their lengths.

use crate::load::{Load, runnable_spans, separate_queueing};
use crate::locks::{BusyLock, busy_locks};
use crate::mixes::{Class, Mixes, OWN_SAMPLES};
use crate::order::{Order, ThreadOrder};
use crate::recording::{Recording, Span, Thread};
use crate::simulation::{self, Costs, LockCosts, Outcome, Program};
use crate::steps::{Step, Work};
use crate::{spins, wakers};

/// A long stretch of work is cut into pieces of this many samples, so that a lock's load is known over time.
const PIECE_SAMPLES: usize = 2 * OWN_SAMPLES;
/// A period of the run is this many sampling intervals long, unless that makes too many.
const PERIOD_INTERVALS: i64 = 16;
const MAX_PERIODS: i64 = 1 << 16;

/// What is different in a replay.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    /// By stack: what its CPU time is multiplied by.
    pub scales: &'a [f64],
    /// The objects of the locks that nobody waits for.
    pub removed_locks: &'a [u32],
    /// Whether a thread that was always the last to a hand-over must wait for the other when it is first.
    pub is_in_lockstep: bool,
}

pub struct Model {
    program: Program,
    mixes: Mixes,
    /// By period: the stacks that were sampled in it.
    periods: Vec<Vec<u32>>,
    locks: Vec<BusyLock>,
    /// By busy lock: how far its demand ran ahead of the time in the recording, which is the error of the samples.
    lock_slack: Vec<f64>,
    /// The recorded time over that of an unchanged replay. It is 1 unless other programs took CPU time.
    pub(crate) stretch: f64,
    stretch_in_lockstep: f64,
    /// The replay without a change.
    pub unchanged: Outcome,
    /// Whether a replay in lockstep can differ from another.
    pub may_be_in_lockstep: bool,
    /// The time of busy waits that were too short to be placed well.
    pub unplaced_spin_ns: i64,
    /// The most work in a loop that may or may not keep deadlines.
    pub maybe_paced_ns: i64,
    /// The time for which threads were ready while other programs had their CPUs.
    pub taken_ns: i64,
}

/// Turns threads into steps.
struct Assembler {
    load: Load,
    mixes: Mixes,
    span: Span,
    period_ns: i64,
}

impl Assembler {
    fn period_at(&self, time: i64) -> usize {
        ((time.clamp(self.span.start, self.span.end) - self.span.start) / self.period_ns) as usize
    }

    /// `after` and `before` stand for what comes before and after the work.
    fn add_work(&mut self, steps: &mut Vec<Step>, thread: &Thread, span: Span, [after, before]: [u64; 2]) {
        let mut samples = thread.samples_in(span);
        let mut start = span.start;
        while start < span.end {
            let is_last = samples.len() < PIECE_SAMPLES + OWN_SAMPLES;
            let (own, rest) = samples.split_at(if is_last { samples.len() } else { PIECE_SAMPLES });
            let end = rest.first().map_or(span.end, |next| (own[own.len() - 1].time + next.time) / 2);
            let (demand, lent) = self.load.measure(thread, Span { start, end });
            let length = ((demand - lent) as u64).max(1).ilog2() / 2;
            let mix = self.mixes.add(Class { after, before, length }, own);
            let period = self.period_at((start + end) / 2) as u32;
            steps.push(Step::Work(Work { demand, lent: lent as f32, mix, period }));
            samples = rest;
            start = end;
        }
    }

    fn steps_of(&mut self, thread: &Thread, order: ThreadOrder) -> Vec<Step> {
        // What a stretch of work lies between: the end of a life, a point, or else a wait on an object.
        const LIFE: u64 = u64::MAX;
        const POINT: u64 = u64::MAX - 1;
        self.mixes.begin_thread(&thread.samples);
        let mut steps = Vec::with_capacity(2 * (order.waits.len() + order.points.len() + 1));
        steps.push(order.start);
        let mut points = order.points.into_iter().peekable();
        let mut waits = thread.waits.iter().zip(order.waits);
        let mut after = LIFE;
        for Span { mut start, end } in runnable_spans(thread) {
            while let Some((time, step)) = points.next_if(|&(time, _)| time <= end) {
                if start < time {
                    self.add_work(&mut steps, thread, Span { start, end: time }, [after, POINT]);
                    (start, after) = (time, POINT);
                }
                steps.push(step);
            }
            let wait = waits.next();
            let before = wait.map_or(LIFE, |(wait, _)| wait.object.into());
            self.add_work(&mut steps, thread, Span { start, end }, [after, before]);
            steps.extend(wait.map(|(_, step)| step));
            after = before;
        }
        steps
    }
}

impl Model {
    /// None if the recorded wake-ups contradict each other.
    pub fn new(mut recording: Recording) -> Option<Model> {
        separate_queueing(&mut recording);
        let unplaced_spin_ns = spins::add_busy_waits(&mut recording);
        wakers::add_exits(&mut recording);
        wakers::recognize_hand_made(&mut recording);
        wakers::merge_retries(&mut recording, wakers::AFTER_TIMEOUT_NS, |wait| wait.waker.is_none());
        let locks = busy_locks(&recording);
        // A thread that is woken for a lock may find it taken again. That says who holds it, and is no hand-over.
        wakers::merge_retries(&mut recording, wakers::AT_ONCE_NS, |_| true);

        let Recording { span, cpus, interval_ns, ref threads, .. } = recording;
        let order = Order::of(&recording);
        let period_ns = (PERIOD_INTERVALS * interval_ns).max(span.length() / MAX_PERIODS).max(1);
        let mut assembler = Assembler { load: Load::of(&recording), mixes: Mixes::default(), span, period_ns };
        let mut periods = vec![Vec::new(); assembler.period_at(span.end) + 1];
        let mut program = Program { threads: Vec::new(), marks: order.marks, cpus, tail_ns: span.length() };
        for (thread, order) in threads.iter().zip(order.threads) {
            for sample in thread.samples.iter().filter(|sample| sample.spin.is_none()) {
                periods[assembler.period_at(sample.time)].push(sample.stack);
            }
            if order.is_needed {
                program.tail_ns = program.tail_ns.min(span.end - thread.life.end);
            }
            let busy_locks = (0..locks.len()).filter(|&lock| locks[lock].pids.contains(&thread.pid)).collect();
            let is_needed = order.is_needed;
            program.threads.push(simulation::Thread {
                steps: assembler.steps_of(thread, order),
                is_needed,
                busy_locks,
            });
        }
        let mut steps = program.threads.iter().flat_map(|thread| &thread.steps);
        let mut model = Model {
            may_be_in_lockstep: steps.any(|step| matches!(step, Step::AwaitInLockstep(_))),
            program,
            mixes: assembler.mixes,
            periods,
            lock_slack: vec![f64::INFINITY; locks.len()],
            locks,
            stretch: 1.0,
            stretch_in_lockstep: 1.0,
            unchanged: Outcome::default(),
            unplaced_spin_ns,
            maybe_paced_ns: order.maybe_paced_ns,
            taken_ns: if recording.is_throttled { 0 } else { assembler.load.taken_ns as i64 },
        };
        let scales = vec![1.0; recording.stacks.len()];
        let no_change = Change { scales: &scales, removed_locks: &[], is_in_lockstep: false };
        let stretch_of = |outcome: &Outcome| span.length() as f64 / outcome.elapsed_ns.max(1) as f64;
        let unchanged = model.replay(no_change)?;
        model.lock_slack = unchanged.lock_backlogs.clone();
        model.stretch = stretch_of(&unchanged);
        model.stretch_in_lockstep = stretch_of(&model.replay(Change { is_in_lockstep: true, ..no_change })?);
        model.unchanged = unchanged.stretched(model.stretch);
        Some(model)
    }

    /// The number of steps, which a replay's cost and the model's size are in proportion to.
    pub fn steps(&self) -> usize {
        self.program.threads.iter().map(|thread| thread.steps.len()).sum()
    }

    /// Whether a wait for one of `objects` is replayed as one for a lock. No other can be removed.
    pub fn is_any_a_lock(&self, objects: &[u32]) -> bool {
        let mut steps = self.program.threads.iter().flat_map(|thread| &thread.steps);
        steps.any(|step| matches!(step, Step::Contend { lock, .. } if objects.contains(lock)))
    }

    /// None if the recorded wake-ups contradict each other.
    pub fn replay(&self, change: Change) -> Option<Outcome> {
        let scale = |stack: u32| change.scales[stack as usize];
        let mean_scale = |stacks: &[u32]| match stacks.len() {
            0 => 1.0,
            count => stacks.iter().map(|&stack| scale(stack)).sum::<f64>() / count as f64,
        };
        let lock_costs = |(lock, &slack): (&BusyLock, &f64)| {
            let is_removed = change.removed_locks.contains(&lock.object);
            let held = |stack: u32| if lock.is_held[stack as usize] && !is_removed { scale(stack) } else { 0.0 };
            LockCosts {
                object: lock.object,
                held: self.mixes.means(0.0, held),
                scale: mean_scale(&lock.samples),
                slack,
            }
        };
        let costs = Costs {
            mix_scales: self.mixes.means(1.0, scale),
            period_scales: self.periods.iter().map(|stacks| mean_scale(stacks)).collect(),
            locks: self.locks.iter().zip(&self.lock_slack).map(lock_costs).collect(),
            removed_locks: change.removed_locks,
            is_in_lockstep: change.is_in_lockstep,
        };
        let stretch = if change.is_in_lockstep { self.stretch_in_lockstep } else { self.stretch };
        Some(simulation::run(&self.program, &costs)?.stretched(stretch))
    }
}
