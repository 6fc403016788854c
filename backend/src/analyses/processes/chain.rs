//! The longest chain of commands: those that ran one after another, up to the end of the run.
//!
//! A run does not know what a command depended on, so the chain is found from times. Going backwards, a process waited
//! for its child that ended last. That child could start once the sibling before it had ended, which gave it an input
//! or a free job slot.

use std::cmp::Reverse;

use fathom_calls::function_weights;
use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::RecordedTarget;
use fathom_schemas::row;
use fathom_schemas::units::{count, percent, seconds, share};

use super::missed_processes_note;
use super::tree::{ProcessTree, describe as describe_row, named_files};
use crate::analyses::reporting::Scope;
use crate::model::{Callers, Profile, Selection};

pub const CODE: &str = "longest_chain";
/// A build runs at least this many programs that each work for `LEAST_JOB_NS`.
const LEAST_JOBS: usize = 5;
const LEAST_JOB_NS: i64 = 30_000_000;
/// Where the user's own code, or any one function, has more of the CPU time than this, that is the thing to change.
const MAX_OWN_SHARE: f64 = 0.3;
/// With fewer commands running than this share of the CPUs, more could run.
const BUSY_SHARE: f64 = 0.7;
/// A step with this much of the chain is worth advice of its own.
const LONG_STEP_SHARE: f64 = 0.15;
const NAMED_STEPS: usize = 3;

/// One process on the chain.
pub struct Step {
    /// An index into `ProcessTree::processes`.
    pub process: usize,
    /// The parts of the chain in which it waited for no child.
    pub spans: Vec<TimeRange>,
}

impl Step {
    pub fn chain_ns(&self) -> i64 {
        self.spans.iter().map(|span| span.length_ns()).sum()
    }
}

/// The chain through `root` during `span`, in the order in which its processes began. An engine that polls sees an exit
/// up to `slack_ns` late.
pub fn walk(tree: &ProcessTree, root: usize, span: TimeRange, slack_ns: i64) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut pending = vec![(root, span)];
    while let Some((process, span)) = pending.pop() {
        let mut children = tree.processes[process].children.clone();
        children.sort_by_key(|&child| Reverse(tree.processes[child].life.end_ns));
        let mut spans = Vec::new();
        let mut until_ns = span.end_ns;
        for child in children {
            let life = tree.processes[child].life;
            let remaining = TimeRange { start_ns: span.start_ns, end_ns: until_ns };
            // The last child may end after `span`, if a range has cut that short.
            let latest_end_ns = if until_ns == span.end_ns { tree.processes[process].life.end_ns } else { until_ns };
            let has_ended_by_then = life.end_ns <= latest_end_ns + slack_ns;
            let Some(part) = life.within(remaining).filter(|_| has_ended_by_then) else { continue };
            spans.push(TimeRange { start_ns: part.end_ns, end_ns: until_ns });
            pending.push((child, part));
            until_ns = part.start_ns;
        }
        spans.push(TimeRange { start_ns: span.start_ns, end_ns: until_ns });
        spans.retain(|span| span.start_ns < span.end_ns);
        steps.push(Step { process, spans });
    }
    steps
}

/// The chain of the root process that lived longest in `range`. Under `--repeat`, that is the slowest iteration.
fn longest_chain(profile: &Profile, tree: &ProcessTree, range: TimeRange) -> Vec<Step> {
    let sampling = &profile.manifest().sampling;
    let slack_ns = if sampling.polls_for_processes() { sampling.interval_ns } else { 0 };
    let roots =
        tree.processes.iter().enumerate().filter(|(_, root)| root.parent.is_none() && !root.children.is_empty());
    let spans = roots.filter_map(|(index, root)| Some((index, root.life.within(range)?)));
    let longest = spans.max_by_key(|(_, span)| span.length_ns());
    longest.map_or_else(Vec::new, |(root, span)| walk(tree, root, span, slack_ns))
}

/// How many processes had no child at each time. Those are the ones that can be working.
struct Concurrency {
    /// Each time at which the number changes, with the number from then on and its integral up to then.
    changes: Vec<(i64, i64, i64)>,
}

impl Concurrency {
    fn of(tree: &ProcessTree) -> Concurrency {
        let spans = tree.processes.iter().flat_map(|process| tree.childless_spans(process));
        let mut edges: Vec<(i64, i64)> = spans.flat_map(|span| [(span.start_ns, 1), (span.end_ns, -1)]).collect();
        edges.sort_unstable();
        let mut changes = Vec::new();
        let (mut last_ns, mut running, mut integral_ns) = (0, 0, 0);
        for (time_ns, change) in edges {
            integral_ns += running * (time_ns - last_ns);
            running += change;
            last_ns = time_ns;
            changes.push((time_ns, running, integral_ns));
        }
        Concurrency { changes }
    }

    fn integral_until(&self, time_ns: i64) -> i64 {
        let past = &self.changes[..self.changes.partition_point(|&(from_ns, ..)| from_ns <= time_ns)];
        past.last().map_or(0, |&(from_ns, running, integral_ns)| integral_ns + running * (time_ns - from_ns))
    }

    fn mean_during<'a>(&self, steps: impl IntoIterator<Item = &'a Step>) -> f64 {
        let (mut integral_ns, mut length_ns) = (0, 0);
        for span in steps.into_iter().flat_map(|step| &step.spans) {
            integral_ns += self.integral_until(span.end_ns) - self.integral_until(span.start_ns);
            length_ns += span.length_ns();
        }
        share(integral_ns, length_ns)
    }
}

/// The steps with their numbers from 1, the longest first.
fn longest_first(steps: &[Step]) -> Vec<(i64, &Step)> {
    let mut numbered: Vec<_> = (1..).zip(steps).collect();
    numbered.sort_by_cached_key(|(_, step)| Reverse(step.chain_ns()));
    numbered
}

pub fn chain_section(scope: &Scope) -> Section {
    if !scope.manifest.has_times() {
        return scope.section(Listing::Chain, Err("The imported file has no times.".to_owned()));
    }
    let tree = ProcessTree::of(scope.profile);
    let steps = longest_chain(scope.profile, &tree, scope.range());
    let whole_ns = steps.iter().map(Step::chain_ns).sum();
    let concurrency = Concurrency::of(&tree);
    let mut rows = Vec::new();
    for (number, step) in longest_first(&steps) {
        let process = &tree.processes[step.process];
        let program = tree.main_row(process);
        let cells = row![
            number,
            &program.name,
            named_files(&program.command),
            process.life.start_ns,
            step.chain_ns(),
            share(step.chain_ns(), whole_ns),
            (!step.spans.is_empty()).then(|| concurrency.mean_during([step])),
            process.life.length_ns(),
            tree.starter(process).map(|starter| &starter.name),
            program.pid,
            &program.command,
        ];
        rows.push(ReportRow { cells, link: None });
    }
    let how = "The chain follows the order in which the commands ran. One may have waited for a free job slot, and not \
               for the output of the one before.";
    let notes = (!rows.is_empty()).then(|| how.to_owned()).into_iter().chain(missed_processes_note(scope.manifest));
    Section { notes: notes.collect(), ..scope.section(Listing::Chain, Ok(rows)) }
}

/// Whether a launch is mostly other people's programs, run one after another or side by side.
fn is_build(unfiltered: &Selection, tree: &ProcessTree) -> bool {
    let profile = &unfiltered.profile;
    let manifest = profile.manifest();
    let programs = tree.started().filter(|process| process.has_ended && process.rows.len() > 1);
    let jobs = programs.filter(|process| tree.childless_ns(process) >= LEAST_JOB_NS).count();
    let is_launch = matches!(manifest.target, Some(RecordedTarget::Launch { .. }));
    // To a snapshot that polls, the shortest process seems to live from one poll to the next.
    let has_lifetimes = manifest.analysis.has_samples() || !manifest.sampling.polls_for_processes();
    if !is_launch || !has_lifetimes || jobs < LEAST_JOBS * manifest.iterations() as usize {
        return false;
    }
    let callers = Callers::new(profile);
    // A compiler may be installed anywhere, but comes without its source.
    let is_own = |function| profile.label(function).is_own() && profile.label(function).file.is_some();
    let own = unfiltered.by_stack().iter().filter(|&&(stack, _)| is_own(callers.caller(stack).function));
    let hottest_ns = function_weights(unfiltered).iter().map(|weights| weights.own).max().unwrap_or(0);
    share(own.map(|(_, weight)| weight).sum(), unfiltered.total()) <= MAX_OWN_SHARE
        && share(hottest_ns, unfiltered.total().max(manifest.tally.elapsed_ns)) <= MAX_OWN_SHARE
}

/// The text of the finding on a build. None for any other run.
pub fn describe(unfiltered: &Selection, tree: &ProcessTree) -> Option<String> {
    if !is_build(unfiltered, tree) {
        return None;
    }
    let profile = &unfiltered.profile;
    let steps = longest_chain(profile, tree, profile.span());
    let whole_ns: i64 = steps.iter().map(Step::chain_ns).sum();
    if 2 * steps.first()?.chain_ns() > whole_ns {
        // The first process does most of the work itself.
        return None;
    }
    let name_step = |(_, step): (i64, &Step)| {
        let program = describe_row(tree.main_row(&tree.processes[step.process]));
        format!("{program} with {} ({})", seconds(step.chain_ns()), percent(share(step.chain_ns(), whole_ns)))
    };
    let by_length = longest_first(&steps);
    let longest: Vec<String> = by_length.iter().copied().take(NAMED_STEPS).map(name_step).collect();
    let &(_, longest_step) = by_length.first()?;
    let concurrency = Concurrency::of(tree);
    let running = concurrency.mean_during(&steps);
    let cpus = profile.usable_cpus();
    let is_long = share(longest_step.chain_ns(), whole_ns) >= LONG_STEP_SHARE;
    let advice = if running < BUSY_SHARE * cpus {
        "Run more at once, or split the longest."
    } else if is_long && concurrency.mean_during([longest_step]) < BUSY_SHARE * cpus {
        "CPUs are idle during the longest: start it sooner, or split it."
    } else {
        "So only less work, or more CPUs, would shorten it."
    };
    Some(format!(
        "The time is in the commands that it runs. Their longest chain has {} steps in {}, led by {}. On average \
         {running:.1} ran at once, on {cpus} CPUs. {advice}",
        count(steps.len() as i64),
        seconds(whole_ns),
        longest.join(", "),
    ))
}
