//! The samples that a filter keeps, ready for any analysis.

use std::sync::{Arc, OnceLock};

use fathom_schemas::filter::{Filter, TimeRange};
use fathom_schemas::manifest::Event;

use super::{CallTree, DROPPED, Point, Profile, Samples};
use crate::Result;

pub struct Selection {
    pub profile: Arc<Profile>,
    pub filter: Filter,
    pub samples: Arc<Samples>,
    event: usize,
    /// By thread; None keeps all.
    threads: Option<Vec<bool>>,
    tree: OnceLock<Arc<CallTree>>,
    by_stack: OnceLock<Vec<(u32, i64)>>,
}

impl Selection {
    pub async fn new(profile: &Arc<Profile>, filter: &Filter) -> Result<Selection> {
        let chosen = &filter.samples;
        let event = profile.event(chosen.event.as_deref())?;
        let threads = (!chosen.threads.is_empty() || !chosen.processes.is_empty()).then(|| {
            profile
                .tasks
                .threads
                .iter()
                .map(|thread| chosen.threads.contains(&thread.id) || chosen.processes.contains(&thread.process))
                .collect()
        });
        let (samples, tree, by_stack) = (profile.samples(event).await?, OnceLock::new(), OnceLock::new());
        Ok(Selection { profile: profile.clone(), filter: filter.clone(), samples, event, threads, tree, by_stack })
    }

    /// Only the samples of the threads that pass.
    pub fn narrowed(&self, threads: impl Fn(u32) -> bool) -> Selection {
        let threads = self.profile.tasks.threads.iter().map(|thread| self.has_thread(thread.id) && threads(thread.id));
        Selection { threads: Some(threads.collect()), ..self.unsummed() }
    }

    /// Takes these weights of stored stacks in place of the samples' own.
    pub fn with_weights(&self, by_stack: Vec<(u32, i64)>) -> Selection {
        let kept = by_stack.into_iter().filter(|&(stack, weight)| {
            weight > 0 && self.tree().of_stack.get(stack as usize).is_some_and(|&node| node != DROPPED)
        });
        Selection { by_stack: OnceLock::from(kept.collect::<Vec<_>>()), ..self.unsummed() }
    }

    fn unsummed(&self) -> Selection {
        Selection {
            profile: self.profile.clone(),
            filter: self.filter.clone(),
            samples: self.samples.clone(),
            event: self.event,
            threads: self.threads.clone(),
            tree: self.tree.clone(),
            by_stack: OnceLock::new(),
        }
    }

    pub fn event(&self) -> &Event {
        &self.profile.manifest().sampling.events[self.event]
    }

    pub fn range(&self) -> Option<TimeRange> {
        self.filter.samples.range
    }

    pub fn tree(&self) -> &CallTree {
        self.tree.get_or_init(|| self.profile.tree(&self.filter.shape))
    }

    pub fn has_thread(&self, thread: u32) -> bool {
        self.threads.as_ref().is_none_or(|threads| threads[thread as usize])
    }

    /// A test for whether the shape keeps a stored stack.
    pub fn stack_test(&self) -> impl Fn(u32) -> bool + Sync + use<> {
        let tree = (self.filter.shape != Default::default()).then(|| self.tree()).filter(|tree| tree.drops_some);
        // One bit a stack stays in the processor's cache, where the tree's own column would not.
        let bits = |nodes: &[u32]| nodes.iter().rev().fold(0u64, |bits, &node| bits << 1 | u64::from(node != DROPPED));
        let kept: Option<Vec<u64>> = tree.map(|tree| tree.of_stack.chunks(64).map(bits).collect());
        move |stack| kept.as_ref().is_none_or(|kept| kept[stack as usize / 64] >> (stack % 64) & 1 == 1)
    }

    /// The kept samples' weights, summed by `key`, which is below `length`.
    pub fn sums_by(&self, length: usize, key: impl Fn(Point) -> usize + Sync) -> Vec<i64> {
        let has_stack = self.stack_test();
        self.samples.sums(self.range(), length, |sums, point| {
            sums[key(point)] += point.weight * i64::from(self.has_thread(point.thread) & has_stack(point.stack));
        })
    }

    /// Each stored stack that has kept samples, with their weight.
    pub fn by_stack(&self) -> &[(u32, i64)] {
        self.by_stack
            .get_or_init(|| weighted(self.sums_by(self.profile.code.stacks.len(), |point| point.stack as usize)))
    }

    /// The same, as nodes of the call tree. A node can come more than once.
    pub fn leaves(&self) -> impl Iterator<Item = (u32, i64)> {
        let tree = self.tree();
        self.by_stack().iter().map(|&(stack, weight)| (tree.of_stack[stack as usize], weight))
    }

    pub fn total(&self) -> i64 {
        self.by_stack().iter().map(|(_, weight)| weight).sum()
    }
}

/// The indexes whose sums are not 0, with them.
pub fn weighted(sums: Vec<i64>) -> Vec<(u32, i64)> {
    (0..).zip(sums).filter(|(_, weight)| *weight != 0).collect()
}
