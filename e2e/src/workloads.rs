//! Builds the programs in e2e/workloads.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Bench, Finished, finish};

/// The path of a source file in e2e/workloads.
pub fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(name)
}

impl Bench {
    /// Compiles a workload, optimised, with debug information and no frame pointers. Returns the program's path.
    #[track_caller]
    pub fn build(&self, source: &str, flags: &[&str]) -> String {
        self.build_as(source.split('.').next().unwrap(), source, flags)
    }

    #[track_caller]
    pub fn build_as(&self, name: &str, source: &str, flags: &[&str]) -> String {
        let (output, path) = (self.path(name).display().to_string(), workload(source).display().to_string());
        let c = ["-O2", "-g", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", "-pthread", "-Wl,--build-id"];
        let words = match source.rsplit('.').next().unwrap() {
            "c" => [&["cc"], &c[..], &["-o", &output, &path], flags].concat(),
            "cpp" => [&["g++"], &c[..], &["-o", &output, &path], flags].concat(),
            "rs" => [&["rustc", "--edition=2024", "-O", "-g", "-o", &output, &path], flags].concat(),
            "go" => [&["go", "build", "-o", &output], flags, &[&path]].concat(),
            other => panic!("no compiler is known for .{other}"),
        };
        self.tool(&words);
        output
    }

    /// Runs a tool in the bench's folder, as the tests' own user. It must succeed.
    #[track_caller]
    pub fn tool(&self, words: &[&str]) -> Finished {
        finish(Command::new(words[0]).args(&words[1..]).current_dir(self.folder())).ok()
    }
}
