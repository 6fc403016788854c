//! Formats that Fathom knows but does not read. Some have lines that end in numbers, and would pass for folded stacks.

use super::FORMATS;
use crate::Error;

const UNPACK: &str = "Unpack it, and import what it holds. Only gzip is unpacked for you";

struct Signature {
    start: &'static [u8],
    name: &'static str,
    fix: &'static str,
}

const SIGNATURES: &[Signature] = &[
    Signature { start: b"\x28\xb5\x2f\xfd", name: "compressed with zstd, as heaptrack's files are", fix: UNPACK },
    Signature { start: b"\xfd7zXZ\0", name: "compressed with xz", fix: UNPACK },
    Signature { start: b"BZh91AY&SY", name: "compressed with bzip2", fix: UNPACK },
    Signature { start: b"PK\x03\x04", name: "a zip archive", fix: UNPACK },
    Signature {
        start: b"\x7fELF",
        name: "a program or library",
        fix: "Profile a program with `fathom collect hotspots -- PROGRAM`",
    },
    Signature {
        start: b"FLR\0",
        name: "a Java Flight Recorder file",
        fix: "Convert it to folded stacks, as async-profiler's `jfrconv` does",
    },
    Signature {
        start: b"\xdc\xdfJSLB",
        name: "a Firefox profile in the binary JsonSlabs form",
        fix: "Save it as JSON, and import that",
    },
    Signature { start: b"gmon\x01\0", name: "gprof's output", fix: FORMATS },
    Signature { start: b"SIMPLEPERF", name: "a simpleperf trace", fix: FORMATS },
];

pub fn refusal(name: &str) -> Error {
    Error::refused(format!("it is {name}, which Fathom does not read"), FORMATS)
}

/// Refuses a binary format by its first bytes.
pub fn check_bytes(head: &[u8]) -> crate::Result<()> {
    match SIGNATURES.iter().find(|signature| head.starts_with(signature.start)) {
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
pub fn check_text(head: &str) -> crate::Result<()> {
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
    Err(refusal(name))
}

/// Counts a text file's lines, to refuse one that only begins like the format, or only looks like it here and there.
#[derive(Default)]
pub struct LineTally {
    fitting: u64,
    odd: u64,
    first_odd: Option<u64>,
}

impl LineTally {
    /// This many more odd lines than fitting ones end the reading at once.
    const HOPELESS_LEAD: u64 = 100_000;

    pub fn add_fitting(&mut self) {
        self.fitting += 1;
    }

    pub fn add_odd(&mut self, number: u64, format: &str) -> crate::Result<()> {
        self.odd += 1;
        self.first_odd.get_or_insert(number);
        if self.odd > self.fitting + LineTally::HOPELESS_LEAD { self.check(format) } else { Ok(()) }
    }

    pub fn check(&self, format: &str) -> crate::Result<()> {
        let Some(first) = self.first_odd.filter(|_| self.odd > self.fitting) else { return Ok(()) };
        let (odd, all) = (self.odd, self.odd + self.fitting);
        Err(Error::refused(
            format!("it is mostly not {format}: {odd} of {all} lines are not, from line {first}"),
            FORMATS,
        ))
    }
}
