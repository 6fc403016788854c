//! The views whose rows have a self and a total weight: functions, groups, trees and lines.

use std::collections::HashSet;

use anyhow::Result;
use fathom_backend::analysis::{self, Side, TreeRequest, Unfolding};
use fathom_backend::profile::Selection;
use fathom_schemas::api::{Bulk, Label, Node};
use fathom_schemas::events::title;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::row;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{file_name, printable, shorten};
use fathom_schemas::units::{percent, share, weight};
use fathom_schemas::view::Grouping;

use super::{Report, View};
use crate::output::{Format, columns, tell};

/// Text leaves out the branches of a tree that are under this share.
const TEXT_TREE_SHARE: f64 = 0.01;
const NAME_CHARS: usize = 90;
const MAX_INDENT: usize = 40;

/// A row of any view: what it is about, and its two weights.
struct Entry {
    /// Exact, for CSV and JSON.
    values: Vec<Value>,
    /// Shortened, for text.
    cells: Vec<String>,
    /// Of a function. It is the last column of CSV and JSON.
    variant: Option<String>,
    own: i64,
    total: Option<i64>,
}

pub(super) struct Listing {
    /// Printed above the text form.
    heading: Option<String>,
    columns: Vec<&'static str>,
    headings: Vec<&'static str>,
    entries: Vec<Entry>,
}

impl Listing {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

fn place(file: Option<&String>, line: Option<u32>) -> String {
    file.map_or("[no line]".to_owned(), |file| format!("{}:{}", file_name(file), line.unwrap_or(0)))
}

fn listed(bulk: &Bulk<Node>, entry: impl Fn(&Node, &Label) -> Entry) -> Vec<Entry> {
    bulk.rows.iter().map(|row| entry(row, &bulk.header.labels[row.label as usize])).collect()
}

fn functions(heading: Option<String>, bulk: &Bulk<Node>) -> Listing {
    let entries = listed(bulk, |row, label| Entry {
        values: row![label.plain_name(), &label.module, label.file.clone()],
        variant: label.variant.clone(),
        cells: vec![shorten(&label.name, NAME_CHARS), label.module.clone()],
        own: row.own,
        total: Some(row.total),
    });
    Listing { heading, columns: vec!["function", "module", "file"], headings: vec!["Function", "Module"], entries }
}

/// The threads of a run without waits, by their weight.
pub(super) fn threads(selection: &Selection) -> Listing {
    let tasks = &selection.profile.tasks;
    let mut entries = Vec::new();
    for (thread, own) in tasks.threads.iter().zip(selection.by_thread()).filter(|(_, own)| *own != 0) {
        let process = &tasks.processes[thread.process as usize].name;
        entries.push(Entry {
            values: row![&thread.name, thread.tid, process],
            cells: vec![format!("{} ({})", thread.name, thread.tid), process.clone()],
            variant: None,
            own,
            total: None,
        });
    }
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.own));
    Listing { heading: None, columns: vec!["thread", "tid", "process"], headings: vec!["Thread", "Process"], entries }
}

impl Report {
    pub(super) fn hotspots(&self, selection: &Selection) -> Listing {
        let bulk = analysis::groups(selection, self.group_by);
        if self.group_by == Grouping::Function {
            return functions(None, &bulk);
        }
        let entries = listed(&bulk, |row, label| Entry {
            values: row![&label.name],
            cells: vec![label.name.clone()],
            variant: None,
            own: row.own,
            total: None,
        });
        Listing { heading: None, columns: vec![self.group_by.name()], headings: vec![self.group_by.label()], entries }
    }

    pub(super) fn top_down(&self, selection: &Selection) -> Listing {
        let least = if self.printing.format == Format::Text && self.limit.is_none() { TEXT_TREE_SHARE } else { 0.0 };
        let mut bulk = analysis::tree(
            selection,
            TreeRequest { is_inverted: false, path: None, unfolding: Unfolding::Heavy(least, u32::MAX) },
        );
        bulk.rows.retain(|row| share(row.total, bulk.header.total) >= least);
        // The heaviest rows, in the tree's order. A caller is at least as heavy as its callee and before it, so it stays.
        let mut places: Vec<usize> = (0..bulk.rows.len()).filter(|&place| bulk.rows[place].depth > 0).collect();
        places.sort_by_key(|&place| std::cmp::Reverse(bulk.rows[place].total));
        let light: HashSet<usize> = places.into_iter().skip(self.most_rows()).collect();
        let mut is_kept = (0..).map(|place| !light.contains(&place));
        bulk.rows.retain(|_| is_kept.next().unwrap_or(false));
        let entries = listed(&bulk, |row, label| {
            let depth = row.depth as usize - 1;
            let indent = if depth > MAX_INDENT { format!("{depth:<MAX_INDENT$}") } else { " ".repeat(depth) };
            let cells = vec![indent + &shorten(&label.name, NAME_CHARS - 30), label.module.clone()];
            Entry {
                values: row![row.depth - 1, label.plain_name(), &label.module],
                variant: label.variant.clone(),
                cells,
                own: row.own,
                total: Some(row.total),
            }
        });
        let heading = match (least > 0.0, light.is_empty()) {
            (true, _) => Some(format!("Branches of {} or more; --limit 0 prints all", percent(least))),
            (false, false) => Some("The heaviest branches; --limit 0 prints all".to_owned()),
            (false, true) => None,
        };
        Listing { heading, columns: vec!["depth", "function", "module"], headings: vec!["Function", "Module"], entries }
    }

    pub(super) fn print(&self, selection: &Selection, mut listing: Listing) -> Result<()> {
        let is_text = self.printing.format == Format::Text;
        let left_out = listing.entries.drain(self.most_rows().min(listing.entries.len())..).count();
        let (all, event) = (selection.total(), selection.event());
        let has_totals = match self.view {
            View::Hotspots => self.group_by == Grouping::Function,
            View::Lines => self.function.is_some(),
            View::Threads => false,
            _ => true,
        };

        listing.columns.extend(
            ["self_weight", "self_share"]
                .into_iter()
                .chain(["total_weight", "total_share"].into_iter().filter(|_| has_totals)),
        );
        let has_functions = listing.columns.contains(&"function");
        listing.columns.extend(has_functions.then_some("variant"));
        let weights = |entry: &Entry| [Some(entry.own), entry.total].into_iter().flatten();
        let exact = listing.entries.iter().map(|entry| {
            entry
                .values
                .iter()
                .cloned()
                .chain(weights(entry).flat_map(|value| row![value, share(value, all)]))
                .chain(has_functions.then(|| entry.variant.clone().into()))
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

pub(super) fn neighbours(selection: &Selection, function: Option<FunctionName>, side: Side) -> Listing {
    let function = function.or_else(|| analysis::hottest(selection));
    let heading = function.as_ref().map(|function| match side {
        Side::Callers => format!("Callers of {}, with its time under each", function.name),
        Side::Callees => format!("Callees of {}, with their time under it", function.name),
    });
    functions(heading, &analysis::neighbours(selection, &function.unwrap_or_default(), side))
}

pub(super) fn lines(selection: &Selection, function: Option<FunctionName>) -> Result<Listing> {
    let Some(function) = function else {
        let entries = analysis::lines(selection).into_iter().map(|(label, cost)| Entry {
            cells: vec![place(cost.file.as_ref(), cost.line), shorten(&label.name, NAME_CHARS)],
            values: row![label.plain_name(), &label.module, cost.file, cost.line],
            variant: label.variant,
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
            values: row![view.function.plain_name(), &view.function.module, cost.file.clone(), cost.line, source],
            variant: view.function.variant.clone(),
            cells: vec![place(cost.file.as_ref(), cost.line), source.unwrap_or_default().replace('\t', " ")],
            own: cost.own,
            total: Some(cost.total),
        }
    });
    let columns = vec!["function", "module", "file", "line", "source"];
    Ok(Listing {
        heading: Some(format!("Lines of {}", view.function.name)),
        columns,
        headings: vec!["Line", "Source"],
        entries: entries.collect(),
    })
}
