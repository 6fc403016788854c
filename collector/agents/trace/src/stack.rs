//! Captures the calling thread's registers, and finds how much of its stack is safe to copy.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{sys, syscall_gate};

/// The DWARF numbers of the captured x86-64 registers: `rsp`, `rip`, and the callee-saved `rbx`, `rbp` and `r12` to
/// `r15`.
#[cfg(not(target_arch = "aarch64"))]
pub const DWARF_NUMBERS: [u16; 8] = [7, 16, 3, 6, 12, 13, 14, 15];
/// The DWARF numbers of the captured aarch64 registers: `sp`, `pc`, the callee-saved `x19` to `x29`, and the link
/// register.
#[cfg(target_arch = "aarch64")]
pub const DWARF_NUMBERS: [u16; 14] = [31, 32, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30];

const PAGE_BYTES: usize = 4096;
const MAX_COPY_BYTES: usize = 128 << 10;
/// The most that the main stack is taken to span. The kernel places no mapping within 128 MiB of its top.
const MAX_MAIN_STACK_BYTES: usize = 64 << 20;
/// How much of glibc's thread descriptor is searched for the stack's bounds. It has 2304 bytes or more on x86-64.
/// On aarch64 it has 1792, and the thread's own variables follow it.
const DESCRIPTOR_WORDS: usize = 240;
/// The descriptor begins within this many bytes of the end of the stack's block.
const MAX_DESCRIPTOR_BYTES: usize = 16 << 10;

static MAIN_STACK_BYTES: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    static __libc_stack_end: usize;
}

/// What the recorder needs to unwind a thread.
pub struct Stack {
    /// In the order of `DWARF_NUMBERS`.
    pub registers: [u64; DWARF_NUMBERS.len()],
    /// How many bytes can be read from the stack pointer up.
    pub length: usize,
}

/// How many bytes at `start` can be read, up to `MAX_COPY_BYTES`. The kernel is asked for a byte of each page, and
/// stops at the first that is not mapped.
fn probe_readable_bytes(start: usize) -> Option<usize> {
    const MAX_PAGES: usize = MAX_COPY_BYTES / PAGE_BYTES + 1;
    let first_page = start / PAGE_BYTES;
    let page_count = (start + MAX_COPY_BYTES).div_ceil(PAGE_BYTES) - first_page;
    let sources: [libc::iovec; MAX_PAGES] = std::array::from_fn(|index| libc::iovec {
        iov_base: ((first_page + index) * PAGE_BYTES) as *mut libc::c_void,
        iov_len: 1,
    });
    let mut buffer = [0u8; MAX_PAGES];
    let destination = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: page_count };
    // SAFETY: both arrays have at least `page_count` entries. The kernel checks the rest.
    let pages_read =
        unsafe { libc::process_vm_readv(libc::gettid(), &destination, 1, sources.as_ptr(), page_count as _, 0) };
    if pages_read <= 0 {
        return None;
    }
    let end = (first_page + pages_read as usize) * PAGE_BYTES;
    Some(MAX_COPY_BYTES.min(end - start))
}

/// Finds the size of the main thread's stack. It makes a system call.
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
    for index in 1..DESCRIPTOR_WORDS {
        let base = word(index - 1);
        let size = word(index);
        let Some(bytes_above) = base.checked_add(size).and_then(|end| end.checked_sub(descriptor)) else { continue };
        let ends_just_above = (8 * DESCRIPTOR_WORDS..MAX_DESCRIPTOR_BYTES).contains(&bytes_above);
        // A thread id beside a pointer into the descriptor adds up the same way, so the size must be the lesser.
        let is_plausible = (libc::PTHREAD_STACK_MIN..base).contains(&size) && base < descriptor;
        if ends_just_above && is_plausible {
            return Some(base..descriptor);
        }
    }
    None
}

/// The main stack or the thread's own, if `pointer` is in one of them.
fn known_stack(pointer: usize) -> Option<Range<usize>> {
    let main_stack = main_stack();
    if main_stack.contains(&pointer) {
        return Some(main_stack);
    }
    thread_stack().filter(|stack| stack.contains(&pointer))
}

fn copyable_bytes(pointer: usize) -> usize {
    if let Some(stack) = known_stack(pointer) {
        return (stack.end - pointer).min(MAX_COPY_BYTES);
    }
    // A coroutine's stack may end anywhere. If the kernel may not be asked, only the current page is known to be
    // mapped.
    let probed = syscall_gate::unless_filtered(|| sys::keeping_errno(|| probe_readable_bytes(pointer)));
    probed.flatten().unwrap_or(PAGE_BYTES - pointer % PAGE_BYTES)
}

impl Stack {
    /// Captures the state of the function that this is inlined into, which must not return before the stack has been
    /// copied.
    #[inline(always)]
    pub fn capture() -> Stack {
        #[cfg_attr(
            not(any(target_arch = "x86_64", target_arch = "aarch64")),
            expect(unused_mut, reason = "no stack is taken there")
        )]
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
        // SAFETY: it stores fourteen words into the array, and changes only registers that it declares.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!(
                "mov x1, sp", "adr x2, .", "stp x1, x2, [x0]", "stp x19, x20, [x0, #16]", "stp x21, x22, [x0, #32]",
                "stp x23, x24, [x0, #48]", "stp x25, x26, [x0, #64]", "stp x27, x28, [x0, #80]",
                "stp x29, x30, [x0, #96]",
                in("x0") registers.as_mut_ptr(), out("x1") _, out("x2") _, options(preserves_flags),
            );
        }
        let mut stack = Stack { registers, length: 0 };
        if stack.pointer() != 0 {
            stack.length = copyable_bytes(stack.pointer());
        }
        stack
    }

    /// The whole stack that the thread runs on. Of a coroutine's, only the part that is copied is known.
    pub(crate) fn extent(&self) -> Range<usize> {
        known_stack(self.pointer()).unwrap_or(self.pointer()..self.pointer() + self.length)
    }

    /// The stack pointer; 0 on a processor whose registers are not captured.
    pub fn pointer(&self) -> usize {
        self.registers[0] as usize
    }
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use super::*;

    #[test]
    fn a_threads_stack_is_found_in_its_descriptor() {
        for size in [256 << 10, 8 << 20] {
            let inspect = || (thread_stack().unwrap(), Stack::capture().pointer());
            let (stack, pointer) = std::thread::Builder::new().stack_size(size).spawn(inspect).unwrap().join().unwrap();
            assert!(stack.contains(&pointer) && stack.len() > size / 2, "{stack:x?} for {pointer:x}");
        }
    }
}
