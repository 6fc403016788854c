//! The domains, strings, counters and clocks that clients hold pointers to.
//!
//! They live in one fixed table, so that asking for a name twice gives one object and a pointer can be checked.
//! An object's address is its key in the journal.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use fathom_agent_journal::Entry;

use crate::{host, journal};

const CAPACITY: usize = 1 << 16;
const MAX_PROBES: usize = 64;

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub enum Kind {
    Domain,
    Text,
    Counter,
    Clock,
    /// Stands in for a counter that a stub made before it had loaded us.
    Adopted,
}

#[repr(C)]
pub struct Object {
    /// What a client may read: a domain's flags and name, or a handle's string. Ours alone in the other kinds.
    pub fields: [AtomicU64; 6],
    hash: AtomicU64,
    pub value: AtomicU64,
}

/// The first stands for every object that the table has no room for.
static TABLE: [Object; CAPACITY] =
    [const { Object { fields: [const { AtomicU64::new(0) }; 6], hash: AtomicU64::new(0), value: AtomicU64::new(0) } };
        CAPACITY];

fn hash_of(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish().max(1)
}

/// An `__itt_id` as one number.
pub fn id_key([a, b, c]: [usize; 3]) -> u64 {
    (a as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ (b as u64).rotate_left(21) ^ (c as u64).rotate_left(42)
}

fn probes(hash: u64) -> impl Iterator<Item = &'static Object> {
    (0..MAX_PROBES).filter_map(move |step| TABLE.get(1 + (hash as usize).wrapping_add(step) % (CAPACITY - 1)))
}

impl Object {
    pub fn key(&self) -> u64 {
        std::ptr::from_ref(self) as u64
    }

    /// The object of this kind and identity, and whether it is new.
    pub fn claim(kind: Kind, identity: impl Hash) -> (&'static Object, bool) {
        let hash = hash_of((kind, identity));
        let take = |object: &'static Object| match object.hash.compare_exchange(0, hash, AcqRel, Acquire) {
            Ok(_) => Some((object, true)),
            Err(found) => (found == hash).then_some((object, false)),
        };
        probes(hash).find_map(take).unwrap_or((&TABLE[0], false))
    }

    pub fn named(kind: Kind, name: &[u8]) -> &'static Object {
        let (object, is_new) = Object::claim(kind, name);
        if is_new {
            journal::append(Entry::Name { key: object.key(), text: name });
        }
        // A thread that loses the race may be the first to use it, so each sees to the fields itself.
        let field = &object.fields[usize::from(kind == Kind::Domain)];
        if matches!(kind, Kind::Domain | Kind::Text) && field.load(Acquire) == 0 {
            if kind == Kind::Domain {
                object.fields[0].store(1, Release);
            }
            field.store(host::keep(name), Release);
        }
        object
    }

    /// The object that a client's pointer stands for, if it is one.
    pub fn at(pointer: usize) -> Option<&'static Object> {
        let offset = pointer.wrapping_sub(TABLE.as_ptr() as usize);
        TABLE.get(offset / size_of::<Object>()).filter(|_| offset.is_multiple_of(size_of::<Object>())).or_else(|| {
            let hash = hash_of((Kind::Adopted, pointer));
            probes(hash).find(|object| object.hash.load(Acquire) == hash)
        })
    }
}
