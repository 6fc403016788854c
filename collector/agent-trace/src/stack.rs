//! The calling thread's registers, and how much of its stack can be copied.

use std::sync::OnceLock;

/// The stack pointer, the program counter, and the registers that calls preserve on x86-64.
pub const DWARF_NUMBERS: [u16; 8] = [7, 16, 3, 6, 12, 13, 14, 15];

const PAGE_BYTES: usize = 4096;
const MAX_COPY_BYTES: usize = 128 << 10;
/// Setting a later key than this allocates.
const FIRST_KEYS: libc::pthread_key_t = 32;

unsafe extern "C" {
    static __libc_stack_end: usize;
}

/// A word for each thread. Rust's own thread-locals may call `malloc` when a library has been loaded.
#[derive(Clone, Copy, Debug)]
pub struct ThreadWord(libc::pthread_key_t);

impl ThreadWord {
    pub fn new() -> Option<ThreadWord> {
        let mut key = 0;
        // SAFETY: the call writes one key.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0 && key < FIRST_KEYS).then_some(ThreadWord(key))
    }

    /// 0 until it is set.
    #[inline]
    pub fn get(self) -> usize {
        // SAFETY: the key is never deleted.
        unsafe { libc::pthread_getspecific(self.0) as usize }
    }

    #[inline]
    pub fn set(self, word: usize) {
        // SAFETY: the key is never deleted, and has no destructor that would take the word for a pointer.
        unsafe { libc::pthread_setspecific(self.0, word as *const libc::c_void) };
    }
}

pub struct Stack {
    pub registers: [u64; DWARF_NUMBERS.len()],
    /// The bytes that can be read from its pointer up.
    pub length: usize,
}

/// How many of `length` bytes at `start` can be read, found by asking the kernel for a byte of each page.
fn readable(start: usize, length: usize) -> usize {
    const PAGES: usize = MAX_COPY_BYTES / PAGE_BYTES + 1;
    let (first, mut bytes) = (start / PAGE_BYTES, [0u8; PAGES]);
    let count = (start + length).div_ceil(PAGE_BYTES) - first;
    let part = |address: usize, iov_len| libc::iovec { iov_base: address as *mut libc::c_void, iov_len };
    let pages: [_; PAGES] = std::array::from_fn(|index| part((first + index) * PAGE_BYTES, 1));
    let to = part(bytes.as_mut_ptr() as usize, count);
    // SAFETY: `length` is at most `MAX_COPY_BYTES`, so both arrays have `count` entries. The kernel checks the rest.
    let read = unsafe { libc::process_vm_readv(crate::shared::tid() as i32, &to, 1, pages.as_ptr(), count as _, 0) };
    // Where a sandbox forbids that call, the page that we stand on is still there.
    length.min((first + read.max(1) as usize) * PAGE_BYTES - start)
}

/// A coroutine's stack may end anywhere, so only what was seen to reach up to the thread's own top is remembered.
fn copyable_from(pointer: usize) -> usize {
    static LOWEST_CHECKED: OnceLock<Option<ThreadWord>> = OnceLock::new();
    // SAFETY: the loader sets the variable before any library runs, and the call cannot fail.
    let tops = unsafe { [libc::pthread_self() as usize, __libc_stack_end + 16] };
    // The C library keeps a thread's descriptor at the top of its stack, but for the main thread's.
    let to_top = tops.into_iter().filter_map(|top| top.checked_sub(pointer)).min().unwrap_or(usize::MAX);
    let (length, lowest) = (to_top.min(MAX_COPY_BYTES), LOWEST_CHECKED.get_or_init(ThreadWord::new));
    let checked = lowest.map_or(0, ThreadWord::get);
    if to_top == length
        && checked != 0
        && (checked..pointer + to_top).contains(&pointer)
        && pointer + to_top - checked <= MAX_COPY_BYTES
    {
        return length;
    }
    let found = readable(pointer, length);
    lowest.iter().filter(|_| found == to_top).for_each(|lowest| lowest.set(pointer));
    found
}

impl Stack {
    /// Of the function that it is inlined into, which must not return before the stack has been copied.
    #[inline(always)]
    pub fn here() -> Stack {
        #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut, reason = "no stack is taken there"))]
        let mut registers = [0u64; DWARF_NUMBERS.len()];
        // SAFETY: it stores eight words into the array, and changes only a register that it declares.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!(
                "mov [rdi], rsp", "lea rax, [rip]", "mov [rdi + 8], rax", "mov [rdi + 16], rbx", "mov [rdi + 24], rbp",
                "mov [rdi + 32], r12", "mov [rdi + 40], r13", "mov [rdi + 48], r14", "mov [rdi + 56], r15",
                in("rdi") registers.as_mut_ptr(), out("rax") _, options(preserves_flags),
            );
        }
        Stack { registers, length: if registers[0] == 0 { 0 } else { copyable_from(registers[0] as usize) } }
    }

    pub fn pointer(&self) -> usize {
        self.registers[0] as usize
    }
}
