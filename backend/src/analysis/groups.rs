//! VTune's groupings. Those by thread, process, CPU, task and frame need the samples themselves.

use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::view::Grouping;

use crate::profile::{NO_CPU, Point, Selection, weighted};

const CPU_LIMIT: usize = 1 << 16;

/// Numbers the task or frame that a sample is in. The number after the last name stands for none.
fn span_of(selection: &Selection, grouping: Grouping) -> impl Fn(Point) -> usize + Sync {
    let announced = &selection.profile.announced;
    let cover = if grouping == Grouping::Task { &announced.tasks } else { &announced.frames };
    move |point| cover.at(point.thread, point.time_ns).map_or(announced.texts.len(), |name| name as usize)
}

/// Self weight by group. For `Grouping::Function`, the functions that have any.
pub fn groups(selection: &Selection, grouping: Grouping) -> Bulk<Node> {
    let tasks = &selection.profile.tasks;
    let group = |name: String, detail: &str| Label { name, module: detail.to_owned(), ..Label::default() };
    let by_id = |sums, label: &dyn Fn(usize) -> Label| {
        weighted(sums).into_iter().map(|(id, weight)| (id.into(), label(id as usize), weight)).collect()
    };
    let found: Vec<(u64, Label, i64)> = match grouping {
        Grouping::Function | Grouping::Module | Grouping::File => {
            return fathom_calls::groups(selection.into(), grouping);
        }
        Grouping::Thread => by_id(selection.by_thread(), &|id| {
            let thread = &tasks.threads[id];
            group(format!("{} ({})", thread.name, thread.tid), &tasks.processes[thread.process as usize].name)
        }),
        Grouping::Process => {
            let mut sums = vec![0; tasks.processes.len()];
            for (thread, weight) in tasks.threads.iter().zip(selection.by_thread()) {
                sums[thread.process as usize] += weight;
            }
            by_id(sums, &|id| {
                let process = &tasks.processes[id];
                group(format!("{} ({})", process.name, process.pid), &process.command)
            })
        }
        Grouping::Task | Grouping::Frame => {
            let names = &selection.profile.announced.texts;
            let name =
                |id: usize| names.get(id).cloned().unwrap_or_else(|| format!("[outside any {}]", grouping.name()));
            by_id(selection.sums_by(names.len() + 1, span_of(selection, grouping)), &|id| group(name(id), ""))
        }
        Grouping::Cpu => {
            let cpu_of = selection.cpu_of();
            let name = |cpu| if cpu == usize::from(NO_CPU) { "[unknown]".to_owned() } else { format!("CPU {cpu}") };
            let sums = selection.sums_by(CPU_LIMIT, |point| cpu_of(point).unwrap_or(NO_CPU).into());
            by_id(sums, &|cpu| group(name(cpu), ""))
        }
    };
    fathom_calls::group_rows(selection.into(), found)
}

/// The functions of the group whose row has `key`.
pub fn functions_in(selection: &Selection, grouping: Grouping, key: u64) -> Bulk<Node> {
    let profile = &selection.profile;
    let narrowed = match grouping {
        Grouping::Thread => Some(selection.narrowed(|thread| u64::from(thread) == key)),
        Grouping::Process => {
            Some(selection.narrowed(|thread| u64::from(profile.tasks.threads[thread as usize].process) == key))
        }
        Grouping::Cpu | Grouping::Task | Grouping::Frame => {
            let (span_of, cpu_of) = (span_of(selection, grouping), selection.cpu_of());
            let group = |point: Point| match grouping {
                Grouping::Cpu => cpu_of(point).unwrap_or(NO_CPU).into(),
                _ => span_of(point) as u64,
            };
            let is_there = |point: Point| group(point) == key && selection.has_thread(point.thread);
            Some(selection.with_weights(selection.samples.by_stack_where(selection.range(), is_there)))
        }
        Grouping::Function | Grouping::Module | Grouping::File => None,
    };
    fathom_calls::functions_in(narrowed.as_ref().unwrap_or(selection).into(), grouping, key)
}

#[cfg(test)]
mod tests {
    use fathom_calls::{Side, functions, neighbours};

    use super::*;
    use crate::profile::testing::select;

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
        let (selection, walk) = (select(STACKS, ""), "/walk".parse().unwrap());
        assert_eq!(printed(functions(&selection)), "walk 5/7, memcpy 2/2, main 0/7, setup 0/4");
        assert_eq!(printed(neighbours(&selection, &walk, Side::Callers)), "setup 4/4, main 0/3, walk 1/3");
        assert_eq!(printed(neighbours(&selection, &walk, Side::Callees)), "walk 1/3, memcpy 2/2");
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
