//! Adds rounds up into the rows of `awaits`, so that the run's size does not grow with the number of coroutines.

use std::ops::Range;

use fathom_core::{AwaitedObject, RunNs, Suspension, ThreadRowId};
use fathom_schemas::stored::Await;
use rustc_hash::{FxHashMap, FxHashSet};

/// Rounds are added up until they span this much for each of their rows, or until the next commit.
const NS_FOR_EACH_ROW: i64 = 4_000_000;
/// So many objects in one span are told apart by their addresses. A program may have a mutex in each of its values.
const MAX_ADDRESSES: usize = 32;

type Place = (ThreadRowId, Suspension);

#[derive(Default)]
struct Sums {
    task_ns: f64,
    ended: f64,
}

#[derive(Default)]
pub struct Rows {
    /// What the rounds since the last flush stand for. They follow one another without a gap.
    span: Option<Range<RunNs>>,
    round_ns: i64,
    sums: FxHashMap<Place, Sums>,
    addresses: FxHashSet<u64>,
    /// The index of each place's last row in the commit. It is made longer while nothing changes.
    last_rows: FxHashMap<Place, usize>,
}

impl Rows {
    pub fn begin_round(&mut self, round: Range<RunNs>) {
        self.round_ns = round.end - round.start;
        self.span.get_or_insert(round.clone()).end = round.end;
    }

    pub fn add(&mut self, thread: ThreadRowId, suspension: &Suspension, weight: f64) {
        let task_ns = weight * self.round_ns as f64;
        self.sums_of(thread, suspension.clone()).task_ns += task_ns;
    }

    pub fn add_end(&mut self, thread: ThreadRowId, suspension: Suspension, weight: f64) {
        self.sums_of(thread, suspension).ended += weight;
    }

    fn sums_of(&mut self, thread: ThreadRowId, mut suspension: Suspension) -> &mut Sums {
        if let AwaitedObject::Address(address) = suspension.object {
            if self.addresses.len() < MAX_ADDRESSES {
                self.addresses.insert(address);
            } else if !self.addresses.contains(&address) {
                suspension.object = AwaitedObject::Unnamed;
            }
        }
        self.sums.entry((thread, suspension)).or_default()
    }

    pub fn is_due(&self) -> bool {
        self.span.as_ref().is_some_and(|span| span.end - span.start >= self.sums.len() as i64 * NS_FOR_EACH_ROW)
    }

    /// Writes the rounds so far to `rows`, which are those of the next commit.
    pub fn flush(&mut self, rows: &mut Vec<Await>) {
        let Some(span) = self.span.take() else { return };
        let duration_ns = span.end - span.start;
        self.addresses.clear();
        for (place, Sums { task_ns, ended }) in self.sums.drain() {
            let tasks = task_ns / duration_ns as f64;
            if let Some(last) = self.last_rows.get(&place).and_then(|&index| rows.get_mut(index))
                && last.range().end_ns == span.start.0
                && (last.tasks - tasks).abs() <= 1e-9 * tasks
            {
                last.duration_ns += duration_ns;
                last.ended += ended;
                continue;
            }
            let (thread, suspension) = &place;
            rows.push(Await {
                start_ns: span.start.0,
                duration_ns,
                thread: thread.0,
                stack: suspension.stack.0,
                depth: suspension.depth,
                reason: suspension.reason.name().to_owned(),
                object: match &suspension.object {
                    AwaitedObject::Unnamed => None,
                    AwaitedObject::Variable(name) => Some(name.to_string()),
                    AwaitedObject::Address(address) => Some(format!("{address:#x}")),
                },
                tasks,
                ended,
            });
            self.last_rows.insert(place, rows.len() - 1);
        }
    }

    pub fn end_commit(&mut self, rows: &mut Vec<Await>) {
        self.flush(rows);
        self.last_rows.clear();
    }
}

#[cfg(test)]
mod tests {
    use fathom_core::StackId;
    use fathom_schemas::waits::AwaitReason;

    use super::*;

    fn on(object: AwaitedObject) -> Suspension {
        Suspension { stack: StackId(0), depth: 1, reason: AwaitReason::Mutex, object }
    }

    #[test]
    fn rounds_that_are_alike_make_one_row_unless_a_pause_is_between() {
        let mut rows = Rows::default();
        let mut written = Vec::new();
        for (start, end, tasks) in [(0, 10, 3.0), (10, 30, 3.0), (30, 40, 2.0), (90, 100, 2.0)] {
            rows.begin_round(RunNs(start)..RunNs(end));
            rows.add(ThreadRowId(0), &on(AwaitedObject::Unnamed), tasks);
            rows.flush(&mut written);
        }
        let spans = Vec::from_iter(written.iter().map(|row| (row.start_ns, row.duration_ns, row.tasks)));
        assert_eq!(spans, [(0, 30, 3.0), (30, 10, 2.0), (90, 10, 2.0)]);
    }

    #[test]
    fn a_mutex_in_each_value_makes_few_rows_and_loses_no_time() {
        let mut rows = Rows::default();
        let mut written = Vec::new();
        rows.begin_round(RunNs(0)..RunNs(10));
        for address in 0..1000 {
            rows.add(ThreadRowId(0), &on(AwaitedObject::Address(address)), 1.0);
        }
        rows.end_commit(&mut written);
        assert_eq!(written.len(), MAX_ADDRESSES + 1);
        assert_eq!(written.iter().map(|row| row.tasks).sum::<f64>(), 1000.0);
    }
}
