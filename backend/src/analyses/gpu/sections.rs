//! The three tables of GPU: kernels, transfers, and the source lines of kernels.

use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::events::{CPU_TIME, DEVICE_TIME};
use fathom_schemas::filter::{FunctionName, MAX_TRANSFORMS, Shape, Transform, TransformKind};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::measured::lack;
use fathom_schemas::row;
use fathom_schemas::stored::{GpuOp, Source, gpu_kind};
use fathom_schemas::table::Value;
use fathom_schemas::units::share;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analyses::reporting::{Measured, Scope, SourceLine, WeightByKey, main_line, ranked};
use crate::model::{Origin, StackId};

/// The module of the frames that name operations.
const OPERATIONS_MODULE: &str = "[gpu]";

pub fn check_traced(scope: &Scope) -> Measured<()> {
    if scope.manifest.analysis != Analysis::Gpu {
        return Err(Scope::not_recorded(Analysis::Gpu));
    }
    scope.fail_on_diagnostic(lack::GPU)
}

#[derive(Default)]
struct OpTotals<'a> {
    calls: i64,
    /// The calls for which the device reported times.
    timed_calls: i64,
    device_ns: i64,
    longest_ns: i64,
    queued_ns: i64,
    /// Work items for kernels, and bytes for transfers.
    size: i64,
    callers: WeightByKey<SourceLine<'a>>,
}

impl<'a> OpTotals<'a> {
    fn add(&mut self, op: &GpuOp, caller: SourceLine<'a>) {
        let duration_ns = op.duration_ns.unwrap_or(0);
        self.calls += 1;
        self.timed_calls += i64::from(op.range().is_some());
        self.device_ns = self.device_ns.saturating_add(duration_ns);
        self.longest_ns = self.longest_ns.max(duration_ns);
        self.queued_ns = self.queued_ns.saturating_add(op.start_ns.map_or(0, |start_ns| start_ns - op.time_ns));
        self.size = self.size.saturating_add(op.size.unwrap_or(0));
        // A call without a device time still counts for its caller.
        let weight_us = duration_ns / 1000 + 1;
        self.callers.add(caller, weight_us);
    }
}

/// Keeps the operation `name`, and not the others of `names`. A search for `scale` also finds `scale_rows`, so that is
/// dropped.
fn keep_only(shape: &mut Shape, name: &str, names: &FxHashSet<&str>) {
    name.clone_into(&mut shape.search);
    let searched = name.to_lowercase();
    let mut also_found: Vec<&str> = names.iter().copied().collect();
    also_found.retain(|&other| other != name && other.to_lowercase().contains(searched.as_str()));
    also_found.sort_unstable();
    also_found.truncate(MAX_TRANSFORMS.saturating_sub(shape.transforms.len()));
    for other in also_found {
        let function = FunctionName { module: OPERATIONS_MODULE.to_owned(), name: other.to_owned() };
        shape.transforms.push(Transform { kind: TransformKind::Drop, function });
    }
}

/// A row for each name among the kept operations that pass. `more_cells` makes the cells after the four common ones.
fn rows_by_name(
    scope: &Scope,
    is_wanted: impl Fn(&GpuOp) -> bool,
    more_cells: impl Fn(&OpTotals) -> Vec<Value>,
) -> Measured<Vec<ReportRow>> {
    check_traced(scope)?;
    let mut by_name = FxHashMap::<&str, OpTotals>::default();
    for op in &scope.profile.gpu_ops {
        // An operation belongs to the moment of its end, as its sample does.
        let time_ns = op.range().map_or(op.time_ns, |range| range.end_ns);
        if is_wanted(op) && scope.keeps(Origin { time_ns, ..op.into() }) {
            by_name.entry(&op.name).or_default().add(op, scope.caller(StackId(op.stack)));
        }
    }
    let mut names_by_line = FxHashMap::<SourceLine, FxHashSet<&str>>::default();
    for op in &scope.profile.gpu_ops {
        names_by_line.entry(scope.caller(StackId(op.stack))).or_default().insert(&op.name);
    }
    let link = |name: &str, line: SourceLine| {
        let mut view = scope.view_of_call(line, Some(DEVICE_TIME));
        // Where a helper enqueues several operations, the filter leaves only this one's time on its line.
        if let Some(names) = names_by_line.get(&line).filter(|names| names.len() > 1) {
            keep_only(&mut view.filter.shape, name, names);
        }
        view.query().to_string()
    };
    let row = |(name, totals): (&str, OpTotals)| {
        let caller = main_line(&totals.callers);
        let mut cells =
            row![name, caller.map(|caller| &scope.profile.label(caller.function).name), totals.calls, totals.device_ns];
        cells.extend(more_cells(&totals));
        ReportRow { cells, link: caller.map(|line| link(name, line)) }
    };
    Ok(ranked(by_name, |totals| totals.device_ns).into_iter().map(row).collect())
}

pub fn kernels_section(scope: &Scope) -> Section {
    let cells = |totals: &OpTotals| {
        let mean = |ns: i64| ns.checked_div(totals.timed_calls);
        let longest_ns = (totals.timed_calls > 0).then_some(totals.longest_ns);
        row![mean(totals.device_ns), longest_ns, mean(totals.queued_ns), totals.size / totals.calls]
    };
    scope.section(Listing::Kernels, rows_by_name(scope, |op| op.kind == gpu_kind::KERNEL, cells))
}

pub fn transfers_section(scope: &Scope) -> Section {
    let cells = |totals: &OpTotals| {
        let bytes = Some(totals.size).filter(|&bytes| bytes > 0);
        let bytes_a_second = bytes.filter(|_| totals.device_ns > 0).map(|bytes| share(bytes, totals.device_ns) * 1e9);
        row![bytes, bytes_a_second]
    };
    scope.section(Listing::Transfers, rows_by_name(scope, |op| op.kind != gpu_kind::KERNEL, cells))
}

/// The sampled time of each source line of a kernel. On a device that is the CPU, each kernel is a library of its name,
/// and is sampled like any other code.
fn kernel_line_rows(scope: &Scope) -> Measured<Vec<ReportRow>> {
    check_traced(scope)?;
    let profile = scope.profile;
    let kernel_ops = profile.gpu_ops.iter().filter(|op| op.kind == gpu_kind::KERNEL);
    let kernels: FxHashSet<&str> = kernel_ops.map(|op| op.name.as_str()).collect();
    let is_kernel_source =
        |line: &SourceLine| line.line.is_some() && line.file.is_some_and(|file| file.ends_with(".cl"));
    let mut lines = WeightByKey::<(&str, SourceLine)>::default();
    let mut has_kernel_samples = false;
    for &(stack, weight) in scope.primary().by_stack() {
        let library = profile.module_of(stack).name.strip_suffix(".so");
        let Some(kernel) = library.filter(|name| kernels.contains(name)) else { continue };
        has_kernel_samples = true;
        if let Some(line) = profile.frames_of(stack).map(|frame| scope.line_of(frame)).find(is_kernel_source) {
            lines.add((kernel, line), weight);
        }
    }
    if lines.is_empty() && !kernels.is_empty() {
        let reason = if !scope.manifest.injected.iter().any(|variable| variable.starts_with("FATHOM_KERNEL_SOURCE")) {
            "Source mode was off. Record with --kernel-source."
        } else if has_kernel_samples {
            "The kernels were not built from source in this run, so they have no line tables."
        } else {
            "No sample fell in a kernel. Lines are known only where kernels run on the CPU, as with PoCL."
        };
        return Err(reason.to_owned());
    }
    let sources: Vec<Source> = profile.snapshot.published_rows().unwrap_or_default();
    let text_of = |line: SourceLine| {
        let source = sources.iter().find(|source| Some(&*source.file) == line.file)?;
        source.text.lines().nth((line.line? as usize).checked_sub(1)?).map(str::trim)
    };
    let rows = lines.into_ranked().into_iter().map(|((kernel, line), ns)| ReportRow {
        cells: row![kernel, line.file, line.line, ns, text_of(line)],
        link: Some(scope.link_to_line(line, Some(CPU_TIME))),
    });
    Ok(rows.collect())
}

pub fn kernel_lines_section(scope: &Scope) -> Section {
    scope.section(Listing::KernelLines, kernel_line_rows(scope))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_kept_without_those_whose_names_contain_its_own() {
        let names: FxHashSet<&str> = ["scale", "scale_rows", "reScale", "halve"].into_iter().collect();
        let mut shape = Shape::default();
        keep_only(&mut shape, "scale", &names);
        let dropped: Vec<&str> = shape.transforms.iter().map(|transform| transform.function.name.as_str()).collect();
        assert_eq!(shape.search, "scale");
        assert_eq!(dropped, ["reScale", "scale_rows"]);
    }
}
