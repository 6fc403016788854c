//! Two runs, or two ranges of one: what changed, by how much, and whether that is beyond noise.

mod as_sql;
mod circumstances;
mod matching;
#[cfg(test)]
mod simulation;
mod statistics;
mod subjects;
mod tree;

use std::sync::Arc;

use fathom_schemas::api::Label;
use fathom_schemas::compare::{Baseline, Comparison, Difference, Subject, Verdict};
use fathom_schemas::events::Derived;
use fathom_schemas::filter::{Filter, TimeRange};
use fathom_schemas::units::duration;

pub use as_sql::as_sql;
pub use tree::changes;

use crate::Result;
use crate::profile::{Profile, Selection};
use matching::Matcher;
use statistics::{Judgement, Series};

/// In an import without times, weights from here up are taken for periods, and smaller ones for counts of samples.
const LEAST_PERIOD: i64 = 10_000;

/// The base, then the new.
pub struct Sides([Selection; 2]);

/// The same filter for another run, whose processes, threads and modules can be matched only by name.
fn carried_over(filter: &Filter, from: &Profile, to: &Profile) -> Filter {
    let by_name = |ids: &[u32], from: Vec<&String>, to: Vec<&String>| {
        let same = (0..).zip(to).filter(|(_, name)| ids.iter().any(|&id| from.get(id as usize) == Some(name)));
        // An empty list would keep everything.
        same.map(|(id, _)| id).chain((!ids.is_empty()).then_some(u32::MAX)).collect()
    };
    let [processes, their_processes] = [from, to].map(|run| run.tasks.processes.iter().map(|row| &row.name).collect());
    let [threads, their_threads] = [from, to].map(|run| run.tasks.threads.iter().map(|row| &row.name).collect());
    let mut filter = filter.clone();
    filter.samples.processes = by_name(&filter.samples.processes, processes, their_processes);
    filter.samples.threads = by_name(&filter.samples.threads, threads, their_threads);
    let is_missing = |module: &&mut String| to.code.modules.iter().all(|row| row.name != **module);
    filter
        .shape
        .transforms
        .iter_mut()
        .map(|transform| &mut transform.function.module)
        .filter(is_missing)
        .for_each(String::clear);
    filter
}

impl Sides {
    /// The base gets the filter of `new`, and `base_range` in place of its range. Without that, another run gets the same range.
    pub async fn new(new: Selection, base: &Arc<Profile>, base_range: Option<TimeRange>) -> Result<Sides> {
        let is_same_run = base.snapshot.run.path() == new.profile.snapshot.run.path();
        let mut filter = if is_same_run { new.filter.clone() } else { carried_over(&new.filter, &new.profile, base) };
        filter.samples.range = base_range.or(new.range().filter(|_| !is_same_run));
        filter.samples.event = Some(new.event().name.clone());
        let base = Selection::new(base, &filter).await?;
        if base.event().unit != new.event().unit {
            return Err(format!(
                "one run counts in `{}` and the other in `{}`. Compare runs that have the same unit",
                base.event().unit,
                new.event().unit
            )
            .into());
        }
        Ok(Sides([base, new]))
    }
}

/// A range counts as one iteration. A last iteration that failed or was cut off is left out.
fn iterations(side: &Selection) -> Vec<Selection> {
    let mut ranges = side.range().map_or_else(|| side.profile.iterations(), |range| vec![range]);
    if ranges.len() > 1 && side.profile.manifest().tally.exit_code != Some(0) {
        ranges.pop();
    }
    ranges.into_iter().map(|range| side.during(range)).collect()
}

/// The weight of one sample.
fn quantum(side: &Selection) -> f64 {
    if side.profile.manifest().has_times() {
        return (side.samples.weight_by_thread.iter().sum::<i64>() as f64 / side.samples.count.max(1) as f64).max(1.0);
    }
    side.by_stack().iter().map(|(_, weight)| weight.abs()).min().filter(|&least| least >= LEAST_PERIOD).unwrap_or(1)
        as f64
}

fn title(side: &Selection) -> String {
    let (run, name) = (side.profile.snapshot.run.id(), side.profile.manifest().name.iter());
    let range = side.range().and_then(|range| range.within(side.profile.span()));
    let range = range.map(|range| format!("from {} to {}", duration(range.start_ns), duration(range.end_ns)));
    [run.to_owned()].into_iter().chain(name.cloned()).chain(range).collect::<Vec<_>>().join(" ")
}

fn difference(
    label: Label,
    detail: String,
    Judgement { means: [base, new], margin, verdict }: Judgement,
) -> Difference {
    Difference { label, detail, base, new, margin, verdict }
}

pub fn compare(Sides(sides): &Sides, baseline: &Baseline) -> Result<Comparison> {
    let (parts, is_of_locks) = (sides.each_ref().map(iterations), baseline.subject == Subject::Lock);
    let quantum = sides.iter().map(quantum).fold(1.0, f64::max);
    let (subjects, mut rows) = subjects::measure(baseline.subject, &Matcher::new(sides), &parts, quantum)?;
    let total = match is_of_locks {
        true => Series::sum(&rows, parts.each_ref().map(Vec::len)),
        false => Series {
            values: parts.each_ref().map(|side| side.iter().map(|part| part.total() as f64).collect()),
            quantum,
        },
    };
    let whole = baseline.is_normalised.then(|| total.means()[0]).filter(|&whole| whole > 0.0);
    if let Some(whole) = whole {
        rows.iter_mut().for_each(|row| row.scale_to(whole, &total));
    }
    let (overall, judged) = statistics::judge(&total, &rows, whole.is_some());
    let mut rows: Vec<_> =
        subjects.into_iter().zip(judged).map(|((label, detail), judged)| difference(label, detail, judged)).collect();
    let rank = |row: &Difference| (row.verdict == Verdict::Unknown, row.verdict == Verdict::Same);
    rows.sort_by(|a, b| {
        rank(a)
            .cmp(&rank(b))
            .then((b.new - b.base).abs().total_cmp(&(a.new - a.base).abs()))
            .then_with(|| a.label.name.cmp(&b.label.name))
    });
    Ok(Comparison {
        titles: sides.each_ref().map(title),
        iterations: parts.each_ref().map(|side| side.len() as u32),
        event: if is_of_locks { Derived::WaitTime.name() } else { &sides[1].event().name }.to_owned(),
        is_time: is_of_locks || sides[1].event().is_time(),
        whole,
        total: difference(Label::default(), String::new(), overall),
        rows,
        circumstances: circumstances::differing(sides, &parts),
    })
}

#[cfg(test)]
mod tests {
    use fathom_schemas::view::Query;

    use super::*;
    use crate::profile::testing::{block_on, select};

    /// Each line of a run is repeated, so that it has enough samples for a verdict.
    fn sides(base: &str, new: &str, filter: &str) -> Sides {
        let many = |text: &str| text.split('|').map(|line| format!("{line} 1\n").repeat(200)).collect::<String>();
        let (folder, filter) = (tempfile::tempdir().unwrap(), filter.to_owned());
        let run = crate::profile::testing::add_run(&fathom_store::Results::new(folder.path()), &many(base));
        let base = Arc::new(Profile::open(&run, crate::profile::Detail::Samples).unwrap());
        block_on(Sides::new(select(&many(new), &filter), &base, None)).unwrap()
    }

    fn verdicts(sides: &Sides, query: &str) -> String {
        let mut rows = compare(sides, &Query::parse(query).view().unwrap().baseline).unwrap().rows;
        rows.sort_by_key(|row| row.label.name.clone());
        rows.iter().map(|row| format!("{} {}", row.label.name, row.verdict.name())).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn functions_match_despite_suffixes_and_inlining() {
        let sides =
            sides("main;parse.isra.0|main;draw;fill|main;old", "main;parse.constprop.2|main;draw;+fill|main;new", "");
        assert_eq!(verdicts(&sides, ""), "fill same|new slower|old faster|parse same");
        assert_eq!(verdicts(&sides, "by=module"), "app same");
    }

    #[test]
    fn normalised_shares_ignore_the_length_of_a_run() {
        let sides = sides("main;a|main;b", "main;a|main;a|main;b|main;b", "");
        assert_eq!(verdicts(&sides, "by=total"), "a slower|b slower|main slower");
        assert_eq!(verdicts(&sides, "by=total&normalised=true"), "a same|b same|main same");
    }

    #[test]
    fn removed_code_keeps_its_box_in_either_direction() {
        let sides = sides("main;old|main;both", "main;both|main;both", "");
        let boxes = |query: &str| {
            let bulk = changes(&sides, &Query::parse(query).view().unwrap());
            let name = |row: &fathom_schemas::compare::Change| {
                if row.depth == 0 { "" } else { &bulk.header.labels[row.label as usize].name }
            };
            bulk.rows.iter().map(|row| format!("{} {} {}", name(row), row.base, row.new)).collect::<Vec<_>>().join("|")
        };
        assert_eq!(boxes(""), " 400 400|main 400 400|both 200 400|old 200 0");
        assert_eq!(boxes("inverted=true"), " 400 400|both 200 400|main 200 400|old 200 0|main 200 0");
    }
}
