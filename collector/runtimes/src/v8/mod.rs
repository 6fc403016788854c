//! V8, as Node has it. A launch makes it write a perf map, and its generated code keeps frame pointers.

mod late_maps;
mod launch;

use std::sync::Arc;

use fathom_core::{CodeQuery, Context, MonotonicNs, Pid, ProcessEnd, Region, Runtime, Task};
use fathom_schemas::daemon::Injection;
use fathom_symbols::Binary;
use rustc_hash::FxHashMap;

pub use late_maps::protect_late_perf_maps;

use crate::perf_map::{CleanupList, PrivateMap, ProcessMap, TmpFolder};
use crate::registration::{Registration, Setup};

pub const RUNTIME: Registration =
    Registration { start, prepare_launch: launch::add_flags, will_write_perf_map: launch::will_write_map };

fn start(setup: &Setup) -> Box<dyn Runtime> {
    let cleanup = CleanupList::of(setup.results);
    Box::new(V8 { injection: setup.injection.clone(), cleanup, processes: FxHashMap::default() })
}

struct V8 {
    injection: Injection,
    cleanup: CleanupList,
    processes: FxHashMap<Pid, Node>,
}

struct Node {
    map: ProcessMap,
    /// The claim on its map, if it writes that because of our flags.
    private_map: Option<PrivateMap>,
}

/// Whether a binary holds Node, under any name. It is looked up once for each binary.
struct IsNode(bool);

impl IsNode {
    /// Goes by a function that each build of Node exports to its addons.
    fn of(binary: &Binary) -> IsNode {
        IsNode(binary.exports("node_module_register"))
    }
}

impl Runtime for V8 {
    fn mapped(&mut self, task: Task, region: &Region, time: MonotonicNs, context: &mut Context) {
        let is_node = region.module.binary.as_ref().is_some_and(|binary| binary.derived(IsNode::of).0);
        if !is_node || self.processes.contains_key(&task.pid) {
            return;
        }
        // It makes too much code to read the instructions of.
        context.tasks.process(task).traits.generated_code_has_frame_pointers = true;
        let folder = Arc::new(TmpFolder::of(task.pid, time));
        let mut node = Node { map: ProcessMap::in_folder(folder.clone()), private_map: None };
        if launch::has_caused_map(&self.injection, task.pid) {
            node.private_map = Some(PrivateMap::claim(task.pid, folder, &self.cleanup));
        }
        self.processes.insert(task.pid, node);
    }

    fn refresh_code(&mut self, query: &CodeQuery, context: &mut Context) {
        if let Some(node) = self.processes.get_mut(&query.task.pid) {
            node.map.refresh(query, context);
        }
    }

    fn process_ended(&mut self, pid: Pid, end: ProcessEnd, _: MonotonicNs, _: &mut Context) {
        let private_map = self.processes.get_mut(&pid).and_then(|node| node.private_map.take());
        // A process that runs on still writes to its map, and a later attach needs it.
        if let (Some(map), ProcessEnd::Gone) = (private_map, end) {
            map.remove();
        }
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }
}
