//! Wait time, wall time, await time, blame and the critical path as samples, so that every view can show them.
//!
//! Blame is what other threads did while they kept a thread waiting. An object is what it waited on, such as a mutex.

use std::sync::Arc;

use fathom_schemas::events::{CPU_TIME, Derived};
use fathom_schemas::filter::{Filter, SampleFilter, TimeRange};
use fathom_schemas::stored::Sample;
use fathom_schemas::waits::{SyncObject, WaitKind};

use super::await_views;
use super::blame::{Cause, for_each_cause};
use super::run::Threading;
use super::timelines::{CpuSample, ThreadTimelines};
use super::window::TimeWindow;
use crate::model::{NO_CPU, Origin, Profile, Samples, Selection, ThreadId, Wait};
use crate::{Error, Result};

/// The samples of the selection's event, if that is derived from waits or filtered by lock or by busy CPUs.
pub async fn derived_samples(selection: &Selection) -> Result<Option<Arc<Samples>>> {
    let filter = &selection.filter.samples;
    let name = selection.event().name.clone();
    let event = name.parse::<Derived>().ok();
    if event.is_none() && filter.busy_cpus.is_empty() && filter.object.is_none() {
        return Ok(None);
    }
    let Some(threading) = Threading::load(&selection.profile).await?.filter(|_| event.is_some() || name == CPU_TIME)
    else {
        return Err(Error::Request(
            "only the times of a threading run can be filtered by lock or by busy CPUs. Clear that filter".to_owned(),
        ));
    };
    // Threads and tasks are filtered later, so they are no part of the key. Only awaits are cut to the task first.
    let task = filter.task.clone().filter(|_| event == Some(Derived::AwaitTime));
    let filter = SampleFilter { event: Some(name), processes: Vec::new(), threads: Vec::new(), task, ..filter.clone() };
    let key = Filter { samples: filter.clone(), ..Filter::default() };
    let owned = selection.without_sums();
    let derive = move |profile: &Profile| profile.pack_samples(&sample_rows(&owned, &threading, event, &filter));
    selection.profile.derived_samples(key, derive).await.map(Some)
}

/// The samples of `event`, or else of CPU time, that the filter's range, busy CPUs and object keep.
fn sample_rows(
    selection: &Selection,
    threading: &Threading,
    event: Option<Derived>,
    filter: &SampleFilter,
) -> Vec<Sample> {
    let threads = &threading.threads;
    let is_wanted = |object| filter.object.as_ref().is_none_or(|wanted| wanted.covers(object));
    let mut builder = SampleBuilder {
        threads,
        window: TimeWindow::new(threading, filter),
        event,
        is_of_one_object: filter.object.is_some(),
        sets_waits_aside: filter.sets_waits_aside(),
        wanted_objects: threads.objects.iter().map(is_wanted).collect(),
        rows: Vec::new(),
    };
    match event {
        Some(Derived::AwaitTime) => builder.add_awaits(selection, filter.object.as_ref()),
        Some(Derived::Blame) => builder.add_blame(),
        Some(Derived::CriticalPath) => {
            for segment in threading.critical_path().unwrap_or_default() {
                builder.add_thread(segment.thread, segment.range);
            }
        }
        _ => {
            for thread in threads.thread_ids() {
                builder.add_thread(thread, threading.usage.grid.span);
            }
        }
    }
    builder.rows.sort_unstable_by_key(|row| row.time_ns);
    builder.rows
}

struct SampleBuilder<'a> {
    threads: &'a ThreadTimelines,
    window: TimeWindow<'a>,
    /// The event to make samples of. None is CPU time.
    event: Option<Derived>,
    is_of_one_object: bool,
    /// Whether waits for work are left out.
    sets_waits_aside: bool,
    /// By object.
    wanted_objects: Vec<bool>,
    rows: Vec<Sample>,
}

impl SampleBuilder<'_> {
    fn wants(&self, wait: &Wait) -> bool {
        let site = self.threads.site_of(wait);
        self.wanted_objects[site.object] && !(self.sets_waits_aside && site.is_for_work)
    }

    fn add_cpu_sample(&mut self, sample: &CpuSample, weight: i64) {
        let CpuSample { time_ns, thread, stack, cpu, .. } = *sample;
        if weight > 0 && self.window.contains(time_ns) {
            self.rows.push(Sample {
                time_ns,
                thread: thread.0,
                cpu: cpu.into(),
                weight,
                stack: stack.0,
                ..Sample::default()
            });
        }
    }

    /// Adds a sample at the end of what is kept of `part`, which weighs `factor` times that length.
    fn add_wait(&mut self, wait: &Wait, part: TimeRange, factor: i64) {
        let Some(part) = part.within(self.window.range) else { return };
        let weight = self.window.kept_ns(part) * factor;
        if weight > 0 {
            let stack = self.threads.site_of(wait).stack.0;
            let time_ns = part.end_ns - 1;
            self.rows.push(Sample {
                time_ns,
                thread: wait.thread.0,
                cpu: NO_CPU.into(),
                weight,
                stack,
                ..Sample::default()
            });
        }
    }

    fn add_thread(&mut self, thread: ThreadId, span: TimeRange) {
        let threads = self.threads;
        let is_wait_time = self.event == Some(Derived::WaitTime);
        if !is_wait_time && !self.is_of_one_object {
            for sample in threads.cpu_samples_in(thread, span) {
                self.add_cpu_sample(sample, sample.weight);
            }
        }
        if self.event.is_none() {
            return;
        }
        // A preemption has a stack too, but the code did not ask to wait.
        let skips_preemptions = is_wait_time && !self.is_of_one_object;
        for wait in threads.waits_in(thread, span) {
            if !self.wants(wait) || (skips_preemptions && threads.site_of(wait).kind == WaitKind::Preempted) {
                continue;
            }
            if let Some(part) = wait.range().within(span) {
                let waiters = 1;
                self.add_wait(wait, part, waiters);
            }
        }
    }

    fn add_awaits(&mut self, selection: &Selection, object: Option<&SyncObject>) {
        for kept in await_views::in_window_and_task(selection, &self.window)
            .filter(|kept| object.is_none_or(|wanted| *wanted == kept.site.object))
        {
            let Origin { time_ns, thread, stack } = kept.origin();
            self.rows.push(Sample {
                time_ns,
                thread: thread.0,
                cpu: NO_CPU.into(),
                weight: kept.await_ns,
                stack: stack.0,
                ..Sample::default()
            });
        }
    }

    fn add_blame(&mut self) {
        let threads = self.threads;
        let is_blocked = |wait: &&Wait| self.wants(wait) && threads.site_of(wait).kind != WaitKind::Preempted;
        let waits = threads.waits.iter().filter(is_blocked).collect();
        for_each_cause(threads, waits, self.window.range, |cause, waiters| match cause {
            Cause::Work(sample) => self.add_cpu_sample(sample, sample.weight * waiters),
            Cause::Wait(wait, part) => self.add_wait(wait, part, waiters),
        });
    }
}
