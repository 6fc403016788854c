//! Names what a thread waits on: a global variable, another thread, a file or a socket.

use std::rc::Rc;

use fathom_core::{AddressSpace, Context, Module, ModuleKey, Sample, StackId, StackResolver, Task, Tid, WaitCause};
use fathom_linux::proc;
use fathom_schemas::waits::{Call, Expected};
use fathom_symbols::{ModuleAddress, Variables};
use fathom_unwind::Frame;
use rustc_hash::FxHashMap;

use super::descriptors::Descriptors;
use super::poll_sets::PollSets;
use super::sampled_memory::read_words;
use super::system_calls::{BlockedOn, FutexWait, LOWEST_ADDRESS, Watched};

/// The Rust crate parking_lot sleeps on a futex of the thread's own. The lock's address is kept this far before it.
const PARKED_KEY_OFFSET: u64 = 32;
/// How many innermost frames are searched for parking_lot. It calls `syscall`, in a debug build less directly.
const PARKING_FRAMES: usize = 3;

#[derive(Default)]
pub struct WaitObjects {
    variables: FxHashMap<ModuleKey, Variables>,
    /// A cache, as demangling at every wait would be slow.
    global_names: FxHashMap<(ModuleKey, ModuleAddress), Rc<str>>,
    is_in_parking_lot: FxHashMap<StackId, bool>,
    descriptors: Descriptors,
    poll_sets: PollSets,
}

impl WaitObjects {
    /// What the thread waits in, and on. `stack` is that of `sample`, and the last that `stacks` has resolved.
    pub fn cause(
        &mut self,
        blocked_on: BlockedOn,
        sample: &Sample,
        stack: StackId,
        context: &mut Context,
        stacks: &StackResolver,
    ) -> WaitCause {
        let futex = match blocked_on {
            BlockedOn::Other(call) => return WaitCause { call, ..WaitCause::default() },
            BlockedOn::Descriptor(Watched { descriptor, is_input }) => {
                let file = self.descriptors.describe(sample.task.tid, descriptor);
                let expects = file.role.expected(is_input);
                return WaitCause { call: Call::Io, object: Some(file.name), address: None, expects };
            }
            BlockedOn::Accept(descriptor) => {
                let object = Some(self.descriptors.describe(sample.task.tid, descriptor).name);
                return WaitCause { call: Call::Io, object, address: None, expects: Expected::Connection };
            }
            BlockedOn::Poll(set) => return self.poll_sets.cause(set, sample, stack, &mut self.descriptors),
            BlockedOn::Futex(futex) => futex,
        };
        if is_join(futex, sample.task, context) {
            let object = Some(format!("thread {}", futex.value).into());
            return WaitCause { call: Call::Join, object, address: Some(futex.address), ..WaitCause::default() };
        }

        let space = &context.tasks.process(sample.task).space;
        let mut address = futex.address;
        if self.is_in_parking_lot(stack, stacks.last_frames(), space)
            && let Some(&[lock]) = read_words(sample, address.wrapping_sub(PARKED_KEY_OFFSET), 1).as_deref()
            && lock >= LOWEST_ADDRESS
        {
            address = lock;
        }
        let variable = space.owner_of(address).map(|(module, module_address)| self.global_name(module, module_address));
        match variable.as_deref().and_then(|variable| stacks.name_of_lock(variable)) {
            Some(runtimes_lock) => WaitCause {
                call: Call::Lock,
                object: Some(runtimes_lock.into()),
                address: Some(address),
                ..WaitCause::default()
            },
            None => WaitCause { call: futex.call, object: variable, address: Some(address), ..WaitCause::default() },
        }
    }

    fn is_in_parking_lot(&mut self, stack: StackId, frames: &[Frame], space: &AddressSpace) -> bool {
        if let Some(&known) = self.is_in_parking_lot.get(&stack) {
            return known;
        }
        let found = frames.iter().take(PARKING_FRAMES).skip(1).any(|frame| {
            let Some(region) = space.find(frame.address) else { return false };
            self.variables(&region.module).is_in_parking_lot(region.module_address(frame.address))
        });
        self.is_in_parking_lot.insert(stack, found);
        found
    }

    fn variables(&mut self, module: &Module) -> &Variables {
        let read = || module.binary.as_deref().map(Variables::of).unwrap_or_default();
        self.variables.entry(module.key).or_insert_with(read)
    }

    fn global_name(&mut self, module: &Module, address: ModuleAddress) -> Rc<str> {
        if let Some(known) = self.global_names.get(&(module.key, address)) {
            return known.clone();
        }
        // The futexes in one word belong to one lock.
        let by_offset = || format!("{}+{:#x}", module.row.name, address.0 & !7);
        let name: Rc<str> = self.variables(module).lock_name(address).unwrap_or_else(by_offset).into();
        self.global_names.insert((module.key, address), name.clone());
        name
    }
}

/// Whether the wait is a join, which is on a futex that holds the other thread's id. The kernel clears and wakes that
/// when the thread ends.
fn is_join(futex: FutexWait, waiter: Task, context: &Context) -> bool {
    let joined = Task { pid: waiter.pid, tid: Tid(futex.value) };
    if !futex.is_shared || joined == waiter {
        return false;
    }
    // An engine that polls may not have seen a new thread yet.
    context.tasks.find_thread(joined).is_some() || (context.settings().engine_polls && proc::is_alive(joined))
}
