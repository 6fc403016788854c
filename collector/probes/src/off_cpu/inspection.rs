//! Gets the stack of a wait by inspecting its thread while it sleeps. The thread is not stopped or woken.

use fathom_core::{Context, RunNs, Sample, StackResolver, Task, UserStack};
use fathom_linux::proc;
use fathom_schemas::manifest::WaitSource;
use fathom_schemas::stored::StackState;
use fathom_unwind::{Processor, Registers};

use super::budget::InspectionBudget;
use super::objects::WaitObjects;
use super::system_calls::{SleepingThread, Unreadable};
use super::thread_waits::{Inspection, WaitSite};
use super::threads::{MAX_FAILED_INSPECTIONS, Thread, Threads};

/// The most inspections in one call. Each costs some tens of microseconds, in which the ptrace engine serves no thread.
const INSPECTIONS_AT_ONCE: usize = 8;
/// A wait that has lasted this long is inspected whatever the others have cost.
const LONG_WAIT_NS: i64 = 10_000_000;
/// After an inspection, events should come promptly for this long, as the next wait may be short.
const LOW_LATENCY_NS: i64 = 200_000_000;
/// An inspection that took longer was preempted, or opened a binary. No more than this is charged for it.
const MAX_COST_NS: i64 = 200_000;

pub struct Inspector {
    /// What the engine reports about waits.
    source: WaitSource,
    budget: InspectionBudget,
    last_inspection: Option<RunNs>,
}

impl Inspector {
    pub fn new(source: WaitSource) -> Inspector {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Inspector { source, budget: InspectionBudget::new(cpus), last_inspection: None }
    }

    pub fn observe_load(&mut self, context: &Context) {
        self.budget.observe(context.now(), context.sampled_cpu_ns());
    }

    /// Whether inspections are likely and affordable. Where the kernel copies the stacks of waits, few need one.
    pub fn needs_low_latency(&self, now: RunNs) -> bool {
        let has_inspected_lately = self.last_inspection.is_some_and(|last| now < last + LOW_LATENCY_NS);
        (self.source == WaitSource::Switches || has_inspected_lately) && self.budget.has_room(now - LOW_LATENCY_NS)
    }

    /// Inspects a few of the queued threads.
    pub fn inspect_some(
        &mut self,
        threads: &mut Threads,
        objects: &mut WaitObjects,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) {
        let mut inspected = 0;
        for _ in 0..threads.queue_length() {
            if inspected == INSPECTIONS_AT_ONCE {
                break;
            }
            let Some(thread) = threads.dequeue() else { continue };
            let began = context.now();
            if thread.waits.needs_inspection() && !self.should_postpone(thread, began, context) {
                inspected += 1;
                let outcome = self.inspect(thread.task, objects, context, stacks);
                let ended = context.now();
                self.budget.spend((ended - began).min(MAX_COST_NS), ended);
                self.last_inspection = Some(ended);
                take_outcome(thread, outcome, context);
            }
            let tid = thread.task.tid;
            threads.queue_for_inspection(tid);
        }
    }

    /// Whether to leave the thread for later. A wait that is still short may end before it is worth an inspection.
    fn should_postpone(&self, thread: &Thread, now: RunNs, context: &Context) -> bool {
        let Some(wait) = thread.waits.open_until(now) else { return false };
        if now - wait.start >= LONG_WAIT_NS {
            return false;
        }
        // Where the kernel copies stacks, a short wait lacks one only because the engine spares the target.
        let kernel_copies_stacks = matches!(self.source, WaitSource::Stacks | WaitSource::Wakers)
            && !context.tasks.traits(thread.task.pid).needs_stops;
        let was_left_out_on_purpose =
            kernel_copies_stacks && matches!(wait.site, WaitSite::Unseen | WaitSite::StackCut(_));
        was_left_out_on_purpose || !self.budget.has_room(now)
    }

    /// Reads a sleeping thread's system call and stack. Ok(None) if it turns out to be running.
    fn inspect(
        &self,
        task: Task,
        objects: &mut WaitObjects,
        context: &mut Context,
        stacks: &mut StackResolver,
    ) -> Result<Option<Inspection>, Unreadable> {
        let began = context.now();
        let Some(sleeping) = SleepingThread::read(task)? else { return Ok(None) };
        let registers = Registers::at(Processor::HOST, sleeping.pc, sleeping.sp);
        let has_switches = self.source != WaitSource::Counters;
        let sample = Sample::stack_only(task, registers, UserStack::Asleep { reports_mappings: has_switches });
        let Some(stack) = stacks.resolve(&sample, began, context) else { return Ok(None) };
        let cause = objects.cause(sleeping.blocked_on, &sample, stack.id, context, stacks);

        // Switches will show whether it ran meanwhile. Counters are too coarse for that, so it is read again.
        if !has_switches && SleepingThread::read(task)? != Some(sleeping) {
            return Ok(None);
        }
        let ended = if has_switches { context.now() } else { began };
        let site = context.interner.site(stack.id, cause);
        Ok(Some(Inspection { began, ended, site, is_cut: stack.state == StackState::Cut }))
    }
}

fn take_outcome(thread: &mut Thread, outcome: Result<Option<Inspection>, Unreadable>, context: &mut Context) {
    match outcome {
        Ok(inspection) => {
            thread.failed_inspections = 0;
            if let Some(inspection) = inspection {
                thread.waits.inspected(inspection);
            }
        }
        Err(Unreadable) => {
            thread.failed_inspections += 1;
            if thread.failed_inspections == MAX_FAILED_INSPECTIONS && proc::is_alive(thread.task) {
                context.warn(
                    "sleepers_unreadable",
                    "Some sleeping threads could not be looked at, so their waits may lack a stack.",
                    "Run `sudo sysctl kernel.yama.ptrace_scope=0`, or run Fathom with sudo.",
                );
            }
        }
    }
}
