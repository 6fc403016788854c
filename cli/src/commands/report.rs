//! `fathom report`: the browser's views as tables.

use anyhow::Result;
use clap::{Args, ValueEnum};
use fathom_backend::analysis::{self, Side, TreeRequest, Trust, Unfolding};
use fathom_backend::profile::{Detail, Selection};
use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::events::title;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::listings;
use fathom_schemas::manifest::Severity;
use fathom_schemas::row;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{file_name, printable, shorten};
use fathom_schemas::units::{percent, share, weight};
use fathom_schemas::view::Grouping;
use fathom_store::Results;

use super::{find_run, sheet, summary, threading};
use crate::args::{one_of, refuse_flags};
use crate::output::{Format, Printing, columns, complain, tell};
use crate::selection::{FilterFlags, check_function, warn_if_all_is_filtered};

const TEXT_ROWS: usize = 40;
/// Text leaves out the branches of a tree that are under this share.
const TEXT_TREE_SHARE: f64 = 0.01;
const NAME_CHARS: usize = 90;
const MAX_INDENT: usize = 40;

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
    /// Where each thread's wall time went, in a threading run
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

/// A row of any view: what it is about, and its two weights.
struct Entry {
    /// Exact, for CSV and JSON.
    values: Vec<Value>,
    /// Shortened, for text.
    cells: Vec<String>,
    own: i64,
    total: Option<i64>,
}

struct Listing {
    /// Printed above the text form.
    heading: Option<String>,
    columns: Vec<&'static str>,
    headings: Vec<&'static str>,
    entries: Vec<Entry>,
}

fn place(file: Option<&String>, line: Option<u32>) -> String {
    file.map_or("[no line]".to_owned(), |file| format!("{}:{}", file_name(file), line.unwrap_or(0)))
}

fn listed(bulk: &Bulk<Node>, entry: impl Fn(&Node, &Label) -> Entry) -> Vec<Entry> {
    bulk.rows.iter().map(|row| entry(row, &bulk.header.labels[row.label as usize])).collect()
}

fn functions(heading: Option<String>, bulk: &Bulk<Node>) -> Listing {
    let entries = listed(bulk, |row, label| Entry {
        values: row![&label.name, &label.module, label.file.clone()],
        cells: vec![shorten(&label.name, NAME_CHARS), label.module.clone()],
        own: row.own,
        total: Some(row.total),
    });
    Listing { heading, columns: vec!["function", "module", "file"], headings: vec!["Function", "Module"], entries }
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
        if !matches!(self.view, View::Threads | View::Locks | View::Metrics) {
            warn_if_all_is_filtered(&selection, &whole);
        }
        let listing = match self.view {
            View::Metrics => return sheet::print_metrics(&selection, self.printing),
            View::Threads => return threading::print_threads(&selection, self.printing, self.most_rows()),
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
        if listing.entries.is_empty() && whole.total() == 0 {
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

    fn hotspots(&self, selection: &Selection) -> Listing {
        let bulk = analysis::groups(selection, self.group_by);
        if self.group_by == Grouping::Function {
            return functions(None, &bulk);
        }
        let entries = listed(&bulk, |row, label| Entry {
            values: row![&label.name],
            cells: vec![label.name.clone()],
            own: row.own,
            total: None,
        });
        Listing { heading: None, columns: vec![self.group_by.name()], headings: vec![self.group_by.label()], entries }
    }

    fn top_down(&self, selection: &Selection) -> Listing {
        let least = if self.printing.format == Format::Text && self.limit.is_none() { TEXT_TREE_SHARE } else { 0.0 };
        let mut bulk = analysis::tree(
            selection,
            TreeRequest { is_inverted: false, path: None, unfolding: Unfolding::Heavy(least, u32::MAX) },
        );
        bulk.rows.retain(|row| share(row.total, bulk.header.total) >= least);
        let entries = listed(&bulk, |row, label| {
            let depth = row.depth as usize - 1;
            let indent = if depth > MAX_INDENT { format!("{depth:<MAX_INDENT$}") } else { " ".repeat(depth) };
            let cells = vec![indent + &shorten(&label.name, NAME_CHARS - 30), label.module.clone()];
            Entry {
                values: row![row.depth - 1, &label.name, &label.module],
                cells,
                own: row.own,
                total: Some(row.total),
            }
        });
        let heading = (least > 0.0).then(|| format!("Branches of {} or more; --limit 0 prints all", percent(least)));
        Listing { heading, columns: vec!["depth", "function", "module"], headings: vec!["Function", "Module"], entries }
    }

    fn most_rows(&self) -> usize {
        let is_short = self.printing.format == Format::Text && self.view != View::TopDown;
        self.limit.or(is_short.then_some(TEXT_ROWS)).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
    }

    fn print(&self, selection: &Selection, mut listing: Listing) -> Result<()> {
        let is_text = self.printing.format == Format::Text;
        let left_out = listing.entries.drain(self.most_rows().min(listing.entries.len())..).count();
        let (all, event) = (selection.total(), selection.event());
        let has_totals = match self.view {
            View::Hotspots => self.group_by == Grouping::Function,
            View::Lines => self.function.is_some(),
            _ => true,
        };

        listing.columns.extend(
            ["self_weight", "self_share"]
                .into_iter()
                .chain(["total_weight", "total_share"].into_iter().filter(|_| has_totals)),
        );
        let weights = |entry: &Entry| [Some(entry.own), entry.total].into_iter().flatten();
        let exact = listing.entries.iter().map(|entry| {
            entry
                .values
                .iter()
                .cloned()
                .chain(weights(entry).flat_map(|value| row![value, share(value, all)]))
                .collect()
        });
        self.printing.print(&Table::new(&listing.columns, exact), || {
            let measure = if event.is_time() { "Time".to_owned() } else { title(&event.name) };
            let own = if has_totals { format!(">Self {measure}") } else { format!(">{}", title(&event.name)) };
            let figures = [&own, ">Share", &format!(">Total {measure}"), ">Share"];
            let headings = [&figures[..if has_totals { 4 } else { 2 }], &listing.headings].concat();
            let rounded = |value| [weight(value, event.measure()), percent(share(value, all))];
            let rows = listing
                .entries
                .iter()
                .map(|entry| weights(entry).flat_map(rounded).chain(entry.cells.iter().cloned()).collect());
            listing.heading.iter().map(|heading| format!("{}\n", printable(heading))).collect::<String>()
                + &columns(&headings, rows)
        })?;
        if is_text && left_out > 0 {
            tell(&format!("{left_out} more rows; --limit 0 prints all.\n"));
        }
        Ok(())
    }
}

fn neighbours(selection: &Selection, function: Option<FunctionName>, side: Side) -> Listing {
    let function = function.or_else(|| analysis::hottest(selection));
    let heading = function.as_ref().map(|function| match side {
        Side::Callers => format!("Callers of {}, with its time under each", function.name),
        Side::Callees => format!("Callees of {}, with their time under it", function.name),
    });
    functions(heading, &analysis::neighbours(selection, &function.unwrap_or_default(), side))
}

fn lines(selection: &Selection, function: Option<FunctionName>) -> Result<Listing> {
    let Some(function) = function else {
        let entries = analysis::lines(selection).into_iter().map(|(label, cost)| Entry {
            cells: vec![place(cost.file.as_ref(), cost.line), shorten(&label.name, NAME_CHARS)],
            values: row![label.name, label.module, cost.file, cost.line],
            own: cost.own,
            total: None,
        });
        return Ok(Listing {
            heading: None,
            columns: vec!["function", "module", "file", "line"],
            headings: vec!["Line", "Function"],
            entries: entries.collect(),
        });
    };
    let view = analysis::source(selection, Some(&function))?;
    let text: Vec<&str> = view.text.as_deref().unwrap_or_default().lines().collect();
    let entries = view.lines.iter().map(|cost| {
        let source = cost
            .line
            .filter(|_| cost.file == view.function.file)
            .and_then(|line| text.get((line as usize).checked_sub(1)?))
            .map(|line| line.trim());
        Entry {
            values: row![&view.function.name, &view.function.module, cost.file.clone(), cost.line, source],
            cells: vec![place(cost.file.as_ref(), cost.line), source.unwrap_or_default().replace('\t', " ")],
            own: cost.own,
            total: Some(cost.total),
        }
    });
    let columns = vec!["function", "module", "file", "line", "source"];
    Ok(Listing {
        heading: Some(format!("Lines of {}", function.name)),
        columns,
        headings: vec!["Line", "Source"],
        entries: entries.collect(),
    })
}
