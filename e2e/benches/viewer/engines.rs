//! The two scans behind a flame graph and a timeline, as plain SQL for DataFusion and for DuckDB.

use std::process::Command;
use std::time::Duration;

use fathom_store::Run;

use crate::page::{Page, Step};

const DUCKDB: &str = "
import sys, time, duckdb
connection = duckdb.connect()
connection.execute('set enable_progress_bar = false')
connection.read_parquet(sys.argv[1]).create_view('samples')
started = time.perf_counter()
connection.execute(sys.argv[2]).fetchall()
print(time.perf_counter() - started)";

// Each returns one row, so that no time goes into sending the groups.
fn by_stack(stack: &str) -> String {
    format!("select max(w) from (select sum(weight) as w from samples group by {stack})")
}

fn by_thread_and_time(thread: &str, bucket: &str) -> String {
    format!("select max(w) from (select sum(weight) as w from samples group by {thread}, {bucket})")
}

pub fn datafusion(page: &Page, bucket_ns: i64) -> Vec<Step> {
    vec![
        page.sql("DataFusion: group by stack", &by_stack("stack_id")),
        page.sql("DataFusion: by thread and time", &by_thread_and_time("thread_id", &format!("time_ns / {bucket_ns}"))),
    ]
}

/// None where Python or its `duckdb` package is missing.
pub fn duckdb(run: &Run, bucket_ns: i64) -> Option<Vec<Step>> {
    let time = |name, query: String| {
        let samples = run.tables_path().join("samples.parquet");
        let output = Command::new("python3").args(["-c", DUCKDB]).arg(samples).arg(query).output().ok()?;
        let seconds = String::from_utf8_lossy(&output.stdout).trim().parse().ok()?;
        Some(Step { name, took: Duration::from_secs_f64(seconds), bytes: 0 })
    };
    Some(vec![
        time("DuckDB: group by stack", by_stack("stack"))?,
        time("DuckDB: by thread and time", by_thread_and_time("thread", &format!("time_ns // {bucket_ns}")))?,
    ])
}
