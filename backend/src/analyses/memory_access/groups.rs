//! Adds up the accesses that a filter keeps, grouped by any key.

use std::collections::BTreeSet;
use std::hash::Hash;

use fathom_schemas::stored::{Access, data_kind};
use fathom_schemas::text::file_name;
use rustc_hash::FxHashMap;

use super::derived::allocating_stacks;
use crate::analyses::reporting::{Scope, SourceLine, WeightByKey, ranked};
use crate::model::{StackId, ThreadId};

/// The data that an access touched: a global, a file, a heap block, or only its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DataObject<'a> {
    pub kind: &'a str,
    name: Option<&'a str>,
    allocated_at: Option<SourceLine<'a>>,
}

impl DataObject<'_> {
    pub fn describe(self, scope: &Scope) -> String {
        match (self.allocated_at, self.name) {
            (Some(line), _) => scope.describe(line),
            (None, Some(path)) if self.kind == data_kind::FILE => file_name(path).to_owned(),
            (None, Some(name)) => name.to_owned(),
            (None, None) => format!("[{}]", self.kind),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ContendedLoad {
    pub address: u64,
    pub thread: ThreadId,
}

#[derive(Default)]
pub struct AccessTotals<'a> {
    pub faults: i64,
    pub loads: i64,
    /// The loads that have a latency. AMD's IBS measures only those that miss L1.
    pub timed_loads: i64,
    pub latency: i64,
    pub contended_loads: i64,
    pub levels: WeightByKey<&'a str>,
    pub lines: WeightByKey<SourceLine<'a>>,
    pub objects: WeightByKey<DataObject<'a>>,
    pub distinct_contended: BTreeSet<ContendedLoad>,
}

impl<'a> AccessTotals<'a> {
    fn add(&mut self, access: &'a Access, object: DataObject<'a>, line: SourceLine<'a>) {
        let latency = i64::from(access.latency.unwrap_or(0));
        // Only a load has a cache level. Anything else is a page fault.
        let weight = if let Some(level) = &access.level {
            self.loads += 1;
            self.levels.add(level, latency);
            latency
        } else {
            self.faults += access.weight;
            access.weight
        };
        self.latency += latency;
        self.timed_loads += i64::from(latency > 0);
        if access.is_contended {
            self.contended_loads += 1;
            if let Some(address) = access.address {
                self.distinct_contended.insert(ContendedLoad { address, thread: ThreadId(access.thread) });
            }
        }
        self.lines.add(line, weight);
        self.objects.add(object, weight);
    }

    pub fn mean_latency(&self) -> Option<i64> {
        self.latency.checked_div(self.timed_loads)
    }
}

pub struct Grouped<'a, K> {
    /// The most latency first, then the most faults.
    pub groups: Vec<(K, AccessTotals<'a>)>,
    /// The latency of all kept loads, those in no group included.
    pub total_latency: i64,
}

/// Adds up the kept accesses by `key`. An access whose key is None is in no group.
pub fn group_accesses<'a, K: Hash + Ord + Clone>(
    scope: &Scope<'a>,
    key: impl Fn(&'a Access, DataObject<'a>) -> Option<K>,
) -> Grouped<'a, K> {
    let mut groups = FxHashMap::<K, AccessTotals>::default();
    let mut total_latency = 0;
    for (access, allocating_stack) in scope.profile.accesses.iter().zip(allocating_stacks(scope.profile)) {
        if !scope.keeps(access) {
            continue;
        }
        total_latency += i64::from(access.latency.unwrap_or(0));
        let object = DataObject {
            kind: if allocating_stack.is_some() { data_kind::HEAP } else { &access.kind },
            name: access.object.as_deref(),
            allocated_at: allocating_stack.map(|stack| scope.caller(stack)),
        };
        if let Some(key) = key(access, object) {
            groups.entry(key).or_default().add(access, object, scope.caller(StackId(access.stack)));
        }
    }
    Grouped { groups: ranked(groups, |totals| (totals.latency, totals.faults)), total_latency }
}
