//! A run in memory: its functions, its samples as narrow columns, and its call tree under a filter.

mod call_tree;
mod functions;
mod samples;
mod selection;
mod shaping;
#[cfg(test)]
pub(crate) mod testing;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fathom_schemas::filter::{Shape, TimeRange};
use fathom_schemas::manifest::Manifest;
use fathom_store::{CodeTables, Run, Snapshot, TaskTables};
use tokio::sync::OnceCell;

pub use call_tree::{CallTree, DROPPED, Nodes, ROOT, extend};
pub use functions::{Function, Functions};
pub use samples::{Point, Samples};
pub use selection::{Selection, weighted};

use crate::{Error, Result};

/// Besides the plain tree, this many shaped ones are kept, so that Back is quick.
const KEPT_SHAPES: usize = 2;

/// Filled by the first who needs it, while the others wait.
type Slot = Arc<OnceLock<Arc<CallTree>>>;

pub struct Profile {
    pub snapshot: Snapshot,
    pub code: CodeTables,
    pub tasks: TaskTables,
    pub functions: Functions,
    /// By event.
    samples: Vec<OnceCell<Arc<Samples>>>,
    plain_tree: Slot,
    shaped_trees: Mutex<Vec<(Shape, Slot)>>,
}

impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.snapshot.run.id())
    }
}

impl Profile {
    pub fn open(run: &Run) -> Result<Profile> {
        let (snapshot, dimensions) = Snapshot::open(run)?;
        Ok(Profile {
            functions: Functions::of(&dimensions.code),
            samples: snapshot.manifest.sampling.events.iter().map(|_| OnceCell::new()).collect(),
            snapshot,
            code: dimensions.code,
            tasks: dimensions.tasks,
            plain_tree: Slot::default(),
            shaped_trees: Mutex::default(),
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
            + self.samples.iter().filter_map(OnceCell::get).map(|samples| samples.count).sum::<u64>()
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
        let slot = {
            let mut kept = self.shaped_trees.lock().unwrap_or_else(PoisonError::into_inner);
            let slot =
                kept.extract_if(.., |(known, _)| known == shape).next().map_or_else(Slot::default, |(_, slot)| slot);
            kept.insert(0, (shape.clone(), slot.clone()));
            kept.truncate(KEPT_SHAPES);
            slot
        };
        slot.get_or_init(|| Arc::new(shaping::shaped(self, plain(), shape))).clone()
    }
}
