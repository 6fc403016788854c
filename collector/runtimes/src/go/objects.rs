//! Names the mutexes and channels that goroutines wait on: by the global variable that is one, or that points to one.

use std::rc::Rc;

use fathom_core::{AwaitedObject, MonotonicNs, Tid};
use fathom_linux::memory;
use fathom_symbols::{ModuleAddress, Variables};
use rustc_hash::FxHashMap;

use super::Program;
use super::binary::Scheduler;
use crate::bytes::u64_at;

/// How long the values of the global pointers are trusted.
const POINTERS_VALID_NS: i64 = 1_000_000_000;
const MAX_POINTERS: usize = 20_000;
/// The offset of `dataqsiz` in `hchan`, and a size that covers all fields that are read.
const CHANNEL_CAPACITY: usize = 8;
const CHANNEL_BYTES: usize = 48;
/// The offset of `Elem` in the type of a channel.
const ELEMENT_OF_CHANNEL_TYPE: u64 = 48;

pub struct Objects {
    program: Program,
    variables: Variables,
    /// The variables that may be pointers.
    pointers: Vec<ModuleAddress>,
    /// The variable that has each value, and when those were read.
    pointers_to: FxHashMap<u64, ModuleAddress>,
    pointers_read: Option<MonotonicNs>,
    /// The address of the type `time.Time` is among these.
    timer_element_types: Vec<u64>,
    element_type_field: usize,
}

impl Objects {
    pub fn new(program: Program, scheduler: &Scheduler, tid: Tid) -> Objects {
        let variables = program.module.binary.as_deref().map(Variables::of).unwrap_or_default();
        let element_of = |&channel_type: &ModuleAddress| {
            memory::words(tid, program.in_process(channel_type + ELEMENT_OF_CHANNEL_TYPE), 1)?.pop()
        };
        // Go's linker gives floating-point constants symbols too.
        let is_variable = |&address: &ModuleAddress| variables.name(address).is_some_and(|name| !name.starts_with('$'));
        Objects {
            pointers: variables.of_pointer_size().filter(is_variable).take(MAX_POINTERS).collect(),
            pointers_to: FxHashMap::default(),
            pointers_read: None,
            timer_element_types: scheduler.timer_references.iter().filter_map(element_of).collect(),
            element_type_field: scheduler.element_type_field,
            variables,
            program,
        }
    }

    pub fn lock(&mut self, tid: Tid, address: u64, now: MonotonicNs) -> AwaitedObject {
        let own_name = || self.variables.lock_name(self.program.in_module(address));
        // The compiler's own names, such as `main..stmp_1`, are for values that a variable points to.
        let own_name = own_name().filter(|name| !name.contains("..stmp_")).map(Rc::from);
        own_name
            .or_else(|| self.pointer_to(tid, address, now))
            .map_or(AwaitedObject::Address(address), AwaitedObject::Variable)
    }

    /// Most channels live for one request, so their addresses would say nothing.
    pub fn channel(&mut self, tid: Tid, address: u64, now: MonotonicNs) -> AwaitedObject {
        self.pointer_to(tid, address, now).map_or(AwaitedObject::Unnamed, AwaitedObject::Variable)
    }

    /// Whether the channel is one that a timer or ticker sends the time to.
    pub fn is_timer(&self, tid: Tid, channel: u64) -> bool {
        let fields = memory::bytes(tid, channel, CHANNEL_BYTES);
        u64_at(&fields, CHANNEL_CAPACITY) == Some(1)
            && u64_at(&fields, self.element_type_field)
                .is_some_and(|element| self.timer_element_types.contains(&element))
    }

    fn pointer_to(&mut self, tid: Tid, address: u64, now: MonotonicNs) -> Option<Rc<str>> {
        if self.pointers_read.is_none_or(|read| now - read >= POINTERS_VALID_NS) {
            let addresses = Vec::from_iter(self.pointers.iter().map(|&variable| self.program.in_process(variable)));
            let values = memory::read_each(tid, &addresses).into_iter().map(u64::from_le_bytes);
            self.pointers_to = values.zip(self.pointers.iter().copied()).filter(|&(value, _)| value != 0).collect();
            self.pointers_read = Some(now);
        }
        self.variables.name(*self.pointers_to.get(&address)?).map(Rc::from)
    }
}
