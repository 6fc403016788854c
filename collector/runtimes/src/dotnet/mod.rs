//! .NET. A launch makes its runtime write a jitdump, which `jitdump` reads and whose names `clr_names` simplifies. The
//! code is unwound like any other that is generated.

mod files;
mod ipc;
mod launch;

use std::path::Path;

use fathom_core::{
    Context, FunctionNumber, LocationId, MonotonicNs, NativeStack, Pid, ProcessEnd, Region, Runtime, SourcePlace,
    StackEntry, Task,
};
use fathom_schemas::stored;
use fathom_unwind::Frame;
use rustc_hash::FxHashMap;

use crate::clr_names::STUB_MODULE;
use crate::registration::{Registration, Setup};
use files::LaunchFiles;

pub const RUNTIME: Registration = Registration { prepare_launch: launch::add_variables, ..Registration::new(start) };

/// Fewer stacks without names are not worth a diagnostic.
const NOTABLE_STACKS: u64 = 20;

fn start(setup: &Setup) -> Box<dyn Runtime> {
    let files = launch::dump_folder(setup.injection).map(LaunchFiles::new);
    Box::new(Dotnet { files, processes: FxHashMap::default(), unnamed: FxHashMap::default() })
}

struct Dotnet {
    /// None unless a launch has added the variables.
    files: Option<LaunchFiles>,
    processes: FxHashMap<Pid, StackCounts>,
    /// The function that stands for the unnamed code of each module.
    unnamed: FxHashMap<String, FunctionNumber>,
}

/// The stacks that have managed code.
#[derive(Default)]
struct StackCounts {
    with_names: u64,
    without_names: u64,
}

/// Whether only the runtime maps this: its library, or the memory that it maps twice to keep code from being writable.
/// A single-file application has the runtime inside it.
fn is_of_runtime(region: &Region) -> bool {
    region.module.row.name == "libcoreclr.so" || region.file.path == Path::new("/memfd:doublemapper")
}

/// Puts one frame in the place of the JIT compiler's, which have no symbols in a release.
fn fold_compiler(native: &NativeStack, entries: &mut [StackEntry], context: &mut Context) {
    let is_compiler =
        |frame: &Frame| native.space.find(frame.address).is_some_and(|region| region.module.row.name == "libclrjit.so");
    let Some(outermost) = native.frames.iter().rposition(is_compiler) else { return };
    let Some((entry, callees)) = entries.get_mut(..=outermost).and_then(<[_]>::split_last_mut) else { return };
    *entry = StackEntry::shown(context.compilation());
    for callee in callees {
        callee.is_hidden = true;
    }
}

/// The location of all code without a name in one assembly, or in none.
fn locate_unnamed(module: &str, function: FunctionNumber, context: &mut Context) -> LocationId {
    let frames = || vec![stored::Frame { function: format!("[unnamed code in {module}]"), ..Default::default() }];
    context.locate_interpreted(module, SourcePlace { function, position: 0 }, frames)
}

impl Runtime for Dotnet {
    fn mapped(&mut self, task: Task, region: &Region, _: MonotonicNs, _: &mut Context) {
        if is_of_runtime(region) {
            self.processes.entry(task.pid).or_default();
        }
        if let Some(files) = &mut self.files {
            if is_of_runtime(region) {
                files.add_process(task.pid);
            }
            files.mapped(task.pid, region);
        }
    }

    fn add_frames(&mut self, native: &mut NativeStack, entries: &mut Vec<StackEntry>, context: &mut Context) {
        let task = native.sample.task;
        let Some(counts) = self.processes.get_mut(&task.pid) else { return };
        let mut has_managed_code = false;
        let mut has_names = false;
        for (frame, entry) in native.frames.iter().zip(entries.iter_mut()) {
            let Some(region) = native.space.find(frame.address).filter(|region| region.module.binary.is_none()) else {
                continue;
            };
            has_managed_code = true;
            if context.tasks.process(task).generated.has_name(frame.address) {
                has_names = true;
                continue;
            }
            // An assembly would pass for a binary that could not be read. What a dump lacks of the rest is stubs.
            let module = match region.module.row.name.as_str() {
                assembly if assembly.ends_with(".dll") => assembly,
                _ if counts.with_names > counts.without_names => STUB_MODULE,
                _ => continue,
            };
            let function = *self.unnamed.entry(module.to_owned()).or_insert_with(FunctionNumber::fresh);
            entry.location = locate_unnamed(module, function, context);
        }
        fold_compiler(native, entries, context);
        if has_names {
            counts.with_names += 1;
        } else if has_managed_code {
            counts.without_names += 1;
        }
        if has_managed_code {
            context.tally.count_frame_read(".NET", !has_names);
        }
    }

    fn process_ended(&mut self, pid: Pid, end: ProcessEnd, _: MonotonicNs, context: &mut Context) {
        if let Some(files) = &mut self.files
            && end == ProcessEnd::Gone
        {
            files.process_gone(pid);
        }
        let Some(counts) = self.processes.get(&pid) else { return };
        if counts.without_names >= NOTABLE_STACKS.max(counts.with_names) {
            let fix = if self.files.is_some() {
                "The launch asked for one. See that the process keeps its user, its view of the results folder and \
                 the DOTNET_PerfMap variables."
            } else {
                "Start it with DOTNET_PerfMapEnabled=2 DOTNET_PerfMapStubGranularity=6."
            };
            let message = "Most stacks of a .NET process have no method names, as no jitdump with them could be read.";
            context.warn("dotnet_names_missing", message, fix);
        }
    }

    fn finishing(&mut self, _: MonotonicNs, context: &mut Context) {
        if let Some(files) = &mut self.files {
            files.finish(context);
        }
    }

    fn begin_segment(&mut self, _: MonotonicNs, _: &mut Context) {
        self.unnamed.clear();
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }
}
