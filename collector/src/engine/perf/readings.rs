//! Gives a counter's sample its events and weights.

use rustc_hash::FxHashMap;

use crate::engine::{Extra, Sample};
use crate::pmu::{Group, Payload};

/// The values of each group at its last sample, by thread and by the id of the event that samples it.
#[derive(Default)]
pub struct Readings(FxHashMap<u32, FxHashMap<u64, Vec<u64>>>);

impl Readings {
    /// Returns whether it is to be kept. An event of a whole CPU has 0 for `tid`, as its values are not a thread's.
    pub fn complete(&mut self, sample: &mut Sample, (group, index): (&Group, usize), (tid, id): (u32, u64)) -> bool {
        let member = &group.members[index];
        if let Extra::Values(values) = &sample.extra {
            let before = self.0.entry(tid).or_default().insert(id, values.clone()).unwrap_or_default();
            let grown = |(index, value): (usize, &u64)| value.checked_sub(before.get(index).copied().unwrap_or(0));
            let weights = group.members.iter().zip(values.iter().enumerate().map(grown));
            let mut weights =
                weights.filter_map(|(member, grown)| Some((member.event?, grown.filter(|&grown| grown > 0)? as i64)));
            let Some(first) = weights.next() else { return false };
            ((sample.event, sample.weight), sample.extra) = (first, Extra::Weights(weights.collect()));
            return true;
        }
        sample.event = member.event.unwrap_or(0);
        // IBS samples every kind of operation.
        member.event.is_some()
            && (member.payload != Payload::Load || matches!(sample.extra, Extra::Access { load: Some(_), .. }))
    }

    pub fn forget(&mut self, tid: u32) {
        self.0.remove(&tid);
    }
}
