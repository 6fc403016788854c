//! Where a process has code, at one moment.

use std::sync::Arc;

use fathom_symbols::{Bytes, ModuleAddress};
use fathom_unwind::CallSite;

use crate::{MappedFile, Module};

/// How many regions below an address are tried as the owner of its data.
const OWNER_SEARCH_REGIONS: usize = 3;

/// An executable mapping, with its module.
#[derive(Clone, Debug)]
pub struct Region {
    pub file: MappedFile,
    pub module: Arc<Module>,
}

impl Region {
    /// A runtime address in the region as the module's symbols state it. Code without a file keeps its address.
    pub fn module_address(&self, address: u64) -> ModuleAddress {
        if self.module.binary.is_none() && !self.file.is_file() {
            return ModuleAddress(address);
        }
        let file_offset = (address - self.file.start).wrapping_add(self.file.offset);
        self.module.address_of(file_offset)
    }
}

/// Regions in order of address, none overlapping.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    regions: Vec<Region>,
}

impl AddressSpace {
    /// Adds a region, which replaces whatever it covers: the kernel reports no unmapping.
    pub fn insert(&mut self, new: Region) {
        let start = new.file.start;
        let end = new.file.end;
        let first = self.regions.partition_point(|old| old.file.end <= start);
        let after = self.regions.partition_point(|old| old.file.start < end).max(first);
        let overlapped = &self.regions[first..after];

        // The first and last of those may stick out, and then keep that part.
        let mut replacement = Vec::with_capacity(3);
        if let Some(old) = overlapped.first().filter(|old| old.file.start < start) {
            let mut head = old.clone();
            head.file.end = start;
            replacement.push(head);
        }
        replacement.push(new);
        if let Some(old) = overlapped.last().filter(|old| old.file.end > end) {
            let mut tail = old.clone();
            tail.file.offset = old.file.offset.wrapping_add(end - old.file.start);
            tail.file.start = end;
            replacement.push(tail);
        }
        self.regions.splice(first..after, replacement);
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    pub fn find(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.file.end <= address);
        self.regions.get(index).filter(|region| region.file.start <= address)
    }

    /// The `length` bytes of code that end at `address`, from its file.
    pub fn code_before(&self, address: u64, length: u64) -> Option<Bytes> {
        let start = address.checked_sub(length)?;
        let region = self.find(start)?;
        let binary = region.module.binary.as_ref()?;
        binary.bytes_from(region.module_address(start))?.slice(0, length)
    }

    /// The call that ends at `return_address`, from its file.
    pub fn call_before(&self, return_address: u64) -> Option<CallSite> {
        let in_call = return_address.checked_sub(1)?;
        let region = self.find(in_call)?;
        region.module.binary.as_ref()?.call_before(region.module_address(in_call) + 1)
    }

    /// The runtime address of the function that contains `address`.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        let region = self.find(address)?;
        let module_address = region.module_address(address);
        let function = region.module.binary.as_ref()?.function_around(module_address)?;
        Some(address.wrapping_sub(module_address - function.start))
    }

    /// The module that has loaded `address` as code or data, and the address as its symbols state it.
    pub fn owner_of(&self, address: u64) -> Option<(&Arc<Module>, ModuleAddress)> {
        // Data lies after its module's code, or in old layouts just before it.
        let next = self.regions.partition_point(|region| region.file.start <= address);
        let nearby = &self.regions[next.saturating_sub(OWNER_SEARCH_REGIONS)..self.regions.len().min(next + 1)];
        nearby.iter().find_map(|Region { file, module }| {
            let module_address = module.binary.as_ref()?.loaded_address(file.range(), address)?;
            Some((module, module_address))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ModuleKey;
    use crate::testing::mapping;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn every_address_belongs_to_its_latest_mapping(maps in prop::collection::vec((0..40u64, 1..20u64, 0..99u64), 1..12)) {
            let mut space = AddressSpace::default();
            let mut model = [None; 60];
            for (key, (start, length, offset)) in (0..).map(ModuleKey).zip(maps) {
                let file = MappedFile { offset, ..mapping(start..start + length, "/lib") };
                space.insert(Region { file, module: Arc::new(Module { key, row: Default::default(), binary: None }) });
                for within in 0..length {
                    model[(start + within) as usize] = Some((key, ModuleAddress(offset + within)));
                }
            }
            for (address, expected) in (0..).zip(model) {
                prop_assert_eq!(space.find(address).map(|region| (region.module.key, region.module_address(address))), expected);
            }
        }
    }
}
