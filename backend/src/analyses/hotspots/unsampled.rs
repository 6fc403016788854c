//! CPU time that the kernel counted, and that the run's privileges did not let it sample.

use fathom_schemas::events::CPU_TIME;
use fathom_schemas::filter::{Filter, SampleFilter, Shape, TimeRange};
use fathom_schemas::manifest::{KernelTime, Manifest};

use crate::model::Selection;

/// Stands for that time where functions or modules are listed.
pub const UNSAMPLED_KERNEL: &str = "[kernel, not sampled]";
/// Unsampled time under this share of the sampled time is ignored, as each thread ends part-way through an interval.
const LEAST_SHARE: f64 = 0.02;

/// The selection's unsampled kernel time. That has no thread, stack or moment, so it is known only for a whole run or
/// iteration. Any other filter gets 0.
pub fn unsampled_kernel_ns(selection: &Selection) -> i64 {
    let manifest = selection.profile.manifest();
    let is_unsampled = manifest.sampling.kernel == KernelTime::Unsampled && selection.event().name == CPU_TIME;
    if !is_unsampled || !filters_only_by_range(&selection.filter) {
        return 0;
    }
    let unsampled_ns = match selection.range() {
        Some(range) if selection.profile.iterations() != [range] => of_iteration(selection, range),
        _ => manifest.tally.unsampled_ns,
    };
    unless_negligible(manifest, unsampled_ns, selection.total())
}

/// The unsampled kernel time of a whole run whose default event adds up to `sampled`.
pub fn unsampled_kernel_of_run(manifest: &Manifest, sampled: i64) -> i64 {
    let is_cpu_time = manifest.default_event().is_some_and(|event| event.name == CPU_TIME);
    if is_cpu_time && manifest.sampling.kernel == KernelTime::Unsampled {
        unless_negligible(manifest, manifest.tally.unsampled_ns, sampled)
    } else {
        0
    }
}

fn filters_only_by_range(filter: &Filter) -> bool {
    let samples = SampleFilter {
        event: None,
        range: None,
        shows_interpreter: false,
        shows_waits_for_work: false,
        ..filter.samples.clone()
    };
    let shape = Shape { stack_mode: Default::default(), hides_inlined: false, ..filter.shape.clone() };
    samples == SampleFilter::default() && shape == Shape::default()
}

/// The counted CPU time of one iteration, less the sampled time. None if `range` is no iteration, or if lost samples
/// would be mistaken for time in the kernel.
fn of_iteration(selection: &Selection, range: TimeRange) -> Option<i64> {
    let tally = &selection.profile.manifest().tally;
    if tally.lost_samples > 0 {
        return None;
    }
    let index = selection.profile.iterations().iter().position(|iteration| *iteration == range)?;
    // The counts are cumulative.
    let until_end_ns = *tally.counted_ns.get(index)?;
    let until_start_ns = if index == 0 { 0 } else { tally.counted_ns[index - 1] };
    Some(until_end_ns - until_start_ns - selection.total())
}

fn unless_negligible(manifest: &Manifest, unsampled_ns: Option<i64>, sampled_ns: i64) -> i64 {
    let least_ns = (2 * manifest.sampling.interval_ns).max((LEAST_SHARE * sampled_ns as f64) as i64);
    unsampled_ns.filter(|&ns| ns > least_ns).unwrap_or(0)
}
