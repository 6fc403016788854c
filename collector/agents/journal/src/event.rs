//! The ITT events in the ring of the agent's shared memory, and their encoding.

mod kind {
    pub const TASK_BEGINS: u64 = 1;
    pub const OVERLAPPED_TASK_BEGINS: u64 = 2;
    pub const TASK_ENDS: u64 = 3;
    pub const OVERLAPPED_TASK_ENDS: u64 = 4;
    pub const FRAME_BEGINS: u64 = 5;
    pub const FRAME_ENDS: u64 = 6;
    pub const MARK: u64 = 7;
    pub const COUNTER: u64 = 8;
    pub const PAUSE: u64 = 9;
    pub const RESUME: u64 = 10;
}

/// The kind of an event, with its arguments. Each `domain` and `name` is the key of an `Entry::Name`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    /// Tasks without an id nest within their thread. Those with one may overlap.
    TaskBegins {
        domain: u64,
        name: u64,
        id: Option<u64>,
    },
    TaskEnds {
        domain: u64,
        id: Option<u64>,
    },
    FrameBegins {
        domain: u64,
        id: u64,
    },
    FrameEnds {
        domain: u64,
        id: u64,
    },
    Mark {
        name: u64,
    },
    Counter {
        name: u64,
        value: f64,
    },
    Pause,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub time_ns: i64,
    /// In the process's own pid namespace.
    pub tid: u32,
    pub kind: EventKind,
}

impl Event {
    /// Encodes the event as the time, the kind above the thread id, the domain, the name, and an id or a counter's
    /// value.
    pub fn words(&self) -> [u64; 5] {
        let [kind, domain, name, last] = match self.kind {
            EventKind::TaskBegins { domain, name, id: None } => [kind::TASK_BEGINS, domain, name, 0],
            EventKind::TaskBegins { domain, name, id: Some(id) } => [kind::OVERLAPPED_TASK_BEGINS, domain, name, id],
            EventKind::TaskEnds { domain, id: None } => [kind::TASK_ENDS, domain, 0, 0],
            EventKind::TaskEnds { domain, id: Some(id) } => [kind::OVERLAPPED_TASK_ENDS, domain, 0, id],
            EventKind::FrameBegins { domain, id } => [kind::FRAME_BEGINS, domain, 0, id],
            EventKind::FrameEnds { domain, id } => [kind::FRAME_ENDS, domain, 0, id],
            EventKind::Mark { name } => [kind::MARK, 0, name, 0],
            EventKind::Counter { name, value } => [kind::COUNTER, 0, name, value.to_bits()],
            EventKind::Pause => [kind::PAUSE, 0, 0, 0],
            EventKind::Resume => [kind::RESUME, 0, 0, 0],
        };
        [self.time_ns as u64, (kind << 32) | u64::from(self.tid), domain, name, last]
    }

    /// Decodes what `words` has made. None for an unknown kind.
    pub fn from_words([time_ns, kind_and_tid, domain, name, last]: [u64; 5]) -> Option<Event> {
        let kind = match kind_and_tid >> 32 {
            kind::TASK_BEGINS => EventKind::TaskBegins { domain, name, id: None },
            kind::OVERLAPPED_TASK_BEGINS => EventKind::TaskBegins { domain, name, id: Some(last) },
            kind::TASK_ENDS => EventKind::TaskEnds { domain, id: None },
            kind::OVERLAPPED_TASK_ENDS => EventKind::TaskEnds { domain, id: Some(last) },
            kind::FRAME_BEGINS => EventKind::FrameBegins { domain, id: last },
            kind::FRAME_ENDS => EventKind::FrameEnds { domain, id: last },
            kind::MARK => EventKind::Mark { name },
            kind::COUNTER => EventKind::Counter { name, value: f64::from_bits(last) },
            kind::PAUSE => EventKind::Pause,
            kind::RESUME => EventKind::Resume,
            _ => return None,
        };
        Some(Event { time_ns: time_ns as i64, tid: kind_and_tid as u32, kind })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn every_event_that_can_be_read_is_written_the_same(kind in 0..12u64, tid: u32, numbers: [u32; 3]) {
            let [domain, name, last] = numbers.map(u64::from);
            let event = Event::from_words([9, (kind << 32) | u64::from(tid), domain, name, last]);
            prop_assert_eq!(event.is_some(), (1..=10).contains(&kind));
            prop_assert_eq!(event.and_then(|event| Event::from_words(event.words())), event);
        }
    }
}
