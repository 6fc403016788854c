//! A thread's `schedstat` file. Engines read it at every poll, through descriptors of their own.

/// A thread's scheduler counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedstat {
    pub cpu_ns: i64,
    /// The time that it has been runnable, and waiting for a CPU.
    pub run_delay_ns: i64,
    /// How often it has got a CPU.
    pub timeslices: i64,
}

impl Schedstat {
    pub fn parse(text: &str) -> Option<Schedstat> {
        let mut words = text.split_ascii_whitespace();
        let mut next_number = || words.next()?.parse().ok();
        Some(Schedstat { cpu_ns: next_number()?, run_delay_ns: next_number()?, timeslices: next_number()? })
    }
}
