//! How far a run's numbers can be trusted: the rows of the summary's Trust panel, and the diagnostics behind them.

use fathom_schemas::api::TrustItem;
use fathom_schemas::manifest::{Diagnostic, Severity};
use fathom_schemas::units::share;

use crate::model::Selection;

/// A shortfall under this share of the time is counted, but not flagged.
pub const NOTABLE_SHARE: f64 = 0.01;

#[derive(Debug, Default)]
pub struct DataQuality {
    pub items: Vec<TrustItem>,
    /// The worst first.
    pub diagnostics: Vec<Diagnostic>,
}

/// A part of the profile that lacks something, such as symbols.
pub struct Shortfall<'a> {
    pub weight: i64,
    pub code: &'a str,
    pub message: String,
    pub fix: &'a str,
}

impl DataQuality {
    pub(super) fn add_item(&mut self, label: &str, value: impl Into<String>, fix: Option<&str>) {
        self.items.push(TrustItem { label: label.to_owned(), value: value.into(), fix: fix.map(str::to_owned) });
    }

    /// Returns the shortfall's fix if it is large enough to flag.
    pub(super) fn add_shortfall<'a>(&mut self, unfiltered: &Selection, shortfall: Shortfall<'a>) -> Option<&'a str> {
        let Shortfall { weight, code, message, fix } = shortfall;
        let part = share(weight, unfiltered.total());
        let severity = if part >= NOTABLE_SHARE { Severity::Warning } else { Severity::Info };
        if weight > 0 {
            let samples = (part * unfiltered.samples.count as f64).round().max(1.0) as u64;
            self.diagnostics.push(Diagnostic::new(severity, code, message, fix).times(samples));
        }
        (severity == Severity::Warning).then_some(fix)
    }
}
