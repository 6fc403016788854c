//! The table `accesses` of a Memory Access run: for each sampled page fault or load, the data object that it touched.

use std::rc::Rc;

use fathom_core::{
    Context, DataAccess, DataMap, DataNames, Event, EventId, Pid, Probe, RecordedSample, RunNs, Sample, SampleData,
    StackResolver, Task,
};
use fathom_linux::agents::is_agent;
use fathom_linux::proc;
use fathom_schemas::events::PAGE_FAULTS;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::stored::{Access, MAX_AMOUNT, data_kind};
use rustc_hash::FxHashMap;

use crate::registration::{Registration, Setup};

pub const PROBE: Registration = Registration::new(start);

/// The least time between two reads of mappings because of an address outside them.
const RECHECK_NS: i64 = 20_000_000;

fn start(setup: &mut Setup) -> Option<Box<dyn Probe>> {
    if setup.analysis != Analysis::MemoryAccess {
        return None;
    }
    let index = setup.sampling.index_of(PAGE_FAULTS);
    setup.sampling.default_event = index.unwrap_or(0);
    Some(Box::new(MemoryAccess { page_faults: index.map(|index| EventId(index as u8)), ..MemoryAccess::default() }))
}

#[derive(Default)]
struct MemoryAccess {
    page_faults: Option<EventId>,
    /// A child shares its parent's until either maps something.
    data_maps: FxHashMap<Pid, Rc<DataMap>>,
    names: DataNames,
    last_recheck: Option<RunNs>,
}

impl Probe for MemoryAccess {
    fn found_running(&mut self, threads: &[Task], _: &mut Context) {
        self.read_mappings(threads[0]);
    }

    fn forked(&mut self, parent: Task, child: Task, _: RunNs, _: &mut Context) {
        if parent.pid != child.pid {
            let inherited = self.data_maps.get(&parent.pid).cloned().unwrap_or_default();
            self.data_maps.insert(child.pid, inherited);
        }
    }

    fn executing(&mut self, pid: Pid, _: RunNs, _: &mut Context) {
        self.data_maps.remove(&pid);
    }

    fn handle(&mut self, event: &Event, _: RunNs, context: &mut Context, _: &mut StackResolver) {
        if let Event::MapData { task, mapping } = event {
            // The process may be new to the run, and only a known one keeps its map.
            context.tasks.process(*task);
            Rc::make_mut(self.data_maps.entry(task.pid).or_default()).insert(mapping);
        }
    }

    /// What an agent of ours touches says nothing about the target's memory.
    fn rejects(&mut self, sample: &Sample, context: &mut Context) -> bool {
        let SampleData::DataAddress { address, .. } = sample.data else { return false };
        let path = self.data_maps.get(&sample.task.pid).and_then(|data| data.path_at(address));
        let owner = context.tasks.process(sample.task).space.owner_of(address);
        path.is_some_and(|path| path.contains("memfd:fathom-"))
            || owner.is_some_and(|(module, _)| is_agent(&module.row.name))
    }

    fn sampled(&mut self, recorded: &RecordedSample, context: &mut Context) {
        let sample = recorded.sample;
        for (event, weight) in sample.weights() {
            let object = match sample.data {
                SampleData::DataAddress { address, load } => {
                    let stack_pointer = sample.registers.map(|registers| registers.sp());
                    self.find_object(DataAccess { address, load, stack_pointer }, recorded, context)
                }
                // The ptrace engine counts faults, but has no address for them.
                _ if Some(event) == self.page_faults => {
                    Access { kind: data_kind::UNKNOWN.to_owned(), ..Access::default() }
                }
                _ => continue,
            };
            context.commit.accesses.push(Access {
                time_ns: recorded.time.0,
                thread: recorded.thread.0,
                stack: recorded.stack.id.0,
                weight: weight.min(MAX_AMOUNT),
                ..object
            });
        }
    }

    fn before_commit(&mut self, context: &mut Context) {
        self.data_maps.retain(|&pid, _| context.tasks.is_known(pid));
    }
}

impl MemoryAccess {
    fn find_object(&mut self, access: DataAccess, recorded: &RecordedSample, context: &mut Context) -> Access {
        let task = recorded.sample.task;
        let code = &context.tasks.process(task).space;
        let row = self.names.row(access, code, self.data_maps.entry(task.pid).or_default());
        let may_recheck = self.last_recheck.is_none_or(|last| recorded.time - last > RECHECK_NS);
        if row.kind != data_kind::UNKNOWN || !may_recheck {
            return row;
        }
        // The kernel reports no `mremap`, and nothing from before an attach.
        self.last_recheck = Some(recorded.time);
        self.read_mappings(task);
        self.names.row(access, code, self.data_maps.entry(task.pid).or_default())
    }

    fn read_mappings(&mut self, task: Task) {
        let data = Rc::make_mut(self.data_maps.entry(task.pid).or_default());
        for mapping in proc::mappings(task.tid).unwrap_or_default() {
            if !mapping.is_executable {
                data.insert(&mapping.file);
            }
        }
    }
}
