//! The tasks and frames that a target announced: which one each moment is in, and their rows on the timeline.

use std::collections::BTreeMap;

use fathom_schemas::api::TaskTrack;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::{GpuOp, TaskSpan, Thread};
use rustc_hash::FxHashMap;

/// Tasks that nest deeper have no row of their own. They still group and filter.
const MAX_ROWS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub range: TimeRange,
    /// Indexes into `Announced::texts`.
    pub name: u32,
    pub domain: u32,
    pub thread: u32,
    pub is_frame: bool,
    /// For GPU work, its index in the run's.
    pub op: Option<u32>,
}

/// From each time on, the name that is innermost, if any.
#[derive(Debug, Default)]
struct Steps(Vec<(i64, Option<u32>)>);

impl Steps {
    /// `spans` are in order of their starts, the outer first.
    fn of(spans: impl Iterator<Item = (TimeRange, u32)>) -> Steps {
        let (mut steps, mut open) = (Vec::new(), Vec::<(TimeRange, u32)>::new());
        for (range, name) in spans.chain([(TimeRange::between(i64::MAX, i64::MAX), 0)]) {
            while let Some((ended, _)) = open.pop_if(|(other, _)| other.end_ns <= range.start_ns) {
                // Spans that overlap may end under a later one.
                while open.pop_if(|(other, _)| other.end_ns <= ended.end_ns).is_some() {}
                steps.push((ended.end_ns, open.last().map(|(_, name)| *name)));
            }
            open.push((range, name));
            steps.push((range.start_ns, Some(name)));
        }
        Steps(steps)
    }

    fn at(&self, time_ns: i64) -> Option<u32> {
        self.0[..self.0.partition_point(|(from_ns, _)| *from_ns <= time_ns)].last()?.1
    }
}

/// Finds the name at a moment of a thread.
#[derive(Debug, Default)]
pub struct Cover {
    by_thread: FxHashMap<u32, Steps>,
    by_process: FxHashMap<u32, Steps>,
    process_of: Vec<u32>,
}

impl Cover {
    fn of<'a>(items: impl Iterator<Item = &'a Item>, process_of: &[u32]) -> Cover {
        let mut owners = [FxHashMap::<u32, Vec<_>>::default(), FxHashMap::default()];
        for item in items {
            let owner = if item.is_frame { process_of[item.thread as usize] } else { item.thread };
            owners[usize::from(item.is_frame)].entry(owner).or_default().push((item.range, item.name));
        }
        let [by_thread, by_process] =
            owners.map(|all| all.into_iter().map(|(owner, spans)| (owner, Steps::of(spans.into_iter()))).collect());
        Cover { by_thread, by_process, process_of: process_of.to_vec() }
    }

    pub fn at(&self, thread: u32, time_ns: i64) -> Option<u32> {
        let of_process = || self.by_process.get(&self.process_of[thread as usize])?.at(time_ns);
        self.by_thread.get(&thread).and_then(|steps| steps.at(time_ns)).or_else(of_process)
    }
}

#[derive(Debug, Default)]
pub struct Announced {
    pub texts: Vec<String>,
    /// In order of their starts, the outer first.
    pub items: Vec<Item>,
    pub tasks: Cover,
    pub frames: Cover,
    /// Each with its items, which do not overlap.
    pub rows: Vec<(TaskTrack, Vec<Item>)>,
}

impl Announced {
    pub fn new(spans: Vec<TaskSpan>, threads: &[Thread]) -> Announced {
        let (mut texts, mut numbers) = (Vec::new(), FxHashMap::<String, u32>::default());
        let mut number = |text: String| {
            *numbers.entry(text).or_insert_with_key(|text| {
                texts.push(text.clone());
                texts.len() as u32 - 1
            })
        };
        let item = |TaskSpan { name, domain, is_frame, thread, start_ns, duration_ns }| Item {
            range: TimeRange { start_ns, end_ns: start_ns + duration_ns },
            name: number(name),
            domain: number(domain),
            thread,
            is_frame,
            op: None,
        };
        // Of two with the same times, the one that ended later is the outer.
        let mut items: Vec<Item> = spans.into_iter().rev().map(item).collect();
        items.sort_by_key(|item| (item.range.start_ns, -item.range.end_ns));
        let process_of: Vec<u32> = threads.iter().map(|thread| thread.process).collect();
        let [tasks, frames] =
            [false, true].map(|is_frame| Cover::of(items.iter().filter(|item| item.is_frame == is_frame), &process_of));
        Announced { rows: rows(&items, &texts, &process_of), texts, items, tasks, frames }
    }

    /// Gives each GPU queue its rows. Its work is no task, so it neither groups nor filters.
    pub fn with_queues(mut self, ops: &[GpuOp]) -> Announced {
        let mut numbers = FxHashMap::<&str, u32>::default();
        let mut items = Vec::new();
        for (index, op) in (0..).zip(ops) {
            let [name, domain] = [&op.name, &op.queue].map(|text| {
                *numbers.entry(text).or_insert_with(|| {
                    self.texts.push(text.clone());
                    self.texts.len() as u32 - 1
                })
            });
            items.extend(op.range().map(|range| Item {
                range,
                name,
                domain,
                thread: op.thread,
                is_frame: true,
                op: Some(index),
            }));
        }
        items.sort_by_key(|item| item.range.start_ns);
        self.rows.extend(rows(&items, &self.texts, &self.tasks.process_of));
        self
    }

    /// The moments within a task or frame of this name, at any depth.
    pub fn during(&self, name: &str) -> Cover {
        Cover::of(self.items.iter().filter(|item| self.texts[item.name as usize] == name), &self.tasks.process_of)
    }

    /// The names with the most time, the longest first.
    pub fn longest(&self, count: usize) -> Vec<String> {
        let mut lengths = vec![0i64; self.texts.len()];
        self.items.iter().for_each(|item| {
            lengths[item.name as usize] = lengths[item.name as usize].saturating_add(item.range.length_ns())
        });
        let mut names = super::weighted(lengths);
        names.sort_by_key(|&(name, length_ns)| (-length_ns, name));
        names.iter().take(count).map(|&(name, _)| self.texts[name as usize].clone()).collect()
    }
}

fn rows(items: &[Item], texts: &[String], process_of: &[u32]) -> Vec<(TaskTrack, Vec<Item>)> {
    let mut owners = BTreeMap::<_, Vec<Vec<Item>>>::new();
    for &item in items {
        let (thread, domain) = if item.is_frame { (None, Some(item.domain)) } else { (Some(item.thread), None) };
        let rows = owners.entry((process_of[item.thread as usize], thread, domain)).or_default();
        let is_free = |row: &Vec<Item>| row.last().is_none_or(|last| last.range.end_ns <= item.range.start_ns);
        match rows.iter().position(is_free) {
            Some(row) => rows[row].push(item),
            None => rows.extend((rows.len() < MAX_ROWS).then(|| vec![item])),
        }
    }
    let prefix = if items.first().is_some_and(|item| item.op.is_some()) { "" } else { "Frames of " };
    let tracks = owners.into_iter().flat_map(|((process, thread, domain), rows)| {
        let title = domain.map_or("Tasks".to_owned(), |domain| format!("{prefix}{}", texts[domain as usize]));
        let title = move |depth: usize| if depth == 0 { title.clone() } else { String::new() };
        rows.into_iter().enumerate().map(move |(depth, row)| (TaskTrack { process, thread, title: title(depth) }, row))
    });
    tracks.collect()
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
            let announced = Announced::new(spans.iter().enumerate().map(span).collect(), &[Thread::default()]);
            for time_ns in 0..60 {
                let expected = announced.items.iter().rfind(|item| item.range.contains(time_ns)).map(|item| item.name);
                prop_assert_eq!(announced.tasks.at(0, time_ns), expected);
                let is_in_first = spans.first().is_some_and(|&(start_ns, length)| (start_ns..start_ns + length).contains(&time_ns));
                prop_assert_eq!(announced.during("t0").at(0, time_ns).is_some(), is_in_first);
            }
        }
    }
}
