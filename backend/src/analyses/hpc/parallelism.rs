//! How much of the elapsed time was parallel, and how many physical cores did effective work.

use std::collections::BTreeSet;

use fathom_schemas::analysis_report::Section;
use fathom_schemas::units::share;

use crate::analyses::reporting::{Scope, rows_of, sum_of};
use crate::analyses::threading::{Activity, Threading, TimeWindow, WaitClass, concurrency};

pub struct Parallelism {
    pub elapsed_ns: i64,
    pub parallel_ns: i64,
    /// How much shorter OpenMP's regions could be. None where there is no region.
    pub gain_ns: Option<i64>,
    pub usable_cpus: f64,
    pub effective_cpus: f64,
    pub usable_cores: f64,
    pub busy_cores: f64,
}

impl Parallelism {
    /// Measures the time that the filter keeps. None for a run without waits.
    pub fn of(scope: &Scope, regions: &Section) -> Option<Parallelism> {
        let threading = Threading::of(scope.primary()).ok()?;
        let concurrency = concurrency(scope.primary()).ok()?;
        let elapsed_ns = concurrency.observed_ns;
        let has_regions = rows_of(regions).next().is_some();
        // As in VTune, with OpenMP all that is outside its regions is serial.
        let parallel_ns =
            if has_regions { sum_of(regions, "elapsed_ns") as i64 } else { multithreaded_ns(scope, &threading) };
        let parallel_ns = parallel_ns.min(elapsed_ns);
        let physical_cores = BTreeSet::from_iter(&scope.manifest.machine.core_of_cpu).len().max(1);
        let usable_cores = concurrency.usable_cpus.min(physical_cores as f64);
        Some(Parallelism {
            elapsed_ns,
            parallel_ns,
            gain_ns: has_regions.then(|| (sum_of(regions, "gain_ns") as i64).min(parallel_ns)),
            usable_cpus: concurrency.usable_cpus,
            effective_cpus: concurrency.effective_cpus(),
            usable_cores,
            busy_cores: share(busy_core_ns(scope, &threading), elapsed_ns).min(usable_cores),
        })
    }

    pub fn serial_ns(&self) -> i64 {
        self.elapsed_ns - self.parallel_ns
    }
}

/// The time in which several threads had work. That another program had their CPUs does not make it serial.
fn multithreaded_ns(scope: &Scope, threading: &Threading) -> i64 {
    let window = TimeWindow::new(threading, &scope.primary().filter.samples);
    window.time_where(|usage| usage.effective + usage.waiting(WaitClass::Preempted) >= 1.5)
}

#[derive(Clone, Copy)]
struct BusySpan {
    core: u32,
    cpu: u16,
    start_ns: i64,
    end_ns: i64,
}

/// The time in which a physical core did effective work, summed over the cores.
fn busy_core_ns(scope: &Scope, threading: &Threading) -> i64 {
    let mut spans = Vec::new();
    for sample in &threading.threads.cpu_samples {
        if sample.activity == Activity::Effective && scope.keeps(sample) {
            let core =
                scope.manifest.machine.core_of_cpu.get(usize::from(sample.cpu)).copied().unwrap_or(sample.cpu.into());
            spans.push(BusySpan { core, cpu: sample.cpu, start_ns: sample.range().start_ns, end_ns: sample.time_ns });
        }
    }
    // Threads that share a CPU have samples that seem to overlap, so each is moved back to where it fits.
    spans.sort_unstable_by_key(|span| (span.core, span.cpu, -span.end_ns));
    for of_cpu in spans.chunk_by_mut(|a, b| a.cpu == b.cpu) {
        let mut taken_from_ns = i64::MAX;
        for span in of_cpu {
            let length_ns = span.end_ns - span.start_ns;
            span.end_ns = span.end_ns.min(taken_from_ns);
            span.start_ns = span.end_ns - length_ns;
            taken_from_ns = span.start_ns;
        }
    }
    // Where a core's hardware threads overlap, the time counts once.
    spans.sort_unstable_by_key(|span| (span.core, span.start_ns, span.end_ns));
    let mut busy_ns = 0;
    for of_core in spans.chunk_by(|a, b| a.core == b.core) {
        let mut counted_until_ns = i64::MIN;
        for span in of_core {
            busy_ns += (span.end_ns - span.start_ns.max(counted_until_ns)).max(0);
            counted_until_ns = counted_until_ns.max(span.end_ns);
        }
    }
    busy_ns
}
