//! The hardware paths of Microarchitecture and Memory Access, through perf.data files that are written here.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use fathom_e2e::{Bench, assert_near};
use serde_json::json;

/// `PERF_SAMPLE_` IDENTIFIER, IP, TID, TIME, ADDR, PERIOD, WEIGHT and DATA_SRC.
const SAMPLE_TYPE: u64 = 1 << 16 | 0b1111 | 1 << 8 | 1 << 14 | 1 << 15;
const CODE_START: u64 = 0x1000;
const PID: u64 = 7;

const RECORD_MMAP: u32 = 1;
const RECORD_SAMPLE: u32 = 9;
const RECORD_HEADER_ATTR: u32 = 64;
const RECORD_EVENT_UPDATE: u32 = 78;
const RECORD_HEADER_FEATURE: u32 = 80;
const FEATURE_CPUID: u64 = 9;
const EVENT_UPDATE_NAME: u64 = 2;

#[derive(Default)]
struct Sample {
    /// Events are numbered from 1.
    event: u64,
    tid: u64,
    code_offset: u64,
    period: u64,
    data_address: u64,
    latency: u64,
    data_source: u64,
}

/// perf.data as `perf record -o -` writes it.
struct Stream {
    bytes: Vec<u8>,
    time_ns: u64,
}

fn padded(text: &str) -> Vec<u8> {
    text.bytes().chain(std::iter::repeat(0)).take((text.len() + 1).next_multiple_of(8)).collect()
}

impl Stream {
    fn record(&mut self, kind: u32, words: &[u64], tail: &[u8]) {
        let size = (8 + 8 * words.len() + tail.len()) as u64;
        let user_mode = 2 << 32;
        let header = u64::from(kind) | user_mode | size << 48;
        self.bytes.extend(header.to_le_bytes());
        self.bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        self.bytes.extend(tail);
    }

    fn new(processor: &str, events: &[&str]) -> Stream {
        let mut stream = Stream { bytes: [&b"PERFILE2"[..], &16u64.to_le_bytes()].concat(), time_ns: 0 };
        let id = padded(processor);
        stream.record(
            RECORD_HEADER_FEATURE,
            &[FEATURE_CPUID],
            &[&(id.len() as u32).to_le_bytes()[..], &id, &[0; 4]].concat(),
        );
        for (id, name) in (1..).zip(events) {
            // A `perf_event_attr` of 64 bytes for a raw event, and then its id.
            stream.record(RECORD_HEADER_ATTR, &[4 | 64 << 32, id, 1, SAMPLE_TYPE, 0, 0, 0, 0, id], &[]);
            stream.record(RECORD_EVENT_UPDATE, &[EVENT_UPDATE_NAME, id], &padded(name));
        }
        stream.record(RECORD_MMAP, &[PID | PID << 32, CODE_START, 0x1000, 0], &padded("/absent/app"));
        stream
    }

    fn sample(&mut self, sample: Sample) {
        self.time_ns += 1000;
        let Sample { event, tid, code_offset, period, data_address, latency, data_source } = sample;
        let ip = CODE_START + code_offset;
        self.record(
            RECORD_SAMPLE,
            &[event, ip, PID | tid << 32, self.time_ns, data_address, period, latency, data_source],
            &[],
        );
    }

    fn import(self) -> Bench {
        let bench = Bench::new();
        std::fs::write(bench.path("perf.data"), self.bytes).unwrap();
        bench.run(&["import", "perf.data"]);
        bench
    }
}

#[test]
fn a_hybrid_processor_has_top_down_levels_1_and_2_for_each_kind_of_core_and_function() {
    let core_events = [
        "cycles",
        "instructions",
        "topdown-retiring",
        "topdown-bad-spec",
        "topdown-fe-bound",
        "topdown-be-bound",
        "topdown-mem-bound",
    ];
    let atom_events = ["cycles", "TOPDOWN_RETIRING.ALL", "TOPDOWN_FE_BOUND.ALL", "TOPDOWN_BE_BOUND.ALL"];
    let names: Vec<_> = core_events
        .map(|name| format!("cpu_core/{name}/"))
        .into_iter()
        .chain(atom_events.map(|name| format!("cpu_atom/{name}/")))
        .collect();
    let mut stream = Stream::new("GenuineIntel,6,151,2", &Vec::from_iter(names.iter().map(String::as_str)));
    for _ in 0..30 {
        for (code_offset, periods) in
            [(0x10, &[100, 50, 60, 0, 0, 540, 480][..]), (0x20, &[100, 350, 420, 60, 120, 0, 0, 100, 250, 50, 100])]
        {
            for (event, &period) in (1..).zip(periods) {
                stream.sample(Sample { event, tid: PID, code_offset, period, ..Sample::default() });
            }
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
fn loads_have_their_cache_levels_and_false_sharing_is_distinguished_from_true() {
    // A `perf_mem_data_src` for a load that hit at this level. The third also snooped a modified line.
    let hit = |level: u64| 2 | (2 | level) << 5;
    let l1 = hit(0x8);
    let ram = hit(0x80);
    let modified = hit(0x40) | 0x10 << 19;
    let mut stream = Stream::new("GenuineIntel,6,85,4", &["cpu/mem-loads,ldlat=30/P"]);
    let loads = [
        (7, 0x8000, 50, l1),
        (7, 0x9000, 350, ram),
        (7, 0xa000, 200, modified),
        (8, 0xa008, 200, modified),
        (7, 0xb000, 100, modified),
        (8, 0xb000, 100, modified),
    ];
    for (tid, data_address, latency, data_source) in loads {
        stream.sample(Sample {
            event: 1,
            tid,
            code_offset: 0x10,
            period: 1000 + latency,
            data_address,
            latency,
            data_source,
        });
    }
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
