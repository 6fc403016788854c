//! The rows of a Memory Access run.

use std::sync::Arc;

use fathom_schemas::stored::{self, Access, data_kind};

use super::data::{DataMap, DataNames};
use super::recorder::Recorder;
use crate::engine::{Extra, Sample};
use crate::procfs;

/// The least time between two reads of mappings because of an address outside them.
const RECHECK_NS: i64 = 20_000_000;

#[derive(Default)]
pub struct Accesses {
    /// The index of the event `page_faults`.
    faults: Option<u8>,
    names: DataNames,
    checked_ns: Option<i64>,
}

impl Accesses {
    pub fn new(faults: Option<usize>) -> Accesses {
        Accesses { faults: faults.map(|index| index as u8), ..Accesses::default() }
    }

    /// `row` is what has been stored of `sample`, for one of its events.
    pub fn take(&mut self, sample: &Sample, row: &stored::Sample, recorder: &mut Recorder) {
        let access = match sample.extra {
            Extra::Access { address, load } => {
                let (process, sp) =
                    (recorder.tasks.process(sample.task), sample.registers.map(|registers| registers.sp()));
                let mut access = self.names.access((address, load), sp, &process.space, &process.data);
                // The kernel tells of no `mremap`, and of nothing from before an attach.
                if access.kind == data_kind::UNKNOWN && self.checked_ns.is_none_or(|ns| row.time_ns - ns > RECHECK_NS) {
                    self.checked_ns = Some(row.time_ns);
                    read_data_mappings(sample.task.tid, Arc::make_mut(&mut process.data));
                    access = self.names.access((address, load), sp, &process.space, &process.data);
                }
                access
            }
            _ if Some(row.event) == self.faults => Access { kind: data_kind::UNKNOWN.to_owned(), ..Access::default() },
            _ => return,
        };
        let stored::Sample { time_ns, thread, stack, weight, .. } = *row;
        recorder.commit.accesses.push(Access {
            time_ns,
            thread,
            stack,
            weight: weight.min(stored::MAX_AMOUNT),
            ..access
        });
    }
}

pub fn read_data_mappings(tid: u32, data: &mut DataMap) {
    let mappings = procfs::mappings(tid).into_iter().flatten();
    mappings.filter(|(is_code, _)| !is_code).for_each(|(_, mapping)| data.insert(&mapping));
}
