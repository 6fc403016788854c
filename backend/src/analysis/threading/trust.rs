//! What a threading run's footing could not see.

use fathom_schemas::manifest::{Diagnostic, Severity, Sight};
use fathom_schemas::units::{count, percent, seconds, share};
use fathom_schemas::waits::{Evidence, WaitKind};

use crate::analysis::Trust;
use crate::profile::Selection;
use crate::threading::usage::Rank;
use crate::threading::{Threading, Window};

const NOTABLE_SHARE: f64 = 0.1;
const MORE_RIGHTS: &str = "Run Fathom with sudo.";

fn stacks(threading: &Threading, sight: Sight, trust: &mut Trust) {
    let (threads, mut sums) = (&threading.threads, [(0, 0); 3]);
    for (wait, &evidence) in
        threads.waits.iter().zip(&threads.evidence).filter(|(wait, _)| threads.place(wait).kind != WaitKind::Preempted)
    {
        let (ns, waits) = &mut sums[evidence as usize];
        (*ns, *waits) = (*ns + wait.duration_ns, *waits + i64::from(wait.count));
    }
    let total_ns: i64 = sums.iter().map(|(ns, _)| ns).sum();
    let (code, cause, fix) = match sight {
        Sight::Stacks | Sight::Wakers => (
            "thinned_stacks",
            "came too fast for each to get its stack",
            "For a stack of each, record a part that switches less often.",
        ),
        Sight::Switches | Sight::Counters => ("short_waits", "were over before they could be looked at", MORE_RIGHTS),
    };
    let [(estimated_ns, estimated), (unseen_ns, unseen)] =
        [Evidence::Estimated, Evidence::Unseen].map(|evidence| sums[evidence as usize]);
    let part = share(estimated_ns + unseen_ns, total_ns);
    let message = format!(
        "{} waits, with {} of the wait time, {cause}. Their time and count are measured. {} took the stack and object of a similar wait of their thread, and {} are under [no stack].",
        count(estimated + unseen),
        percent(part),
        count(estimated),
        count(unseen)
    );
    let severity = if part >= NOTABLE_SHARE { Severity::Warning } else { Severity::Info };
    trust.diagnostics.extend(
        (estimated + unseen > 0)
            .then(|| Diagnostic::new(severity, code, message, fix).times((estimated + unseen) as u64)),
    );
    let value = if total_ns == 0 { "no waits".to_owned() } else { format!("{} of the wait time", percent(1.0 - part)) };
    trust.item("Stacks of waits", value, (part >= NOTABLE_SHARE).then(|| fix.to_owned()));
}

/// Threads that were ready while the target left its own CPUs unused had lost them to someone else.
fn neighbours(threading: &Threading, trust: &mut Trust) {
    let window = Window::new(threading, &Default::default());
    let taken_ns =
        window.moments().map(|(_, moment, ns)| f64::from(moment.idle_by(Rank::Preempted)) * ns as f64).sum::<f64>();
    if taken_ns >= NOTABLE_SHARE * threading.usage.cpus * window.observed(window.range) as f64 {
        let message = format!(
            "Threads were ready for {} while CPUs that they may use were not theirs. Other programs, a quota or the profiler had those.",
            seconds(taken_ns as i64)
        );
        trust.diagnostics.push(Diagnostic::warning("cpus_taken", message, "Record on a quieter machine."));
    }
}

pub fn trust(whole: &Selection, trust: &mut Trust) {
    let (Ok(threading), Some(sight)) = (whole.threading(), whole.profile.manifest().sampling.waits) else { return };
    let how = match sight {
        Sight::Counters => "from the scheduler's counters, to within an interval",
        _ => "from every context switch",
    };
    trust.item("Waits", how.to_owned(), None);
    stacks(threading, sight, trust);
    if sight == Sight::Wakers {
        trust.item("Wakers", "recorded".to_owned(), None);
    } else {
        let message = "Who woke whom cannot be seen with these rights, so there is no blame and no critical path.";
        trust.diagnostics.push(Diagnostic::info("wakers_unseen", message, MORE_RIGHTS));
        trust.item("Wakers", "not measured".to_owned(), Some(MORE_RIGHTS.to_owned()));
    }
    neighbours(threading, trust);
}
