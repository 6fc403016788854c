//! The soak test's second part: flight recorders on programs that never stop compiling. The daemon must not grow.

use std::thread::sleep;
use std::time::Duration;

use fathom_e2e::{Bench, memory_bytes};
use fathom_schemas::units::bytes;

use crate::growth::is_steady;

const PROGRAMS: [(&str, &str); 2] = [("python3", "compiling.py"), ("node", "compiling.js")];
const READING_INTERVAL: Duration = Duration::from_millis(500);

fn daemon_memory(runtime: &str, script: &str, length: Duration) -> Vec<u64> {
    let bench = Bench::new();
    let collecting = bench.start_collecting(&["--keep-last", "2s", "--kill", "--", runtime, &bench.script(script)]);
    collecting.announced_pid();
    let daemon = bench.daemon_pid().unwrap();
    let mut readings = Vec::new();
    for _ in 0..length.as_millis() / READING_INTERVAL.as_millis() {
        sleep(READING_INTERVAL);
        readings.push(memory_bytes(daemon, "RssAnon"));
    }
    bench.run(&["control", "last", "stop"]);
    collecting.wait();
    assert!(bench.number("select count(*) from samples where function like 'made\\_%'") > 0, "new code has no names");
    readings
}

pub fn run(length: Duration) -> bool {
    let mut passes = true;
    std::thread::scope(|scope| {
        let recordings = PROGRAMS.map(|(runtime, script)| scope.spawn(move || daemon_memory(runtime, script, length)));
        for ((runtime, _), recording) in PROGRAMS.iter().zip(recordings) {
            passes &= is_steady(&format!("The daemon, on {runtime}"), recording.join().unwrap().into_iter(), bytes);
        }
    });
    passes
}
