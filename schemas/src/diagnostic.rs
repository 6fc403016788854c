//! Diagnostics: what a run lacks or lost, and how to fix that. Both the recorder and the backend make them.

use serde::{Deserialize, Serialize};

/// The code of the diagnostic that says why a run has no samples.
pub const NO_SAMPLES_CODE: &str = "no_samples";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Error => "error",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnostic {
    /// A stable name for its kind.
    pub code: String,
    pub severity: Severity,
    /// How often it happened.
    pub count: u64,
    pub message: String,
    /// Empty for a shortfall that is too small to matter.
    pub fix: String,
}

impl Diagnostic {
    pub fn new(severity: Severity, code: &str, message: impl Into<String>, fix: impl Into<String>) -> Diagnostic {
        Diagnostic { code: code.to_owned(), severity, count: 1, message: message.into(), fix: fix.into() }
    }

    pub fn info(code: &str, message: impl Into<String>, fix: impl Into<String>) -> Diagnostic {
        Self::new(Severity::Info, code, message, fix)
    }

    pub fn warning(code: &str, message: impl Into<String>, fix: impl Into<String>) -> Diagnostic {
        Self::new(Severity::Warning, code, message, fix)
    }

    /// Whether it is too small to matter, and so left out where space is short.
    pub fn is_negligible(&self) -> bool {
        self.fix.is_empty()
    }

    pub fn times(self, count: u64) -> Diagnostic {
        Diagnostic { count, ..self }
    }
}
