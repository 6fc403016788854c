//! A server under a team's load. docs/performance.md has the method and the figures.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark reports a broken step")]

mod flight_recorder;
mod growth;
mod history;
mod soak;

use std::process::ExitCode;
use std::time::Duration;

const USAGE: &str = "usage: cargo bench --bench team -- history [KEEP_DIR] | soak [SECONDS] | flight [SECONDS]";

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let flight = |seconds| flight_recorder::run(Duration::from_secs(seconds));
    // `&`, not `&&`: a later part runs even if an earlier one misses its goal.
    let soak = |seconds| soak::run(Duration::from_secs(seconds)) & flight(seconds);
    let passes = match Vec::from_iter(words.iter().map(String::as_str))[..] {
        [] => history::run(None) & soak(300),
        ["history"] => history::run(None),
        ["history", folder] => history::run(Some(folder)),
        ["soak"] => soak(300),
        ["soak", seconds] if seconds.parse::<u64>().is_ok() => soak(seconds.parse().unwrap()),
        ["flight"] => flight(300),
        ["flight", seconds] if seconds.parse::<u64>().is_ok() => flight(seconds.parse().unwrap()),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
