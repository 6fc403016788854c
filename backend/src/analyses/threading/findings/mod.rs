//! Why the cores were not used, in plain words. Each finding links to its evidence and has the most time that it could
//! save.

mod awaits;
mod blocked_loop;
mod context;
mod lines;
mod long_callbacks;
mod objects;
mod workload;

use fathom_schemas::api::Finding;

use super::phases::serial_phases;
use super::run::Threading;
use crate::Result;
use crate::model::Selection;
pub use blocked_loop::BLOCKED_LOOP;
use context::Context;

/// The findings: a blocked event loop, and then the largest saving first. A program that uses its cores well gets none.
pub fn findings(selection: &Selection) -> Result<Vec<Finding>> {
    let threading = Threading::of(selection)?;
    let context = Context::new(selection, &threading)?;
    let of_loops = blocked_loop::find(&context);
    let objects::ObjectFindings { mut findings, starved } = objects::find(&context, !of_loops.is_empty());
    let phases = serial_phases(&context.window, selection.profile.manifest().sampling.interval_ns, &starved);
    let of_workload = [
        workload::serial_phase(&context, &phases),
        workload::imbalance(&context, &phases),
        workload::spinning(&context),
        workload::overhead(&context),
        workload::throttling(&context).or_else(|| workload::oversubscription(&context)),
    ];
    findings.extend(of_workload.into_iter().flatten());
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.saving_ns));
    // Tasks' waits overlap, so each of them could save about as much. They keep their own order.
    let mut of_tasks = awaits::find(&context);
    // A blocked loop draws out every await, however short it was meant to be.
    let blocked_ns: i64 = of_loops.iter().filter_map(|finding| finding.saving_ns).sum();
    of_tasks.retain(|finding| {
        of_loops.is_empty() || finding.code != "slow_await" || finding.saving_ns.is_some_and(|ns| ns / 2 > blocked_ns)
    });
    let saving_ns = of_tasks.first().and_then(|first| first.saving_ns).unwrap_or(i64::MAX);
    let position = findings.partition_point(|finding| finding.saving_ns > Some(saving_ns));
    findings.splice(position..position, of_tasks);
    findings.splice(0..0, of_loops);
    if findings.is_empty() {
        return Ok(Vec::from_iter(workload::too_few_threads(&context)));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyses::threading::testing::select;

    /// Each finding's code and saving in milliseconds.
    fn found(run: &str) -> String {
        let describe =
            |finding: &Finding| format!("{} {}", finding.code, (finding.saving_ns.unwrap() + 500_000) / 1_000_000);
        findings(&select(run, "")).unwrap().iter().map(describe).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn busy_cores_need_no_finding() {
        assert_eq!(found("0: 0-1000 run work\n1: 0-990 run work\n2: 0-1000 join -\n3: 0-1000 condvar pool"), "");
    }

    #[test]
    fn taking_turns_at_a_lock_is_a_convoy_and_no_serial_phase() {
        assert_eq!(
            found("0: 0-500 run read; 500-1000 mutex gate\n1: 0-500 mutex gate; 500-1000 run write"),
            "convoy 500"
        );
    }

    #[test]
    fn a_full_pipe_is_no_input_or_output_while_its_reader_works() {
        assert_eq!(found("0: 0-1000 run zip\n1: 0-50 run read; 50-1000 io pipe:[7]"), "serial_phase 475");
        assert_eq!(found("0: 0-100 run zip; 100-1000 io pipe:[7]"), "io_bound 900");
    }

    #[test]
    fn the_waits_of_runtimes_are_taken_for_what_they_are() {
        let java =
            "0: 0-500 run read; 500-1000 ObjectMonitor::enter -\n1: 0-500 ObjectMonitor::enter -; 500-1000 run write";
        assert_eq!(found(java), "convoy 500");
        let resting = |function: &str| {
            let waits: String =
                (1..20).map(|step| format!("; {}-{} {function} queue", step * 50, step * 50 + 50)).collect();
            found(&format!("0: 0-1000 run work\n1: 0-50 run work{waits}"))
        };
        assert!(resting("Pool::take").contains("starvation"));
        assert!(!resting("CompileQueue::get").contains("starvation"));
        assert!(resting("runtime.stopm").contains("no_goroutine"));
    }

    #[test]
    fn working_alone_is_serial_unless_the_others_did_the_same_work() {
        assert_eq!(
            found("0: 0-400 run load; 400-1000 run work\n1: 0-400 barrier team; 400-1000 run work"),
            "serial_phase 200"
        );
        assert_eq!(found("0: 0-1000 run work\n1: 0-400 run work; 400-1000 barrier team"), "imbalance 300");
        assert_eq!(found("0: 0-1000 run work\n1: 0-400 run work\n2: 0-1000 join -"), "imbalance 300");
    }

    #[test]
    fn a_producer_that_feeds_a_light_consumer_is_no_serial_phase() {
        let turn = |at: i64| format!("{at}-{} condvar queue; {}-{} run eat", at + 18, at + 18, at + 20);
        let turns = |from: i64| (from..1000).step_by(20).map(turn).collect::<Vec<_>>().join(";");
        assert_eq!(found(&format!("0: 0-1000 run cook\n1: {}", turns(0))), "starvation 450");
        let late = format!("0: 0-400 run load; 400-1000 run cook\n1: 0-400 condvar start; {}", turns(400));
        assert!(found(&late).starts_with("starvation 470|serial_phase"), "{}", found(&late));
    }

    #[test]
    fn a_worker_that_is_late_because_it_was_preempted_is_no_imbalance() {
        assert_eq!(found("0: 0-400 preempted -; 400-1000 run work\n1: 0-600 run work\n2: 0-1000 join -"), "");
    }

    #[test]
    fn spinning_is_found_although_the_cores_are_busy() {
        assert_eq!(found("0: 0-500 run work; 500-1000 run spin\n1: 0-500 run spin; 500-1000 run work"), "spinning 500");
    }
}
