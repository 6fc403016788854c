//! For each view, a query over the public tables that returns the view's own numbers.

use fathom_schemas::api::Label;
use fathom_schemas::filter::{Filter, FunctionName, SampleFilter, Shape};
use fathom_schemas::listings::Listing;
use fathom_schemas::sql::global_id;
use fathom_schemas::text::sql_string;
use fathom_schemas::view::{Grouping, Page, Query, ViewState};

use super::memory_consumption::heap_event;
use super::reporting::{METRICS_TABLE, table_query};
use super::what_if::what_if_query;
use crate::Result;
use crate::model::Profile;

/// The columns that tell functions apart.
pub const FUNCTION_COLUMNS: &str = "function, variant, module";
/// Sums rows that each have a `weight`, and a `depth` that is 0 for the innermost frame.
const SELF_AND_TOTAL: &str =
    "sum(case when depth = 0 then weight else 0 end) as self_weight,\n  sum(weight) as total_weight";

fn run_condition(profile: &Profile) -> String {
    format!("run = {}", sql_string(profile.run_id()))
}

fn thread_condition(profile: &Profile, filter: &SampleFilter) -> Option<String> {
    let mut conditions = Vec::new();
    for (column, ids) in [("process_id", &filter.processes), ("thread_id", &filter.threads)] {
        if !ids.is_empty() {
            let ids: Vec<_> = ids.iter().map(|&id| global_id(profile.snapshot.run.number(), id).to_string()).collect();
            conditions.push(format!("{column} in ({})", ids.join(", ")));
        }
    }
    (!conditions.is_empty()).then(|| conditions.join(" and "))
}

/// The call of a table function that applies `filter`.
fn table_function(name: &str, filter: &Filter) -> String {
    format!("{name}({})", sql_string(&Query::default().with_filter(filter).to_string()))
}

/// The filter for a table function. Threads and the shape are left out, as plain SQL can apply them.
fn without_threads(filter: &SampleFilter) -> Filter {
    let samples = SampleFilter { processes: Vec::new(), threads: Vec::new(), ..filter.clone() };
    Filter { samples, ..Filter::default() }
}

/// The call of the table function that gives the frames under a shape. None for the default shape.
fn shaped_frames(shape: &Shape) -> Option<String> {
    let keys = Query::default().with_shape(shape).to_string();
    (*shape != Shape::default()).then(|| format!("shaped_frames({})", sql_string(&keys)))
}

fn locks_query(profile: &Profile, filter: &Filter) -> String {
    let samples = SampleFilter { event: None, object: None, ..filter.samples.clone() };
    let rows_of = |table: &str| {
        if samples.range.is_none() && samples.busy_cpus.is_empty() && samples.task.is_none() {
            table.to_owned()
        } else {
            table_function(&format!("kept_{table}"), &without_threads(&samples))
        }
    };
    let mut condition = format!("{} and kind <> 'preempted'", run_condition(profile));
    if let Some(threads) = thread_condition(profile, &samples) {
        condition += &format!("\n  and {threads}");
    }
    if let Some(frames) = shaped_frames(&filter.shape) {
        condition += &format!("\n  and stack_id in (select stack_id from {frames})");
    }
    let from = |table| format!("from {}\nwhere {condition}\ngroup by kind, object", rows_of(table));
    let of_threads = "select kind, object, sum(idle_ns) as idle_ns, sum(duration_ns) as wait_ns, sum(count) as waits,\n  \
         count(distinct thread_id) as threads,\n  \
         sum(case when is_for_work then duration_ns else 0 end) > sum(duration_ns) / 2 as is_for_work";
    if profile.manifest().tally.await_reads.rounds == 0 {
        return format!("{of_threads}\n{}\norder by idle_ns desc, is_for_work, wait_ns desc", from("waits"));
    }
    format!(
        "{of_threads}\n{}\nunion all\n\
         select kind, object, sum(idle_ns), sum(await_ns), null as waits, null as threads,\n  \
         sum(case when is_for_work then await_ns else 0 end) > sum(await_ns) / 2\n{}\n\
         order by idle_ns desc, is_for_work, waits is not null, wait_ns desc",
        from("waits"),
        from("awaits")
    )
}

/// The condition that the frame `it` is of a function that has this name in views.
fn function_condition(profile: &Profile, name: &FunctionName) -> String {
    let mut alternatives = Vec::new();
    for (function, has_name) in profile.functions.all.iter().zip(profile.functions.named(name)) {
        if has_name {
            alternatives.push(label_condition(&function.label));
        }
    }
    match &alternatives[..] {
        [] => format!("it.function = {}", sql_string(&name.name)),
        [only] => only.clone(),
        several => format!("({})", several.join("\n    or ")),
    }
}

fn label_condition(label: &Label) -> String {
    let mut condition =
        format!("it.function = {} and it.module = {}", sql_string(label.plain_name()), sql_string(&label.module));
    if let Some(variant) = &label.variant {
        condition += &format!(" and it.variant = {}", sql_string(variant));
    }
    condition
}

/// Writes the queries over the samples that a filter keeps.
struct SampleQueries {
    /// A table, or the call of a table function.
    samples: String,
    frames: String,
    /// The WHERE condition for the filter's run, event, range and threads.
    condition: String,
    /// Also leaves out the stacks that the shape drops, for queries that do not join `frames`.
    full_condition: String,
}

impl SampleQueries {
    fn new(profile: &Profile, filter: &Filter) -> Result<SampleQueries> {
        let chosen = &filter.samples;
        let event = profile.event_index(chosen.event.as_deref())?;
        let is_in_samples_table = profile.is_stored_event(event)
            && chosen.busy_cpus.is_empty()
            && chosen.object.is_none()
            && chosen.task.is_none()
            && !chosen.shows_interpreter;
        let samples = if heap_event(profile, event).is_some() {
            // The peak is that of the blocks which the whole filter keeps.
            table_function("kept_samples", filter)
        } else if is_in_samples_table {
            "samples".to_owned()
        } else {
            table_function("kept_samples", &without_threads(chosen))
        };

        let mut condition =
            format!("{} and event = {}", run_condition(profile), sql_string(&profile.events[event].name));
        if let Some(range) = chosen.range {
            condition += &format!("\n    and time_ns >= {} and time_ns < {}", range.start_ns, range.end_ns);
        }
        if let Some(threads) = thread_condition(profile, chosen) {
            condition += &format!("\n    and {threads}");
        }
        let frames = shaped_frames(&filter.shape);
        let mut full_condition = condition.clone();
        if let Some(frames) = &frames {
            full_condition += &format!("\n    and stack_id in (select stack_id from {frames})");
        }
        let frames = frames.unwrap_or_else(|| "stack_frames".to_owned());
        Ok(SampleQueries { samples, frames, condition, full_condition })
    }

    /// Opens a query with the table `weights`, which has a row for each stack.
    fn with_weights(&self, condition: &str) -> String {
        let samples = &self.samples;
        format!(
            "with weights as (\n  select stack_id, sum(weight) as weight from {samples}\n  \
             where {condition}\n  group by stack_id\n)"
        )
    }

    fn by_sample_columns(&self, columns: &str) -> String {
        let SampleQueries { samples, full_condition, .. } = self;
        format!(
            "select {columns}, sum(weight) as self_weight\nfrom {samples}\nwhere {full_condition}\n\
             group by {columns}\norder by self_weight desc"
        )
    }

    fn by_innermost_frame(&self, columns: &str) -> String {
        let weights = self.with_weights(&self.condition);
        let frames = &self.frames;
        format!(
            "{weights}\nselect {columns}, sum(weight) as self_weight\nfrom weights join {frames} using (stack_id)\n\
             where depth = 0\ngroup by {columns}\norder by self_weight desc"
        )
    }

    /// The self and total weight of each group of frames.
    fn by_frames(&self, columns: &str) -> String {
        let weights = self.with_weights(&self.condition);
        let frames = &self.frames;
        format!(
            "{weights}, calls as (\n  select stack_id, {columns}, min(depth) as depth from {frames}\n  \
             group by stack_id, {columns}\n)\n\
             select {columns},\n  {SELF_AND_TOTAL}\nfrom weights join calls using (stack_id)\n\
             group by {columns}\norder by self_weight desc, total_weight desc"
        )
    }

    fn flame_graph(&self) -> String {
        let SampleQueries { samples, full_condition, .. } = self;
        format!(
            "select stack_id, sum(weight) as weight\nfrom {samples}\nwhere {full_condition}\n\
             group by stack_id\norder by weight desc"
        )
    }

    fn flame_chart(&self, view: &ViewState) -> String {
        let SampleQueries { samples, full_condition, .. } = self;
        let on_show = view.viewport.map_or_else(String::new, |span| {
            format!("\n  and time_ns >= {} and time_ns < {}", span.start_ns, span.end_ns)
        });
        let threads = view.chart_thread_limit();
        format!(
            "with kept as (\n  select * from {samples}\n  where {full_condition}{on_show}\n), busiest as (\n  \
             select thread_id from kept group by thread_id\n  order by sum(weight) desc, thread_id desc limit {threads}\n)\n\
             select time_ns, thread, tid, stack_id, weight\nfrom kept join busiest using (thread_id)\norder by time_ns"
        )
    }

    fn top_down(&self) -> String {
        let weights = self.with_weights(&self.condition);
        let frames = &self.frames;
        let from_root = "over (partition by stack_id order by depth desc)";
        format!(
            "{weights}, paths as (\n  select stack_id, depth,\n    \
             string_agg(concat_ws(' ', function, variant), ';') {from_root} as path,\n    \
             string_agg(module, ';') {from_root} as modules\n  from {frames}\n)\n\
             select path, modules,\n  {SELF_AND_TOTAL}\n\
             from weights join paths using (stack_id)\ngroup by path, modules\norder by total_weight desc, path"
        )
    }

    fn callers_and_callees(&self, function_condition: &str) -> String {
        let weights = self.with_weights(&self.condition);
        let frames = &self.frames;
        format!(
            "{weights}, calls as (\n  select distinct stack_id, other.function, other.variant, other.module,\n    \
             case when other.depth > it.depth then 'caller' else 'callee' end as side\n  \
             from {frames} it join {frames} other using (stack_id)\n  \
             where {function_condition} and abs(other.depth - it.depth) = 1\n)\n\
             select side, {FUNCTION_COLUMNS}, sum(weight) as total_weight\nfrom weights join calls using (stack_id)\n\
             group by side, {FUNCTION_COLUMNS}\norder by side desc, total_weight desc"
        )
    }

    fn source_lines(&self, function_condition: &str) -> String {
        let weights = self.with_weights(&self.full_condition);
        let frames = &self.frames;
        format!(
            "{weights}, lines as (\n  select stack_id, file, line, min(depth) as depth from {frames} it\n  \
             where {function_condition}\n  group by stack_id, file, line\n)\n\
             select file, line,\n  {SELF_AND_TOTAL}\n\
             from weights join lines using (stack_id)\ngroup by file, line\norder by file, line"
        )
    }
}

pub fn view_sql(profile: &Profile, view: &ViewState) -> Result<String> {
    let queries = SampleQueries::new(profile, &view.filter)?;
    Ok(match (view.page, &view.function) {
        (Page::Analysis, _) => table_query(profile, &view.filter, METRICS_TABLE),
        (Page::Commands, _) => table_query(profile, &view.filter, Listing::Commands.name()),
        (Page::Threading, _) => locks_query(profile, &view.filter),
        (Page::WhatIf, _) => what_if_query(profile, &view.changes),
        (Page::BottomUp, _) => match view.grouping {
            Grouping::Function => queries.by_frames(FUNCTION_COLUMNS),
            Grouping::Module => queries.by_innermost_frame("module"),
            Grouping::Package => queries.by_frames("package, code_kind"),
            Grouping::File => queries.by_innermost_frame("function_file"),
            Grouping::Thread => queries.by_sample_columns("thread_id, thread, tid"),
            Grouping::Process => queries.by_sample_columns("process_id, process, pid"),
            Grouping::Command => queries.by_sample_columns("process"),
            Grouping::Cpu => queries.by_sample_columns("cpu"),
            Grouping::Task | Grouping::Frame => queries.by_sample_columns(view.grouping.name()),
        },
        // One side of a comparison by line. The other comparisons use another view's query for their sides.
        (Page::Compare, _) => queries.by_innermost_frame(&format!("{FUNCTION_COLUMNS}, file, line")),
        (Page::FlameGraph, _) => queries.flame_graph(),
        (Page::FlameChart, _) => queries.flame_chart(view),
        (Page::TopDown, _) => queries.top_down(),
        (Page::CallerCallee, Some(function)) => queries.callers_and_callees(&function_condition(profile, function)),
        (Page::Source, Some(function)) => queries.source_lines(&function_condition(profile, function)),
        _ => queries.by_frames(FUNCTION_COLUMNS),
    })
}
