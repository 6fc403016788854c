//! What the viewer needs of a run before it shows any view: its manifest, the timeline's tracks, and the filter's
//! choices.

use fathom_schemas::api::{MarkSpan, Overview, ProcessTrack, ThreadTrack};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::{Mark, Process};

use crate::analyses::reporting::WeightByKey;
use crate::analyses::threading;
use crate::model::{Profile, Selection};

const MAX_MARKS: usize = 5000;
const MAX_TASK_NAMES: usize = 200;

/// For each thread, its time in the calls that the I/O analysis has recorded.
fn time_in_io_ns(profile: &Profile) -> Vec<i64> {
    let mut by_thread = vec![0; profile.tasks.threads.len()];
    for op in &profile.io_ops {
        by_thread[op.thread as usize] += op.duration_ns;
    }
    by_thread
}

fn process_tracks(unfiltered: &Selection) -> Vec<ProcessTrack> {
    let profile = &unfiltered.profile;
    let life =
        |start_ns: i64, end_ns: Option<i64>| TimeRange::between(start_ns, end_ns.unwrap_or(profile.span().end_ns));
    let track = |process: &Process| ProcessTrack {
        id: process.id,
        pid: process.pid,
        parent: process.parent,
        life: life(process.start_ns, process.end_ns),
        name: process.name.clone(),
        command: process.command.clone(),
        threads: Vec::new(),
    };
    let mut tracks: Vec<_> = profile.tasks.processes.iter().map(track).collect();
    let stalled = threading::stalled_ns(unfiltered).unwrap_or_else(|| time_in_io_ns(profile));
    for (thread, cpu_ns) in profile.tasks.threads.iter().zip(unfiltered.by_thread()) {
        let life = life(thread.start_ns, thread.end_ns);
        let stalled_ns = stalled[thread.id as usize];
        let track = ThreadTrack { id: thread.id, tid: thread.tid, name: thread.name.clone(), life, cpu_ns, stalled_ns };
        tracks[thread.process as usize].threads.push(track);
    }
    tracks
}

/// The names of the modules that have samples, the heaviest first.
fn sampled_modules(unfiltered: &Selection) -> Vec<String> {
    let mut weights = WeightByKey::default();
    for &(stack, weight) in unfiltered.by_stack() {
        weights.add(&unfiltered.profile.module_of(stack).name, weight);
    }
    weights.into_ranked().into_iter().map(|(name, _)| name.clone()).collect()
}

fn mark_span(mark: &Mark) -> MarkSpan {
    let range = TimeRange::between(mark.start_ns, mark.start_ns + mark.duration_ns);
    MarkSpan { range, kind: mark.kind.clone(), name: mark.name.clone() }
}

/// Describes a run to the viewer. `unfiltered` is the run's CPU time with no filter.
pub fn overview(unfiltered: &Selection) -> Overview {
    let profile = &unfiltered.profile;
    Overview {
        id: profile.run_id().to_owned(),
        manifest: profile.manifest().clone(),
        span: profile.span(),
        modules: sampled_modules(unfiltered),
        processes: process_tracks(unfiltered),
        task_tracks: profile.annotations.tracks.iter().map(|track| track.heading.clone()).collect(),
        counter_tracks: profile.counters.iter().map(|counter| counter.track.clone()).collect(),
        task_names: profile.annotations.longest_names(MAX_TASK_NAMES),
        has_hidden_frames: profile.has_hidden_frames(),
        marks: profile.tasks.marks.iter().take(MAX_MARKS).map(mark_span).collect(),
    }
}
