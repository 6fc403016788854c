//! Reads the events of an opened journal, a commit at a time.
//!
//! Rows come with the ids of the tables that `Journal::open` returned, and are cut to the time that the run has *kept*:
//! all of it, except under `--keep-last`.

use std::sync::Arc;

use fathom_schemas::stored::{Reading, Sample, StackState, TaskSpan, Wait};
use rustc_hash::FxHashMap;

use super::commit::EncodedCommit;
use super::reader::{OpenSegment, SegmentWaits};
use super::{Journal, Traced};

impl Journal {
    fn commits(&self) -> impl Iterator<Item = EncodedCommit> {
        self.segments.iter().flat_map(OpenSegment::commits)
    }

    fn commits_with_segments(&self) -> impl Iterator<Item = (EncodedCommit, Arc<OpenSegment>)> + Send + use<> {
        let segments = self.segments.clone().into_iter();
        segments.flat_map(|segment| segment.commits().map(move |commit| (commit, segment.clone())))
    }

    pub fn samples(self: &Arc<Self>) -> impl Iterator<Item = Vec<Sample>> + Send + use<> {
        let journal = self.clone();
        let by_commit = self.commits_with_segments().map(move |(commit, segment)| -> Vec<Sample> {
            let rows = commit.samples().unwrap_or_default();
            rows.into_iter().filter_map(|row| journal.kept_sample(row, &segment)).collect()
        });
        by_commit.filter(|samples| !samples.is_empty())
    }

    fn kept_sample(&self, row: Sample, segment: &OpenSegment) -> Option<Sample> {
        if row.time_ns < self.kept_from_ns() {
            return None;
        }
        let first_stack = segment.id_offsets.stack;
        let is_cut = segment.cut_stacks.get(row.stack as usize) == Some(&true);
        Some(Sample {
            thread: *self.thread_rows.get(&row.thread)?,
            stack: row.stack + first_stack,
            full_stack: row.full_stack.map(|stack| stack + first_stack),
            state: if is_cut { StackState::Cut as u8 } else { row.state },
            ..row
        })
    }

    /// The waits of each commit. Those that had not ended come last.
    pub fn waits(&self) -> impl Iterator<Item = Vec<Wait>> {
        let ended = self.commits_with_segments().filter_map(|(commit, segment)| {
            Some(SegmentWaits { rows: commit.waits()?, first_site: segment.id_offsets.site })
        });
        ended.chain([self.open_waits.clone()]).map(|SegmentWaits { rows, first_site }| {
            rows.into_iter().filter_map(|row| self.kept_wait(row, first_site)).collect()
        })
    }

    fn kept_wait(&self, row: Wait, first_site: u32) -> Option<Wait> {
        let start_ns = row.start_ns.max(self.kept_from_ns());
        let duration_ns = row.range().end_ns - start_ns;
        if duration_ns <= 0 {
            return None;
        }
        Some(Wait {
            start_ns,
            duration_ns,
            thread: *self.thread_rows.get(&row.thread)?,
            site: row.site + first_site,
            ready_ns: row.ready_ns.map(|ns| ns.min(duration_ns)),
            ..row
        })
    }

    pub fn tasks(&self) -> impl Iterator<Item = Vec<TaskSpan>> {
        let by_commit = self.commits().filter_map(|commit| commit.tasks());
        by_commit.map(|rows| rows.into_iter().filter_map(|row| self.kept_task(row)).collect())
    }

    fn kept_task(&self, row: TaskSpan) -> Option<TaskSpan> {
        let start_ns = row.start_ns.max(self.kept_from_ns());
        let duration_ns = row.start_ns + row.duration_ns - start_ns;
        if duration_ns < 0 {
            return None;
        }
        Some(TaskSpan { start_ns, duration_ns, thread: *self.thread_rows.get(&row.thread)?, ..row })
    }

    pub fn counters(&self) -> impl Iterator<Item = Vec<Reading>> {
        let by_commit = self.commits().filter_map(|commit| commit.counters());
        by_commit.map(|rows| rows.into_iter().filter_map(|row| self.kept_reading(row)).collect())
    }

    fn kept_reading(&self, row: Reading) -> Option<Reading> {
        if row.time_ns < self.kept_from_ns() {
            return None;
        }
        let process = row.process.and_then(|key| self.process_rows.get(&key).copied());
        Some(Reading { process, ..row })
    }

    /// Allocations, accesses or GPU work. A journal that is older than the table gives nothing.
    pub fn traced<R: Traced>(&self) -> impl Iterator<Item = Vec<R>> {
        let releases = self.commits().filter_map(|commit| commit.releases()).flatten();
        let freed_ns: FxHashMap<u64, i64> = releases.map(|row| (row.id, row.time_ns)).collect();
        self.commits_with_segments().filter_map(move |(commit, segment)| {
            let mut rows = commit.traced::<R>()?;
            rows.retain_mut(|row| {
                row.apply_releases(&freed_ns);
                let ids = row.ids_mut();
                let Some(&thread) = self.thread_rows.get(ids.thread) else { return false };
                *ids.thread = thread;
                *ids.stack += segment.id_offsets.stack;
                row.time_ns() >= self.kept_from_ns()
            });
            Some(rows)
        })
    }
}
