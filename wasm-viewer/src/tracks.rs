//! The timeline's rows: counters, then processes as a tree, each above its frames and threads, and each thread above
//! its tasks.

use std::collections::BTreeMap;

use fathom_schemas::api::{CounterTrack, Overview, ProcessTrack, TaskTrack, ThreadTrack, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::file_name;
use fathom_schemas::units::Unit;

pub const TRACK_HEIGHT: f64 = 16.0;
/// A forked process that lives longer than this before its exec has done work of its own.
const MAX_FORK_TO_EXEC_NS: i64 = 20_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub id: TrackId,
    /// The id of the process that it is, or belongs to. `u32::MAX` for a counter.
    pub process: u32,
    pub indent: u32,
    pub title: String,
    /// None for tasks and counters.
    pub pid_or_tid: Option<u32>,
    /// For the tooltip: the whole command line, or the thread's name.
    pub detail: String,
    pub life: TimeRange,
    /// How many threads it sums up.
    pub threads: u32,
    pub counter: Option<CounterTrack>,
}

impl Track {
    fn of_counter(index: u32, counter: &CounterTrack, life: TimeRange) -> Track {
        Track {
            id: TrackId::Counter(index),
            process: u32::MAX,
            indent: 0,
            title: counter.title.clone(),
            pid_or_tid: None,
            detail: counter.title.clone(),
            life,
            threads: 0,
            counter: Some(counter.clone()),
        }
    }

    fn of_process(process: &ProcessTrack, indent: u32) -> Track {
        let program_length = process.command.find(' ').unwrap_or(process.command.len());
        let (program, arguments) = process.command.split_at(program_length);
        Track {
            id: TrackId::Process(process.id),
            process: process.id,
            indent,
            title: format!("{}{arguments}", file_name(program)),
            pid_or_tid: Some(process.pid),
            detail: process.command.clone(),
            life: process.life,
            threads: process.threads.len() as u32,
            counter: None,
        }
    }

    fn of_thread(thread: &ThreadTrack, process: &Track) -> Track {
        Track {
            id: TrackId::Thread(thread.id),
            process: process.process,
            indent: process.indent + 1,
            title: thread.name.clone(),
            pid_or_tid: Some(thread.tid),
            detail: thread.name.clone(),
            life: thread.life,
            threads: 1,
            counter: None,
        }
    }

    fn of_tasks(index: u32, tasks: &TaskTrack, owner: &Track) -> Track {
        Track {
            id: TrackId::Tasks(index),
            indent: owner.indent + 1,
            title: tasks.title.clone(),
            pid_or_tid: None,
            ..owner.clone()
        }
    }
}

pub fn all_tracks(overview: &Overview) -> Vec<Track> {
    let mut tracks = Vec::new();
    for (index, counter) in (0..).zip(&overview.counter_tracks) {
        // A run without samples has its CPU counter in the timeline's header.
        if overview.manifest.analysis.has_samples() || counter.unit != Unit::Cpus {
            tracks.push(Track::of_counter(index, counter, overview.span));
        }
    }
    tracks.extend(process_tree(&overview.processes, &overview.task_tracks));
    tracks
}

/// The tracks of the processes, each under its parent. A process with one thread has a single row.
fn process_tree(processes: &[ProcessTrack], task_tracks: &[TaskTrack]) -> Vec<Track> {
    let mut tasks_by_owner = BTreeMap::<(u32, Option<u32>), Vec<u32>>::new();
    for (index, tasks) in (0..).zip(task_tracks) {
        tasks_by_owner.entry((tasks.process, tasks.thread)).or_default().push(index);
    }
    let push_tasks = |tracks: &mut Vec<Track>, owner: &Track, thread: Option<u32>| {
        for &index in tasks_by_owner.get(&(owner.process, thread)).into_iter().flatten() {
            tracks.push(Track::of_tasks(index, &task_tracks[index as usize], owner));
        }
    };

    // Both are filled in reverse, because the walk below takes from the end.
    let mut children = vec![Vec::new(); processes.len()];
    let mut pending = Vec::new();
    for (index, process) in processes.iter().enumerate().rev() {
        match process.parent {
            Some(parent) if (parent as usize) < index => children[parent as usize].push(index),
            _ => pending.push((index, 0)),
        }
    }

    let mut tracks = Vec::new();
    while let Some((index, indent)) = pending.pop() {
        let process = &processes[index];
        for &child in &children[index] {
            // The program after an exec has the same pid, and is not indented.
            let is_exec = processes[child].pid == process.pid;
            pending.push((child, if is_exec { indent } else { indent + 1 }));
        }
        if only_forked_to_exec(process, &children[index], processes) {
            continue;
        }
        let process_track = Track::of_process(process, indent);
        tracks.push(process_track.clone());
        push_tasks(&mut tracks, &process_track, None);
        for thread in &process.threads {
            if process.threads.len() > 1 {
                let thread_track = Track::of_thread(thread, &process_track);
                tracks.push(thread_track.clone());
                push_tasks(&mut tracks, &thread_track, Some(thread.id));
            } else {
                push_tasks(&mut tracks, &process_track, Some(thread.id));
            }
        }
    }
    tracks
}

/// Whether the process is a copy of its parent that at once executed another program. Such a one gets no row.
fn only_forked_to_exec(process: &ProcessTrack, children: &[usize], processes: &[ProcessTrack]) -> bool {
    let parent = process.parent.and_then(|parent| processes.get(parent as usize));
    parent.is_some_and(|parent| parent.command == process.command)
        && !children.is_empty()
        && children.iter().all(|&child| processes[child].pid == process.pid)
        && process.life.length_ns() < MAX_FORK_TO_EXEC_NS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_reads_as_a_tree_of_commands() {
        let rows = [
            (1, None, "/bin/make -j2", 1),
            (2, Some(0), "/bin/make -j2", 1),
            (3, Some(0), "/bin/make -j2", 1),
            (2, Some(1), "cc a.c", 1),
            (3, Some(2), "ld a.o", 2),
        ];
        let process = |(id, (pid, parent, command, threads)): (u32, (u32, Option<u32>, &str, usize))| {
            let threads = vec![ThreadTrack { name: "worker".into(), ..ThreadTrack::default() }; threads];
            ProcessTrack { id, pid, parent, command: command.into(), threads, ..ProcessTrack::default() }
        };
        let tasks = [TaskTrack { process: 3, thread: Some(0), title: "Tasks".into() }];
        let found = process_tree(&(0..).zip(rows).map(process).collect::<Vec<_>>(), &tasks);
        let lines: Vec<_> =
            found.iter().map(|track| format!("{}{}", " ".repeat(track.indent as usize), track.title)).collect();
        assert_eq!(lines, ["make -j2", " cc a.c", "  Tasks", " ld a.o", "  worker", "  worker"]);
    }
}
