//! Runs the threads' steps on CPUs that are shared evenly among those that have work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::load::even_share;
use crate::steps::{Mark, Step, Work};

pub struct Thread {
    pub steps: Vec<Step>,
    /// Whether the run is over only once it has ended.
    pub is_needed: bool,
    /// The indexes of the busy locks that it may hold.
    pub busy_locks: Vec<usize>,
}

pub struct Program {
    pub threads: Vec<Thread>,
    pub marks: usize,
    pub cpus: f64,
    /// From the end of the last needed thread to the end of the run.
    pub tail_ns: i64,
}

pub struct LockCosts {
    pub object: u32,
    /// By mix: for how long each nanosecond of its recorded work now holds the lock.
    pub held: Vec<f64>,
    /// What the time under the lock is multiplied by.
    pub scale: f64,
    /// How far the demand for the lock may run ahead of the time.
    pub slack: f64,
}

pub struct Costs<'a> {
    /// What the work of each mix is multiplied by, and that of all threads in each period.
    pub mix_scales: Vec<f64>,
    pub period_scales: Vec<f64>,
    pub locks: Vec<LockCosts>,
    pub removed_locks: &'a [u32],
    pub is_in_lockstep: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub elapsed_ns: i64,
    /// The work of all threads.
    pub work_ns: i64,
    /// The time in which no thread had work.
    pub idle_ns: i64,
    /// The object of the lock that could not keep up, and for how long it held threads back beyond their waits.
    pub saturated_lock: Option<(u32, i64)>,
    /// By busy lock: the most that its demand ran ahead of the time.
    pub(crate) lock_backlogs: Vec<f64>,
}

impl Outcome {
    pub(crate) fn stretched(self, factor: f64) -> Outcome {
        let [elapsed_ns, work_ns, idle_ns] =
            [self.elapsed_ns, self.work_ns, self.idle_ns].map(|ns| (ns as f64 * factor).round() as i64);
        Outcome { elapsed_ns, work_ns, idle_ns, ..self }
    }
}

/// Threads by a time, the earliest first. The bits of a float that is not negative sort as it does.
type Queue = BinaryHeap<Reverse<(u64, u32, u32)>>;

#[derive(Clone, Copy, Default)]
struct ThreadState {
    /// The index of its next step.
    next: usize,
    /// Counts its waits, so that the timer or mark of an earlier one is ignored.
    turn: u32,
    /// When its current step began.
    since: f64,
    /// How long after its mark its current wait ends.
    delay: f64,
}

#[derive(Clone, Copy)]
enum MarkState {
    Ahead,
    AwaitedBy { thread: u32, turn: u32 },
    PassedAt(f64),
}

#[derive(Clone, Copy, Default)]
struct LockState {
    /// When it has been held for all that was asked of it so far.
    free_at: f64,
    backlog: f64,
    held_back_ns: f64,
}

struct Simulation<'a> {
    program: &'a Program,
    costs: &'a Costs<'a>,
    now: f64,
    /// The CPU time of a thread that has had work from the start.
    served: f64,
    /// By the value of `served` at which their work is done.
    working: Queue,
    timers: Queue,
    threads: Vec<ThreadState>,
    marks: Vec<MarkState>,
    locks: Vec<LockState>,
    unfinished: usize,
    work_ns: f64,
    idle_ns: f64,
}

impl Simulation<'_> {
    fn set_timer(&mut self, thread: usize, time: f64) {
        self.timers.push(Reverse((time.to_bits(), thread as u32, self.threads[thread].turn)));
    }

    /// Waits until `delay` after the mark, or until the deadline if that is sooner. Returns whether that takes time.
    fn wait(&mut self, thread: usize, mark: Mark, delay: f64, deadline: f64) -> bool {
        let mut until = deadline;
        match &mut self.marks[mark.0 as usize] {
            MarkState::PassedAt(time) => until = until.min(*time + delay),
            state => *state = MarkState::AwaitedBy { thread: thread as u32, turn: self.threads[thread].turn },
        }
        self.threads[thread].delay = delay;
        if until > self.now && until.is_finite() {
            self.set_timer(thread, until);
        }
        until > self.now
    }

    fn pass(&mut self, mark: Mark) {
        let before = std::mem::replace(&mut self.marks[mark.0 as usize], MarkState::PassedAt(self.now));
        if let MarkState::AwaitedBy { thread, turn } = before
            && self.threads[thread as usize].turn == turn
        {
            self.set_timer(thread as usize, self.now + self.threads[thread as usize].delay);
        }
    }

    fn begin_work(&mut self, thread: usize, work: Work) {
        // What it lent shrinks with the work of those that took it.
        let lent = f64::from(work.lent);
        let own_scale = self.costs.mix_scales[work.mix as usize];
        let others_scale = self.costs.period_scales[work.period as usize];
        let demand = (work.demand * own_scale + lent * (others_scale - own_scale)).max(0.0);
        self.work_ns += demand;
        self.working.push(Reverse(((self.served + demand).to_bits(), thread as u32, 0)));
    }

    /// Returns whether the step takes time.
    fn begin(&mut self, thread: usize, step: Step) -> bool {
        let now = self.now;
        match step {
            Step::Work(work) => {
                self.begin_work(thread, work);
                true
            }
            Step::Pass(mark) => {
                self.pass(mark);
                false
            }
            Step::Await { mark, delay } => self.wait(thread, mark, delay, f64::INFINITY),
            Step::AwaitInLockstep(mark) => self.costs.is_in_lockstep && self.wait(thread, mark, 0.0, f64::INFINITY),
            Step::Contend { lock, .. } if self.costs.removed_locks.contains(&lock) => false,
            Step::Contend { lock, release, delay, limit } => {
                let scale = self.costs.locks.iter().find(|busy| busy.object == lock).map_or(1.0, |busy| busy.scale);
                self.wait(thread, release, delay.into(), now + limit * scale)
            }
            Step::Sleep { length, unless } => self.wait(thread, unless, 0.0, now + length),
            Step::Tick { since, period, unless } => {
                let MarkState::PassedAt(time) = self.marks[since.0 as usize] else { return false };
                self.wait(thread, unless, 0.0, time + period)
            }
        }
    }

    /// Takes the thread's steps up to one that takes time.
    fn resume(&mut self, thread: usize) {
        let Thread { steps, is_needed, .. } = &self.program.threads[thread];
        loop {
            let state = &mut self.threads[thread];
            state.turn += 1;
            let Some(&step) = steps.get(state.next) else { break };
            state.next += 1;
            state.since = self.now;
            if self.begin(thread, step) {
                return;
            }
        }
        self.unfinished -= usize::from(*is_needed);
    }

    /// Charges the work that has just ended to the locks that it held. The thread goes on once they have caught up.
    fn end_work(&mut self, thread: usize) {
        let Thread { steps, busy_locks, .. } = &self.program.threads[thread];
        let ThreadState { next, since, .. } = self.threads[thread];
        let mut until = self.now;
        for &index in busy_locks {
            let (Step::Work(work), costs) = (steps[next - 1], &self.costs.locks[index]) else { break };
            let held_ns = (work.demand - f64::from(work.lent)) * costs.held[work.mix as usize];
            if held_ns > 0.0 {
                let lock = &mut self.locks[index];
                lock.free_at = lock.free_at.max(since) + held_ns;
                lock.backlog = lock.backlog.max(lock.free_at - self.now);
                lock.held_back_ns += (lock.free_at - costs.slack - self.now).max(0.0);
                until = until.max(lock.free_at - costs.slack);
            }
        }
        if until > self.now { self.set_timer(thread, until) } else { self.resume(thread) }
    }

    /// Goes on to the next end of work or of a wait. None if there is neither.
    fn advance(&mut self) -> Option<()> {
        let first = |queue: &Queue| queue.peek().map_or(f64::INFINITY, |next| f64::from_bits(next.0.0));
        let share = even_share(self.program.cpus, self.working.len());
        let done_at = self.now + (first(&self.working) - self.served).max(0.0) / share;
        let timer_at = first(&self.timers);
        let time = done_at.min(timer_at);
        if self.working.is_empty() {
            self.idle_ns += time - self.now;
        }
        self.served += (time - self.now) * share;
        self.now = time;
        if done_at <= timer_at {
            let Reverse((_, thread, _)) = self.working.pop()?;
            self.end_work(thread as usize);
        } else {
            let Reverse((_, thread, turn)) = self.timers.pop()?;
            if self.threads[thread as usize].turn == turn {
                self.resume(thread as usize);
            }
        }
        Some(())
    }
}

/// None if the threads wait for each other for ever.
pub fn run(program: &Program, costs: &Costs) -> Option<Outcome> {
    let mut simulation = Simulation {
        program,
        costs,
        now: 0.0,
        served: 0.0,
        working: Queue::new(),
        timers: Queue::new(),
        threads: vec![ThreadState::default(); program.threads.len()],
        marks: vec![MarkState::Ahead; program.marks],
        locks: vec![LockState::default(); costs.locks.len()],
        unfinished: program.threads.iter().filter(|thread| thread.is_needed).count(),
        work_ns: 0.0,
        idle_ns: 0.0,
    };
    for thread in 0..program.threads.len() {
        simulation.resume(thread);
    }
    while simulation.unfinished > 0 {
        simulation.advance()?;
    }
    let Simulation { now, work_ns, idle_ns, locks, .. } = simulation;
    let held_back = costs.locks.iter().zip(&locks).map(|(costs, lock)| (costs.object, lock.held_back_ns as i64));
    Some(Outcome {
        elapsed_ns: now.round() as i64 + program.tail_ns,
        work_ns: work_ns as i64,
        idle_ns: idle_ns as i64 + program.tail_ns,
        saturated_lock: held_back.filter(|&(_, ns)| ns > 0).max_by_key(|&(_, ns)| ns),
        lock_backlogs: locks.iter().map(|lock| lock.backlog).collect(),
    })
}
