//! A small file cannot make an import take much memory or time, whatever its format.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::fs;
use std::io::Write;

use fathom_e2e::{Bench, has_tool};
use flate2::Compression;
use flate2::write::GzEncoder;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A gzip file of `start`, then `unit` repeated to this many mebibytes, then `end`.
fn repeating(start: &[u8], unit: &[u8], mebibytes: usize, end: &[u8]) -> Vec<u8> {
    let mebibyte = gzip(&unit.repeat((1 << 20) / unit.len()));
    [gzip(start), mebibyte.repeat(mebibytes), gzip(end)].concat()
}

/// A length-delimited field of protocol buffers.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    let mut length = content.len();
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend(content);
    bytes
}

/// The import may use 1 GB. If it allocates more it aborts, and so fails the check of its status.
#[track_caller]
fn assert_refused_by_limit(file: &[u8], limit: &str) {
    if has_tool("prlimit") {
        let bench = Bench::new().through(&["prlimit", "--data=1000000000"]);
        fs::write(bench.path("file"), file).unwrap();
        let refused = bench.attempt(&["import", "file"]);
        assert!(refused.code == 1 && refused.stderr.contains(limit), "{limit}: {refused:?}");
        assert_eq!(bench.json(&["list"]), serde_json::json!([]));
    }
}

const SPEEDSCOPE: &str = r#"{"shared":{"frames":[{"name":"f"}]},"profiles":[{"unit":"none","samples":["#;
/// One sample type.
const PPROF: &[u8] = b"\x0a\x04\x08\x01\x10\x01\x32\x00\x32\x01a";

#[test]
fn an_endless_stack_is_refused_in_every_format() {
    for file in [
        repeating(b"app 1 1.0: 1 cpu-clock:\n", b"\t1 f (m)\n", 400, b""),
        repeating(format!("{SPEEDSCOPE}[0").as_bytes(), b",0", 20, b"]]}]}"),
        repeating(b"", b"f;", 15, b"f 1\n"),
        gzip(&[PPROF, &field(2, &field(1, &[1; 100_000]))].concat()),
        gzip(&[PPROF, &field(4, &field(4, b"").repeat(100_000))].concat()),
    ] {
        assert_refused_by_limit(&file, "65,536 frames");
    }
    let long_frame = format!("\t1 {} (m)\n", "abcdefghijklmnopqrstuvwxyz".repeat(200));
    assert_refused_by_limit(
        &repeating(b"app 1 1.0: 1 cpu-clock:\n", long_frame.as_bytes(), 100, b""),
        "text of a sample",
    );
}

#[test]
fn tiny_entries_cannot_become_huge_structures() {
    let firefox = br#"{"meta":{"preprocessedProfileVersion":70},"threads":[{}"#;
    assert_refused_by_limit(&repeating(firefox, b",{}", 10, b"]}"), "512 MiB of memory");
    assert_refused_by_limit(&repeating(PPROF, &field(2, b""), 20, b""), "512 MiB of memory");
    assert_refused_by_limit(&repeating(br#"{"nodes":[],"samples":[1"#, b",1", 20, b"]}"), "10,000,000 entries");
}

#[test]
fn one_long_name_cannot_be_copied_without_end() {
    let function = field(5, b"\x08\x01\x10\x02\x20\x02");
    let location = field(4, &field(4, b"\x08\x01").repeat(100));
    let file = [PPROF, &field(6, &[b'n'; 4000]), &function, &location.repeat(10_000)].concat();
    assert_refused_by_limit(&gzip(&file), "distinct frames and names");
}

#[test]
fn a_gzip_that_would_unpack_past_the_limit_is_refused_at_its_start() {
    // Spaces, with enough variety to stay under the limit on the ratio.
    let space = |index: u32| if index.wrapping_mul(2_654_435_761) >> 23 == 0 { b'\t' } else { b' ' };
    let spaces: Vec<u8> = (0..1 << 20).map(space).collect();
    assert_refused_by_limit(&repeating(br#"{"nodes":"#, &spaces, 3000, b"[]}"), "would unpack to about 2.");
    let comment = [b"# ", &[b' '; 4093][..], b"\n"].concat();
    assert_refused_by_limit(&repeating(b"a;b 1\n", &comment, 100, b""), "limit of 500 times");
    assert_refused_by_limit(&gzip(&repeating(b"a;b 1\n", &comment, 40_000, b"")), "beyond the limit");
}
