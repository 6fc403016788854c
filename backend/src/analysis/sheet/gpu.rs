//! GPU: kernels and transfers, and whether the host, the transfers or the device set the pace.

use fathom_schemas::analysis_report::{AnalysisReport, Bar, ReportRow, Tone};
use fathom_schemas::events::DEVICE_TIME;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::measured::{lack, level};
use fathom_schemas::row;
use fathom_schemas::stored::{GpuOp, Source, gpu_kind};
use fathom_schemas::units::{Unit, bytes, count, duration, percent, seconds, share};
use fathom_schemas::view::Page;
use rustc_hash::{FxHashMap, FxHashSet};

use super::scope::{Entry, Scope, Site, Votes, finding, part, ranked};
use super::{Measured, Rows, metric};

const SHORT_KERNEL_NS: f64 = 20_000.0;

#[derive(Default)]
struct Sum {
    calls: i64,
    /// Those that have times.
    timed: i64,
    device_ns: i64,
    longest_ns: i64,
    queued_ns: i64,
    size: i64,
    functions: Votes<u32>,
}

fn traced(scope: &Scope) -> Measured<()> {
    scope.needs(scope.manifest.analysis == Analysis::Gpu, Analysis::Gpu)?;
    Some(scope.lack(&[lack::GPU], "")).filter(|why| !why.is_empty()).map_or(Ok(()), Err)
}

/// Work belongs to the moment of its end, as its sample does.
fn kept<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a GpuOp> + Clone {
    scope
        .profile
        .gpu_ops
        .iter()
        .filter(|op| scope.keeps(op.range().map_or(op.time_ns, |range| range.end_ns), op.thread, op.stack))
}

fn by_name(scope: &Scope, are_kernels: bool, cells: impl Fn(&Sum) -> Vec<fathom_schemas::table::Value>) -> Rows {
    traced(scope)?;
    let mut sums = FxHashMap::<&str, Sum>::default();
    for op in kept(scope).filter(|op| (op.kind == gpu_kind::KERNEL) == are_kernels) {
        let (sum, ns) = (sums.entry(&op.name).or_default(), op.duration_ns.unwrap_or(0));
        (sum.calls, sum.timed) = (sum.calls + 1, sum.timed + i64::from(op.range().is_some()));
        (sum.device_ns, sum.longest_ns) = (sum.device_ns.saturating_add(ns), sum.longest_ns.max(ns));
        sum.queued_ns = sum.queued_ns.saturating_add(op.start_ns.map_or(0, |start_ns| start_ns - op.time_ns));
        sum.size = sum.size.saturating_add(op.size.unwrap_or(0));
        sum.functions.add(scope.caller(op.stack).function, ns / 1000 + 1);
    }
    let row = |(name, sum): (&str, Sum)| {
        let function = sum.functions.most();
        let first = row![name, function.map(|function| &scope.label(function).name), sum.calls, sum.device_ns];
        ReportRow {
            cells: [first, cells(&sum)].concat(),
            link: Some(scope.link(Page::FlameGraph, Some(DEVICE_TIME), function)),
        }
    };
    Ok(ranked(sums, |sum| sum.device_ns).into_iter().map(row).collect())
}

pub fn kernels(scope: &Scope) -> Rows {
    by_name(scope, true, |sum| {
        let mean = |ns: i64| ns.checked_div(sum.timed);
        row![mean(sum.device_ns), (sum.timed > 0).then_some(sum.longest_ns), mean(sum.queued_ns), sum.size / sum.calls]
    })
}

pub fn transfers(scope: &Scope) -> Rows {
    by_name(scope, false, |sum| {
        let size = Some(sum.size).filter(|&size| size > 0);
        row![size, size.filter(|_| sum.device_ns > 0).map(|size| share(size, sum.device_ns) * 1e9)]
    })
}

/// On a device that is the CPU, each kernel is a library of its name, and is sampled like any other code.
pub fn kernel_lines(scope: &Scope) -> Rows {
    traced(scope)?;
    let (code, kernels) = (&scope.profile.code, scope.profile.gpu_ops.iter().filter(|op| op.kind == gpu_kind::KERNEL));
    let kernels: FxHashSet<&str> = kernels.map(|op| op.name.as_str()).collect();
    let (mut lines, mut is_sampled) = (Votes::<(&str, Site)>::default(), false);
    for &(stack, weight) in scope.first().by_stack() {
        let module = &code.modules[code.locations[code.stacks[stack as usize].location as usize].module as usize];
        let Some(kernel) = module.name.strip_suffix(".so").filter(|name| kernels.contains(name)) else { continue };
        let mut sites = scope.reader.all_frames(stack).map(|frame| scope.site(frame));
        let site = sites.find(|site| site.line.is_some() && site.file.is_some_and(|file| file.ends_with(".cl")));
        site.into_iter().for_each(|site| lines.add((kernel, site), weight));
        is_sampled = true;
    }
    if lines.0.is_empty() && !kernels.is_empty() {
        let was_asked = scope.manifest.injected.iter().any(|addition| addition.starts_with("FATHOM_KERNEL_SOURCE"));
        return Err(match (was_asked, is_sampled) {
            (false, _) => "Source mode was off. Record with --kernel-source.",
            (true, true) => "The kernels were not built from source in this run, so they have no line tables.",
            (true, false) => {
                "No sample fell in a kernel. Lines are known only where kernels run on the CPU, as with PoCL."
            }
        }
        .to_owned());
    }
    let sources: Vec<Source> = scope.profile.snapshot.published_rows().unwrap_or_default();
    let row = |((kernel, site), ns): ((&str, Site), i64)| {
        let source = sources.iter().find(|source| Some(&*source.file) == site.file);
        let text =
            source.zip(site.line).and_then(|(source, line)| source.text.lines().nth((line as usize).checked_sub(1)?));
        let link = Some(scope.link(Page::Source, None, Some(site.function)));
        ReportRow { cells: row![kernel, site.file, site.line, ns, text.map(str::trim)], link }
    };
    Ok(ranked(lines.0, |&ns| ns).into_iter().map(row).collect())
}

/// What each moment counts as. The first that holds wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Kernel,
    Transfer,
    /// A driver may compile a kernel at its first launch, so the wait for that counts too.
    Building,
    /// Work is enqueued, and has not begun.
    Launching,
}

/// The time of each kind of moment within `range`.
fn split(spans: impl Iterator<Item = (Moment, TimeRange)>, range: TimeRange) -> [i64; 4] {
    let spans = spans.filter_map(|(moment, span)| Some((moment, span.within(range)?)));
    let mut changes: Vec<_> =
        spans.flat_map(|(moment, span)| [(span.start_ns, moment, 1), (span.end_ns, moment, -1)]).collect();
    changes.sort_unstable();
    let (mut open, mut times, mut last_ns) = ([0; 4], [0; 4], 0);
    for (time_ns, moment, change) in changes {
        open.iter().position(|&count| count > 0).into_iter().for_each(|first| times[first] += time_ns - last_ns);
        (open[moment as usize], last_ns) = (open[moment as usize] + change, time_ns);
    }
    times
}

fn moments(scope: &Scope) -> [i64; 4] {
    let (announced, mut launched, mut spans) = (&scope.profile.announced, FxHashSet::default(), Vec::new());
    for (op, range) in scope.profile.gpu_ops.iter().filter_map(|op| Some((op, op.range()?))) {
        let is_kernel = op.kind == gpu_kind::KERNEL;
        let before = if is_kernel && launched.insert(&op.name) { Moment::Building } else { Moment::Launching };
        if scope.first().has_row(op.time_ns, op.thread, op.stack) {
            let queued = TimeRange { start_ns: op.time_ns, end_ns: range.start_ns };
            spans.extend([(if is_kernel { Moment::Kernel } else { Moment::Transfer }, range), (before, queued)]);
        }
    }
    let builds = announced.items.iter().filter(|item| announced.texts[item.name as usize] == gpu_kind::BUILDING);
    split(spans.into_iter().chain(builds.map(|item| (Moment::Building, item.range))), scope.range())
}

pub fn fill(scope: &Scope, sheet: &mut AnalysisReport) {
    let [kernel_ns, transfer_ns, building_ns, launching_ns] = moments(scope);
    let pauses = scope.profile.tasks.marks.iter().filter(|mark| mark.kind == fathom_schemas::stored::mark_kind::PAUSED);
    let pauses = pauses
        .filter_map(|mark| TimeRange::between(mark.start_ns, mark.start_ns + mark.duration_ns).within(scope.range()));
    let elapsed_ns = scope.range().length_ns() - 1 - pauses.map(|pause| pause.length_ns()).sum::<i64>();
    let host_ns = (elapsed_ns - kernel_ns - transfer_ns - building_ns - launching_ns).max(0);
    let parts = [
        ("kernel_ns", "Running Kernels", Tone::Green, kernel_ns),
        ("transfer_ns", "Transferring", Tone::Orange, transfer_ns),
        ("launching_ns", "Idle with Work Queued", Tone::Purple, launching_ns),
        ("building_ns", "Building Programs", Tone::Blue, building_ns),
        ("host_ns", "Idle with No Work", Tone::Grey, host_ns),
    ];
    let (kernels, transfers) =
        (Entry::all(&sheet.sections, Listing::Kernels), Entry::all(&sheet.sections, Listing::Transfers));
    let (calls, moved) = (
        kernels.clone().map(|row| row.number("calls")).sum::<f64>() + 0.0,
        transfers.clone().map(|row| row.number("bytes")).sum::<f64>() + 0.0,
    );
    let known = |value: f64| traced(scope).map(|()| value);
    let mut metrics = vec![metric(0, "elapsed_ns", "Elapsed Time", Unit::Time, Ok(elapsed_ns as f64))];
    metrics.extend(parts.iter().map(|&(name, label, _, ns)| metric(1, name, label, Unit::Time, known(ns as f64))));
    metrics.push(metric(0, "kernel_calls", "Kernel Launches", Unit::Count, known(calls)));
    metrics.push(metric(0, "transferred_bytes", "Transferred", Unit::Bytes, known(moved)));
    let engines = scope.profile.levels.iter().filter(|series| series.name.starts_with(level::GPU_PREFIX));
    let mean = |series: &crate::profile::Series| {
        f64::from(series.buckets(scope.range(), 2000, i64::MAX).sum::<f32>()) / 2000.0
    };
    let busiest = engines.map(mean).reduce(f64::max);
    let no_engine =
        "No DRM driver reported work for the target. NVIDIA's own driver and devices that are the CPU report none.";
    metrics.push(metric(0, "engine_busy", "Busiest GPU Engine", Unit::Share, busiest.ok_or(no_engine.to_owned())));

    // Building happens once, so it says nothing about which side is the slower.
    let of_work = |ns: i64| percent(share(ns, elapsed_ns - building_ns));
    let (idle_ns, top) = (host_ns + launching_ns, kernels.clone().next());
    let hosts_view = Some(scope.link(Page::FlameGraph, None, None));
    let mut findings = vec![match (traced(scope), top, transfers.clone().next()) {
        (Err(why), ..) => finding("gpu_not_traced", why, "", None),
        (_, None, None) if !scope.is_whole() && !scope.profile.gpu_ops.is_empty() => {
            finding("no_gpu_work", "The filter keeps no GPU work.".to_owned(), "", None)
        }
        (_, None, None) if busiest.is_some() => {
            finding("no_gpu_work", "The program kept a GPU busy, but not through OpenCL.".to_owned(), "", None)
        }
        (_, None, None) => finding(
            "no_gpu_work",
            "The program never gave a GPU any work. All its time is the host's.".to_owned(),
            "See the host's time",
            hosts_view,
        ),
        (_, Some(row), _) if kernel_ns >= transfer_ns.max(idle_ns) => {
            let text = format!(
                "Device-bound: kernels ran for {} of the time, most of all {}. Make that faster first.",
                of_work(kernel_ns),
                row.text("name").unwrap_or_default()
            );
            row.finding("device_bound", text, "See who enqueues it")
        }
        (_, _, Some(row)) if transfer_ns >= idle_ns => {
            let text = format!(
                "Transfer-bound: moving {} took {} of the time. Keep data on the device, or overlap transfers with kernels.",
                bytes(moved as u64),
                of_work(transfer_ns)
            );
            row.finding("transfer_bound", text, "See who transfers")
        }
        _ => {
            let text = format!(
                "Host-bound: the device was idle for {} of the time. A faster kernel would change little.",
                of_work(idle_ns)
            );
            finding("host_bound", text, "See the host's time", hosts_view)
        }
    }];
    if share(building_ns, elapsed_ns) >= 0.1 {
        let text = format!(
            "Building programs took {}, which the verdict leaves out. A cache of binaries saves that.",
            seconds(building_ns)
        );
        findings.push(finding("gpu_building", text, "", None));
    }
    if let Some(row) =
        kernels.clone().find(|row| row.number("calls") >= 1000.0 && row.number("mean_ns") < SHORT_KERNEL_NS)
    {
        let text = format!(
            "{} was launched {} times, for {} each. Give each launch more work.",
            row.text("name").unwrap_or_default(),
            count(row.number("calls") as i64),
            duration(row.number("mean_ns") as i64)
        );
        findings.push(row.finding("short_kernels", text, "See who enqueues it"));
    }
    let parts = parts
        .iter()
        .filter(|_| traced(scope).is_ok())
        .map(|&(_, label, tone, ns)| part(label, tone, ns as f64))
        .collect();
    sheet.bars.push(Bar { title: "Time of the Device".to_owned(), unit: Unit::Time, parts });
    (sheet.metrics, sheet.findings) = (metrics, findings);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_that_a_kernel_hides_costs_nothing() {
        let spans = [
            (Moment::Launching, 0, 30),
            (Moment::Transfer, 10, 50),
            (Moment::Kernel, 30, 70),
            (Moment::Kernel, 60, 200),
        ];
        let spans = spans.into_iter().map(|(moment, start_ns, end_ns)| (moment, TimeRange { start_ns, end_ns }));
        assert_eq!(split(spans, TimeRange::between(5, 100)), [70, 20, 0, 5]);
    }
}
