//! asyncio's suspended tasks, by their chains of awaits. They are read while the process runs, whatever its event loop.
//!
//! A task that waits for other tasks, as in `gather`, has no wait of its own. Its frames become the callers of theirs.
//!
//! `registry` lists the tasks, `chain` reads one's coroutines, and `parents` finds the task that waits for it.

mod chain;
mod layout;
mod objects;
mod parents;
mod reasons;
mod registry;
mod task_lists;

use std::sync::Arc;

use fathom_core::{AwaitedObject, Context, CoroutineState, ListLimit, Listing, Pid, StackId, Suspension, Task};
use fathom_symbols::Binary;
use rustc_hash::FxHashMap;

use super::interpreter::Interpreter;
use super::locations::FunctionLocations;
use chain::{Chain, TaskState};
use objects::{Objects, Types};
use registry::{Registry, Search};

const TASKS_MISSING: &str = "asyncio_tasks_missing";
/// How many tasks that wait for one another make one stack at most.
const MAX_ANCESTORS: usize = 32;
const TRIES: usize = 3;

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<Pid, Process>,
}

#[derive(Default)]
struct Process {
    search: Search,
    registry: Option<Registry>,
    types: Types,
    /// The stacks of the tasks that were found to wait for others, since the last list. Many may have one parent.
    parent_stacks: FxHashMap<u64, Option<StackId>>,
}

impl Processes {
    pub fn forget(&mut self, pid: Pid) {
        self.by_pid.remove(&pid);
    }

    pub fn list(
        &mut self,
        task: Task,
        limit: ListLimit,
        interpreter: &Interpreter,
        context: &mut Context,
    ) -> Option<Listing<u64>> {
        let process = self.by_pid.entry(task.pid).or_default();
        process.parent_stacks.clear();
        let mut objects = Objects::new(task.tid, interpreter.layout, &mut process.types);
        if process.registry.is_none() {
            match process.search.resume(interpreter.runtime, &mut || binaries(task, context), &mut objects) {
                Ok(found) => process.registry = found,
                Err(reason) => {
                    let message = format!("asyncio's tasks are missing, as {reason}. Python's threads are there.");
                    let fix =
                        "Use a release build of CPython 3.8 to 3.15. Under Yama, launch it with Fathom, or use sudo.";
                    context.warn(TASKS_MISSING, message, fix);
                }
            }
        }
        match &process.registry {
            Some(registry) => registry.list(limit, &objects),
            None => Some(Listing::whole(Vec::new())),
        }
    }

    /// The address of the code that each task was started with.
    pub fn top_functions(&mut self, task: Task, handles: &[u64], interpreter: &Interpreter) -> Vec<u64> {
        let Some(Process { registry: Some(registry), types, .. }) = self.by_pid.get_mut(&task.pid) else {
            return Vec::new();
        };
        let objects = Objects::new(task.tid, interpreter.layout, types);
        let coroutines = objects.word_of_each(&registry.tasks_of(handles, &objects), registry.layout.coroutine());
        objects.word_of_each(&coroutines, layout::code_in_generator(&interpreter.layout))
    }

    pub fn read(
        &mut self,
        task: Task,
        handle: u64,
        interpreter: &mut Interpreter,
        locations: &mut FunctionLocations,
        context: &mut Context,
    ) -> CoroutineState {
        let Some(Process { registry: Some(registry), types, parent_stacks, .. }) = self.by_pid.get_mut(&task.pid)
        else {
            return CoroutineState::Unreadable;
        };
        let objects = Objects::new(task.tid, interpreter.layout, types);
        Reader { objects, registry, interpreter, locations, parent_stacks, context }.read(handle)
    }
}

/// The process's binaries. An engine that polls may not have seen `_asyncio` yet, and need never.
fn binaries(task: Task, context: &mut Context) -> Vec<Arc<Binary>> {
    let now_unix_ns = context.settings().start.to_unix_ns(context.now());
    let mut mappings = context.system.code_mappings(task.tid).unwrap_or_default();
    mappings.retain(|mapping| {
        mapping.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_asyncio"))
    });
    let mut found = Vec::from_iter(
        mappings.iter().filter_map(|file| context.system.open_binary(file, task.tid, None, now_unix_ns)),
    );
    found.extend(context.tasks.process(task).space.regions().iter().filter_map(|region| region.module.binary.clone()));
    found
}

/// All that reading one task takes.
struct Reader<'a> {
    objects: Objects<'a>,
    registry: &'a Registry,
    interpreter: &'a mut Interpreter,
    locations: &'a mut FunctionLocations,
    parent_stacks: &'a mut FxHashMap<u64, Option<StackId>>,
    context: &'a mut Context,
}

impl Reader<'_> {
    fn read(&mut self, handle: u64) -> CoroutineState {
        let Some(task) = self.registry.task_of(handle, &self.objects) else { return CoroutineState::Running };
        for _ in 0..TRIES {
            let chain = match self.chain_of(task) {
                TaskState::Suspended(chain) => chain,
                TaskState::Running => return CoroutineState::Running,
                TaskState::WithoutFrames => return CoroutineState::Dormant,
                TaskState::Unreadable => break,
            };
            if parents::has_child(task, &chain, &mut self.objects, self.registry) {
                return CoroutineState::Dormant;
            }
            let reason = reasons::of(&chain, &mut self.objects);
            let callers = self.stack_of_parent(task, MAX_ANCESTORS);
            // A task that has ended meanwhile has lost its link to its parent.
            if self.objects.word(task.wrapping_add(self.registry.layout.waiter)) == Some(chain.waiter)
                && let Some(stack) = self.intern(callers, &chain)
            {
                let depth = chain.frames.len() as u32;
                let suspension = Suspension { stack, depth, reason, object: AwaitedObject::Unnamed };
                return CoroutineState::Suspended(suspension, chain.wait_token(reason));
            }
        }
        CoroutineState::Unreadable
    }

    fn chain_of(&mut self, task: u64) -> TaskState {
        chain::read(task, self.registry.layout, &mut self.objects, self.interpreter)
    }

    /// The stack of the task that waits for this one, with those that wait for that in turn.
    fn stack_of_parent(&mut self, task: u64, ancestors_left: usize) -> Option<StackId> {
        let ancestors_left = ancestors_left.checked_sub(1)?;
        let parent = parents::parent_of(task, &mut self.objects, self.registry)?;
        if let Some(&known) = self.parent_stacks.get(&parent.task) {
            return known;
        }
        let stack = match self.chain_of(parent.task) {
            TaskState::Suspended(chain) if chain.waiter == parent.waiter && parents::joins(&chain) => {
                let callers = self.stack_of_parent(parent.task, ancestors_left);
                self.intern(callers, &chain)
            }
            _ => None,
        };
        self.parent_stacks.insert(parent.task, stack);
        stack
    }

    fn intern(&mut self, mut stack: Option<StackId>, chain: &Chain) -> Option<StackId> {
        for frame in &chain.frames {
            let location = self.locations.locate(frame, self.objects.tid, self.context);
            stack = Some(self.context.interner.stack(stack, location));
        }
        stack
    }
}
