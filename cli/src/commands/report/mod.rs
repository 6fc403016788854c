//! `fathom report`: the browser's views as tables.

mod weights;
mod what_if;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use fathom_backend::analyses::{self, hotspots::Side};
use fathom_backend::model::{Detail, Selection};
use fathom_schemas::filter::FunctionName;
use fathom_schemas::listings;
use fathom_schemas::manifest::Severity;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::printable;
use fathom_schemas::view::Grouping;
use fathom_store::{Results, Run};

use super::{analysis_report, find_run, summary, threading};
use crate::args::{exit_with_usage_error, one_of};
use crate::output::{Format, OutputFlags, print_warning};
use crate::selection::{FilterFlags, check_function, note_what_is_filtered};
use weights::{Order, WeightTable};

const TEXT_ROWS: usize = 40;
/// The least share that a tree's branch needs to be printed as text.
const TEXT_TREE_SHARE: f64 = 0.01;
const MAX_LOG_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum View {
    /// Times, top hotspots, findings, and how far to trust them
    #[default]
    Summary,
    /// Functions, or other groups, by their own or their total time
    #[value(alias = "bottom-up")]
    Hotspots,
    /// The call tree from its roots
    TopDown,
    /// Who calls a function
    Callers,
    /// What a function calls
    Callees,
    /// Source lines by their own time, or the lines of one function
    Lines,
    /// Each thread's CPU time, or in a threading run where its wall time went
    Threads,
    /// What threads waited on, by the time that it left cores idle, in a threading run
    Locks,
    /// The elapsed time of a threading run with a function faster or a lock removed, or else what would gain most
    WhatIf,
    /// Each program's processes, with their CPU and wall time
    Commands,
    /// The longest chain of commands, as of a build
    Chain,
    /// The figures of any analysis but Hotspots and Threading
    Metrics,
    /// uarch: top-down metrics and miss rates by function
    Pipeline,
    /// The totals of counted events
    Counts,
    /// hpc: OpenMP regions by their potential gain
    Regions,
    /// Scalar and packed time by function
    Vectorization,
    /// The same by hot loop
    Loops,
    /// memory-access: page faults and loads by the data that they touched
    DataObjects,
    /// memory-access: the same by function and line
    AccessSites,
    /// memory-access: loads by where their data was found
    CacheLevels,
    /// memory-access: cache lines that cores took from each other
    ContendedLines,
    /// memory-consumption: allocated, peak, live and never-freed bytes by line
    Heap,
    /// gpu: kernels by their time on the device
    Kernels,
    /// gpu: copies, fills and mappings
    Transfers,
    /// gpu: time by the source line of a kernel
    KernelLines,
    /// io: calls, bytes and time by the line that made them
    IoLines,
    /// io: the same by file or socket
    IoFiles,
    /// io: the same by system call
    IoKinds,
    /// io: a histogram of the time that calls took
    IoLatency,
    /// The recorder's log
    Log,
}

impl View {
    /// The table of an analysis report that has this view's name, if there is one.
    fn listing(self) -> Option<listings::Listing> {
        self.to_possible_value()?.get_name().replace('-', "_").parse().ok()
    }
}

#[derive(Debug, Args)]
pub struct Report {
    /// An id such as r000hs, a name, a path, or `last`
    run: String,
    #[arg(value_enum, default_value_t)]
    view: View,
    /// The function for `callers`, `callees` and `lines` [default for the first two: the hottest]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// What `hotspots` has a row for
    #[arg(long, default_value = "function", value_name = "GROUP", value_parser = one_of(Grouping::ALL, Grouping::name))]
    group_by: Grouping,
    /// The time by which `hotspots` is sorted: in the function itself, or with all that it calls
    #[arg(long, value_enum, default_value_t)]
    sort: Order,
    /// The most rows to print; 0 for all [default: the heaviest as text, all as CSV or JSON]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    #[command(flatten)]
    changes: what_if::ChangeFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

/// Prints every package by its total weight, with whose it is.
pub(super) fn print_packages(selection: &Selection, output: OutputFlags) -> Result<()> {
    WeightTable::hotspots(selection, Grouping::Package, Order::Total).print(selection, output, usize::MAX)
}

impl Report {
    pub fn run(self, results: &Results) -> Result<()> {
        self.check_flags();
        let run = find_run(results, &self.run)?;
        if self.view == View::Log {
            return self.print_log(&run);
        }
        let (selection, whole) = match self.group_by {
            Grouping::Cpu | Grouping::Task | Grouping::Frame => self.filter.open_with(&run, Detail::Samples)?,
            _ => self.filter.open(&run)?,
        };
        let function = self.function.clone().map(|name| FunctionName { module: String::new(), name });
        if let Some(function) = &function {
            check_function(&selection.profile, function)?;
        }
        if let Some(listing) = self.view.listing() {
            return analysis_report::print_listing(&selection, listing, self.output, self.row_limit());
        }
        if self.view == View::WhatIf {
            return what_if::print(&whole, &self.changes.changes(), self.output, self.row_limit());
        }
        let manifest = whole.profile.manifest();
        ensure!(
            manifest.analysis.has_samples() || matches!(self.view, View::Summary | View::Metrics),
            "a snapshot only counts, so it has no samples. `fathom report {}` says which analysis to run",
            run.id()
        );
        match self.view {
            View::Metrics => analysis_report::print_metrics(&selection, self.output),
            View::Locks => threading::print_locks(&selection, self.output, self.row_limit()),
            View::Threads if manifest.sampling.waits.is_some() => {
                threading::print_threads(&selection, self.output, self.row_limit())
            }
            _ => self.print_samples(&selection, &whole, function),
        }
    }

    fn print_log(&self, run: &Run) -> Result<()> {
        let log = run.log_text(MAX_LOG_BYTES)?;
        let table = Table::new(&["line"], log.lines().map(|line| row![line]));
        let text = || log.lines().map(|line| format!("{}\n", printable(line))).collect();
        Ok(self.output.print(&table, text)?)
    }

    /// Prints one of the views that every run with samples has.
    fn print_samples(&self, selection: &Selection, whole: &Selection, function: Option<FunctionName>) -> Result<()> {
        note_what_is_filtered(selection, whole);
        let table = match self.view {
            View::Threads => WeightTable::threads(selection),
            View::Hotspots => WeightTable::hotspots(selection, self.group_by, self.sort),
            View::TopDown => WeightTable::top_down(selection, self.min_branch_share(), self.row_limit()),
            View::Callers => WeightTable::neighbours(selection, function, Side::Callers),
            View::Callees => WeightTable::neighbours(selection, function, Side::Callees),
            View::Lines => match function {
                Some(function) => WeightTable::lines_of(selection, &function)?,
                None => WeightTable::lines(selection),
            },
            _ => return self.print_summary(selection, whole),
        };
        // The diagnostics say why a run has no samples.
        if table.is_empty() && whole.total() == 0 {
            for diagnostic in analyses::data_quality(whole).diagnostics {
                if diagnostic.severity > Severity::Info {
                    print_warning(&format!("{} {}", diagnostic.message, diagnostic.fix));
                }
            }
        }
        table.print(selection, self.output, self.row_limit())
    }

    fn print_summary(&self, selection: &Selection, whole: &Selection) -> Result<()> {
        let summary = analyses::summary(selection, whole);
        let report = analysis_report::abridged(selection)?;
        let manifest = whole.profile.manifest();
        let table = summary::table(&summary, &report, manifest);
        Ok(self.output.print(&table, || summary::text(&summary, &report, manifest))?)
    }

    /// Exits with a usage error if there is a flag that the view would ignore.
    fn check_flags(&self) {
        if self.function.is_some() && !matches!(self.view, View::Callers | View::Callees | View::Lines) {
            exit_with_usage_error(
                "--function is for `callers`, `callees` and `lines`. To filter this view, use --search or --transform",
            );
        }
        if self.group_by != Grouping::Function && self.view != View::Hotspots {
            exit_with_usage_error("--group-by is for `hotspots`");
        }
        let has_totals = self.view == View::Hotspots && matches!(self.group_by, Grouping::Function | Grouping::Package);
        if self.sort == Order::Total && !has_totals {
            exit_with_usage_error("--sort total is for `hotspots`, by function or by package");
        }
        if self.view != View::WhatIf && !self.changes.changes().is_empty() {
            exit_with_usage_error("--faster and --without-lock are for `what-if`");
        }
        if self.view == View::WhatIf && self.filter != FilterFlags::default() {
            exit_with_usage_error("`what-if` replays the whole run, so it takes no filter");
        }
    }

    fn row_limit(&self) -> usize {
        match self.limit {
            Some(0) => usize::MAX,
            Some(limit) => limit,
            None if self.output.format == Format::Text && self.view != View::TopDown => TEXT_ROWS,
            None => usize::MAX,
        }
    }

    fn min_branch_share(&self) -> f64 {
        if self.output.format == Format::Text && self.limit.is_none() { TEXT_TREE_SHARE } else { 0.0 }
    }
}
