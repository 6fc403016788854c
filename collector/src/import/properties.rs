//! Seeded properties of the parsers: what was written comes back, and no damage makes one fail badly.

use std::collections::BTreeMap;
use std::io::{Seek, Write};

use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Sample};
use fathom_store::{Dimensions, Results, Snapshot};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Request, import};

type Stacks = Vec<(Vec<String>, u32)>;

/// What `read` finds in the run, or the message.
fn with_run<T>(bytes: &[u8], read: impl FnOnce(Snapshot, Dimensions) -> T) -> Result<T, String> {
    // In memory where that can be had, as each import syncs its files.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (mut file, results) = (tempfile::tempfile_in(folder.path()).unwrap(), Results::new(folder.path()));
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    let run = import(
        file,
        &results,
        &Request { title: "it", name: None, provenance: Default::default(), debug_files: Default::default() },
    )
    .map_err(|error| {
        let left: Vec<_> = folder.path().read_dir().unwrap().flatten().filter(|entry| entry.path().is_dir()).collect();
        assert!(left.is_empty() && !error.to_string().contains("fault of its own"), "{error}: {left:?}");
        error.to_string()
    })?;
    let (snapshot, dimensions) = Snapshot::open(&run).unwrap();
    Ok(read(snapshot, dimensions))
}

/// The weight of each stack, or the message.
pub fn imported(bytes: &[u8]) -> Result<BTreeMap<Vec<String>, i64>, String> {
    with_run(bytes, weights)
}

/// Every frame, with its place and module, in order of name.
pub fn imported_frames(bytes: &[u8]) -> Vec<String> {
    let code = with_run(bytes, |_, dimensions| dimensions.code).unwrap();
    let describe = |frame: &Frame| {
        let module = &code.modules[code.locations[frame.location as usize].module as usize].name;
        let place = frame.file.as_ref().zip(frame.line).map(|(file, line)| format!(" at {file}:{line}"));
        let unnamed = if frame.named { "" } else { " unnamed" };
        format!("{}{unnamed}{} in {module}", frame.function, place.unwrap_or_default())
    };
    let mut frames: Vec<String> = code.frames.iter().map(describe).collect();
    frames.sort();
    frames
}

fn weights(snapshot: Snapshot, dimensions: Dimensions) -> BTreeMap<Vec<String>, i64> {
    let (code, mut weights) = (dimensions.code, BTreeMap::new());
    snapshot.waits().unwrap();
    for batch in snapshot.samples(&Vec::from_iter(0..Sample::columns().len()), 0, 1).unwrap() {
        for sample in Sample::from_batch(&batch.unwrap()).unwrap() {
            let path = std::iter::successors(Some(sample.stack), |&stack| code.stacks[stack as usize].parent);
            let mut names: Vec<_> = path
                .flat_map(|stack| code.frames_at(code.stacks[stack as usize].location))
                .map(|frame| frame.function.clone())
                .collect();
            names.reverse();
            let sum: &mut i64 = weights.entry(names).or_default();
            *sum = sum.saturating_add(sample.weight);
        }
    }
    weights
}

fn summed(stacks: &Stacks) -> BTreeMap<Vec<String>, i64> {
    let mut weights = BTreeMap::new();
    stacks.iter().for_each(|(names, weight)| *weights.entry(names.clone()).or_default() += i64::from(*weight));
    weights
}

fn folded(stacks: &Stacks) -> String {
    stacks.iter().map(|(names, weight)| format!("{} {weight}\n", names.join(";"))).collect()
}

fn script(stacks: &Stacks) -> String {
    let sample = |(index, (names, weight)): (usize, &(Vec<String>, u32))| {
        let frames: String =
            names.iter().rev().map(|name| format!("\t  4005d0 {name}+0x1c (/usr/bin/my app)\n")).collect();
        format!("my app 7/8 [001] 5.{index:06}: {weight} cycles:u:\n{frames}\n")
    };
    stacks.iter().enumerate().map(sample).collect()
}

fn speedscope(stacks: &Stacks) -> String {
    let names: Vec<_> = stacks.iter().flat_map(|(names, _)| names).collect();
    let index = |name| names.iter().position(|known| *known == name);
    let samples: Vec<Vec<_>> = stacks.iter().map(|(names, _)| names.iter().map(index).collect()).collect();
    let (frames, weights): (Vec<_>, Vec<_>) = (
        names.iter().map(|name| serde_json::json!({"name": name})).collect(),
        stacks.iter().map(|(_, weight)| weight).collect(),
    );
    serde_json::json!({"shared": {"frames": frames}, "profiles": [{"type": "sampled", "unit": "none", "samples": samples, "weights": weights}]}).to_string()
}

/// A pipe's stream whose samples have kernel call chains as deep as the stacks, and whose thread switches between them.
fn perf_pipe(stacks: &Stacks, is_big_endian: bool) -> Vec<u8> {
    let word = |value: u64| if is_big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
    let halves = |first: u64, second: u64| if is_big_endian { first << 32 | second } else { second << 32 | first };
    let record = |kind, flags: u64, words: &[u64]| {
        let size = 8 + 8 * words.len() as u64;
        let header = halves(kind, if is_big_endian { flags << 16 | size } else { size << 16 | flags });
        [header].iter().chain(words).flat_map(|&value| word(value)).collect::<Vec<u8>>()
    };
    let has_trailer = if is_big_endian { 1 << (63 - 18) } else { 1 << 18 };
    let mut bytes = [word(u64::from_le_bytes(*b"PERFILE2")), word(16)].concat();
    bytes.extend(record(64, 0, &[halves(1, 64), 0, 1000, 0x127, 0, has_trailer, 0, 0, 42]));
    for (index, (names, weight)) in (1..).zip(stacks) {
        let start = [0xffff_0000, halves(7, 8), 1000 * index, u64::from(*weight), names.len() as u64];
        bytes.extend(record(9, 1, &start.into_iter().chain((1..).take(names.len())).collect::<Vec<_>>()));
        bytes.extend(record(14, (index % 2) << 13, &[halves(7, 8), 1000 * index + 1]));
    }
    bytes
}

fn stacks() -> impl Strategy<Value = Stacks> {
    let name = "[g-z]{1,3}( [a-z0-9]{1,2}x|<[a-c], é>|\\(int\\)|::run|\\[3\\])?";
    prop::collection::vec((prop::collection::vec(name, 1..5), 1..1_000_000u32), 1..8)
}

fn as_people_save_it(text: &str, style: u8) -> Vec<u8> {
    let text = if style & 1 == 1 { text.replace('\n', "\r\n") } else { text.to_owned() };
    let bytes = match style >> 1 & 3 {
        0 => text.into_bytes(),
        1 => format!("\u{feff}{text}").into_bytes(),
        2 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.trim_end().as_bytes().to_vec(),
    };
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    if style & 8 == 0 { bytes } else { packed.write_all(&bytes).and_then(|()| packed.finish()).unwrap() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn text_gives_the_same_stacks_however_it_was_saved(stacks in stacks(), style in 0..16u8) {
        for text in [format!("# recorded on day 3\n\n{}", folded(&stacks)), format!("# ====\n{}", script(&stacks)), speedscope(&stacks)] {
            prop_assert_eq!(imported(&as_people_save_it(&text, style)), Ok(summed(&stacks)), "{}", text);
        }
    }

    #[test]
    fn perf_data_reads_the_same_in_either_byte_order(stacks in stacks()) {
        let unnamed = stacks.iter().map(|(names, weight)| (vec!["[kernel]".to_owned(); names.len()], *weight)).collect();
        for is_big_endian in [false, true] {
            prop_assert_eq!(imported(&perf_pipe(&stacks, is_big_endian)), Ok(summed(&unnamed)));
        }
    }

    #[test]
    fn damage_gives_a_run_or_a_message_and_never_a_fault(stacks in stacks(), changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4), end in any::<prop::sample::Index>()) {
        for mut bytes in [folded(&stacks).into_bytes(), script(&stacks).into_bytes(), speedscope(&stacks).into_bytes(), perf_pipe(&stacks, false)] {
            let cut = imported(&bytes[..end.index(bytes.len())]);
            changes.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            for message in [cut, imported(&bytes)].into_iter().filter_map(Result::err) {
                prop_assert!(message.starts_with("cannot import it: "), "{}", message);
            }
        }
    }
}

#[test]
fn fractions_are_kept_in_a_smaller_unit_and_signs_as_they_are() {
    let weights = |text: &str| imported(text.as_bytes()).unwrap().into_values().collect::<Vec<_>>();
    assert_eq!(weights("a 1.5\nb -0.25\nc 2e0\n"), [1500, -250, 2000]);
    assert_eq!(weights("a 3.0\nb\t-4\n"), [3, -4]);
}

#[test]
fn a_weight_near_the_limit_may_be_under_many_frames_of_one_script() {
    let weight = 2_000_000_000_000_000_000i64;
    let node = |id: i64| {
        let (call, hits) = (serde_json::json!({"functionName": format!("f{id}"), "url": "a.js"}), id / 5 * weight);
        serde_json::json!({"id": id, "callFrame": call, "children": [id + 1], "hitCount": hits})
    };
    let nodes: Vec<_> = (1..=5).map(node).collect();
    let text = serde_json::json!({"nodes": nodes}).to_string();
    assert_eq!(imported(text.as_bytes()).unwrap().into_values().collect::<Vec<_>>(), [weight]);
}

#[test]
fn each_refusal_names_its_cause_and_place() {
    let deep = format!("{}f 1\n", "f;".repeat(70_000));
    for (text, wanted) in [
        (" \n", "it is empty"),
        ("Dear reader,\nthis is a letter.\n", "no known format"),
        ("a;b 1\na;b;c", "cut short at line 2"),
        ("a;b 1\na;c 1,5\n", "`1,5` at line 2"),
        ("{\"nodes\": [\n{\"id\": 1", "cut short at line 2, column 8"),
        ("{\"traceEvents\": []}", "has no CPU profile"),
        ("a 9000000000000000000\n", "sum of an event's weights"),
        (&deep, "65,536 frames"),
    ] {
        let message = imported(text.as_bytes()).unwrap_err();
        assert!(message.contains(wanted), "{message}");
    }
    let pipe = perf_pipe(&vec![(vec!["a".to_owned()], 1)], false);
    assert!(imported(&pipe[..pipe.len() - 3]).unwrap_err().contains("in the record at byte 152"));
}

fn perf_record(kind: u32, flags: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &flags.to_le_bytes(), &(8 + body.len() as u16).to_le_bytes(), body].concat()
}

#[test]
fn perf_records_cannot_inflate_without_end() {
    let unknown_record = perf_record(200, 0, &[0; (1 << 15) - 8]);
    let packed = zstd::encode_all(&unknown_record.repeat(512)[..], 9).unwrap();
    let file = [perf_pipe(&Vec::new(), false), perf_record(81, 0, &packed).repeat(100)].concat();
    let message = imported(&file).unwrap_err();
    assert!(message.contains("limit of 5000 times"), "{message}");
}

#[test]
fn forks_cannot_multiply_mappings_without_end() {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let task = |pid: u64| pid << 32 | pid;
    let path = u64::from_le_bytes(*b"//anon\0\0");
    let map = |pid, page: u64| perf_record(1, 2, &words(&[task(pid), page << 12, 4096, 0, path, task(pid), 1]));
    let fork = |pid: u64| perf_record(7, 0, &words(&[1 << 32 | pid, 1 << 32 | pid, 1, task(pid), 1]));
    let mut file = perf_pipe(&Vec::new(), false);
    file.extend((1..=10_000).flat_map(|page| map(1, page)));
    file.extend((2..1000).flat_map(|pid| [fork(pid), map(pid, 1)].concat()));
    let message = imported(&file).unwrap_err();
    assert!(message.contains("4,000,000 memory mappings"), "{message}");
}
