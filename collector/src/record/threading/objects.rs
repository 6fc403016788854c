//! Names what a thread waits on: a global variable, another thread, a file or a socket.

use std::rc::Rc;

use fathom_schemas::waits::{Call, GIL};
use rustc_hash::FxHashMap;

use super::calls::Blocked;
use super::descriptors::Descriptors;
use crate::engine::{Sample, Task, UserStack};
use crate::record::interner::Cause;
use crate::record::modules::Module;
use crate::record::recorder::Recorder;
use crate::symbols::Variables;
use crate::sys;
use crate::unwind::{Memory, StackCopy};

/// parking_lot sleeps on a futex of the thread's own. The lock's address is kept this far before it.
const PARKED_KEY_OFFSET: u64 = 32;
/// Its code is the caller of `syscall`, or in a debug build a little further up.
const PARKING_FRAMES: usize = 3;

#[derive(Default)]
pub struct Objects {
    /// By module.
    variables: FxHashMap<u64, Variables>,
    /// By module and address, as demangling at every wait would be slow.
    names: FxHashMap<(u64, u64), Rc<str>>,
    /// By stack.
    is_parked: FxHashMap<u32, bool>,
    descriptors: Descriptors,
}

/// A word of the sampled thread's memory: as it was at the sample if the copy reaches it, or else as it is.
fn word(sample: &Sample, address: u64) -> Option<u64> {
    let copied = match (&sample.stack, sample.registers) {
        (UserStack::Copied { bytes, .. }, Some(registers)) => StackCopy { start: registers.sp(), bytes }.word(address),
        _ => None,
    };
    let mut bytes = [0; 8];
    copied.or_else(|| (sys::memory::read(sample.task.tid, address, &mut bytes) == 8).then(|| u64::from_ne_bytes(bytes)))
}

impl Objects {
    /// `stack` is that of `sample`, and its frames are still in the recorder's unwinder.
    pub fn cause(&mut self, blocked: Blocked, sample: &Sample, stack: u32, recorder: &mut Recorder) -> Cause {
        let task = sample.task;
        let (mut address, value, call, is_shared) = match blocked {
            Blocked::Other(call) => return Cause { call, ..Cause::default() },
            Blocked::Descriptor(descriptor) => {
                return Cause {
                    call: Call::Io,
                    object: Some(self.descriptors.name(task.tid, descriptor)),
                    address: None,
                };
            }
            Blocked::Futex { address, value, call, is_shared } => (address, value, call, is_shared),
        };
        // The kernel clears a thread's id and wakes that futex when the thread ends.
        let is_known = || recorder.tasks.find(Task { pid: task.pid, tid: value }).is_some();
        let is_not_seen_yet = || recorder.is_polling && crate::procfs::Stat::is_alive(task.pid, value);
        if is_shared && value != task.tid && (is_known() || is_not_seen_yet()) {
            return Cause { call: Call::Join, object: Some(format!("thread {value}").into()), address: Some(address) };
        }
        let space = &recorder.tasks.process(task).space;
        let is_parked = self.is_parked.get(&stack).copied().unwrap_or_else(|| {
            recorder.unwinder.frames.iter().take(PARKING_FRAMES).skip(1).any(|frame| {
                let region = space.find(frame.address);
                region.is_some_and(|region| {
                    self.variables(&region.module).is_in_parking_lot(region.module_address(frame.address))
                })
            })
        });
        if *self.is_parked.entry(stack).or_insert(is_parked) {
            address =
                word(sample, address.wrapping_sub(PARKED_KEY_OFFSET)).filter(|&key| key > 0xffff).unwrap_or(address);
        }
        let object = space.owner_of(address).map(|(module, own)| self.global(module, own));
        // No other futex lies in Python's one global structure.
        if object.as_ref().is_some_and(|name| name.starts_with("_PyRuntime")) {
            return Cause { call: Call::Lock, object: Some(GIL.into()), address: Some(address) };
        }
        Cause { call, object, address: Some(address) }
    }

    fn variables(&mut self, module: &Module) -> &Variables {
        self.variables
            .entry(module.key)
            .or_insert_with(|| module.binary.as_deref().map(Variables::of).unwrap_or_default())
    }

    fn global(&mut self, module: &Module, address: u64) -> Rc<str> {
        if let Some(known) = self.names.get(&(module.key, address)) {
            return known.clone();
        }
        let name =
            self.variables(module).name(address).unwrap_or_else(|| format!("{}+{:#x}", module.row.name, address & !7));
        self.names.entry((module.key, address)).or_insert(name.into()).clone()
    }
}
