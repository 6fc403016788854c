//! The figures that every threading finding is judged against, and the form that all of them share.
//!
//! A worker is a thread that does a notable part of the work.

use fathom_schemas::api::{CodeKind, Finding};
use fathom_schemas::text::{shorten, shorten_function};
use fathom_schemas::units::{percent, seconds, share};
use fathom_schemas::view::{Page, ViewState};
use fathom_schemas::waits::Concurrency;

use crate::Result;
use crate::analyses::reporting::WeightByKey;
use crate::analyses::threading::run::Threading;
use crate::analyses::threading::times::concurrency;
use crate::analyses::threading::window::TimeWindow;
use crate::model::{FunctionId, Selection, StackId};

/// A cause is worth a finding from this share of the time of the cores that the threads could fill.
pub const NOTABLE: f64 = 0.12;
pub const NAME_CHARS: usize = 60;

pub struct Context<'a> {
    pub selection: &'a Selection,
    pub threading: &'a Threading,
    pub window: TimeWindow<'a>,
    pub concurrency: Concurrency,
    /// The worker threads of one iteration.
    pub workers: usize,
    /// The number of iterations that the window overlaps.
    pub iterations: usize,
    /// The cores that the workers could fill.
    pub fillable_cores: f64,
}

impl<'a> Context<'a> {
    pub fn new(selection: &'a Selection, threading: &'a Threading) -> Result<Context<'a>> {
        let window = TimeWindow::new(threading, &selection.filter.samples);
        let concurrency = concurrency(selection)?;
        let all_iterations = selection.profile.iterations();
        let iterations =
            all_iterations.iter().filter(|iteration| iteration.within(window.range).is_some()).count().max(1);
        let all_workers = threading.usage.is_worker.iter().filter(|&&is_worker| is_worker).count();
        let workers = all_workers.div_ceil(all_iterations.len());
        let fillable_cores = concurrency.usable_cpus.min(workers.max(1) as f64);
        Ok(Context { selection, threading, window, concurrency, workers, iterations, fillable_cores })
    }

    /// Whether `core_ns` is at least `least_share` of the time of the cores that the workers could fill.
    pub fn reaches(&self, core_ns: i64, least_share: f64) -> bool {
        core_ns > 0 && core_ns as f64 >= least_share * self.fillable_cores * self.concurrency.observed_ns as f64
    }

    /// The elapsed time that `core_ns` makes, when spread over the workers' cores.
    pub fn per_core(&self, core_ns: i64) -> i64 {
        (core_ns as f64 / self.fillable_cores) as i64
    }

    /// A function without a name is told by its neighbours on the stack where it ran most, or else on one where it waited.
    pub fn function_name(&self, function: FunctionId) -> String {
        let profile = &self.selection.profile;
        let threads = &self.threading.threads;
        if !profile.functions.get(function).is_named {
            let samples = threads.cpu_samples.iter().filter(|sample| sample.function == function);
            let mut weights = WeightByKey::default();
            for sample in samples {
                weights.add(sample.stack, sample.weight);
            }
            let ran = weights.heaviest();
            let waited = || threads.sites.iter().find(|site| site.caller.function == function).map(|site| site.stack);
            if let Some(stack) = ran.or_else(waited) {
                return self.name_on_stack(function, stack);
            }
        }
        shorten_function(&profile.label(function).name, NAME_CHARS)
    }

    /// Its name, or for want of one its module with the nearest named frame of `stack`: `app's call of read`.
    pub fn name_on_stack(&self, function: FunctionId, stack: StackId) -> String {
        let profile = &self.selection.profile;
        let label = profile.label(function);
        let is_telling = |other: FunctionId| {
            let label = profile.label(other);
            // A name in brackets is a marker, such as that of a cut stack.
            profile.functions.get(other).is_named
                && label.kind != Some(CodeKind::Kernel)
                && !label.name.starts_with('[')
        };
        let functions = Vec::from_iter(profile.frames_of(stack).map(|frame| frame.function));
        let named = functions.iter().copied().enumerate().filter(|&(_, other)| is_telling(other));
        let nearest = functions.iter().position(|&other| other == function).and_then(|own| {
            named.min_by_key(|&(depth, _)| depth.abs_diff(own)).map(|(depth, other)| (depth < own, other))
        });
        match nearest.filter(|_| !profile.functions.get(function).is_named) {
            Some((is_called, other)) => {
                let relation = if is_called { "call of" } else { "code under" };
                let name = shorten_function(&profile.label(other).name, NAME_CHARS);
                format!("{}'s {relation} {name}", shorten(&label.module, NAME_CHARS))
            }
            None => shorten_function(&label.name, NAME_CHARS),
        }
    }

    /// A page under the current filter, without its event and object.
    pub fn view(&self, page: Page) -> ViewState {
        let mut view = ViewState::of_run(&self.selection.profile.manifest().uuid, page);
        view.filter = self.selection.filter.clone();
        view.filter.samples.event = None;
        view.filter.samples.object = None;
        view
    }

    pub fn finding(&self, code: &str, text: &str, saving_ns: i64, link_text: &str, view: &ViewState) -> Finding {
        let observed_ns = self.concurrency.observed_ns;
        let saving_ns = saving_ns.clamp(0, observed_ns);
        Finding {
            code: code.to_owned(),
            saving_ns: Some(saving_ns),
            text: format!(
                "{text} That could save at most {} ({}).",
                seconds(saving_ns),
                percent(share(saving_ns, observed_ns))
            ),
            link_text: link_text.to_owned(),
            link: view.query().to_string(),
        }
    }

    /// A finding that links to the table of threads.
    pub fn threads_finding(&self, code: &str, text: &str, saving_ns: i64) -> Finding {
        self.finding(code, text, saving_ns, "See the threads", &self.view(Page::Threading))
    }
}
