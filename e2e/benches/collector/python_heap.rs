//! Memory Consumption on a pandas merge, beside memray: the slowdown, and each function's allocated bytes.
//!
//! It needs a `python3` that has pandas and memray.

use fathom_e2e::{Bench, has_perf_events, python_with};

use crate::slowdown::{Profiler, ScriptTimes, compare};

const FUNCTIONS: [&str; 4] = ["load_orders", "load_customers", "join", "summarize"];
/// How far a function's total may be from memray's.
const TOLERANCE: f64 = 0.1;
/// Prints the bytes that were allocated under each function of the script that is named in its arguments.
const SUM_MEMRAY: &str = "
import collections, memray, sys
totals = collections.Counter()
for record in memray.FileReader('merge.bin').get_allocation_records():
    if record.size and record.allocator != memray.AllocatorType.MUNMAP:
        totals.update({name: record.size for name, file, _ in record.stack_trace() if file.endswith('merging.py')})
print(*(totals[name] for name in sys.argv[1:]))
";

/// Returns whether the totals agree.
pub fn run(rounds: usize) -> bool {
    let Some(python) = python_with("memray") else { return true };
    // Otherwise memray counts the gigabyte that Arrow's own pool reserves, and Fathom none of it.
    let bench = Bench::new().analysing("memory-consumption").with_variable("ARROW_DEFAULT_MEMORY_POOL", "system");
    let script = bench.script("merging.py");
    let fathom = |name, options| {
        let Profiler { name, prefix } = Profiler::fathom(&bench, name, options);
        Profiler { name, prefix: format!("{prefix} {python}") }
    };
    let memray = |name, options| Profiler {
        name,
        prefix: format!("{python} -m memray run --quiet --force --output merge.bin {options}"),
    };
    let mut profilers = Vec::new();
    if has_perf_events() {
        profilers.push(fathom("fathom perf", "memory-consumption --engine perf"));
    }
    profilers.push(fathom("fathom ptrace", "memory-consumption --engine ptrace"));
    profilers.push(memray("memray native", "--native"));
    profilers.push(memray("memray", ""));

    // The script's own clock leaves out each profiler's start and end.
    let timed = ScriptTimes::instrument_python(&std::fs::read_to_string(&script).unwrap());
    std::fs::write(&script, timed).unwrap();
    let measure = |prefix: &str| {
        let line = format!("exec {} {script}", if prefix.is_empty() { &python } else { prefix });
        ScriptTimes::parse(&bench.command("sh").args(["-c", &line]).output().unwrap().stdout).seconds()
    };
    compare("A pandas merge", measure, &profilers, rounds);

    bench.collect(&["--", &python, &script]);
    let stacks = bench.stacks();
    let printed = bench.tool(&[&[python.as_str(), "-c", SUM_MEMRAY], &FUNCTIONS[..]].concat()).stdout;
    let mut do_agree = true;
    for (function, theirs) in FUNCTIONS.iter().zip(printed.split_whitespace()) {
        let ours = stacks.weight(&["main", function]) as f64;
        let theirs: f64 = theirs.parse().unwrap();
        let difference = ours / theirs - 1.0;
        println!("  {function:14} {:7.1} MB, memray {:7.1} MB, {:+.1}%", ours / 1e6, theirs / 1e6, 100.0 * difference);
        do_agree &= difference.abs() <= TOLERANCE;
    }
    do_agree
}
