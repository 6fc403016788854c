//! The samples of a run that a filter keeps. Every analysis starts from a selection.

use std::sync::{Arc, OnceLock};

use fathom_calls::{CallTree, DROPPED};
use fathom_schemas::filter::{Filter, SampleFilter, TimeRange};
use fathom_schemas::manifest::Event;
use fathom_schemas::stored::{Access, Allocation, GpuOp, IoOp, Thread};

use super::annotations::SpanIndex;
use super::chunk::{NO_CPU, Point};
use super::frames::ShownFrame;
use super::ids::{NodeId, StackId, ThreadId};
use super::profile::Profile;
use super::samples::{Samples, StackWeights};
use super::wait::Wait;
use crate::{Error, Result};

/// When and where something happened in the target.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub time_ns: i64,
    pub thread: ThreadId,
    pub stack: StackId,
}

impl From<&Allocation> for Origin {
    fn from(&Allocation { time_ns, thread, stack, .. }: &Allocation) -> Origin {
        Origin { time_ns, thread: ThreadId(thread), stack: StackId(stack) }
    }
}

impl From<&Access> for Origin {
    fn from(&Access { time_ns, thread, stack, .. }: &Access) -> Origin {
        Origin { time_ns, thread: ThreadId(thread), stack: StackId(stack) }
    }
}

impl From<&GpuOp> for Origin {
    fn from(&GpuOp { time_ns, thread, stack, .. }: &GpuOp) -> Origin {
        Origin { time_ns, thread: ThreadId(thread), stack: StackId(stack) }
    }
}

/// Its calls belong to the moment of the last one's end, as their samples do.
impl From<&IoOp> for Origin {
    fn from(&IoOp { end_ns, thread, stack, .. }: &IoOp) -> Origin {
        Origin { time_ns: end_ns, thread: ThreadId(thread), stack: StackId(stack) }
    }
}

pub struct Selection {
    pub profile: Arc<Profile>,
    pub filter: Filter,
    /// The event's samples. The filter's range, threads and shape are applied only when they are summed.
    pub samples: Arc<Samples>,
    event: usize,
    /// For each thread, whether the filter keeps it. None keeps all.
    kept_threads: Option<Vec<bool>>,
    /// The spans of the filter's task.
    task: Option<Arc<SpanIndex>>,
    tree: OnceLock<Arc<CallTree>>,
    by_stack: OnceLock<Arc<StackWeights>>,
}

impl<'a> From<&'a Selection> for fathom_calls::Calls<'a> {
    fn from(selection: &'a Selection) -> Self {
        Self {
            functions: &selection.profile.functions,
            tree: selection.tree(),
            by_stack: selection.by_stack(),
            unit: selection.event().measure(),
        }
    }
}

/// Whether the filter can leave out any samples of its event.
fn drops_samples(filter: &Filter) -> bool {
    let samples =
        SampleFilter { event: None, shows_interpreter: false, shows_waits_for_work: false, ..filter.samples.clone() };
    samples != SampleFilter::default() || fathom_calls::can_drop(&filter.shape)
}

fn kept_threads(profile: &Profile, filter: &SampleFilter) -> Option<Vec<bool>> {
    if filter.threads.is_empty() && filter.processes.is_empty() {
        return None;
    }
    let allows = |ids: &[u32], id| ids.is_empty() || ids.contains(&id);
    let is_kept = |thread: &Thread| allows(&filter.threads, thread.id) && allows(&filter.processes, thread.process);
    Some(profile.tasks.threads.iter().map(is_kept).collect())
}

impl Selection {
    /// Checks the filter against the run. The selection has no samples yet, as an analysis may have to derive them.
    pub fn without_samples(profile: &Arc<Profile>, filter: &Filter) -> Result<Selection> {
        let event = profile.event_index(filter.samples.event.as_deref())?;
        let run = profile.run_id();
        if filter.samples.range.is_some() && !profile.manifest().has_times() {
            return Err(Error::Request(format!(
                "run {run} was imported from a file without times. Leave out the range"
            )));
        }
        if !profile.manifest().analysis.has_samples() && drops_samples(filter) {
            return Err(Error::Request(format!(
                "run {run} is a snapshot, which has only totals. Clear the filter, or record with `hotspots`"
            )));
        }
        Ok(Selection {
            profile: profile.clone(),
            filter: filter.clone(),
            samples: Arc::new(Samples::empty()),
            event,
            kept_threads: kept_threads(profile, &filter.samples),
            task: filter.samples.task.as_ref().map(|task| Arc::new(profile.annotations.spans_named(task))),
            tree: OnceLock::new(),
            by_stack: OnceLock::new(),
        })
    }

    pub fn with_samples(&self, samples: Arc<Samples>) -> Selection {
        Selection { samples, ..self.without_sums() }
    }

    /// Takes those of `samples` that fall in the filter's task, or all if it has none.
    pub async fn with_samples_in_task(&self, samples: Arc<Samples>) -> Result<Selection> {
        let Some(task) = self.task.clone() else { return Ok(self.with_samples(samples)) };
        let key = SampleFilter { processes: Vec::new(), threads: Vec::new(), ..self.filter.samples.clone() };
        let key = Filter { samples: key, ..Filter::default() };
        let derive = move |_: &Profile| samples.filtered(|point| task.name_at(point.thread, point.time_ns).is_some());
        Ok(self.with_samples(self.profile.derived_samples(key, derive).await?))
    }

    /// Keeps only the threads that also pass `is_kept`.
    pub fn with_threads(&self, is_kept: impl Fn(ThreadId) -> bool) -> Selection {
        let threads = self.profile.thread_ids().map(|thread| self.keeps_thread(thread) && is_kept(thread));
        Selection { kept_threads: Some(threads.collect()), ..self.without_sums() }
    }

    /// Puts `range` in place of the filter's own.
    pub fn with_range(&self, range: TimeRange) -> Selection {
        let mut selection = self.without_sums();
        selection.filter.samples.range = Some(range);
        selection
    }

    /// Takes these weights of stored stacks in place of the samples' own.
    pub fn with_weights(&self, mut by_stack: StackWeights) -> Selection {
        let is_in_tree = |stack: StackId| self.tree().of_stack.get(stack.index()).is_some_and(|&node| node != DROPPED);
        by_stack.retain(|&(stack, weight)| weight > 0 && is_in_tree(stack));
        Selection { by_stack: OnceLock::from(Arc::new(by_stack)), ..self.without_sums() }
    }

    /// A copy that sums its samples anew.
    pub fn without_sums(&self) -> Selection {
        Selection {
            profile: self.profile.clone(),
            filter: self.filter.clone(),
            samples: self.samples.clone(),
            event: self.event,
            kept_threads: self.kept_threads.clone(),
            task: self.task.clone(),
            tree: self.tree.clone(),
            by_stack: OnceLock::new(),
        }
    }

    pub fn event_index(&self) -> usize {
        self.event
    }

    pub fn event(&self) -> &Event {
        &self.profile.events[self.event]
    }

    pub fn range(&self) -> Option<TimeRange> {
        self.filter.samples.range
    }

    /// The filter's range, cut to the run's span.
    pub fn span(&self) -> TimeRange {
        let span = self.profile.span();
        self.range().map_or(span, |range| range.within(span).unwrap_or_default())
    }

    pub fn tree(&self) -> &CallTree {
        self.tree.get_or_init(|| self.profile.tree(&self.filter.shape))
    }

    /// The tree, if the shape leaves stacks out. Most shapes cannot, and then the tree need not be built.
    fn dropping_tree(&self) -> Option<&CallTree> {
        fathom_calls::can_drop(&self.filter.shape).then(|| self.tree()).filter(|tree| tree.drops_some)
    }

    pub fn labels(&self) -> fathom_calls::Labels<'_> {
        fathom_calls::Labels::of(&self.profile.functions, self.event().measure())
    }

    /// Whether the filter can leave out any samples of its event.
    pub fn is_filtered(&self) -> bool {
        drops_samples(&self.filter)
    }

    pub fn filters_by_stack_or_task(&self) -> bool {
        self.task.is_some() || fathom_calls::can_drop(&self.filter.shape)
    }

    pub fn keeps_thread(&self, thread: ThreadId) -> bool {
        self.kept_threads.as_ref().is_none_or(|threads| threads[thread])
    }

    pub fn keeps_stack(&self, stack: StackId) -> bool {
        self.dropping_tree().is_none_or(|tree| tree.of_stack[stack] != DROPPED)
    }

    pub fn is_in_task(&self, thread: ThreadId, time_ns: i64) -> bool {
        self.task.as_ref().is_none_or(|task| task.name_at(thread, time_ns).is_some())
    }

    /// The parts of `range` in which the thread is in the filter's task. They may overlap.
    pub fn parts_in_task(&self, thread: ThreadId, range: TimeRange) -> Vec<TimeRange> {
        self.task.as_ref().map_or_else(|| vec![range], |task| task.open_in(thread, range))
    }

    /// Whether the filter's threads, shape and task keep it. The range is not checked.
    pub fn keeps_origin(&self, origin: impl Into<Origin>) -> bool {
        let Origin { time_ns, thread, stack } = origin.into();
        self.keeps_thread(thread) && self.keeps_stack(stack) && self.is_in_task(thread, time_ns)
    }

    /// Whether the filter's threads and task keep a wait. A wait belongs to the task in which it ends.
    pub fn keeps_wait(&self, wait: &Wait) -> bool {
        self.keeps_thread(wait.thread) && self.is_in_task(wait.thread, wait.range().end_ns - 1)
    }

    /// For each `Point::stack_index`, whether the shape keeps its stack.
    pub fn kept_stack_indexes(&self) -> Vec<bool> {
        let tree = self.dropping_tree();
        self.samples.by_stack_index(|stack| tree.is_none_or(|tree| tree.of_stack[stack] != DROPPED))
    }

    /// The frames of a kept stack, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = ShownFrame> {
        self.profile.shown_frames(&self.filter.shape, self.tree(), stack)
    }

    /// Returns a function that gives a sample's CPU, if it was taken on one and that is known.
    pub fn cpu_lookup(&self) -> impl Fn(Point) -> Option<u16> + Sync + use<> {
        let is_known = self.profile.manifest().has_cpus_for(&self.event().name);
        move |point| Some(point.cpu).filter(|&cpu| is_known && cpu != NO_CPU)
    }

    /// The node of the call tree that a kept sample ends in.
    pub fn leaf_of(&self, point: Point) -> NodeId {
        self.tree().of_stack[self.samples.stack_of(point)]
    }

    /// The kept samples' weights, summed by `key`, which is below `length`.
    pub fn sums_by(&self, length: usize, key: impl Fn(Point) -> usize + Sync) -> Vec<i64> {
        let threads: Vec<bool> = self.profile.thread_ids().map(|thread| self.keeps_thread(thread)).collect();
        let threads = &threads[..];
        let stacks = &self.kept_stack_indexes()[..];
        self.samples.sums(self.range(), length, move |sums, point| {
            sums[key(point)] += point.weight_if(threads[point.thread] & stacks[point.stack_index]);
        })
    }

    /// The kept samples, roughly in time order.
    pub fn points(&self) -> Vec<Point> {
        let stacks = self.kept_stack_indexes();
        let add_if_kept = |points: &mut Vec<Point>, point: Point| {
            if stacks[point.stack_index] && self.keeps_thread(point.thread) {
                points.push(point);
            }
        };
        self.samples.fold(self.range(), Vec::new, add_if_kept).concat()
    }

    /// Each stored stack that has kept samples, with their weight.
    pub fn by_stack(&self) -> &[(StackId, i64)] {
        self.by_stack.get_or_init(|| {
            let all = self.samples.by_stack(self.range(), self.kept_threads.as_deref());
            let Some(tree) = self.dropping_tree() else { return all };
            Arc::new(all.iter().copied().filter(|&(stack, _)| tree.of_stack[stack] != DROPPED).collect())
        })
    }

    /// The kept samples' weight in each thread.
    pub fn by_thread(&self) -> Vec<i64> {
        if self.range().is_some() || self.dropping_tree().is_some() {
            return self.sums_by(self.profile.tasks.threads.len(), |point| point.thread.index());
        }
        let totals = self.profile.thread_ids().zip(&self.samples.weight_by_thread);
        totals.map(|(thread, &weight)| if self.keeps_thread(thread) { weight } else { 0 }).collect()
    }

    /// The call tree's node and the weight of each kept stack. A node can come more than once.
    pub fn leaves(&self) -> impl Iterator<Item = (NodeId, i64)> {
        fathom_calls::Calls::from(self).leaves()
    }

    pub fn total(&self) -> i64 {
        self.by_stack().iter().map(|(_, weight)| weight).sum()
    }
}
