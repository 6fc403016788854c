//! How much work a run did: whether it is the same each time, and how many requests it was.

use fathom_schemas::manifest::{Manifest, RecordedTarget};
use fathom_schemas::units::{SECOND_NS, duration, parse_duration};
use fathom_schemas::work::{LoadEnd, RequestCost, Work};

use crate::model::Selection;

/// How much longer than its stated time a timed load may take, to start and to end. With a unit there is less doubt
/// that a number is a time, so it gets more.
const BARE_NUMBER_SLACK_NS: i64 = 200_000_000;
const WITH_UNIT_SLACK_NS: i64 = 1_500_000_000;

/// The time for which a load runs, if its command line states one and it did take that long each time. Such a load,
/// as `sleep 10` is, gives a faster server more to do.
fn stated_time_ns(command: &str, ends: &[LoadEnd]) -> Option<i64> {
    let words = command.split(|c: char| !c.is_alphanumeric() && !"./:".contains(c));
    words.into_iter().find_map(|word| {
        // The value of a short option may follow its letter at once.
        let value = word.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(word);
        let stated_ns = parse_duration(value, SECOND_NS).ok().filter(|&ns| ns >= SECOND_NS / 2)?;
        let has_unit = value.ends_with(char::is_alphabetic);
        let slack_ns = stated_ns / 50 + if has_unit { WITH_UNIT_SLACK_NS } else { BARE_NUMBER_SLACK_NS };
        let is_that_long = |end: &LoadEnd| (stated_ns..=stated_ns + slack_ns).contains(&end.elapsed_ns);
        (!ends.is_empty() && ends.iter().all(is_that_long)).then_some(stated_ns)
    })
}

pub fn is_attach(manifest: &Manifest) -> bool {
    !matches!(manifest.target, None | Some(RecordedTarget::Launch { .. }))
}

/// Why another run of the same command might cover another amount of work. It completes a sentence about the run.
pub fn why_not_fixed(manifest: &Manifest) -> Option<String> {
    let Some(load) = &manifest.load else {
        return is_attach(manifest).then(|| "is an attach with no load command".to_owned());
    };
    match manifest.load_exit_code() {
        None if manifest.iterations() == 1 => Some("ended before its load did".to_owned()),
        Some(code @ 1..) if manifest.iterations() == 1 => Some(format!("has a load that ended with status {code}")),
        _ => {
            let good_ends: Vec<LoadEnd> =
                manifest.tally.loads.iter().copied().filter(|end| end.exit_code == 0).collect();
            let stated_ns = stated_time_ns(&load.command, &good_ends)?;
            Some(format!("has a load that runs for a fixed time, {}", duration(stated_ns)))
        }
    }
}

/// Whether all that a count of requests refers to in the last iteration was recorded.
fn covers_last_count(manifest: &Manifest) -> bool {
    let is_plain_attach = is_attach(manifest) && manifest.load.is_none();
    let is_paused_from_outside = manifest.tally.paused_ns > 0 && !manifest.tally.is_steered_by_target;
    (is_plain_attach || manifest.is_last_iteration_whole())
        && !is_paused_from_outside
        && manifest.tally.kept_from_ns == 0
}

/// The work that was given when the run was recorded. A count is of a whole iteration, so it needs one.
pub fn recorded_work(manifest: &Manifest) -> Option<&Work> {
    let has_whole_iteration = manifest.iterations() > 1 || covers_last_count(manifest);
    manifest.work.as_ref().filter(|work| has_whole_iteration || matches!(work, Work::Task(_)))
}

/// The tasks or frames of this name that begin in the selection's range, outside the pauses.
pub fn count_tasks(selection: &Selection, name: &str) -> u64 {
    let annotations = &selection.profile.annotations;
    let range = selection.span();
    let pauses = selection.profile.pauses();
    let is_recorded = |time_ns| range.contains(time_ns) && !pauses.iter().any(|pause| pause.contains(time_ns));
    let spans = annotations.spans.iter().filter(|span| annotations.name(span.name) == name);
    spans.filter(|span| is_recorded(span.range.start_ns)).count() as u64
}

/// What one request costs, if the selection has `weight` in all. A filter on a task makes each such task a request.
pub fn per_request(selection: &Selection, weight: i64) -> Option<RequestCost> {
    let manifest = selection.profile.manifest();
    let requests = match (&selection.filter.samples.task, &manifest.work) {
        (Some(name), _) | (None, Some(Work::Task(name))) => count_tasks(selection, name),
        (None, Some(Work::Count(count))) if selection.range().is_none() && covers_last_count(manifest) => {
            count.saturating_mul(manifest.iterations().into())
        }
        _ => 0,
    };
    (requests > 0).then(|| RequestCost { requests, weight: weight as f64 / requests as f64 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_timed_if_it_takes_as_long_as_its_command_says() {
        let stated = |command: &str, lengths_ms: &[i64]| {
            let ends = Vec::from_iter(lengths_ms.iter().map(|ms| LoadEnd { exit_code: 0, elapsed_ns: ms * 1_000_000 }));
            stated_time_ns(command, &ends).map(|ns| ns / SECOND_NS)
        };
        assert_eq!(stated("sleep 10", &[10_002]), Some(10));
        assert_eq!(stated("client -t2 -c8 -d3s http://127.0.0.1:8000/", &[3_100, 3_020]), Some(3));
        assert_eq!(stated("client --run-time=1m", &[60_900]), Some(60));
        assert_eq!(stated("client -n 300 -c 4 http://host/4", &[4_050, 4_400]), None);
        assert_eq!(stated("client -n 300 --timeout 30s", &[2_000]), None);
    }
}
