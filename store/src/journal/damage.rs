//! What a reader could not read of a journal, and how a run reports that.

use std::ops::Range;

use fathom_schemas::manifest::{Diagnostic, Severity};
use fathom_schemas::units::bytes;

#[derive(Debug, Default)]
pub(super) struct Damage {
    /// How many stretches of bytes, or whole files, are lost.
    places: u64,
    /// A description of the first one.
    first: Option<String>,
}

impl Damage {
    pub fn add_bytes(&mut self, file: &str, range: &Range<u64>) {
        let size = bytes(range.end - range.start);
        self.add(format!("{size} from byte {} of journal/{file} cannot be read", range.start));
    }

    pub fn add_missing_file(&mut self, file: &str) {
        self.add(format!("journal/{file} is missing"));
    }

    fn add(&mut self, place: String) {
        self.places += 1;
        self.first.get_or_insert(place);
    }

    /// The diagnostic that reports the damage. None for a journal that is whole.
    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let first = self.first.as_ref()?;
        let others = match self.places {
            1 => String::new(),
            places => format!(" (the first of {places} places)"),
        };
        let message = format!(
            "The run's journal is damaged: {first}{others}. What was recorded there is missing, and later samples may lack their callers."
        );
        let fix = "Check the disk, and record again. The journal stays in the run's folder.";
        Some(Diagnostic::new(Severity::Error, "journal_damaged", message, fix).times(self.places))
    }
}
