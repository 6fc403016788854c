//! Reads a journal, live or abandoned, as if it were one set of tables.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use fathom_schemas::manifest::{Diagnostic, Tally};
use fathom_schemas::stored::{Mark, Process, Reading, Sample, Source, StackState, TaskSpan, Thread, Wait, mark_kind};
use rustc_hash::FxHashMap;

use super::commit::{Commit, Sealed, Traced};
use super::damage::Damage;
use super::framing::{Piece, SegmentFile};
use super::placeholders::{self, References};
use super::segment;
use crate::{CodeTables, Dimensions, FirstRows, Result, Run, TaskTables};

/// The key of the process that threads get whose own row was lost. No recorder counts this far.
const UNKNOWN_PROCESS: u32 = u32::MAX;

/// What could be read of a journal when it was opened. Files stay open, so it outlives their deletion.
#[derive(Debug, Default)]
pub struct Journal {
    segments: Vec<Arc<OpenSegment>>,
    thread_rows: FxHashMap<u32, u32>,
    process_rows: FxHashMap<u32, u32>,
    /// The recorder's last word; None if it wrote none.
    tally: Option<Tally>,
    /// As of that tally, with the first site of their segment.
    open_waits: (Vec<Wait>, u32),
    damage: Damage,
    /// The run's time before the damage that no tally has followed yet.
    damaged_since_ns: Option<i64>,
}

#[derive(Debug)]
struct OpenSegment {
    file: SegmentFile,
    /// Where each commit that can be read begins.
    starts: Vec<u64>,
    first: FirstRows,
    /// For each stack, whether damage has taken its outer frames. Empty if the segment is whole.
    cut_stacks: Vec<bool>,
}

impl OpenSegment {
    fn commits(self: &Arc<Self>) -> impl Iterator<Item = Sealed> + use<> {
        let segment = self.clone();
        (0..self.starts.len()).filter_map(move |index| segment.file.commit_at(segment.starts[index]))
    }
}

/// One segment's tables of code, with the segment's own ids.
pub struct Part<'a> {
    pub code: CodeTables,
    segment: &'a Arc<OpenSegment>,
}

impl Part<'_> {
    pub fn first_rows(&self) -> FirstRows {
        self.segment.first
    }

    pub fn samples(&self) -> impl Iterator<Item = Sample> + use<> {
        self.segment.commits().filter_map(|sealed| sealed.samples()).flatten()
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> + use<> {
        self.segment.commits().filter_map(|sealed| sealed.waits()).flatten()
    }

    pub fn programs(&self) -> impl Iterator<Item = Source> + use<> {
        self.segment.commits().filter_map(|sealed| sealed.programs()).flatten()
    }
}

/// In rising order.
fn segment_numbers(run: &Run) -> Result<Vec<u32>> {
    let entries = match fs::read_dir(run.journal_path()) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|cause| run.unreadable("journal", cause))?,
    };
    let mut numbers: Vec<u32> =
        entries.flatten().filter_map(|entry| segment::number_in(entry.file_name().to_str()?)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Puts the row that the recorder calls `key` into its place, which is a new one the first time.
fn upsert<R>(rows: &mut Vec<R>, places: &mut FxHashMap<u32, u32>, key: u32, row: impl FnOnce(u32) -> R) {
    let place = *places.entry(key).or_insert(rows.len() as u32);
    match rows.get_mut(place as usize) {
        Some(old) => *old = row(place),
        None => rows.push(row(place)),
    }
}

impl Journal {
    /// Returns the journal, and all its tables but the samples.
    pub fn open(run: &Run) -> Result<(Journal, Dimensions)> {
        let mut code = CodeTables::default();
        let (journal, tasks) = Self::scan(run, |part| {
            let first = part.first_rows();
            code.append(part.code.shifted(first));
            Ok(())
        })?;
        Ok((journal, Dimensions { code, tasks }))
    }

    /// Like `open`, but hands over the tables of code a segment at a time, so that memory stays bounded.
    pub fn scan(run: &Run, mut each: impl FnMut(Part) -> Result<()>) -> Result<(Journal, TaskTables)> {
        let numbers = segment_numbers(run)?;
        let (mut journal, mut tasks, mut first) = (Journal::default(), TaskTables::default(), FirstRows::default());
        for (index, &number) in numbers.iter().enumerate() {
            if index > 0 && numbers[index - 1] + 1 < number {
                journal.damage.add_missing_file(&segment::file_name(number - 1));
                journal.begin_damaged_span();
            }
            let file = match File::open(segment::path_of(run, number)).and_then(SegmentFile::new) {
                // A flight recorder has just dropped it.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                file => file.map_err(|cause| run.unreadable("journal", cause))?,
            };
            let mut segment = OpenSegment { file, starts: Vec::new(), first, cut_stacks: Vec::new() };
            let is_last = index + 1 == numbers.len();
            let code = journal.read_segment(&mut segment, number, is_last, &mut tasks);
            code.check(run)?;
            first = first.after(&code);
            let segment = Arc::new(segment);
            each(Part { code, segment: &segment })?;
            journal.segments.push(segment);
        }
        let kept_from_ns = journal.kept_from_ns();
        // Only a flight recorder deletes segments.
        if kept_from_ns == 0 && journal.tally.is_some() && numbers.first() != Some(&0) {
            journal.damage.add_missing_file(&segment::file_name(0));
        }
        tasks.marks.retain(|mark| mark.start_ns + mark.duration_ns >= kept_from_ns);
        Ok((journal, tasks))
    }

    /// Finds the segment's commits, takes in their processes, threads and marks, and returns its tables of code.
    fn read_segment(
        &mut self,
        segment: &mut OpenSegment,
        number: u32,
        is_last: bool,
        tasks: &mut TaskTables,
    ) -> CodeTables {
        let mut code = CodeTables::default();
        let mut references = References::default();
        let mut damaged_bytes = 0;
        for (range, piece) in segment.file.pieces() {
            let readable = match piece {
                Piece::Commit(sealed) => sealed.dimensions().map(|commit| (sealed, commit)),
                // An earlier segment was complete when the next began.
                Piece::Unfinished if is_last => break,
                Piece::Unfinished | Piece::Damaged => None,
            };
            let Some((sealed, mut commit)) = readable else {
                damaged_bytes += range.end - range.start;
                self.damage.add_bytes(&segment::file_name(number), &range);
                self.begin_damaged_span();
                continue;
            };
            if damaged_bytes > 0 {
                references.add(&sealed, &commit.open_waits);
                for thread in &commit.threads {
                    self.stand_in_for_process(thread.process, tasks);
                }
            }
            if let Some(tally) = &commit.tally {
                self.open_waits = (std::mem::take(&mut commit.open_waits), segment.first.site);
                self.end_damaged_span(tally.elapsed_ns, tasks);
            }
            self.absorb(commit, &mut code, tasks);
            segment.starts.push(range.start);
        }
        if damaged_bytes > 0 {
            // If this fails, so does the caller's check of the ids.
            segment.cut_stacks = references.fill(&mut code, damaged_bytes).unwrap_or_default();
            for key in references.processes {
                self.stand_in_for_process(key, tasks);
            }
            for key in references.threads {
                self.stand_in_for_thread(key, tasks);
            }
        }
        code
    }

    /// Gives the process a placeholder if it has no row. Should its row come again, that takes the place.
    fn stand_in_for_process(&mut self, key: u32, tasks: &mut TaskTables) -> u32 {
        *self.process_rows.entry(key).or_insert_with(|| {
            let id = tasks.processes.len() as u32;
            tasks.processes.push(placeholders::process(id));
            id
        })
    }

    fn stand_in_for_thread(&mut self, key: u32, tasks: &mut TaskTables) {
        if !self.thread_rows.contains_key(&key) {
            let process = self.stand_in_for_process(UNKNOWN_PROCESS, tasks);
            upsert(&mut tasks.threads, &mut self.thread_rows, key, |id| placeholders::thread(id, process));
        }
    }

    fn begin_damaged_span(&mut self) {
        self.damaged_since_ns = Some(self.tally.as_ref().map_or(0, |tally| tally.elapsed_ns));
    }

    /// Marks the span on the timeline, where it would otherwise look idle.
    fn end_damaged_span(&mut self, end_ns: i64, tasks: &mut TaskTables) {
        if let Some(start_ns) = self.damaged_since_ns.take() {
            tasks.marks.push(Mark {
                kind: mark_kind::LOST.to_owned(),
                name: "The journal is damaged".to_owned(),
                start_ns,
                duration_ns: (end_ns - start_ns).max(0),
            });
        }
    }

    /// What could not be read, or None if the journal is whole.
    pub fn damage(&self) -> Option<Diagnostic> {
        self.damage.diagnostic()
    }

    fn kept_from_ns(&self) -> i64 {
        self.tally.as_ref().map_or(0, |tally| tally.kept_from_ns)
    }

    /// The recorder's last tally, with any damage, and what it could only put into the manifest once the journal had failed.
    pub fn tally_over(&self, manifest: Tally) -> Tally {
        let mut tally = self.tally.clone().unwrap_or_else(|| manifest.clone());
        tally.exit_code = tally.exit_code.or(manifest.exit_code);
        for diagnostic in self.damage().into_iter().chain(manifest.diagnostics) {
            if tally.diagnostics.iter().all(|known| known.code != diagnostic.code) {
                tally.diagnostics.push(diagnostic);
            }
        }
        tally
    }

    fn absorb(&mut self, commit: Commit, code: &mut CodeTables, tables: &mut TaskTables) {
        let Commit { modules, locations, frames, stacks, sites, generated, .. } = commit;
        code.append(CodeTables { modules, locations, frames, stacks, sites, generated });
        for row in commit.processes {
            let parent = row.parent.and_then(|key| self.process_rows.get(&key).copied());
            upsert(&mut tables.processes, &mut self.process_rows, row.id, |id| Process { id, parent, ..row });
        }
        for row in commit.threads {
            if let Some(&process) = self.process_rows.get(&row.process) {
                upsert(&mut tables.threads, &mut self.thread_rows, row.id, |id| Thread { id, process, ..row });
            }
        }
        tables.marks.extend(commit.marks);
        self.tally = commit.tally.or(self.tally.take());
    }

    /// The waits, a commit at a time and cut to the kept window, with the ids of the tables that `open` returned.
    pub fn waits(&self) -> impl Iterator<Item = Vec<Wait>> {
        let ended = self
            .segments
            .iter()
            .flat_map(|segment| segment.commits().filter_map(|sealed| Some((sealed.waits()?, segment.first.site))));
        ended.chain([self.open_waits.clone()]).map(|(rows, first_site)| {
            let kept = rows.into_iter().filter_map(|row| {
                let start_ns = row.start_ns.max(self.kept_from_ns());
                let duration_ns = Some(row.range().end_ns - start_ns).filter(|&ns| ns > 0)?;
                let (thread, ready_ns) =
                    (*self.thread_rows.get(&row.thread)?, row.ready_ns.map(|ns| ns.min(duration_ns)));
                Some(Wait { start_ns, duration_ns, thread, site: row.site + first_site, ready_ns, ..row })
            });
            kept.collect()
        })
    }

    fn all_commits(&self) -> impl Iterator<Item = Sealed> {
        self.segments.iter().flat_map(OpenSegment::commits)
    }

    /// The same for tasks.
    pub fn tasks(&self) -> impl Iterator<Item = Vec<TaskSpan>> {
        let keep = |row: TaskSpan| {
            let start_ns = row.start_ns.max(self.kept_from_ns());
            let duration_ns = Some(row.start_ns + row.duration_ns - start_ns).filter(|&ns| ns >= 0)?;
            Some(TaskSpan { start_ns, duration_ns, thread: *self.thread_rows.get(&row.thread)?, ..row })
        };
        self.all_commits().filter_map(move |sealed| Some(sealed.tasks()?.into_iter().filter_map(keep).collect()))
    }

    /// The same for counters.
    pub fn counters(&self) -> impl Iterator<Item = Vec<Reading>> {
        let keep = |row: Reading| {
            let process = row.process.and_then(|process| self.process_rows.get(&process).copied());
            (row.time_ns >= self.kept_from_ns()).then_some(Reading { process, ..row })
        };
        self.all_commits().filter_map(move |sealed| Some(sealed.counters()?.into_iter().filter_map(keep).collect()))
    }

    /// The same for allocations, accesses or GPU work.
    pub fn traced<R: Traced>(&self) -> impl Iterator<Item = Vec<R>> {
        let releases = self.all_commits().filter_map(|sealed| sealed.releases()).flatten();
        let freed_ns: FxHashMap<u64, i64> = releases.map(|row| (row.id, row.time_ns)).collect();
        let all = self.segments.iter().flat_map(|segment| {
            segment.commits().filter_map(|sealed| Some((sealed.traced::<R>()?, segment.first.stack)))
        });
        all.map(move |(mut rows, first_stack)| {
            rows.retain_mut(|row| {
                row.complete(&freed_ns);
                let (time_ns, thread, stack) = row.place();
                *stack += first_stack;
                self.thread_rows.get(thread).map(|&known| *thread = known).is_some() && time_ns >= self.kept_from_ns()
            });
            rows
        })
    }

    /// The samples, a commit at a time, with the ids of the tables that `open` returned.
    pub fn samples(self: &Arc<Self>) -> impl Iterator<Item = Vec<Sample>> + Send + use<> {
        let journal = self.clone();
        let commits = self
            .segments
            .clone()
            .into_iter()
            .flat_map(|segment| segment.commits().map(move |sealed| (sealed, segment.clone())));
        commits.filter_map(move |(sealed, segment)| {
            let kept_from_ns = journal.kept_from_ns();
            let samples = sealed.samples()?.into_iter().filter(|row| row.time_ns >= kept_from_ns).filter_map(|row| {
                let is_cut = segment.cut_stacks.get(row.stack as usize) == Some(&true);
                Some(Sample {
                    thread: *journal.thread_rows.get(&row.thread)?,
                    stack: row.stack + segment.first.stack,
                    full_stack: row.full_stack.map(|stack| stack + segment.first.stack),
                    state: if is_cut { StackState::Cut as u8 } else { row.state },
                    ..row
                })
            });
            Some(samples.collect::<Vec<_>>()).filter(|samples| !samples.is_empty())
        })
    }
}
