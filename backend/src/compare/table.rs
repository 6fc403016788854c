//! The table of a comparison: each row's change and verdict, the total, and the notes on how far they can be trusted.

use fathom_schemas::compare::{Baseline, Comparison, Difference, Subject, Verdict};
use fathom_schemas::events::{CPU_TIME, Derived};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::units::{Unit, count};

use super::basis::Basis;
use super::completeness::{is_launch, why_incomparable};
use super::environment;
use super::per_side::{PerSide, Side};
use super::rows::{Heading, Rows, measure};
use super::sides::{Sides, iterations, recorded_range, title};
use super::statistics::{Judgement, Series, judge};
use crate::Result;
use crate::analyses::SampleWeight;
use crate::analyses::hotspots::unsampled_kernel_ns;
use crate::analyses::work::is_attach;
use crate::model::Selection;

/// Elapsed time is judged as if it were sampled this often.
const ELAPSED_RESOLUTION_NS: f64 = 1e6;
/// The smallest relative change in elapsed time that is reported. That varies more than CPU time, with whatever else
/// the machine does.
const LEAST_ELAPSED_CHANGE: f64 = 0.2;

fn difference(
    Heading { label, detail, lines }: Heading,
    Judgement { means, margin, verdict }: Judgement,
) -> Difference {
    Difference { label, detail, lines: lines.into(), base: means.base, new: means.new, margin, verdict }
}

/// The elapsed time of an iteration. None unless the selection is all the CPU time of one execution of a launched
/// program or of a load.
fn execution_ns(iteration: &Selection) -> Option<f64> {
    let samples = &iteration.filter.samples;
    let manifest = iteration.profile.manifest();
    let index = iteration.profile.iterations().iter().position(|&range| Some(range) == samples.range)?;
    let is_whole_execution = samples.threads.is_empty()
        && samples.processes.is_empty()
        && !iteration.filters_by_stack_or_task()
        && iteration.event().name == CPU_TIME;
    let elapsed_ns = if is_launch(manifest) {
        recorded_range(iteration)?.length_ns()
    } else {
        manifest.tally.loads.get(index)?.elapsed_ns
    };
    is_whole_execution.then_some(elapsed_ns as f64)
}

/// The change in an iteration's elapsed time, if it is large.
fn elapsed_change(iterations: &PerSide<Vec<Selection>>) -> Option<Difference> {
    let lengths = iterations.map(|iterations| iterations.iter().map(execution_ns).collect::<Option<Vec<f64>>>());
    let values = PerSide { base: lengths.base?, new: lengths.new? };
    let is_normalised = false;
    let (judgement, _) = judge(&Series { values, sample_weight: ELAPSED_RESOLUTION_NS }, &[], is_normalised);
    let elapsed = difference(Heading::default(), judgement);
    let is_large = elapsed.change().is_some_and(|change| change.estimate.abs() >= LEAST_ELAPSED_CHANGE);
    (is_large && matches!(elapsed.verdict, Verdict::Slower | Verdict::Faster)).then_some(elapsed)
}

/// `--repeat` does not apply to those.
fn is_timed_attach(selection: &Selection) -> bool {
    let manifest = selection.profile.manifest();
    is_attach(manifest) && manifest.load.is_none()
}

/// Says what is known of the noise, given the number of iterations that were compared.
fn noise_note(
    selections: &PerSide<Selection>,
    compared: PerSide<usize>,
    is_weight_guessed: bool,
    is_scaled: bool,
) -> String {
    let mut note = if compared.base != 1 || compared.new != 1 {
        format!("The values are means of {} and {} iterations.", compared.base, compared.new)
    } else if is_weight_guessed {
        "The file does not say what one sample weighs, so even sampling noise is a guess.".to_owned()
    } else if selections.iter().any(|selection| selection.range().is_some()) {
        "A range is one iteration, so only sampling noise is known.".to_owned()
    } else if selections.iter().any(is_timed_attach) {
        "With one iteration a side, only sampling noise is known.".to_owned()
    } else {
        "With one iteration a side, only sampling noise is known. Record with `--repeat 5` to take in how runs vary."
            .to_owned()
    };
    let lengths = selections.map(|selection| recorded_range(selection).map(TimeRange::length_ns));
    if let PerSide { base: Some(base_ns), new: Some(new_ns) } = lengths
        && 20 * (base_ns - new_ns).abs() > base_ns
        && !is_scaled
    {
        note += " The ranges differ in length: normalised, they compare by share.";
    }
    let mut left_out = 0;
    for side in Side::BOTH {
        if selections[side].range().is_none() {
            left_out += selections[side].profile.iterations().len() - compared[side];
        }
    }
    if left_out > 0 {
        note += &format!(" Left out as failed, cut off or paused: {left_out}.");
    }
    note
}

/// Says what is assumed of the sides' work, where that may be wrong.
fn work_note(selections: &PerSide<Selection>, basis: &Basis, total: &Difference) -> Option<String> {
    if let Some(requests) = basis.mean_requests() {
        let [base, new] = requests.map(|requests| count(requests.round() as i64)).into();
        return Some(format!("Costs are per request, of {base} and {new} in an iteration."));
    }
    let manifests = selections.map(|selection| selection.profile.manifest());
    let loads = manifests.map(|manifest| manifest.load.as_ref().zip(manifest.tally.loads.first()));
    let ((base, base_end), (new, new_end)) = loads.base.zip(loads.new).filter(|_| basis.needs_equal_work())?;
    let is_equally_long = 50 * (base_end.elapsed_ns - new_end.elapsed_ns).abs() < base_end.elapsed_ns;
    let doubt = if base.command != new.command {
        "The load commands differ. If their amounts of work do too"
    } else if is_equally_long && total.verdict != Verdict::Same {
        "Both loads took equally long. If they run for a fixed time"
    } else {
        return None;
    };
    Some(format!("{doubt}, give each side's requests with `--base-work N --work N`."))
}

/// A share grows when others shrink, so where the work is unknown it is not called slower or faster.
fn as_share_verdict(verdict: Verdict) -> Verdict {
    match verdict {
        Verdict::Slower => Verdict::Larger,
        Verdict::Faster => Verdict::Smaller,
        other => other,
    }
}

/// Puts the changed rows first, then the unchanged, then the unknown. Within each, the largest change is first.
fn sort(rows: &mut [Difference]) {
    let rank = |row: &Difference| (row.verdict == Verdict::Unknown, row.verdict == Verdict::Same);
    let size = |row: &Difference| (row.new - row.base).abs();
    rows.sort_by(|a, b| {
        rank(a).cmp(&rank(b)).then(size(b).total_cmp(&size(a))).then_with(|| a.label.name.cmp(&b.label.name))
    });
}

pub fn compare(sides: &Sides, baseline: &Baseline) -> Result<Comparison> {
    let selections = &sides.selections;
    let iterations = selections.map(iterations);
    let compares_samples = baseline.subject != Subject::Lock;
    let basis = Basis::of(selections, baseline)?;
    let factor = sides.factor(basis.is_normalised)?;
    let sample_weights = selections.map(SampleWeight::of);
    let sample_weight = sample_weights.base.value.max(sample_weights.new.value * factor);

    let Rows { headings, mut series } = measure(baseline.subject, &iterations, sample_weight)?;
    let mut total = if compares_samples {
        let weight = |iteration: &Selection| (iteration.total() + unsampled_kernel_ns(iteration)) as f64;
        let mut total = Series { values: iterations.map(|all| all.iter().map(weight).collect()), sample_weight };
        total.scale_new_side(factor);
        for row in &mut series {
            row.scale_new_side(factor);
        }
        total
    } else {
        Series::sum(&series, iterations.map(Vec::len))
    };
    if let Some(scales) = basis.scales() {
        for row in series.iter_mut().chain([&mut total]) {
            row.scale_iterations(&scales);
        }
    }
    let whole = Some(total.means().base).filter(|&whole| basis.is_normalised && whole > 0.0);
    if let Some(whole) = whole {
        for row in &mut series {
            row.normalise(whole, &total);
        }
    }

    let (total, judgements) = judge(&total, &series, whole.is_some());
    let mut total = difference(Heading::default(), total);
    let mut rows: Vec<_> =
        headings.into_iter().zip(judgements).map(|(heading, judgement)| difference(heading, judgement)).collect();
    sort(&mut rows);
    if basis.unknown_work.is_some() {
        for row in &mut rows {
            row.verdict = as_share_verdict(row.verdict);
        }
    }
    let incomparable_reason = why_incomparable(selections, compares_samples, basis.needs_equal_work());
    if incomparable_reason.is_some() {
        total.verdict = Verdict::Incomparable;
        for row in rows.iter_mut().filter(|row| row.verdict != Verdict::Unknown) {
            row.verdict = Verdict::Incomparable;
        }
    }

    let requests = basis.mean_requests();
    let is_same_work = basis.unknown_work.is_none() && requests.is_none_or(|requests| requests.base == requests.new);
    let compares_elapsed = compares_samples && is_same_work && incomparable_reason.is_none();
    let elapsed = if compares_elapsed { elapsed_change(&iterations) } else { None };
    let is_weight_guessed = sample_weights.iter().any(|weight| weight.is_guess);
    let is_scaled = basis.is_normalised || requests.is_some();
    let mut noise_note = noise_note(selections, iterations.map(Vec::len), is_weight_guessed, is_scaled);
    if let Some(note) = work_note(selections, &basis, &total) {
        noise_note = format!("{note} {noise_note}");
    }
    let event = selections.base.event();
    Ok(Comparison {
        titles: selections.map(title).into(),
        iterations: iterations.map(|all| all.len() as u32).into(),
        noise_note,
        elapsed: elapsed.filter(|elapsed| elapsed.verdict != total.verdict),
        incomparable_reason,
        event: if compares_samples { event.name.clone() } else { Derived::WaitTime.name().to_owned() },
        unit: if compares_samples { event.measure() } else { Unit::Time },
        whole,
        requests: requests.map(Into::into),
        total: (sides.unit_factor().is_some() && basis.unknown_work.is_none()).then_some(total),
        unknown_work: basis.unknown_work,
        rows,
        circumstances: environment::differences(selections, &iterations),
    })
}
