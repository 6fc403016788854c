//! Builds the agents and the sample program (`cli/sample`) for embedding, and has the binary linked statically.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use fathom_build::{NestedBuild, depend_on, out_folder, write_gzipped};

/// The shared libraries that Rust's standard library asks for, each with the archive that takes its place.
const SYSTEM_LIBRARIES: [(&str, &str); 7] =
    [("gcc_s", "gcc_eh"), ("c", "c"), ("m", "m"), ("dl", "dl"), ("pthread", "pthread"), ("rt", "rt"), ("util", "util")];

fn main() -> Result<()> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let (out, target) = (out_folder()?, env::var("TARGET")?);
    depend_on(&root, &["collector/agents", "cli/sample"]);

    let agents = ["fathom-agent", "fathom-agent-heap", "fathom-agent-io"];
    let built = NestedBuild::new(&root, &agents, "agent", &target)?.run()?;
    for library in ["libfathom_agent.so", "libfathom_heap.so", "libfathom_io.so"] {
        write_gzipped(&[built.join(library)], &out.join(format!("{library}.gz")))?;
    }

    let build_sample = |profile, flag: &str, name| {
        let mut sample = NestedBuild::new(&root, &["fathom-sample"], profile, &target)?;
        sample.cargo.env("CARGO_ENCODED_RUSTFLAGS", flag);
        write_gzipped(&[sample.run()?.join("fathom-sample")], &out.join(name))
    };
    // With relative paths, its source is found beside it on any machine.
    build_sample("sample", &format!("--remap-path-prefix={}=.", root.canonicalize()?.display()), "sample.gz")?;

    // The self-check needs only its names, and the recorder has no room for the rest.
    build_sample("agent", "", "small-sample.gz")?;

    if !has_static_libc()? {
        println!("cargo::warning=libc.a is missing, so fathom-record is not static. Install glibc-static, and clean");
        return Ok(fs::write(out.join("static-sample.gz"), [])?);
    }
    build_sample("agent", "-Ctarget-feature=+crt-static", "static-sample.gz")?;
    link_statically(&out.join("static"))
}

fn has_static_libc() -> Result<bool> {
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".to_owned());
    // A file that is not found is printed without a folder.
    Ok(Command::new(linker).arg("-print-file-name=libc.a").output()?.stdout.starts_with(b"/"))
}

/// `-C target-feature=+crt-static` cannot be given to one binary of a workspace. So the linker is shown scripts under the
/// shared libraries' names, which lead to the archives.
fn link_statically(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (shared, archive) in SYSTEM_LIBRARIES {
        fs::write(folder.join(format!("lib{shared}.so")), format!("GROUP(-l:lib{archive}.a -l:libgcc.a -l:libc.a)\n"))?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}
