//! The groupings of the Bottom-up view. Those by thread, process, command, CPU, task and frame need the samples themselves.
//!
//! A task and a frame are spans of time that the target has marked through the ITT API.

use fathom_calls::Group;
use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::view::Grouping;
use rustc_hash::FxHashMap;

use crate::model::{NO_CPU, NameId, Point, Selection, ThreadId, nonzero_sums};

const CPU_LIMIT: usize = 1 << 16;

/// Returns a function that gives the name of the task or frame that a sample is in, as an index.
/// The index after the last name stands for none.
fn span_lookup(selection: &Selection, grouping: Grouping) -> impl Fn(Point) -> usize + Sync {
    let annotations = &selection.profile.annotations;
    let spans = if grouping == Grouping::Task { &annotations.tasks } else { &annotations.frames };
    move |point| spans.name_at(point.thread, point.time_ns).map_or(annotations.names.len(), NameId::index)
}

/// Returns a function that gives a thread's command, as the id of the first process of that name.
fn command_lookup(selection: &Selection) -> impl Fn(ThreadId) -> usize {
    let mut first_of_name = FxHashMap::default();
    let processes = selection.profile.tasks.processes.iter().enumerate();
    let commands: Vec<usize> = processes.map(|(id, row)| *first_of_name.entry(&row.name).or_insert(id)).collect();
    move |thread| commands[selection.profile.process_of(thread)]
}

fn group_label(name: String, detail: &str) -> Label {
    Label { name, module: detail.to_owned(), ..Label::default() }
}

/// A row for each sum that is not 0. A row's key is the index of its sum.
fn rows(selection: &Selection, sums: Vec<i64>, label: impl Fn(usize) -> Label) -> Bulk<Node> {
    let group = |(id, own): (u32, i64)| Group { key: id.into(), label: label(id as usize), own, total: own };
    let groups = nonzero_sums(sums).into_iter().map(group);
    fathom_calls::group_rows(selection.into(), groups.collect())
}

/// The weights by group. For `Grouping::Function`, every function on a kept stack.
pub fn groups(selection: &Selection, grouping: Grouping) -> Bulk<Node> {
    let tasks = &selection.profile.tasks;
    match grouping {
        Grouping::Function | Grouping::Module | Grouping::Package | Grouping::File => {
            fathom_calls::groups(selection.into(), grouping)
        }
        Grouping::Thread => rows(selection, selection.by_thread(), |id| {
            let thread = &tasks.threads[id];
            group_label(format!("{} ({})", thread.name, thread.tid), &tasks.processes[thread.process as usize].name)
        }),
        Grouping::Process => {
            let mut sums = vec![0; tasks.processes.len()];
            for (thread, weight) in tasks.threads.iter().zip(selection.by_thread()) {
                sums[thread.process as usize] += weight;
            }
            rows(selection, sums, |id| {
                let process = &tasks.processes[id];
                group_label(format!("{} ({})", process.name, process.pid), &process.command)
            })
        }
        Grouping::Command => {
            let command_of = command_lookup(selection);
            let mut sums = vec![0; tasks.processes.len()];
            for (thread, weight) in selection.profile.thread_ids().zip(selection.by_thread()) {
                sums[command_of(thread)] += weight;
            }
            rows(selection, sums, |id| group_label(tasks.processes[id].name.clone(), ""))
        }
        Grouping::Task | Grouping::Frame => {
            let names = &selection.profile.annotations.names;
            let sums = selection.sums_by(names.len() + 1, span_lookup(selection, grouping));
            rows(selection, sums, |index| {
                let name = names.get(index).cloned().unwrap_or_else(|| format!("[outside any {}]", grouping.name()));
                group_label(name, "")
            })
        }
        Grouping::Cpu => {
            let cpu_of = selection.cpu_lookup();
            let sums = selection.sums_by(CPU_LIMIT, |point| cpu_of(point).unwrap_or(NO_CPU).into());
            rows(selection, sums, |cpu| {
                let name = if cpu == usize::from(NO_CPU) { "[unknown]".to_owned() } else { format!("CPU {cpu}") };
                group_label(name, "")
            })
        }
    }
}

fn only_samples_where(selection: &Selection, is_in_group: impl Fn(Point) -> bool + Sync) -> Selection {
    let is_kept = |point: Point| is_in_group(point) && selection.keeps_thread(point.thread);
    selection.with_weights(selection.samples.by_stack_where(selection.range(), is_kept))
}

/// The functions of the group whose row has `key`.
pub fn functions_in(selection: &Selection, grouping: Grouping, key: u64) -> Bulk<Node> {
    let group = match grouping {
        Grouping::Function | Grouping::Module | Grouping::Package | Grouping::File => selection,
        Grouping::Thread => &selection.with_threads(|thread| u64::from(thread.0) == key),
        Grouping::Process => &selection.with_threads(|thread| u64::from(selection.profile.process_of(thread).0) == key),
        Grouping::Command => {
            let command_of = command_lookup(selection);
            &selection.with_threads(|thread| command_of(thread) as u64 == key)
        }
        Grouping::Task | Grouping::Frame => {
            let span_of = span_lookup(selection, grouping);
            &only_samples_where(selection, |point| span_of(point) as u64 == key)
        }
        Grouping::Cpu => {
            let cpu_of = selection.cpu_lookup();
            &only_samples_where(selection, |point| u64::from(cpu_of(point).unwrap_or(NO_CPU)) == key)
        }
    };
    fathom_calls::functions_in(group.into(), grouping, key)
}

#[cfg(test)]
mod tests {
    use fathom_calls::{Side, functions, neighbours};

    use super::*;
    use crate::model::testing::select;

    const STACKS: &str = "main;walk;walk;walk 1\nmain;walk;walk;libc:memcpy 2\nmain;setup;walk 4";

    fn printed(bulk: Bulk<Node>) -> String {
        let rows = bulk
            .rows
            .iter()
            .map(|row| format!("{} {}/{}", bulk.header.labels[row.label as usize].name, row.own, row.total));
        rows.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn recursion_counts_once() {
        let selection = select(STACKS, "");
        let walk = "/walk".parse().unwrap();
        assert_eq!(printed(functions(&selection)), "walk 5/7, memcpy 2/2, main 0/7, setup 0/4");
        assert_eq!(printed(neighbours(&selection, &walk, Side::Callers)), "setup 4/4, main 0/3, walk 1/3");
        assert_eq!(printed(neighbours(&selection, &walk, Side::Callees)), "walk 1/3, memcpy 2/2");
    }

    #[test]
    fn a_package_counts_once_in_a_stack_and_has_a_row_without_self_weight() {
        let selection = select("main;libc:qsort;compare;libc:strcmp 3\nmain;libc:read;kernel:copy 4", "");
        assert_eq!(printed(groups(&selection, Grouping::Package)), "[kernel] 4/4, libc 3/7, app 0/7");
    }

    #[test]
    fn each_group_opens_to_functions_that_add_up_to_it() {
        let selection = select(STACKS, "range=0-9000000");
        assert_eq!(printed(groups(&selection, Grouping::Thread)), "worker0 (10) 5/5, worker1 (11) 2/2");
        for &grouping in &Grouping::ALL[1..] {
            let rows = groups(&selection, grouping).rows;
            assert_eq!(rows.iter().map(|row| row.own).sum::<i64>(), 7);
            for row in rows {
                assert_eq!(
                    functions_in(&selection, grouping, row.key).rows.iter().map(|row| row.own).sum::<i64>(),
                    row.own,
                    "{grouping:?}"
                );
            }
        }
    }
}
