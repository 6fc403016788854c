//! Where each thread's wall time went, and the figures of the whole.

use fathom_schemas::api::Hotspot;
use fathom_schemas::stored::Wait;
use fathom_schemas::waits::{Concurrency, ThreadTimes, Times, Top, WaitKind};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::profile::Selection;
use crate::threading::names::Activity;
use crate::threading::{Threading, Tick, Window};

const CRITICAL_FUNCTIONS: usize = 6;

/// By thread; all zeros for one that the filter leaves out.
pub fn by_thread(selection: &Selection, threading: &Threading, window: &Window) -> Vec<Times> {
    let threads = &threading.threads;
    let mut all = vec![Times::default(); threads.lives.len()];
    let is_kept = |wait| selection.has_wait(wait) && selection.has_stack(threads.place(wait).stack);
    for (wait, cost) in window.waits().filter(|(wait, _)| is_kept(wait)) {
        let times = &mut all[wait.thread as usize];
        if threads.place(wait).kind == WaitKind::Preempted {
            times.preempted_ns += cost.wait_ns;
            times.preempted_count += cost.count;
        } else {
            times.sync_ns += cost.wait_ns;
            times.sync_count += cost.count;
            times.poor_ns += cost.poor_ns;
        }
    }
    let is_kept = |tick: &&Tick| window.has(tick.time_ns) && selection.has_row(tick.time_ns, tick.thread, tick.stack);
    for tick in threads.ticks.iter().filter(is_kept) {
        let times = &mut all[tick.thread as usize];
        *match tick.activity {
            Activity::Effective => &mut times.effective_ns,
            activity if activity.is_spin() => &mut times.spin_ns,
            _ => &mut times.overhead_ns,
        } += tick.weight;
    }
    if selection.chooses_by_work() {
        return all;
    }
    // A thread's whole time on a CPU is known exactly, from its waits. Samples then only split it.
    for ((thread, times), &life) in (0..).zip(&mut all).zip(&threads.lives) {
        let cpu_ns = (window.observed(life) - times.sync_ns - times.preempted_ns).max(0);
        times.spin_ns = times.spin_ns.min(cpu_ns);
        times.overhead_ns = times.overhead_ns.min(cpu_ns - times.spin_ns);
        times.effective_ns = cpu_ns - times.spin_ns - times.overhead_ns;
        if !selection.has_thread(thread) {
            *times = Times::default();
        }
    }
    all
}

/// The `limit` threads with the most CPU time.
pub fn threads(selection: &Selection, limit: usize) -> Result<Top<ThreadTimes>> {
    let (threading, tasks) = (selection.threading()?, &selection.profile.tasks);
    let window = Window::new(threading, &selection.filter.samples);
    let mut critical = vec![0; tasks.threads.len()];
    threading
        .critical_path()
        .into_iter()
        .flatten()
        .for_each(|&(thread, span)| critical[thread as usize] += window.observed(span));
    let all = tasks.threads.iter().zip(by_thread(selection, threading, &window));
    let mut all: Vec<_> = all.filter(|(_, times)| times.wall_ns() > 0).collect();
    all.sort_by_key(|(_, times)| -times.cpu_ns());
    let rows = all.iter().take(limit).map(|&(thread, times)| ThreadTimes {
        id: thread.id,
        tid: thread.tid,
        name: thread.name.clone(),
        process: tasks.processes[thread.process as usize].name.clone(),
        times,
        critical_ns: threading.critical_path().map(|_| critical[thread.id as usize]),
    });
    Ok(Top { rows: rows.collect(), count: all.len() as u32 })
}

/// `own` is a function's CPU time on the path, and `total` adds its waits there.
fn critical_functions(selection: &Selection, threading: &Threading, window: &Window) -> Option<Vec<Hotspot>> {
    let (threads, mut sums) = (&threading.threads, FxHashMap::<u32, (i64, i64)>::default());
    for &(thread, span) in threading.critical_path()?.iter().filter(|(thread, _)| selection.has_thread(*thread)) {
        let is_kept = |tick: &&Tick| window.has(tick.time_ns) && selection.has_row(tick.time_ns, thread, tick.stack);
        for tick in threads.ticks_in(thread, span).iter().filter(is_kept) {
            sums.entry(tick.function).or_default().0 += tick.weight;
        }
        let is_kept = |wait: &&Wait| selection.has_wait(wait) && selection.has_stack(threads.place(wait).stack);
        for wait in threads.waits_in(thread, span).iter().filter(is_kept) {
            sums.entry(threads.place(wait).caller.1).or_default().1 +=
                wait.range().within(span).map_or(0, |part| window.kept(part));
        }
    }
    let mut sums: Vec<_> = sums.into_iter().filter(|(_, (ran, waited))| ran + waited > 0).collect();
    sums.sort_by_key(|&(function, (ran, waited))| (-ran - waited, function));
    let row = |(function, (own, waited))| Hotspot {
        label: selection.profile.functions.get(function).label.clone(),
        own,
        total: own + waited,
    };
    Some(sums.into_iter().take(CRITICAL_FUNCTIONS).map(row).collect())
}

/// The histogram is of every thread and of every bar, as it is where bars are chosen.
pub fn concurrency(selection: &Selection) -> Result<Concurrency> {
    let (threading, filter) = (selection.threading()?, &selection.filter.samples);
    let (window, cpus) = (Window::new(threading, filter), threading.usage.cpus);
    let mut histogram = vec![0; cpus.ceil() as usize + 1];
    let every_bar = fathom_schemas::filter::SampleFilter { busy_cpus: Vec::new(), ..filter.clone() };
    for (_, moment, ns) in Window::new(threading, &every_bar).moments() {
        let bar = moment.busy_cpus() as usize;
        histogram.resize(histogram.len().max(bar + 1), 0);
        histogram[bar] += ns;
    }
    let crowded = window.moments().filter(|(_, moment, _)| f64::from(moment.runnable) > cpus.ceil() + 0.5);
    Ok(Concurrency {
        usable_cpus: cpus,
        observed_ns: window.observed(window.range),
        times: by_thread(selection, threading, &window).into_iter().sum(),
        oversubscribed_ns: crowded.map(|(.., ns)| ns).sum(),
        throttled_ns: selection.profile.manifest().tally.capacity.map_or(0, |capacity| capacity.throttled_ns),
        histogram,
        critical_path: critical_functions(selection, threading, &window),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threading::testing::select;

    const RUN: &str = "
        0: 0-40 run work; 40-60 preempted -; 60-100 mutex gate
        1: 0-20 run spin; 20-80 run work; 80-100 sleep -";

    #[test]
    fn running_preempted_and_blocked_add_up_to_each_life() {
        let rows = threads(&select(RUN, ""), 9).unwrap().rows;
        let parts = |times: Times| {
            [times.effective_ns, times.spin_ns, times.preempted_ns, times.sync_ns].map(|ns| ns / 1_000_000)
        };
        assert_eq!(rows.iter().map(|row| parts(row.times)).collect::<Vec<_>>(), [[60, 20, 0, 20], [40, 0, 20, 40]]);
    }

    #[test]
    fn under_a_search_the_times_are_those_of_the_stacks_that_it_keeps() {
        let selection = select(RUN, "search=work");
        let times = concurrency(&selection).unwrap().times;
        assert_eq!((times.cpu_ns(), times.sync_ns), (selection.total(), 0));
    }

    #[test]
    fn spinning_counts_as_idle_in_the_histogram() {
        let histogram = concurrency(&select(RUN, "")).unwrap().histogram;
        assert_eq!(histogram.iter().map(|ns| ns / 1_000_000).collect::<Vec<_>>(), [20, 60, 20]);
    }

    #[test]
    fn no_more_cpus_are_busy_than_the_machine_has() {
        let crowd = concurrency(&select("0: 0-50 run a\n1: 0-50 run b\n2: 0-30 run c", "")).unwrap();
        assert_eq!((crowd.histogram, crowd.oversubscribed_ns), (vec![0, 0, 50_000_000], 30_000_000));
    }
}
