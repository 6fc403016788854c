//! Records each thread's waits, with where they happened and on what.

mod allowance;
mod calls;
mod descriptors;
mod life;
mod objects;

use std::collections::VecDeque;

use fathom_schemas::manifest::{Diagnostic, Sight};
use fathom_schemas::stored::Wait;
use fathom_schemas::waits::Call;
use rustc_hash::FxHashMap;

use super::interner::Cause;
use super::recorder::Recorder;
use crate::arch::{self, Registers};
use crate::capacity::Limits;
use crate::engine::{Extra, Sample, Task, Turn, UserStack};
use crate::procfs::Stat;
use allowance::Allowance;
use calls::{Blocked, Sleeper};
use life::{Life, Look, Place, Spell};
use objects::Objects;

/// Each costs some tens of microseconds, in which the ptrace engine serves no thread.
const LOOKS_AT_ONCE: usize = 8;
/// A wait that has lasted this long gets its look whatever the others have cost.
const LONG_WAIT_NS: i64 = 10_000_000;
/// After a look, events are wanted promptly for this long, as the next wait may be short.
const HURRY_NS: i64 = 200_000_000;
/// A look that took longer was preempted, or opened a binary.
const MAX_LOOK_NS: i64 = 200_000;
/// Of each thread, in a row, before Fathom takes it that it may not look.
const MAX_REFUSED_LOOKS: u8 = 3;

struct Watched {
    task: Task,
    /// Its row in the table of threads.
    row: u32,
    life: Life,
    samples: u64,
    is_queued: bool,
    refused_looks: u8,
}

pub struct Watch {
    sight: Sight,
    threads: FxHashMap<u32, Watched>,
    /// The tids that may want a look, the longest waiting first.
    unseen: VecDeque<u32>,
    allowance: Allowance,
    looked_ns: i64,
    objects: Objects,
    limits: Limits,
    paused_ns: Option<i64>,
    /// An engine starts again a moment before the pause ends, and may tell of that moment later.
    resumed_ns: i64,
    /// The time of each commit in the kept window, with its number of waits.
    counts: VecDeque<(i64, usize)>,
    count: usize,
}

fn row_of(spell: Spell, thread: u32, end_ns: i64, recorder: &mut Recorder) -> Option<Wait> {
    let duration_ns = Some(end_ns - spell.start_ns).filter(|&ns| ns > 0)?;
    let mut without_cause = |stack: Option<u32>, call| {
        let stack = stack.unwrap_or_else(|| recorder.no_stack());
        recorder.interner.site(stack, Cause { call, ..Cause::default() })
    };
    let site = match spell.place {
        Place::Site(site) | Place::Vague(site) => site,
        Place::Preempted(stack) => without_cause(stack, Call::Preempted),
        Place::Unseen => without_cause(None, Call::Unseen),
    };
    let ready_ns = spell.woken.map(|(woken_ns, _)| (end_ns - woken_ns).clamp(0, duration_ns));
    let waker_tid = spell.woken.and_then(|(_, waker_tid)| waker_tid);
    Some(Wait { start_ns: spell.start_ns, duration_ns, thread, site, count: spell.count, ready_ns, waker_tid })
}

impl Watched {
    fn new(task: Task, life: Life, recorder: &mut Recorder) -> Watched {
        Watched { task, row: recorder.tasks.thread(task), life, samples: 0, is_queued: false, refused_looks: 0 }
    }

    fn record(&self, spell: Option<Spell>, end_ns: i64, recorder: &mut Recorder) {
        let row = spell.and_then(|spell| row_of(spell, self.row, end_ns, recorder));
        recorder.commit.waits.extend(row);
    }

    fn queue_if_unseen(&mut self, unseen: &mut VecDeque<u32>) {
        if !self.is_queued && self.refused_looks < MAX_REFUSED_LOOKS && self.life.wants_look() {
            self.is_queued = true;
            unseen.push_back(self.task.tid);
        }
    }
}

impl Watch {
    pub fn new(sight: Sight) -> Watch {
        Watch {
            sight,
            threads: FxHashMap::default(),
            unseen: VecDeque::new(),
            allowance: Allowance::new(std::thread::available_parallelism().map_or(1, usize::from)),
            looked_ns: i64::MIN,
            objects: Objects::default(),
            limits: Limits::default(),
            paused_ns: None,
            resumed_ns: 0,
            counts: VecDeque::new(),
            count: 0,
        }
    }

    /// Takes on threads that were there before their events. No switch will tell of those that are asleep.
    pub fn meet(&mut self, tasks: &[Task], since_ns: i64, recorder: &mut Recorder) {
        tasks.first().inspect(|task| self.limits.observe(task.tid, 0));
        for &task in tasks.iter().filter(|_| self.paused_ns.is_none()) {
            let is_asleep =
                self.sight != Sight::Counters && Stat::of(task.pid, task.tid).is_some_and(|stat| stat.state != 'R');
            let life = if is_asleep { Life::asleep_since(since_ns) } else { Life::default() };
            let watched = self.threads.entry(task.tid).or_insert_with(|| Watched::new(task, life, recorder));
            watched.queue_if_unseen(&mut self.unseen);
        }
    }

    pub fn born(&mut self, child: Task, parent: Task, time_ns: i64, recorder: &mut Recorder) {
        let life = if self.sight == Sight::Counters { Life::default() } else { Life::born(time_ns, parent.tid) };
        self.threads.entry(child.tid).or_insert_with(|| Watched::new(child, life, recorder));
    }

    /// None for a thread that has ended, whose last switch comes after its exit.
    fn watched(&mut self, task: Task, recorder: &mut Recorder) -> Option<&mut Watched> {
        if !self.threads.contains_key(&task.tid) {
            let is_gone = task.tid == u32::MAX || recorder.tasks.find(task).is_some_and(|row| row.end_ns.is_some());
            (!is_gone).then_some(())?;
            self.limits.observe(task.tid, 0);
        }
        Some(self.threads.entry(task.tid).or_insert_with(|| Watched::new(task, Life::default(), recorder)))
    }

    pub fn sampled(&mut self, task: Task, stack: u32, recorder: &mut Recorder) {
        let Some(watched) = self.watched(task, recorder) else { return };
        watched.life.sampled(stack);
        watched.samples += 1;
        let samples = watched.samples;
        self.limits.observe(task.tid, samples);
    }

    pub fn switch(&mut self, task: Task, turn: Turn, time_ns: i64, recorder: &mut Recorder) {
        let time_ns = self.clipped(time_ns);
        self.watched(task, recorder);
        let Some(watched) = self.threads.get_mut(&task.tid) else { return };
        let ended = watched.life.switch(turn, time_ns);
        watched.record(ended, time_ns, recorder);
        watched.queue_if_unseen(&mut self.unseen);
    }

    pub fn wake(&mut self, tid: u32, waker_tid: Option<u32>, time_ns: i64) {
        self.threads.get_mut(&tid).into_iter().for_each(|watched| watched.life.wake(time_ns, waker_tid));
    }

    pub fn held(&mut self, tid: u32, time_ns: i64) {
        self.threads.get_mut(&tid).into_iter().for_each(|watched| watched.life.held(time_ns));
    }

    pub fn leaving(&mut self, sample: &Sample, time_ns: i64, recorder: &mut Recorder) -> Option<()> {
        self.watched(sample.task, recorder)?;
        // The copy of a stack has no Python frames. A look has them.
        recorder.runtimes.as_ref().filter(|runtimes| !runtimes.is_python(sample.task.pid))?;
        let (registers, (stack, ..)) = (sample.registers?, recorder.stack_of(sample, time_ns)?);
        let blocked = arch::syscall_arguments(&registers).map_or(Blocked::Other(Call::Unknown), |arguments| {
            let code =
                recorder.tasks.process(sample.task).space.code_before(registers.pc(), arch::SYSCALL_PRELUDE_BYTES);
            calls::interpret(code.and_then(|code| arch::syscall_number(&code)), arguments)
        });
        let cause = self.objects.cause(blocked, sample, stack, recorder);
        let place = if cause.call == Call::Unknown { Place::Vague } else { Place::Site };
        self.threads.get_mut(&sample.task.tid)?.life.leaving(stack, place(recorder.interner.site(stack, cause)));
        Some(())
    }

    /// Reads the stacks of some of the sleeping threads whose wait has none yet.
    pub fn look_at_sleepers(&mut self, recorder: &mut Recorder) {
        let mut looks = 0;
        self.allowance.observe(recorder.now_ns(), recorder.sampled_cpu_ns);
        for _ in 0..self.unseen.len() {
            let Some(tid) = self.unseen.pop_front_if(|_| looks < LOOKS_AT_ONCE && self.paused_ns.is_none()) else {
                return;
            };
            let Some(watched) = self.threads.get_mut(&tid) else { continue };
            watched.is_queued = false;
            let now_ns = recorder.now_ns();
            // Where the kernel copies stacks, a short wait lacks one only to spare the target.
            let is_python = || recorder.runtimes.as_ref().is_some_and(|runtimes| runtimes.is_python(watched.task.pid));
            let is_thinned = matches!(self.sight, Sight::Stacks | Sight::Wakers) && !is_python();
            let is_fresh = |open: Spell| {
                now_ns - open.start_ns < LONG_WAIT_NS
                    && ((is_thinned && open.place == Place::Unseen) || !self.allowance.has_room(now_ns))
            };
            if watched.life.open_until(now_ns).is_some_and(is_fresh) {
                watched.queue_if_unseen(&mut self.unseen);
            } else if watched.life.wants_look() {
                looks += 1;
                let task = watched.task;
                let outcome = self.look(task, recorder);
                self.looked_ns = recorder.now_ns();
                self.allowance.spend((self.looked_ns - now_ns).min(MAX_LOOK_NS), self.looked_ns);
                let Some(watched) = self.threads.get_mut(&tid) else { continue };
                watched.refused_looks = if outcome.is_err() { watched.refused_looks + 1 } else { 0 };
                outcome.into_iter().flatten().for_each(|look| watched.life.looked(look));
                watched.queue_if_unseen(&mut self.unseen);
                if watched.refused_looks == MAX_REFUSED_LOOKS && Stat::is_alive(task.pid, tid) {
                    let message = "Some sleeping threads could not be looked at, so their waits may lack a stack.";
                    let fix = "Run `sudo sysctl kernel.yama.ptrace_scope=0`, or run Fathom with sudo.";
                    recorder.tally.note(Diagnostic::warning("sleepers_unreadable", message, fix));
                }
            }
        }
    }

    /// Where the kernel copies the stacks of waits, few need a look.
    pub fn is_in_a_hurry(&self, now_ns: i64) -> bool {
        let needs_looks = self.sight == Sight::Switches || now_ns < self.looked_ns.saturating_add(HURRY_NS);
        needs_looks && self.allowance.has_room(now_ns - HURRY_NS)
    }

    fn look(&mut self, task: Task, recorder: &mut Recorder) -> Result<Option<Look>, ()> {
        let from_ns = recorder.now_ns();
        let Some(sleeper) = Sleeper::of(task)? else { return Ok(None) };
        let mut registers = Registers::default();
        registers.set(arch::SP, Some(sleeper.sp));
        registers.set(arch::PC, Some(sleeper.pc));
        let stack = UserStack::Asleep { sees_mappings: self.sight != Sight::Counters };
        let sample = Sample {
            task,
            cpu: 0,
            event: 0,
            weight: 0,
            kernel: Vec::new(),
            registers: Some(registers),
            stack,
            extra: Extra::Nothing,
        };
        let Some((stack, ..)) = recorder.stack_of(&sample, from_ns) else { return Ok(None) };
        let cause = self.objects.cause(sleeper.blocked, &sample, stack, recorder);
        // Switches will show whether it ran meanwhile. Counters are too coarse for that, so it is asked again.
        let to_ns = match self.sight {
            Sight::Counters if Sleeper::of(task)? != Some(sleeper) => return Ok(None),
            Sight::Counters => from_ns,
            _ => recorder.now_ns(),
        };
        Ok(Some(Look { from_ns, to_ns, site: recorder.interner.site(stack, cause) }))
    }

    fn clipped(&self, time_ns: i64) -> i64 {
        self.paused_ns.map_or(time_ns, |paused_ns| paused_ns.min(time_ns)).max(self.resumed_ns)
    }

    pub fn exit(&mut self, task: Task, time_ns: i64, recorder: &mut Recorder) {
        let end_ns = self.clipped(time_ns);
        if let Some(mut watched) = self.threads.remove(&task.tid) {
            let ended = watched.life.close(end_ns);
            watched.record(ended, end_ns, recorder);
        }
    }

    /// Ends the waits of the threads that pass, and forgets those threads.
    pub fn end(&mut self, has_ended: impl Fn(Task) -> bool, time_ns: i64, recorder: &mut Recorder) {
        let tasks: Vec<Task> =
            self.threads.values().map(|watched| watched.task).filter(|&task| has_ended(task)).collect();
        tasks.into_iter().for_each(|task| self.exit(task, time_ns, recorder));
    }

    /// Switches from just before may still be on their way, so the open waits are ended only at the resume.
    pub fn pause(&mut self, time_ns: i64) {
        self.paused_ns = Some(time_ns);
    }

    pub fn resume(&mut self, time_ns: i64, recorder: &mut Recorder) {
        self.end(|_| true, time_ns, recorder);
        (self.paused_ns, self.resumed_ns) = (None, time_ns);
        // Threads that were born during the pause are not known yet.
        let mut pids: Vec<u32> = recorder.tasks.live().into_iter().map(|task| task.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        for pid in pids {
            self.meet(&Recorder::threads_of(pid), time_ns, recorder);
        }
    }

    /// Adds what a reader needs if this commit is the last: the waits that are still open, and the capacity.
    pub fn prepare_commit(&mut self, recorder: &mut Recorder) {
        // Later switches may not have arrived yet.
        let end_ns = self.clipped(recorder.tally.elapsed_ns);
        let open = self.threads.values().filter_map(|watched| Some((watched.life.open_until(end_ns)?, watched.row)));
        recorder.commit.open_waits = open.filter_map(|(spell, row)| row_of(spell, row, end_ns, recorder)).collect();
        recorder.tally.capacity = self.limits.measure(recorder.tally.capacity);
        self.counts.push_back((end_ns, recorder.commit.waits.len()));
        self.count += recorder.commit.waits.len();
    }

    /// About how many waits have ended since then. The time must not go back from one call to the next.
    pub fn count_since(&mut self, from_ns: i64) -> usize {
        while let Some((_, count)) = self.counts.pop_front_if(|(time_ns, _)| *time_ns < from_ns) {
            self.count -= count;
        }
        self.count
    }

    pub fn forget_ids(&mut self) {
        self.objects = Objects::default();
        for watched in self.threads.values_mut() {
            watched.life.forget_ids();
            watched.queue_if_unseen(&mut self.unseen);
        }
    }
}
