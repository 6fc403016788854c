//! Recognises a binary that has Node in it, whatever it is called, and finds V8's parts in it.

use std::ops::Range;

use fathom_symbols::{Binary, Bytes, ModuleAddress};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::engine_code::{EngineCode, Symbol};
use super::layout::{Constants, Layout};
use crate::bytes::u32_at;

/// Each build of Node exports it to its addons.
const NODE_EXPORT: &str = "node_module_register";
const CONSTANT_PREFIX: &str = "v8dbg_";
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
/// The builtins take over a megabyte.
const MIN_BUILTINS_BYTES: u64 = 512 << 10;
const COARSE_STEP_BYTES: usize = 4096;
/// V8 aligns each builtin to this.
const FINE_STEP_BYTES: u64 = 32;

pub struct Build {
    pub layout: Layout,
    /// The code that V8 has generated ahead of time: its interpreter, its stubs and much of the standard library.
    pub builtins: Range<ModuleAddress>,
    pub builtins_code: Bytes,
    pub engine_code: EngineCode,
    /// The size of each bytecode, for each of the three widths of its operands. Empty in some stripped binaries.
    pub bytecode_sizes: Vec<u8>,
}

impl Build {
    /// None for a binary without Node. The error completes "JavaScript's frames are missing, as".
    pub fn of(binary: &Binary) -> Option<Result<Build, String>> {
        if !binary.exports(NODE_EXPORT) {
            return None;
        }
        Some(Build::read(binary, &binary.elf()?))
    }

    fn read(binary: &Binary, elf: &object::File) -> Result<Build, String> {
        let mut constants = Constants(Default::default());
        let mut functions = Vec::new();
        let mut bytecode_sizes = Vec::new();

        for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(ObjectSymbol::is_definition) {
            let Ok(name) = symbol.name() else { continue };
            let bytes = || binary.bytes_from(ModuleAddress(symbol.address()));
            if symbol.kind() == SymbolKind::Text {
                functions
                    .push(Symbol { name, range: symbol.address()..symbol.address().saturating_add(symbol.size()) });
            } else if let Some(name) = name.strip_prefix(CONSTANT_PREFIX) {
                // A constant of 0 has no bytes in the file.
                let value = bytes().and_then(|bytes| u32_at(&bytes, 0)).unwrap_or(0);
                constants.0.insert(name, value as i32);
            } else if name == BYTECODE_SIZES {
                bytecode_sizes = bytes().and_then(|bytes| bytes.slice(0, symbol.size())).map_or(vec![], |b| b.to_vec());
            }
        }
        let layout = Layout::of(&constants)?;
        let not_found = || "its builtins were not found".to_owned();
        let builtins = find_builtins(binary, elf).ok_or_else(not_found)?;
        let code = binary.bytes_from(builtins.start).and_then(|code| code.slice(0, builtins.end - builtins.start));
        let builtins_code = code.ok_or_else(not_found)?;
        Ok(Build { layout, builtins, builtins_code, engine_code: EngineCode::of(functions), bytecode_sizes })
    }
}

/// The builtins are the longest stretch of code without an unwind table. That holds in a stripped binary too.
fn find_builtins(binary: &Binary, elf: &object::File) -> Option<Range<ModuleAddress>> {
    let section = elf.section_by_name(".text")?;
    let text_bytes = section.data().ok()?.len() as u64;
    let text = section.address()..section.address().checked_add(text_bytes)?;
    let lacks_table =
        |address: u64| text.contains(&address) && binary.function_around(ModuleAddress(address)).is_none();
    let mut longest = 0..0;
    let mut current = None;
    for address in text.clone().step_by(COARSE_STEP_BYTES) {
        if !lacks_table(address) {
            current = None;
            continue;
        }
        let start = *current.get_or_insert(address);
        if address - start > longest.end - longest.start {
            longest = start..address;
        }
    }
    if longest.end - longest.start < MIN_BUILTINS_BYTES {
        return None;
    }
    while lacks_table(longest.start.wrapping_sub(FINE_STEP_BYTES)) {
        longest.start -= FINE_STEP_BYTES;
    }
    while lacks_table(longest.end) {
        longest.end += 1;
    }
    Some(ModuleAddress(longest.start)..ModuleAddress(longest.end))
}
