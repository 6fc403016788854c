//! The HotSpot JVM. Its frames are unwound and named from its memory, by the tables that it keeps for debuggers. It
//! needs no flag and no agent.
//!
//! `process` follows one JVM from its start, and `tables` and `layout` say where things are in it. `vm` takes a step up
//! the stack with `interpreter` or `compiled`, and `naming` turns the frames into methods and lines. Those two ask
//! `arch`, which is this processor's file, about registers and instructions.

#[cfg(any(target_arch = "aarch64", test))]
#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code, reason = "it is built there only for its tests"))]
mod aarch64;
mod blob;
mod code_cache;
mod compiled;
mod continuation;
mod flags;
mod frame;
mod interpreter;
mod layout;
mod library;
mod memory;
mod methods;
mod names;
mod naming;
mod own_work;
mod process;
mod sources;
mod streams;
mod tables;
mod vm;
#[cfg(not(target_arch = "aarch64"))]
mod x86_64;

use fathom_core::{
    Context, ManagedCode, MonotonicNs, NativeStack, Pid, ProcessEnd, Region, Runtime, Sample, StackEntry, Task,
};
use rustc_hash::FxHashMap;

use crate::registration::{Registration, Setup};
#[cfg(target_arch = "aarch64")]
use aarch64 as arch;
use flags::DEBUG_NON_SAFEPOINTS;
use library::{Library, Symbols};
use memory::VmMemory;
use process::Jvm;
#[cfg(not(target_arch = "aarch64"))]
use x86_64 as arch;

pub const RUNTIME: Registration = Registration::new(start);

fn start(setup: &Setup) -> Box<dyn Runtime> {
    let has_additions = !setup.injection.additions.is_empty();
    Box::new(Jvms { processes: FxHashMap::default(), has_additions, segment_began: MonotonicNs::default() })
}

struct Jvms {
    processes: FxHashMap<Pid, Jvm>,
    /// False for an attach, and for a launch with `--no-inject`.
    has_additions: bool,
    /// When the journal's current segment began.
    segment_began: MonotonicNs,
}

impl Runtime for Jvms {
    fn mapped(&mut self, task: Task, region: &Region, _: MonotonicNs, context: &mut Context) {
        let Some(binary) = &region.module.binary else { return };
        let Some(symbols) = &*binary.derived(Symbols::of) else { return };
        let Some(load_bias) = binary.load_bias(region.file.range()) else { return };
        // It makes too much code to read the instructions of.
        context.tasks.process(task).traits.generated_code_has_frame_pointers = true;
        let settings = context.settings();
        let may_change = settings.may_disturb_target && (self.has_additions || settings.launch_command.is_none());
        let library = Library { module: region.module.clone(), symbols: symbols.clone(), load_bias };
        let memory = VmMemory { system: context.system.clone(), task };
        self.processes.entry(task.pid).or_insert_with(|| Jvm::new(library, memory, may_change));
    }

    fn managed_code(&mut self, sample: &Sample, time: MonotonicNs) -> Option<&mut (dyn ManagedCode + 'static)> {
        Some(self.processes.get_mut(&sample.task.pid)?.code_at(sample.task, time)?)
    }

    fn add_frames(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {
        if let Some(jvm) = self.processes.get_mut(&native.sample.task.pid) {
            jvm.complete(native, entries, context);
        }
    }

    fn process_ended(&mut self, pid: Pid, _: ProcessEnd, _: MonotonicNs, context: &mut Context) {
        let Some(jvm) = self.processes.get_mut(&pid) else { return };
        if jvm.restore_flag() {
            context.tally.turned_on.insert(format!("-XX:+{DEBUG_NON_SAFEPOINTS}"));
        }
        if let Some(diagnostic) = jvm.diagnostic() {
            context.tally.note(diagnostic);
        }
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    fn begin_segment(&mut self, sampled_until: MonotonicNs, _: &mut Context) {
        for jvm in self.processes.values_mut() {
            jvm.evict_before(self.segment_began);
        }
        self.segment_began = sampled_until;
    }
}
