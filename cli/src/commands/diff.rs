//! `fathom diff`: what changed between two runs, and whether that is beyond noise.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use fathom_backend::compare::{Sides, compare};
use fathom_backend::profile::{Detail, Profile};
use fathom_schemas::compare::{Baseline, Comparison, Difference, Subject, Verdict};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::{clip, printable, shorten};
use fathom_schemas::units::percent;
use fathom_store::Results;

use super::find_run;
use crate::args::one_of;
use crate::output::{self, Printing, columns, complain, print};
use crate::selection::{FilterFlags, block_on, range, warn_if_all_is_filtered};

const SLOWER_STATUS: u8 = 3;
const TEXT_ROWS: usize = 20;
const NAME_CHARS: usize = 70;
const EXAMPLES: &str = "\
Examples:
  fathom diff before after
  fathom diff before after --fail-above 10% --format markdown
  fathom diff last last --base-range 0s:2s --range 8s:10s

Record both runs with `--repeat 5`, so that the verdicts take in how runs vary.";

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Csv,
    Json,
    Markdown,
}

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Diff {
    /// The run to compare with
    base: String,
    /// The run that may have changed
    new: String,
    /// What there is a row for. `function` has self time, and `total` the time with callees
    #[arg(long, default_value = "function", value_name = "WHAT", value_parser = one_of(Subject::ALL, Subject::name))]
    by: Subject,
    /// Compare shares of each side's whole, in place of amounts
    #[arg(long, alias = "normalized")]
    normalised: bool,
    /// The base's own range of time [default: that of --range]
    #[arg(long, value_name = "FROM:TO", value_parser = range)]
    base_range: Option<TimeRange>,
    /// Exit with 3 if the total grew by this much, such as 10%, and beyond noise; with 1 if a run is incomplete or the
    /// programs' statuses differ
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// The most rows to print; 0 for all [default: as text or Markdown, 20 that have enough samples; else all]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// How to print. Markdown suits a pull request
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Keep the credentials in command lines. Text, which is for your own terminal, always has them
    #[arg(long)]
    with_secrets: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .map(|number| number / 100.0)
        .ok_or_else(|| "write it as a percentage, such as 10%".to_owned())
}

/// The least change that gets a verdict does not count here, so that a gate may be finer than that.
fn has_grown_by(total: &Difference, limit: f64) -> bool {
    let growth = total.new - total.base;
    total.verdict != Verdict::Unknown && growth > total.margin && growth >= limit * total.base.abs()
}

/// Nothing in it can be read as Markdown or HTML, nor end a table's cell.
fn code_span(text: &str) -> String {
    let text = printable(text).replace('`', "'").replace('|', "\\|");
    if text.is_empty() { text } else { format!("`{text}`") }
}

impl Diff {
    pub fn run(self, results: &Results) -> Result<ExitCode> {
        let is_redacted = !self.with_secrets && !matches!(self.format, Format::Text);
        let base = find_run(results, &self.base)?.with_redaction(is_redacted);
        let new = find_run(results, &self.new)?.with_redaction(is_redacted);
        let ((new, whole), base) =
            (self.filter.open_with(&new, Detail::Samples)?, Arc::new(Profile::open(&base, Detail::Samples)?));
        warn_if_all_is_filtered(&new, &whole);
        let sides = block_on(async { Ok(Sides::new(new, &base, self.base_range).await?) })?;
        let found =
            compare(&sides, &Baseline { subject: self.by, is_normalised: self.normalised, ..Baseline::default() })?;
        let first = |default: usize| {
            found.rows.iter().take(self.limit.map_or(default, |limit| if limit == 0 { usize::MAX } else { limit }))
        };
        let exact = |format| Printing { format }.print(&found.table(self.by, first(usize::MAX)), String::new);
        let judged = found.rows.iter().filter(|row| row.verdict != Verdict::Unknown).count();
        let for_people = if judged == 0 { TEXT_ROWS } else { judged.min(TEXT_ROWS) };
        let printed = match self.format {
            Format::Text => print(&self.text(&found, first(for_people))),
            Format::Markdown => print(&self.markdown(&found, first(for_people))),
            Format::Csv => exact(output::Format::Csv),
            Format::Json => exact(output::Format::Json),
        };
        if matches!(self.format, Format::Csv | Format::Json) && (found.iterations == [1, 1] || found.mishap.is_some()) {
            complain("note", &found.notes());
        }
        let Some(limit) = self.fail_above else { return Ok(printed.map(|()| ExitCode::SUCCESS)?) };
        if let Some(mishap) = &found.mishap {
            bail!("--fail-above cannot judge these runs. {mishap} Record them again");
        }
        let total = found
            .total
            .as_ref()
            .context("--fail-above needs runs that measure the same. Choose an --event that both have")?;
        if total.verdict == Verdict::Unknown {
            complain(
                "warning",
                "there are too few samples for --fail-above to judge. Record for longer, or filter less",
            );
        }
        // A reader that has closed its pipe must not open the gate.
        if has_grown_by(total, limit) {
            complain("error", &format!("{} That is above the limit of {}", found.headline(), percent(limit)));
            return Ok(ExitCode::from(SLOWER_STATUS));
        }
        Ok(printed.map(|()| ExitCode::SUCCESS)?)
    }

    fn headings(&self) -> Vec<&'static str> {
        let further = ["Module", "Line"].into_iter().take(self.by.further_columns().len());
        let name = if self.by == Subject::Line { Subject::Function } else { self.by };
        [name.label(), ">Base", ">New", ">Change", ">Interval", "Verdict"].into_iter().chain(further).collect()
    }

    /// `quoted` sets the texts that come from a target.
    fn cells(&self, found: &Comparison, row: &Difference, quoted: fn(&str) -> String) -> Vec<String> {
        let further = [&row.label.module, &row.detail].into_iter().take(self.by.further_columns().len());
        let name = quoted(&shorten(&row.label.name, NAME_CHARS));
        let cells = [
            name,
            found.amount(row.base),
            found.amount(row.new),
            row.change_text(),
            row.interval_text(),
            row.verdict.name().to_owned(),
        ];
        cells.into_iter().chain(further.map(|text| quoted(&clip(text, NAME_CHARS)))).collect()
    }

    fn text<'a>(&self, found: &Comparison, rows: impl Iterator<Item = &'a Difference>) -> String {
        let [base, new] = found.titles.each_ref().map(|title| printable(title));
        let table = columns(&self.headings(), rows.map(|row| self.cells(found, row, str::to_owned)));
        let circumstances = found
            .circumstances
            .iter()
            .map(|cells| cells.iter().map(|cell| clip(cell, NAME_CHARS).into_owned()).collect());
        let others = (!found.circumstances.is_empty())
            .then(|| format!("\n{}", columns(&["What Else Differs", "Base", "New"], circumstances)));
        let (verdict, others) = (found.verdict_text(), others.unwrap_or_default());
        format!(
            "Base: {base}\nNew:  {new}\n\n{verdict}: {}\n{}\n\n{table}{others}",
            printable(&found.headline()),
            found.notes()
        )
    }

    fn markdown<'a>(&self, found: &Comparison, rows: impl Iterator<Item = &'a Difference>) -> String {
        let table = |headings: &[&str], rows: Vec<Vec<String>>| {
            let titles = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
            let rule = headings
                .iter()
                .map(|heading| if heading.starts_with('>') { "---:" } else { "---" }.to_owned())
                .collect();
            [titles, rule]
                .into_iter()
                .chain(rows)
                .map(|cells: Vec<String>| format!("| {} |\n", cells.join(" | ")))
                .collect::<String>()
        };
        let ([base, new], plain) = (found.titles.each_ref().map(|title| code_span(title)), |letter: char| {
            letter.is_alphanumeric() || " .,()+-%".contains(letter)
        });
        // An import names its own event.
        let headline: String = found.headline().chars().filter(|&letter| plain(letter)).collect();
        let mut text =
            format!("**{}**: {headline}\n\n{new} against {base}. {}\n\n", found.verdict_text(), found.notes());
        text += &table(&self.headings(), rows.map(|row| self.cells(found, row, code_span)).collect());
        if !found.circumstances.is_empty() {
            let rows =
                found.circumstances.iter().map(|cells| cells.iter().map(|cell| code_span(&clip(cell, 200))).collect());
            text += &format!("\n{}", table(&["What else differs", "Base", "New"], rows.collect()));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_needs_both_the_size_and_the_certainty() {
        let total = |new, margin| Difference { base: 100.0, new, margin, ..Difference::default() };
        let grown = [(112.0, 5.0), (112.0, 15.0), (108.0, 1.0), (80.0, 1.0)]
            .map(|(new, margin)| has_grown_by(&total(new, margin), 0.1));
        assert_eq!(grown, [true, false, false, false]);
        assert!(has_grown_by(&total(103.0, 0.5), 0.02));
    }

    #[test]
    fn a_name_cannot_leave_its_cell() {
        assert_eq!(code_span("a`|<img>\n"), "`a'\\|<img>\\n`");
    }
}
