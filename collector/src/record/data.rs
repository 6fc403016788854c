//! Says what lies at the address of a page fault or a load.

use std::collections::BTreeMap;
use std::sync::Arc;

use fathom_schemas::stored::{Access, data_kind};
use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use crate::binary::MappedFile;
use crate::pmu::data_source::Load;
use crate::symbols::Variables;

/// A function may use this much below the stack pointer, and a new frame is touched before the stack has grown.
const BELOW_POINTER_BYTES: u64 = 4096;
const USUAL_STACK_BYTES: u64 = 8 << 20;

/// A process's mappings of data: by start, each one's end and path.
#[derive(Clone, Debug, Default)]
pub struct DataMap(BTreeMap<u64, (u64, Arc<str>)>);

impl DataMap {
    /// The kernel reports no unmapping, so a new mapping replaces whatever it covers.
    pub fn insert(&mut self, mapping: &MappedFile) {
        let (start, end) = (mapping.start, mapping.end);
        let overlapped = self.0.range(..end).rev().take_while(|(_, (old_end, _))| *old_end > start);
        for (old_start, (old_end, path)) in overlapped.map(|(start, old)| (*start, old.clone())).collect::<Vec<_>>() {
            self.0.remove(&old_start);
            self.0.extend((old_start < start).then(|| (old_start, (start, path.clone()))));
            self.0.extend((old_end > end).then_some((end, (old_end, path))));
        }
        self.0.insert(start, (end, mapping.plain_path().to_string_lossy().into()));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The mapping's start and path.
    pub fn find(&self, address: u64) -> Option<(u64, &str)> {
        self.0
            .range(..=address)
            .next_back()
            .filter(|(_, (end, _))| address < *end)
            .map(|(start, (_, path))| (*start, &**path))
    }
}

#[derive(Default)]
pub struct DataNames {
    /// By module.
    variables: FxHashMap<u64, Variables>,
}

impl DataNames {
    fn describe(
        &mut self,
        address: u64,
        sp: Option<u64>,
        space: &AddressSpace,
        data: &DataMap,
    ) -> (&'static str, Option<String>) {
        if address >> 63 == 1 {
            return (data_kind::KERNEL, None);
        }
        if let Some((module, own)) = space.owner_of(address) {
            let read = || module.binary.as_deref().map(Variables::of).unwrap_or_default();
            return match self.variables.entry(module.key).or_insert_with(read).whole_name(own) {
                Some(name) => (data_kind::GLOBAL, Some(name)),
                None if space.find(address).is_some() => (data_kind::FILE, Some(module.row.path.clone())),
                None => (data_kind::GLOBAL, Some(format!("[{}]", module.row.name))),
            };
        }
        let is_near =
            sp.is_some_and(|sp| address.wrapping_sub(sp.wrapping_sub(BELOW_POINTER_BYTES)) < USUAL_STACK_BYTES);
        let code = || space.find(address).map(|region| (region.file.start, region.module.row.path.as_str()));
        match data.find(address).or_else(code) {
            Some((_, "[stack]")) => (data_kind::STACK, None),
            Some((_, "[heap]")) => (data_kind::HEAP, None),
            Some((_, path)) if path.starts_with('/') && !["//anon", "/dev/zero", "/anon_hugepage"].contains(&path) => {
                (data_kind::FILE, Some(path.to_owned()))
            }
            Some(found) if is_near && sp.and_then(|sp| data.find(sp)) == Some(found) => (data_kind::STACK, None),
            Some(_) => (data_kind::ANONYMOUS, None),
            None => (if is_near { data_kind::STACK } else { data_kind::UNKNOWN }, None),
        }
    }

    /// The row of an access, but for its time, thread, stack and weight.
    pub fn access(
        &mut self,
        (address, load): (u64, Option<Load>),
        sp: Option<u64>,
        space: &AddressSpace,
        data: &DataMap,
    ) -> Access {
        let (kind, object) = self.describe(address, sp, space, data);
        Access {
            address: Some(address),
            kind: kind.to_owned(),
            object,
            level: load.map(|load| load.level.to_owned()),
            latency: load.map(|load| load.latency),
            is_contended: load.is_some_and(|load| load.is_contended),
            ..Access::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::binary::Identity;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_address_belongs_to_its_latest_mapping(maps in prop::collection::vec((0..40u64, 1..20u64), 1..12)) {
            let (mut data, mut model) = (DataMap::default(), vec![None; 60]);
            for (number, (start, length)) in maps.into_iter().enumerate() {
                let path = format!("/{number}");
                data.insert(&MappedFile { start, end: start + length, offset: 0, path: path.clone().into(), identity: Identity::Inode(0) });
                model[start as usize..(start + length) as usize].fill(Some(path));
            }
            prop_assert!((0..).zip(model).all(|(address, path)| data.find(address).map(|found| found.1) == path.as_deref()));
        }
    }
}
