//! Refuses by name the formats that Fathom knows but does not read.
//!
//! Some have lines that end in numbers, and would otherwise pass for folded stacks.

use fathom_core::{Error, Result};

use crate::error::{SUPPORTED_FORMATS, unsupported_format};

const UNPACK: &str = "Unpack it, and import what it holds. Only gzip is unpacked for you";

struct Signature {
    magic: &'static [u8],
    name: &'static str,
    fix: &'static str,
}

const SIGNATURES: &[Signature] = &[
    Signature { magic: b"\x28\xb5\x2f\xfd", name: "compressed with zstd, as heaptrack's files are", fix: UNPACK },
    Signature { magic: b"\xfd7zXZ\0", name: "compressed with xz", fix: UNPACK },
    Signature { magic: b"BZh91AY&SY", name: "compressed with bzip2", fix: UNPACK },
    Signature { magic: b"PK\x03\x04", name: "a zip archive", fix: UNPACK },
    Signature {
        magic: b"\x7fELF",
        name: "a program or library",
        fix: "Profile a program with `fathom collect hotspots -- PROGRAM`",
    },
    Signature {
        magic: b"FLR\0",
        name: "a Java Flight Recorder file",
        fix: "Convert it to folded stacks, as async-profiler's `jfrconv` does",
    },
    Signature {
        magic: b"\xdc\xdfJSLB",
        name: "a Firefox profile in the binary JsonSlabs form",
        fix: "Save it as JSON, and import that",
    },
    Signature { magic: b"gmon\x01\0", name: "gprof's output", fix: SUPPORTED_FORMATS },
    Signature { magic: b"SIMPLEPERF", name: "a simpleperf trace", fix: SUPPORTED_FORMATS },
];

/// Refuses a binary format by its first bytes.
pub fn check_binary(head: &[u8]) -> Result<()> {
    match SIGNATURES.iter().find(|signature| head.starts_with(signature.magic)) {
        Some(signature) => Err(Error::refused(format!("it is {}", signature.name), signature.fix)),
        None => Ok(()),
    }
}

/// `v VERSION FILE_FORMAT` in hexadecimal, and then the program or its command line.
fn is_heaptrack(lines: &[&str]) -> bool {
    let [first, second, ..] = lines else { return false };
    let version = first.strip_prefix("v ");
    version.is_some_and(|version| version.chars().all(|c| c == ' ' || c.is_ascii_hexdigit()))
        && (second.starts_with("x ") || second.starts_with("X "))
}

/// Refuses a text format by its first lines.
pub fn check_text(head: &str) -> Result<()> {
    let lines: Vec<&str> = head.trim_start().lines().take(40).collect();
    let has_line = |start: &str| lines.iter().any(|line| line.starts_with(start));
    let begins = |start: &str| head.trim_start().starts_with(start);
    let name = if has_line("# callgrind format") || (has_line("events:") && has_line("version:")) {
        "a callgrind profile"
    } else if has_line("events:") && has_line("fl=") {
        "a cachegrind or callgrind profile"
    } else if has_line("time_unit:") && has_line("snapshot=") {
        "a massif profile"
    } else if begins("{\"dhatFileVersion\"") {
        "a DHAT profile"
    } else if is_heaptrack(&lines) {
        "a heaptrack profile"
    } else if begins("heap profile:") || begins("heap_v2/") {
        "a heap profile in gperftools' text format"
    } else if begins("v8-version,") {
        "a V8 tick log"
    } else if begins("Flat profile:") {
        "gprof's report"
    } else if has_line("# Overhead ") || has_line("# Children ") {
        return Err(Error::refused("it is the output of `perf report`", "Import the perf.data that it was made from"));
    } else if begins("<?xml") || begins("<svg") || begins("<!DOCTYPE") {
        return Err(Error::refused(
            "it is SVG, HTML or XML",
            "For a flame graph, import the folded stacks or the profile that it was drawn from",
        ));
    } else {
        return Ok(());
    };
    Err(unsupported_format(name))
}
