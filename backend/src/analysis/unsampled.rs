//! CPU time that the kernel counted, and that the run's rights did not let it sample.

use fathom_schemas::events::CPU_TIME;
use fathom_schemas::filter::{SampleFilter, Shape};
use fathom_schemas::manifest::{KernelTime, Manifest};

use crate::profile::Selection;

/// Stands for that time where functions or modules are listed.
pub const UNSAMPLED_KERNEL: &str = "[kernel, not sampled]";
/// Each thread leaves part of an interval over at its end, so less than this share says nothing.
const LEAST_SHARE: f64 = 0.02;

/// It is known only for a whole run or iteration, as it has no thread, stack or moment. Any other filter gets 0.
pub fn unsampled_kernel_ns(selection: &Selection) -> i64 {
    let (manifest, filter) = (selection.profile.manifest(), &selection.filter);
    let is_whole = SampleFilter { event: None, range: None, shows_interpreter: false, ..filter.samples.clone() }
        == SampleFilter::default()
        && Shape { stack_mode: Default::default(), hides_inlined: false, ..filter.shape.clone() } == Shape::default();
    if !is_whole || manifest.sampling.kernel != KernelTime::Unsampled || selection.event().name != CPU_TIME {
        return 0;
    }
    let (tally, iterations) = (&manifest.tally, selection.profile.iterations());
    let of_iteration = |range| {
        let index = iterations.iter().position(|iteration| *iteration == range).filter(|_| tally.lost_samples == 0)?;
        let before_ns = index.checked_sub(1).map_or(Some(&0), |earlier| tally.counted_ns.get(earlier))?;
        Some(tally.counted_ns.get(index)? - before_ns - selection.total())
    };
    let ns = match selection.range().filter(|range| iterations != [*range]) {
        None => tally.unsampled_ns,
        Some(range) => of_iteration(range),
    };
    notable(manifest, ns, selection.total())
}

/// The same for a whole run whose default event has this sum.
pub fn unsampled_kernel_of_run(manifest: &Manifest, sampled: i64) -> i64 {
    let is_cpu_time = manifest.default_event().is_some_and(|event| event.name == CPU_TIME);
    notable(manifest, manifest.tally.unsampled_ns.filter(|_| is_cpu_time), sampled)
}

fn notable(manifest: &Manifest, ns: Option<i64>, sampled_ns: i64) -> i64 {
    let least_ns = (2 * manifest.sampling.interval_ns).max((LEAST_SHARE * sampled_ns as f64) as i64);
    ns.filter(|&ns| manifest.sampling.kernel == KernelTime::Unsampled && ns > least_ns).unwrap_or(0)
}
