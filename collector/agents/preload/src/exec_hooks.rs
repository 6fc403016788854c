//! Interposes the functions that start another program, so that `LD_PRELOAD` can be corrected first. Inside the C
//! library they call each other directly, so each needs a hook.

use libc::c_int;

use crate::environment::{Environment, before_exec, own_environment};
use crate::{call_at, symbols};

symbols!(
    EXECVE = c"execve",
    EXECVPE = c"execvpe",
    FEXECVE = c"fexecve",
    EXECV = c"execv",
    EXECVP = c"execvp",
    EXECL = c"execl",
    EXECLP = c"execlp",
    EXECLE = c"execle",
    POSIX_SPAWN = c"posix_spawn",
    POSIX_SPAWNP = c"posix_spawnp",
    SYSTEM = c"system",
    POPEN = c"popen"
);

/// Looks up the originals, which the child of a `vfork` must not have to do.
pub fn resolve_all() {
    for symbol in ALL {
        symbol.resolve();
    }
}

/// Each line is `function = its symbol(its arguments) with the new program's environment`.
macro_rules! hooks {
    ($($name:ident = $symbol:ident($($argument:ident),*) with $environment:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize),*) -> c_int {
            before_exec($environment);
            call_at!($symbol.address(), ($($argument: usize),*) -> c_int).unwrap_or(-1)
        }
    )*};
}
hooks! {
    execve = EXECVE(path, arguments, variables) with variables as Environment;
    execvpe = EXECVPE(name, arguments, variables) with variables as Environment;
    fexecve = FEXECVE(fd, arguments, variables) with variables as Environment;
    execv = EXECV(path, arguments) with own_environment();
    execvp = EXECVP(name, arguments) with own_environment();
    posix_spawn = POSIX_SPAWN(pid, path, actions, attributes, arguments, variables) with variables as Environment;
    posix_spawnp = POSIX_SPAWNP(pid, name, actions, attributes, arguments, variables) with variables as Environment;
    system = SYSTEM(command) with own_environment();
}

#[unsafe(no_mangle)]
extern "C" fn popen(command: usize, mode: usize) -> usize {
    before_exec(own_environment());
    call_at!(POPEN.address(), (command: usize, mode: usize) -> usize).unwrap_or(0)
}

/// Implements `execveat`, which older C libraries lack. In the others it is only this system call, which goes through
/// our hook of `syscall`.
#[unsafe(no_mangle)]
extern "C" fn execveat(folder: c_int, path: usize, arguments: usize, variables: usize, flags: c_int) -> c_int {
    // SAFETY: the kernel checks the arguments.
    unsafe { libc::syscall(libc::SYS_execveat, folder, path, arguments, variables, flags) as c_int }
}

/// Rust cannot pass variadic arguments on. These hooks save the argument registers, call a `prepare_` function, and
/// jump to the address that it returns.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod variadic {
    use super::{EXECL, EXECLE, EXECLP, Environment, before_exec, own_environment};
    use crate::Symbol;

    const REGISTER_ARGUMENTS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };
    /// The return address and one more word lie between the saved registers and the arguments on the stack.
    const GAP_WORDS: usize = 2;

    extern "C" fn fail() -> libc::c_int {
        -1
    }

    /// Corrects `LD_PRELOAD`, and returns the address of the function to jump to.
    fn prepare(symbol: &Symbol, environment: Environment) -> usize {
        before_exec(environment);
        symbol.address().unwrap_or(fail as *const () as usize)
    }

    extern "C" fn prepare_execl() -> usize {
        prepare(&EXECL, own_environment())
    }

    extern "C" fn prepare_execlp() -> usize {
        prepare(&EXECLP, own_environment())
    }

    /// Finds the environment among `execle`'s arguments. `saved` points to the argument registers, as the hook has
    /// pushed them.
    extern "C" fn prepare_execle(saved: *const usize) -> usize {
        let argument = |index: usize| {
            let offset = if index < REGISTER_ARGUMENTS { index } else { index + GAP_WORDS };
            // SAFETY: `execle` takes arguments up to a null one, and then the environment. No later one is read.
            unsafe { *saved.add(offset) }
        };
        let mut index = 1;
        while argument(index) != 0 {
            index += 1;
        }
        prepare(&EXECLE, argument(index + 1) as Environment)
    }

    #[cfg(target_arch = "x86_64")]
    macro_rules! hooks {
        ($($name:ident => $prepare:ident),*) => {$(
            // SAFETY: seven pushes align the stack for the call, and every register with an argument is restored.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                std::arch::naked_asm!(
                    "push rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
                    "mov rdi, rsp", "call {}", "mov r11, rax",
                    "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop r8", "pop r9", "pop rax",
                    "jmp r11",
                    sym $prepare,
                )
            }
        )*};
    }

    #[cfg(target_arch = "aarch64")]
    macro_rules! hooks {
        ($($name:ident => $prepare:ident),*) => {$(
            // SAFETY: the stack stays aligned, and every register with an argument is restored.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                std::arch::naked_asm!(
                    "stp x0, x1, [sp, #-80]!", "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]",
                    "stp x6, x7, [sp, #48]", "str x30, [sp, #72]",
                    "mov x0, sp", "bl {}", "mov x16, x0",
                    "ldr x30, [sp, #72]", "ldp x6, x7, [sp, #48]", "ldp x4, x5, [sp, #32]",
                    "ldp x2, x3, [sp, #16]", "ldp x0, x1, [sp], #80",
                    "br x16",
                    sym $prepare,
                )
            }
        )*};
    }

    hooks!(execl => prepare_execl, execlp => prepare_execlp, execle => prepare_execle);
}
