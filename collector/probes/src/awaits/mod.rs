//! Samples the coroutines that are suspended, such as goroutines and asyncio tasks. The runtimes find and read them,
//! and the target is never stopped for that.
//!
//! A *round* stands for the time since the round before. Its work is bounded, as the engine is not polled meanwhile:
//! of too many processes or coroutines it takes a sample, and scales that up. `pace` bounds what all rounds
//! cost, `population` picks the coroutines to read, and `rows` adds the rounds up.

mod pace;
mod population;
mod random;
mod rows;

use fathom_core::{Context, Coroutine, CoroutineState, ListLimit, Listing, Pid, Probe, RunNs, StackResolver, Task};
use fathom_linux::clock;
use fathom_schemas::manifest::Analysis;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::registration::{Registration, Setup};
use pace::Pace;
use population::{Pick, Population, spread_evenly};
use random::Random;
use rows::Rows;

pub const PROBE: Registration = Registration::new(start);

/// The processes that one round samples, and those that it searches for their first coroutines.
const SAMPLED_IN_ROUND: usize = 8;
const SEARCHED_IN_ROUND: usize = 64;
/// The coroutines that one round lists, takes a first fingerprint of, and reads. The sampled processes share each.
const LISTED_IN_ROUND: usize = 65_536;
const FINGERPRINTS_IN_ROUND: usize = 16_384;
const READS_IN_ROUND: usize = 128;
/// Each part of a long list is sampled this many times in a row, so that its waits are seen to end.
const LISTINGS_IN_TURN: usize = 16;
/// Listings also fail between a process's exit and the news of it, but not this many.
const FAILED_LISTINGS_AT_EXIT: u64 = 50;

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
    /// The processes that had coroutines when they were last listed.
    processes: FxHashMap<Pid, Process>,
    last_round: RunNs,
    pace: Pace,
    rows: Rows,
    random: Random,
}

#[derive(Default)]
struct Process {
    population: Population<Coroutine>,
    /// Which part of the list that is, and of how many.
    part: (usize, usize),
    listings: usize,
    /// Those in a row that are not yet in the tally.
    failed_listings: u64,
}

impl Process {
    /// Notes how a listing went. Returns the number of failed ones that are now known not to be due to an exit.
    fn note_listing(&mut self, has_failed: bool) -> u64 {
        self.listings += 1;
        self.failed_listings += u64::from(has_failed);
        let may_have_exited = has_failed && self.failed_listings < FAILED_LISTINGS_AT_EXIT;
        if may_have_exited { 0 } else { std::mem::take(&mut self.failed_listings) }
    }
}

impl Probe for Awaits {
    fn executing(&mut self, pid: Pid, _: RunNs, _: &mut Context) {
        self.processes.remove(&pid);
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
        for process in self.processes.values_mut() {
            process.population.forget_suspensions();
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
        let tasks = one_thread_of_each_process(context);
        self.find_processes(&tasks, context, stacks);
        let known = Vec::from_iter(tasks.into_iter().filter(|task| self.processes.contains_key(&task.pid)));
        let picks = spread_evenly(&known, SAMPLED_IN_ROUND, &mut self.random);
        for &pick in &picks {
            self.sample(pick, picks.len(), context, stacks);
        }
        if !self.processes.is_empty() {
            context.tally.await_reads.rounds += 1;
            context.tally.await_reads.covered_ns += span.end - span.start;
        }
        if self.rows.is_due() {
            self.rows.flush(&mut context.commit.awaits);
        }
    }

    /// Drops the processes that have ended, and adds those that now have coroutines.
    fn find_processes(&mut self, tasks: &[Task], context: &mut Context, stacks: &mut StackResolver) {
        let running = FxHashSet::from_iter(tasks.iter().map(|task| task.pid));
        self.processes.retain(|pid, _| running.contains(pid));
        let others = Vec::from_iter(tasks.iter().copied().filter(|task| !self.processes.contains_key(&task.pid)));
        for Pick { item: task, .. } in spread_evenly(&others, SEARCHED_IN_ROUND, &mut self.random) {
            let listing = stacks.list_coroutines(task, ListLimit { coroutines: 1, turn: 0 }, context);
            if listing.is_some_and(|listing| listing.parts > 1 || !listing.coroutines.is_empty()) {
                // The first turn is random, so that a short run favours no part.
                let listings = LISTINGS_IN_TURN * (self.random.fraction() * f64::from(u16::MAX)) as usize;
                self.processes.insert(task.pid, Process { listings, ..Process::default() });
            }
        }
    }

    /// Samples one of the `sharing` processes of this round.
    fn sample(&mut self, picked: Pick<Task>, sharing: usize, context: &mut Context, stacks: &mut StackResolver) {
        let task = picked.item;
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let quota = READS_IN_ROUND / sharing;
        let turn = process.listings / LISTINGS_IN_TURN;
        let listing = stacks.list_coroutines(task, ListLimit { coroutines: LISTED_IN_ROUND / sharing, turn }, context);
        let lost_reads = process.note_listing(listing.is_none()) * process.population.count().clamp(1, quota) as u64;
        context.tally.await_reads.listed += lost_reads;
        context.tally.await_reads.picked += lost_reads;
        context.tally.await_reads.failed += lost_reads;
        let Some(Listing { coroutines, parts }) = listing else { return };
        if coroutines.is_empty() && parts == 1 {
            self.processes.remove(&task.pid);
            return;
        }
        if process.part != (turn % parts, parts) {
            process.part = (turn % parts, parts);
            process.population = Population::default();
        }

        let population = &mut process.population;
        let scale = picked.weight * parts as f64;
        let now = self.last_round;
        let thread = context.tasks.thread(task);
        // An end is found whenever the process is next sampled, so ends are not scaled by its chance.
        for ended in population.update(&coroutines, now) {
            self.rows.add_end(thread, ended.suspension, ended.weight * parts as f64);
        }
        if coroutines.len() > quota {
            let most_new = FINGERPRINTS_IN_ROUND / sharing;
            population.survey(&coroutines, most_new, now, |some| stacks.fingerprint_coroutines(task, some));
        }
        context.tally.await_reads.listed += (coroutines.len() as f64 * scale) as u64;
        for pick in population.pick(&coroutines, quota, now, &mut self.random) {
            let state = stacks.read_coroutine(task, pick.item, context);
            context.tally.await_reads.picked += 1;
            match &state {
                CoroutineState::Suspended(suspension, _) => self.rows.add(thread, suspension, pick.weight * scale),
                CoroutineState::Unreadable => context.tally.await_reads.failed += 1,
                CoroutineState::Running | CoroutineState::Dormant => {}
            }
            if let Some(ended) = population.observe(pick, state, now) {
                self.rows.add_end(thread, ended.suspension, ended.weight * parts as f64);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_listings_count_unless_they_are_a_processs_last_few() {
        let mut process = Process::default();
        assert_eq!(
            [false, true, true, false, true].map(|has_failed| process.note_listing(has_failed)),
            [0, 0, 0, 2, 0]
        );
        let counted: u64 = (1..FAILED_LISTINGS_AT_EXIT).map(|_| process.note_listing(true)).sum();
        assert_eq!(counted, FAILED_LISTINGS_AT_EXIT);
    }
}
