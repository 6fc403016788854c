//! Where a process has code, at one moment.

use std::sync::Arc;

use super::modules::Module;
use crate::binary::MappedFile;
use crate::inject::is_agent;
use crate::sys::bytes::Bytes;

#[derive(Clone, Debug)]
pub struct Region {
    pub file: MappedFile,
    pub module: Arc<Module>,
}

impl Region {
    /// A runtime address as the module counts it. Code without a file keeps its runtime address.
    pub fn module_address(&self, address: u64) -> u64 {
        if self.module.binary.is_none() && !self.file.is_file() {
            return address;
        }
        self.module.address_of((address - self.file.start).wrapping_add(self.file.offset))
    }
}

/// Regions in order of address, none overlapping.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    regions: Vec<Region>,
    has_agent: bool,
}

impl AddressSpace {
    /// The kernel reports no unmapping, so a new region replaces whatever it covers.
    pub fn insert(&mut self, new: Region) {
        self.has_agent |= is_agent(&new.module.row.name);
        let (start, end) = (new.file.start, new.file.end);
        let first = self.regions.partition_point(|old| old.file.end <= start);
        let after = self.regions.partition_point(|old| old.file.start < end).max(first);
        let covered = &self.regions[first..after];
        let head = covered.first().filter(|old| old.file.start < start).cloned().map(|mut old| {
            old.file.end = start;
            old
        });
        let tail = covered.last().filter(|old| old.file.end > end).cloned().map(|mut old| {
            old.file.offset = old.file.offset.wrapping_add(end - old.file.start);
            old.file.start = end;
            old
        });
        self.regions.splice(first..after, head.into_iter().chain([new]).chain(tail));
    }

    pub fn has_agent(&self) -> bool {
        self.has_agent
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The `length` bytes of code that end at `address`, from its file.
    pub fn code_before(&self, address: u64, length: u64) -> Option<Bytes> {
        let start = address.checked_sub(length)?;
        let region = self.find(start)?;
        region.module.binary.as_ref()?.bytes_from(region.module_address(start))?.slice(0, length)
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        let region = self.find(address)?;
        let own = region.module_address(address);
        Some(address.wrapping_sub(own - region.module.binary.as_ref()?.function_around(own)?.start))
    }

    /// The module that has loaded `address` as code or data, and the address as that module counts it.
    pub fn owner_of(&self, address: u64) -> Option<(&Arc<Module>, u64)> {
        // Data lies after its module's code, or in old layouts just before it.
        let after = self.regions.partition_point(|region| region.file.start <= address);
        self.regions[after.saturating_sub(3)..self.regions.len().min(after + 1)].iter().find_map(
            |Region { file, module }| {
                let own = module.binary.as_ref()?.loaded_address(file, address)?;
                Some((module, own))
            },
        )
    }

    pub fn find(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.file.end <= address);
        self.regions.get(index).filter(|region| region.file.start <= address)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::binary::Identity;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn every_address_belongs_to_its_latest_mapping(maps in prop::collection::vec((0..40u64, 1..20u64, 0..99u64), 1..12)) {
            let (mut space, mut model) = (AddressSpace::default(), [None; 60]);
            for (key, (start, length, offset)) in (0..).zip(maps) {
                let file = MappedFile { start, end: start + length, offset, path: "/lib".into(), identity: Identity::Inode(key) };
                space.insert(Region { file, module: Arc::new(Module { key, row: Default::default(), binary: None }) });
                (0..length).for_each(|within| model[(start + within) as usize] = Some((key, offset + within)));
            }
            for (address, expected) in (0..).zip(model) {
                prop_assert_eq!(space.find(address).map(|region| (region.module.key, region.module_address(address))), expected);
            }
        }
    }
}
