//! The browser's filter as flags, and the opening of a run under it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clap::Args;
use fathom_backend::profile::{Detail, Profile, Selection};
use fathom_schemas::events::Derived;
use fathom_schemas::filter::{
    Filter, FunctionName, MAX_TRANSFORMS, SampleFilter, Shape, StackMode, TimeRange, Transform, TransformKind,
};
use fathom_schemas::units::{SECOND_NS, parse_duration, seconds};
use fathom_schemas::waits::SyncObject;
use fathom_store::Run;

use crate::args::one_of;
use crate::output::complain;
use crate::progress::Progress;

#[derive(Clone, Debug, Default, PartialEq, Args)]
#[command(next_help_heading = "Filter")]
pub struct FilterFlags {
    /// The event to show. A threading run also has wait_time, wall_time, blame and critical_path
    /// [default: the run's default event]
    #[arg(long)]
    event: Option<String>,
    /// Keep the samples between two times since the run began, such as 1.5s:2s. Either may be left out
    #[arg(long, value_name = "FROM:TO", value_parser = range)]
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
    /// In a threading run, keep the waits on this, such as mutex:queue_lock. The default event becomes wait_time
    #[arg(long, value_name = "KIND:NAME")]
    object: Option<SyncObject>,
    /// Keep what happened during the tasks, or the frame, of this name
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Keep the samples whose innermost frame is in this module. Repeatable
    #[arg(long, value_name = "MODULE")]
    module: Vec<String>,
    /// Keep the samples with this text in a function or module on their stack, or with code of this package or path
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Which frames of system libraries and the kernel to show. A hidden frame's time goes to its caller
    #[arg(long, default_value = "all", value_parser = one_of(StackMode::ALL, StackMode::name))]
    stack_mode: StackMode,
    /// Count inlined functions as part of the function that they are in
    #[arg(long)]
    no_inlined: bool,
    /// Show the Python interpreter's own frames
    #[arg(long)]
    interpreter_frames: bool,
    /// Reshape stacks, in the order given: focus:FUNCTION, merge:FUNCTION, drop:FUNCTION,
    /// collapse-recursion:FUNCTION or collapse-library:MODULE. Repeatable
    #[arg(long, value_name = "KIND:NAME", value_parser = transform)]
    transform: Vec<Transform>,
}

pub fn range(text: &str) -> Result<TimeRange, String> {
    let (from, to) = text.split_once(':').ok_or("write it as FROM:TO, such as 1.5s:2s")?;
    let time = |text: &str, open_end| if text.is_empty() { Ok(open_end) } else { parse_duration(text, SECOND_NS) };
    let range = TimeRange { start_ns: time(from, 0)?, end_ns: time(to, i64::MAX)? };
    if range.start_ns < range.end_ns { Ok(range) } else { Err("it must end after it begins".to_owned()) }
}

fn transform(text: &str) -> Result<Transform, String> {
    let (kind, name) = text.split_once(':').ok_or("write it as KIND:NAME, such as focus:main")?;
    let (kind, name) = (kind.parse()?, name.to_owned());
    let function = match kind {
        TransformKind::CollapseLibrary => FunctionName { module: name, name: String::new() },
        _ => FunctionName { module: String::new(), name },
    };
    Ok(Transform { kind, function })
}

/// The rows that each of `wanted` names, by name or by number. One that names nothing is a mistake.
fn resolve<'a>(
    what: &str,
    wanted: &[String],
    rows: impl Iterator<Item = (u32, u32, &'a String)> + Clone,
) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for text in wanted {
        let before = ids.len();
        ids.extend(
            rows.clone().filter(|(_, number, name)| *name == text || number.to_string() == *text).map(|(id, ..)| id),
        );
        if ids.len() == before {
            match rows.clone().find(|(.., name)| name.to_lowercase().contains(&text.to_lowercase())) {
                Some((.., near)) => bail!("the run has no {what} `{text}`. Did you mean `{near}`?"),
                None => {
                    bail!("the run has no {what} `{text}`. `fathom report RUN hotspots --group-by {what}` lists them")
                }
            }
        }
    }
    Ok(ids)
}

/// Fails with the nearest names if the run has no such function.
pub fn check_function(profile: &Profile, function: &FunctionName) -> Result<()> {
    let all = profile.functions.all.iter().zip(profile.functions.named(function));
    let labels: Vec<_> = all.filter(|(_, is_named)| *is_named).map(|(known, _)| &known.label).collect();
    if let [first, second, ..] = labels[..] {
        let (count, name) = (labels.len(), &function.name);
        let way_out = match first.name == second.name {
            true => format!("as in {} and {}. --module keeps one's own time", first.module, second.module),
            false => format!("such as `{}` and `{}`. Give a whole name for one of them", first.name, second.name),
        };
        complain("note", &format!("{count} functions are called `{name}`, {way_out}"));
    }
    if !labels.is_empty() {
        return Ok(());
    }
    let names = profile.functions.all.iter().map(|known| known.label.name.as_str());
    match names
        .filter(|name| name.to_lowercase().contains(&function.name.to_lowercase()))
        .take(3)
        .collect::<Vec<_>>()
        .as_slice()
    {
        [] => bail!("the run has no function `{}`. `fathom report RUN hotspots` lists them", function.name),
        near => {
            bail!("the run has no function `{}`. Give a whole name, such as `{}`", function.name, near.join("` or `"))
        }
    }
}

impl FilterFlags {
    fn filter(&self, profile: &Profile) -> Result<Filter> {
        ensure!(
            self.transform.len() <= MAX_TRANSFORMS,
            "there are more than {MAX_TRANSFORMS} transforms, which is the limit"
        );
        let (libraries, functions): (Vec<_>, Vec<_>) =
            self.transform.iter().partition(|transform| transform.kind == TransformKind::CollapseLibrary);
        functions.iter().try_for_each(|transform| check_function(profile, &transform.function))?;
        let mut modules: Vec<String> =
            self.module.iter().chain(libraries.iter().map(|transform| &transform.function.module)).cloned().collect();
        modules.retain(|module| !profile.functions.in_module(module).contains(&true));
        resolve("module", &modules, profile.code.modules.iter().map(|row| (row.id, u32::MAX, &row.name)))?;
        if let Some(task) = self.task.as_ref().filter(|task| !profile.announced.texts.contains(task)) {
            bail!("the run has no task `{task}`. `fathom report RUN hotspots --group-by task` lists them");
        }
        let samples = SampleFilter {
            task: self.task.clone(),
            shows_interpreter: self.interpreter_frames,
            event: self.event.clone().or_else(|| self.object.as_ref().map(|_| Derived::WaitTime.name().to_owned())),
            busy_cpus: self.busy_cpus.clone(),
            object: self.object.clone(),
            range: self.range,
            processes: resolve(
                "process",
                &self.process,
                profile.tasks.processes.iter().map(|row| (row.id, row.pid, &row.name)),
            )?,
            threads: resolve(
                "thread",
                &self.thread,
                profile.tasks.threads.iter().map(|row| (row.id, row.tid, &row.name)),
            )?,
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

    /// The samples that the flags keep, and the run's CPU time with no filter.
    pub fn open(&self, run: &Run) -> Result<(Selection, Selection)> {
        self.open_with(run, if *self == FilterFlags::default() { Detail::Totals } else { Detail::Samples })
    }

    pub fn open_with(&self, run: &Run, detail: Detail) -> Result<(Selection, Selection)> {
        let _progress = Progress::start(&format!("Reading {}", run.id()));
        let profile = Arc::new(Profile::open(run, detail)?);
        let filter = self.filter(&profile)?;
        block_on(async { Ok((Selection::new(&profile, &filter).await?, Selection::whole(&profile).await?)) })
    }
}

pub fn warn_if_all_is_filtered(selection: &Selection, whole: &Selection) {
    if selection.by_stack().is_empty() && !whole.by_stack().is_empty() {
        let (run, elapsed_ns) = (whole.profile.snapshot.run.id(), whole.profile.manifest().elapsed_ns());
        let length = elapsed_ns.map(|ns| format!(", which took {}", seconds(ns))).unwrap_or_default();
        complain(
            "warning",
            &match selection.samples.count {
                0 if selection.event() != whole.event() => {
                    format!("{run} has no samples of `{}`", selection.event().name)
                }
                _ => format!("the filter keeps no samples of {run}{length}. Widen it"),
            },
        );
    }
}

/// Runs `work` on a runtime of its own, and waits only briefly for the tasks that it leaves behind.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // DataFusion's planner recurses as deep as a query nests.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(64 << 20).build()?;
    let outcome = runtime.block_on(work);
    // Idle threads are joined. To detach one just as it exits can crash glibc, which then reads its freed stack.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    outcome
}
