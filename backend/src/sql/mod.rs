//! Read-only SQL over one run or all, within limits on time, memory and rows.
//!
//! Start at [`run`]. `provider` presents runs to DataFusion, and `tables` makes their rows. The server calls it through
//! [`subprocess`].

#[cfg(test)]
mod agreement_tests;
mod depth;
mod provider;
pub mod subprocess;
mod tables;
mod values;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::context::SQLOptions;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
pub use fathom_schemas::api::Answer;
use fathom_schemas::listings::Listing;
use fathom_schemas::units::duration;
use fathom_store::{Results, Run};

pub use watchdog::Watchdog;

use crate::analyses::report::METRICS_TABLE;
use crate::error::datafusion::UNBOUNDED_FUNCTIONS;
use crate::model::{Detail, RunCache};
use crate::{Error, Result};
use provider::{Catalog, FilteredTable, PublicTable};

pub const MAX_QUERY_BYTES: usize = 30_000;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    pub time: Duration,
    pub memory_bytes: usize,
    pub rows: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { time: Duration::from_secs(60), memory_bytes: 1 << 30, rows: 1_000_000 }
    }
}

impl Limits {
    fn out_of_time(self) -> Error {
        let limit = duration(self.time.as_nanos() as i64);
        Error::Request(format!(
            "the query was stopped at the limit of {limit}. Narrow it, or use `fathom sql --timeout`"
        ))
    }
}

/// Ends a task when whoever waits for it gives up.
struct AbortOnDrop(tokio::task::AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `query` over `runs`, oldest first, or over every run. Dropping the future cancels it.
/// DataFusion checks the limits only between batches. A [`Watchdog`] enforces them everywhere.
pub async fn run(results: &Results, runs: Option<&[Run]>, query: &str, limits: Limits) -> Result<Answer> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(Error::Request(format!(
            "the query is longer than the limit of {MAX_QUERY_BYTES} bytes. Shorten it"
        )));
    }
    let catalog = Arc::new(Catalog::new(RunCache::new(results.clone(), Detail::Totals), runs)?);
    let context = context(&catalog, limits)?;
    let query = query.to_owned();
    let task = tokio::spawn(async move {
        let rows = plan(&context, &query).await?.execute_stream().await?;
        values::collect(rows, limits).await
    });
    let _abort = AbortOnDrop(task.abort_handle());
    let Ok(joined) = tokio::time::timeout(limits.time, task).await else { return Err(limits.out_of_time()) };
    let table = joined??;
    Ok(Answer::new(table, catalog.skipped()))
}

async fn plan(context: &SessionContext, query: &str) -> Result<DataFrame> {
    let state = context.state();
    depth::check_tokens(query)?;
    let statement = state.sql_to_statement(query, &state.config_options().sql_parser.dialect)?;
    depth::check_statement(&statement)?;
    let plan = state.statement_to_plan(statement).await?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only.verify_plan(&plan)?;
    Ok(context.execute_logical_plan(plan).await?)
}

/// The name of the function that gives a table's rows under a filter, if it has one.
fn table_function(table: &str) -> Option<String> {
    match table {
        "stack_frames" => Some("shaped_frames".to_owned()),
        "what_if" => Some(table.to_owned()),
        "samples" | "waits" | "awaits" | METRICS_TABLE => Some(format!("kept_{table}")),
        _ => table.parse::<Listing>().is_ok().then(|| format!("kept_{table}")),
    }
}

fn context(catalog: &Arc<Catalog>, limits: Limits) -> Result<SessionContext> {
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let usable_fraction = 1.0;
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(limits.memory_bytes, usable_fraction)
        .with_disk_manager_builder(no_disk)
        .build_arc()?;
    let mut config = SessionConfig::new().with_information_schema(true);
    config.options_mut().sql_parser.collect_spans = true;
    let context = SessionContext::new_with_config_rt(config, runtime);
    for name in UNBOUNDED_FUNCTIONS {
        context.deregister_udf(name);
    }
    for table in fathom_schemas::sql::tables() {
        if let Some(function) = table_function(table.name) {
            context.register_udtf(&function, Arc::new(FilteredTable(PublicTable::new(catalog, &table))));
        }
        context.register_table(table.name, Arc::new(PublicTable::new(catalog, &table)))?;
    }
    Ok(context)
}

#[cfg(test)]
mod tests {
    use fathom_schemas::stored;
    use fathom_schemas::table::Table;
    use fathom_store::journal::Commit;

    use super::*;
    use crate::model::testing::{add_commit, add_run, block_on, commit_of};

    fn run_query(query: &str, limits: Limits) -> Result<Table> {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        add_run(&results, "main;a 1\nmain;b;+c 2");
        add_run(&results, "main;d 4");
        block_on(run(&results, None, query, limits)).map(|answer| answer.table)
    }

    fn csv(query: &str) -> String {
        run_query(query, Limits::default()).unwrap().csv()
    }

    /// Each table has rows here, since a column that nothing fills shows only then.
    #[test]
    fn every_table_fills_its_declared_columns() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        let waits = crate::analyses::threading::testing::add_run(
            &results,
            "0: 0-5 run work; 5-9 mutex gate; 0-9 await io get 1 1",
        );
        let commit = Commit {
            allocations: vec![stored::Allocation { bytes: 1, size: 1, ..Default::default() }],
            accesses: vec![Default::default()],
            gpu_ops: vec![Default::default()],
            tasks: vec![Default::default()],
            counters: vec![Default::default()],
            ..commit_of("main;a 1")
        };
        let traced = add_commit(&results, &commit);
        let is_filled = |from: &str, run: &Run| {
            let query = format!("select * from {from}");
            let answer = block_on(super::run(&results, Some(std::slice::from_ref(run)), &query, Limits::default()));
            !answer.unwrap_or_else(|error| panic!("{from}: {error}")).table.rows.is_empty()
        };
        let functions =
            ["shaped_frames", "kept_samples", "kept_waits", "kept_awaits"].map(|function| format!("{function}('')"));
        for from in fathom_schemas::sql::tables().iter().map(|table| table.name.to_owned()).chain(functions) {
            let is_streamed = [
                "samples",
                "stack_frames",
                "waits",
                "awaits",
                "tasks",
                "counters",
                "allocations",
                "accesses",
                "gpu_ops",
            ];
            let has_rows = [is_filled(&from, &waits), is_filled(&from, &traced)].contains(&true);
            assert!(has_rows || !(is_streamed.contains(&from.as_str()) || from.ends_with(')')), "{from}");
        }
    }

    #[test]
    fn a_condition_on_the_run_keeps_the_others_from_being_opened() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        add_run(&results, "main;a 1");
        std::fs::write(add_run(&results, "main;b 2").path().join("manifest.json"), "broken").unwrap();
        let skipped = |query| block_on(run(&results, None, query, Limits::default())).unwrap().skipped.len();
        assert_eq!(skipped("select * from samples where weight > 0"), 1);
        assert_eq!(skipped("select * from samples s where s.run = 'r000hs' and weight > 0"), 0);
        assert_eq!(skipped("select * from functions where run like 'r000%'"), 0);
        assert_eq!(
            skipped("select 1 from samples s join stack_frames using (run, stack_id) where s.run in ('r000hs')"),
            0
        );
    }

    #[test]
    fn events_that_are_worked_out_are_in_events_and_functions() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        crate::analyses::threading::testing::add_run(&results, "0: 0-5 run work; 5-9 mutex gate");
        let query =
            "select sum(self_weight) w from functions f join events using (run, event) where f.event = 'wall_time'";
        assert_eq!(block_on(run(&results, None, query, Limits::default())).unwrap().table.csv(), "w\n9000000\n");
    }

    #[test]
    fn ids_join_rightly_across_runs() {
        let query = "select s.run, f.function, f.depth, f.inlined, t.name, weight from samples s join stack_frames f using (stack_id)
                     join threads t using (thread_id) where weight > 1 order by 1, 3";
        let rows = "r000hs,c,0,true,worker1,2\nr000hs,b,1,false,worker1,2\nr000hs,main,2,false,worker1,2\nr001hs,d,0,false,worker0,4\nr001hs,main,1,false,worker0,4\n";
        assert_eq!(csv(query).split_once('\n').unwrap().1, rows);
    }

    #[test]
    fn nothing_is_written_and_no_file_is_read() {
        for query in [
            "copy samples to 'out.csv'",
            "explain analyze copy samples to 'out.csv'",
            "create external table t stored as csv location 'Cargo.toml'",
            "select * from 'Cargo.toml'",
            "select * into t from runs",
            "drop table samples",
            "set datafusion.execution.batch_size = 1",
            "select repeat('x', 2000000000)",
        ] {
            assert!(matches!(run_query(query, Limits::default()), Err(Error::Sql { .. })), "{query}");
        }
    }

    #[test]
    fn each_limit_stops_a_query_and_says_so() {
        let failure = |query, limits| run_query(query, limits).unwrap_err().to_string();
        let quick = Limits { time: Duration::from_millis(200), ..Limits::default() };
        assert!(
            failure("select sum(value % 7) from generate_series(1, 1000000000000)", quick).contains("limit of 200 ms")
        );
        let small = Limits { memory_bytes: 1 << 20, ..Limits::default() };
        assert!(failure("select count(distinct value) from generate_series(1, 100000000)", small).contains("memory"));
        let few = run_query("select * from generate_series(1, 1000000000000)", Limits { rows: 3, ..Limits::default() })
            .unwrap();
        assert!(few.rows.len() == 3 && few.is_cut);
    }

    #[test]
    fn a_mistake_is_placed_and_a_way_out_is_named() {
        for (query, line, column, advice) in [
            ("select 1\nfrom samples where (", 2, 0, "syntax"),
            ("select\n  wieght from samples", 2, 3, "weight"),
            ("select 1 from sample", 1, 15, "stack_frames"),
        ] {
            let Err(Error::Sql { message, place }) = run_query(query, Limits::default()) else { panic!("{query}") };
            assert!(
                message.contains(advice) && (column == 0 || place == Some((line, column))),
                "{message} at {place:?}"
            );
        }
    }
}
