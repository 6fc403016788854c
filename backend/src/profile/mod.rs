//! A run in memory: its functions, its samples as narrow columns, and its call tree under a filter.

mod call_tree;
mod chunk;
mod functions;
mod recent;
mod samples;
mod selection;
mod shaping;
mod slots;
#[cfg(test)]
pub(crate) mod testing;

use std::sync::{Arc, OnceLock};

use fathom_schemas::filter::{Shape, TimeRange};
use fathom_schemas::manifest::Manifest;
use fathom_store::{CodeTables, Run, Snapshot, TaskTables};
use tokio::sync::OnceCell;

pub use call_tree::{CallTree, DROPPED, Nodes, ROOT, extend};
pub use chunk::Point;
pub use functions::{Function, Functions};
pub use samples::{MAX_THREADS, Samples, StackWeights, weighted};
pub use selection::Selection;

use crate::{Error, Result};
use recent::Recent;

/// Besides the plain tree, this many shaped ones are kept, so that Back is quick.
const KEPT_SHAPES: usize = 2;

/// How much of a run's samples is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Samples,
    /// Only their sums by stack and by thread. That is enough for whoever has no filter and draws no timeline.
    Totals,
}

pub struct Profile {
    pub snapshot: Snapshot,
    pub code: CodeTables,
    pub tasks: TaskTables,
    pub functions: Functions,
    /// By event.
    samples: Vec<OnceCell<Arc<Samples>>>,
    detail: Detail,
    plain_tree: OnceLock<Arc<CallTree>>,
    shaped_trees: Recent<Shape, CallTree>,
}

impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.snapshot.run.id())
    }
}

impl Profile {
    pub fn open(run: &Run, detail: Detail) -> Result<Profile> {
        let (snapshot, dimensions) = Snapshot::open(run)?;
        Ok(Profile {
            functions: Functions::of(&dimensions.code),
            samples: snapshot.manifest.sampling.events.iter().map(|_| OnceCell::new()).collect(),
            snapshot,
            code: dimensions.code,
            tasks: dimensions.tasks,
            detail,
            plain_tree: OnceLock::new(),
            shaped_trees: Recent::new(KEPT_SHAPES),
        })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.snapshot.manifest
    }

    /// The time that the run has samples of.
    pub fn span(&self) -> TimeRange {
        let tally = &self.manifest().tally;
        TimeRange { start_ns: tally.kept_from_ns, end_ns: tally.elapsed_ns.max(tally.kept_from_ns) + 1 }
    }

    /// A measure of the memory held.
    pub(crate) fn rows(&self) -> u64 {
        4 * self.code.stacks.len() as u64
            + self.samples.iter().filter_map(OnceCell::get).map(|samples| samples.held()).sum::<u64>()
    }

    /// The index of an event; None is the default one.
    pub fn event(&self, name: Option<&str>) -> Result<usize> {
        let events = &self.manifest().sampling.events;
        name.map_or(Some(0), |name| events.iter().position(|event| event.name == name.replace('-', "_"))).ok_or_else(
            || {
                let names: Vec<_> = events.iter().map(|event| event.name.as_str()).collect();
                Error::Request(format!(
                    "run {} has no event `{}`. It has {}",
                    self.snapshot.run.id(),
                    name.unwrap_or_default(),
                    names.join(", ")
                ))
            },
        )
    }

    pub async fn samples(self: &Arc<Self>, event: usize) -> Result<Arc<Samples>> {
        let profile = self.clone();
        // On a task of its own, a load goes on when the request that began it is given up.
        let load =
            async move { profile.samples[event].get_or_try_init(|| Samples::load(&profile, event)).await.cloned() };
        tokio::spawn(load).await?
    }

    pub fn tree(&self, shape: &Shape) -> Arc<CallTree> {
        let plain = || self.plain_tree.get_or_init(|| Arc::new(shaping::plain(self, true))).clone();
        if *shape == Shape::default() {
            return plain();
        }
        // A new transform is one pass over the tree that is on screen.
        let earlier = shape.transforms.split_last().and_then(|(last, earlier)| {
            Some((self.shaped_trees.get(&Shape { transforms: earlier.to_vec(), ..shape.clone() })?, last))
        });
        self.shaped_trees.get_or_make(shape.clone(), || match earlier {
            Some((tree, last)) => shaping::transformed(&tree, &self.functions, last),
            None => shaping::shaped(self, plain, shape),
        })
    }
}
