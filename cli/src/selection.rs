//! The viewer's filter as command-line flags, and opening a run with that filter.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clap::Args;
use fathom_backend::analyses::threading::for_work_ns;
use fathom_backend::analyses::{select, select_unfiltered};
use fathom_backend::model::{Detail, Profile, Selection};
use fathom_schemas::events::Derived;
use fathom_schemas::filter::{
    Filter, FunctionName, MAX_TRANSFORMS, SampleFilter, Shape, StackMode, TimeRange, Transform, TransformKind,
};
use fathom_schemas::units::{SECOND_NS, parse_duration, seconds};
use fathom_schemas::waits::SyncObject;
use fathom_store::Run;

use crate::args::one_of;
use crate::output::{print_note, print_warning};
use crate::progress::Progress;
use crate::runtime::block_on;

#[derive(Clone, Debug, Default, PartialEq, Args)]
#[command(next_help_heading = "Filter")]
pub struct FilterFlags {
    /// The event to show. A threading run also has wait_time, wall_time, await_time, blame and critical_path
    /// [default: the run's default event]
    #[arg(long)]
    event: Option<String>,
    /// Keep the samples between two times since the run began, such as 1.5s:2s. Either may be left out
    #[arg(long, value_name = "FROM:TO", value_parser = parse_range)]
    range: Option<TimeRange>,
    /// Keep a process, by name or pid. Repeatable
    #[arg(long, value_name = "PROCESS")]
    process: Vec<String>,
    /// Keep a thread, by name or tid, of the kept processes. Repeatable
    #[arg(long, value_name = "THREAD")]
    thread: Vec<String>,
    /// In a threading run, keep the moments at which this many CPUs did effective work. Repeatable
    #[arg(long, value_name = "COUNT")]
    busy_cpus: Vec<u32>,
    /// In a threading run, keep the waits on this, such as mutex:queue_lock. The default event becomes wait_time or await_time
    #[arg(long, value_name = "KIND:NAME")]
    object: Option<SyncObject>,
    /// In wall_time, wait_time and blame, keep the waits of threads that only wait for work
    #[arg(long)]
    waits_for_work: bool,
    /// Keep what happened during the tasks, or the frame, of this name
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Keep the samples whose innermost frame is in this module. Repeatable
    #[arg(long, value_name = "MODULE")]
    module: Vec<String>,
    /// Keep the samples with this text in a function or module on their stack, or with code of this package or path
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Which frames outside your own code to show. A hidden frame's time goes to its caller
    #[arg(long, default_value = "all", value_parser = one_of(StackMode::ALL, StackMode::name))]
    stack_mode: StackMode,
    /// Count inlined functions as part of the function that they are in
    #[arg(long)]
    no_inlined: bool,
    /// Show the frames of the interpreter or virtual machine itself
    #[arg(long)]
    interpreter_frames: bool,
    /// Reshape stacks, in the order given: focus:FUNCTION, merge:FUNCTION, drop:FUNCTION,
    /// collapse-recursion:FUNCTION or collapse-library:MODULE. Repeatable
    #[arg(long, value_name = "KIND:NAME", value_parser = parse_transform)]
    transform: Vec<Transform>,
}

pub fn parse_range(text: &str) -> Result<TimeRange, String> {
    let (from, to) = text.split_once(':').ok_or("write it as FROM:TO, such as 1.5s:2s")?;
    let time = |text: &str, open_end| if text.is_empty() { Ok(open_end) } else { parse_duration(text, SECOND_NS) };
    let range = TimeRange { start_ns: time(from, 0)?, end_ns: time(to, i64::MAX)? };
    if range.start_ns < range.end_ns { Ok(range) } else { Err("it must end after it begins".to_owned()) }
}

fn parse_transform(text: &str) -> Result<Transform, String> {
    let (kind, name) = text.split_once(':').ok_or("write it as KIND:NAME, such as focus:main")?;
    let kind = kind.parse()?;
    let name = name.to_owned();
    let function = match kind {
        TransformKind::CollapseLibrary => FunctionName { module: name, name: String::new() },
        _ => FunctionName { module: String::new(), name },
    };
    Ok(Transform { kind, function })
}

/// How many similar names the error about an unknown function offers.
const MAX_SUGGESTIONS: usize = 3;

/// A process, thread or module of the run, which a flag can name.
struct Candidate<'a> {
    /// Its row in the run's table.
    id: u32,
    /// A pid or a tid.
    os_id: Option<u32>,
    name: &'a str,
}

impl Candidate<'_> {
    fn matches(&self, text: &str) -> bool {
        self.name == text || self.os_id.is_some_and(|os_id| os_id.to_string() == text)
    }
}

/// The ids of the candidates that `wanted` names. A name that matches none is an error.
fn resolve<'a>(kind: &str, wanted: &[String], candidates: impl Iterator<Item = Candidate<'a>>) -> Result<Vec<u32>> {
    let candidates: Vec<_> = candidates.collect();
    let mut ids = Vec::new();
    for text in wanted {
        let count_before = ids.len();
        ids.extend(candidates.iter().filter(|candidate| candidate.matches(text)).map(|candidate| candidate.id));
        if ids.len() > count_before {
            continue;
        }
        match candidates.iter().find(|candidate| contains_ignoring_case(candidate.name, text)) {
            Some(similar) => bail!("the run has no {kind} `{text}`. Did you mean `{}`?", similar.name),
            None => bail!("the run has no {kind} `{text}`. `fathom report RUN hotspots --group-by {kind}` lists them"),
        }
    }
    Ok(ids)
}

fn contains_ignoring_case(name: &str, part: &str) -> bool {
    name.to_lowercase().contains(&part.to_lowercase())
}

/// Fails with similar names if the run has no such function, and prints a note if it has several.
pub fn check_function(profile: &Profile, function: &FunctionName) -> Result<()> {
    let name = &function.name;
    let mut matches = Vec::new();
    for (known, is_match) in profile.functions.all.iter().zip(profile.functions.named(function)) {
        if is_match {
            matches.push(&known.label);
        }
    }
    if let [first, second, ..] = matches[..] {
        let advice = if first.name == second.name {
            format!("as in {} and {}. --module keeps one's own time", first.module, second.module)
        } else {
            format!("such as `{}` and `{}`. Give a whole name for one of them", first.name, second.name)
        };
        print_note(&format!("{} functions are called `{name}`, {advice}", matches.len()));
    }
    if !matches.is_empty() {
        return Ok(());
    }
    let names = profile.functions.all.iter().map(|known| known.label.name.as_str());
    let similar: Vec<_> = names.filter(|known| contains_ignoring_case(known, name)).take(MAX_SUGGESTIONS).collect();
    if similar.is_empty() {
        bail!("the run has no function `{name}`. `fathom report RUN hotspots` lists them");
    }
    bail!("the run has no function `{name}`. Give a whole name, such as `{}`", similar.join("` or `"))
}

impl FilterFlags {
    /// Fails if a flag names a function, module or task that the run does not have.
    fn check_names(&self, profile: &Profile) -> Result<()> {
        let mut modules = self.module.clone();
        for transform in &self.transform {
            if transform.kind == TransformKind::CollapseLibrary {
                modules.push(transform.function.module.clone());
            } else {
                check_function(profile, &transform.function)?;
            }
        }
        // A module that no sampled function is in may still be one that the target had loaded.
        modules.retain(|module| !profile.functions.in_module(module).contains(&true));
        let loaded = profile.code.modules.iter().map(|row| Candidate { id: row.id, os_id: None, name: &row.name });
        resolve("module", &modules, loaded)?;
        if let Some(task) = &self.task
            && !profile.annotations.names.contains(task)
        {
            bail!("the run has no task `{task}`. `fathom report RUN hotspots --group-by task` lists them");
        }
        Ok(())
    }

    fn filter(&self, profile: &Profile) -> Result<Filter> {
        ensure!(
            self.transform.len() <= MAX_TRANSFORMS,
            "there are more than {MAX_TRANSFORMS} transforms, which is the limit"
        );
        self.check_names(profile)?;
        let mut event = self.event.clone();
        if let (None, Some(object)) = (&event, &self.object) {
            let is_awaited = fathom_backend::analyses::threading::is_awaited(profile, object);
            event = Some(if is_awaited { Derived::AwaitTime } else { Derived::WaitTime }.name().to_owned());
        }
        let processes =
            profile.tasks.processes.iter().map(|row| Candidate { id: row.id, os_id: Some(row.pid), name: &row.name });
        let threads =
            profile.tasks.threads.iter().map(|row| Candidate { id: row.id, os_id: Some(row.tid), name: &row.name });
        let samples = SampleFilter {
            task: self.task.clone(),
            shows_interpreter: self.interpreter_frames,
            shows_waits_for_work: self.waits_for_work,
            event,
            busy_cpus: self.busy_cpus.clone(),
            object: self.object.clone(),
            range: self.range,
            processes: resolve("process", &self.process, processes)?,
            threads: resolve("thread", &self.thread, threads)?,
        };
        let shape = Shape {
            modules: self.module.clone(),
            search: self.search.clone().unwrap_or_default(),
            stack_mode: self.stack_mode,
            hides_inlined: self.no_inlined,
            transforms: self.transform.clone(),
        };
        Ok(Filter { samples, shape })
    }

    /// Returns the samples that the flags keep, and then the whole run with no filter.
    pub fn open(&self, run: &Run) -> Result<(Selection, Selection)> {
        // Without a filter the stored totals suffice, and are quicker to read.
        let detail = if *self == FilterFlags::default() { Detail::Totals } else { Detail::Samples };
        self.open_with(run, detail)
    }

    pub fn open_with(&self, run: &Run, detail: Detail) -> Result<(Selection, Selection)> {
        let _progress = Progress::start(&format!("Reading {}", run.id()));
        let profile = Arc::new(Profile::open(run, detail)?);
        let filter = self.filter(&profile)?;
        block_on(async {
            let selection = select(&profile, &filter).await?;
            let whole = select_unfiltered(&profile).await?;
            Ok((selection, whole))
        })
    }
}

/// Says how much waiting for work is set aside, and warns if the filter keeps nothing.
pub fn note_what_is_filtered(selection: &Selection, whole: &Selection) {
    let for_work_ns = selection.filter.samples.sets_waits_aside().then(|| for_work_ns(selection).ok()).flatten();
    if let Some(ns) = for_work_ns.filter(|&ns| ns > 0) {
        print_note(&format!(
            "{} in which threads only waited for work is set aside. --waits-for-work keeps it",
            seconds(ns)
        ));
    }
    if !selection.by_stack().is_empty() || whole.by_stack().is_empty() {
        return;
    }
    let run = whole.profile.snapshot.run.id();
    if selection.samples.count == 0 && selection.event() != whole.event() {
        print_warning(&format!("{run} has no samples of `{}`", selection.event().name));
        return;
    }
    let elapsed_ns = whole.profile.manifest().elapsed_ns();
    let length = elapsed_ns.map(|ns| format!(", which took {}", seconds(ns))).unwrap_or_default();
    print_warning(&format!("the filter keeps no samples of {run}{length}. Widen it"));
}
