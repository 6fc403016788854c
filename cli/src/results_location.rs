//! Decides where runs are kept: `--results`, else `FATHOM_RESULTS`, else the user's data folder.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use fathom_bucket::{Bucket, is_address};
use fathom_schemas::units::parse_size;
use fathom_store::Results;

/// The size limit of a bucket's local cache, unless `FATHOM_CACHE_SIZE` sets one.
const DEFAULT_CACHE_BYTES: u64 = 5_000_000_000;

/// Opens the place where runs are kept. `flag` is the value of `--results`: a folder, or the address of a bucket.
pub fn open_results(flag: Option<PathBuf>) -> Result<Results> {
    let Some(location) = flag.or_else(|| path_variable("FATHOM_RESULTS")) else {
        let folder = xdg_folder("XDG_DATA_HOME", ".local/share")
            .context("there is no home folder to keep runs in. Pass --results DIR, or set FATHOM_RESULTS")?;
        return Ok(Results::new(folder));
    };
    match location.to_str() {
        Some(address) if is_address(address) => open_bucket(address),
        _ => Ok(Results::new(location)),
    }
}

fn open_bucket(address: &str) -> Result<Results> {
    let cache =
        xdg_folder("XDG_CACHE_HOME", ".cache").context("there is no home folder for a cache. Set XDG_CACHE_HOME")?;
    let cache_bytes = match path_variable("FATHOM_CACHE_SIZE") {
        Some(size) => parse_size(&size.to_string_lossy()).map_err(|why| anyhow!("in FATHOM_CACHE_SIZE, {why}"))?,
        None => DEFAULT_CACHE_BYTES,
    };
    Ok(Bucket::at(address)?.results(&cache.join("buckets"), cache_bytes))
}

/// Fathom's folder within an XDG base directory.
fn xdg_folder(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let base = match path_variable(variable) {
        Some(base) => base,
        None => std::env::home_dir()?.join(default_in_home),
    };
    Some(base.join("fathom"))
}

/// Reads an environment variable as a path. An empty one counts as unset.
fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
