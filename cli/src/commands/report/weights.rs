//! The views whose rows have a self and a total weight: functions, groups, trees and lines.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::Result;
use clap::ValueEnum;
use fathom_backend::analyses::hotspots::{self, Side, TreeRequest, Unfolding};
use fathom_backend::model::Selection;
use fathom_schemas::api::{Bulk, CodeKind, Label, Node};
use fathom_schemas::events::title;
use fathom_schemas::filter::FunctionName;
use fathom_schemas::row;
use fathom_schemas::table::{Table, Value};
use fathom_schemas::text::{file_name, printable, shorten_function};
use fathom_schemas::units::{percent, share, weight};
use fathom_schemas::view::Grouping;

use crate::output::{Format, OutputFlags, columns, print_rows_left_out};

const NAME_CHARS: usize = 90;
/// The longest name in a tree. It is shorter, to leave room for the indentation.
const TREE_NAME_CHARS: usize = 60;
/// The deepest indentation. A deeper row shows its depth as a number.
const MAX_INDENT: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Order {
    #[default]
    #[value(name = "self")]
    Own,
    Total,
}

/// A row of any view: what it is about, and its weights.
struct Entry {
    /// Exact, for CSV and JSON.
    values: Vec<Value>,
    /// Shortened, for text.
    cells: Vec<String>,
    /// What tells a function from others of its name. It is the last column of CSV and JSON.
    variant: Option<String>,
    own: i64,
    total: Option<i64>,
}

impl Entry {
    /// The self weight, then the total weight if there is one.
    fn weights(&self) -> impl Iterator<Item = i64> {
        std::iter::once(self.own).chain(self.total)
    }
}

pub(super) struct WeightTable {
    /// Printed above the text form.
    caption: Option<String>,
    /// The names of an entry's `values`.
    columns: Vec<&'static str>,
    /// The headings of an entry's `cells`.
    headings: Vec<&'static str>,
    has_totals: bool,
    entries: Vec<Entry>,
}

fn file_and_line(file: Option<&String>, line: Option<u32>) -> String {
    file.map_or("[no line]".to_owned(), |file| format!("{}:{}", file_name(file), line.unwrap_or(0)))
}

fn entries_of(nodes: &Bulk<Node>, entry: impl Fn(&Node, &Label) -> Entry) -> Vec<Entry> {
    nodes.rows.iter().map(|node| entry(node, &nodes.header.labels[node.label as usize])).collect()
}

/// Keeps the `limit` heaviest nodes of a tree, in its order, and returns whether any were dropped.
///
/// A caller is at least as heavy as its callee and comes before it, so no node loses its parent.
fn keep_heaviest(nodes: &mut Vec<Node>, limit: usize) -> bool {
    let mut by_weight: Vec<usize> = (0..nodes.len()).filter(|&index| nodes[index].depth > 0).collect();
    by_weight.sort_by_key(|&index| Reverse(nodes[index].total));
    let dropped: HashSet<usize> = by_weight.into_iter().skip(limit).collect();
    for (index, node) in std::mem::take(nodes).into_iter().enumerate() {
        if !dropped.contains(&index) {
            nodes.push(node);
        }
    }
    !dropped.is_empty()
}

impl WeightTable {
    fn functions(caption: Option<String>, nodes: &Bulk<Node>) -> WeightTable {
        let entries = entries_of(nodes, |node, label| Entry {
            values: row![label.plain_name(), &label.module, label.file.clone()],
            cells: vec![shorten_function(&label.name, NAME_CHARS), label.module.clone()],
            variant: label.variant.clone(),
            own: node.own,
            total: Some(node.total),
        });
        WeightTable {
            caption,
            columns: vec!["function", "module", "file"],
            headings: vec!["Function", "Module"],
            has_totals: true,
            entries,
        }
    }

    fn packages(nodes: &Bulk<Node>) -> WeightTable {
        let entries = entries_of(nodes, |node, label| Entry {
            values: row![&label.name, CodeKind::of_package_row(label).name()],
            cells: vec![label.name.clone(), label.module.clone()],
            variant: None,
            own: node.own,
            total: Some(node.total),
        });
        WeightTable {
            caption: None,
            columns: vec!["package", "code_kind"],
            headings: vec!["Package", "Kind of Code"],
            has_totals: true,
            entries,
        }
    }

    /// The threads of a run without waits, by their weight.
    pub(super) fn threads(selection: &Selection) -> WeightTable {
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
        entries.sort_by_key(|entry| Reverse(entry.own));
        WeightTable {
            caption: None,
            columns: vec!["thread", "tid", "process"],
            headings: vec!["Thread", "Process"],
            has_totals: false,
            entries,
        }
    }

    pub(super) fn hotspots(selection: &Selection, grouping: Grouping, order: Order) -> WeightTable {
        let mut groups = hotspots::groups(selection, grouping);
        if order == Order::Total {
            groups.rows.sort_by_key(|node| Reverse(node.total));
        }
        match grouping {
            Grouping::Function => return WeightTable::functions(None, &groups),
            Grouping::Package => return WeightTable::packages(&groups),
            _ => {}
        }
        let entries = entries_of(&groups, |node, label| Entry {
            values: row![&label.name],
            cells: vec![label.name.clone()],
            variant: None,
            own: node.own,
            total: None,
        });
        WeightTable {
            caption: None,
            columns: vec![grouping.name()],
            headings: vec![grouping.label()],
            has_totals: false,
            entries,
        }
    }

    /// The call tree, without the branches whose share is under `min_share`.
    pub(super) fn top_down(selection: &Selection, min_share: f64, row_limit: usize) -> WeightTable {
        let request = TreeRequest { is_inverted: false, path: None, unfolding: Unfolding::Heavy(min_share, u32::MAX) };
        let mut tree = hotspots::tree(selection, request);
        tree.rows.retain(|node| share(node.total, tree.header.total) >= min_share);
        let is_cut = keep_heaviest(&mut tree.rows, row_limit);
        let entries = entries_of(&tree, |node, label| {
            let depth = node.depth as usize - 1;
            let indent = if depth > MAX_INDENT { format!("{depth:<MAX_INDENT$}") } else { " ".repeat(depth) };
            Entry {
                values: row![node.depth - 1, label.plain_name(), &label.module],
                cells: vec![indent + &shorten_function(&label.name, TREE_NAME_CHARS), label.module.clone()],
                variant: label.variant.clone(),
                own: node.own,
                total: Some(node.total),
            }
        });
        let caption = if min_share > 0.0 {
            Some(format!("Branches of {} or more; --limit 0 prints all", percent(min_share)))
        } else if is_cut {
            Some("The heaviest branches; --limit 0 prints all".to_owned())
        } else {
            None
        };
        WeightTable {
            caption,
            columns: vec!["depth", "function", "module"],
            headings: vec!["Function", "Module"],
            has_totals: true,
            entries,
        }
    }

    /// The callers or the callees of `function`, or else of the hottest one.
    pub(super) fn neighbours(selection: &Selection, function: Option<FunctionName>, side: Side) -> WeightTable {
        let function = function.or_else(|| hotspots::hottest(selection));
        let caption = function.as_ref().map(|function| match side {
            Side::Callers => format!("Callers of {}, with its time under each", function.name),
            Side::Callees => format!("Callees of {}, with their time under it", function.name),
        });
        WeightTable::functions(caption, &hotspots::neighbours(selection, &function.unwrap_or_default(), side))
    }

    /// The source lines of all functions, by their self weight.
    pub(super) fn lines(selection: &Selection) -> WeightTable {
        let entries = hotspots::lines(selection).into_iter().map(|(label, cost)| Entry {
            cells: vec![file_and_line(cost.file.as_ref(), cost.line), shorten_function(&label.name, NAME_CHARS)],
            values: row![label.plain_name(), &label.module, cost.file, cost.line],
            variant: label.variant,
            own: cost.own,
            total: None,
        });
        WeightTable {
            caption: None,
            columns: vec!["function", "module", "file", "line"],
            headings: vec!["Line", "Function"],
            has_totals: false,
            entries: entries.collect(),
        }
    }

    /// The lines of one function, with their source text.
    pub(super) fn lines_of(selection: &Selection, function: &FunctionName) -> Result<WeightTable> {
        let view = hotspots::source(selection, Some(function))?;
        let source_lines: Vec<&str> = view.text.as_deref().unwrap_or_default().lines().collect();
        let mut entries = Vec::new();
        for cost in &view.lines {
            // Only the function's own file has been read, and inlined code may come from another.
            let source = match cost.line {
                Some(line @ 1..) if cost.file == view.function.file => source_lines.get(line as usize - 1),
                _ => None,
            };
            let source = source.map(|text| text.trim());
            entries.push(Entry {
                values: row![view.function.plain_name(), &view.function.module, cost.file.clone(), cost.line, source],
                cells: vec![
                    file_and_line(cost.file.as_ref(), cost.line),
                    source.unwrap_or_default().replace('\t', " "),
                ],
                variant: view.function.variant.clone(),
                own: cost.own,
                total: Some(cost.total),
            });
        }
        Ok(WeightTable {
            caption: Some(format!("Lines of {}", view.function.name)),
            columns: vec!["function", "module", "file", "line", "source"],
            headings: vec!["Line", "Source"],
            has_totals: true,
            entries,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn print(mut self, selection: &Selection, output: OutputFlags, row_limit: usize) -> Result<()> {
        let left_out = self.entries.len().saturating_sub(row_limit);
        self.entries.truncate(row_limit);
        output.print(&self.exact(selection.total()), || self.text(selection))?;
        if output.format == Format::Text {
            print_rows_left_out(left_out);
        }
        Ok(())
    }

    /// The table with unrounded values and whole names, for CSV and JSON.
    fn exact(&self, total_weight: i64) -> Table {
        let has_variants = self.columns.contains(&"function");
        let mut names = self.columns.clone();
        names.extend(["self_weight", "self_share"]);
        if self.has_totals {
            names.extend(["total_weight", "total_share"]);
        }
        if has_variants {
            names.push("variant");
        }
        let rows = self.entries.iter().map(|entry| {
            let mut row = entry.values.clone();
            for value in entry.weights() {
                row.extend(row![value, share(value, total_weight)]);
            }
            if has_variants {
                row.push(entry.variant.clone().into());
            }
            row
        });
        Table::new(&names, rows)
    }

    fn text(&self, selection: &Selection) -> String {
        let event = selection.event();
        let total_weight = selection.total();
        let mut headings = if self.has_totals {
            let measure = if event.is_time() { "Time".to_owned() } else { title(&event.name) };
            vec![format!(">Self {measure}"), ">Share".to_owned(), format!(">Total {measure}"), ">Share".to_owned()]
        } else {
            vec![format!(">{}", title(&event.name)), ">Share".to_owned()]
        };
        headings.extend(self.headings.iter().map(ToString::to_string));
        let rows = self.entries.iter().map(|entry| {
            let mut cells = Vec::new();
            for value in entry.weights() {
                cells.push(weight(value, event.measure()));
                cells.push(percent(share(value, total_weight)));
            }
            cells.extend_from_slice(&entry.cells);
            cells
        });
        let table = columns(&headings, rows);
        match &self.caption {
            Some(caption) => format!("{}\n{table}", printable(caption)),
            None => table,
        }
    }
}
