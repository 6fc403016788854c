//! Notes when a thread runs as the child of a `vfork`. That child shares its parent's memory, but what it closes or
//! duplicates before its exec must not change the parent's table.

use std::sync::OnceLock;

use fathom_agent_preload::ThreadLocalWord;

/// Where the thread's `vfork` returns to, from the call until the parent goes on. Otherwise 0.
static RETURN_ADDRESS: OnceLock<ThreadLocalWord> = OnceLock::new();

/// Returns whether children can be told from their parents.
pub fn set_up() -> bool {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    hook::VFORK.resolve();
    ThreadLocalWord::new().is_some_and(|word| RETURN_ADDRESS.set(word).is_ok())
}

#[inline]
pub fn is_in_child() -> bool {
    RETURN_ADDRESS.get().is_some_and(|word| word.get() != 0)
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod hook {
    use fathom_agent_preload::Symbol;

    use super::RETURN_ADDRESS;

    pub static VFORK: Symbol = Symbol::new(c"vfork");

    /// It is returned in two registers.
    #[repr(C)]
    struct Plan {
        original: usize,
        is_followed: usize,
    }

    extern "C" fn before(return_address: usize) -> Plan {
        let unused_word = RETURN_ADDRESS.get().filter(|word| word.get() == 0);
        if let Some(word) = unused_word {
            word.set(return_address);
        }
        Plan {
            original: VFORK.address().unwrap_or(libc::fork as *const () as usize),
            is_followed: unused_word.is_some().into(),
        }
    }

    /// Runs in the child and then in the parent. Returns the address to return to.
    extern "C" fn after(result: libc::pid_t) -> usize {
        let Some(word) = RETURN_ADDRESS.get() else { return 0 };
        let return_address = word.get();
        if result != 0 {
            word.set(0);
        }
        return_address
    }

    // SAFETY: the child overwrites the stack below its caller's frame, so nothing is kept there across the original. The
    // stack is aligned at each call, and only registers that a call may change are changed.
    #[cfg(target_arch = "x86_64")]
    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    extern "C" fn vfork() {
        std::arch::naked_asm!(
            "mov rdi, [rsp]", "push rax", "call {before}", "pop rcx",
            "test rdx, rdx", "jnz 2f", "jmp rax",
            "2:", "pop rcx", "call rax",
            "push rax", "push rax", "mov edi, eax", "call {after}",
            "mov [rsp + 8], rax", "pop rax", "ret",
            before = sym before,
            after = sym after,
        )
    }

    // SAFETY: as for x86-64.
    #[cfg(target_arch = "aarch64")]
    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    extern "C" fn vfork() {
        std::arch::naked_asm!(
            "str x30, [sp, #-16]!", "mov x0, x30", "bl {before}", "ldr x30, [sp], #16",
            "mov x16, x0", "cbnz x1, 2f", "br x16",
            "2:", "blr x16",
            "str x0, [sp, #-16]!", "bl {after}",
            "mov x30, x0", "ldr x0, [sp], #16", "ret",
            before = sym before,
            after = sym after,
        )
    }
}
