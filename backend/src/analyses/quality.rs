//! How far a run's numbers can be trusted: the rows of the summary's Trust panel, and the diagnostics behind them.

use fathom_schemas::api::TrustItem;
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::units::share;

use crate::model::Selection;

/// A shortfall under this share of the time changes no finding, so it is counted and gets no advice.
pub const NOTABLE_SHARE: f64 = 0.03;
/// The same for one of fewer samples, as any program has a few in its loader.
const NOTABLE_SAMPLES: u64 = 5;

#[derive(Debug, Default)]
pub struct DataQuality {
    pub items: Vec<TrustItem>,
    /// The phrases of the one line that stands for the items.
    pub headline: Vec<String>,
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
        let samples = (part * unfiltered.samples.count as f64).round().max(1.0) as u64;
        // The rows of a file without times are sums of samples.
        let is_notable =
            part >= NOTABLE_SHARE && (samples >= NOTABLE_SAMPLES || !unfiltered.profile.manifest().has_times());
        if is_notable {
            self.diagnostics.push(Diagnostic::warning(code, message, fix).times(samples));
        } else if weight > 0 {
            self.diagnostics.push(Diagnostic::info(code, message, "").times(samples));
        }
        is_notable.then_some(fix)
    }
}
