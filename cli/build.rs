//! Builds the web app, the agents and the sample program (`cli/sample`) with a nested Cargo.
//!
//! Their files are left in `OUT_DIR`, for the binary to embed.

use std::io::Read;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzEncoder};

const WASM_TARGET: &str = "wasm32-unknown-unknown";
const ZOPFLI_PASSES: NonZeroU64 = NonZeroU64::MIN.saturating_add(3);
/// Prefixes of the variables that the nested Cargo inherits: where its files are, and how to reach the network.
const INHERITED_VARIABLES: [&str; 6] =
    ["CARGO_HOME", "CARGO_NET_", "CARGO_HTTP_", "CARGO_REGISTR", "CARGO_SOURCE_", "CARGO_MAKEFLAGS"];

fn main() -> Result<()> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in [
        "frontend",
        "wasm-viewer",
        "backend/calls",
        "schemas",
        "collector/agents",
        "cli/sample",
        "Cargo.toml",
        "Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    println!("cargo::rerun-if-env-changed=FATHOM_WEB_BUNDLE");

    let bundle = match env::var_os("FATHOM_WEB_BUNDLE") {
        Some(prebuilt) => root.join(prebuilt),
        None => build_bundle(&root, &out)?,
    };
    build_agents(&root, &out)?;
    build_sample(&root, &out)?;
    let assets = root.join("frontend/assets");
    let mut stylesheets = Vec::new();
    for entry in fs::read_dir(assets.join("styles"))? {
        stylesheets.push(entry?.path());
    }
    stylesheets.sort();
    write_gzipped(&stylesheets, &out.join("style.css.gz"))?;
    for (folder, name) in [
        (&bundle, "fathom.js"),
        (&bundle, "fathom_bg.wasm"),
        (&assets, "index.html"),
        (&assets, "start.js"),
        (&assets, "icon.svg"),
    ] {
        write_gzipped(&[folder.join(name)], &out.join(format!("{name}.gz")))?;
    }
    Ok(())
}

/// Returns a `cargo build` command that inherits none of this build's flags, and its target folder.
fn nested_build(root: &Path, out: &Path, arguments: &[&str]) -> Result<(Command, PathBuf)> {
    // `OUT_DIR` is TARGET/PROFILE/build/PACKAGE/out. One folder beside the profiles serves them all, and clippy.
    let target_folder = out.ancestors().nth(4).context("OUT_DIR is not inside a target folder")?.join("web");
    let mut cargo = Command::new(env::var("CARGO")?);
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let configures_this_build =
            ["CARGO_", "RUSTC", "RUSTFLAGS", "CLIPPY_"].iter().any(|prefix| name.starts_with(prefix));
        if configures_this_build && !INHERITED_VARIABLES.iter().any(|prefix| name.starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.args(["build", "--locked"]).args(arguments).arg("--target-dir").arg(&target_folder);
    cargo.env_remove("LD_LIBRARY_PATH").current_dir(root).stdout(Stdio::null());
    Ok((cargo, target_folder))
}

fn build_agents(root: &Path, out: &Path) -> Result<()> {
    let target = env::var("TARGET")?;
    let (mut cargo, folder) = nested_build(
        root,
        out,
        &["-pfathom-agent", "-pfathom-agent-heap", "-pfathom-agent-io", "--profile", "agent", "--target", &target],
    )?;
    let status = cargo.env("RUSTC", env::var("RUSTC")?).status()?;
    ensure!(status.success(), "the agent did not build; its errors are above");
    for library in ["libfathom_agent.so", "libfathom_heap.so", "libfathom_io.so"] {
        fs::copy(folder.join(&target).join("agent").join(library), out.join(library))?;
    }
    Ok(())
}

fn build_sample(root: &Path, out: &Path) -> Result<()> {
    let target = env::var("TARGET")?;
    let (mut cargo, folder) =
        nested_build(root, out, &["-pfathom-sample", "--profile", "sample", "--target", &target])?;
    // With relative paths, its source is found beside it on any machine.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("--remap-path-prefix={}=.", root.canonicalize()?.display()));
    let status = cargo.env("RUSTC", env::var("RUSTC")?).status()?;
    ensure!(status.success(), "the sample did not build; its errors are above");
    write_gzipped(&[folder.join(&target).join("sample/fathom-sample")], &out.join("sample.gz"))
}

/// Builds the web app, and returns the folder that has its wasm and JavaScript.
fn build_bundle(root: &Path, out: &Path) -> Result<PathBuf> {
    let wasm_rustc = Command::new("sh").arg(root.join("scripts/wasm-rustc")).stderr(Stdio::inherit()).output()?;
    ensure!(
        wasm_rustc.status.success(),
        "there is no Rust compiler for {WASM_TARGET}; the message above says how to get one"
    );

    let (mut cargo, target_folder) =
        nested_build(root, out, &["--package", "fathom-frontend", "--profile", "wasm", "--target", WASM_TARGET])?;
    // Erased components keep Leptos's view types, and so its compile times, small.
    let status = cargo
        .env("RUSTC", String::from_utf8(wasm_rustc.stdout)?.trim())
        .env("RUSTFLAGS", "--cfg erase_components")
        .status()?;
    ensure!(status.success(), "the viewer did not build; its errors are above");

    let bundle = out.join("bundle");
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(target_folder.join(WASM_TARGET).join("wasm/fathom_frontend.wasm"))
        .out_name("fathom")
        .web(true)?
        .remove_name_section(true)
        .generate(&bundle)?;
    Ok(bundle)
}

/// Writes the files, one after another, as one gzip stream.
fn write_gzipped(files: &[PathBuf], to: &Path) -> Result<()> {
    let mut plain = Vec::new();
    for file in files {
        plain.extend(fs::read(file).with_context(|| format!("cannot read {}", file.display()))?);
    }
    let mut packed = Vec::new();
    // Zopfli's output is 4% smaller, but takes half a minute.
    if env::var("PROFILE")? == "release" {
        let options = zopfli::Options { iteration_count: ZOPFLI_PASSES, ..zopfli::Options::default() };
        zopfli::compress(options, zopfli::Format::Gzip, &*plain, &mut packed)?;
    } else {
        GzEncoder::new(&*plain, Compression::best()).read_to_end(&mut packed)?;
    }
    Ok(fs::write(to, packed)?)
}
