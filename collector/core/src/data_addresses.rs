//! Says what lies at a data address, such as that of a page fault or a load: a variable, a file, the heap or a stack.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fathom_schemas::stored::{Access, data_kind};
use fathom_symbols::Variables;
use rustc_hash::FxHashMap;

use crate::mapping::is_path_of_file;
use crate::{AddressSpace, Load, MappedFile, ModuleKey};

/// A function may use this much below the stack pointer, and a new frame is touched before the stack has grown.
const BELOW_STACK_POINTER_BYTES: u64 = 4096;
/// An address up to this far above the stack pointer may be on the thread's stack.
const USUAL_STACK_BYTES: u64 = 8 << 20;
const FIRST_KERNEL_ADDRESS: u64 = 1 << 63;

#[derive(Clone, Debug)]
struct DataMapping {
    end: u64,
    path: Arc<str>,
}

/// A process's mappings that are not executable.
#[derive(Clone, Debug, Default)]
pub struct DataMap {
    by_start: BTreeMap<u64, DataMapping>,
}

impl DataMap {
    /// Adds a mapping, which replaces whatever it covers: the kernel reports no unmapping.
    pub fn insert(&mut self, new: &MappedFile) {
        let overlapped = self.by_start.range(..new.end).rev().take_while(|(_, old)| old.end > new.start);
        let overlapped: Vec<_> = overlapped.map(|(start, old)| (*start, old.clone())).collect();
        for (old_start, old) in overlapped {
            self.by_start.remove(&old_start);
            if old_start < new.start {
                self.by_start.insert(old_start, DataMapping { end: new.start, path: old.path.clone() });
            }
            if old.end > new.end {
                self.by_start.insert(new.end, old);
            }
        }
        self.by_start.insert(new.start, DataMapping { end: new.end, path: new.path.to_string_lossy().into() });
    }

    pub fn count(&self) -> usize {
        self.by_start.len()
    }

    /// The path of the mapping that contains `address`.
    pub fn path_at(&self, address: u64) -> Option<&str> {
        let (_, mapping) = self.find(address)?;
        Some(&mapping.path)
    }

    /// The mapping that contains `address`, with its start.
    fn find(&self, address: u64) -> Option<(&u64, &DataMapping)> {
        self.by_start.range(..=address).next_back().filter(|(_, mapping)| address < mapping.end)
    }

    fn are_in_one_mapping(&self, first: u64, second: u64) -> bool {
        self.find(first).is_some_and(|(start, mapping)| (*start..mapping.end).contains(&second))
    }
}

/// A page fault or a sampled load.
#[derive(Clone, Copy, Debug)]
pub struct DataAccess {
    pub address: u64,
    pub load: Option<Load>,
    /// The thread's stack pointer, which tells its stack from other anonymous memory.
    pub stack_pointer: Option<u64>,
}

impl DataAccess {
    fn is_near_stack_pointer(&self) -> bool {
        let Some(stack_pointer) = self.stack_pointer else { return false };
        let lowest = stack_pointer.wrapping_sub(BELOW_STACK_POINTER_BYTES);
        self.address.wrapping_sub(lowest) < USUAL_STACK_BYTES
    }
}

struct DataObject {
    /// One of `data_kind`.
    kind: &'static str,
    name: Option<String>,
}

impl DataObject {
    fn unnamed(kind: &'static str) -> DataObject {
        DataObject { kind, name: None }
    }

    fn named(kind: &'static str, name: impl Into<String>) -> DataObject {
        DataObject { kind, name: Some(name.into()) }
    }
}

/// Names the objects at data addresses. It keeps each module's variables once it has read them.
#[derive(Default)]
pub struct DataNames {
    variables: FxHashMap<ModuleKey, Variables>,
}

impl DataNames {
    /// The row of an access. Its time, thread, stack and weight are left for the caller to fill.
    pub fn row(&mut self, access: DataAccess, code: &AddressSpace, data: &DataMap) -> Access {
        let object = self.object(access, code, data);
        Access {
            address: Some(access.address),
            kind: object.kind.to_owned(),
            object: object.name,
            level: access.load.map(|load| load.level.to_owned()),
            latency: access.load.map(|load| load.latency_cycles),
            is_contended: access.load.is_some_and(|load| load.is_contended),
            ..Access::default()
        }
    }

    fn object(&mut self, access: DataAccess, code: &AddressSpace, data: &DataMap) -> DataObject {
        let address = access.address;
        if address >= FIRST_KERNEL_ADDRESS {
            return DataObject::unnamed(data_kind::KERNEL);
        }
        if let Some((module, module_address)) = code.owner_of(address) {
            let read_variables = || module.binary.as_deref().map(Variables::of).unwrap_or_default();
            let variables = self.variables.entry(module.key).or_insert_with(read_variables);
            return match variables.name(module_address) {
                Some(name) => DataObject::named(data_kind::GLOBAL, name),
                None if code.find(address).is_some() => DataObject::named(data_kind::FILE, &module.row.path),
                None => DataObject::named(data_kind::GLOBAL, format!("[{}]", module.row.name)),
            };
        }
        let path_of_code = || code.find(address).map(|region| region.module.row.path.as_str());
        // Only the main thread's stack has a name. Another's is the mapping that its stack pointer is in.
        let is_in_own_stack = || access.stack_pointer.is_some_and(|pointer| data.are_in_one_mapping(pointer, address));
        match data.path_at(address).or_else(path_of_code) {
            Some("[stack]") => DataObject::unnamed(data_kind::STACK),
            Some("[heap]") => DataObject::unnamed(data_kind::HEAP),
            Some(path) if is_path_of_file(Path::new(path)) => DataObject::named(data_kind::FILE, path),
            Some(_) if access.is_near_stack_pointer() && is_in_own_stack() => DataObject::unnamed(data_kind::STACK),
            Some(_) => DataObject::unnamed(data_kind::ANONYMOUS),
            None if access.is_near_stack_pointer() => DataObject::unnamed(data_kind::STACK),
            None => DataObject::unnamed(data_kind::UNKNOWN),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::mapping;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_address_belongs_to_its_latest_mapping(maps in prop::collection::vec((0..40u64, 1..20u64), 1..12)) {
            let mut data = DataMap::default();
            let mut model = vec![None; 60];
            for (number, (start, length)) in maps.into_iter().enumerate() {
                let path = format!("/{number}");
                data.insert(&mapping(start..start + length, &path));
                model[start as usize..(start + length) as usize].fill(Some(path));
            }
            prop_assert!((0..).zip(model).all(|(address, path)| data.path_at(address) == path.as_deref()));
        }
    }
}
