//! Samples the coroutines that are suspended, such as goroutines and asyncio tasks. The runtimes find and read them,
//! and the target is never stopped for that.
//!
//! A *round* looks at every process once, and stands for the time since the round before. `pace` bounds what rounds
//! cost, `population` picks the coroutines to read, and `rows` adds the rounds up.

mod pace;
mod population;
mod random;
mod rows;

use fathom_core::{Context, Coroutine, CoroutineState, Pid, Probe, RunNs, StackResolver, Task};
use fathom_linux::clock;
use fathom_schemas::manifest::Analysis;
use rustc_hash::FxHashMap;

use crate::registration::{Registration, Setup};
use pace::Pace;
use population::Population;
use random::Random;
use rows::Rows;

pub const PROBE: Registration = Registration::new(start);

/// The coroutines that one round reads, shared among the processes.
const READS_IN_ROUND: usize = 128;
const MIN_READS_IN_PROCESS: usize = 16;

fn start(setup: &mut Setup) -> Option<Box<dyn Probe>> {
    if setup.analysis != Analysis::Threading || setup.sampling.waits.is_none() {
        return None;
    }
    setup.sampling.has_awaits = true;
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    Some(Box::new(Awaits { pace: Pace::new(cpus), ..Awaits::default() }))
}

#[derive(Default)]
struct Awaits {
    /// The processes that had coroutines in the last round.
    populations: FxHashMap<Pid, Population<Coroutine>>,
    last_round: RunNs,
    pace: Pace,
    rows: Rows,
    random: Random,
}

impl Probe for Awaits {
    fn executing(&mut self, pid: Pid, _: RunNs, _: &mut Context) {
        self.populations.remove(&pid);
    }

    fn tick(&mut self, context: &mut Context, stacks: &mut StackResolver) {
        let now = context.now();
        if self.pace.is_due(now) && context.paused_by().is_none() {
            self.pace.observe_load(now, context.sampled_cpu_ns());
            let cpu_before_ns = clock::thread_cpu_ns();
            self.round(now, context, stacks);
            self.pace.schedule(now, clock::thread_cpu_ns() - cpu_before_ns, self.random.fraction());
        }
    }

    fn resumed(&mut self, time: RunNs, context: &mut Context) {
        self.rows.flush(&mut context.commit.awaits);
        self.last_round = self.last_round.max(time);
    }

    fn before_commit(&mut self, context: &mut Context) {
        self.rows.end_commit(&mut context.commit.awaits);
    }

    fn begin_segment(&mut self) {
        for population in self.populations.values_mut() {
            population.forget_suspensions();
        }
    }

    fn finish(&mut self, time: RunNs, context: &mut Context, stacks: &mut StackResolver) {
        if context.paused_by().is_none() {
            self.round(time, context, stacks);
        }
    }
}

impl Awaits {
    fn round(&mut self, now: RunNs, context: &mut Context, stacks: &mut StackResolver) {
        let span = self.last_round..now;
        if span.is_empty() {
            return;
        }
        self.last_round = now;
        self.rows.begin_round(span.clone());
        let quota = (READS_IN_ROUND / self.populations.len().max(1)).max(MIN_READS_IN_PROCESS);
        let mut earlier = std::mem::take(&mut self.populations);
        for task in one_thread_of_each_process(context) {
            let coroutines = stacks.list_coroutines(task, context);
            if !coroutines.is_empty() {
                let mut population = earlier.remove(&task.pid).unwrap_or_default();
                self.sample(task, &coroutines, quota, &mut population, context, stacks);
                self.populations.insert(task.pid, population);
            }
        }
        if !self.populations.is_empty() {
            context.tally.await_reads.rounds += 1;
            context.tally.await_reads.covered_ns += span.end - span.start;
        }
        if self.rows.is_due() {
            self.rows.flush(&mut context.commit.awaits);
        }
    }

    fn sample(
        &mut self,
        task: Task,
        coroutines: &[Coroutine],
        quota: usize,
        population: &mut Population<Coroutine>,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) {
        let now = self.last_round;
        let thread = context.tasks.thread(task);
        for ended in population.update(coroutines, now) {
            self.rows.add_end(thread, ended);
        }
        if coroutines.len() > quota {
            population.survey(coroutines, now, |some| stacks.fingerprint_coroutines(task, some));
        }
        context.tally.await_reads.listed += coroutines.len() as u64;
        for pick in population.pick(coroutines, quota, now, &mut self.random) {
            let state = stacks.read_coroutine(task, pick.coroutine, context);
            context.tally.await_reads.picked += 1;
            match &state {
                CoroutineState::Suspended(suspension) => self.rows.add(thread, suspension, pick.weight),
                CoroutineState::Unreadable => context.tally.await_reads.failed += 1,
                CoroutineState::Running | CoroutineState::Dormant => {}
            }
            if let Some(ended) = population.observe(pick, state, now) {
                self.rows.add_end(thread, ended);
            }
        }
    }
}

/// The main thread of each running process, or another where that has exited.
fn one_thread_of_each_process(context: &Context) -> Vec<Task> {
    let is_running = |task| context.tasks.find_thread(task).is_some_and(|thread| thread.end_ns.is_none());
    let any_thread =
        |pid| context.tasks.live_threads().into_iter().filter(|task| task.pid == pid).min_by_key(|task| task.tid);
    let pick = |pid| Some(Task::main_thread_of(pid)).filter(|&main| is_running(main)).or_else(|| any_thread(pid));
    context.tasks.running_pids().filter_map(pick).collect()
}
