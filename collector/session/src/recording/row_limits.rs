//! Counts the rows that a viewer holds in memory, so that a recording ends before it becomes too large to open.
//!
//! A *flight recorder* is a run with `--keep-last`. The rows that it has dropped do not count.

use std::collections::VecDeque;

use fathom_core::RunNs;
use fathom_schemas::manifest::Diagnostic;
use fathom_schemas::stored::{MAX_TRACED, MAX_WAITS};
use fathom_schemas::units::count;
use fathom_store::journal::Commit;

#[derive(Clone, Copy, Default)]
struct RowCounts {
    waits: usize,
    /// Allocations, accesses, GPU operations, awaits and I/O calls.
    traced: u64,
}

pub struct RowLimits {
    kept: RowCounts,
    /// The commits that a flight recorder has yet to drop, oldest first. None for a run that keeps everything.
    commits: Option<VecDeque<(RunNs, RowCounts)>>,
}

impl RowLimits {
    pub fn new(is_flight_recorder: bool) -> RowLimits {
        RowLimits { kept: RowCounts::default(), commits: is_flight_recorder.then(VecDeque::new) }
    }

    pub fn add(&mut self, commit: &Commit, time: RunNs) {
        let traced = commit.allocations.len()
            + commit.accesses.len()
            + commit.gpu_ops.len()
            + commit.awaits.len()
            + commit.io_ops.len();
        let rows = RowCounts { waits: commit.waits.len(), traced: traced as u64 };
        self.kept.waits += rows.waits;
        self.kept.traced += rows.traced;
        if let Some(commits) = &mut self.commits {
            commits.push_back((time, rows));
        }
    }

    /// A warning, if the commits from `kept_from` on have reached a limit.
    pub fn check(&mut self, kept_from: RunNs) -> Option<Diagnostic> {
        if let Some(commits) = &mut self.commits {
            while let Some((_, dropped)) = commits.pop_front_if(|(time, _)| *time < kept_from) {
                self.kept.waits -= dropped.waits;
                self.kept.traced -= dropped.traced;
            }
        }
        let (code, limit) = if self.kept.waits >= MAX_WAITS {
            ("too_many_waits", format!("{} waits", count(MAX_WAITS as i64)))
        } else if self.kept.traced >= MAX_TRACED {
            (
                "too_many_rows",
                format!(
                    "{} rows of allocations, accesses, GPU operations, awaits and I/O calls",
                    count(MAX_TRACED as i64)
                ),
            )
        } else {
            return None;
        };
        let fix = "Record a part of the run, with --resume-after, --duration or a short --keep-last.";
        Some(Diagnostic::warning(code, format!("Recording stopped at the limit of {limit}."), fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flight_recorder_is_full_only_by_the_rows_that_it_keeps() {
        let commit = Commit { waits: vec![Default::default(); MAX_WAITS / 100], ..Commit::default() };
        let mut limits = RowLimits::new(true);
        for time in 0..100 {
            limits.add(&commit, RunNs(time));
        }
        assert_eq!(limits.check(RunNs(0)).unwrap().code, "too_many_waits");
        assert!(limits.check(RunNs(1)).is_none());
    }
}
