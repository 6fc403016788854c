//! Source lines for the OpenCL kernels that PoCL compiles.
//!
//! What runs is a launcher with the kernel inlined, and PoCL 3 gives that no line table. The kernel is also compiled by
//! itself, with lines and to nearly the same instructions, so the two are matched with a diff.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use object::{Object, ObjectSymbol};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use crate::{Binary, ModuleAddress};

const KERNEL_PREFIX: &str = "_pocl_kernel_";
const LAUNCHER_SUFFIXES: [&str; 2] = ["_workgroup", "_workgroup_fast"];
/// How long the diff of one launcher may take before it gets coarser.
const DIFF_TIME_LIMIT: Duration = Duration::from_secs(2);

pub fn is_launcher(symbol: &str) -> bool {
    kernel_of(symbol).is_some()
}

/// The symbol of the kernel that a launcher runs.
fn kernel_of(launcher: &str) -> Option<&str> {
    let kernel = LAUNCHER_SUFFIXES.iter().find_map(|suffix| launcher.strip_suffix(suffix))?;
    kernel.starts_with(KERNEL_PREFIX).then_some(kernel)
}

/// Maps the instructions of launchers to the matching ones of their kernels.
#[derive(Default)]
pub struct KernelAddresses(BTreeMap<ModuleAddress, ModuleAddress>);

impl KernelAddresses {
    pub fn of(binary: &Binary) -> KernelAddresses {
        let mut addresses = KernelAddresses::default();
        let Some(elf) = binary.elf() else { return addresses };
        let symbols: BTreeMap<&str, object::Symbol> =
            elf.dynamic_symbols().filter_map(|symbol| Some((symbol.name().ok()?, symbol))).collect();
        for (name, launcher) in &symbols {
            if let Some(kernel) = kernel_of(name).and_then(|kernel| symbols.get(kernel))
                && let Some(launcher) = Function::decode(binary, launcher)
                && let Some(kernel) = Function::decode(binary, kernel)
            {
                addresses.add_matches(&launcher, &kernel);
            }
        }
        addresses
    }

    /// The kernel's instruction that matches one of a launcher. One without a match gets that of the last matched one
    /// before it.
    pub fn find(&self, in_launcher: ModuleAddress) -> Option<ModuleAddress> {
        let (_, in_kernel) = self.0.range(..=in_launcher).next_back()?;
        Some(*in_kernel)
    }

    fn add_matches(&mut self, launcher: &Function, kernel: &Function) {
        self.0.insert(launcher.start, kernel.start);
        let deadline = Instant::now() + DIFF_TIME_LIMIT;
        for part in
            capture_diff_slices_deadline(Algorithm::Myers, &launcher.mnemonics, &kernel.mnemonics, Some(deadline))
        {
            let DiffOp::Equal { old_index, new_index, len } = part else { continue };
            for offset in 0..len {
                self.0.insert(launcher.addresses[old_index + offset], kernel.addresses[new_index + offset]);
            }
        }
    }
}

/// The instructions of a function, with one entry for each in both lists.
struct Function {
    start: ModuleAddress,
    addresses: Vec<ModuleAddress>,
    mnemonics: Vec<u32>,
}

impl Function {
    fn decode(binary: &Binary, symbol: &object::Symbol) -> Option<Function> {
        let start = ModuleAddress(symbol.address());
        let code = binary.bytes_from(start)?.slice(0, symbol.size())?;
        let (addresses, mnemonics) = binary
            .processor
            .operations(&code, start.0)
            .into_iter()
            .map(|operation| (ModuleAddress(operation.address), operation.mnemonic))
            .unzip();
        Some(Function { start, addresses, mnemonics })
    }
}
