//! Reads a journal, live or abandoned, as if it were one set of tables.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use fathom_schemas::manifest::Tally;
use fathom_schemas::stored::{Process, Reading, Sample, Source, TaskSpan, Thread, Wait};
use rustc_hash::FxHashMap;

use super::commit::{Commit, Sealed, Traced};
use crate::{CodeTables, Dimensions, FirstRows, Result, Run, TaskTables};

/// The valid part of a journal at the moment it was opened. Files stay open, so it outlives their deletion.
#[derive(Debug, Default)]
pub struct Journal {
    segments: Vec<OpenSegment>,
    thread_rows: FxHashMap<u32, u32>,
    process_rows: FxHashMap<u32, u32>,
    /// The recorder's last word; None if it wrote none.
    tally: Option<Tally>,
    /// As of that tally, with the first site of their segment.
    open_waits: (Vec<Wait>, u32),
}

#[derive(Debug)]
struct OpenSegment {
    file: Arc<File>,
    valid_bytes: u64,
    first: FirstRows,
}

/// One segment's tables of code, with the segment's own ids.
pub struct Part<'a> {
    pub code: CodeTables,
    segment: &'a OpenSegment,
}

impl Part<'_> {
    pub fn first_rows(&self) -> FirstRows {
        self.segment.first
    }

    pub fn samples(&self) -> impl Iterator<Item = Sample> + use<> {
        commits(&self.segment.file, self.segment.valid_bytes).filter_map(|sealed| sealed.samples()).flatten()
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> + use<> {
        commits(&self.segment.file, self.segment.valid_bytes).filter_map(|sealed| sealed.waits()).flatten()
    }

    pub fn programs(&self) -> impl Iterator<Item = Source> + use<> {
        commits(&self.segment.file, self.segment.valid_bytes).filter_map(|sealed| sealed.programs()).flatten()
    }
}

/// Reads from its own position, so that several readers can share a file.
struct Cursor(Arc<File>, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

fn commits(file: &Arc<File>, limit: u64) -> impl Iterator<Item = Sealed> + use<> {
    let mut input = BufReader::new(Cursor(file.clone(), 0)).take(limit);
    std::iter::from_fn(move || Sealed::read(&mut input))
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
        let mut paths: Vec<_> = match fs::read_dir(run.journal_path()) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(|cause| run.unreadable("journal", cause))?.flatten().map(|e| e.path()).collect(),
        };
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "commits"));
        paths.sort();
        let (mut journal, mut tasks, mut first) = (Journal::default(), TaskTables::default(), FirstRows::default());
        for path in paths {
            let file = match File::open(&path) {
                // A flight recorder has just dropped it.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                file => Arc::new(file.map_err(|cause| run.unreadable("journal", cause))?),
            };
            let (mut code, mut valid_bytes) = (CodeTables::default(), 0);
            for sealed in commits(&file, u64::MAX) {
                let Some(mut commit) = sealed.dimensions() else { break };
                if commit.tally.is_some() {
                    journal.open_waits = (std::mem::take(&mut commit.open_waits), first.site);
                }
                journal.absorb(commit, &mut code, &mut tasks);
                valid_bytes += sealed.size();
            }
            code.check(run)?;
            let segment = OpenSegment { file, valid_bytes, first };
            first = first.after(&code);
            each(Part { code, segment: &segment })?;
            journal.segments.push(segment);
        }
        let kept_from_ns = journal.kept_from_ns();
        tasks.marks.retain(|mark| mark.start_ns + mark.duration_ns >= kept_from_ns);
        Ok((journal, tasks))
    }

    fn kept_from_ns(&self) -> i64 {
        self.tally.as_ref().map_or(0, |tally| tally.kept_from_ns)
    }

    /// The recorder's last tally, with what it could only put into the manifest once the journal had failed.
    pub fn tally_over(&self, manifest: Tally) -> Tally {
        let Some(mut tally) = self.tally.clone() else { return manifest };
        tally.exit_code = tally.exit_code.or(manifest.exit_code);
        for diagnostic in manifest.diagnostics {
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
        let ended = self.segments.iter().flat_map(|OpenSegment { file, valid_bytes, first }| {
            commits(file, *valid_bytes).filter_map(|sealed| Some((sealed.waits()?, first.site)))
        });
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
        self.segments.iter().flat_map(|segment| commits(&segment.file, segment.valid_bytes))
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
        let all = self.segments.iter().flat_map(|OpenSegment { file, valid_bytes, first }| {
            commits(file, *valid_bytes).filter_map(|sealed| Some((sealed.traced::<R>()?, first.stack)))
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
        let sealed = (0..self.segments.len()).flat_map(move |index| {
            let OpenSegment { file, valid_bytes, first } = &journal.segments[index];
            let first_stack = first.stack;
            commits(file, *valid_bytes).map(move |sealed| (sealed, first_stack))
        });
        let journal = self.clone();
        sealed.filter_map(move |(sealed, first_stack)| {
            let kept_from_ns = journal.kept_from_ns();
            let samples = sealed.samples()?.into_iter().filter(|row| row.time_ns >= kept_from_ns).filter_map(|row| {
                Some(Sample {
                    thread: *journal.thread_rows.get(&row.thread)?,
                    stack: row.stack + first_stack,
                    full_stack: row.full_stack.map(|stack| stack + first_stack),
                    ..row
                })
            });
            Some(samples.collect::<Vec<_>>()).filter(|samples| !samples.is_empty())
        })
    }
}
