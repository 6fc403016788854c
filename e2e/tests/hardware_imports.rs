//! The hardware paths of Microarchitecture and Memory Access, through perf.data files that are written here.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, assert_near};
use serde_json::json;

/// Identifier, address of the code, thread, time, address of the data, period, weight and data source.
const SAMPLE_TYPE: u64 = 1 << 16 | 0b1111 | 1 << 8 | 1 << 14 | 1 << 15;
const CODE: u64 = 0x1000;

/// perf.data as `perf record -o -` writes it.
struct Stream(Vec<u8>, u64);

fn padded(text: &str) -> Vec<u8> {
    text.bytes().chain(std::iter::repeat(0)).take((text.len() + 1).next_multiple_of(8)).collect()
}

impl Stream {
    fn record(&mut self, kind: u32, words: &[u64], tail: &[u8]) {
        let size = (8 + 8 * words.len() + tail.len()) as u64;
        let user_mode = 2 << 32;
        self.0
            .extend([u64::from(kind) | user_mode | size << 48].iter().chain(words).flat_map(|word| word.to_le_bytes()));
        self.0.extend(tail);
    }

    fn new(processor: &str, events: &[&str]) -> Stream {
        let mut stream = Stream([&b"PERFILE2"[..], &16u64.to_le_bytes()].concat(), 0);
        let id = padded(processor);
        stream.record(80, &[9], &[&(id.len() as u32).to_le_bytes()[..], &id, &[0; 4]].concat());
        for (id, name) in (1..).zip(events) {
            stream.record(64, &[4 | 64 << 32, id, 1, SAMPLE_TYPE, 0, 0, 0, 0, id], &[]);
            stream.record(78, &[2, id], &padded(name));
        }
        stream.record(1, &[7 | 7 << 32, CODE, 0x1000, 0], &padded("/absent/app"));
        stream
    }

    /// `load` is a data address, a latency and a data source.
    fn sample(&mut self, event: u64, (tid, offset): (u64, u64), period: u64, [data, latency, source]: [u64; 3]) {
        self.1 += 1000;
        self.record(9, &[event, CODE + offset, 7 | tid << 32, self.1, data, period, latency, source], &[]);
    }

    fn import(self) -> Bench {
        let bench = Bench::new();
        std::fs::write(bench.path("perf.data"), self.0).unwrap();
        bench.run(&["import", "perf.data"]);
        bench
    }
}

#[test]
fn a_hybrids_slots_give_levels_1_and_2_for_each_kind_of_core_and_function() {
    let fast = [
        "cycles",
        "instructions",
        "topdown-retiring",
        "topdown-bad-spec",
        "topdown-fe-bound",
        "topdown-be-bound",
        "topdown-mem-bound",
    ];
    let small = ["cycles", "TOPDOWN_RETIRING.ALL", "TOPDOWN_FE_BOUND.ALL", "TOPDOWN_BE_BOUND.ALL"];
    let names: Vec<_> = fast
        .map(|name| format!("cpu_core/{name}/"))
        .into_iter()
        .chain(small.map(|name| format!("cpu_atom/{name}/")))
        .collect();
    let mut stream = Stream::new("GenuineIntel,6,151,2", &Vec::from_iter(names.iter().map(String::as_str)));
    for _ in 0..30 {
        for (offset, periods) in
            [(0x10, &[100, 50, 60, 0, 0, 540, 480][..]), (0x20, &[100, 350, 420, 60, 120, 0, 0, 100, 250, 50, 100])]
        {
            (1..).zip(periods).for_each(|(event, &period)| stream.sample(event, (7, offset), period, [0; 3]));
        }
    }
    let bench = stream.import();
    for (name, truth) in [
        ("ipc", 2.0),
        ("retiring", 0.4),
        ("bad_speculation", 0.05),
        ("back_end_bound", 0.45),
        ("memory_bound", 0.4),
        ("core_bound", 0.05),
    ] {
        assert_near(bench.metric(&format!("cpu_core_{name}")).unwrap(), truth, 1e-6);
    }
    assert_near(bench.metric("cpu_atom_bad_speculation").unwrap(), 0.2, 1e-6);
    assert!(bench.metric("cpu_core_fetch_latency").unwrap_err().contains("does not have the events"));
    let rows = bench.sql("select function, core, round(retiring, 6) as retiring from pipeline order by 1, 2");
    let rows: Vec<_> = rows.iter().map(|row| json!([row["function"], row["core"], row["retiring"]])).collect();
    assert_eq!(
        rows,
        [
            json!(["app+0x10", "cpu_core", 0.1]),
            json!(["app+0x20", "cpu_atom", 0.5]),
            json!(["app+0x20", "cpu_core", 0.7])
        ]
    );
    assert!(
        bench
            .run(&["report", "last"])
            .stdout
            .contains("40.0% of its slots the pipeline waits for memory, most of all in app+0x10")
    );
}

#[test]
fn loads_have_their_levels_and_contended_lines_are_told_false_from_true() {
    let hit = |level: u64| 2 | (2 | level) << 5;
    let (l1, ram, modified) = (hit(0x8), hit(0x80), hit(0x40) | 0x10 << 19);
    let mut stream = Stream::new("GenuineIntel,6,85,4", &["cpu/mem-loads,ldlat=30/P"]);
    let loads = [
        (7, 0x8000, 50, l1),
        (7, 0x9000, 350, ram),
        (7, 0xa000, 200, modified),
        (8, 0xa008, 200, modified),
        (7, 0xb000, 100, modified),
        (8, 0xb000, 100, modified),
    ];
    loads.into_iter().for_each(|(tid, data, latency, source)| {
        stream.sample(1, (tid, 0x10), 1000 + latency, [data, latency, source])
    });
    let bench = stream.import();
    let levels = bench.sql("select level, latency_share from cache_levels order by 1");
    assert_eq!(
        levels,
        [("L1", 0.05), ("L3", 0.6), ("RAM", 0.35)]
            .map(|(level, share)| json!({"level": level, "latency_share": share}))
    );
    let lines = bench.sql("select address, sharing from contended_lines order by 1");
    assert_eq!(
        lines,
        [json!({"address": "0xa000", "sharing": "false"}), json!({"address": "0xb000", "sharing": "true"})]
    );
    assert_eq!(bench.json(&["report", "last", "hotspots", "--event", "load_latency"])[0]["self_weight"], 1000);
    assert_eq!(
        (bench.number("select count(*) from samples"), bench.summary_names("finding")[0].as_str()),
        (6, "contended_line")
    );
}
