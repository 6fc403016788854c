//! The metrics, tables and advice of the analyses other than Hotspots and Threading, as text and as exact tables.
//!
//! A *listing* is one kind of table, such as `kernels`, and a *section* is its rows in one report. An *exact* table has
//! unrounded values, for CSV and JSON.

use anyhow::{Result, anyhow, ensure};
use fathom_backend::analyses;
use fathom_backend::model::Selection;
use fathom_schemas::analysis_report::{AnalysisReport, Section};
use fathom_schemas::listings::Listing;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::{printable, shorten};

use crate::output::{Format, OutputFlags, columns, print_note, print_rows_left_out};
use crate::runtime::block_on;

const TOP_ROWS: usize = 5;
const CELL_CHARS: usize = 60;

/// The report with only the top rows of each table, as a summary shows it.
pub fn abridged(selection: &Selection) -> Result<AnalysisReport> {
    let mut report = block_on(async { Ok(analyses::report::report(&selection.profile, &selection.filter).await?) })?;
    analyses::report::keep_top_rows(&mut report, TOP_ROWS);
    Ok(report)
}

/// The name of a table's view in `fathom report`.
pub fn view_name(listing: Listing) -> String {
    listing.name().replace('_', "-")
}

fn section_text(section: &Section) -> String {
    let shown = section.shown_fields();
    let fields = section.listing.fields();
    let mut headings = Vec::new();
    for &index in &shown {
        let field = &fields[index];
        let alignment = if field.unit.is_some() { ">" } else { "" };
        headings.push(format!("{alignment}{}", field.heading));
    }
    let mut rows = Vec::new();
    for row in section.rows.iter().flatten() {
        rows.push(shown.iter().map(|&index| shorten(&section.text(row, index), CELL_CHARS)).collect());
    }
    columns(&headings, rows)
}

/// The metrics as indented lines, in the layout of the summary. A metric that was not measured hides its parts.
pub fn metric_lines(report: &AnalysisReport) -> Vec<String> {
    let lines = report
        .shown_metrics()
        .map(|metric| format!("{}{}: {}", "    ".repeat(metric.depth.into()), metric.label, report.text_of(metric)));
    lines.collect()
}

/// The tables, then why anything was not measured.
pub fn table_lines(report: &AnalysisReport) -> Vec<String> {
    let mut lines = Vec::new();
    for section in &report.sections {
        let title = section.listing.label();
        lines.push(String::new());
        match &section.rows {
            Err(reason) => lines.push(format!("{title}: {}", report.unmeasured(reason))),
            Ok(rows) if rows.is_empty() => lines.push(format!("{title}: none")),
            Ok(_) => {
                lines.push(title.to_owned());
                lines.extend(section_text(section).lines().map(str::to_owned));
            }
        }
        if section.left_out > 0 {
            lines.push(format!("{} more in the view `{}`", section.left_out, view_name(section.listing)));
        }
    }
    let reasons = report.reasons();
    if !reasons.is_empty() {
        lines.push(String::new());
        lines.push("Not Measured".to_owned());
    }
    for (number, reason) in (1..).zip(reasons) {
        lines.push(format!("    [{number}] {reason}"));
    }
    lines
}

/// The analyses to run next, each with its command.
pub fn advice_lines(report: &AnalysisReport) -> Vec<String> {
    if report.advice.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![String::new(), "Run Next".to_owned()];
    for advice in &report.advice {
        let command = fathom_collect_form::command_line(&advice.form).unwrap_or_default();
        lines.push(format!("    {}: {}", advice.form.analysis.label(), advice.reason));
        lines.push(format!("        {command}"));
    }
    lines
}

pub fn print_metrics(selection: &Selection, output: OutputFlags) -> Result<()> {
    let report = abridged(selection)?;
    let manifest = selection.profile.manifest();
    ensure!(manifest.analysis.has_report(), "a {} run has its figures in the view `summary`", manifest.analysis.name());
    let rows = report
        .metrics
        .iter()
        .map(|metric| row![&metric.name, metric.value.clone().ok(), metric.unit.name(), metric.value.clone().err()]);
    let without_tables = AnalysisReport { sections: Vec::new(), ..report.clone() };
    let lines = [metric_lines(&without_tables), table_lines(&without_tables)].concat();
    let text = || lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    Ok(output.print(&Table::new(&["name", "value", "unit", "reason"], rows), text)?)
}

pub fn print_listing(selection: &Selection, listing: Listing, output: OutputFlags, row_limit: usize) -> Result<()> {
    let mut section =
        block_on(async { Ok(analyses::report::section(&selection.profile, &selection.filter, listing).await?) })?;
    let rows =
        section.rows.as_mut().map_err(|reason| anyhow!("`{}` was not measured. {reason}", view_name(listing)))?;
    let left_out = rows.len().saturating_sub(row_limit);
    rows.truncate(row_limit);
    rows.sort_by_key(|row| row.position_in(listing));
    let names: Vec<_> = listing.fields().iter().map(|field| field.name).collect();
    let table = Table::new(&names, rows.iter().map(|row| row.cells.clone()));
    output.print(&table, || {
        if table.rows.is_empty() { format!("{}: none\n", listing.label()) } else { section_text(&section) }
    })?;
    if output.format == Format::Text {
        print_rows_left_out(left_out);
    }
    for note in &section.notes {
        print_note(note);
    }
    Ok(())
}
