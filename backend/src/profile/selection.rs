//! The samples that a filter keeps, ready for any analysis.

use std::sync::{Arc, OnceLock};

use fathom_schemas::events::OfHeap;
use fathom_schemas::filter::{Filter, SampleFilter, TimeRange};
use fathom_schemas::manifest::Event;
use fathom_schemas::stored::{Allocation, Thread};

use super::heap::Moments;
use super::{CallTree, Cover, DROPPED, NO_CPU, Point, Profile, Samples, ShownFrame, StackWeights};
use crate::threading::Threading;
use crate::{Error, Result};

pub struct Selection {
    pub profile: Arc<Profile>,
    pub filter: Filter,
    pub samples: Arc<Samples>,
    threading: Option<Arc<Threading>>,
    event: usize,
    /// By thread; None keeps all.
    threads: Option<Vec<bool>>,
    /// The moments of the filter's task.
    during: Option<Arc<Cover>>,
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

fn is_narrowing(filter: &Filter) -> bool {
    let samples = SampleFilter { event: None, shows_interpreter: false, ..filter.samples.clone() };
    samples != SampleFilter::default() || fathom_calls::can_drop(&filter.shape)
}

impl Selection {
    pub async fn new(profile: &Arc<Profile>, filter: &Filter) -> Result<Selection> {
        let chosen = &filter.samples;
        let event = profile.event(chosen.event.as_deref())?;
        if chosen.range.is_some() && !profile.manifest().has_times() {
            let run = profile.snapshot.run.id();
            return Err(Error::Request(format!(
                "run {run} was imported from a file without times. Leave out the range"
            )));
        }
        if !profile.manifest().analysis.has_samples() && is_narrowing(filter) {
            let run = profile.snapshot.run.id();
            return Err(Error::Request(format!(
                "run {run} is a snapshot, which has only totals. Clear the filter, or record with `hotspots`"
            )));
        }
        let threads = (!chosen.threads.is_empty() || !chosen.processes.is_empty()).then(|| {
            let has = |ids: &[u32], id| ids.is_empty() || ids.contains(&id);
            let is_kept = |thread: &Thread| has(&chosen.threads, thread.id) && has(&chosen.processes, thread.process);
            profile.tasks.threads.iter().map(is_kept).collect()
        });
        let during = chosen.task.as_ref().map(|task| Arc::new(profile.announced.during(task)));
        let samples = match profile.heap_event(event) {
            Some(_) => Arc::new(Samples::from_rows(profile, &[])?),
            None => profile.chosen_samples(event, chosen, during.clone()).await?,
        };
        let (threading, tree, by_stack) = (profile.threading().await?, OnceLock::new(), OnceLock::new());
        let mut selection = Selection {
            profile: profile.clone(),
            filter: filter.clone(),
            samples,
            threading,
            event,
            threads,
            during,
            tree,
            by_stack,
        };
        if let Some(event) = profile.heap_event(event) {
            let chooser = selection.unsummed();
            selection.samples = profile.worked_out(filter.clone(), move |_| chooser.heap_samples(event)).await?;
        }
        Ok(selection)
    }

    /// When the blocks that the filter keeps were most, and what counts as their end.
    pub fn heap_moments(&self) -> Moments {
        let (profile, span) = (&self.profile, self.profile.span());
        let range = self.range().map_or(span, |range| range.within(span).unwrap_or_default());
        let is_kept = |block: &Allocation| self.has_row(block.time_ns, block.thread, block.stack);
        profile.heap.moments(range, is_kept, &profile.manifest().tally.repeated_ns)
    }

    fn heap_samples(&self, event: OfHeap) -> Result<Samples> {
        let is_in_task = |block: &Allocation| self.is_in_task(block.thread, block.time_ns);
        Samples::from_rows(&self.profile, &self.profile.heap.samples(event, &self.heap_moments(), is_in_task))
    }

    fn is_in_task(&self, thread: u32, time_ns: i64) -> bool {
        self.during.as_ref().is_none_or(|during| during.at(thread, time_ns).is_some())
    }

    /// Whether the filter leaves anything of its event out.
    pub fn is_narrowed(&self) -> bool {
        is_narrowing(&self.filter)
    }

    /// Whether it chooses among a thread's moments by their stack or task.
    pub fn chooses_by_work(&self) -> bool {
        self.during.is_some() || fathom_calls::can_drop(&self.filter.shape)
    }

    /// The frames of a kept stack, innermost first.
    pub fn frames(&self, stack: u32) -> impl Iterator<Item = ShownFrame> {
        self.profile.shown_frames(&self.filter.shape, self.tree(), stack)
    }

    /// None for a sample that was not taken on a CPU, or where that is not known.
    pub fn cpu_of(&self) -> impl Fn(Point) -> Option<u16> + Sync + use<> {
        let is_known = self.profile.manifest().has_cpus_for(&self.event().name);
        move |point| Some(point.cpu).filter(|&cpu| is_known && cpu != NO_CPU)
    }

    /// The run's CPU time with no filter. For an import it is the default event.
    pub async fn whole(profile: &Arc<Profile>) -> Result<Selection> {
        let is_default = profile.manifest().sampling.default_event == 0;
        let event = (!is_default).then(|| profile.events[0].name.clone());
        Selection::new(
            profile,
            &Filter { samples: SampleFilter { event, ..SampleFilter::default() }, ..Filter::default() },
        )
        .await
    }

    /// Whether all of the filter but its range keeps what a thread did at a moment, with that stack.
    pub fn has_row(&self, time_ns: i64, thread: u32, stack: u32) -> bool {
        self.has_thread(thread) && self.has_stack(stack) && self.is_in_task(thread, time_ns)
    }

    pub(crate) fn threading(&self) -> Result<&Threading> {
        self.threading.as_deref().ok_or_else(|| {
            let run = self.profile.snapshot.run.id();
            Error::Request(format!("run {run} has not recorded waits. Record with `fathom collect threading`"))
        })
    }

    /// Whether the shape keeps a stored stack.
    pub fn has_stack(&self, stack: u32) -> bool {
        self.dropping_tree().is_none_or(|tree| tree.of_stack[stack as usize] != DROPPED)
    }

    /// Only the samples of the threads that pass.
    pub fn narrowed(&self, threads: impl Fn(u32) -> bool) -> Selection {
        let threads = self.profile.tasks.threads.iter().map(|thread| self.has_thread(thread.id) && threads(thread.id));
        Selection { threads: Some(threads.collect()), ..self.unsummed() }
    }

    /// Only the samples of a range, in place of the filter's own.
    pub fn during(&self, range: TimeRange) -> Selection {
        let mut part = self.unsummed();
        part.filter.samples.range = Some(range);
        if let Some(event) = self.profile.heap_event(self.event).filter(|_| self.is_of_a_moment()) {
            part.samples = part.heap_samples(event).map_or(part.samples.clone(), Arc::new);
        }
        part
    }

    /// Whether its event is what the heap held at one moment of the range, so that ranges do not add up.
    pub fn is_of_a_moment(&self) -> bool {
        self.profile.heap_event(self.event).is_some_and(|event| event != OfHeap::Calls)
    }

    /// Takes these weights of stored stacks in place of the samples' own.
    pub fn with_weights(&self, by_stack: Vec<(u32, i64)>) -> Selection {
        let kept = by_stack.into_iter().filter(|&(stack, weight)| {
            weight > 0 && self.tree().of_stack.get(stack as usize).is_some_and(|&node| node != DROPPED)
        });
        Selection { by_stack: OnceLock::from(Arc::new(kept.collect::<Vec<_>>())), ..self.unsummed() }
    }

    fn unsummed(&self) -> Selection {
        Selection {
            profile: self.profile.clone(),
            filter: self.filter.clone(),
            samples: self.samples.clone(),
            threading: self.threading.clone(),
            event: self.event,
            threads: self.threads.clone(),
            during: self.during.clone(),
            tree: self.tree.clone(),
            by_stack: OnceLock::new(),
        }
    }

    pub fn labels(&self) -> fathom_calls::Labels<'_> {
        fathom_calls::Labels::of(&self.profile.functions, self.event().measure())
    }

    pub fn event(&self) -> &Event {
        &self.profile.events[self.event]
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

    /// Whether the filter's threads and task keep a wait. It belongs to the task that it ends in.
    pub fn has_wait(&self, wait: &fathom_schemas::stored::Wait) -> bool {
        self.has_thread(wait.thread) && self.is_in_task(wait.thread, wait.range().end_ns - 1)
    }

    /// The tree, if the shape leaves stacks out. Most shapes cannot, and then it need not be built.
    fn dropping_tree(&self) -> Option<&CallTree> {
        fathom_calls::can_drop(&self.filter.shape).then(|| self.tree()).filter(|tree| tree.drops_some)
    }

    /// For each `Point::slot`, whether the shape keeps its stack.
    pub fn kept_slots(&self) -> Vec<bool> {
        let tree = self.dropping_tree();
        self.samples.slot_mask(|stack| tree.is_none_or(|tree| tree.of_stack[stack as usize] != DROPPED))
    }

    /// The node of the call tree that a kept sample ends in.
    pub fn leaf_of(&self, point: Point) -> u32 {
        self.tree().of_stack[self.samples.stack_of(point) as usize]
    }

    /// The kept samples' weights, summed by `key`, which is below `length`.
    pub fn sums_by(&self, length: usize, key: impl Fn(Point) -> usize + Sync) -> Vec<i64> {
        let threads: Vec<bool> = self.profile.tasks.threads.iter().map(|thread| self.has_thread(thread.id)).collect();
        let (slots, threads) = (&self.kept_slots()[..], &threads[..]);
        self.samples.sums(self.range(), length, move |sums, point| {
            sums[key(point)] += point.weight_if(threads[point.thread as usize] & slots[point.slot as usize]);
        })
    }

    /// The kept samples, about in time order.
    pub fn points(&self) -> Vec<Point> {
        let slots = self.kept_slots();
        let keep = |points: &mut Vec<Point>, point: Point| {
            points.extend((slots[point.slot as usize] && self.has_thread(point.thread)).then_some(point))
        };
        self.samples.fold(self.range(), Vec::new, keep).concat()
    }

    /// Each stored stack that has kept samples, with their weight.
    pub fn by_stack(&self) -> &[(u32, i64)] {
        self.by_stack.get_or_init(|| {
            let all = self.samples.by_stack(self.range(), self.threads.as_deref());
            let Some(tree) = self.dropping_tree() else { return all };
            Arc::new(all.iter().copied().filter(|&(stack, _)| tree.of_stack[stack as usize] != DROPPED).collect())
        })
    }

    /// The kept samples' weight in each thread.
    pub fn by_thread(&self) -> Vec<i64> {
        if self.range().is_some() || self.dropping_tree().is_some() {
            return self.sums_by(self.profile.tasks.threads.len(), |point| point.thread as usize);
        }
        let whole = (0..).zip(&self.samples.weight_by_thread);
        whole.map(|(thread, &weight)| if self.has_thread(thread) { weight } else { 0 }).collect()
    }

    /// The same, as nodes of the call tree. A node can come more than once.
    pub fn leaves(&self) -> impl Iterator<Item = (u32, i64)> {
        fathom_calls::Calls::from(self).leaves()
    }

    pub fn total(&self) -> i64 {
        self.by_stack().iter().map(|(_, weight)| weight).sum()
    }
}
