//! The loaded objects, and their calls to other objects, which can be sent to a hook after the loader has bound them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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
const SLOT_KINDS: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// It exists only during the loader's callback, which keeps the object mapped.
pub struct Object<'a>(&'a libc::dl_phdr_info);

/// Visits each loaded object until `visit` returns false. It takes a lock of the loader's.
pub fn each_object<F: FnMut(Object) -> bool>(mut visit: F) {
    extern "C" fn call<F: FnMut(Object) -> bool>(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object's description, and the pointer that it was given below.
        let goes_on = unsafe { (*visit.cast::<F>())(Object(&*info)) };
        c_int::from(!goes_on)
    }
    // SAFETY: the callback takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

impl Object<'_> {
    /// Empty for the program itself.
    pub fn file_name(&self) -> &[u8] {
        // SAFETY: the loader gives each object a name.
        let path = unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_bytes();
        path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
    }

    /// How many objects the process has loaded so far.
    pub fn loads(&self) -> u64 {
        self.0.dlpi_adds
    }

    pub fn unloads(&self) -> u64 {
        self.0.dlpi_subs
    }

    fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (std::ops::Range<usize>, u32)> {
        // SAFETY: the loader gives the program headers and their count.
        let headers = unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base().wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&address))
    }

    fn dynamic_value(&self, wanted: usize) -> Option<usize> {
        let first = self.segments(libc::PT_DYNAMIC).next()?.0.start as *const [usize; 2];
        // SAFETY: the dynamic section ends with `DT_NULL`.
        let mut entries = (0..).map(|index| unsafe { *first.add(index) }).take_while(|[tag, _]| *tag != DT_NULL);
        entries.find(|[tag, _]| *tag == wanted).map(|[_, value]| value)
    }

    /// The loader has relocated such an entry, unless the section is read-only.
    fn dynamic_address(&self, tag: usize) -> Option<usize> {
        self.dynamic_value(tag).map(|address| if address < self.base() { self.base() + address } else { address })
    }

    fn table<T>(&self, address_tag: usize, size_tag: usize) -> &[T] {
        let Some((address, bytes)) = self.dynamic_address(address_tag).zip(self.dynamic_value(size_tag)) else {
            return &[];
        };
        // SAFETY: callers name a table with the type of its entries.
        unsafe { std::slice::from_raw_parts(address as *const T, bytes / size_of::<T>()) }
    }

    /// Whether it imports or exports a symbol whose name ends so.
    pub fn mentions(&self, symbol: &CStr) -> bool {
        let (names, wanted) = (self.table::<u8>(DT_STRTAB, DT_STRSZ), symbol.to_bytes_with_nul());
        // SAFETY: both lengths are those of their slices.
        !names.is_empty()
            && !unsafe { libc::memmem(names.as_ptr().cast(), names.len(), wanted.as_ptr().cast(), wanted.len()) }
                .is_null()
    }

    /// Sends its calls of each function for which `hook_of` has a hook there. Returns whether all could be sent.
    /// It makes system calls.
    pub fn redirect(&self, hook_of: impl Fn(&CStr) -> Option<usize>) -> bool {
        let Some((symbols, names)) = self.dynamic_address(DT_SYMTAB).zip(self.dynamic_address(DT_STRTAB)) else {
            return true;
        };
        let relocations = self.table::<Relocation>(DT_RELA, DT_RELASZ).iter().chain(self.table(DT_JMPREL, DT_PLTRELSZ));
        relocations.filter(|relocation| SLOT_KINDS.contains(&relocation.kind)).all(|relocation| {
            // SAFETY: a relocation's symbol is in the symbol table, and its name in the string table.
            let name = unsafe {
                let symbol = &*(symbols as *const libc::Elf64_Sym).add(relocation.symbol as usize);
                CStr::from_ptr((names + symbol.st_name as usize) as *const c_char)
            };
            hook_of(name).is_none_or(|hook| self.store(self.base() + relocation.offset, hook))
        })
    }

    /// The entry of the symbol table that defines `name`, found as the loader finds it.
    fn definition(&self, name: &CStr) -> Option<*const libc::Elf64_Sym> {
        let (symbols, names) = self.dynamic_address(DT_SYMTAB).zip(self.dynamic_address(DT_STRTAB))?;
        let table = self.dynamic_address(DT_GNU_HASH)? as *const u32;
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: the table has a header of four numbers, a filter of 64-bit words, the buckets, and then a hash for each
        // symbol from `first` on. The last hash of a bucket's symbols is odd.
        unsafe {
            let [bucket_count, first, filter_words, _] = *table.cast::<[u32; 4]>();
            let buckets = table.add(4 + 2 * filter_words as usize);
            let mut index =
                Some(*buckets.add(hash.checked_rem(bucket_count)? as usize)).filter(|&index| index >= first.max(1))?;
            loop {
                let symbol = (symbols as *const libc::Elf64_Sym).add(index as usize);
                if CStr::from_ptr((names + (*symbol).st_name as usize) as *const c_char) == name {
                    return Some(symbol);
                }
                if *buckets.add((bucket_count + index - first) as usize) & 1 == 1 {
                    return None;
                }
                index += 1;
            }
        }
    }

    /// Has the loader bind later calls of one of its functions to `hook`, as those of a library that is yet to be loaded.
    /// It makes system calls.
    pub fn redefine(&self, name: &CStr, hook: usize) -> bool {
        let value_of =
            |symbol: *const libc::Elf64_Sym| symbol as usize + std::mem::offset_of!(libc::Elf64_Sym, st_value);
        self.definition(name).is_some_and(|symbol| self.store(value_of(symbol), hook.wrapping_sub(self.base())))
    }

    /// Code is left alone, since a security policy may keep a page that was written from being executed again.
    fn store(&self, slot: usize, word: usize) -> bool {
        // SAFETY: the call only reads a constant.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address / page_bytes * page_bytes;
        let segment = self.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&slot));
        let Some((_, flags)) = segment.filter(|(_, flags)| flags & libc::PF_X == 0 || flags & libc::PF_W != 0) else {
            return false;
        };
        // The loader has made the whole pages of this segment read-only.
        let mut sealed = self.segments(libc::PT_GNU_RELRO);
        let is_sealed = flags & libc::PF_W == 0
            || sealed.any(|(range, _)| (page_of(range.start)..page_of(range.end)).contains(&slot));
        // SAFETY: the page is this object's data, and gets back the rights that it had.
        let protect = |rights| unsafe { libc::mprotect(page_of(slot) as *mut c_void, page_bytes, rights) } == 0;
        if is_sealed && !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        // SAFETY: the slot is an aligned word that can be written now. Other threads see the old word or the new.
        unsafe { AtomicUsize::from_ptr(slot as *mut usize) }.store(word, Relaxed);
        !is_sealed || protect(libc::PROT_READ)
    }
}
