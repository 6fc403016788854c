//! What the daemon keeps between runs, within a memory bound, so that a program's second run is symbolized at once.

use std::sync::Arc;

use crate::BinaryCache;
use crate::kernel::KernelSymbolsCache;
use crate::module_symbols::SymbolsCache;

const SYMBOLS_BUDGET_BYTES: u64 = 192 << 20;

/// Opened binaries, their parsed symbols, and the kernel's symbols.
pub struct Cache {
    pub binaries: Arc<BinaryCache>,
    pub(crate) symbols: SymbolsCache,
    pub(crate) kernel: KernelSymbolsCache,
}

impl Default for Cache {
    fn default() -> Cache {
        Cache {
            binaries: Arc::default(),
            symbols: SymbolsCache::new(SYMBOLS_BUDGET_BYTES),
            kernel: KernelSymbolsCache::default(),
        }
    }
}

impl Cache {
    /// An estimate of the memory in use.
    pub fn bytes(&self) -> u64 {
        self.binaries.bytes() + self.symbols.bytes()
    }
}
