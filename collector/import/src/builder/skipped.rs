//! Counts the records that an import leaves out, for the run's diagnostics.

use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::text::clip;
use fathom_schemas::units::counted;

const MAX_PLACE_CHARS: usize = 200;

#[derive(Default)]
pub struct SkippedRecords {
    groups: Vec<Group>,
}

/// The records that were skipped for one reason.
struct Group {
    reason: &'static str,
    count: u64,
    /// Where in the file the first of them is, such as `line 3`.
    first_place: String,
}

impl SkippedRecords {
    pub fn add(&mut self, reason: &'static str, place: impl FnOnce() -> String) {
        match self.groups.iter_mut().find(|group| group.reason == reason) {
            Some(group) => group.count += 1,
            None => {
                let first_place = clip(&place(), MAX_PLACE_CHARS).into_owned();
                self.groups.push(Group { reason, count: 1, first_place });
            }
        }
    }

    pub fn diagnostic(&self) -> Option<Diagnostic> {
        if self.groups.is_empty() {
            return None;
        }
        let groups: Vec<String> = self.groups.iter().map(Group::describe).collect();
        let message = format!("Skipped in the import: {}.", groups.join("; "));
        let total = self.groups.iter().map(|group| group.count).sum();
        Some(Diagnostic::warning("records_skipped", message, "Look at those places in the file.").times(total))
    }
}

impl Group {
    fn describe(&self) -> String {
        format!("{} {} (first at {})", counted(self.count as i64, "record"), self.reason, self.first_place)
    }
}
