//! One JVM in a recording: waits until it can be read, completes its stacks, and says what was missing from them.

use std::path::Path;
use std::rc::Rc;

use fathom_core::{CodeQuery, Context, ManagedCode, MonotonicNs, NativeStack, StackEntry, Task, UserStack};
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::StackState;
use fathom_schemas::units::{percent, share};

use super::flags::FullDebugInformation;
use super::layout::Layout;
use super::library::Library;
use super::memory::VmMemory;
use super::naming::JavaCode;
use super::own_work;
use super::sources::Sources;
use super::tables::Tables;
use super::vm::Vm;

const LANGUAGE: &str = "Java";
const USE_KNOWN_VERSION: &str =
    "Use a HotSpot JVM of JDK 17 to 25. A map from `jcmd PID Compiler.perfmap` also gives names.";
/// A JVM that is not ready is tried again for a sample that is this much later than the last try.
const RETRY_NS: i64 = 1_000_000;
/// A sound JVM has fewer stacks with any one fault, which come as it starts and ends.
const NOTABLE_STACKS: u64 = 50;
/// A frame that begins this near the end of a stack's copy may not be all there.
const END_OF_COPY_BYTES: u64 = 512;

pub struct Jvm {
    library: Library,
    memory: VmMemory,
    state: State,
    tried: MonotonicNs,
    may_change: bool,
    full_debug_information: Option<FullDebugInformation>,
    counts: StackCounts,
}

enum State {
    /// Its tables could not be read so far.
    Unread(Problem),
    /// It has not set up its code cache yet.
    Starting(Rc<Layout>),
    Running(Box<JavaCode>),
}

#[derive(Clone, Copy)]
enum Problem {
    NoAccess,
    /// The name of an entry that its tables lack.
    Lacks(&'static str),
}

#[derive(Default)]
struct StackCounts {
    /// The stacks that have generated code.
    all: u64,
    /// Those of them in which some of that could not be read.
    failed: u64,
    /// Those of them that are of a virtual thread with frames on the heap, which did not stand still.
    not_stopped: u64,
}

impl StackCounts {
    fn is_notable(&self, count: u64, one_in: u64) -> bool {
        count >= NOTABLE_STACKS && count * one_in >= self.all
    }
}

impl Jvm {
    pub fn new(library: Library, memory: VmMemory, may_change: bool) -> Jvm {
        let mut jvm = Jvm {
            library,
            memory,
            state: State::Unread(Problem::NoAccess),
            tried: MonotonicNs::default(),
            may_change,
            full_debug_information: None,
            counts: StackCounts::default(),
        };
        jvm.try_to_start();
        jvm
    }

    /// Its code, ready to read a sample. None if the JVM cannot be read.
    pub fn code_at(&mut self, task: Task, sampled: MonotonicNs) -> Option<&mut JavaCode> {
        // A JVM that has run this much generated code is as ready as it will be.
        let may_be_starting = !matches!(self.state, State::Running(_)) && self.counts.all < NOTABLE_STACKS;
        if may_be_starting && sampled - self.tried >= RETRY_NS {
            self.memory.task = task;
            self.try_to_start();
        }
        let State::Running(code) = &mut self.state else { return None };
        code.vm.memory.task = task;
        code.vm.time = sampled;
        Some(code)
    }

    /// Reads as much as the JVM has set up.
    fn try_to_start(&mut self) {
        self.tried = self.memory.system.now();
        if matches!(self.state, State::Unread(_)) {
            match Tables::read(&self.library, &self.memory).map(|tables| Layout::of(&tables)) {
                Some(Ok(layout)) => self.state = State::Starting(Rc::new(layout)),
                Some(Err(entry)) => self.state = State::Unread(Problem::Lacks(entry)),
                None => {}
            }
        }
        if let State::Starting(layout) = &self.state
            && let Some(vm) = Vm::read(&self.library, layout, &self.memory)
        {
            if self.may_change {
                self.full_debug_information = FullDebugInformation::turn_on(&vm.flags, &self.memory);
            }
            let sources = Sources::of(self.memory.task.pid, Path::new(&self.library.module.row.path));
            self.state = State::Running(Box::new(JavaCode { vm, sources, estimated_samples: 0 }));
        }
    }

    /// Turns `DebugNonSafepoints` off again, and returns whether it had been turned on.
    pub fn restore_flag(&mut self) -> bool {
        self.may_change = false;
        self.full_debug_information.take().is_some()
    }

    pub fn evict_before(&mut self, time: MonotonicNs) {
        if let State::Running(code) = &mut self.state {
            code.vm.evict_before(time);
        }
    }

    pub fn complete(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {
        let is_generated = |address| match &self.state {
            State::Running(code) => code.vm.code.contains(address),
            _ => native.space.find(address).is_some_and(|region| region.module.key == context.modules.anonymous.key),
        };
        if native.frames.iter().any(|frame| is_generated(frame.address)) {
            let has_failed = !self.complete_java_stack(native, entries, context);
            self.counts.all += 1;
            self.counts.failed += u64::from(has_failed);
            context.tally.count_frame_read(LANGUAGE, has_failed);
            return;
        }
        // A wait keeps the JVM's frames, which tell an idle thread from one that is held up.
        if native.sample.weight > 0
            && let Some(work) = own_work::frame_for(native, &self.library, context)
        {
            for entry in entries.iter_mut() {
                entry.is_hidden = true;
            }
            entries.push(StackEntry::shown(work));
        }
    }

    /// Returns whether all of the stack's generated code could be read.
    fn complete_java_stack(
        &mut self,
        native: &mut NativeStack,
        entries: &mut Vec<StackEntry>,
        context: &mut Context,
    ) -> bool {
        let State::Running(code) = &mut self.state else { return false };
        let Some(last) = native.frames.last().filter(|last| code.vm.code.contains(last.address)) else { return true };
        if native.state != StackState::Cut || !context.settings().records_stacks {
            return last.managed.is_some();
        }
        if code.vm.is_return_barrier(last.address.wrapping_add(1)) {
            if matches!(native.sample.stack, UserStack::Stopped { .. } | UserStack::Asleep { .. }) {
                return add_frames_on_heap(code, last.sp, native, entries, context);
            }
            // They change whenever it yields or returns, so a later read could give other frames.
            if !context.tasks.traits(native.sample.task.pid).needs_stops {
                context.request_stops(native.sample.task);
            }
            self.counts.not_stopped += u64::from(native.sample.weight > 0);
            return false;
        }
        if last.managed.is_none()
            && let [_, .., unread] = &mut entries[..]
        {
            unread.is_hidden = true;
        }
        // A stack that is deeper than its copy is counted as cut, and says nothing about the JVM.
        let (UserStack::Copied { bytes, .. }, Some(registers)) = (&native.sample.stack, native.sample.registers) else {
            return false;
        };
        last.sp.saturating_add(END_OF_COPY_BYTES) >= registers.sp().saturating_add(bytes.len() as u64)
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let counts = &self.counts;
        let missing = |cause: &str, fix| {
            let message = format!("A JVM's methods are missing, as {cause}. Its native stacks are there.");
            Some(Diagnostic::warning("java_names_missing", message, fix))
        };
        match &self.state {
            _ if counts.all == 0 => None,
            State::Unread(Problem::NoAccess) => {
                missing("its memory could not be read", "Under Yama, let Fathom launch it, or attach with sudo.")
            }
            State::Unread(Problem::Lacks(entry)) => {
                missing(&format!("its tables have no `{entry}`"), USE_KNOWN_VERSION)
            }
            _ if counts.is_notable(counts.not_stopped, 10) => Some(Diagnostic::warning(
                "java_callers_missing",
                "Virtual threads lack their outer frames, as they could not be stopped to read them.",
                "Record without --no-stops and --system, and end any debugger.",
            )),
            _ if counts.is_notable(counts.failed, 2) => {
                missing("its frames are not laid out as in the versions that Fathom knows", USE_KNOWN_VERSION)
            }
            State::Running(code) if counts.is_notable(code.estimated_samples, 10) => {
                Some(lines_estimated(share(code.estimated_samples as i64, counts.all as i64)))
            }
            _ => None,
        }
    }
}

fn lines_estimated(part: f64) -> Diagnostic {
    let message = format!(
        "{} of a JVM's samples are in code that has lines only at its calls and safepoints, as it was compiled before \
         the recording or under --no-stops. Time there goes to the next of those, and an inlined method may be missing.",
        percent(part)
    );
    let fix = "Let Fathom launch it, or start it with `-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints`.";
    Diagnostic::warning("java_lines_estimated", message, fix)
}

/// Appends the frames that a virtual thread has on the heap, and returns whether they could be read.
fn add_frames_on_heap(
    code: &mut JavaCode,
    barrier_sp: u64,
    native: &mut NativeStack,
    entries: &mut Vec<StackEntry>,
    context: &mut Context,
) -> bool {
    let task = native.sample.task;
    let Some(frames) = code.vm.frames_on_heap(barrier_sp, native.memory) else { return false };
    let query = CodeQuery { task, address: 0, sampled: code.vm.time, is_leaf: false };
    let located: Option<Vec<_>> = frames.into_iter().map(|frame| code.locate(&query, frame.into(), context)).collect();
    let Some(located) = located else { return false };
    entries.extend(located);
    native.state = StackState::Whole;
    true
}
