//! How far a run's numbers can be trusted: each shortfall with its cause and its fix.
//!
//! These are worked out from the tables, so they are right for a live run and after it is named again.

use fathom_schemas::api::TrustItem;
use fathom_schemas::manifest::{Diagnostic, Engine, KernelTime, Severity, Status};
use fathom_schemas::stored::{StackState, module_kind};
use fathom_schemas::units::{bytes, count, counted, duration, percent, seconds, share};
use rustc_hash::FxHashMap;

use crate::profile::Selection;

/// A shortfall under this share of the time is counted, but not flagged.
const NOTABLE_SHARE: f64 = 0.01;
const FEW_SAMPLES: u64 = 100;

#[derive(Debug, Default)]
pub struct Trust {
    pub items: Vec<TrustItem>,
    /// The worst first.
    pub diagnostics: Vec<Diagnostic>,
}

impl Trust {
    /// `whole` is the run's CPU time with no filter.
    pub fn of(whole: &Selection) -> Trust {
        let manifest = whole.profile.manifest();
        let mut trust = Trust { items: Vec::new(), diagnostics: manifest.tally.diagnostics.clone() };
        let stepped_down =
            trust.diagnostics.iter().find(|known| known.code == "perf_unavailable").map(|known| known.fix.clone());
        trust.item(
            "Engine",
            format!("{}. {}", manifest.sampling.engine.name(), manifest.sampling.reason),
            stepped_down,
        );
        match &manifest.import {
            Some(import) => super::imported::trust(whole, import, &mut trust),
            None => trust.recorded(whole),
        }
        for text in trust
            .diagnostics
            .iter_mut()
            .map(|found| &mut found.fix)
            .chain(trust.items.iter_mut().flat_map(|item| &mut item.fix))
        {
            *text = text.replace(" RUN", &format!(" {}", whole.profile.snapshot.run.id()));
        }
        trust.diagnostics.sort_by_key(|diagnostic| std::cmp::Reverse(diagnostic.severity));
        trust
    }

    fn recorded(&mut self, whole: &Selection) {
        if whole.profile.manifest().analysis.has_samples() {
            self.stacks(whole);
            self.names(whole);
            self.losses(whole);
            self.kernel(whole);
        }
        self.outcome(whole);
        super::threading::trust(whole, self);
        let tally = &whole.profile.manifest().tally;
        let memory = if tally.collector_peak_bytes > 0 {
            format!(", {} at its peak", bytes(tally.collector_peak_bytes))
        } else {
            String::new()
        };
        let of_a_core = percent(share(tally.collector_cpu_ns, tally.elapsed_ns));
        self.item(
            "Collector's cost",
            format!("{} of CPU ({of_a_core} of one core){memory}", seconds(tally.collector_cpu_ns)),
            None,
        );
    }

    pub(super) fn item(&mut self, label: &str, value: String, fix: Option<String>) {
        self.items.push(TrustItem { label: label.to_owned(), value, fix });
    }

    /// Records a shortfall that concerns `weight` of the time. Returns its fix if it is large enough to flag.
    pub(super) fn shortfall(
        &mut self,
        whole: &Selection,
        weight: i64,
        code: &str,
        message: String,
        fix: &str,
    ) -> Option<String> {
        let part = share(weight, whole.total());
        let severity = if part >= NOTABLE_SHARE { Severity::Warning } else { Severity::Info };
        let samples = (part * whole.samples.count as f64).round().max(1.0) as u64;
        self.diagnostics.extend((weight > 0).then(|| Diagnostic::new(severity, code, message, fix).times(samples)));
        (severity == Severity::Warning).then(|| fix.to_owned())
    }

    fn stacks(&mut self, whole: &Selection) {
        let (total, sampling) = (whole.total(), &whole.profile.manifest().sampling);
        if !sampling.stacks || total == 0 {
            return self.item(
                "Whole stacks",
                if sampling.stacks { "no samples" } else { "not recorded (--no-stacks)" }.to_owned(),
                None,
            );
        }
        let [cut, joined] =
            [StackState::Cut, StackState::Joined].map(|state| whole.samples.weight_by_state[state as usize]);
        let fix = match sampling.engine {
            Engine::Perf => {
                "Look under [cut stack] for the code where they end. If its stacks are deep, `--engine ptrace` reads them whole. Generated code needs frame pointers."
            }
            _ => {
                "Look under [cut stack] for the code where they end. Generated code needs frame pointers, and other code intact unwind tables."
            }
        };
        let message = format!(
            "{} of the time has stacks that do not reach their root. They are under [cut stack].",
            percent(share(cut, total))
        );
        let fix = self.shortfall(whole, cut, "cut_stacks", message, fix);
        let joined = if joined > 0 { format!(" ({} joined)", percent(share(joined, total))) } else { String::new() };
        self.item("Whole stacks", percent(share(total - cut, total)) + &joined, fix);
    }

    pub(super) fn names(&mut self, whole: &Selection) {
        let (profile, total) = (&whole.profile, whole.total());
        let mut unnamed: FxHashMap<(&str, &str), i64> = FxHashMap::default();
        for &(stack, weight) in whole.by_stack() {
            let location = &profile.code.locations[profile.code.stacks[stack as usize].location as usize];
            if !profile.code.frames[profile.functions.frame_rows(location.id).start].named {
                let module = &profile.code.modules[location.module as usize];
                *unnamed.entry((&module.kind, &module.name)).or_default() += weight;
            }
        }
        let mut unnamed: Vec<_> = unnamed.into_iter().collect();
        unnamed.sort_by_key(|&(module, weight)| (-weight, module));
        let mut fixes = Vec::new();
        let from_its_tool = "Name it where it was recorded, as `perf script` does, and import that.";
        let kernel = match profile.manifest().import {
            Some(_) => ("is of a kernel that does not run here", from_its_tool),
            None => (
                "is not in /proc/kallsyms as this user sees it",
                "Run `sudo sysctl kernel.kptr_restrict=0`, and record again.",
            ),
        };
        let to_name_generated = if profile.manifest().injected.is_empty() {
            "Launch it with `fathom collect`, or start it after `eval \"$(fathom env)\"`, which sets INTEL_JIT_PROFILER64 and \
             INTEL_LIBITTNOTIFY64. Its runtime may need its own switch for VTune, a perf map or a jitdump, as Node needs \
             `--perf-basic-prof`."
        } else {
            "Its runtime did not answer to INTEL_JIT_PROFILER64, which was set. Turn on its own switch for VTune, a perf map or a \
             jitdump. Node names regular expressions only with `--perf-basic-prof`."
        };
        for (kind, code, cause, fix) in [
            (
                module_kind::FILE,
                "no_symbols",
                "has no symbol",
                "Install its debug package or set DEBUGINFOD_URLS, then run `fathom finalize RUN`. For your own files add `--search-dir FOLDER`.",
            ),
            (
                module_kind::UNREADABLE,
                "unreadable_module",
                "is in a file that was gone or could not be read",
                "Put the same build into a folder, and run `fathom finalize RUN --search-dir FOLDER`.",
            ),
            (
                module_kind::ANONYMOUS,
                "anonymous_code",
                "has no file, and that no JIT compiler has named",
                to_name_generated,
            ),
            (
                module_kind::JIT,
                "unnamed_generated_code",
                "was gone before its runtime listed it",
                "Record for longer, once the program has warmed up.",
            ),
            (module_kind::KERNEL, "kernel_names_hidden", kernel.0, kernel.1),
            (module_kind::IMPORTED, "unnamed_in_import", "has no name in the file", from_its_tool),
        ] {
            let of_kind: Vec<_> = unnamed.iter().filter(|((found, _), _)| *found == kind).collect();
            let (weight, names) = (
                of_kind.iter().map(|(_, weight)| weight).sum(),
                of_kind.iter().take(3).map(|((_, name), _)| *name).collect::<Vec<_>>(),
            );
            let message =
                format!("{} of the time is in code that {cause}: {}.", percent(share(weight, total)), names.join(", "));
            fixes.extend(self.shortfall(whole, weight, code, message, fix).map(|fix| (weight, fix)));
        }
        let named = total - unnamed.iter().map(|(_, weight)| weight).sum::<i64>();
        let value = if total == 0 { "no samples".to_owned() } else { percent(share(named, total)) };
        self.item("Named frames", value, fixes.into_iter().max().map(|(_, fix)| fix));
    }

    fn losses(&mut self, whole: &Selection) {
        let lost = whole.profile.manifest().tally.lost_samples;
        let part = percent(share(lost as i64, (lost + whole.samples.count) as i64));
        let fix =
            "Use a longer --interval, or allow larger buffers with `sudo sysctl kernel.perf_event_mlock_kb=8192`.";
        let message = format!(
            "{} samples ({part}) came faster than they could be taken in. The timeline shows when.",
            count(lost as i64)
        );
        self.diagnostics.extend((lost > 0).then(|| Diagnostic::warning("lost_samples", message, fix).times(lost)));
        self.item(
            "Lost samples",
            if lost > 0 { format!("{} ({part})", count(lost as i64)) } else { "0".to_owned() },
            (lost > 0).then(|| fix.to_owned()),
        );
    }

    fn kernel(&mut self, whole: &Selection) {
        let manifest = whole.profile.manifest();
        // Each thread leaves part of an interval over at its end, which says nothing.
        let unsampled_ns =
            manifest.tally.unsampled_ns.map(|ns| if ns > 2 * manifest.sampling.interval_ns { ns } else { 0 });
        let amount = |ns: i64| format!("{} ({})", seconds(ns), percent(share(ns, ns + whole.total())));
        if manifest.sampling.kernel == KernelTime::Unsampled {
            let (ns, fix) =
                (unsampled_ns.unwrap_or(0), "Run `sudo sysctl kernel.perf_event_paranoid=1`, or run Fathom with sudo.");
            let message = format!(
                "{} of CPU time has no samples. Time in the kernel cannot be sampled with these rights.",
                amount(ns)
            );
            let fix = self.shortfall(whole, ns, "kernel_unsampled", message, fix);
            let value = unsampled_ns.map_or("not sampled, and its amount was not measured".to_owned(), |ns| {
                format!("not sampled: at most {}", amount(ns))
            });
            return self.item("Kernel time", value, fix);
        }
        let value = if manifest.sampling.kernel == KernelTime::Sampled {
            "sampled"
        } else {
            "counted in the function that entered the kernel"
        };
        self.item("Kernel time", value.to_owned(), None);
        if let Some(ns) = unsampled_ns.filter(|&ns| share(ns, whole.total()) >= 5.0 * NOTABLE_SHARE) {
            let message = format!(
                "{} of CPU time has no samples, as happens with threads that live for only a few intervals, and when a virtual machine's host takes its CPUs away.",
                amount(ns)
            );
            self.shortfall(
                whole,
                ns,
                "unsampled_time",
                message,
                "Use a shorter interval, such as `--interval 0.1ms`, or a quieter host.",
            );
        }
    }

    /// What became of the target, and why a run has little or nothing in it.
    fn outcome(&mut self, whole: &Selection) {
        let manifest = whole.profile.manifest();
        let (tally, interval) = (&manifest.tally, duration(manifest.sampling.interval_ns));
        if let Some(code @ 129..=159) = tally.exit_code {
            let message = format!(
                "The target ended with status {code}, which usually means signal {}. The profile covers it up to then.",
                code - 128
            );
            self.diagnostics.push(Diagnostic::info(
                "target_signalled",
                message,
                "The end of the timeline shows what it was doing.",
            ));
        }
        let more = "Give it more work, or sample more often with `--interval 0.1ms`.";
        let elapsed = duration(tally.elapsed_ns);
        let (message, fix) = match whole.samples.count {
            // A program that only waits is a result, to a threading run. So are few samples of CPU time, to one of memory.
            _ if manifest.status == Status::Recording
                || !manifest.analysis.has_samples()
                || manifest.sampling.default_event > 0
                || whole.threading().is_ok_and(|found| !found.threads.waits.is_empty()) =>
            {
                return;
            }
            0 if tally.paused_ns > 0 && tally.paused_ns >= tally.elapsed_ns / 100 * 99 => (
                "There are no samples: the run was paused throughout.".to_owned(),
                "Use --resume-after, or `fathom control RUN resume` while it records.",
            ),
            0 if tally.elapsed_ns < 100 * manifest.sampling.interval_ns => (
                format!(
                    "There are no samples: the run ended after {elapsed}, before any thread had used the {interval} of CPU time that one takes."
                ),
                more,
            ),
            0 => (
                format!(
                    "There are no samples: in {elapsed}, no thread used the {interval} of CPU time that one takes."
                ),
                "It was idle or waiting. Record while it is busy.",
            ),
            few @ 1..FEW_SAMPLES => {
                return self.diagnostics.push(
                    Diagnostic::info(
                        "few_samples",
                        format!("With only {}, the shares are rough.", counted(few as i64, "sample")),
                        more,
                    )
                    .times(few),
                );
            }
            _ => return,
        };
        self.diagnostics.push(Diagnostic::warning("no_samples", message, fix));
    }
}
