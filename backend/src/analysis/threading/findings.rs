//! Why the cores were not used, in plain words. Each finding has its evidence and the most time that it could save.

use fathom_schemas::api::Finding;
use fathom_schemas::events::Derived;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::shorten;
use fathom_schemas::units::{counted, percent, seconds, share};
use fathom_schemas::view::{Page, ViewState};
use fathom_schemas::waits::{Concurrency, GIL, Holder, WaitKind};
use rustc_hash::FxHashMap;

use super::locks::{Group, groups, holders, main_callers};
use super::phases::{Phase, serial_phases};
use super::times::{by_thread, concurrency};
use crate::Result;
use crate::profile::Selection;
use crate::threading::curve::{Curve, merged};
use crate::threading::names::{Activity, RuntimeWait};
use crate::threading::usage::{Moment, Rank};
use crate::threading::{Threading, Window};

/// A cause is worth a finding from this share of the time of the cores that the threads could fill.
const NOTABLE: f64 = 0.12;
/// Waiting for work or for a device is often meant, so it takes more.
const NOTABLE_IF_MEANT: f64 = 0.2;
/// A thread that waits for work fewer times than this is waiting for a phase to end.
const STARVED_WAITS: i64 = 10;
/// A generous price for one preemption, cold caches included.
const SWITCH_NS: i64 = 20_000;
/// With this many CPUs busy during the waits on a pipe, its other end is at work and sets the pace.
const PIPELINE_CPUS: f64 = 0.7;
const MAX_OBJECTS: usize = 3;
const NAME_CHARS: usize = 60;

struct Examiner<'a> {
    selection: &'a Selection,
    threading: &'a Threading,
    window: Window<'a>,
    figures: Concurrency,
    /// In one iteration.
    workers: usize,
    iterations: usize,
    /// The cores that the workers could fill.
    fillable: f64,
    findings: Vec<Finding>,
}

impl Examiner<'_> {
    fn is_notable(&self, core_ns: i64, least: f64) -> bool {
        core_ns > 0 && core_ns as f64 >= least * self.fillable * self.figures.observed_ns as f64
    }

    fn name(&self, function: u32) -> String {
        shorten(&self.selection.profile.functions.get(function).label.name, NAME_CHARS)
    }

    fn add(
        &mut self,
        code: &str,
        text: String,
        saving_ns: i64,
        (link_text, page): (&str, Page),
        change: impl FnOnce(&mut ViewState),
    ) {
        let mut view = ViewState {
            filter: self.selection.filter.clone(),
            ..ViewState::of_run(&self.selection.profile.manifest().uuid, page)
        };
        (view.filter.samples.event, view.filter.samples.object) = (None, None);
        change(&mut view);
        let saving_ns = saving_ns.clamp(0, self.figures.observed_ns);
        let text = format!(
            "{text} That could save at most {} ({}).",
            seconds(saving_ns),
            percent(share(saving_ns, self.figures.observed_ns))
        );
        let (code, link_text) = (code.to_owned(), link_text.to_owned());
        self.findings.push(Finding {
            code,
            saving_ns: Some(saving_ns),
            text,
            link_text,
            link: view.query().to_string(),
        });
    }

    /// The sum of `level` over the time in which somebody waited on the object.
    fn during_waits(&self, object: u32, level: impl Fn(&Moment) -> f32) -> i64 {
        let Threading { threads, usage, .. } = self.threading;
        let curve = Curve::new(usage.grid, |at| level(&usage.moments[at]));
        let waits = self.window.waits().filter(|(wait, _)| threads.place(wait).object == object);
        merged(waits.filter_map(|(wait, _)| wait.range().within(self.window.range)).collect())
            .into_iter()
            .map(|range| curve.over(range))
            .sum()
    }

    /// Ending the waits on an object saves time only while a core was free, and the work still has to be done.
    fn most_saved(&self, object: u32, idle_ns: i64) -> i64 {
        let cpus = self.figures.usable_cpus;
        let held_up_ns = self.during_waits(object, |moment| (cpus as f32 - moment.running).clamp(0.0, 1.0));
        let spare_ns = self.figures.observed_ns as f64 * (1.0 - self.figures.effective_cpus() / cpus);
        held_up_ns.min(idle_ns).min(spare_ns as i64)
    }

    fn is_back_pressure(&self, object: u32) -> bool {
        self.threading.threads.objects[object as usize].name.starts_with("pipe:")
            && share(self.during_waits(object, |moment| moment.runnable.min(1.0)), self.during_waits(object, |_| 1.0))
                >= PIPELINE_CPUS
    }

    /// Returns those on which threads starve.
    fn objects(&mut self) -> Vec<u32> {
        let (all, mut starved) = (&self.threading.threads, Vec::new());
        let costliest = groups(self.selection, self.threading, &self.window, |wait| Some(all.place(wait).object));
        let callers = main_callers(self.selection, self.threading, &self.window);
        for (id, Group { cost, longest, .. }) in costliest.into_iter().take(MAX_OBJECTS) {
            let (object, place) = (&all.objects[id as usize], all.place(longest));
            let function = self.name(*callers.get(&id).unwrap_or(&place.caller.1));
            let (who, name) = (
                counted(cost.threads.div_ceil(self.iterations as u32).into(), "thread"),
                shorten(&object.title(), NAME_CHARS),
            );
            let waited = format!(
                "{} in {}, as in {function}, and left cores idle for {}",
                seconds(cost.wait_ns),
                counted(cost.count, "wait"),
                seconds(cost.idle_ns)
            );
            let is_meant = self.is_notable(cost.idle_ns, NOTABLE_IF_MEANT);
            let (code, text) = match object.kind {
                _ if object.name == GIL && self.is_notable(cost.idle_ns, NOTABLE) => (
                    "gil",
                    format!(
                        "Python runs one thread at a time: {who} queued on its GIL for {waited}. Use processes, or native code that releases it."
                    ),
                ),
                _ if place.runtime_wait == Some(RuntimeWait::NoGoroutine) && is_meant => (
                    "no_goroutine",
                    format!(
                        "Go had no goroutine to run, which left cores idle for {}. Goroutines wait without their threads, so see Go's own block and mutex profiles for the cause.",
                        seconds(cost.idle_ns)
                    ),
                ),
                WaitKind::Mutex | WaitKind::RwLock if self.is_notable(cost.idle_ns, NOTABLE) => {
                    let holder = holders(self.selection, self.threading, &self.window, &[id]).pop();
                    let holder = holder.filter(|holder| *holder != Holder::Hidden).and_then(|it| it.text(NAME_CHARS));
                    let held = holder.map(|holder| format!(" It is held in {holder}.")).unwrap_or_default();
                    let text = format!("A lock convoy: {who} queued on {name} for {waited}.{held}");
                    ("convoy", format!("{text} Hold it for less, or split it."))
                }
                WaitKind::Condvar | WaitKind::Futex if is_meant && cost.count >= STARVED_WAITS => (
                    "starvation",
                    format!(
                        "Work comes too slowly: {who} waited on {name} for {waited}. Speed up the thread that signals it."
                    ),
                ),
                WaitKind::Io | WaitKind::Poll if is_meant && !self.is_back_pressure(id) => (
                    "io_bound",
                    format!(
                        "Input and output hold it up: {who} waited on {name} for {waited}. Overlap that with work."
                    ),
                ),
                WaitKind::Sleep if is_meant => {
                    ("sleeping", format!("It sleeps: {who} slept for {waited}. Wait for the event itself."))
                }
                _ => continue,
            };
            starved.extend((code == "starvation").then_some(id));
            self.add(code, text, self.most_saved(id, cost.idle_ns), ("See who waits", Page::Threading), |view| {
                view.lock = Some(object.clone())
            });
        }
        starved
    }

    fn serial_phase(&mut self, phases: &[Phase]) {
        let serial_ns: i64 = phases.iter().map(|phase| self.window.observed(phase.range)).sum();
        let saving_ns = (serial_ns as f64 * (1.0 - 1.0 / self.figures.usable_cpus)) as i64;
        let longest = phases.iter().copied().max_by_key(|phase| phase.range.length_ns());
        let Some(Phase { thread, range, function }) =
            longest.filter(|_| share(saving_ns, self.figures.observed_ns) >= NOTABLE)
        else {
            return;
        };
        let text = format!(
            "A serial phase: one thread works alone for {}. The longest stretch is {} in {}, from {} to {}. Share that work out.",
            seconds(serial_ns),
            shorten(&self.selection.profile.tasks.threads[thread as usize].name, NAME_CHARS),
            self.name(function),
            seconds(range.start_ns),
            seconds(range.end_ns)
        );
        self.add("serial_phase", text, saving_ns, ("See what runs then", Page::FlameGraph), |view| {
            (view.filter.samples.range, view.filter.samples.threads) = (Some(range), vec![thread]);
        });
    }

    /// How long workers would wait for the one that was preempted most, even with equal work.
    fn uneven_preemption_ns(&self) -> i64 {
        let times =
            by_thread(self.selection, self.threading, &self.window).into_iter().zip(&self.threading.usage.is_worker);
        let preempted: Vec<i64> =
            times.filter(|(_, is_worker)| **is_worker).map(|(times, _)| times.preempted_ns).collect();
        let most = preempted.iter().copied().max().unwrap_or(0);
        // More workers than CPUs preempt one another, and a core that one leaves is not idle.
        if preempted.len() as f64 > self.fillable.ceil() { 0 } else { preempted.iter().map(|own| most - own).sum() }
    }

    /// Workers that are done wait at a barrier, or have ended while another thread joins the rest.
    fn imbalance(&mut self, phases: &[Phase]) {
        let is_serial = |bucket: TimeRange| phases.iter().any(|phase| phase.range.contains(bucket.start_ns));
        let lost =
            self.window.moments().filter(|(bucket, moment, _)| moment.effective >= 0.5 && !is_serial(*bucket)).map(
                |(_, moment, ns)| {
                    let explained: f32 = [Rank::Preempted, Rank::Lock, Rank::Barrier, Rank::Device, Rank::Signal]
                        .map(|rank| moment.idle_by(rank))
                        .iter()
                        .sum();
                    let ended = if moment.waiting[Rank::Join as usize] >= 0.5 {
                        (self.fillable as f32 - moment.running - explained).max(0.0)
                    } else {
                        0.0
                    };
                    (f64::from(moment.barrier_spin + moment.idle_by(Rank::Barrier) + ended) * ns as f64) as i64
                },
            );
        let lost_ns = lost.sum::<i64>() - self.uneven_preemption_ns();
        if self.workers > 1 && self.is_notable(lost_ns, NOTABLE) {
            let text = format!(
                "The work is imbalanced: workers that were done waited {} for the slowest. Share it out evenly, or in smaller pieces.",
                seconds(lost_ns)
            );
            let has_wakers = self.threading.critical_path().is_some();
            let link = if has_wakers {
                ("See the critical path", Page::FlameGraph)
            } else {
                ("See the threads", Page::Threading)
            };
            self.add("imbalance", text, (lost_ns as f64 / self.fillable) as i64, link, |view| {
                view.filter.samples.event = has_wakers.then(|| Derived::CriticalPath.name().to_owned());
            });
        }
    }

    fn wasted(&mut self, activity: Activity, code: &str, what: &str, cure: &str) {
        let mut weights = FxHashMap::<u32, i64>::default();
        let ticks =
            self.threading.threads.ticks.iter().filter(|tick| {
                tick.activity == activity && self.selection.has_row(tick.time_ns, tick.thread, tick.stack)
            });
        ticks
            .filter(|tick| self.window.has(tick.time_ns))
            .for_each(|tick| *weights.entry(tick.function).or_default() += tick.weight);
        let wasted_ns = weights.values().sum();
        let heaviest = weights.into_iter().max_by_key(|&(function, weight)| (weight, function));
        if let Some((function, _)) = heaviest.filter(|_| self.is_notable(wasted_ns, NOTABLE)) {
            let part = percent(share(wasted_ns, self.figures.times.cpu_ns()).min(1.0));
            let text = format!(
                "{} of CPU time ({part}) goes into {what}, most of it in {}. {cure}",
                seconds(wasted_ns),
                self.name(function)
            );
            let function = self.selection.profile.functions.get(function).label.function();
            self.add(code, text, (wasted_ns as f64 / self.fillable) as i64, ("See the line", Page::Source), |view| {
                view.function = function
            });
        }
    }

    fn too_few_cpus(&mut self) {
        let Concurrency { usable_cpus, observed_ns, times, oversubscribed_ns, throttled_ns, .. } = self.figures;
        let quota = self.selection.profile.manifest().tally.capacity.and_then(|capacity| capacity.quota_cpus);
        if let Some(quota) = quota.filter(|_| share(throttled_ns.min(times.preempted_ns), observed_ns) >= NOTABLE) {
            let text = format!(
                "The cgroup's quota of {quota:.2} CPUs held the threads back for {}. Raise the quota.",
                seconds(throttled_ns)
            );
            return self.add(
                "throttled",
                text,
                throttled_ns.min(times.preempted_ns),
                ("See the threads", Page::Threading),
                |_| {},
            );
        }
        let runnable_ns: f64 =
            self.window.moments().map(|(_, moment, ns)| f64::from(moment.runnable) * ns as f64).sum();
        let runnable = runnable_ns / observed_ns.max(1) as f64;
        if runnable >= 1.4 * usable_cpus.ceil() && share(oversubscribed_ns, observed_ns) >= 0.3 {
            let text = format!(
                "Too many threads: on average {runnable:.1} want one of {usable_cpus} CPUs, and they were preempted for {}. The cores are busy, so fewer threads would only switch less.",
                seconds(times.preempted_ns)
            );
            let switching_ns = times.preempted_count * SWITCH_NS + times.spin_ns + times.overhead_ns;
            self.add(
                "oversubscription",
                text,
                (switching_ns as f64 / usable_cpus) as i64,
                ("See the threads", Page::Threading),
                |_| {},
            );
        }
    }

    fn too_few_threads(&mut self) {
        let (cpus, busy) = (self.figures.usable_cpus, self.figures.effective_cpus());
        if self.findings.is_empty() && self.workers as f64 <= 0.75 * cpus && busy >= 0.5 {
            let text = format!(
                "Too few threads: the work is done by {}, and {cpus} CPUs are there. Use more.",
                counted(self.workers as i64, "thread")
            );
            let saving_ns = (self.figures.observed_ns as f64 * (1.0 - busy / cpus)) as i64;
            self.add("too_few_threads", text, saving_ns, ("See the threads", Page::Threading), |_| {});
        }
    }
}

/// The largest saving first. A program that uses its cores well gets none.
pub fn findings(selection: &Selection) -> Result<Vec<Finding>> {
    let threading = selection.threading()?;
    let (window, figures) = (Window::new(threading, &selection.filter.samples), concurrency(selection)?);
    let all = selection.profile.iterations();
    let iterations = all.iter().filter(|iteration| iteration.within(window.range).is_some()).count().max(1);
    let workers = threading.usage.is_worker.iter().filter(|&&is_worker| is_worker).count().div_ceil(all.len());
    let fillable = figures.usable_cpus.min(workers.max(1) as f64);
    let mut examiner =
        Examiner { selection, threading, window, figures, workers, iterations, fillable, findings: Vec::new() };
    let starved = examiner.objects();
    let phases =
        serial_phases(threading, &examiner.window, selection.profile.manifest().sampling.interval_ns, &starved);
    examiner.serial_phase(&phases);
    examiner.imbalance(&phases);
    examiner.wasted(Activity::LockSpin, "spinning", "spinning", "Hold the lock for less, or let its waiters sleep.");
    examiner.wasted(Activity::Overhead, "overhead", "the threading library", "Make the pieces of work larger.");
    examiner.too_few_cpus();
    examiner.too_few_threads();
    examiner.findings.sort_by_key(|finding| std::cmp::Reverse(finding.saving_ns));
    Ok(examiner.findings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threading::testing::select;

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
