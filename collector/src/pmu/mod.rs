//! The machine's performance counters: their names, what each analysis wants of them, and their formulas.

pub mod data_source;
mod encoding;
mod processor;
mod table;
mod wishes;

pub use encoding::Encoded;
pub use processor::Processor;
pub use table::{Table, core_kinds_of_import};
pub use wishes::{Group, Member, Pace, Payload, Wishes};

use encoding::Pmus;

/// Says what is wrong with an argument of `--count`. Whether this machine can count it is found out when it records.
pub fn check_event(name: &str) -> Result<(), String> {
    Pmus::of_machine().encode(name, None).map(drop)
}
