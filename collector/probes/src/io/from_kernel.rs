//! Gives the calls that the kernel's tracepoints report to the log.
//!
//! Their records have a call's numbers, but not the path that it points to. So each descriptor is named from `/proc`.
//!
//! The kernel's stacks lack an interpreter's frames. The engine stops such a thread for its CPU samples, and a stop that
//! comes during a call lands where that returns. So that sample's stack is used for the calls from the same place.

use std::collections::VecDeque;
use std::io;

use fathom_agent_trace::io::{Call, FileId, IoCall, Naming, Subject, site_of};
use fathom_core::{
    Context, MonotonicNs, Pid, RecordedSample, ResolvedStack, Sample, StackResolver, Task, Tid, UserStack,
};
use fathom_linux::engine::{ResolvedTarget, TargetKind};
use fathom_linux::proc;
use fathom_linux::syscall_trace::{CallPlace, SyscallEvent, SyscallTrace, TracedSyscall};
use fathom_schemas::manifest::Diagnostic;
use rustc_hash::FxHashMap;

use super::log::CallLog;

/// Higher than the number of every followed call.
const MAX_CALL_NUMBER: i64 = 500;
/// While this many events wait, the rings are left to fill, and the kernel counts what it drops.
const MAX_QUEUED: usize = 1 << 20;
const BUSY_EVENTS: usize = 100;

struct Entered {
    time: MonotonicNs,
    number: i64,
    arguments: [u64; 3],
    place: CallPlace,
}

#[derive(Default)]
struct ThreadCall {
    entered: Option<Entered>,
    stack: Option<Box<Sample>>,
    /// Where a thread that is stopped for its samples has made calls, with the stack of the last stop there.
    stops: FxHashMap<CallPlace, Option<ResolvedStack>>,
}

pub struct KernelCalls {
    pub log: CallLog,
    trace: SyscallTrace,
    /// Whether the target is all that the events report, but for Fathom itself.
    is_everyone: bool,
    /// In time order.
    queue: VecDeque<TracedSyscall>,
    drained_at: MonotonicNs,
    was_busy: bool,
    threads: FxHashMap<Tid, ThreadCall>,
    descriptors: FxHashMap<Pid, FxHashMap<i32, FileId>>,
    last_file: u64,
}

impl KernelCalls {
    pub fn start(target: &ResolvedTarget, log: CallLog) -> io::Result<KernelCalls> {
        // Which descriptor a poll is for is not in its record.
        let is_followed = |number: &i64| Call::of_number(*number).is_some_and(|call| call.subject() != Subject::Polled);
        let numbers: Vec<i64> = (0..MAX_CALL_NUMBER).filter(is_followed).collect();
        Ok(KernelCalls {
            log,
            trace: SyscallTrace::start(target, &numbers)?,
            is_everyone: matches!(target.kind, TargetKind::System | TargetKind::Cgroup(_)),
            queue: VecDeque::new(),
            drained_at: MonotonicNs::default(),
            was_busy: false,
            threads: FxHashMap::default(),
            descriptors: FxHashMap::default(),
            last_file: 0,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.was_busy || self.queue.len() > BUSY_EVENTS
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.descriptors.remove(&pid);
    }

    pub fn forget_thread(&mut self, task: Task) {
        self.threads.remove(&task.tid);
        if task.tid == task.pid.main_thread() {
            self.forget_process(task.pid);
        }
    }

    pub fn sampled(&mut self, RecordedSample { sample, stack, .. }: &RecordedSample) {
        let (UserStack::Stopped { .. }, Some(registers)) = (&sample.stack, sample.registers) else { return };
        let place = CallPlace { stack_pointer: registers.sp(), pc: registers.pc() };
        if let Some(stop) = self.threads.get_mut(&sample.task.tid).and_then(|thread| thread.stops.get_mut(&place)) {
            *stop = Some(*stack);
        }
    }

    pub fn forget_stacks(&mut self) {
        for thread in self.threads.values_mut() {
            thread.stops.clear();
        }
    }

    pub fn drain(&mut self, context: &mut Context) {
        if self.queue.len() >= MAX_QUEUED {
            return;
        }
        self.drained_at = context.system.now();
        let mut events = self.trace.drain();
        self.was_busy = events.len() > BUSY_EVENTS;
        // One CPU's events may be earlier than the last that another had at the drain before.
        if let Some(earliest) = events.iter().map(|event| event.time).min() {
            let later = self.queue.partition_point(|event| event.time <= earliest);
            events.splice(..0, self.queue.drain(later..));
        }
        events.sort_by_key(|event| event.time);
        self.queue.extend(events);
        let lost = std::mem::take(&mut self.trace.lost);
        if lost > 0 {
            let message = "I/O calls came faster than the kernel's reports could be read, so some are missing.";
            let fix = "Leave a CPU free for Fathom, or launch the program with `fathom collect io`.";
            // A call has two records.
            context.tally.note(Diagnostic::warning("io_lost", message, fix).times(lost.div_ceil(2)));
        }
    }

    pub fn advance(&mut self, until: MonotonicNs, context: &mut Context, stacks: &mut StackResolver) {
        if until > self.drained_at {
            self.drain(context);
        }
        let own_pid = proc::own_pid();
        while let Some(TracedSyscall { time, task, event }) = self.queue.pop_front_if(|event| event.time <= until) {
            if task.pid == own_pid || task.pid == Pid(0) {
                continue;
            }
            let thread = self.threads.entry(task.tid).or_default();
            match event {
                SyscallEvent::Stack(sample) => thread.stack = Some(sample),
                SyscallEvent::Enter { number, arguments, place } => {
                    thread.entered = Some(Entered { time, number, arguments, place });
                    if context.settings().may_disturb_target && context.tasks.traits(task.pid).needs_stops {
                        thread.stops.entry(place).or_default();
                    }
                }
                SyscallEvent::Exit { number, result } => {
                    let sample = thread.stack.take();
                    let Some(entered) = thread.entered.take().filter(|entered| entered.number == number) else {
                        continue;
                    };
                    let stop = thread.stops.get(&entered.place).copied();
                    if !self.is_target(task, context) {
                        continue;
                    }
                    let Some(call) = self.follow(task, &entered, result, time, context) else { continue };
                    let end = context.to_run(time);
                    context.tasks.thread_seen_at(task, end);
                    let event = self.log.events.calls;
                    let mut stack =
                        sample.and_then(|sample| stacks.resolve(&Sample { event, ..*sample }, end, context));
                    if let Some(of_stop) = stop {
                        if let Some(native) = stack {
                            self.log.stacks.set_rough(call.site, native.into());
                        }
                        stack = of_stop;
                    }
                    self.log.add(&call, task, end, stack, context);
                }
            }
        }
    }

    /// A launch also traces the command that forks it, and the target before its exec.
    fn is_target(&self, task: Task, context: &Context) -> bool {
        self.is_everyone || context.tasks.is_known(task.pid) || context.settings().launch_command.is_none()
    }

    /// Updates the process's descriptors. Returns the call, if it is one that is counted.
    fn follow(
        &mut self,
        task: Task,
        entered: &Entered,
        result: i64,
        end: MonotonicNs,
        context: &Context,
    ) -> Option<IoCall> {
        let call = Call::of_number(entered.number)?;
        let [first, second, third] = entered.arguments;
        let files = self.descriptors.entry(task.pid).or_default();
        let names = &mut self.log.names;
        let mut forget = |descriptor: i32| {
            if let Some(file) = files.remove(&descriptor) {
                names.closed(file, context.to_run(end));
            }
        };
        match call {
            Call::Dup2 | Call::Dup3 if result >= 0 => forget(second as i32),
            // Its name changes with that.
            Call::Connect | Call::Bind => forget(first as i32),
            _ if call.opens() && result >= 0 => forget(result as i32),
            Call::CloseRange => files.clear(),
            _ => {}
        }
        if call.is_bookkeeping() {
            return None;
        }

        let descriptor = match call.subject() {
            _ if call.opens() => result.max(-1) as i32,
            _ if result == -i64::from(libc::EBADF) => -1,
            Subject::Descriptor => first as i32,
            Subject::SecondDescriptor => second as i32,
            _ => -1,
        };
        let mut file = FileId::NONE;
        if descriptor >= 0 {
            file = *files.entry(descriptor).or_insert_with(|| {
                self.last_file += 1;
                let file = FileId::unnamed(self.last_file);
                if call.opens_durably(second, third) { file.durable() } else { file }
            });
        }
        if call == Call::Close {
            files.remove(&descriptor);
        } else if matches!(call, Call::Accept | Call::Accept4) && result >= 0 {
            files.insert(result as i32, FileId::of(Naming::Accepted, file, &[]));
        }
        // These two return a number of messages, whose sizes are not in the record.
        let result = if matches!(call, Call::Sendmmsg | Call::Recvmmsg) { result.min(0) } else { result };
        Some(IoCall {
            call,
            descriptor,
            file,
            result,
            asked_bytes: call.asked_bytes(third, result),
            duration_ns: (end - entered.time).max(0) as u64,
            site: site_of(
                task.tid.0,
                (entered.place.stack_pointer ^ entered.place.pc.rotate_left(32)) as usize,
                call,
                result,
            ),
            thinning: 1,
            is_sample: true,
        })
    }
}
