//! For each view, a query over the public tables that returns the view's own numbers.

use fathom_schemas::api::Label;
use fathom_schemas::filter::{Filter, FunctionName, SampleFilter, Shape};
use fathom_schemas::sql::global_id;
use fathom_schemas::text::sql_string;
use fathom_schemas::view::{Grouping, Page, Query, ViewState};

use crate::Result;
use crate::profile::Profile;

/// The columns that tell functions apart.
pub const FUNCTION: &str = "function, variant, module";

/// The condition on `samples` for the filter's event, range and threads.
fn condition(profile: &Profile, view: &ViewState) -> Result<String> {
    let chosen = &view.filter.samples;
    let event = &profile.events[profile.event(chosen.event.as_deref())?];
    let mut parts = vec![format!("{} and event = {}", of_run(profile), sql_string(&event.name))];
    parts.extend(chosen.range.map(|range| format!("time_ns >= {} and time_ns < {}", range.start_ns, range.end_ns)));
    parts.extend(of_tasks(profile, chosen));
    Ok(parts.join("\n    and "))
}

fn of_run(profile: &Profile) -> String {
    format!("run = {}", sql_string(profile.snapshot.run.id()))
}

fn of_tasks(profile: &Profile, chosen: &SampleFilter) -> Option<String> {
    let listed = |column: &str, ids: &[u32]| {
        let ids: Vec<_> = ids.iter().map(|&id| global_id(profile.snapshot.run.number(), id).to_string()).collect();
        (!ids.is_empty()).then(|| format!("{column} in ({})", ids.join(", ")))
    };
    let tasks: Vec<_> =
        listed("process_id", &chosen.processes).into_iter().chain(listed("thread_id", &chosen.threads)).collect();
    (!tasks.is_empty()).then(|| tasks.join(" and "))
}

/// A table function's call, with the parts of the filter that only a run's waits and tasks can apply.
fn kept(function: &str, chosen: &SampleFilter) -> String {
    let samples = SampleFilter { processes: Vec::new(), threads: Vec::new(), ..chosen.clone() };
    format!(
        "{function}({})",
        sql_string(&Query::default().with_filter(&Filter { samples, ..Filter::default() }).to_string())
    )
}

/// The table of locks.
fn of_locks(profile: &Profile, view: &ViewState, frames: Option<&str>) -> String {
    let chosen = SampleFilter { event: None, object: None, ..view.filter.samples.clone() };
    let waits = if chosen.range.is_none() && chosen.busy_cpus.is_empty() && chosen.task.is_none() {
        "waits".to_owned()
    } else {
        kept("kept_waits", &chosen)
    };
    let shaped = frames.map(|frames| format!("stack_id in (select stack_id from {frames})"));
    let more: String =
        of_tasks(profile, &chosen).into_iter().chain(shaped).map(|part| format!("\n  and {part}")).collect();
    format!(
        "select kind, object, sum(idle_ns) as idle_ns, sum(duration_ns) as wait_ns, sum(count) as waits,\n  \
         count(distinct thread_id) as threads\nfrom {waits}\nwhere {} and kind <> 'preempted'{more}\ngroup by kind, object\norder by idle_ns desc, wait_ns desc",
        of_run(profile)
    )
}

/// The condition that the frame `it` is of a function that has this name in views.
fn is_function(profile: &Profile, function: &FunctionName) -> String {
    let all = profile.functions.all.iter().zip(profile.functions.named(function));
    let is_it = |label: &Label| {
        let variant = label.variant.as_ref().map(|variant| format!(" and it.variant = {}", sql_string(variant)));
        let (name, module) = (sql_string(label.plain_name()), sql_string(&label.module));
        format!("it.function = {name} and it.module = {module}{}", variant.unwrap_or_default())
    };
    match &all.filter(|(_, is_named)| *is_named).map(|(found, _)| is_it(&found.label)).collect::<Vec<_>>()[..] {
        [] => format!("it.function = {}", sql_string(&function.name)),
        [only] => only.clone(),
        several => format!("({})", several.join("\n    or ")),
    }
}

pub fn as_sql(profile: &Profile, view: &ViewState) -> Result<String> {
    let (condition, shape) = (condition(profile, view)?, &view.filter.shape);
    let is_plain = *shape == Shape::default();
    let frames = if is_plain {
        "stack_frames".to_owned()
    } else {
        format!("shaped_frames({})", sql_string(&Query::default().with_shape(shape).to_string()))
    };
    if view.page == Page::Analysis {
        return Ok(super::sheet::query(profile, &view.filter, super::sheet::METRICS));
    }
    if view.page == Page::Threading {
        return Ok(of_locks(profile, view, (!is_plain).then_some(&frames)));
    }
    let chosen = &view.filter.samples;
    let is_stored = profile.event(chosen.event.as_deref())? < profile.manifest().sampling.events.len();
    let is_stored = is_stored
        && chosen.busy_cpus.is_empty()
        && chosen.object.is_none()
        && chosen.task.is_none()
        && !chosen.shows_interpreter;
    let samples = match profile.heap_event(profile.event(chosen.event.as_deref())?) {
        // The peak is that of the blocks which the whole filter keeps.
        Some(_) => format!("kept_samples({})", sql_string(&Query::default().with_filter(&view.filter).to_string())),
        None if is_stored => "samples".to_owned(),
        None => kept("kept_samples", chosen),
    };
    let kept = if is_plain {
        condition.clone()
    } else {
        format!("{condition}\n    and stack_id in (select stack_id from {frames})")
    };
    let weights = format!(
        "with weights as (\n  select stack_id, sum(weight) as weight from {samples}\n  where {condition}\n  group by stack_id\n)"
    );
    let by_samples = |columns: &str| {
        format!(
            "select {columns}, sum(weight) as self_weight\nfrom {samples}\nwhere {kept}\ngroup by {columns}\norder by self_weight desc"
        )
    };
    let by_leaf = |column: &str| {
        format!(
            "{weights}\nselect {column}, sum(weight) as self_weight\nfrom weights join {frames} using (stack_id)\nwhere depth = 0\ngroup by {column}\norder by self_weight desc"
        )
    };
    let by_function = format!(
        "{weights}, calls as (\n  select stack_id, {FUNCTION}, min(depth) as depth from {frames}\n  group by stack_id, {FUNCTION}\n)\n\
         select {FUNCTION},\n  sum(case when depth = 0 then weight else 0 end) as self_weight,\n  sum(weight) as total_weight\n\
         from weights join calls using (stack_id)\ngroup by {FUNCTION}\norder by self_weight desc, total_weight desc"
    );
    Ok(match (view.page, view.grouping, &view.function) {
        (Page::BottomUp, Grouping::Module, _) => by_leaf("module"),
        (Page::BottomUp, Grouping::File, _) => by_leaf("function_file"),
        (Page::BottomUp, Grouping::Thread, _) => by_samples("thread_id, thread, tid"),
        (Page::BottomUp, Grouping::Process, _) => by_samples("process_id, process, pid"),
        (Page::BottomUp, Grouping::Cpu, _) => by_samples("cpu"),
        (Page::BottomUp, Grouping::Task | Grouping::Frame, _) => by_samples(view.grouping.name()),
        // Only a comparison by line has no other view's query for its sides.
        (Page::Compare, ..) => by_leaf(&format!("{FUNCTION}, file, line")),
        (Page::FlameGraph, ..) => format!(
            "select stack_id, sum(weight) as weight\nfrom {samples}\nwhere {kept}\ngroup by stack_id\norder by weight desc"
        ),
        (Page::FlameChart, ..) => format!(
            "with kept as (\n  select * from {samples}\n  where {kept}\n), busiest as (\n  \
             select thread_id from kept group by thread_id\n  order by sum(weight) desc, thread_id desc limit 1\n)\n\
             select time_ns, thread, tid, stack_id, weight\nfrom kept join busiest using (thread_id)\norder by time_ns"
        ),
        (Page::TopDown, ..) => format!(
            "{weights}, paths as (\n  select stack_id, depth,\n    string_agg(concat_ws(' ', function, variant), ';') over (partition by stack_id order by depth desc) as path,\n    \
             string_agg(module, ';') over (partition by stack_id order by depth desc) as modules\n  from {frames}\n)\n\
             select path, modules,\n  sum(case when depth = 0 then weight else 0 end) as self_weight,\n  sum(weight) as total_weight\n\
             from weights join paths using (stack_id)\ngroup by path, modules\norder by total_weight desc, path"
        ),
        (Page::CallerCallee, _, Some(function)) => format!(
            "{weights}, calls as (\n  select distinct stack_id, other.function, other.variant, other.module,\n    case when other.depth > it.depth then 'caller' else 'callee' end as side\n  \
             from {frames} it join {frames} other using (stack_id)\n  where {} and abs(other.depth - it.depth) = 1\n)\n\
             select side, {FUNCTION}, sum(weight) as total_weight\nfrom weights join calls using (stack_id)\ngroup by side, {FUNCTION}\norder by side desc, total_weight desc",
            is_function(profile, function)
        ),
        (Page::Source, _, Some(function)) => format!(
            "with weights as (\n  select stack_id, sum(weight) as weight from {samples}\n  where {kept}\n  group by stack_id\n), lines as (\n  \
             select stack_id, file, line, min(depth) as depth from {frames} it\n  where {}\n  group by stack_id, file, line\n)\n\
             select file, line,\n  sum(case when depth = 0 then weight else 0 end) as self_weight,\n  sum(weight) as total_weight\n\
             from weights join lines using (stack_id)\ngroup by file, line\norder by file, line",
            is_function(profile, function)
        ),
        _ => by_function,
    })
}
