//! A binary's function symbols, from every table that it has.

use std::io::{self, Write};
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SectionKind, SymbolKind};
use rustc_hash::FxHashMap;

use super::demangle::{is_mangled, without_suffix};
use crate::arch;
use crate::binary::{Binary, dynamic_symbols};

const MAX_MINI_DEBUG_BYTES: usize = 256 << 20;

struct Symbol {
    start: u64,
    size: u64,
    name: Range<usize>,
    /// An index into the files, for a symbol that is local to one.
    file: Option<u32>,
}

#[derive(Default)]
pub struct SymbolTable {
    symbols: Vec<Symbol>,
    /// Copied out, so that they outlive changes to the file.
    names: String,
    files: Vec<String>,
}

pub fn leading_underscores(name: &str) -> usize {
    name.len() - name.trim_start_matches('_').len()
}

impl SymbolTable {
    /// `debug_file` may be `binary` itself.
    pub fn of(binary: &Binary, debug_file: &Binary, is_vdso: bool) -> SymbolTable {
        let mut table = SymbolTable::default();
        let Some(elf) = binary.elf() else { return table };
        let debug_elf = debug_file.elf();
        let full = debug_elf.as_ref().filter(|file| file.symbol_table().is_some()).unwrap_or(&elf);
        table.add_all(binary, full, full.symbols());
        table.add_all(binary, &elf, elf.dynamic_symbols());
        if let Some(mini) = mini_debug_file(binary, &elf)
            && let Ok(mini) = object::File::parse(mini.as_slice())
        {
            table.add_all(binary, &mini, mini.symbols());
        }
        if elf.sections().next().is_none() {
            dynamic_symbols(binary, |start, size, name| table.add(start, size, name));
        }
        table.join_copies_to_their_functions();
        table.add_stubs(binary, &elf);
        if is_vdso {
            table.follow_jumps(binary);
        }
        // Of several names for one function, the public one has the fewest leading underscores.
        let SymbolTable { symbols, names, .. } = &mut table;
        let rank = |symbol: &Symbol| {
            let name = &names[symbol.name.clone()];
            (symbol.size == 0, leading_underscores(name), name.len(), name)
        };
        symbols.sort_unstable_by(|a, b| a.start.cmp(&b.start).then_with(|| rank(a).cmp(&rank(b))));
        symbols.dedup_by_key(|symbol| symbol.start);
        table
    }

    fn add(&mut self, start: u64, size: u64, name: &[u8]) {
        let at = self.names.len();
        self.names.push_str(&String::from_utf8_lossy(name));
        self.symbols.push(Symbol { start, size, name: at..self.names.len(), file: None });
    }

    fn add_all<'a>(
        &mut self,
        binary: &Binary,
        elf: &object::File<'a>,
        symbols: impl Iterator<Item = impl ObjectSymbol<'a>>,
    ) {
        // A source file's symbol comes before its local ones.
        let mut file = None;
        for symbol in symbols {
            if symbol.kind() == SymbolKind::File {
                let name = symbol.name().ok().filter(|name| !name.is_empty());
                file = name.map(|_| self.files.len() as u32);
                self.files.extend(name.map(str::to_owned));
            }
            let (Some(section), Ok(name @ [_, ..])) = (symbol.section_index(), symbol.name_bytes()) else { continue };
            let is_in_code = || elf.section_by_index(section).is_ok_and(|section| section.kind() == SectionKind::Text);
            if symbol.kind() == SymbolKind::Text
                || (matches!(symbol.kind(), SymbolKind::Unknown | SymbolKind::Label) && is_in_code())
            {
                // Assembly may give no size. An unwind entry that begins at the symbol then says where it ends.
                let start = symbol.address();
                let by_entry = || {
                    binary.function_around(start).filter(|range| range.start == start).map(|range| range.end - start)
                };
                // A version such as `@GLIBC_2.2.5` is no part of the name.
                let version = name
                    .windows(2)
                    .position(|pair| pair[0] == b'@' && (pair[1] == b'@' || pair[1].is_ascii_uppercase()));
                let name = &name[..version.unwrap_or(name.len())];
                self.add(start, Some(symbol.size()).filter(|&size| size > 0).or_else(by_entry).unwrap_or(0), name);
                self.symbols.last_mut().into_iter().for_each(|added| added.file = file.filter(|_| symbol.is_local()));
            }
        }
        self.symbols.retain(|symbol| symbol.size > 0);
    }

    /// The copies and parts that a compiler makes of a function are local even where the function is not.
    fn join_copies_to_their_functions(&mut self) {
        let name = |symbol: &Symbol| &self.names[symbol.name.clone()];
        let copies = self.symbols.iter().enumerate().filter(|(_, symbol)| symbol.file.is_some());
        let copies: Vec<_> = copies.filter(|(_, symbol)| without_suffix(name(symbol)) != name(symbol)).collect();
        let mut files_of: FxHashMap<&str, Vec<Option<u32>>> =
            copies.iter().map(|(_, copy)| (without_suffix(name(copy)), Vec::new())).collect();
        for symbol in &self.symbols {
            files_of.get_mut(name(symbol)).into_iter().for_each(|files| files.push(symbol.file));
        }
        let is_of_global = |copy: &Symbol| {
            let (function, files) = (name(copy), &files_of[without_suffix(name(copy))]);
            // Only copies may be left of a C++ template or inline function.
            let is_shared = is_mangled(function) && !function.starts_with("_ZL") && !function.contains("_GLOBAL__N_");
            !files.contains(&copy.file) && (files.contains(&None) || is_shared)
        };
        let global: Vec<usize> = copies.iter().filter(|(_, copy)| is_of_global(copy)).map(|(at, _)| *at).collect();
        global.into_iter().for_each(|at| self.symbols[at].file = None);
    }

    /// Names each linkage stub after the function that its relocation names.
    fn add_stubs(&mut self, binary: &Binary, elf: &object::File) -> Option<()> {
        let stubs = binary.stubs().iter().filter_map(|range| Some((range, binary.bytes_from(range.start)?)));
        let mut by_slot = FxHashMap::default();
        for (range, code) in stubs {
            // Stubs of `.plt.got` are half as long as the others.
            let starts = range.clone().zip(0..code.len()).step_by(arch::PLT_ENTRY_BYTES / 2);
            by_slot.extend(starts.filter_map(|(start, at)| Some((arch::plt_slot(&code[at..], start)?, start))));
        }
        let symbols = elf.dynamic_symbol_table()?;
        for (slot, relocation) in elf.dynamic_relocations()? {
            let Some(&start) = by_slot.get(&slot) else { continue };
            let name = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    symbols.symbol_by_index(index).and_then(|symbol| symbol.name()).ok().map(str::to_owned)
                }
                // The target is chosen at load time by the function at this address.
                _ => self.starting_at(relocation.addend() as u64).map(str::to_owned),
            };
            if let Some(name) = name {
                self.add(start, arch::PLT_ENTRY_BYTES as u64, format!("{name}@plt").as_bytes());
            }
        }
        Some(())
    }

    fn starting_at(&self, start: u64) -> Option<&str> {
        let names =
            self.symbols.iter().filter(|symbol| symbol.start == start).map(|symbol| &self.names[symbol.name.clone()]);
        names.min_by_key(|name| name.len())
    }

    /// The vDSO's exported functions only jump to their bodies, which have no symbols.
    fn follow_jumps(&mut self, binary: &Binary) {
        let body = |symbol: &Symbol| {
            let target = arch::jump_target(&binary.bytes_from(symbol.start)?, symbol.start)?;
            let range = binary.function_around(target).filter(|range| range.start == target)?;
            Some(Symbol { start: target, size: range.end - target, name: symbol.name.clone(), file: None })
        };
        let bodies: Vec<_> = self.symbols.iter().filter_map(body).collect();
        self.symbols.extend(bodies);
    }

    /// The symbol that covers `address`. One that merely comes before it does not count.
    fn covering(&self, address: u64) -> Option<&Symbol> {
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.start <= address)];
        // A small symbol may lie inside a larger one.
        before.iter().rev().take(4).find(|symbol| address - symbol.start < symbol.size)
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        Some(&self.names[self.covering(address)?.name.clone()])
    }

    /// The source file that the symbol at `address` is local to. Empty for a global symbol.
    pub fn file_of(&self, address: u64) -> Option<&str> {
        Some(self.covering(address)?.file.map_or("", |file| &self.files[file as usize]))
    }

    pub fn len(&self) -> usize {
        self.symbols.len()
    }

    pub fn bytes(&self) -> u64 {
        (self.symbols.capacity() * size_of::<Symbol>() + self.names.capacity()) as u64
    }
}

/// Fedora and its kin pack the symbols that they strip into `.gnu_debugdata`, as an xz-compressed ELF file.
fn mini_debug_file(binary: &Binary, elf: &object::File) -> Option<Vec<u8>> {
    struct Limited(Vec<u8>);
    impl Write for Limited {
        fn write(&mut self, more: &[u8]) -> io::Result<usize> {
            if self.0.len() + more.len() > MAX_MINI_DEBUG_BYTES {
                Err(io::ErrorKind::FileTooLarge.into())
            } else {
                self.0.write(more)
            }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let packed = binary.section(elf, ".gnu_debugdata").ok()??;
    let mut unpacked = Limited(Vec::new());
    lzma_rs::xz_decompress(&mut &*packed, &mut unpacked).ok()?;
    Some(unpacked.0)
}
