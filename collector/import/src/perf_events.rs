//! The names of perf's events, as perf.data and `perf script` text have them.

/// The letters that may follow an event's name, such as `u` for user mode and `p` for precision.
const MODIFIERS: &str = "ukhpPGHSDIWebR";

/// Whether the event's period is nanoseconds of CPU time.
pub fn is_cpu_clock(name: &str) -> bool {
    matches!(name.split([':', '/']).next(), Some("cpu-clock" | "task-clock"))
}

/// The name without modifiers and terms: `cycles:ppu` is `cycles`, and `cpu/mem-loads,ldlat=30/P` is `mem-loads`.
pub fn plain_event_name(mut name: &str) -> String {
    if let Some((base, letters)) = name.rsplit_once(':')
        && letters.chars().all(|letter| MODIFIERS.contains(letter))
    {
        name = base;
    }
    // libpfm's names have their settings after colons.
    if name.contains('=') && !name.contains('/') {
        name = name.split(':').next().unwrap_or(name);
    }
    match name.split('/').collect::<Vec<_>>()[..] {
        ["cpu", terms, _] if !terms.starts_with("event=") => terms.split(',').next().unwrap_or(terms).to_owned(),
        [clock, terms, _] if terms.contains('=') && is_cpu_clock(clock) => clock.to_owned(),
        [pmu, terms, _] => format!("{pmu}/{}", plain_event_name(terms)),
        // perf prints the names of Intel's and Arm's events in either case.
        _ => name.to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modifiers_and_terms_are_no_part_of_an_events_name() {
        for (name, plain) in [
            ("cycles:ppu", "cycles"),
            ("sched:sched_switch", "sched:sched_switch"),
            ("cpu/mem-loads,ldlat=30/P", "mem-loads"),
            ("cpu_core/cycles:P/", "cpu_core/cycles"),
            ("cpu-clock/period=9/", "cpu-clock"),
        ] {
            assert_eq!(plain_event_name(name), plain);
        }
    }
}
