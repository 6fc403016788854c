//! The tracks that a run has, and which of them matter. `rows` puts them in order.

use std::collections::BTreeMap;

use fathom_schemas::api::{CounterTrack, Overview, ProcessTrack, TaskTrack, ThreadTrack, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::Status;
use fathom_schemas::units::Unit;

use crate::command_title::command_title;

/// A forked process that lives longer than this before its exec has done work of its own.
const MAX_FORK_TO_EXEC_NS: i64 = 20_000_000;
/// A track is idle if the run's most active thread is this many times as active.
const IDLE_RATIO: i64 = 50;
/// A process is short-lived if the run is this many times as long.
const SHORT_PROCESS_RATIO: i64 = 3;
/// The same for a thread.
const SHORT_THREAD_RATIO: i64 = 50;
/// A process with this many times the weight of each other one leads, however short its life.
pub const LEADING_RATIO: i64 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub id: TrackId,
    /// The id of the process that it is, or belongs to. `u32::MAX` for a counter.
    pub process: u32,
    pub title: String,
    /// None for tasks and counters.
    pub pid_or_tid: Option<u32>,
    /// For the tooltip: the whole command line, or the thread's name.
    pub detail: String,
    pub life: TimeRange,
    /// How many threads it sums up.
    pub threads: u32,
    /// Its CPU time. In an import or an exported page, the weight of that one's event.
    pub weight: i64,
    /// Whether it is idle or short-lived, and so belongs into a fold.
    pub is_minor: bool,
    /// The tracks of its tasks, as indexes of `Tracks::all`.
    pub tasks: Vec<usize>,
    pub counter: Option<CounterTrack>,
}

/// A process's tracks, as indexes of `Tracks::all`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProcessGroup {
    pub track: usize,
    /// Empty if it has one thread, as the process's track is then that thread's too.
    pub threads: Vec<usize>,
    pub thread_ids: Vec<u32>,
    /// Its depth in the tree of processes.
    pub depth: u32,
    pub has_children: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tracks {
    pub all: Vec<Track>,
    /// Each after its parent, in the order of their starts.
    pub processes: Vec<ProcessGroup>,
    pub counters: Vec<usize>,
    pub span: TimeRange,
    pub is_live: bool,
}

impl Track {
    fn new(id: TrackId, process: u32, title: &str, life: TimeRange) -> Track {
        Track {
            id,
            process,
            title: title.to_owned(),
            pid_or_tid: None,
            detail: title.to_owned(),
            life,
            threads: 0,
            weight: 0,
            is_minor: false,
            tasks: Vec::new(),
            counter: None,
        }
    }

    /// Whether it shows the activity of a process or thread.
    pub fn has_activity(&self) -> bool {
        matches!(self.id, TrackId::Process(_) | TrackId::Thread(_))
    }
}

fn weight_of(process: &ProcessTrack) -> i64 {
    process.threads.iter().map(|thread| thread.cpu_ns.saturating_abs()).fold(0, i64::saturating_add)
}

/// A thread that is stuck on a lock or in I/O is not idle.
fn activity_of(thread: &ThreadTrack) -> i64 {
    thread.cpu_ns.saturating_abs().saturating_add(thread.stalled_ns)
}

/// What makes a process or thread of this run idle or short-lived.
struct Limits {
    span_ns: i64,
    idle_below: i64,
    /// The process that outweighs all others.
    leader: Option<u32>,
}

impl Limits {
    fn of(overview: &Overview) -> Limits {
        let threads = overview.processes.iter().flat_map(|process| &process.threads);
        let heaviest = overview.processes.iter().max_by_key(|process| weight_of(process));
        let leader = heaviest.filter(|heaviest| {
            let limit = weight_of(heaviest) / LEADING_RATIO;
            overview.processes.iter().all(|other| other.id == heaviest.id || weight_of(other) <= limit)
        });
        Limits {
            span_ns: overview.span.length_ns(),
            idle_below: threads.map(activity_of).max().map_or(0, |most| most / IDLE_RATIO + i64::from(most > 0)),
            leader: leader.map(|process| process.id),
        }
    }

    fn is_minor_process(&self, process: &ProcessTrack) -> bool {
        let is_idle = process.threads.iter().map(activity_of).fold(0, i64::saturating_add) < self.idle_below;
        self.leader != Some(process.id) && (is_idle || process.life.length_ns() < self.span_ns / SHORT_PROCESS_RATIO)
    }

    fn is_minor_thread(&self, thread: &ThreadTrack, process_weight: i64) -> bool {
        let is_short = thread.life.length_ns() < self.span_ns / SHORT_THREAD_RATIO;
        activity_of(thread) < self.idle_below || (is_short && thread.cpu_ns < process_weight / 10)
    }
}

/// The indexes of the task tracks of each process, and of each of its threads.
type TasksByOwner<'a> = BTreeMap<(u32, Option<u32>), Vec<(u32, &'a TaskTrack)>>;

impl Tracks {
    pub fn of(overview: &Overview) -> Tracks {
        let is_live = overview.manifest.status == Status::Recording;
        let mut tracks = Tracks { span: overview.span, is_live, ..Tracks::default() };
        for (index, counter) in (0..).zip(&overview.counter_tracks) {
            // A run without samples has its CPU counter in the timeline's header.
            if overview.manifest.analysis.has_samples() || counter.unit != Unit::Cpus {
                let track = Track::new(TrackId::Counter(index), u32::MAX, &counter.title, overview.span);
                let added = tracks.add(Track { counter: Some(counter.clone()), ..track });
                tracks.counters.push(added);
            }
        }
        let mut tasks = TasksByOwner::new();
        for (index, track) in (0..).zip(&overview.task_tracks) {
            tasks.entry((track.process, track.thread)).or_default().push((index, track));
        }
        let limits = Limits::of(overview);
        for place in process_tree(&overview.processes) {
            tracks.add_process(&place, &tasks, &limits);
        }
        tracks
    }

    fn add(&mut self, track: Track) -> usize {
        self.all.push(track);
        self.all.len() - 1
    }

    /// The target has marked its tasks on purpose, so their owner stays in sight.
    fn add_tasks(&mut self, owner: usize, thread: Option<u32>, tasks: &TasksByOwner) {
        let Track { process, life, .. } = self.all[owner];
        for &(index, track) in tasks.get(&(process, thread)).into_iter().flatten() {
            let added = self.add(Track::new(TrackId::Tasks(index), process, &track.title, life));
            self.all[owner].tasks.push(added);
            self.all[owner].is_minor = false;
        }
    }

    fn add_process(&mut self, place: &TreePlace, tasks: &TasksByOwner, limits: &Limits) {
        let process = place.process;
        let weight = weight_of(process);
        let title = command_title(if process.command.is_empty() { &process.name } else { &process.command });
        let track = self.add(Track {
            pid_or_tid: Some(process.pid),
            detail: if process.command.is_empty() { title.clone() } else { process.command.clone() },
            threads: process.threads.len() as u32,
            weight,
            is_minor: limits.is_minor_process(process),
            ..Track::new(TrackId::Process(process.id), process.id, &title, process.life)
        });
        self.add_tasks(track, None, tasks);
        let mut threads = Vec::new();
        for thread in &process.threads {
            if process.threads.len() == 1 {
                self.add_tasks(track, Some(thread.id), tasks);
                break;
            }
            let added = self.add(Track {
                pid_or_tid: Some(thread.tid),
                threads: 1,
                weight: thread.cpu_ns.saturating_abs(),
                is_minor: limits.is_minor_thread(thread, weight),
                ..Track::new(TrackId::Thread(thread.id), process.id, &thread.name, thread.life)
            });
            self.add_tasks(added, Some(thread.id), tasks);
            if !self.all[added].tasks.is_empty() {
                self.all[track].is_minor = false;
            }
            threads.push(added);
        }
        let thread_ids = process.threads.iter().map(|thread| thread.id).collect();
        let TreePlace { depth, has_children, .. } = *place;
        self.processes.push(ProcessGroup { track, threads, thread_ids, depth, has_children });
    }
}

struct TreePlace<'a> {
    process: &'a ProcessTrack,
    depth: u32,
    has_children: bool,
}

/// The processes, each under its parent.
fn process_tree(processes: &[ProcessTrack]) -> Vec<TreePlace<'_>> {
    // Both are filled in reverse, because the walk below takes from the end.
    let mut children = vec![Vec::new(); processes.len()];
    let mut pending = Vec::new();
    for (index, process) in processes.iter().enumerate().rev() {
        match process.parent {
            Some(parent) if (parent as usize) < index => children[parent as usize].push(index),
            _ => pending.push((index, 0)),
        }
    }

    let mut places = Vec::new();
    while let Some((index, depth)) = pending.pop() {
        let process = &processes[index];
        // The program after an exec has the same pid, and is not indented.
        let is_exec = |child: usize| processes[child].pid == process.pid;
        for &child in &children[index] {
            pending.push((child, if is_exec(child) { depth } else { depth + 1 }));
        }
        if !only_forked_to_exec(process, &children[index], processes) {
            places.push(TreePlace { process, depth, has_children: !children[index].is_empty() });
        }
    }
    places
}

/// Whether the process is a copy of its parent that at once executed another program. Such a one gets no track.
fn only_forked_to_exec(process: &ProcessTrack, children: &[usize], processes: &[ProcessTrack]) -> bool {
    let parent = process.parent.and_then(|parent| processes.get(parent as usize));
    parent.is_some_and(|parent| parent.command == process.command)
        && !children.is_empty()
        && children.iter().all(|&child| processes[child].pid == process.pid)
        && process.life.length_ns() < MAX_FORK_TO_EXEC_NS
}
