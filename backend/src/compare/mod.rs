//! Two runs, or two ranges of one: what changed, by how much, and whether that is beyond noise.

mod as_sql;
mod carrying;
mod circumstances;
pub(crate) mod matching;
pub(crate) mod mishap;
mod sides;
#[cfg(test)]
mod simulation;
mod source;
mod statistics;
mod subjects;
mod tree;

use fathom_schemas::api::Label;
use fathom_schemas::compare::{Baseline, Comparison, Difference, Subject, Verdict};
use fathom_schemas::events::{CPU_TIME, Derived};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::units::{Unit, duration};

pub use as_sql::as_sql;
pub use sides::Sides;
pub(crate) use sides::{iterations, quantum};
pub use source::{source, source_as_sql};
pub use tree::changes;

use crate::Result;
use crate::analysis::unsampled_kernel_ns;
use crate::profile::Selection;
use matching::Matcher;
use mishap::mishap;
use statistics::{Judgement, Series};

/// Elapsed time is judged as if it were sampled this often.
const ELAPSED_GRAIN_NS: f64 = 1e6;
/// It varies more than CPU time, with whatever else the machine does.
const LEAST_ELAPSED_CHANGE: f64 = 0.2;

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

/// The change in an iteration's elapsed time, if it is large, and if the sides are all the CPU time of whole executions.
fn elapsed(parts: &[Vec<Selection>; 2]) -> Option<Difference> {
    let length = |part: &Selection| {
        let (manifest, mut others) = (part.profile.manifest(), part.filter.clone());
        let range = others.samples.range.take().filter(|range| part.profile.iterations().contains(range))?;
        let is_whole =
            others.samples.threads.is_empty() && others.samples.processes.is_empty() && !part.chooses_by_work();
        let length_ns = range.within(part.profile.span())?.length_ns();
        (is_whole && mishap::is_launch(manifest) && part.event().name == CPU_TIME).then_some(length_ns as f64)
    };
    let [base, new] = parts.each_ref().map(|side| side.iter().map(length).collect::<Option<Vec<f64>>>());
    let (judged, _) = statistics::judge(&Series { values: [base?, new?], quantum: ELAPSED_GRAIN_NS }, &[], false);
    let found = difference(Label::default(), String::new(), judged);
    let is_large = found.change().is_some_and(|[change, ..]| change.abs() >= LEAST_ELAPSED_CHANGE);
    (is_large && matches!(found.verdict, Verdict::Slower | Verdict::Faster)).then_some(found)
}

/// What is known of the noise.
fn footing(sides: &[Selection; 2], parts: &[Vec<Selection>; 2], is_guessed: bool, is_normalised: bool) -> String {
    let counts = parts.each_ref().map(Vec::len);
    let left_out: usize = (0..2)
        .filter(|&side| sides[side].range().is_none())
        .map(|side| sides[side].profile.iterations().len() - counts[side])
        .sum();
    let noise = match counts {
        [1, 1] if is_guessed => "The file does not say what one sample weighs, so even sampling noise is a guess.".to_owned(),
        [1, 1] if sides.iter().any(|side| side.range().is_some()) => "A range is one iteration, so only sampling noise is known.".to_owned(),
        [1, 1] => "With one iteration a side, only sampling noise is known. Record with `--repeat 5` to take in how runs vary.".to_owned(),
        [base, new] => format!("The values are means of {base} and {new} iterations."),
    };
    let [base_ns, new_ns] =
        sides.each_ref().map(|side| side.range()?.within(side.profile.span()).map(TimeRange::length_ns));
    let noise = match base_ns.zip(new_ns).filter(|(base, new)| 20 * (base - new).abs() > *base) {
        Some(_) if !is_normalised => format!("{noise} The ranges differ in length: normalised, they compare by share."),
        _ => noise,
    };
    if left_out == 0 { noise } else { format!("{noise} Left out as failed, cut off or paused: {left_out}.") }
}

pub fn compare(both @ Sides(sides): &Sides, baseline: &Baseline) -> Result<Comparison> {
    let (parts, is_of_locks) = (sides.each_ref().map(iterations), baseline.subject == Subject::Lock);
    let (factor, [(base_quantum, base_guess), (new_quantum, new_guess)]) =
        (both.factor(baseline.is_normalised)?, sides.each_ref().map(quantum));
    let quantum = base_quantum.max(new_quantum * factor);
    let (subjects, mut rows) = subjects::measure(baseline.subject, &Matcher::of(sides), &parts, quantum)?;
    let mut total = match is_of_locks {
        true => Series::sum(&rows, parts.each_ref().map(Vec::len)),
        false => Series {
            values: parts
                .each_ref()
                .map(|side| side.iter().map(|part| (part.total() + unsampled_kernel_ns(part)) as f64).collect()),
            quantum,
        },
    };
    if !is_of_locks {
        rows.iter_mut().chain([&mut total]).flat_map(|row| &mut row.values[1]).for_each(|value| *value *= factor);
    }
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
    let (mishap, mut total) = (mishap(sides, !is_of_locks), difference(Label::default(), String::new(), overall));
    if mishap.as_ref().is_some_and(|mishap| !mishap.allows_verdicts) {
        rows.iter_mut()
            .filter(|row| row.verdict != Verdict::Unknown)
            .for_each(|row| row.verdict = Verdict::Incomparable);
        total.verdict = Verdict::Incomparable;
    }
    Ok(Comparison {
        titles: sides.each_ref().map(title),
        iterations: parts.each_ref().map(|side| side.len() as u32),
        footing: footing(sides, &parts, base_guess || new_guess, baseline.is_normalised),
        elapsed: elapsed(&parts).filter(|elapsed| mishap.is_none() && !is_of_locks && elapsed.verdict != total.verdict),
        mishap: mishap.map(|mishap| mishap.text),
        event: if is_of_locks { Derived::WaitTime.name() } else { &sides[0].event().name }.to_owned(),
        unit: if is_of_locks { Unit::Time } else { sides[0].event().measure() },
        whole,
        total: both.conversion().map(|_| total),
        rows,
        circumstances: circumstances::differing(sides, &parts),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fathom_schemas::view::Query;

    use super::*;
    use crate::profile::Profile;
    use crate::profile::testing::{add_run, block_on};

    /// Each line of a run is repeated, so that it has enough samples for a verdict.
    fn sides(base: &str, new: &str, filter: &str) -> Sides {
        let many = |text: &str| text.split('|').map(|line| format!("{line} 1\n").repeat(200)).collect::<String>();
        let (folder, filter) = (tempfile::tempdir().unwrap(), Query::parse(filter).view().unwrap().filter);
        let [base, new] = [base, new].map(|text| {
            let run = add_run(&fathom_store::Results::new(folder.path()), &many(text));
            let mut profile = Profile::open(&run, crate::profile::Detail::Samples).unwrap();
            profile.snapshot.manifest.status = fathom_schemas::manifest::Status::Complete;
            Arc::new(profile)
        });
        block_on(async { Sides::new(Selection::new(&new, &filter).await?, &base, None).await }).unwrap()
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
    fn each_row_has_its_source_on_the_side_that_sampled_it() {
        let sides = sides("main;old.isra.0|main;both.part.1", "main;new|main;both.part.2", "");
        let shown = |query: &str| {
            let found = source(&sides, &Query::parse(query).view().unwrap())?;
            Ok::<_, crate::Error>(format!("{} in {}", found.function.name, found.base.map_or("new", |_| "base")))
        };
        assert_eq!(shown("function=app/old").unwrap(), "old.isra.0 in base");
        assert_eq!(shown("function=app/new&base-source=true").unwrap(), "new in new");
        assert_eq!(shown("function=app/both").unwrap(), "both.part.2 in new");
        assert_eq!(shown("function=app/both&base-source=true").unwrap(), "both.part.1 in base");
        assert!(shown("function=app/neither").unwrap_err().to_string().contains("no sample has `neither`"));
    }

    #[test]
    fn functions_of_one_name_are_compared_apart() {
        let sides = sides("step@/v1/a.c|step@/v1/b.c", "step@/v2/a.c|step@/v2/b.c|step@/v2/b.c", "");
        assert_eq!(verdicts(&sides, ""), "step (a.c) same|step (b.c) slower");
    }

    #[test]
    fn a_transform_goes_to_the_same_function_of_the_base() {
        let sides = sides("step@a.c|main", "step@a.c|step@b.c|main", "transform=drop:app/step (a.c)");
        assert_eq!(verdicts(&sides, ""), "main same|step (b.c) slower");
    }

    #[test]
    fn a_filter_that_keeps_nothing_of_one_side_gives_no_verdict() {
        let sides = sides("main;old", "main;new", "search=new");
        assert_eq!(verdicts(&sides, ""), "new incomparable");
        assert!(compare(&sides, &Baseline::default()).unwrap().notes().contains("keeps nothing of"));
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
            let bulk = changes(&sides, &Query::parse(query).view().unwrap()).unwrap();
            let name = |row: &fathom_schemas::compare::Change| {
                if row.depth == 0 { "" } else { &bulk.header.labels[row.label as usize].name }
            };
            bulk.rows.iter().map(|row| format!("{} {} {}", name(row), row.base, row.new)).collect::<Vec<_>>().join("|")
        };
        assert_eq!(boxes(""), " 400 400|main 400 400|both 200 400|old 200 0");
        assert_eq!(boxes("inverted=true"), " 400 400|both 200 400|main 200 400|old 200 0|main 200 0");
    }
}
