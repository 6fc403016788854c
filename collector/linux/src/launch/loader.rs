//! Asks a program's loader whether it can load a file that was built with Fathom.
//!
//! The agents and the sample program are built for glibc, and the stand-alone recorder takes them to systems that have
//! musl or an older glibc. There, a preloaded library that does not fit would keep the program from starting.

use std::path::Path;
use std::process::{Command, Stdio};

use fathom_symbols::{Binary, BinaryCache};

fn loader_of(program: &Path) -> Option<String> {
    Binary::open(program, &BinaryCache::default()).ok()?.loader()
}

/// The error says why `file` cannot be loaded into `program`. For a script or a static program, the system's shell
/// stands for the programs that it may start.
pub fn check_loads(file: &Path, program: Option<&Path>) -> Result<(), String> {
    let Some(loader) = program.and_then(loader_of).or_else(|| loader_of(Path::new("/bin/sh"))) else { return Ok(()) };
    if loader.contains("musl") {
        return Err("it needs glibc, and the C library here is musl".to_owned());
    }
    let mut list = Command::new(loader);
    list.arg("--list").arg(file).env_remove("LD_PRELOAD").env_remove("LD_DEBUG").stdin(Stdio::null());
    // The launch itself reports a loader that is missing.
    let Ok(listed) = list.output() else { return Ok(()) };
    let printed = String::from_utf8_lossy(&[listed.stderr, listed.stdout].concat()).into_owned();
    match printed.lines().find(|line| line.contains("not found") || line.contains("error while loading")) {
        None => Ok(()),
        Some(line) => {
            let complaint = line.replace(&format!("{}: ", file.display()), "");
            let complaint = complaint.split(" (required by").next().unwrap_or_default().trim();
            Err(format!("the loader here refuses it ({complaint})"))
        }
    }
}
