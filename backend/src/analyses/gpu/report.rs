//! The report of GPU: its metrics, the bar of the device's time, and its findings.

use fathom_schemas::analysis_report::{AnalysisReport, Bar, Section, Tone};
use fathom_schemas::api::Finding;
use fathom_schemas::measured::level;
use fathom_schemas::units::{Unit, bytes, count, duration, percent, seconds, share};
use fathom_schemas::view::Page;

use super::device_time::DeviceTime;
use super::sections::{check_traced, kernel_lines_section, kernels_section, transfers_section};
use crate::analyses::reporting::{Measured, Scope, bar_part, finding, linked_finding, metric, rows_of, sum_of};
use crate::model::Counter;

const SHORT_KERNEL_NS: f64 = 20_000.0;
const MANY_LAUNCHES: f64 = 1000.0;
const NOTABLE_BUILDING_SHARE: f64 = 0.1;
/// A GPU engine's utilization counter is averaged over this many buckets.
const ENGINE_BUCKETS: usize = 2000;

/// The share of the time in which the busiest GPU engine worked for the target.
fn busiest_engine(scope: &Scope) -> Measured<f64> {
    let mean = |engine: &Counter| {
        f64::from(engine.buckets(scope.range(), ENGINE_BUCKETS, i64::MAX).sum::<f32>()) / ENGINE_BUCKETS as f64
    };
    let engines = scope.profile.counters.iter().filter(|counter| counter.name.starts_with(level::GPU_PREFIX));
    engines.map(mean).reduce(f64::max).ok_or_else(|| {
        "No DRM driver reported work for the target. NVIDIA's own driver and devices that are the CPU report none."
            .to_owned()
    })
}

fn host_finding(scope: &Scope, code: &str, text: impl Into<String>) -> Finding {
    linked_finding(code, text, "See the host's time", scope.link(Page::FlameGraph, None, None))
}

fn no_gpu_work(scope: &Scope) -> Finding {
    if !scope.is_unfiltered() && !scope.profile.gpu_ops.is_empty() {
        finding("no_gpu_work", "The filter keeps no GPU work.")
    } else if busiest_engine(scope).is_ok() {
        finding("no_gpu_work", "The program kept a GPU busy, but not through OpenCL.")
    } else {
        host_finding(scope, "no_gpu_work", "The program never gave a GPU any work. All its time is the host's.")
    }
}

/// Whether the device, the transfers or the host set the pace.
fn verdict(scope: &Scope, time: &DeviceTime, kernels: &Section, transfers: &Section) -> Finding {
    if let Err(reason) = check_traced(scope) {
        return finding("gpu_not_traced", reason);
    }
    // Building happens once, so it says nothing about which side is the slower.
    let share_of_work = |ns: i64| percent(share(ns, time.elapsed_ns - time.building_ns));
    let idle_ns = time.host_ns + time.launching_ns;
    match (rows_of(kernels).next(), rows_of(transfers).next()) {
        (None, None) => no_gpu_work(scope),
        (Some(kernel), _) if time.kernel_ns >= time.transfer_ns.max(idle_ns) => {
            let text = format!(
                "Device-bound: kernels ran for {} of the time, most of all {}. Make that faster first.",
                share_of_work(time.kernel_ns),
                kernel.text("name").unwrap_or_default()
            );
            kernel.finding("device_bound", text, "See who enqueues it")
        }
        (_, Some(transfer)) if time.transfer_ns >= idle_ns => {
            let text = format!(
                "Transfer-bound: moving {} took {} of the time. Keep data on the device, or overlap transfers with kernels.",
                bytes(sum_of(transfers, "bytes") as u64),
                share_of_work(time.transfer_ns)
            );
            transfer.finding("transfer_bound", text, "See who transfers")
        }
        _ => {
            let idle = share_of_work(idle_ns);
            let text =
                format!("Host-bound: the device was idle for {idle} of the time. A faster kernel would change little.");
            host_finding(scope, "host_bound", text)
        }
    }
}

fn findings(scope: &Scope, time: &DeviceTime, kernels: &Section, transfers: &Section) -> Vec<Finding> {
    let mut findings = vec![verdict(scope, time, kernels, transfers)];
    if share(time.building_ns, time.elapsed_ns) >= NOTABLE_BUILDING_SHARE {
        let building = seconds(time.building_ns);
        let text =
            format!("Building programs took {building}, which the verdict leaves out. A cache of binaries saves that.");
        findings.push(finding("gpu_building", text));
    }
    if let Some(row) =
        rows_of(kernels).find(|row| row.number("calls") >= MANY_LAUNCHES && row.number("mean_ns") < SHORT_KERNEL_NS)
    {
        let text = format!(
            "{} was launched {} times, for {} each. Give each launch more work.",
            row.text("name").unwrap_or_default(),
            count(row.number("calls") as i64),
            duration(row.number("mean_ns") as i64)
        );
        findings.push(row.finding("short_kernels", text, "See who enqueues it"));
    }
    findings
}

pub fn report(scope: &Scope) -> AnalysisReport {
    let kernels = kernels_section(scope);
    let transfers = transfers_section(scope);
    let time = DeviceTime::of(scope);
    let traced = check_traced(scope);
    let if_traced = |value: f64| traced.clone().map(|()| value);

    let mut metrics = vec![metric(0, "elapsed_ns", "Elapsed Time", Unit::Time, Ok(time.elapsed_ns as f64))];
    let mut parts = Vec::new();
    for (name, label, tone, ns) in [
        ("kernel_ns", "Running Kernels", Tone::Green, time.kernel_ns),
        ("transfer_ns", "Transferring", Tone::Orange, time.transfer_ns),
        ("launching_ns", "Idle with Work Queued", Tone::Purple, time.launching_ns),
        ("building_ns", "Building Programs", Tone::Blue, time.building_ns),
        ("host_ns", "Idle with No Work", Tone::Grey, time.host_ns),
    ] {
        metrics.push(metric(1, name, label, Unit::Time, if_traced(ns as f64)));
        if traced.is_ok() {
            parts.push(bar_part(label, tone, ns as f64));
        }
    }
    metrics.push(metric(0, "kernel_calls", "Kernel Launches", Unit::Count, if_traced(sum_of(&kernels, "calls"))));
    metrics.push(metric(0, "transferred_bytes", "Transferred", Unit::Bytes, if_traced(sum_of(&transfers, "bytes"))));
    metrics.push(metric(0, "engine_busy", "Busiest GPU Engine", Unit::Share, busiest_engine(scope)));
    AnalysisReport {
        metrics,
        bars: vec![Bar { title: "Time of the Device".to_owned(), unit: Unit::Time, parts }],
        findings: findings(scope, &time, &kernels, &transfers),
        sections: vec![kernels, transfers, kernel_lines_section(scope)],
        ..AnalysisReport::default()
    }
}
