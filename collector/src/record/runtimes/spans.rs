//! Pairs the beginnings and ends of one process's tasks and frames. It does no I/O.

use fathom_agent_journal::{Event, Happening};
use rustc_hash::FxHashMap;

/// A program that never ends its tasks gets no more than this many.
const MAX_OPEN: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Key(u64),
    /// Its number in its domain, from 1.
    Frame(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Open {
    pub domain: u64,
    pub name: Name,
    pub tid: u32,
    pub start_ns: i64,
}

#[derive(Default)]
pub struct Spans {
    /// By thread, the innermost last.
    nested: FxHashMap<u32, Vec<Open>>,
    /// By whether it is a frame, domain and id.
    by_id: FxHashMap<(bool, u64, u64), Open>,
    frame_counts: FxHashMap<u64, u64>,
}

impl Spans {
    /// Returns the span that the event ends.
    pub fn follow(&mut self, Event { time_ns: start_ns, tid, what }: Event) -> Option<Open> {
        let has_room = self.by_id.len() < MAX_OPEN;
        match what {
            Happening::TaskBegins { domain, name, id: None } => {
                let stack = self.nested.entry(tid).or_default();
                stack.extend((stack.len() < MAX_OPEN).then_some(Open { domain, name: Name::Key(name), tid, start_ns }));
                None
            }
            Happening::TaskEnds { domain, id: None } => {
                let stack = self.nested.get_mut(&tid)?;
                Some(stack.remove(stack.iter().rposition(|open| open.domain == domain)?))
            }
            Happening::TaskBegins { domain, name, id: Some(id) } if has_room => {
                self.by_id.insert((false, domain, id), Open { domain, name: Name::Key(name), tid, start_ns })
            }
            Happening::TaskEnds { domain, id: Some(id) } => self.by_id.remove(&(false, domain, id)),
            // A frame that begins twice began the first time.
            Happening::FrameBegins { domain, id } if has_room && !self.by_id.contains_key(&(true, domain, id)) => {
                let number = *self.frame_counts.entry(domain).and_modify(|count| *count += 1).or_insert(1);
                self.by_id.insert((true, domain, id), Open { domain, name: Name::Frame(number), tid, start_ns })
            }
            Happening::FrameEnds { domain, id } => self.by_id.remove(&(true, domain, id)),
            _ => None,
        }
    }

    pub fn take_open(&mut self) -> Vec<Open> {
        self.nested.drain().flat_map(|(_, stack)| stack).chain(self.by_id.drain().map(|(_, open)| open)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_of_the_innermost_task_of_its_thread_and_domain() {
        let mut spans = Spans::default();
        let mut follow = |tid, what| spans.follow(Event { time_ns: 0, tid, what }).map(|open| open.name);
        for (tid, domain, name) in [(1, 7, 10), (1, 7, 11), (1, 8, 12), (2, 7, 13)] {
            follow(tid, Happening::TaskBegins { domain, name, id: None });
        }
        let ends = [(); 3].map(|()| follow(1, Happening::TaskEnds { domain: 7, id: None }));
        assert_eq!(ends, [Some(Name::Key(11)), Some(Name::Key(10)), None]);
        assert_eq!(spans.take_open().len(), 2);
    }
}
