//! Opens a journal, live or abandoned: finds its commits, notes damage, and reads the tables that events refer to.
//!
//! The *tables of code* are the stacks, locations, frames and modules. A *flight recorder* is a recording with
//! `--keep-last`, which deletes its old segments.

use std::fs::File;
use std::io;
use std::sync::Arc;

use fathom_schemas::manifest::{Diagnostic, Tally};
use fathom_schemas::stored::{Await, Mark, Process, Sample, Source, Thread, Wait, mark_kind};
use rustc_hash::FxHashMap;

use super::commit::{Commit, EncodedCommit, part_count};
use super::damage::Damage;
use super::framing::{Piece, SegmentFile};
use super::placeholders::{self, References};
use super::segment;
use crate::{CodeTables, Dimensions, IdOffsets, Result, Run, TaskTables};

/// The key of the placeholder process of threads whose own rows were lost. No recorder counts this far.
const UNKNOWN_PROCESS: u32 = u32::MAX;

/// What could be read of a journal when it was opened. Its files stay open, so it outlives their deletion.
///
/// In a journal, the id of a process or thread is the recorder's key for it. Readers get row numbers instead.
#[derive(Debug, Default)]
pub struct Journal {
    pub(super) segments: Vec<Arc<OpenSegment>>,
    /// Row numbers by key.
    pub(super) thread_rows: FxHashMap<u32, u32>,
    /// Row numbers by key.
    pub(super) process_rows: FxHashMap<u32, u32>,
    /// The last tally that the recorder wrote; None if it wrote none.
    tally: Option<Tally>,
    /// The waits that had not ended by that tally.
    pub(super) open_waits: SegmentWaits,
    damage: Damage,
    /// After damage, and until the next tally: the elapsed time of the last tally before the damage.
    damaged_since_ns: Option<i64>,
}

/// Waits with the site ids of their segment.
#[derive(Clone, Debug, Default)]
pub(super) struct SegmentWaits {
    pub rows: Vec<Wait>,
    /// Where that segment's sites begin in the joined table.
    pub first_site: u32,
}

#[derive(Debug)]
pub(super) struct OpenSegment {
    file: SegmentFile,
    /// Where each commit that can be read begins.
    commit_starts: Vec<u64>,
    pub id_offsets: IdOffsets,
    /// For each stack, whether damage has taken its outer frames. Empty if the segment is whole.
    pub cut_stacks: Vec<bool>,
}

impl OpenSegment {
    pub fn commits(self: &Arc<Self>) -> impl Iterator<Item = EncodedCommit> + use<> {
        let segment = self.clone();
        (0..self.commit_starts.len()).filter_map(move |index| segment.file.commit_at(segment.commit_starts[index]))
    }
}

/// One segment's tables of code, with the segment's own ids.
pub struct Part<'a> {
    pub code: CodeTables,
    segment: &'a Arc<OpenSegment>,
}

impl Part<'_> {
    pub fn id_offsets(&self) -> IdOffsets {
        self.segment.id_offsets
    }

    pub fn samples(&self) -> impl Iterator<Item = Sample> + use<> {
        self.segment.commits().filter_map(|commit| commit.samples()).flatten()
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> + use<> {
        self.segment.commits().filter_map(|commit| commit.waits()).flatten()
    }

    pub fn awaits(&self) -> impl Iterator<Item = Await> + use<> {
        self.segment.commits().filter_map(|commit| commit.traced()).flatten()
    }

    pub fn programs(&self) -> impl Iterator<Item = Source> + use<> {
        self.segment.commits().filter_map(|commit| commit.programs()).flatten()
    }
}

/// Replaces the row with this key, or appends it. `make_row` is given the row's number.
fn upsert<R>(rows: &mut Vec<R>, row_numbers: &mut FxHashMap<u32, u32>, key: u32, make_row: impl FnOnce(u32) -> R) {
    let number = *row_numbers.entry(key).or_insert(rows.len() as u32);
    match rows.get_mut(number as usize) {
        Some(old) => *old = make_row(number),
        None => rows.push(make_row(number)),
    }
}

impl Journal {
    /// Returns the journal, and the tables that its events refer to.
    pub fn open(run: &Run) -> Result<(Journal, Dimensions)> {
        let mut code = CodeTables::default();
        let (journal, tasks) = Self::scan(run, |part| {
            let offsets = part.id_offsets();
            code.append(part.code.shifted(offsets));
            Ok(())
        })?;
        Ok((journal, Dimensions { code, tasks }))
    }

    /// Like `open`, but hands over the tables of code a segment at a time, so that memory stays bounded.
    pub fn scan(run: &Run, mut visit: impl FnMut(Part) -> Result<()>) -> Result<(Journal, TaskTables)> {
        let numbers = segment::numbers(run)?;
        let part_count = part_count(run.recorded_version());
        let mut journal = Journal::default();
        let mut tasks = TaskTables::default();
        let mut id_offsets = IdOffsets::default();
        for (index, &number) in numbers.iter().enumerate() {
            if index > 0 && numbers[index - 1] + 1 < number {
                journal.damage.add_missing_file(&segment::file_name(number - 1));
                journal.begin_damaged_span();
            }
            let file =
                match File::open(segment::path_of(run, number)).and_then(|file| SegmentFile::new(file, part_count)) {
                    // A flight recorder has just dropped it.
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                    file => file.map_err(|cause| run.unreadable("journal", cause))?,
                };
            let mut segment = OpenSegment { file, commit_starts: Vec::new(), id_offsets, cut_stacks: Vec::new() };
            let is_last = index + 1 == numbers.len();
            let code = journal.read_segment(&mut segment, number, is_last, &mut tasks);
            code.check_ids(run)?;
            id_offsets = id_offsets.after(&code);
            let segment = Arc::new(segment);
            visit(Part { code, segment: &segment })?;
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
                Piece::Commit(encoded) => encoded.dimensions().map(|commit| (encoded, commit)),
                // An earlier segment was complete when the next began.
                Piece::Unfinished if is_last => break,
                Piece::Unfinished | Piece::Damaged => None,
            };
            let Some((encoded, mut commit)) = readable else {
                damaged_bytes += range.end - range.start;
                self.damage.add_bytes(&segment::file_name(number), &range);
                self.begin_damaged_span();
                continue;
            };
            if damaged_bytes > 0 {
                references.add(&encoded, &commit.open_waits);
                for thread in &commit.threads {
                    self.ensure_process_row(thread.process, tasks);
                }
            }
            if let Some(tally) = &commit.tally {
                let rows = std::mem::take(&mut commit.open_waits);
                self.open_waits = SegmentWaits { rows, first_site: segment.id_offsets.site };
                self.end_damaged_span(tally.elapsed_ns, tasks);
            }
            self.add_dimensions(commit, &mut code, tasks);
            segment.commit_starts.push(range.start);
        }
        if damaged_bytes > 0 {
            // If this fails, so does the caller's check of the ids.
            segment.cut_stacks = references.add_placeholders(&mut code, damaged_bytes).unwrap_or_default();
            for key in references.processes {
                self.ensure_process_row(key, tasks);
            }
            for key in references.threads {
                self.ensure_thread_row(key, tasks);
            }
        }
        code
    }

    /// Returns the process's row number. Without a row it gets a placeholder, which a later row of the process
    /// replaces.
    fn ensure_process_row(&mut self, key: u32, tasks: &mut TaskTables) -> u32 {
        *self.process_rows.entry(key).or_insert_with(|| {
            let id = tasks.processes.len() as u32;
            tasks.processes.push(placeholders::process(id));
            id
        })
    }

    fn ensure_thread_row(&mut self, key: u32, tasks: &mut TaskTables) {
        if !self.thread_rows.contains_key(&key) {
            let process = self.ensure_process_row(UNKNOWN_PROCESS, tasks);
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

    /// Rows from before this time are dropped. It is 0 except for a flight recorder.
    pub(super) fn kept_from_ns(&self) -> i64 {
        self.tally.as_ref().map_or(0, |tally| tally.kept_from_ns)
    }

    /// Merges the journal's last tally, any damage, and the manifest's tally. A recorder whose journal has failed puts
    /// its diagnostics and the exit code into the manifest.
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

    fn add_dimensions(&mut self, commit: Commit, code: &mut CodeTables, tasks: &mut TaskTables) {
        let Commit { modules, locations, frames, stacks, sites, generated, .. } = commit;
        code.append(CodeTables { modules, locations, frames, stacks, sites, generated });
        for row in commit.processes {
            let parent = row.parent.and_then(|key| self.process_rows.get(&key).copied());
            upsert(&mut tasks.processes, &mut self.process_rows, row.id, |id| Process { id, parent, ..row });
        }
        for row in commit.threads {
            if let Some(&process) = self.process_rows.get(&row.process) {
                upsert(&mut tasks.threads, &mut self.thread_rows, row.id, |id| Thread { id, process, ..row });
            }
        }
        tasks.marks.extend(commit.marks);
        if commit.tally.is_some() {
            self.tally = commit.tally;
        }
    }
}
