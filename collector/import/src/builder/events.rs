//! The events of an imported profile: their names in the run, their order, and the totals of their samples.

use fathom_core::{EventId, Result};
use fathom_schemas::events::{COUNT, CPU_TIME, Derived, LOAD_LATENCY, NANOSECONDS, PARTS, plain_name};
use fathom_schemas::manifest::Event;
use fathom_schemas::text::clip;

use crate::error::over_limit;
use crate::limits::MAX_SUM;

const MAX_EVENT_NAME_CHARS: usize = 100;

#[derive(Default)]
pub struct EventTable {
    /// In the order of their ids.
    events: Vec<ImportedEvent>,
}

#[derive(Clone)]
pub(super) struct ImportedEvent {
    /// Its id while the run is being built.
    pub id: EventId,
    pub row: Event,
    pub sample_count: u64,
    pub max_weight: i64,
    rank: usize,
    absolute_weight_sum: u64,
}

impl EventTable {
    /// Adds an event. The run lists its events by `rank`, lowest first, and shows the first by default.
    pub fn add(&mut self, name: &str, unit: &str, rank: usize) -> Result<EventId> {
        let id = EventId(u8::try_from(self.events.len()).map_err(|_| over_limit("256 events"))?);
        let name = self.unique_name(name, unit, id);
        let unit = if unit.is_empty() { COUNT } else { unit };
        let row = Event { name, unit: unit.to_owned() };
        self.events.push(ImportedEvent { id, row, sample_count: 0, max_weight: 0, rank, absolute_weight_sum: 0 });
        Ok(id)
    }

    /// Adds the event for CPU time, which has the lowest rank.
    pub fn add_cpu_time(&mut self) -> Result<EventId> {
        self.add_default(CPU_TIME, NANOSECONDS)
    }

    /// Adds an event of the lowest rank, which the run shows by default.
    pub fn add_default(&mut self, name: &str, unit: &str) -> Result<EventId> {
        let rank = 0;
        self.add(name, unit, rank)
    }

    /// A name that needs no quoting, that no other event has, and that has no other meaning in Fathom.
    fn unique_name(&self, name: &str, unit: &str, id: EventId) -> String {
        let plain = plain_name(name);
        let mut name =
            if plain.is_empty() { "samples".to_owned() } else { clip(&plain, MAX_EVENT_NAME_CHARS).into_owned() };
        // A unit such as "thousandths of a count" goes into the name, so that every column heading shows the scale.
        if let Some((part, _)) = PARTS.iter().find(|(part, _)| unit.starts_with(part)) {
            name = format!("{name}_in_{part}");
        }
        let is_reserved =
            name.parse::<Derived>().is_ok() || name == LOAD_LATENCY || (name == CPU_TIME && unit != NANOSECONDS);
        if is_reserved && !name.contains("imported") {
            name = format!("imported_{name}");
        }
        while self.events.iter().any(|known| known.row.name == name) {
            name = if is_reserved { format!("imported_{name}") } else { format!("{name}_{}", id.0) };
        }
        name
    }

    pub(super) fn count_sample(&mut self, id: EventId, weight: i64) -> Result<()> {
        let event = &mut self.events[usize::from(id.0)];
        event.sample_count += 1;
        event.max_weight = event.max_weight.max(weight);
        event.absolute_weight_sum = event.absolute_weight_sum.saturating_add(weight.unsigned_abs());
        if event.absolute_weight_sum > MAX_SUM {
            return Err(over_limit("2 to the 61st for the sum of an event's weights"));
        }
        Ok(())
    }

    pub(super) fn get(&self, id: EventId) -> &ImportedEvent {
        &self.events[usize::from(id.0)]
    }

    /// The events that have samples, by rank.
    pub(super) fn sampled(&self) -> Vec<ImportedEvent> {
        let mut sampled: Vec<_> = self.events.iter().filter(|event| event.sample_count > 0).cloned().collect();
        sampled.sort_by_key(|event| event.rank);
        sampled
    }
}
