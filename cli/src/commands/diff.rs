//! `fathom diff`: what changed between two runs, and whether that is beyond noise.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use fathom_backend::compare::{Sides, compare};
use fathom_backend::model::{Detail, Profile};
use fathom_schemas::compare::{Baseline, Comparison, Difference, Subject, Verdict};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::{clip, printable, shorten_function};
use fathom_schemas::units::percent;
use fathom_schemas::work::Work;
use fathom_store::Results;

use super::find_run;
use crate::args::one_of;
use crate::output::{self, OutputFlags, columns, print, print_error, print_note, print_warning};
use crate::runtime::block_on;
use crate::selection::{FilterFlags, note_what_is_filtered, parse_range};

/// The exit status when the total has grown beyond `--fail-above`.
const SLOWER_STATUS: u8 = 3;
const TEXT_ROWS: usize = 20;
const NAME_CHARS: usize = 70;
const MARKDOWN_CELL_CHARS: usize = 200;
const EXAMPLES: &str = "\
Examples:
  fathom diff before after
  fathom diff before after --fail-above 10% --format markdown
  fathom diff before after --base-work 17 --work 375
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
    #[arg(long, value_name = "FROM:TO", value_parser = parse_range)]
    base_range: Option<TimeRange>,
    /// Compare costs per request: the requests of one iteration of the new run, or the name of an ITT task [default:
    /// what `collect` was told]
    #[arg(long, value_name = "COUNT|TASK")]
    work: Option<Work>,
    /// The same for the base [default: what `collect` was told, or else --work]
    #[arg(long, value_name = "COUNT|TASK")]
    base_work: Option<Work>,
    /// Exit with 3 if the total grew by this much, such as 10%, and beyond noise; with 1 if a run is incomplete, the
    /// programs' statuses differ, or the amount of work is unknown
    #[arg(long, value_name = "PERCENT", value_parser = parse_percentage)]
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

/// Parses a percentage into a fraction: 0.1 for `10%`.
fn parse_percentage(text: &str) -> Result<f64, String> {
    match text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok()) {
        Some(number) if number.is_finite() && number >= 0.0 => Ok(number / 100.0),
        _ => Err("write it as a percentage, such as 10%".to_owned()),
    }
}

/// Whether the total grew by the fraction `limit`, and beyond noise. It ignores the minimum change that a verdict
/// needs, so that `--fail-above` can be stricter than the verdicts.
fn has_grown_by(total: &Difference, limit: f64) -> bool {
    let growth = total.new - total.base;
    total.verdict != Verdict::Unknown && growth > total.margin && growth >= limit * total.base.abs()
}

/// Quotes text so that nothing in it is read as Markdown or HTML, or ends a table's cell.
fn code_span(text: &str) -> String {
    let text = printable(text).replace('`', "'").replace('|', "\\|");
    if text.is_empty() { text } else { format!("`{text}`") }
}

/// Formats a Markdown table. A heading that begins with `>` is aligned to the right, as in [`columns`].
fn markdown_table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let titles: Vec<_> = headings.iter().map(|heading| heading.trim_start_matches('>')).collect();
    let rule: Vec<_> = headings.iter().map(|heading| if heading.starts_with('>') { "---:" } else { "---" }).collect();
    let mut text = format!("| {} |\n| {} |\n", titles.join(" | "), rule.join(" | "));
    for cells in rows {
        text += &format!("| {} |\n", cells.join(" | "));
    }
    text
}

/// Whether `--fail-above` fails the command. It prints why.
fn exceeds_limit(comparison: &Comparison, limit: f64) -> Result<bool> {
    if let Some(reason) = &comparison.incomparable_reason {
        bail!("--fail-above cannot judge these runs. {reason} Record them again");
    }
    if let Some(reason) = &comparison.unknown_work {
        bail!("--fail-above cannot judge these runs, as their amounts of work are unknown. {reason}");
    }
    let total = comparison
        .total
        .as_ref()
        .context("--fail-above needs runs that measure the same. Choose an --event that both have")?;
    if total.verdict == Verdict::Unknown {
        print_warning("there are too few samples for --fail-above to judge. Record for longer, or filter less");
    }
    let has_grown = has_grown_by(total, limit);
    if has_grown {
        print_error(&format!("{} That is above the limit of {}", comparison.headline(), percent(limit)));
    }
    Ok(has_grown)
}

impl Diff {
    pub fn run(self, results: &Results) -> Result<ExitCode> {
        let comparison = self.compare(results)?;
        // A write error is returned last, as a closed pipe counts as success and must not hide a regression.
        let printed = self.print(&comparison);
        if let Some(limit) = self.fail_above
            && exceeds_limit(&comparison, limit)?
        {
            return Ok(ExitCode::from(SLOWER_STATUS));
        }
        printed?;
        Ok(ExitCode::SUCCESS)
    }

    fn compare(&self, results: &Results) -> Result<Comparison> {
        let is_redacted = !self.with_secrets && !matches!(self.format, Format::Text);
        let base_run = find_run(results, &self.base)?.with_redaction(is_redacted);
        let new_run = find_run(results, &self.new)?.with_redaction(is_redacted);
        let (new, whole) = self.filter.open_with(&new_run, Detail::Samples)?;
        let base = Arc::new(Profile::open(&base_run, Detail::Samples)?);
        note_what_is_filtered(&new, &whole);
        ensure!(
            self.base_work.is_none() || self.work.is_some() || new.profile.manifest().work.is_some(),
            "only the base's work is given. Give the new run's too, with --work"
        );
        let sides = block_on(async { Ok(Sides::new(new, &base, self.base_range).await?) })?;
        let options = Baseline {
            subject: self.by,
            is_normalised: self.normalised,
            base_work: self.base_work.clone(),
            new_work: self.work.clone(),
            ..Baseline::default()
        };
        Ok(compare(&sides, &options)?)
    }

    fn print(&self, comparison: &Comparison) -> std::io::Result<()> {
        let rows = &comparison.rows[..self.row_limit(comparison).min(comparison.rows.len())];
        let format = match self.format {
            Format::Text => return print(&self.text(comparison, rows)),
            Format::Markdown => return print(&self.markdown(comparison, rows)),
            Format::Csv => output::Format::Csv,
            Format::Json => output::Format::Json,
        };
        let printed = OutputFlags { format }.print(&comparison.table(self.by, rows.iter()), String::new);
        // CSV and JSON have no place for the caveats.
        let has_caveat = comparison.incomparable_reason.is_some() || comparison.unknown_work.is_some();
        if comparison.iterations == [1, 1] || has_caveat || comparison.requests.is_some() {
            print_note(&comparison.notes());
        }
        printed
    }

    fn row_limit(&self, comparison: &Comparison) -> usize {
        match self.limit {
            Some(0) => usize::MAX,
            Some(limit) => limit,
            None if matches!(self.format, Format::Csv | Format::Json) => usize::MAX,
            None => {
                let with_verdict = comparison.rows.iter().filter(|row| row.verdict != Verdict::Unknown).count();
                if with_verdict == 0 { TEXT_ROWS } else { with_verdict.min(TEXT_ROWS) }
            }
        }
    }

    fn headings(&self) -> Vec<&'static str> {
        let subject = if self.by == Subject::Line { Subject::Function } else { self.by };
        let mut headings = vec![subject.label(), ">Base", ">New", ">Change", ">Interval", "Verdict"];
        headings.extend(["Module", "Line"].into_iter().take(self.by.further_columns().len()));
        headings
    }

    /// The cells of one row. `quote` is applied to the names that come from a target.
    fn cells(&self, comparison: &Comparison, row: &Difference, quote: fn(&str) -> String) -> Vec<String> {
        let mut cells = vec![
            quote(&shorten_function(&row.label.name, NAME_CHARS)),
            comparison.amount(row.base),
            comparison.amount(row.new),
            row.change_text(),
            row.interval_text(),
            row.verdict.name().to_owned(),
        ];
        for text in [&row.label.module, &row.detail].into_iter().take(self.by.further_columns().len()) {
            cells.push(quote(&clip(text, NAME_CHARS)));
        }
        cells
    }

    fn text(&self, comparison: &Comparison, rows: &[Difference]) -> String {
        let [base, new] = &comparison.titles;
        let mut text = format!("Base: {}\nNew:  {}\n\n", printable(base), printable(new));
        text += &format!("{}: {}\n", comparison.verdict_text(), printable(&comparison.headline()));
        text += &format!("{}\n\n", comparison.notes());
        text += &columns(&self.headings(), rows.iter().map(|row| self.cells(comparison, row, str::to_owned)));
        if !comparison.circumstances.is_empty() {
            let cell = |text: &String| clip(text, NAME_CHARS).into_owned();
            let rows = comparison.circumstances.iter().map(|row| row.iter().map(cell).collect());
            text += &format!("\n{}", columns(&["What Else Differs", "Base", "New"], rows));
        }
        text
    }

    fn markdown(&self, comparison: &Comparison, rows: &[Difference]) -> String {
        let [base, new] = &comparison.titles;
        // The headline has the event's name, which an imported file chooses, so any markup is dropped.
        let mut headline = comparison.headline();
        headline.retain(|c| c.is_alphanumeric() || " .,()+-%".contains(c));
        let mut text = format!("**{}**: {headline}\n\n", comparison.verdict_text());
        text += &format!("{} against {}. {}\n\n", code_span(new), code_span(base), comparison.notes());
        text += &markdown_table(&self.headings(), rows.iter().map(|row| self.cells(comparison, row, code_span)));
        if !comparison.circumstances.is_empty() {
            let cell = |text: &String| code_span(&clip(text, MARKDOWN_CELL_CHARS));
            let rows = comparison.circumstances.iter().map(|row| row.iter().map(cell).collect());
            text += &format!("\n{}", markdown_table(&["What else differs", "Base", "New"], rows));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fail_above_needs_growth_beyond_both_the_limit_and_the_noise() {
        let total = |new, margin| Difference { base: 100.0, new, margin, ..Difference::default() };
        let grown = [(112.0, 5.0), (112.0, 15.0), (108.0, 1.0), (80.0, 1.0)]
            .map(|(new, margin)| has_grown_by(&total(new, margin), 0.1));
        assert_eq!(grown, [true, false, false, false]);
        assert!(has_grown_by(&total(103.0, 0.5), 0.02));
    }

    #[test]
    fn markdown_in_a_name_is_escaped() {
        assert_eq!(code_span("a`|<img>\n"), "`a'\\|<img>\\n`");
    }
}
