//! Test runs written as text: a line a sample, `outer;inner weight`. A frame is `name`, `module:name`,
//! or `+name` for one inlined into the frame before. Line n is sampled at n ms, on thread n % 2.
//! A name that begins with `std_` is from a system header, and `name@file` is local to that file.
//! The module `orm` is a third party's, and `?` is a frame without a name.

use std::sync::Arc;

use fathom_schemas::manifest::{Event, FORMAT_VERSION, Manifest, Sampling, Tally};
use fathom_schemas::stored::{Frame, Location, Module, Process, Sample, Stack, Thread};
use fathom_schemas::view::Query;
use fathom_store::journal::{Commit, Segment};
use fathom_store::{Results, Run};

use super::profile::Profile;
use super::samples::Detail;
use super::selection::Selection;

pub fn commit_of(text: &str) -> Commit {
    let module = |id, name: &str, path: &str, kind: &str| Module {
        id,
        name: name.into(),
        path: path.into(),
        kind: kind.into(),
        ..Module::default()
    };
    let mut commit = Commit {
        modules: vec![
            module(0, "app", "/app", "file"),
            module(1, "libc.so", "/lib/libc.so", "file"),
            module(2, "[kernel]", "", "kernel"),
            module(3, "liborm.so", "/usr/lib/liborm.so", "file"),
        ],
        processes: vec![Process { pid: 10, name: "app".into(), ..Process::default() }],
        threads: (0..2)
            .map(|id| Thread { id, tid: 10 + id, name: format!("worker{id}"), ..Thread::default() })
            .collect(),
        ..Commit::default()
    };
    for (index, line) in (0..).zip(text.trim().lines()) {
        let (path, weight) = line.trim().rsplit_once(' ').unwrap();
        let mut parent = None;
        for physical in path.replace(";+", "+").split(';') {
            let (module, names) = physical.split_once(':').unwrap_or(("app", physical));
            let id = commit.stacks.len() as u32;
            let module = commit.modules.iter().position(|known| known.name.contains(module)).unwrap() as u32;
            commit.locations.push(Location { id, module, address: id.into() });
            commit.stacks.push(Stack { id, parent: parent.replace(id), location: id });
            let count = names.split('+').count() as u32;
            commit.frames.extend((0..).zip(names.rsplit('+')).map(|(depth, name)| Frame {
                location: id,
                depth,
                function: name.split('@').next().unwrap().into(),
                named: name != "?",
                inlined: depth + 1 < count,
                file: Some(format!("{}{name}.c", if name.starts_with("std_") { "/usr/include/" } else { "" })),
                line: Some(index + 1),
                defined_in: name.split_once('@').map(|(_, file)| file.into()),
                ..Frame::default()
            }));
        }
        let time_ns = i64::from(index) * 1_000_000;
        let weight = weight.parse().unwrap();
        commit.samples.push(Sample {
            time_ns,
            thread: index % 2,
            cpu: index % 3,
            weight,
            stack: parent.unwrap(),
            ..Sample::default()
        });
        commit.tally = Some(Tally { elapsed_ns: time_ns + 1_000_000, ..Tally::default() });
    }
    commit
}

pub fn add_run(results: &Results, text: &str) -> Run {
    add_commit(results, &commit_of(text))
}

pub fn add_commit(results: &Results, commit: &Commit) -> Run {
    let sampling = Sampling { events: vec![Event::cpu_time()], stacks: true, interval_ns: 1, ..Sampling::default() };
    let (run, _lock) =
        results.create(&Manifest { format_version: FORMAT_VERSION, sampling, ..Manifest::default() }).unwrap();
    Segment::create(&run, 0).unwrap().append(commit).unwrap();
    run
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap().block_on(future)
}

/// The run `text` under the filter that the link's query `filter` describes.
pub fn select(text: &str, filter: &str) -> Selection {
    let folder = tempfile::tempdir().unwrap();
    let profile = Arc::new(Profile::open(&add_run(&Results::new(folder.path()), text), Detail::Samples).unwrap());
    let selection = Selection::without_samples(&profile, &Query::parse(filter).view().unwrap().filter).unwrap();
    selection.with_samples(block_on(profile.stored_samples(0, false)).unwrap())
}
