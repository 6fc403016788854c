//! Pairs the beginnings and ends of one process's ITT tasks and frames. It does no I/O.
//!
//! In ITT, a *task* is a named span on a thread, a *frame* is one round of a main loop, and a *domain* groups them.

use fathom_agent_journal::{Event, EventKind};
use fathom_core::MonotonicNs;
use rustc_hash::FxHashMap;

/// The most spans that are kept open, for a program that never ends its tasks.
const MAX_OPEN: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpanName {
    /// A task's name is a key into the journal's strings, or the address of a function.
    Task(u64),
    /// A frame's number in its domain, from 1.
    Frame(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenSpan {
    /// A key into the journal's strings, or 0 for none.
    pub domain: u64,
    pub name: SpanName,
    pub inner_tid: u32,
    pub start: MonotonicNs,
}

/// Identifies a span that may end on another thread than it began on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SpanId {
    Task { domain: u64, id: u64 },
    Frame { domain: u64, id: u64 },
}

#[derive(Default)]
pub struct OpenSpans {
    /// The tasks without an id, by thread, the innermost last.
    nested: FxHashMap<u32, Vec<OpenSpan>>,
    by_id: FxHashMap<SpanId, OpenSpan>,
    /// By domain.
    frame_counts: FxHashMap<u64, u64>,
}

impl OpenSpans {
    /// Returns the span that the event ends. A task that begins with the id of an open one ends that.
    pub fn handle(&mut self, event: Event) -> Option<OpenSpan> {
        let span = |domain, name| OpenSpan { domain, name, inner_tid: event.tid, start: MonotonicNs(event.time_ns) };
        let has_room = self.by_id.len() < MAX_OPEN;
        match event.kind {
            EventKind::TaskBegins { domain, name, id: None } => {
                let stack = self.nested.entry(event.tid).or_default();
                if stack.len() < MAX_OPEN {
                    stack.push(span(domain, SpanName::Task(name)));
                }
                None
            }
            EventKind::TaskEnds { domain, id: None } => {
                let stack = self.nested.get_mut(&event.tid)?;
                let innermost = stack.iter().rposition(|open| open.domain == domain)?;
                Some(stack.remove(innermost))
            }
            EventKind::TaskBegins { domain, name, id: Some(id) } if has_room => {
                self.by_id.insert(SpanId::Task { domain, id }, span(domain, SpanName::Task(name)))
            }
            EventKind::TaskEnds { domain, id: Some(id) } => self.by_id.remove(&SpanId::Task { domain, id }),
            EventKind::FrameBegins { domain, id } if has_room => {
                // A frame that begins twice began the first time.
                self.by_id.entry(SpanId::Frame { domain, id }).or_insert_with(|| {
                    let count = self.frame_counts.entry(domain).or_default();
                    *count += 1;
                    span(domain, SpanName::Frame(*count))
                });
                None
            }
            EventKind::FrameEnds { domain, id } => self.by_id.remove(&SpanId::Frame { domain, id }),
            _ => None,
        }
    }

    pub fn take_all(&mut self) -> Vec<OpenSpan> {
        let nested = self.nested.drain().flat_map(|(_, stack)| stack);
        nested.chain(self.by_id.drain().map(|(_, span)| span)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_of_the_innermost_task_of_its_thread_and_domain() {
        let mut spans = OpenSpans::default();
        let mut handle = |tid, kind| spans.handle(Event { time_ns: 0, tid, kind }).map(|ended| ended.name);
        for (tid, domain, name) in [(1, 7, 10), (1, 7, 11), (1, 8, 12), (2, 7, 13)] {
            handle(tid, EventKind::TaskBegins { domain, name, id: None });
        }
        for expected in [Some(SpanName::Task(11)), Some(SpanName::Task(10)), None] {
            assert_eq!(handle(1, EventKind::TaskEnds { domain: 7, id: None }), expected);
        }
        assert_eq!(spans.take_all().len(), 2);
    }
}
