//! Reads objects from V8's heap, while the target runs on and its collector moves them.
//!
//! A field holds a small integer (a *Smi*) in its upper half, or an object's address with the lowest bit set. An object
//! begins with its *map*, which holds its type. An object that has moved has no map where it was, so reads of it fail.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use fathom_core::{MonotonicNs, System, Tid};
use rustc_hash::FxHashMap;

use super::binary::Build;
use super::layout::{Layout, WORD};
use crate::bytes::{u16_at, u64_at};

/// An array has its length after its map, and then its elements.
const ARRAY_LENGTH: u64 = WORD;
const ARRAY_ELEMENTS: u64 = 2 * WORD;
const MAX_TABLE_BYTES: u64 = 8 << 20;
/// V8 has a few hundred maps for its own objects.
const MAX_KNOWN_MAPS: usize = 4096;
const USER_ADDRESSES_END: u64 = if cfg!(target_arch = "aarch64") { 1 << 48 } else { 1 << 47 };
const WEAK_BIT: u64 = 2;

/// The value of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tagged(pub u64);

impl Tagged {
    /// Where the object begins. None if this is not a pointer to one.
    pub fn address(self) -> Option<u64> {
        (self.0 % WORD == 1 && self.0 < USER_ADDRESSES_END).then(|| self.0 - 1)
    }

    pub fn smi(self) -> Option<i32> {
        (self.0 as u32 == 0).then_some((self.0 >> 32) as i32)
    }

    /// A Smi that is not negative.
    pub fn count(self) -> Option<u32> {
        u32::try_from(self.smi()?).ok()
    }

    /// The same pointer, if it was a weak one.
    pub fn strong(self) -> Tagged {
        Tagged(self.0 & !WEAK_BIT)
    }
}

/// An object's first bytes, which may reach beyond its end.
pub struct Object {
    pub address: u64,
    pub instance_type: u16,
    pub bytes: Vec<u8>,
}

impl Object {
    pub fn field(&self, offset: u64) -> Option<Tagged> {
        u64_at(&self.bytes, offset as usize).map(Tagged)
    }

    /// One of an array's first elements.
    pub fn element(&self, index: u64) -> Option<Tagged> {
        if index >= self.length()? { None } else { self.field(ARRAY_ELEMENTS + index * WORD) }
    }

    pub fn length(&self) -> Option<u64> {
        self.field(ARRAY_LENGTH)?.count().map(u64::from)
    }

    /// The first `count` fields after the map.
    pub fn fields(&self, count: u64) -> impl Iterator<Item = Tagged> {
        (1..=count).filter_map(|index| self.field(index * WORD))
    }
}

pub struct Heap {
    pub build: Arc<Build>,
    system: Rc<dyn System>,
    /// Any thread of the process.
    tid: Tid,
    /// The maps of V8's own objects, which never move.
    types_by_map: RefCell<FxHashMap<Tagged, u16>>,
}

impl Heap {
    /// How much of an object is read at once. All fields at fixed places lie within it.
    const OBJECT_BYTES: u64 = 128;

    pub fn new(build: Arc<Build>, system: Rc<dyn System>, tid: Tid) -> Heap {
        Heap { build, system, tid, types_by_map: RefCell::default() }
    }

    pub fn layout(&self) -> &Layout {
        &self.build.layout
    }

    pub fn tid(&self) -> Tid {
        self.tid
    }

    pub fn now(&self) -> MonotonicNs {
        self.system.now()
    }

    /// Whether the process has ended, or become another program.
    pub fn is_gone(&self) -> bool {
        let any_map = self.types_by_map.borrow().keys().next().copied();
        any_map.is_some_and(|map| self.field(map, 0).is_none())
    }

    /// As many of the bytes as can be read.
    pub fn bytes_up_to(&self, address: u64, length: u64) -> Vec<u8> {
        self.system.read_memory(self.tid, address, length as usize)
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        Some(self.bytes_up_to(address, length)).filter(|bytes| bytes.len() as u64 == length)
    }

    /// A field of an object whose type is not checked.
    pub fn field(&self, object: Tagged, offset: u64) -> Option<Tagged> {
        u64_at(&self.bytes_up_to(object.address()? + offset, WORD), 0).map(Tagged)
    }

    pub fn type_of_map(&self, map: Tagged) -> Option<u16> {
        let mut known = self.types_by_map.borrow_mut();
        if let Some(&instance_type) = known.get(&map) {
            return Some(instance_type);
        }
        // A map's own map is the map of all maps, which is its own.
        let bytes = self.bytes_up_to(map.address()?, self.layout().map_type + 2);
        let map_of_maps = Tagged(u64_at(&bytes, 0)?);
        let outermost = self.field(map_of_maps, 0)?;
        if outermost != map_of_maps && self.field(outermost, 0)? != outermost {
            return None;
        }
        let instance_type = u16_at(&bytes, self.layout().map_type as usize)?;
        if instance_type < self.layout().types.first_api_object && known.len() < MAX_KNOWN_MAPS {
            known.insert(map, instance_type);
        }
        Some(instance_type)
    }

    pub fn object(&self, pointer: Tagged) -> Option<Object> {
        let address = pointer.address()?;
        let bytes = self.bytes_up_to(address, Heap::OBJECT_BYTES);
        Some(Object { address, instance_type: self.type_of_map(Tagged(u64_at(&bytes, 0)?))?, bytes })
    }

    pub fn object_of_type(&self, pointer: Tagged, instance_type: u16) -> Option<Object> {
        self.object(pointer).filter(|object| object.instance_type == instance_type)
    }

    /// The first `count` elements of an array.
    pub fn elements(&self, array: &Object, count: u64) -> Option<Vec<Tagged>> {
        if count > array.length()? || count * WORD > MAX_TABLE_BYTES {
            return None;
        }
        let bytes = self.bytes(array.address + ARRAY_ELEMENTS, count * WORD)?;
        Some(bytes.as_chunks().0.iter().map(|word| Tagged(u64::from_le_bytes(*word))).collect())
    }

    pub fn byte_array(&self, pointer: Tagged) -> Option<Vec<u8>> {
        let types = &self.layout().types;
        let array = self.object(pointer)?;
        if array.instance_type != types.byte_array && Some(array.instance_type) != types.trusted_byte_array {
            return None;
        }
        self.contents(&array, ARRAY_ELEMENTS)
    }

    /// The bytes of an array that begin at `offset`.
    pub fn contents(&self, array: &Object, offset: u64) -> Option<Vec<u8>> {
        let length = array.length().filter(|&length| length <= MAX_TABLE_BYTES)?;
        match array.bytes.get(offset as usize..(offset + length) as usize) {
            Some(bytes) => Some(bytes.to_vec()),
            None => self.bytes(array.address + offset, length),
        }
    }
}
