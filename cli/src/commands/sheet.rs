//! An analysis's sheet as text, and its tables.

use anyhow::Result;
use fathom_backend::analysis::sheet;
use fathom_backend::profile::Selection;
use fathom_schemas::analysis_report::{AnalysisReport, Section};
use fathom_schemas::listings::Listing;
use fathom_schemas::row;
use fathom_schemas::table::Table;
use fathom_schemas::text::{printable, shorten};

use crate::output::{Format, Printing, columns, tell};
use crate::selection::block_on;

const TOP_ROWS: usize = 5;
const CELL_CHARS: usize = 60;

pub fn of(selection: &Selection) -> Result<AnalysisReport> {
    let mut sheet = block_on(async { Ok(sheet::sheet(&selection.profile, &selection.filter).await?) })?;
    sheet.keep_rows(TOP_ROWS);
    Ok(sheet)
}

/// The name of its view in `fathom report`.
pub fn view_name(listing: Listing) -> String {
    listing.name().replace('_', "-")
}

fn aligned(section: &Section) -> String {
    let (shown, fields) = (section.shown_fields(), section.listing.fields());
    let heading =
        |&field: &usize| format!("{}{}", if fields[field].unit.is_some() { ">" } else { "" }, fields[field].heading);
    let rows = section.rows.iter().flatten();
    let cells = rows.map(|row| shown.iter().map(|&field| shorten(&section.text(row, field), CELL_CHARS)).collect());
    columns(&Vec::from_iter(shown.iter().map(heading)), cells)
}

/// In the layout of the summary. A metric that was not measured hides its parts.
pub fn metric_lines(sheet: &AnalysisReport) -> Vec<String> {
    let lines = sheet
        .shown_metrics()
        .map(|metric| format!("{}{}: {}", "    ".repeat(metric.depth.into()), metric.label, sheet.text_of(metric)));
    lines.collect()
}

/// The tables, then why anything was not measured.
pub fn table_lines(sheet: &AnalysisReport) -> Vec<String> {
    let mut lines = Vec::new();
    for section in &sheet.sections {
        let title = section.listing.label();
        lines.push(String::new());
        match &section.rows {
            Err(reason) => lines.push(format!("{title}: {}", sheet.unmeasured(reason))),
            Ok(rows) if rows.is_empty() => lines.push(format!("{title}: none")),
            Ok(_) => lines.extend(std::iter::once(title.to_owned()).chain(aligned(section).lines().map(str::to_owned))),
        }
        lines.extend(
            (section.left_out > 0)
                .then(|| format!("{} more in the view `{}`", section.left_out, view_name(section.listing))),
        );
    }
    let reasons = sheet.reasons();
    lines.extend(reasons.first().into_iter().flat_map(|_| [String::new(), "Not Measured".to_owned()]));
    lines.extend((1..).zip(reasons).map(|(number, reason)| format!("    [{number}] {reason}")));
    lines
}

pub fn advice_lines(sheet: &AnalysisReport) -> Vec<String> {
    let advice = sheet.advice.iter().flat_map(|advice| {
        let command = fathom_collect_form::command_line(&advice.form).unwrap_or_default();
        [format!("    {}: {}", advice.form.analysis.label(), advice.reason), format!("        {command}")]
    });
    sheet.advice.first().into_iter().flat_map(|_| [String::new(), "Run Next".to_owned()]).chain(advice).collect()
}

pub fn print_metrics(selection: &Selection, printing: Printing) -> Result<()> {
    let (sheet, manifest) = (of(selection)?, selection.profile.manifest());
    anyhow::ensure!(
        manifest.analysis.has_sheet(),
        "a {} run has its figures in the view `summary`",
        manifest.analysis.name()
    );
    let rows = sheet
        .metrics
        .iter()
        .map(|found| row![&found.name, found.value.clone().ok(), found.unit.name(), found.value.clone().err()]);
    let without_tables = AnalysisReport { sections: Vec::new(), ..sheet.clone() };
    let lines = [metric_lines(&without_tables), table_lines(&without_tables)].concat();
    let text = || lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    Ok(printing.print(&Table::new(&["name", "value", "unit", "reason"], rows), text)?)
}

pub fn print_listing(selection: &Selection, listing: Listing, printing: Printing, most_rows: usize) -> Result<()> {
    let mut section = block_on(async { Ok(sheet::section(&selection.profile, &selection.filter, listing).await?) })?;
    let rows = section
        .rows
        .as_mut()
        .map_err(|reason| anyhow::anyhow!("`{}` was not measured. {reason}", view_name(listing)))?;
    let left_out = rows.drain(most_rows.min(rows.len())..).count();
    let table = Table::new(
        &Vec::from_iter(listing.fields().iter().map(|field| field.name)),
        rows.iter().map(|row| row.cells.clone()),
    );
    printing.print(&table, || {
        if table.rows.is_empty() { format!("{}: none\n", listing.label()) } else { aligned(&section) }
    })?;
    if printing.format == Format::Text && left_out > 0 {
        tell(&format!("{left_out} more rows; --limit 0 prints all.\n"));
    }
    Ok(())
}
