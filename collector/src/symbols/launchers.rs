//! Lines for PoCL's kernels. What runs is a launcher with the kernel inlined, and PoCL 3 gives that no line table.
//! The kernel is also compiled by itself, with lines and to nearly the same instructions, so the two are matched.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use object::{Object, ObjectSymbol};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use crate::arch;
use crate::binary::Binary;

const PREFIX: &str = "_pocl_kernel_";
const SUFFIXES: [&str; 2] = ["_workgroup", "_workgroup_fast"];
/// After this the matching gets coarser.
const PATIENCE: Duration = Duration::from_secs(2);

/// The symbol of the kernel that a launcher runs.
pub fn kernel_of(symbol: &str) -> Option<&str> {
    SUFFIXES.iter().find_map(|suffix| symbol.strip_suffix(suffix)).filter(|kernel| kernel.starts_with(PREFIX))
}

/// From each address of a launcher on, the address in its kernel that stands for it.
pub struct Twins(BTreeMap<u64, u64>);

impl Twins {
    pub fn of(binary: &Binary) -> Twins {
        let (mut twins, elf) = (BTreeMap::new(), binary.elf());
        let symbols = elf.iter().flat_map(|elf| elf.dynamic_symbols());
        let symbols: BTreeMap<&str, _> =
            symbols.filter_map(|symbol| Some((symbol.name().ok()?, (symbol.address(), symbol.size())))).collect();
        let code = |&(address, size): &(u64, u64)| {
            let bytes = binary.bytes_from(address)?.slice(0, size)?;
            Some(arch::operations(&bytes, address).unzip::<_, _, Vec<u64>, Vec<u32>>())
        };
        for (name, launcher) in &symbols {
            let Some(kernel) = kernel_of(name).and_then(|kernel| symbols.get(kernel)) else { continue };
            let Some(((places, operations), (twin_places, twin_operations))) = code(launcher).zip(code(kernel)) else {
                continue;
            };
            twins.insert(launcher.0, kernel.0);
            for step in capture_diff_slices_deadline(
                Algorithm::Myers,
                &operations,
                &twin_operations,
                Some(Instant::now() + PATIENCE),
            ) {
                if let DiffOp::Equal { old_index, new_index, len } = step {
                    twins.extend((0..len).map(|offset| (places[old_index + offset], twin_places[new_index + offset])));
                }
            }
        }
        Twins(twins)
    }

    pub fn find(&self, address: u64) -> Option<u64> {
        self.0.range(..=address).next_back().map(|(_, twin)| *twin)
    }
}
