//! A run in memory: its functions, its samples as narrow columns, and its call tree under a filter.

mod announced;

mod chunk;
mod functions;
mod heap;
pub(crate) mod identity;
mod levels;
mod recent;
mod samples;
mod selection;
mod shaping;
mod slots;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tree_tests;

use std::sync::{Arc, OnceLock};

use fathom_schemas::events::{CPU_TIME, Derived, LOAD_LATENCY, OfHeap, plain_name};
use fathom_schemas::filter::{Filter, SampleFilter, Shape, TimeRange};
use fathom_schemas::manifest::{Event, Manifest};
use fathom_schemas::stored::{Access, GpuOp, Sample, mark_kind, module_kind};
use fathom_store::{CodeTables, Run, Snapshot, TaskTables};
use tokio::sync::OnceCell;

pub use announced::{Announced, Cover};
pub use chunk::{NO_CPU, Point};
pub use fathom_calls::{CallTree, DROPPED};
pub use functions::Functions;
pub use heap::{Heap, Moments};
pub use levels::Series;
pub use samples::{MAX_THREADS, Samples, StackWeights, weighted};
pub use selection::Selection;
pub use shaping::ShownFrame;

use crate::threading::{self, Threading};
use crate::{Error, Result};
use recent::Recent;

/// Besides the plain tree, this many shaped ones are kept, so that Back is quick.
const KEPT_SHAPES: usize = 2;
/// The same for the samples that are worked out from waits. One screen may need a few.
const KEPT_DERIVED: usize = 4;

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
    pub announced: Announced,
    pub functions: Functions,
    pub heap: Heap,
    pub accesses: Vec<Access>,
    /// In the order of their enqueueing.
    pub gpu_ops: Vec<GpuOp>,
    pub levels: Vec<Series>,
    /// The sampled ones, then those that are worked out from other tables.
    pub events: Vec<Event>,
    threading: OnceCell<Arc<Threading>>,
    derived: Recent<Filter, std::result::Result<Arc<Samples>, String>>,
    /// By sampled event: without and with the Python interpreter's own frames.
    samples: Vec<[OnceCell<Arc<Samples>>; 2]>,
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
        let (snapshot, mut dimensions) = Snapshot::open(run)?;
        let mut gpu_ops: Vec<GpuOp> = snapshot.traced()?;
        gpu_ops.sort_by_key(|op| op.time_ns);
        Ok(Profile {
            functions: Functions::of(&mut dimensions.code),
            announced: Announced::new(snapshot.tasks()?, &dimensions.tasks.threads).with_queues(&gpu_ops),
            heap: Heap::new(snapshot.traced()?, &dimensions.tasks),
            accesses: snapshot.traced()?,
            gpu_ops,
            levels: Series::all(snapshot.counters()?),
            samples: snapshot.manifest.sampling.events.iter().map(|_| Default::default()).collect(),
            events: snapshot.manifest.sampling.shown_events(),
            threading: OnceCell::new(),
            derived: Recent::new(KEPT_DERIVED),
            // Waits are matched with the samples around them.
            detail: if snapshot.manifest.sampling.waits.is_some() { Detail::Samples } else { detail },
            snapshot,
            code: dimensions.code,
            tasks: dimensions.tasks,
            plain_tree: OnceLock::new(),
            shaped_trees: Recent::new(KEPT_SHAPES),
        })
    }

    /// This run with each of its samples at hand, if it was opened for its totals alone.
    pub async fn with_samples(self: Arc<Self>) -> Result<Arc<Profile>> {
        if self.detail == Detail::Samples {
            return Ok(self);
        }
        tokio::task::spawn_blocking(move || Profile::open(&self.snapshot.run, Detail::Samples).map(Arc::new)).await?
    }

    pub fn manifest(&self) -> &Manifest {
        &self.snapshot.manifest
    }

    /// The time that the run has samples of.
    pub fn span(&self) -> TimeRange {
        let tally = &self.manifest().tally;
        TimeRange { start_ns: tally.kept_from_ns, end_ns: tally.elapsed_ns.max(tally.kept_from_ns) + 1 }
    }

    /// The time of each execution of the target.
    pub fn iterations(&self) -> Vec<TimeRange> {
        let (span, later) = (self.span(), self.manifest().tally.repeated_ns.iter().copied());
        let ends = later.clone().chain([i64::MAX]);
        [span.start_ns]
            .into_iter()
            .chain(later)
            .zip(ends)
            .map(|(start_ns, end_ns)| TimeRange { start_ns, end_ns })
            .collect()
    }

    pub fn pauses(&self) -> Vec<TimeRange> {
        let (tally, end_ns) = (&self.manifest().tally, self.span().end_ns);
        let marks = self.tasks.marks.iter().filter(|mark| mark.kind == mark_kind::PAUSED);
        let mut pauses: Vec<_> =
            marks.map(|mark| TimeRange::between(mark.start_ns, mark.start_ns + mark.duration_ns)).collect();
        // A pause gets its mark only when it is over.
        let unmarked_ns = tally.paused_ns - pauses.iter().map(|pause| pause.length_ns()).sum::<i64>();
        pauses.extend(tally.is_paused.then(|| TimeRange::between(end_ns - 1 - unmarked_ns, end_ns)));
        pauses
    }

    /// A measure of the memory held.
    pub(crate) fn rows(&self) -> u64 {
        let worked_out = self.threading.get().map_or(0, |found| found.threads.waits.len() + found.threads.ticks.len());
        let traced = self.heap.blocks.len() + 2 * self.accesses.len() + 4 * self.gpu_ops.len();
        4 * (self.code.stacks.len() + traced + 2 * worked_out + 2 * self.announced.items.len()) as u64
            + self.samples.iter().flatten().filter_map(OnceCell::get).map(|samples| samples.held()).sum::<u64>()
    }

    pub fn has_python(&self) -> bool {
        self.code.modules.iter().any(|module| module.kind == module_kind::PYTHON)
    }

    /// The index of an event; None is the default one.
    pub fn event(&self, name: Option<&str>) -> Result<usize> {
        let events = &self.events;
        if self.manifest().sampling.waits.is_some()
            && !self.manifest().sampling.has_wakers()
            && name.and_then(|name| name.replace('-', "_").parse::<Derived>().ok()).is_some_and(Derived::needs_wakers)
        {
            return Err(Error::Request("this run could not see who woke whom. Record it again as root".to_owned()));
        }
        let default = self.manifest().sampling.default_event;
        name.map_or(Some(default), |name| events.iter().position(|event| event.name == plain_name(name))).ok_or_else(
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

    async fn samples(self: &Arc<Self>, event: usize, shows_interpreter: bool) -> Result<Arc<Samples>> {
        let (profile, is_full) = (self.clone(), shows_interpreter && self.has_python());
        // On a task of its own, a load goes on when the request that began it is given up.
        let load = async move {
            profile.samples[event][usize::from(is_full)]
                .get_or_try_init(|| Samples::load(&profile, event, is_full))
                .await
                .cloned()
        };
        tokio::spawn(load).await?
    }

    /// None unless it is a threading run.
    pub(crate) async fn threading(self: &Arc<Self>) -> Result<Option<Arc<Threading>>> {
        if self.manifest().sampling.waits.is_none() {
            return Ok(None);
        }
        let load = || async {
            let (profile, cpu_time) = (self.clone(), self.samples(0, false).await?);
            tokio::task::spawn_blocking(move || Threading::load(&profile, &cpu_time).map(Arc::new)).await?
        };
        self.threading.get_or_try_init(load).await.cloned().map(Some)
    }

    /// The samples of an event, as far as the run's waits and tasks choose them. The rest of the filter is left to do.
    async fn chosen_samples(
        self: &Arc<Self>,
        event: usize,
        filter: &SampleFilter,
        during: Option<Arc<Cover>>,
    ) -> Result<Arc<Samples>> {
        let samples = self.samples_by_waits(event, &SampleFilter { task: None, ..filter.clone() }).await?;
        let Some(during) = during else { return Ok(samples) };
        let key = SampleFilter { processes: Vec::new(), threads: Vec::new(), ..filter.clone() };
        self.worked_out(Filter { samples: key, ..Filter::default() }, move |profile| {
            samples.only(profile, |point| during.at(point.thread, point.time_ns).is_some())
        })
        .await
    }

    /// Samples that are made from others, and kept under `key` for the next requests.
    async fn worked_out(
        self: &Arc<Self>,
        key: Filter,
        make: impl FnOnce(&Profile) -> Result<Samples> + Send + 'static,
    ) -> Result<Arc<Samples>> {
        let profile = self.clone();
        let find = move || {
            profile.derived.get_or_make(key, || make(&profile).map(Arc::new).map_err(|error| error.to_string()))
        };
        Arc::unwrap_or_clone(tokio::task::spawn_blocking(find).await?).map_err(Error::Request)
    }

    /// Which of the heap's figures an event is, if it is worked out from the sampled blocks.
    pub(crate) fn heap_event(&self, event: usize) -> Option<OfHeap> {
        self.events[event].name.parse().ok().filter(|_| event >= self.samples.len())
    }

    /// The samples that stand for the latency of loads.
    fn latency_rows(&self) -> Vec<Sample> {
        let of_load = |&Access { time_ns, thread, stack, latency, .. }: &Access| {
            Some(Sample { time_ns, thread, stack, cpu: NO_CPU.into(), weight: latency?.into(), ..Sample::default() })
        };
        self.accesses.iter().filter_map(of_load).collect()
    }

    async fn samples_by_waits(self: &Arc<Self>, event: usize, filter: &SampleFilter) -> Result<Arc<Samples>> {
        let name = self.events[event].name.clone();
        let derived = name.parse::<Derived>().ok();
        if name == LOAD_LATENCY && event >= self.samples.len() {
            let samples = SampleFilter { event: Some(name), ..SampleFilter::default() };
            let make = |profile: &Profile| Samples::from_rows(profile, &profile.latency_rows());
            return self.worked_out(Filter { samples, ..Filter::default() }, make).await;
        }
        if derived.is_none() && filter.busy_cpus.is_empty() && filter.object.is_none() {
            return self.samples(event, filter.shows_interpreter).await;
        }
        let threading = self.threading().await?.filter(|_| derived.is_some() || name == CPU_TIME).ok_or_else(|| {
            Error::Request(
                "only the times of a threading run can be filtered by lock or by busy CPUs. Clear that filter"
                    .to_owned(),
            )
        })?;
        let key = SampleFilter { event: Some(name), processes: Vec::new(), threads: Vec::new(), ..filter.clone() };
        self.worked_out(Filter { samples: key.clone(), ..Filter::default() }, move |profile| {
            Samples::from_rows(profile, &threading::samples(&threading, derived, &key))
        })
        .await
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
            Some((tree, last)) => fathom_calls::transformed(&tree, &self.functions, last),
            None => {
                let plain = if shape.hides_inlined { Arc::new(shaping::plain(self, false)) } else { plain() };
                fathom_calls::shaped(plain, &self.functions, shape)
            }
        })
    }
}
