//! The spans that a target marked as tasks and frames: which span a moment is in, and their tracks on the timeline.
//!
//! The marks come from the ITT API. A frame here is one period of a loop, such as a rendered image, and no stack frame.

use std::collections::BTreeMap;

use fathom_schemas::api::TaskTrack;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::{GpuOp, TaskSpan, Thread};
use rustc_hash::FxHashMap;

use super::ids::{NameId, ProcessId, ThreadId};
use super::samples::nonzero_sums;

/// The most tracks for one thread's nested tasks. Deeper tasks are not drawn, but still group and filter.
const MAX_NESTED_TRACKS: usize = 8;

/// A task, a frame, or a piece of GPU work.
#[derive(Clone, Copy, Debug)]
pub struct Annotation {
    pub range: TimeRange,
    pub name: NameId,
    pub domain: NameId,
    pub thread: ThreadId,
    /// A frame belongs to its whole process, and a task to its thread.
    pub is_frame: bool,
    /// For GPU work, its index in the run's `gpu_ops`.
    pub gpu_op: Option<u32>,
}

/// From each time on, the name of the innermost open span, if there is one.
#[derive(Debug, Default)]
struct InnermostNames(Vec<(i64, Option<NameId>)>);

impl InnermostNames {
    /// `spans` are in order of their starts, the outer first.
    fn of(spans: Vec<&Annotation>) -> InnermostNames {
        let mut changes = InnermostNames::default();
        let mut open = Vec::new();
        for span in spans {
            changes.close_until(span.range.start_ns, &mut open);
            open.push(span);
            changes.0.push((span.range.start_ns, Some(span.name)));
        }
        changes.close_until(i64::MAX, &mut open);
        changes
    }

    fn close_until(&mut self, time_ns: i64, open: &mut Vec<&Annotation>) {
        while let Some(ended) = open.pop_if(|span| span.range.end_ns <= time_ns) {
            // Spans can overlap without nesting, so an outer one may have ended already.
            while open.pop_if(|span| span.range.end_ns <= ended.range.end_ns).is_some() {}
            self.0.push((ended.range.end_ns, open.last().map(|span| span.name)));
        }
    }

    fn at(&self, time_ns: i64) -> Option<NameId> {
        let past = self.0.partition_point(|(from_ns, _)| *from_ns <= time_ns);
        let (_, name) = self.0[..past].last()?;
        *name
    }

    /// The parts of `range` in which a span is open.
    fn open_in(&self, range: TimeRange) -> impl Iterator<Item = TimeRange> {
        let first = self.0.partition_point(|(from_ns, _)| *from_ns <= range.start_ns).saturating_sub(1);
        let steps = self.0[first..].windows(2).take_while(move |step| step[0].0 < range.end_ns);
        let open = steps.filter(|step| step[0].1.is_some());
        open.filter_map(move |step| TimeRange { start_ns: step[0].0, end_ns: step[1].0 }.within(range))
    }
}

/// Finds the innermost span that a thread is in at a given time.
#[derive(Debug, Default)]
pub struct SpanIndex {
    by_thread: FxHashMap<ThreadId, InnermostNames>,
    by_process: FxHashMap<ProcessId, InnermostNames>,
    process_of_thread: Vec<ProcessId>,
}

impl SpanIndex {
    fn of<'a>(spans: impl Iterator<Item = &'a Annotation>, process_of_thread: &[ProcessId]) -> SpanIndex {
        let mut by_thread = FxHashMap::<ThreadId, Vec<_>>::default();
        let mut by_process = FxHashMap::<ProcessId, Vec<_>>::default();
        for span in spans {
            if span.is_frame {
                by_process.entry(process_of_thread[span.thread]).or_default().push(span);
            } else {
                by_thread.entry(span.thread).or_default().push(span);
            }
        }
        SpanIndex {
            by_thread: by_thread.into_iter().map(|(id, spans)| (id, InnermostNames::of(spans))).collect(),
            by_process: by_process.into_iter().map(|(id, spans)| (id, InnermostNames::of(spans))).collect(),
            process_of_thread: process_of_thread.to_vec(),
        }
    }

    /// The parts of `range` in which the thread is in a span. Those of a task and of a frame may overlap.
    pub fn open_in(&self, thread: ThreadId, range: TimeRange) -> Vec<TimeRange> {
        let names = [self.by_thread.get(&thread), self.by_process.get(&self.process_of_thread[thread])];
        names.into_iter().flatten().flat_map(|names| names.open_in(range)).collect()
    }

    pub fn name_at(&self, thread: ThreadId, time_ns: i64) -> Option<NameId> {
        let of_process = || self.by_process.get(&self.process_of_thread[thread])?.at(time_ns);
        self.by_thread.get(&thread).and_then(|names| names.at(time_ns)).or_else(of_process)
    }
}

/// A row of the timeline. Its spans do not overlap.
#[derive(Debug)]
pub struct Track {
    pub heading: TaskTrack,
    pub spans: Vec<Annotation>,
}

#[derive(Debug, Default)]
pub struct Annotations {
    pub names: Vec<String>,
    /// The tasks and frames in order of their starts, the outer first.
    pub spans: Vec<Annotation>,
    pub tasks: SpanIndex,
    pub frames: SpanIndex,
    pub tracks: Vec<Track>,
    process_of_thread: Vec<ProcessId>,
}

impl Annotations {
    pub fn new(stored: Vec<TaskSpan>, threads: &[Thread]) -> Annotations {
        let mut names = Vec::new();
        let mut indexes = FxHashMap::<String, NameId>::default();
        let mut intern = |name: String| {
            *indexes.entry(name).or_insert_with_key(|name| {
                names.push(name.clone());
                NameId::from_index(names.len() - 1)
            })
        };
        let annotation = |TaskSpan { name, domain, is_frame, thread, start_ns, duration_ns }| Annotation {
            range: TimeRange { start_ns, end_ns: start_ns + duration_ns },
            name: intern(name),
            domain: intern(domain),
            thread: ThreadId(thread),
            is_frame,
            gpu_op: None,
        };
        // Spans are stored as they end, so of two with the same times, the later one is the outer.
        let mut spans: Vec<Annotation> = stored.into_iter().rev().map(annotation).collect();
        spans.sort_by_key(|span| (span.range.start_ns, -span.range.end_ns));
        let process_of_thread: Vec<ProcessId> = threads.iter().map(|thread| ProcessId(thread.process)).collect();
        Annotations {
            tasks: SpanIndex::of(spans.iter().filter(|span| !span.is_frame), &process_of_thread),
            frames: SpanIndex::of(spans.iter().filter(|span| span.is_frame), &process_of_thread),
            tracks: tracks(&spans, &names, &process_of_thread, "Frames of "),
            names,
            spans,
            process_of_thread,
        }
    }

    /// Adds tracks for each GPU queue. GPU work is no task, so it neither groups nor filters.
    pub fn with_gpu_queues<'a>(mut self, ops: &'a [GpuOp]) -> Annotations {
        let mut indexes = FxHashMap::<&str, NameId>::default();
        let mut intern = |name: &'a str| {
            *indexes.entry(name).or_insert_with(|| {
                self.names.push(name.to_owned());
                NameId::from_index(self.names.len() - 1)
            })
        };
        let mut spans = Vec::new();
        for (index, op) in (0..).zip(ops) {
            let name = intern(&op.name);
            let domain = intern(&op.queue);
            if let Some(range) = op.range() {
                let thread = ThreadId(op.thread);
                spans.push(Annotation { range, name, domain, thread, is_frame: true, gpu_op: Some(index) });
            }
        }
        spans.sort_by_key(|span| span.range.start_ns);
        self.tracks.extend(tracks(&spans, &self.names, &self.process_of_thread, ""));
        self
    }

    pub fn name(&self, id: NameId) -> &str {
        &self.names[id]
    }

    /// The tasks and frames of this name, at any depth.
    pub fn spans_named(&self, name: &str) -> SpanIndex {
        SpanIndex::of(self.spans.iter().filter(|span| self.name(span.name) == name), &self.process_of_thread)
    }

    /// The names with the most time, the longest first.
    pub fn longest_names(&self, count: usize) -> Vec<String> {
        let mut lengths = vec![0i64; self.names.len()];
        for span in &self.spans {
            let length_ns = &mut lengths[span.name];
            *length_ns = length_ns.saturating_add(span.range.length_ns());
        }
        let mut names = nonzero_sums(lengths);
        names.sort_by_key(|&(name, length_ns)| (-length_ns, name));
        names.iter().take(count).map(|&(name, _)| self.name(NameId(name)).to_owned()).collect()
    }
}

/// What a group of tracks belongs to: a thread for tasks, and a domain for frames.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TrackOwner {
    process: ProcessId,
    thread: Option<ThreadId>,
    domain: Option<NameId>,
}

/// Puts each span on the first track of its owner that is free.
fn tracks(spans: &[Annotation], names: &[String], process_of_thread: &[ProcessId], domain_prefix: &str) -> Vec<Track> {
    let mut by_owner = BTreeMap::<TrackOwner, Vec<Vec<Annotation>>>::new();
    for &span in spans {
        let owner = TrackOwner {
            process: process_of_thread[span.thread],
            thread: (!span.is_frame).then_some(span.thread),
            domain: span.is_frame.then_some(span.domain),
        };
        let rows = by_owner.entry(owner).or_default();
        let is_free = |row: &Vec<Annotation>| row.last().is_none_or(|last| last.range.end_ns <= span.range.start_ns);
        match rows.iter().position(is_free) {
            Some(row) => rows[row].push(span),
            None if rows.len() < MAX_NESTED_TRACKS => rows.push(vec![span]),
            None => {}
        }
    }
    let mut tracks = Vec::new();
    for (TrackOwner { process, thread, domain }, rows) in by_owner {
        for (depth, spans) in rows.into_iter().enumerate() {
            let title = match domain {
                _ if depth > 0 => String::new(),
                Some(domain) => format!("{domain_prefix}{}", names[domain]),
                None => "Tasks".to_owned(),
            };
            let heading = TaskTrack { process: process.0, thread: thread.map(u32::from), title };
            tracks.push(Track { heading, spans });
        }
    }
    tracks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_moment_is_in_the_open_task_that_began_last(spans in prop::collection::vec((0..40i64, 0..20i64), 0..12)) {
            let span = |(index, &(start_ns, duration_ns)): (usize, &(i64, i64))| TaskSpan { name: format!("t{index}"), start_ns, duration_ns, ..TaskSpan::default() };
            let annotations = Annotations::new(spans.iter().enumerate().map(span).collect(), &[Thread::default()]);
            for time_ns in 0..60 {
                let expected = annotations.spans.iter().rfind(|item| item.range.contains(time_ns)).map(|item| item.name);
                prop_assert_eq!(annotations.tasks.name_at(ThreadId(0), time_ns), expected);
                let is_in_first = spans.first().is_some_and(|&(start_ns, length)| (start_ns..start_ns + length).contains(&time_ns));
                prop_assert_eq!(annotations.spans_named("t0").name_at(ThreadId(0), time_ns).is_some(), is_in_first);
            }
        }
    }
}
