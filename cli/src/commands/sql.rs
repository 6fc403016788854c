//! `fathom sql`.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use fathom_backend::Error;
use fathom_backend::sql::apart::Question;
use fathom_backend::sql::{self, Limits, Watchdog};
use fathom_store::Results;

use super::{find_run, recover_all};
use crate::args::length_of_time;
use crate::output::{Printing, complain, plain};
use crate::progress::Progress;
use crate::selection::block_on;

const GUEST_NICENESS: i32 = 5;

const EXAMPLES: &str = "\
Examples:
  fathom sql --run last 'select function, self_weight from functions order by 2 desc limit 10'
  fathom sql 'select run, command, elapsed_ns from runs'
  fathom sql 'describe samples'";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Sql {
    /// One SELECT, or `-` to read it from standard input
    query: String,
    /// Query only this run [default: all]
    #[arg(long)]
    run: Option<String>,
    /// Stop the query after this long
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = length_of_time)]
    timeout: i64,
    /// The most memory for joins, groups and sorts, in megabytes
    #[arg(long, default_value_t = 1024, value_name = "MB")]
    memory: usize,
    /// The most rows to print
    #[arg(long, default_value_t = Limits::default().rows, value_name = "ROWS")]
    max_rows: usize,
    #[command(flatten)]
    printing: Printing,
    #[arg(long, hide = true)]
    for_server: bool,
}

/// Reads no more than it takes to see that the query is too long.
fn read_query() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(sql::MAX_QUERY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn answer_server(results: &Results) -> Result<()> {
    let question = Question::from_stdin()?;
    if question.is_guest {
        // Priority belongs to a thread, so it is lowered before the runtime starts its own.
        let _ = rustix::process::nice(GUEST_NICENESS);
    }
    block_on(async { Ok(sql::apart::answer(results, question).await?) })
}

impl Sql {
    pub fn run(self, results: &Results) -> Result<()> {
        if self.for_server {
            return answer_server(results);
        }
        let query = if self.query == "-" { read_query()? } else { self.query };
        let run = self.run.map(|name| find_run(results, &name)).transpose()?;
        if run.is_none() {
            recover_all(results);
        }
        let limits = Limits {
            time: Duration::from_nanos(self.timeout as u64),
            memory_bytes: self.memory.saturating_mul(1 << 20),
            rows: self.max_rows,
        };
        let answer = block_on(async {
            let progress = Progress::start("Running the query");
            let clear_progress = progress.eraser();
            let _watchdog = Watchdog::start(limits, move |error| {
                clear_progress();
                complain("error", &error.to_string());
                std::process::exit(1)
            })?;
            sql::run(results, run.as_ref().map(std::slice::from_ref), &query, limits).await.map_err(|error| match error
            {
                Error::Sql { message, place: Some((line, column)) } => {
                    anyhow!("at line {line}, column {column}: {message}")
                }
                error => error.into(),
            })
        })?;
        answer.skipped.iter().for_each(|problem| complain("warning", &format!("a run was left out: {problem}")));
        self.printing.print(&answer.table, || plain(&answer.table))?;
        if answer.table.is_cut {
            complain(
                "warning",
                &format!(
                    "only the first {} rows were printed. Raise --max-rows or --memory for more",
                    answer.table.rows.len()
                ),
            );
        }
        Ok(())
    }
}
