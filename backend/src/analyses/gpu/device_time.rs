//! Splits the elapsed time by what the device was doing.

use fathom_schemas::filter::TimeRange;
use fathom_schemas::stored::gpu_kind;
use rustc_hash::FxHashSet;

use crate::analyses::reporting::Scope;

/// What the device is doing. Where several states hold at once, the time counts for the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum DeviceState {
    Kernel,
    Transfer,
    /// A program is being compiled. A driver may do that at a kernel's first launch, so that wait counts too.
    Building,
    /// Work is enqueued, and has not begun.
    Launching,
}

const STATES: usize = 4;

pub struct DeviceTime {
    /// The elapsed time without pauses. It is the sum of the other fields.
    pub elapsed_ns: i64,
    pub kernel_ns: i64,
    pub transfer_ns: i64,
    pub building_ns: i64,
    pub launching_ns: i64,
    /// The device had no work.
    pub host_ns: i64,
}

impl DeviceTime {
    pub fn of(scope: &Scope) -> DeviceTime {
        let range = scope.range();
        let pauses = scope.profile.finished_pauses().filter_map(|pause| pause.within(range));
        let elapsed_ns = range.length_ns() - 1 - pauses.map(|pause| pause.length_ns()).sum::<i64>();
        let [kernel_ns, transfer_ns, building_ns, launching_ns] = time_by_state(state_spans(scope), range);
        let host_ns = (elapsed_ns - kernel_ns - transfer_ns - building_ns - launching_ns).max(0);
        DeviceTime { elapsed_ns, kernel_ns, transfer_ns, building_ns, launching_ns, host_ns }
    }
}

fn state_spans(scope: &Scope) -> Vec<(DeviceState, TimeRange)> {
    let mut launched_kernels = FxHashSet::default();
    let mut spans = Vec::new();
    for op in &scope.profile.gpu_ops {
        let Some(range) = op.range() else { continue };
        let is_kernel = op.kind == gpu_kind::KERNEL;
        let is_first_launch = is_kernel && launched_kernels.insert(&op.name);
        if scope.primary().keeps_origin(op) {
            let queued = TimeRange { start_ns: op.time_ns, end_ns: range.start_ns };
            spans.push((if is_first_launch { DeviceState::Building } else { DeviceState::Launching }, queued));
            spans.push((if is_kernel { DeviceState::Kernel } else { DeviceState::Transfer }, range));
        }
    }
    let annotations = &scope.profile.annotations;
    let builds = annotations.spans.iter().filter(|span| annotations.name(span.name) == gpu_kind::BUILDING);
    spans.extend(builds.map(|span| (DeviceState::Building, span.range)));
    spans
}

/// The time within `range`, in the order of the states.
fn time_by_state(spans: Vec<(DeviceState, TimeRange)>, range: TimeRange) -> [i64; STATES] {
    let mut changes = Vec::new();
    for (state, span) in spans {
        if let Some(span) = span.within(range) {
            changes.push((span.start_ns, state, 1));
            changes.push((span.end_ns, state, -1));
        }
    }
    changes.sort_unstable();
    let mut open_spans = [0; STATES];
    let mut times = [0; STATES];
    let mut last_ns = 0;
    for (time_ns, state, change) in changes {
        if let Some(first_open) = open_spans.iter().position(|&count| count > 0) {
            times[first_open] += time_ns - last_ns;
        }
        open_spans[state as usize] += change;
        last_ns = time_ns;
    }
    times
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_that_a_kernel_hides_costs_nothing() {
        let spans = vec![
            (DeviceState::Launching, TimeRange::between(0, 30)),
            (DeviceState::Transfer, TimeRange::between(10, 50)),
            (DeviceState::Kernel, TimeRange::between(30, 70)),
            (DeviceState::Kernel, TimeRange::between(60, 200)),
        ];
        assert_eq!(time_by_state(spans, TimeRange::between(5, 100)), [70, 20, 0, 5]);
    }
}
