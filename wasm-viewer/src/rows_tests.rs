//! Runs written as text, and the rows that they get.

use std::sync::Arc;

use fathom_schemas::api::{CounterTrack, Overview, ProcessTrack, TaskTrack, ThreadTrack, TrackId};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::manifest::Status;
use fathom_schemas::view::Query;

use crate::rows::Rows;
use crate::tracks::Tracks;

const MS: i64 = 1_000_000;

/// A run of 1,000 ms with one counter. A line is a process, `PARENT START-END CPU,CPU… COMMAND`, with each thread's CPU
/// time. The threads are named `tID`.
pub fn overview(text: &str) -> Overview {
    let mut overview = Overview { span: TimeRange::between(0, 1000 * MS), ..Overview::default() };
    overview.manifest.status = Status::Complete;
    overview.counter_tracks.push(CounterTrack { title: "Memory".into(), ..CounterTrack::default() });
    let mut thread_ids = 0..;
    for (id, line) in (0..).zip(text.trim().lines()) {
        let words: Vec<_> = line.trim().splitn(4, ' ').collect();
        let life: TimeRange = words[1].parse().unwrap();
        let life = TimeRange::between(life.start_ns * MS, life.end_ns * MS);
        let thread = |(cpu_ms, id): (&str, u32)| {
            let cpu_ns = cpu_ms.parse::<i64>().unwrap() * MS;
            ThreadTrack { id, tid: 500 + id, name: format!("t{id}"), life, cpu_ns, stalled_ns: 0 }
        };
        let threads = words[2].split(',').zip(&mut thread_ids).map(thread).collect();
        let parent = words[0].parse().ok();
        let command = words[3].into();
        overview.processes.push(ProcessTrack {
            id,
            pid: 100 + id,
            parent,
            command,
            life,
            threads,
            name: String::new(),
        });
    }
    overview
}

/// The rows under the keys of this link.
pub fn rows(overview: &Overview, link: &str) -> Rows {
    let view = Query::parse(link).view().unwrap();
    let kept: Vec<_> = view.filter.samples.processes.iter().map(|&id| TrackId::Process(id)).collect();
    Rows::new(Arc::new(Tracks::of(overview)), &view.tracks, &kept)
}

/// The rows' indented titles. A lane has its slices' in brackets.
fn titles(overview: &Overview, link: &str) -> String {
    let rows = rows(overview, link);
    let title = |row: usize| match rows.lane(row) {
        Some(lane) => format!("{:?}", lane.iter().map(|slice| &rows.tracks.all[slice.track].title).collect::<Vec<_>>()),
        None => format!("{}{}", " ".repeat(rows.all[row].indent as usize), rows.title(row)),
    };
    (0..rows.all.len()).map(title).collect::<Vec<_>>().join("|").replace('"', "")
}

const SERVER: &str = "
    - 0-1000 1 postgres
    0 0-1000 0 checkpointer
    0 50-1000 200 backend9
    0 50-1000 300 backend10";

const BUILD: &str = "
    - 0-1000 2 make -j2
    0 0-300 1 cc -c a.c
    1 0-290 280 cc1 -quiet a.c
    0 0-200 190 cc1 -quiet b.c
    0 210-500 270 cc1 -quiet c.c
    0 800-1000 150 ld -o a.out";

#[test]
fn a_servers_busy_processes_lead_and_its_idle_ones_are_one_row_that_opens() {
    let run = overview(SERVER);
    let closed = "backend10|backend9|Memory|2 idle or short processes";
    assert_eq!(titles(&run, ""), closed);
    assert_eq!(titles(&run, "track-group=processes"), format!("{closed}| postgres| checkpointer"));
    assert_eq!(titles(&run, "process=1"), format!("{closed}| checkpointer"));
    assert_eq!(titles(&run, "track-order=name"), "backend9|backend10|Memory|2 idle or short processes");
    assert_eq!(titles(&run, "track-order=tree"), "Memory|postgres| checkpointer| backend9| backend10");
    assert_eq!([0, 3].map(|thread| rows(&run, "").row_of_thread(thread)), [Some(3), Some(0)]);
}

#[test]
fn tracks_are_pinned_hidden_found_and_resized() {
    let run = overview(SERVER);
    assert_eq!(titles(&run, "pin=c0&pin=p1&pin=t99"), "Memory|checkpointer|backend10|backend9|postgres");
    assert_eq!(titles(&run, "hide=p3&hide=p0&hide=c0"), "backend9|checkpointer|3 hidden tracks");
    assert!(titles(&run, "hide=p3&track-group=hidden").ends_with("1 hidden track| backend10"));
    assert_eq!(titles(&run, "track-search=+CHECK"), "checkpointer");
    assert_eq!(titles(&run, "track-search=102"), "backend9");
    let resized = rows(&run, "track-height=all.50&track-height=p2.4000000000&track-height=c0.0");
    assert_eq!(resized.all.iter().map(|row| row.height).collect::<Vec<_>>(), [50.0, 240.0, 14.0, 18.0]);
    assert_eq!([49.0, 50.0, 400.0].map(|y| resized.row_at(y)), [0, 1, 4]);
}

#[test]
fn a_build_reads_as_a_chart_of_its_commands_or_as_their_tree() {
    let mut run = overview(BUILD);
    assert_eq!(titles(&run, ""), "[cc1 a.c, ld a.out]|[cc1 b.c, cc1 c.c]|Memory|6 idle or short processes");
    assert_eq!(titles(&run, "track-group=commands"), "4 commands|Memory|6 idle or short processes");
    // The copy of `make` that only executes `cc` has no row.
    run = overview("- 0-1000 2 make\n0 0-1 0 make\n1 1-900 800,90 cc");
    run.processes[2].pid = run.processes[1].pid;
    assert_eq!(titles(&run, "track-order=tree"), "Memory|make| cc|  t2|  t3");
}

#[test]
fn a_program_leads_its_shims_helpers_even_if_they_took_longer_together() {
    let helpers: String = (0..40).map(|n| format!("0 {}-{} 20 helper\n", n * 20, n * 20 + 20)).collect();
    let run = overview(&format!("- 0-900 5 shim\n{helpers}0 900-1000 100 python"));
    assert!(titles(&run, "").starts_with("python|[helper, "));
}

#[test]
fn idle_threads_fold_unless_they_are_stalled_or_have_tasks() {
    let mut run = overview("- 0-1000 0,900,1,0,950,0 app");
    assert_eq!(titles(&run, ""), "app| t4| t1| 4 idle or short threads|Memory");
    assert_eq!(titles(&run, "track-group=threads.0"), "app|Memory");
    assert_eq!(titles(&run, "track-search=t3"), "app| t3");
    run.processes[0].threads[3].stalled_ns = 1000 * MS;
    run.task_tracks.push(TaskTrack { process: 0, thread: Some(5), title: "Tasks".into() });
    assert_eq!(titles(&run, ""), "app| t4| t1| t3| t5|  Tasks| 2 idle or short threads|Memory");
    // While it records, threads of about the same weight keep their places.
    run.manifest.status = Status::Recording;
    assert!(titles(&run, "").starts_with("app| t1| t4|"));
}
