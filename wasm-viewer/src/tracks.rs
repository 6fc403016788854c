//! The timeline's rows: levels, then processes as a tree, each above its frames and threads, and each thread above its tasks.

use std::collections::BTreeMap;

use fathom_schemas::api::{CounterTrack, Lane, Overview, ProcessTrack, TaskTrack};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::file_name;
use fathom_schemas::units::Unit;

#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub lane: Lane,
    /// The process that it is, or belongs to.
    pub process: u32,
    pub indent: u32,
    pub title: String,
    /// A pid or tid; None for tasks.
    pub number: Option<u32>,
    /// The whole command line, or the thread's name.
    pub detail: String,
    pub life: TimeRange,
    pub threads: u32,
    pub counter: Option<CounterTrack>,
}

/// A snapshot has its CPU level in the header.
pub fn all_tracks(overview: &Overview) -> Vec<Track> {
    let level = |(index, counter): (u32, &CounterTrack)| Track {
        lane: Lane::Counter(index),
        process: u32::MAX,
        indent: 0,
        title: counter.title.clone(),
        number: None,
        detail: counter.title.clone(),
        life: overview.span,
        threads: 0,
        counter: Some(counter.clone()),
    };
    let is_shown =
        |(_, counter): &(u32, &CounterTrack)| overview.manifest.analysis.has_samples() || counter.unit != Unit::Cpus;
    (0..)
        .zip(&overview.counter_tracks)
        .filter(is_shown)
        .map(level)
        .chain(tracks(&overview.processes, &overview.task_tracks))
        .collect()
}

/// A process with one thread has a single row. One that only forked and at once executed another program has none.
fn tracks(processes: &[ProcessTrack], tasks: &[TaskTrack]) -> Vec<Track> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    (0..)
        .zip(tasks)
        .for_each(|(row, track)| by_owner.entry((track.process, track.thread)).or_default().push((row, &track.title)));
    let below = |owner: &Track, thread: Option<u32>| {
        let rows = by_owner.get(&(owner.process, thread)).into_iter().flatten();
        let track = |&(row, title): &(u32, &String)| Track {
            lane: Lane::Tasks(row),
            indent: owner.indent + 1,
            title: title.clone(),
            number: None,
            ..owner.clone()
        };
        rows.map(track).collect::<Vec<_>>()
    };
    let mut children = vec![Vec::new(); processes.len() + 1];
    for (index, process) in processes.iter().enumerate().rev() {
        children
            [process.parent.map(|parent| parent as usize).filter(|&parent| parent < index).unwrap_or(processes.len())]
        .push(index);
    }
    let (mut tracks, mut waiting) =
        (Vec::new(), Vec::from_iter(children[processes.len()].iter().map(|&root| (root, 0))));
    while let Some((index, indent)) = waiting.pop() {
        let process = &processes[index];
        let is_replaced_by = |child: &usize| processes[*child].pid == process.pid;
        let is_copy = process
            .parent
            .and_then(|parent| processes.get(parent as usize))
            .is_some_and(|parent| parent.command == process.command);
        let is_stub = is_copy
            && children[index].iter().all(is_replaced_by)
            && !children[index].is_empty()
            && process.life.length_ns() < STUB_NS;
        waiting.extend(children[index].iter().map(|child| (*child, indent + u32::from(!is_replaced_by(child)))));
        if is_stub {
            continue;
        }
        let (program, arguments) = process.command.split_at(process.command.find(' ').unwrap_or(process.command.len()));
        let own = Track {
            lane: Lane::Process(process.id),
            process: process.id,
            indent,
            title: format!("{}{arguments}", file_name(program)),
            number: Some(process.pid),
            detail: process.command.clone(),
            life: process.life,
            threads: process.threads.len() as u32,
            counter: None,
        };
        tracks.push(own.clone());
        tracks.extend(below(&own, None));
        for thread in &process.threads {
            let track = (process.threads.len() > 1).then(|| Track {
                lane: Lane::Thread(thread.id),
                process: process.id,
                indent: indent + 1,
                title: thread.name.clone(),
                number: Some(thread.tid),
                detail: thread.name.clone(),
                life: thread.life,
                threads: 1,
                counter: None,
            });
            let tasks = below(track.as_ref().unwrap_or(&own), Some(thread.id));
            tracks.extend(track.into_iter().chain(tasks));
        }
    }
    tracks
}

/// A forked copy that lives longer than this before its exec has done work of its own.
const STUB_NS: i64 = 20_000_000;

#[cfg(test)]
mod tests {
    use fathom_schemas::api::ThreadTrack;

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
        let found = tracks(&(0..).zip(rows).map(process).collect::<Vec<_>>(), &tasks);
        let lines: Vec<_> =
            found.iter().map(|track| format!("{}{}", " ".repeat(track.indent as usize), track.title)).collect();
        assert_eq!(lines, ["make -j2", " cc a.c", "  Tasks", " ld a.o", "  worker", "  worker"]);
    }
}
