//! A comparison of two runs, or of two ranges of one.
//!
//! Its two *sides* are the *base*, which is compared with, and the *new* one.

use serde::{Deserialize, Serialize};

use crate::filter::TimeRange;
use crate::label::Label;
use crate::named::named_enums;
use crate::row;
use crate::rows::tables;
use crate::table::Table;
use crate::units::{Unit, percent, share, weight};
use crate::work::{Work, per_request_text};

/// A change of less than this share counts as no change, however certain it is.
pub const LEAST_CHANGE: f64 = 0.05;

named_enums! {
    Verdict {
        Same = "same" "No detectable change",
        Slower = "slower" "Slower",
        Faster = "faster" "Faster",
        Larger = "larger" "Larger share",
        Smaller = "smaller" "Smaller share",
        Unknown = "unknown" "Too few samples",
        Incomparable = "incomparable" "Not comparable",
    }

    /// What a comparison has a row for.
    Subject {
        Function = "function" "Function",
        Total = "total" "Function with its callees",
        Module = "module" "Module",
        Line = "line" "Source line",
        Lock = "lock" "Lock",
    }

    Presentation {
        Table = "table" "Table",
        Differential = "differential" "Differential",
        SideBySide = "side-by-side" "Side by side",
    }
}

impl Subject {
    /// The columns that identify a row, besides its name.
    pub fn further_columns(self) -> &'static [&'static str] {
        match self {
            Subject::Function | Subject::Total => &["module"],
            Subject::Line => &["module", "line"],
            Subject::Module | Subject::Lock => &[],
        }
    }
}

/// What a view is compared with, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Baseline {
    pub run: Option<String>,
    pub range: Option<TimeRange>,
    /// Each side's work, in place of what its run says. The base takes the new side's if it has none.
    pub base_work: Option<Work>,
    pub new_work: Option<Work>,
    pub subject: Subject,
    /// Compares shares of each side's whole, in place of amounts.
    pub is_normalised: bool,
    pub presentation: Presentation,
}

impl Baseline {
    pub fn is_chosen(&self) -> bool {
        self.run.is_some() || self.range.is_some()
    }
}

/// A row of a comparison. `base` and `new` are means over the iterations of each side.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub label: Label,
    /// For a line, its place and text.
    pub detail: String,
    /// For a line, its number in the base and on the new side, where it has samples there.
    pub lines: [Option<u32>; 2],
    pub base: f64,
    pub new: f64,
    /// Half the width of the confidence interval of `new - base`, corrected for the number of rows compared.
    pub margin: f64,
    pub verdict: Verdict,
}

/// A change and the ends of its confidence interval, as shares of the base.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RelativeChange {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

/// A change such as `+12.5%`. From 1000% on a decimal says nothing, and would not fit its column.
fn signed_percent(change: f64) -> String {
    let percent = 100.0 * change;
    if percent.abs() < 999.95 { format!("{percent:+.1}%") } else { format!("{percent:+.0}%") }
}

impl Difference {
    fn has_verdict(&self) -> bool {
        !matches!(self.verdict, Verdict::Unknown | Verdict::Incomparable)
    }

    /// The change relative to the base. None if the base is 0.
    pub fn change(&self) -> Option<RelativeChange> {
        if self.base == 0.0 {
            return None;
        }
        let relative = |offset: f64| (self.new - self.base + offset) / self.base.abs();
        Some(RelativeChange { estimate: relative(0.0), low: relative(-self.margin), high: relative(self.margin) })
    }

    pub fn change_text(&self) -> String {
        match self.change() {
            None if self.new == 0.0 => String::new(),
            None => "new".to_owned(),
            Some(_) if self.new == 0.0 => "gone".to_owned(),
            Some(change) => signed_percent(change.estimate),
        }
    }

    pub fn interval_text(&self) -> String {
        match self.change() {
            Some(RelativeChange { low, high, .. }) if self.has_verdict() && self.new != 0.0 => {
                format!("{} to {}", signed_percent(low.max(-1.0)), signed_percent(high))
            }
            _ => String::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Both pairs have the base first, then the new side.
    pub titles: [String; 2],
    pub iterations: [u32; 2],
    /// A sentence on which kinds of noise the intervals cover.
    #[serde(rename = "footing")]
    pub noise_note: String,
    /// Why the runs may not be comparable at all.
    #[serde(rename = "mishap")]
    pub incomparable_reason: Option<String>,
    pub event: String,
    pub unit: Unit,
    /// Where the rows are normalised, the whole that they are shares of.
    pub whole: Option<f64>,
    /// Where costs are per request, each side's requests in a mean iteration. The values of both sides are scaled to
    /// the base's number.
    pub requests: Option<[f64; 2]>,
    /// Why the sides may have done different amounts of work, and how to get a verdict. Only shares are then compared.
    pub unknown_work: Option<String>,
    /// Never normalised. None where the sides measure different things, or their work is unknown.
    pub total: Option<Difference>,
    /// An iteration's elapsed time, where that changed in a way that the CPU time does not explain.
    pub elapsed: Option<Difference>,
    /// The rows that changed, then the unchanged, then the unknown. Each group is ordered by the size of the change.
    pub rows: Vec<Difference>,
    /// What else differs: a label, then its value on each side.
    pub circumstances: Vec<[String; 3]>,
}

impl Comparison {
    /// A row's value, for people.
    pub fn amount(&self, value: f64) -> String {
        match self.whole {
            Some(whole) => percent(share(value.round() as i64, whole.round() as i64)),
            None => self.weight_text(value),
        }
    }

    fn weight_text(&self, value: f64) -> String {
        match self.requests {
            Some([requests, _]) => per_request_text(value / requests, self.unit),
            None => weight(value.round() as i64, self.unit),
        }
    }

    /// The rows as a table of exact values, in the event's unit, per request or as shares. A change and the ends of its
    /// interval are shares of the base.
    pub fn table<'a>(&self, subject: Subject, rows: impl IntoIterator<Item = &'a Difference>) -> Table {
        let is_by_function = matches!(subject, Subject::Function | Subject::Total | Subject::Line);
        let name_column = if is_by_function { "function" } else { subject.name() };
        let mut columns = vec![name_column, "base", "new", "change", "verdict", "change_low", "change_high"];
        columns.extend(subject.further_columns());
        if is_by_function {
            columns.push("variant");
        }

        let whole = self.whole.or(self.requests.map(|[base, _]| base)).unwrap_or(1.0);
        let values = |row: &Difference| {
            let change = row.change();
            let interval = change.filter(|_| row.has_verdict());
            let mut values = row![
                row.label.plain_name(),
                row.base / whole,
                row.new / whole,
                change.map(|change| change.estimate),
                row.verdict.name(),
                interval.map(|interval| interval.low),
                interval.map(|interval| interval.high),
            ];
            if is_by_function {
                values.push((&row.label.module).into());
                if subject == Subject::Line {
                    values.push((&row.detail).into());
                }
                values.push(row.label.variant.clone().into());
            }
            values
        };
        Table::new(&columns, rows.into_iter().map(values))
    }

    pub fn notes(&self) -> String {
        let of_elapsed =
            self.elapsed.as_ref().map(|_| "The difference is in waiting or parallelism, which `threading` shows.");
        let notes =
            [self.incomparable_reason.as_deref(), self.unknown_work.as_deref(), of_elapsed, Some(&self.noise_note)];
        notes.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.total.as_ref().map(|total| total.verdict)
    }

    pub fn verdict_text(&self) -> String {
        let label = self.verdict().map_or("Shares only", Verdict::label);
        if self.elapsed.is_some() { format!("{label} in CPU time") } else { label.to_owned() }
    }

    pub fn headline(&self) -> String {
        let Some(total) = &self.total else {
            let cause = match self.unknown_work {
                Some(_) => "How much work each side did is unknown",
                None => "The runs measure different things",
            };
            return format!("{cause}, so only shares are compared.");
        };
        let [base, new] = [total.base, total.new].map(|value| self.weight_text(value));
        let figures = [total.change_text(), total.interval_text()].into_iter().filter(|text| !text.is_empty());
        let figures = figures.collect::<Vec<_>>().join(", likely ");
        let change = if figures.is_empty() { figures } else { format!(" ({figures})") };
        let per = if self.requests.is_some() { " per request" } else { "" };
        let of_event = format!("{}{per} went from {base} to {new}{change}.", crate::events::title(&self.event));
        let Some(elapsed) = &self.elapsed else { return of_event };
        let [base, new] = [elapsed.base, elapsed.new].map(|ns| weight(ns.round() as i64, Unit::Time));
        format!("{of_event} But elapsed time went from {base} to {new} ({}).", elapsed.change_text())
    }
}

tables! {
    /// A box of a flame graph of both sides, in pre-order.
    Change in "changes" {
        /// 1 for a root, and 0 for the whole.
        depth: u32,
        /// With `depth`, the call path.
        key: u64,
        /// An index into the labels.
        label: u32,
        /// Its total weight in an iteration of the base.
        base: i64,
        /// Its total weight in an iteration of the new side.
        new: i64,
    }
}
