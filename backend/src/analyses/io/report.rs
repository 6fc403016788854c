//! The report of I/O: its metrics, the bar of its time, and its findings.

use fathom_schemas::analysis_report::{AnalysisReport, Bar, Metric, Tone};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::units::Unit;

use super::coverage::Coverage;
use super::findings;
use super::kept::{KeptCalls, Totals};
use super::sections::{Family, section};
use crate::analyses::reporting::{Measured, Scope, bar_part, metric};

fn metrics(scope: &Scope, kept: &Measured<KeptCalls>, coverage: &Measured<Coverage>) -> Vec<Metric> {
    let totals = kept.as_ref().map(|kept| kept.totals(|_| true));
    let total = |amount: fn(&Totals) -> i64| totals.map(|totals| amount(&totals) as f64).map_err(String::clone);
    let on_paths = kept.as_ref().map(|kept| kept.totals(|calls| calls.are_on_path()).io_ns as f64);
    let of_run = |amount: fn(&Coverage) -> i64| match coverage {
        _ if !scope.is_unfiltered() => Err("The kernel counts only for the whole run.".to_owned()),
        Ok(coverage) => Ok(amount(coverage) as f64),
        Err(reason) => Err(reason.clone()),
    };
    vec![
        metric(0, "io_ns", "Time in I/O Calls", Unit::Time, total(|totals| totals.io_ns)),
        metric(1, "file_ns", "On Files", Unit::Time, on_paths.map_err(String::clone)),
        metric(0, "io_calls", "I/O Calls", Unit::Count, total(|totals| totals.calls)),
        metric(1, "io_errors", "Failed", Unit::Count, total(|totals| totals.errors)),
        metric(1, "syncs", "Syncs", Unit::Count, total(|totals| totals.syncs)),
        metric(1, "round_trips", "Round Trips", Unit::Count, total(|totals| totals.round_trips)),
        metric(1, "replies", "Replies to Clients", Unit::Count, total(|totals| totals.replies)),
        metric(0, "read_bytes", "Read", Unit::Bytes, total(|totals| totals.read_bytes)),
        metric(0, "written_bytes", "Written", Unit::Bytes, total(|totals| totals.written_bytes)),
        metric(0, "counted_calls", "Reads and Writes, by the Kernel's Count", Unit::Count, of_run(|run| run.counted)),
        metric(1, "unseen_calls", "Not Seen", Unit::Count, of_run(|run| run.unseen)),
    ]
}

fn time_bar(kept: &KeptCalls) -> Bar {
    let by_family = kept.totals_by(|calls| Some(Family::of(calls)));
    let part = |family: Family| {
        let (label, tone) = match family {
            Family::Reads => ("Reads", Tone::Blue),
            Family::Writes => ("Writes", Tone::Orange),
            Family::Syncs => ("Syncs", Tone::Red),
            Family::Waits => ("Waits", Tone::Grey),
            Family::Other => ("Other", Tone::Olive),
        };
        bar_part(label, tone, by_family.get(&family).map_or(0, |totals| totals.io_ns) as f64)
    };
    Bar { title: "Time in I/O Calls".to_owned(), unit: Unit::Time, parts: Family::ALL.map(part).to_vec() }
}

pub fn report(scope: &Scope) -> AnalysisReport {
    let kept = KeptCalls::of(scope);
    let coverage = Coverage::of(scope.profile);
    AnalysisReport {
        findings: findings::all(scope, &kept, coverage.as_ref().ok()),
        metrics: metrics(scope, &kept, &coverage),
        bars: kept.iter().map(time_bar).collect(),
        sections: Listing::of(Analysis::Io).iter().map(|&listing| section(scope, &kept, listing)).collect(),
        ..AnalysisReport::default()
    }
}
