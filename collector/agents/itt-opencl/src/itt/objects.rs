//! The domains, string handles, counters and clock domains that clients hold pointers to.
//!
//! They live in one fixed hash table, so that asking for a name twice gives one object and a pointer can be checked.
//! An object's address is its key in the journal.
//!
//! A *client* is the code that calls ITT, and a *stub* is Intel's static library, which forwards those calls. The
//! journal here is the agent's shared memory, and not a run's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use fathom_agent_journal::Entry;

use crate::{journal, memory};

const CAPACITY: usize = 1 << 16;
const MAX_PROBES: usize = 64;
/// The hash of a free slot.
const FREE: u64 = 0;

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub enum Kind {
    Domain,
    StringHandle,
    Counter,
    Clock,
    /// Stands in for a counter that a stub made before it had loaded the agent.
    AdoptedCounter,
}

/// Indexes into `Object::fields`. Those of a domain and of a string handle are where Intel's structures have them,
/// since clients read them.
pub mod field {
    pub const DOMAIN_IS_ENABLED: usize = 0;
    pub const DOMAIN_NAME: usize = 1;
    pub const STRING_HANDLE_TEXT: usize = 0;
    pub const CLOCK_FREQUENCY: usize = 0;
    pub const CLOCK_BASE_TICKS: usize = 1;
    /// An `__itt_metadata_type`.
    pub const COUNTER_VALUE_TYPE: usize = 2;
}

#[repr(C)]
pub struct Object {
    /// See [`field`]. There are as many as an `__itt_domain` has words.
    pub fields: [AtomicU64; 6],
    hash: AtomicU64,
    /// The bits of a counter's level, or a clock's `CLOCK_MONOTONIC` time at its base ticks.
    pub value: AtomicU64,
}

/// The hash table. Its first slot stands for every object that the table has no room for.
static TABLE: [Object; CAPACITY] = [const { Object::free() }; CAPACITY];

/// An object's hash, which is never `FREE`.
fn hash_of(kind: Kind, identity: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (kind, identity).hash(&mut hasher);
    hasher.finish().max(1)
}

/// The slots that an object with this hash may be in.
fn probe_sequence(hash: u64) -> impl Iterator<Item = &'static Object> {
    (0..MAX_PROBES).filter_map(move |step| TABLE.get(1 + (hash as usize).wrapping_add(step) % (CAPACITY - 1)))
}

impl Object {
    const fn free() -> Object {
        Object { fields: [const { AtomicU64::new(0) }; 6], hash: AtomicU64::new(FREE), value: AtomicU64::new(0) }
    }

    /// Its address, which is both the client's pointer to it and its key in the journal.
    pub fn key(&self) -> u64 {
        std::ptr::from_ref(self) as u64
    }

    /// The object of this kind and identity, and whether it is new.
    pub fn intern(kind: Kind, identity: impl Hash) -> (&'static Object, bool) {
        let hash = hash_of(kind, identity);
        for object in probe_sequence(hash) {
            match object.hash.compare_exchange(FREE, hash, AcqRel, Acquire) {
                Ok(_) => return (object, true),
                Err(found) if found == hash => return (object, false),
                Err(_) => {}
            }
        }
        (&TABLE[0], false)
    }

    /// The object of this kind and name. A new one's name goes into the journal.
    pub fn named(kind: Kind, name: &[u8]) -> &'static Object {
        let (object, is_new) = Object::intern(kind, name);
        if is_new {
            journal::append(Entry::Name { key: object.key(), text: name });
        }
        // A thread that has lost the race to make it may be the first to use it, so each sees to the fields itself.
        let fields = &object.fields;
        match kind {
            Kind::Domain if fields[field::DOMAIN_NAME].load(Acquire) == 0 => {
                fields[field::DOMAIN_IS_ENABLED].store(1, Release);
                fields[field::DOMAIN_NAME].store(memory::static_c_string(name), Release);
            }
            Kind::StringHandle if fields[field::STRING_HANDLE_TEXT].load(Acquire) == 0 => {
                fields[field::STRING_HANDLE_TEXT].store(memory::static_c_string(name), Release);
            }
            _ => {}
        }
        object
    }

    /// The object that a client's pointer stands for, if there is one.
    pub fn at(pointer: usize) -> Option<&'static Object> {
        let offset = pointer.wrapping_sub(TABLE.as_ptr() as usize);
        if offset.is_multiple_of(size_of::<Object>())
            && let Some(object) = TABLE.get(offset / size_of::<Object>())
        {
            return Some(object);
        }
        let hash = hash_of(Kind::AdoptedCounter, pointer);
        probe_sequence(hash).find(|object| object.hash.load(Acquire) == hash)
    }
}
