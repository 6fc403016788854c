//! The calling thread's registers, and how much of its stack can be copied.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{sandbox, shared};

/// The stack pointer, the program counter, and the registers that calls preserve on x86-64.
pub const DWARF_NUMBERS: [u16; 8] = [7, 16, 3, 6, 12, 13, 14, 15];

const PAGE_BYTES: usize = 4096;
const MAX_COPY_BYTES: usize = 128 << 10;
/// The kernel places no mapping within 128 MiB of the top of the main stack.
const MAX_MAIN_STACK_BYTES: usize = 64 << 20;
/// How much of glibc's thread descriptor is searched for the stack's bounds. It has 2304 bytes or more on x86-64.
const DESCRIPTOR_WORDS: usize = 240;
/// The descriptor begins within this many bytes of the end of the stack's block.
const MAX_DESCRIPTOR_BYTES: usize = 16 << 10;

static MAIN_STACK_BYTES: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    static __libc_stack_end: usize;
}

pub struct Stack {
    pub registers: [u64; DWARF_NUMBERS.len()],
    /// The bytes that can be read from its pointer up.
    pub length: usize,
}

/// How many of `length` bytes at `start` can be read, found by asking the kernel for a byte of each page.
fn readable(start: usize, length: usize) -> Option<usize> {
    const PAGES: usize = MAX_COPY_BYTES / PAGE_BYTES + 1;
    let (first, mut bytes) = (start / PAGE_BYTES, [0u8; PAGES]);
    let count = (start + length).div_ceil(PAGE_BYTES) - first;
    let part = |address: usize, iov_len| libc::iovec { iov_base: address as *mut libc::c_void, iov_len };
    let pages: [_; PAGES] = std::array::from_fn(|index| part((first + index) * PAGE_BYTES, 1));
    let to = part(bytes.as_mut_ptr() as usize, count);
    // SAFETY: `length` is at most `MAX_COPY_BYTES`, so both arrays have `count` entries. The kernel checks the rest.
    let read = unsafe { libc::process_vm_readv(libc::gettid(), &to, 1, pages.as_ptr(), count as _, 0) };
    (read > 0).then(|| length.min((first + read as usize) * PAGE_BYTES - start))
}

/// Makes a system call.
pub(crate) fn set_up() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    MAIN_STACK_BYTES.store(MAX_MAIN_STACK_BYTES.min(limit.rlim_cur as usize), Relaxed);
}

fn main_stack() -> Range<usize> {
    // SAFETY: the loader sets the variable before any library runs.
    let top = unsafe { __libc_stack_end } + 16;
    top.saturating_sub(MAIN_STACK_BYTES.load(Relaxed))..top
}

/// The stack that the calling thread was created with. `pthread_getattr_np` would allocate and make a system call.
///
/// glibc puts a thread's descriptor at the top of its stack, and keeps the stack's base and size side by side in it.
/// Their offset differs between versions, so they are found as the pair that ends just above the descriptor.
fn thread_stack() -> Option<Range<usize>> {
    // SAFETY: the call cannot fail.
    let descriptor = unsafe { libc::pthread_self() } as usize;
    // SAFETY: the index is within the descriptor, which lives as long as the thread.
    let word = |index: usize| unsafe { (descriptor as *const usize).add(index).read_volatile() };
    (1..DESCRIPTOR_WORDS).find_map(|index| {
        let (base, size) = (word(index - 1), word(index));
        let bytes_above = base.checked_add(size)?.checked_sub(descriptor)?;
        // A thread id beside a pointer into the descriptor adds up the same way, so the size must be the lesser.
        let is_stack = (libc::PTHREAD_STACK_MIN..base).contains(&size) && base < descriptor;
        (is_stack && (8 * DESCRIPTOR_WORDS..MAX_DESCRIPTOR_BYTES).contains(&bytes_above)).then_some(base..descriptor)
    })
}

fn copyable_from(pointer: usize) -> usize {
    let has_pointer = |stack: &Range<usize>| stack.contains(&pointer);
    if let Some(stack) = Some(main_stack()).filter(has_pointer).or_else(|| thread_stack().filter(has_pointer)) {
        return (stack.end - pointer).min(MAX_COPY_BYTES);
    }
    // A coroutine's stack may end anywhere. Without the kernel's word, only the page that we stand on is sure.
    let checked = sandbox::unless_filtered(|| shared::keeping_errno(|| readable(pointer, MAX_COPY_BYTES)));
    checked.flatten().unwrap_or(PAGE_BYTES - pointer % PAGE_BYTES)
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_threads_stack_is_found_in_its_descriptor() {
        for size in [64 << 10, 8 << 20] {
            let look = || (thread_stack().unwrap(), Stack::here().pointer());
            let (stack, pointer) = std::thread::Builder::new().stack_size(size).spawn(look).unwrap().join().unwrap();
            assert!(stack.contains(&pointer) && stack.len() > size / 2, "{stack:x?} for {pointer:x}");
        }
    }
}
