//! Explains why a program cannot be run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, io};

use fathom_core::{Error, Result};

/// Whether `program` is used as it is, and not searched for on the PATH.
fn is_path(program: &OsStr) -> bool {
    program.as_bytes().contains(&b'/')
}

/// Fails if the program plainly is not there, before a run is made for it.
pub fn check_program(program: &OsStr) -> Result<()> {
    let is_found = if is_path(program) {
        Path::new(program).exists()
    } else {
        let has_program = |folders| env::split_paths(&folders).any(|folder| folder.join(program).is_file());
        env::var_os("PATH").is_none_or(has_program)
    };
    if is_found { Ok(()) } else { Err(cannot_run(program, &io::ErrorKind::NotFound.into())) }
}

pub(super) fn cannot_run(program: &OsStr, cause: &io::Error) -> Error {
    let name = program.to_string_lossy();
    let exists = Path::new(program).is_file();
    let refuse = |why: &str, fix: &str| Error::refused(format!("cannot run `{name}`: {why}"), fix);
    match cause.kind() {
        io::ErrorKind::NotFound if exists && is_path(program) => {
            refuse("its interpreter or loader is missing", "Check its first line, or run `ldd` on it.")
        }
        io::ErrorKind::NotFound if is_path(program) => refuse("there is no such file", "Check the path after `--`."),
        io::ErrorKind::NotFound if exists => {
            refuse("it is not on the PATH", &format!("Write `./{name}` for the one in this folder."))
        }
        io::ErrorKind::NotFound => refuse("it is not on the PATH", "Check its name, or give its path."),
        io::ErrorKind::PermissionDenied => {
            refuse("it is not an executable file", "Check the path, or allow it with `chmod +x`.")
        }
        _ => refuse(&cause.to_string(), "Check that it runs without Fathom."),
    }
}
