//! Explains why a program cannot be run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use fathom_core::{Error, Result};

/// Whether `program` is used as it is, and not searched for on the PATH.
fn is_path(program: &OsStr) -> bool {
    program.as_bytes().contains(&b'/')
}

/// The file that an exec of `program` would probably run.
pub fn find_program(program: &OsStr) -> Option<PathBuf> {
    if is_path(program) {
        return Some(PathBuf::from(program)).filter(|path| path.exists());
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Fails if the program plainly is not there, before a run is made for it.
pub fn check_program(program: &OsStr) -> Result<()> {
    let uses_default_path = !is_path(program) && env::var_os("PATH").is_none();
    let is_found = uses_default_path || find_program(program).is_some();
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
