//! Gives a counter's sample its event and weight. A sample that has the running totals of a whole group gets a weight
//! for each member: how much that has grown since the previous sample.

use fathom_core::{EventId, Sample, SampleData, Tid};
use rustc_hash::FxHashMap;

use crate::pmu::{EventGroup, GroupMember, Payload};

/// Whose totals a sample has.
#[derive(Clone, Copy)]
pub struct CounterInstance {
    /// None for a CPU-wide event. The inherited copies of a thread's event share its id, but have their own totals.
    pub thread: Option<Tid>,
    /// The kernel's id of the event that took the sample.
    pub perf_id: u64,
}

#[derive(Default)]
pub struct CounterWeights {
    /// Each group's totals at its previous sample, by the two fields of `CounterInstance`.
    previous_values: FxHashMap<Option<Tid>, FxHashMap<u64, Vec<u64>>>,
}

impl CounterWeights {
    /// Sets the event and weight of a sample that `sampler`, a member of `group`, took. Returns false if it is to be
    /// dropped.
    pub fn assign(
        &mut self,
        sample: &mut Sample,
        group: &EventGroup,
        sampler: &GroupMember,
        instance: CounterInstance,
    ) -> bool {
        if let SampleData::GroupValues(values) = &sample.data {
            let of_thread = self.previous_values.entry(instance.thread).or_default();
            let previous = of_thread.insert(instance.perf_id, values.clone()).unwrap_or_default();
            let mut weights = increases(group, &previous, values);
            if weights.is_empty() {
                return false;
            }
            (sample.event, sample.weight) = weights.remove(0);
            sample.data = SampleData::OtherEvents(weights);
            return true;
        }
        let Some(event) = sampler.event_id else { return false };
        sample.event = event;
        // IBS samples every kind of operation, and only the loads are wanted.
        sampler.payload != Payload::Load || matches!(sample.data, SampleData::DataAddress { load: Some(_), .. })
    }

    pub fn forget_thread(&mut self, tid: Tid) {
        self.previous_values.remove(&Some(tid));
    }
}

/// The recorded events that have grown, and by how much.
fn increases(group: &EventGroup, previous: &[u64], current: &[u64]) -> Vec<(EventId, i64)> {
    let mut increases = Vec::new();
    for (index, (member, value)) in group.members.iter().zip(current).enumerate() {
        let increase = value.saturating_sub(previous.get(index).copied().unwrap_or(0));
        if let Some(event) = member.event_id
            && increase > 0
        {
            increases.push((event, increase as i64));
        }
    }
    increases
}
