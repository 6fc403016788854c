//! The findings of I/O. Each pattern has a file, and names the line that has it. The costliest comes first.

mod context;
mod round_trips;
mod small_calls;
mod syncs;

use std::cmp::Reverse;

use fathom_schemas::api::Finding;
use fathom_schemas::measured::lack;
use fathom_schemas::units::{count, counted, percent, share};

use super::coverage::Coverage;
use super::kept::{KeptCalls, Totals};
use crate::analyses::reporting::{Measured, Scope, finding, ranked};
use context::Context;

/// The most findings of one pattern.
const MAX_OF_A_PATTERN: usize = 3;
/// From this part of the elapsed time on, I/O is worth a look even without a pattern.
const NOTABLE_SHARE: f64 = 0.2;

fn unseen(scope: &Scope, coverage: &Coverage) -> Finding {
    let advice = scope.diagnostic(&["io_left_out", "io_lost", "trace_overrun"]).unwrap_or_else(|| {
        "Go and static programs make their calls without the C library. `sudo fathom collect io --no-inject` sees those too."
            .to_owned()
    });
    let text = format!(
        "{} of the {} reads and writes that the kernel counted were not seen, and are missing here. {advice}",
        count(coverage.unseen),
        count(coverage.counted)
    );
    finding("io_unseen", text)
}

/// What to say where no pattern was found: where the time went, or that it did not go to I/O.
fn overview(context: &Context) -> Finding {
    let kept = context.kept;
    // A call on a socket or pipe may only be waiting for work. A round trip is a wait for something that was asked for.
    let mut lines = kept.totals_by(|calls| calls.are_on_path().then_some(calls.caller));
    for (line, totals) in kept.totals_by(|calls| (calls.op.round_trips > 0).then_some(calls.caller)) {
        lines.entry(line).or_default().round_trip_ns = totals.round_trip_ns;
    }
    let all_ns = lines.values().fold(0, |sum: i64, totals| sum.saturating_add(totals.cost_ns()));
    let is_notable = share(all_ns, context.elapsed_ns) >= NOTABLE_SHARE;
    let Some(&(line, totals)) = ranked(lines, Totals::cost_ns).first().filter(|_| is_notable) else {
        let text = format!(
            "No wasteful I/O: of its {}, those on files and the round trips took {} of the elapsed time. Run `hotspots` or \
             `threading` for the rest.",
            counted(kept.totals(|_| true).calls, "call"),
            percent(share(all_ns, context.elapsed_ns))
        );
        return finding("io_light", text);
    };
    let text = format!(
        "No wasteful pattern of calls. The most I/O time is in {}, on {}: {}.",
        context.scope.describe(line),
        context.main_file_of(line, |calls| calls.are_on_path() || calls.op.round_trips > 0),
        context.time_text(totals.cost_ns())
    );
    context.finding_at(line, "io_time", text)
}

pub fn all<'a>(scope: &Scope<'a>, kept: &Measured<KeptCalls<'a>>, coverage: Option<&Coverage>) -> Vec<Finding> {
    let kept = match kept {
        Ok(kept) => kept,
        Err(reason) => {
            let counted =
                coverage.map(|coverage| format!(" The kernel counted {} reads and writes.", count(coverage.counted)));
            return vec![finding(lack::IO, format!("{reason}{}", counted.unwrap_or_default()))];
        }
    };
    let context = Context::new(scope, kept);
    let mut found = Vec::new();
    for find in [round_trips::find, syncs::find, small_calls::find] {
        let mut of_pattern = find(&context);
        of_pattern.sort_by_cached_key(|found| (Reverse(found.cost_ns), found.finding.text.clone()));
        found.extend(of_pattern.into_iter().take(MAX_OF_A_PATTERN));
    }
    found.sort_by_key(|found| Reverse(found.cost_ns));
    let mut findings: Vec<Finding> = found.into_iter().map(|found| found.finding).collect();
    match coverage.filter(|coverage| coverage.is_short()) {
        Some(coverage) => findings.push(unseen(scope, coverage)),
        None if findings.is_empty() => findings.push(overview(&context)),
        None => {}
    }
    findings
}
