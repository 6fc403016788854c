//! Names for code that a process has generated, from wherever its runtime tells of it. Nothing here knows of runs.

pub mod agent;
pub mod announcer;
mod code_map;
pub mod gdb;
pub mod jitdump;
pub mod jvm;
mod names;
mod object;
pub mod perf_map;
pub mod unmapped;

pub use code_map::{Change, CodeMap, Method};

/// A little-endian field of a structure.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(word))
}

fn text(bytes: &[u8]) -> String {
    fathom_schemas::text::clip(&String::from_utf8_lossy(bytes), 1024).into_owned()
}
