//! `fathom report`: the browser's views as tables.

mod weights;

use anyhow::Result;
use clap::{Args, ValueEnum};
use fathom_backend::analysis::{self, Side, Trust};
use fathom_backend::profile::Detail;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::listings;
use fathom_schemas::manifest::Severity;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::printable;
use fathom_schemas::view::Grouping;
use fathom_store::Results;

use super::{find_run, sheet, summary, threading};
use crate::args::{one_of, refuse_flags};
use crate::output::{Format, Printing, complain};
use crate::selection::{FilterFlags, check_function, warn_if_all_is_filtered};
use weights::{lines, neighbours, threads};

const TEXT_ROWS: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum View {
    /// Times, top hotspots, findings, and how far to trust them
    #[default]
    Summary,
    /// Functions, or other groups, by their own time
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
    /// The recorder's log
    Log,
}

impl View {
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
    /// The most rows to print; 0 for all [default: the heaviest as text, all as CSV or JSON]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Report {
    pub fn run(self, results: &Results) -> Result<()> {
        self.check_flags();
        let run = find_run(results, &self.run)?;
        if self.view == View::Log {
            let log = run.log_tail(16 << 20)?;
            let table = Table::new(&["line"], log.lines().map(|line| row![line]));
            return Ok(self
                .printing
                .print(&table, || log.lines().map(|line| format!("{}\n", printable(line))).collect())?);
        }
        let (selection, whole) = match self.group_by {
            Grouping::Cpu | Grouping::Task | Grouping::Frame => self.filter.open_with(&run, Detail::Samples)?,
            _ => self.filter.open(&run)?,
        };
        let function = self.function.clone().map(|name| FunctionName { module: String::new(), name });
        function.as_ref().map(|function| check_function(&selection.profile, function)).transpose()?;
        if let Some(listing) = self.view.listing() {
            return sheet::print_listing(&selection, listing, self.printing, self.most_rows());
        }
        anyhow::ensure!(
            whole.profile.manifest().analysis.has_samples() || matches!(self.view, View::Summary | View::Metrics),
            "a snapshot only counts, so it has no samples. `fathom report {}` says which analysis to run",
            run.id()
        );
        let has_waits = whole.profile.manifest().sampling.waits.is_some();
        let is_of_waits = self.view == View::Locks || (self.view == View::Threads && has_waits);
        if !is_of_waits && self.view != View::Metrics {
            warn_if_all_is_filtered(&selection, &whole);
        }
        let listing = match self.view {
            View::Metrics => return sheet::print_metrics(&selection, self.printing),
            View::Threads if has_waits => return threading::print_threads(&selection, self.printing, self.most_rows()),
            View::Threads => threads(&selection),
            View::Locks => return threading::print_locks(&selection, self.printing, self.most_rows()),
            View::Hotspots => self.hotspots(&selection),
            View::TopDown => self.top_down(&selection),
            View::Callers => neighbours(&selection, function, Side::Callers),
            View::Callees => neighbours(&selection, function, Side::Callees),
            View::Lines => lines(&selection, function)?,
            _ => {
                let (summary, sheet, manifest) =
                    (analysis::summary(&selection, &whole), sheet::of(&selection)?, whole.profile.manifest());
                let table = summary::table(&summary, &sheet, manifest);
                return Ok(self.printing.print(&table, || summary::text(&summary, &sheet, manifest))?);
            }
        };
        if listing.is_empty() && whole.total() == 0 {
            let diagnostics = Trust::of(&whole).diagnostics.into_iter().filter(|found| found.severity > Severity::Info);
            diagnostics.for_each(|found| complain("warning", &format!("{} {}", found.message, found.fix)));
        }
        self.print(&selection, listing)
    }

    /// A flag that the view would ignore is a mistake of usage.
    fn check_flags(&self) {
        let mistake = match self.view {
            view if self.function.is_some() && !matches!(view, View::Callers | View::Callees | View::Lines) => {
                "--function is for `callers`, `callees` and `lines`. To filter this view, use --search or --transform"
            }
            view if view != View::Hotspots && self.group_by != Grouping::Function => "--group-by is for `hotspots`",
            _ => return,
        };
        refuse_flags(mistake)
    }

    fn most_rows(&self) -> usize {
        let is_short = self.printing.format == Format::Text && self.view != View::TopDown;
        self.limit.or(is_short.then_some(TEXT_ROWS)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
    }
}
