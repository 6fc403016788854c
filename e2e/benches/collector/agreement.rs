//! Whether Fathom and perf, watching the same run of a large program, find the same top functions.

use std::collections::HashMap;

use fathom_e2e::{Bench, finish, has_perf_events, has_tool};

const COMPARED: usize = 10;
/// Each side has its own samples, so their shares differ by chance: up to this many standard errors.
const TOLERANCE: f64 = 4.0;
/// perf gives a sample to the function that holds its code, not to one inlined there.
const FATHOM_COUNTS: &str = "select f.function, count(*) as samples from samples s \
    join (select stack_id, min(depth) as depth from stack_frames where not inlined group by 1) o using (stack_id) \
    join stack_frames f on f.stack_id = s.stack_id and f.depth = o.depth \
    where s.event = 'cpu_time' and s.process <> 'perf' group by 1";

type Counts = HashMap<String, f64>;

/// The tools spell generic arguments, parameters and compilers' clones differently, so those are left out.
fn comparable_name(name: &str) -> String {
    let mut depth = 0;
    let mut outside_brackets = String::new();
    for character in name.chars() {
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth -= 1,
            _ if depth == 0 => outside_brackets.push(character),
            _ => {}
        }
    }
    let without_clone_suffix = outside_brackets.split('.').next().unwrap_or_default();
    let last_segment = without_clone_suffix.rsplit("::").find(|part| !part.trim().is_empty()).unwrap_or_default();
    let bare = last_segment.trim().trim_start_matches("__GI_").trim_start_matches('_');
    // glibc exports most functions under several names.
    bare.trim_start_matches("libc_").replace("cfree", "free").replace("memcpy", "memmove")
}

fn total_by_name(rows: impl Iterator<Item = (String, f64)>) -> Counts {
    let mut counts = Counts::new();
    for (name, samples) in rows {
        *counts.entry(comparable_name(&name)).or_default() += samples;
    }
    counts
}

fn compare(title: &str, script: &str) -> bool {
    let bench = Bench::new().on("perf");
    // A period of its own keeps perf's samples from coinciding with Fathom's.
    let perf = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-c", "970000", "--", "sh", "-c", script];
    bench.collect(&[&["--"], &perf[..]].concat());
    let report = "perf report --stdio --no-demangle --fields sample,sym --quiet | c++filt --no-params";
    let printed = finish(bench.command("sh").args(["-c", report])).ok().stdout;
    let theirs = total_by_name(printed.lines().filter_map(|line| {
        let (samples, rest) = line.trim().split_once(' ')?;
        Some((rest.split_once("] ")?.1.to_owned(), samples.parse().ok()?))
    }));
    let ours = total_by_name(
        bench
            .sql(FATHOM_COUNTS)
            .iter()
            .map(|row| (row["function"].as_str().unwrap().to_owned(), row["samples"].as_f64().unwrap())),
    );
    let our_total: f64 = ours.values().sum();
    let their_total: f64 = theirs.values().sum();
    let whole = bench.number("select count(*) from samples where stack_state <> 'cut' and process <> 'perf'") as f64;
    let peak = bench.last_run().manifest().unwrap().tally.collector_peak_bytes / 1_000_000;
    println!("{title}: {our_total} samples, {:.2}% with whole stacks, peak {peak} MB", 100.0 * whole / our_total);

    let mut top: Vec<_> = theirs.iter().filter(|(name, _)| !name.starts_with("0x")).collect();
    top.sort_by(|a, b| b.1.total_cmp(a.1));
    let mut agreeing = 0;
    for (name, samples) in top.into_iter().take(COMPARED) {
        let their_share = *samples / their_total;
        let our_share = ours.get(name).unwrap_or(&0.0) / our_total;
        let agrees = (our_share - their_share).abs() <= TOLERANCE * (2.0 * their_share / their_total).sqrt();
        let remark = if agrees { "" } else { "  DIFFERS" };
        println!("  perf {:5.2}%  fathom {:5.2}%  {name}{remark}", 100.0 * their_share, 100.0 * our_share);
        if agrees {
            agreeing += 1;
        }
    }
    agreeing == COMPARED
}

pub fn run() -> bool {
    if !(has_perf_events() && has_tool("perf")) {
        return true;
    }
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/src/matrix.rs");
    let rustc = format!("for turn in $(seq 8); do rustc --edition=2024 -O --crate-type=lib {source}; done");
    let agrees_on_gcc = compare("g++", &format!("{0}; {0}", crate::cpp_compile()));
    let agrees_on_rustc = compare("rustc", &rustc);
    agrees_on_gcc && agrees_on_rustc
}
