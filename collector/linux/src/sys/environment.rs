//! Changes this process's own environment.

use std::{fs, io};

/// Sets a variable, which fails if the process has started a thread.
pub fn set_variable(name: &str, value: &str) -> io::Result<()> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a thread could be reading the environment"));
    }
    if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: there is no other thread, and only this one could start one.
    unsafe { std::env::set_var(name, value) };
    Ok(())
}
