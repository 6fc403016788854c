//! Finds out whether the program could install a seccomp filter, from the functions that its libraries import.
//!
//! The agent is loaded by `dlopen`, so unlike the heap sampler it cannot stand before those functions.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fathom_agent_trace::sandbox;

/// The last marks Go, which makes system calls without the C library.
const SYMBOLS: [&CStr; 3] = [c"prctl", c"syscall", c"crosscall2"];
/// These define such symbols, and install no filter by themselves.
const EXEMPT: [&[u8]; 5] = [b"libc.so", b"libpthread.so", b"ld-linux", b"linux-vdso", b"libfathom_"];
const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;

/// How many objects had been loaded at the last search.
static SEARCHED_LOADS: AtomicU64 = AtomicU64::new(0);

/// The names of an object's dynamic symbols.
fn string_table(object: &libc::dl_phdr_info) -> Option<&[u8]> {
    let base = object.dlpi_addr as usize;
    // SAFETY: the loader keeps the object mapped during its callback. The dynamic section ends with `DT_NULL`.
    unsafe {
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC)?;
        let first = base.wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
        let value_of = |wanted: usize| {
            let mut entries = (0..).map(|index| *first.add(index)).take_while(|[tag, _]| *tag != DT_NULL);
            entries.find(|[tag, _]| *tag == wanted).map(|[_, value]| value)
        };
        // The loader has relocated the address, unless the section is read-only.
        let address = value_of(DT_STRTAB).map(|address| if address < base { base + address } else { address })?;
        Some(std::slice::from_raw_parts(address as *const u8, value_of(DT_STRSZ)?))
    }
}

fn could_filter(object: &libc::dl_phdr_info) -> bool {
    // SAFETY: the loader gives each object a name, which is empty for the program.
    let path = unsafe { CStr::from_ptr(object.dlpi_name) }.to_bytes();
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    if EXEMPT.iter().any(|exempt| name.starts_with(exempt)) {
        return false;
    }
    let table = string_table(object).unwrap_or_default();
    SYMBOLS.map(CStr::to_bytes_with_nul).iter().any(|symbol| {
        // SAFETY: both lengths are those of their slices.
        !unsafe { libc::memmem(table.as_ptr().cast(), table.len(), symbol.as_ptr().cast(), symbol.len()) }.is_null()
    })
}

/// Returns 1 to end the search.
extern "C" fn visit(object: *mut libc::dl_phdr_info, _size: usize, loads: *mut c_void) -> c_int {
    // SAFETY: the loader passes an object's description, and the pointer that `check` gave it.
    let (object, loads) = unsafe { (&*object, &mut *loads.cast::<u64>()) };
    *loads = object.dlpi_adds;
    if *loads == SEARCHED_LOADS.load(Relaxed) {
        return 1;
    }
    if could_filter(object) {
        sandbox::expect_filter();
        return 1;
    }
    0
}

/// Ends the agent's system calls if anything that has been loaded so far could install a filter.
pub fn check() {
    if !sandbox::may_be_filtered() {
        let mut loads = 0u64;
        // SAFETY: the callback takes the pointer for what it is.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut loads).cast()) };
        SEARCHED_LOADS.store(loads, Relaxed);
    }
}
