//! Lists the ELF objects that the loader has loaded, and hooks their calls by patching GOT slots and dynamic symbols.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Sym, dl_phdr_info};

const DT_NULL: usize = 0;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_STRSZ: usize = 10;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
/// `GLOB_DAT` and `JUMP_SLOT`, the relocations that fill a slot of the global offset table.
const GOT_RELOCATION_KINDS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// `Elf64_Rela`, with the halves of `r_info` in little-endian order.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// `Elf64_Dyn`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DynamicEntry {
    tag: usize,
    value: usize,
}

/// The start of a `DT_GNU_HASH` table. After it come a Bloom filter of 64-bit words, the buckets, and a hash for each
/// symbol from `first_symbol` on. A bucket holds the index of its first symbol, and the hash of its last symbol is odd.
#[repr(C)]
#[derive(Clone, Copy)]
struct GnuHashHeader {
    bucket_count: u32,
    first_symbol: u32,
    bloom_words: u32,
    bloom_shift: u32,
}

fn gnu_hash(name: &CStr) -> u32 {
    name.to_bytes().iter().fold(5381, |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}

struct Segment {
    addresses: Range<usize>,
    is_writable: bool,
    is_executable: bool,
}

/// An object's dynamic symbol table and its string table.
struct Symbols {
    entries: *const Elf64_Sym,
    names: *const c_char,
}

impl Symbols {
    fn entry(&self, index: u32) -> *const Elf64_Sym {
        self.entries.wrapping_add(index as usize)
    }

    /// # Safety
    ///
    /// `index` must be that of a symbol.
    unsafe fn name(&self, index: u32) -> &CStr {
        // SAFETY: a symbol's name is in the string table.
        unsafe { CStr::from_ptr(self.names.add((*self.entry(index)).st_name as usize)) }
    }
}

/// A loaded object. It exists only during the loader's callback, which keeps the object mapped.
pub struct Object<'a> {
    info: &'a dl_phdr_info,
}

/// Visits the loaded objects in the loader's order. It takes a lock of the loader's.
pub fn for_each_object<F: FnMut(Object) -> ControlFlow<()>>(mut visit: F) {
    extern "C" fn callback<F: FnMut(Object) -> ControlFlow<()>>(
        info: *mut dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes an object's description, and the pointer that it was given below.
        let flow = unsafe { (*visit.cast::<F>())(Object { info: &*info }) };
        c_int::from(flow.is_break())
    }
    // SAFETY: the callback takes the pointer for the `F` that it is.
    unsafe { libc::dl_iterate_phdr(Some(callback::<F>), (&raw mut visit).cast()) };
}

impl Object<'_> {
    /// The last part of the object's path. Empty for the program itself.
    pub fn file_name(&self) -> &[u8] {
        // SAFETY: the loader gives each object a name.
        let path = unsafe { CStr::from_ptr(self.info.dlpi_name) }.to_bytes();
        path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
    }

    /// How many objects the process has loaded so far.
    pub fn process_load_count(&self) -> u64 {
        self.info.dlpi_adds
    }

    /// How many objects the process has unloaded so far.
    pub fn process_unload_count(&self) -> u64 {
        self.info.dlpi_subs
    }

    fn load_bias(&self) -> usize {
        self.info.dlpi_addr as usize
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Segment> {
        // SAFETY: the loader gives the program headers and their count.
        let headers = unsafe { std::slice::from_raw_parts(self.info.dlpi_phdr, self.info.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.load_bias().wrapping_add(header.p_vaddr as usize);
            Segment {
                addresses: start..start + header.p_memsz as usize,
                is_writable: header.p_flags & libc::PF_W != 0,
                is_executable: header.p_flags & libc::PF_X != 0,
            }
        })
    }

    fn segment_at(&self, address: usize) -> Option<Segment> {
        self.segments(libc::PT_LOAD).find(|segment| segment.addresses.contains(&address))
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }

    fn dynamic_value(&self, tag: usize) -> Option<usize> {
        let mut next = self.segments(libc::PT_DYNAMIC).next()?.addresses.start as *const DynamicEntry;
        loop {
            // SAFETY: the dynamic section ends with `DT_NULL`, and the loop ends there.
            let entry = unsafe { *next };
            if entry.tag == DT_NULL {
                return None;
            }
            if entry.tag == tag {
                return Some(entry.value);
            }
            next = next.wrapping_add(1);
        }
    }

    fn dynamic_address(&self, tag: usize) -> Option<usize> {
        let address = self.dynamic_value(tag)?;
        // The loader has relocated the entry, unless the dynamic section is read-only.
        let is_relocated = address >= self.load_bias();
        Some(if is_relocated { address } else { self.load_bias() + address })
    }

    /// The table whose address and size are under these dynamic tags. Empty if the object lacks the table.
    fn table<T>(&self, address_tag: usize, size_tag: usize) -> &[T] {
        let (Some(address), Some(bytes)) = (self.dynamic_address(address_tag), self.dynamic_value(size_tag)) else {
            return &[];
        };
        // SAFETY: callers name a table with the type of its entries.
        unsafe { std::slice::from_raw_parts(address as *const T, bytes / size_of::<T>()) }
    }

    fn symbols(&self) -> Option<Symbols> {
        let entries = self.dynamic_address(DT_SYMTAB)? as *const Elf64_Sym;
        let names = self.dynamic_address(DT_STRTAB)? as *const c_char;
        Some(Symbols { entries, names })
    }

    /// Whether it imports or exports a symbol whose name ends with `name`.
    pub fn mentions(&self, name: &CStr) -> bool {
        let names = self.table::<u8>(DT_STRTAB, DT_STRSZ);
        if names.is_empty() {
            return false;
        }
        let wanted = name.to_bytes_with_nul();
        // SAFETY: both lengths are those of their slices.
        let found = unsafe { libc::memmem(names.as_ptr().cast(), names.len(), wanted.as_ptr().cast(), wanted.len()) };
        !found.is_null()
    }

    /// Points the GOT slot of each function that `hook_for` has an address for at that address. Returns false, and
    /// stops, at a slot that cannot be written. It makes system calls.
    pub fn hook_imports(&self, hook_for: impl Fn(&CStr) -> Option<usize>) -> bool {
        let Some(symbols) = self.symbols() else { return true };
        let data_relocations = self.table::<Relocation>(DT_RELA, DT_RELASZ);
        let plt_relocations = self.table::<Relocation>(DT_JMPREL, DT_PLTRELSZ);
        for relocation in data_relocations.iter().chain(plt_relocations) {
            if !GOT_RELOCATION_KINDS.contains(&relocation.kind) {
                continue;
            }
            // SAFETY: a relocation's symbol is in the symbol table.
            let name = unsafe { symbols.name(relocation.symbol) };
            if let Some(hook) = hook_for(name)
                && !self.patch_word(self.load_bias() + relocation.offset, hook)
            {
                return false;
            }
        }
        true
    }

    /// The entry of the symbol table that defines `name`, found as the loader finds it.
    fn definition(&self, name: &CStr) -> Option<*const Elf64_Sym> {
        let symbols = self.symbols()?;
        let table = self.dynamic_address(DT_GNU_HASH)? as *const GnuHashHeader;
        // SAFETY: the table is laid out as `GnuHashHeader` says, and its indexes are those of symbols.
        unsafe {
            let header = *table;
            let bloom_filter = table.add(1).cast::<u64>();
            let buckets = bloom_filter.add(header.bloom_words as usize).cast::<u32>();
            let hashes = buckets.add(header.bucket_count as usize);
            let mut index = *buckets.add(gnu_hash(name).checked_rem(header.bucket_count)? as usize);
            let is_empty_bucket = index == 0 || index < header.first_symbol;
            if is_empty_bucket {
                return None;
            }
            while symbols.name(index) != name {
                let is_last_of_bucket = *hashes.add((index - header.first_symbol) as usize) & 1 == 1;
                if is_last_of_bucket {
                    return None;
                }
                index += 1;
            }
            Some(symbols.entry(index))
        }
    }

    /// Changes the value of an exported symbol, so that the loader binds later references to `hook`, such as those of a
    /// library that is yet to be loaded. Returns whether it could. It makes system calls.
    pub fn hook_export(&self, name: &CStr, hook: usize) -> bool {
        let Some(symbol) = self.definition(name) else { return false };
        let value_address = symbol as usize + std::mem::offset_of!(Elf64_Sym, st_value);
        self.patch_word(value_address, hook.wrapping_sub(self.load_bias()))
    }

    /// The address of the first place in the object's code that has these bytes.
    pub fn find_code(&self, code: &[u8]) -> Option<usize> {
        self.segments(libc::PT_LOAD).filter(|segment| segment.is_executable).find_map(
            |Segment { addresses, .. }| {
                // SAFETY: the segment is mapped, and both lengths are those of their bytes.
                let found =
                    unsafe { libc::memmem(addresses.start as _, addresses.len(), code.as_ptr().cast(), code.len()) };
                (!found.is_null()).then_some(found as usize)
            },
        )
    }

    /// Replaces each word among `addresses` that `hook_for` has a hook for. They are cut to the segment of their middle,
    /// which must be data. It makes system calls.
    pub fn replace_constants(&self, addresses: Range<usize>, hook_for: impl Fn(usize) -> Option<usize>) {
        let Some(segment) = self.segment_at(addresses.start.midpoint(addresses.end)) else { return };
        let start = addresses.start.max(segment.addresses.start).next_multiple_of(size_of::<usize>());
        let last = addresses.end.min(segment.addresses.end) - size_of::<usize>();
        for address in (start..=last).step_by(size_of::<usize>()) {
            // SAFETY: it is an aligned word of the segment.
            if let Some(hook) = hook_for(unsafe { (address as *const usize).read_volatile() }) {
                self.patch_word(address, hook);
            }
        }
    }

    /// Stores a word into the object's data, even if that is read-only. Returns whether it could.
    fn patch_word(&self, address: usize, word: usize) -> bool {
        let Some(segment) = self.segment_at(address) else { return false };
        // Code is left alone, since a security policy may keep a page that was written from being executed again.
        if segment.is_executable && !segment.is_writable {
            return false;
        }
        // SAFETY: the call only reads a constant.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address / page_bytes * page_bytes;
        // The loader has made the whole pages of a RELRO segment read-only.
        let is_relro = self
            .segments(libc::PT_GNU_RELRO)
            .any(|relro| (page_of(relro.addresses.start)..page_of(relro.addresses.end)).contains(&address));
        let is_read_only = is_relro || !segment.is_writable;
        // SAFETY: the page is this object's data, and gets back the protection that it had.
        let protect = |rights| unsafe { libc::mprotect(page_of(address) as *mut c_void, page_bytes, rights) } == 0;
        if is_read_only && !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        // SAFETY: it is an aligned word that can be written now. Other threads see the old word or the new.
        unsafe { AtomicUsize::from_ptr(address as *mut usize) }.store(word, Relaxed);
        if is_read_only { protect(libc::PROT_READ) } else { true }
    }
}
