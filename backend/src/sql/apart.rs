//! Runs each of the server's queries in a process of its own, so that none can hang the server or end it.
//!
//! The question is one line of JSON on the child's input. Its output is a line of JSON, which is null or a
//! failure, and then the answer. It exits when its input closes, which is how a query is cancelled.

use std::io::{self, BufRead, Read, Write};
use std::process::{Command, Stdio};

use fathom_schemas::api::Failure;
use fathom_schemas::units::count;
use fathom_store::Results;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{Limits, Watchdog};
use crate::{Error, Result};

/// Further queries wait, which bounds the memory of all together. The owner's never wait for a guest's.
static OWNER_QUERIES: Semaphore = Semaphore::const_new(2);
static GUEST_QUERIES: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Form {
    /// An `Answer`.
    Json,
    Csv,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    /// The ids of the runs that it may see; None is all.
    pub runs: Option<Vec<String>>,
    /// Whether it sees those runs redacted.
    pub is_redacted: bool,
    pub query: String,
    pub limits: Limits,
    pub form: Form,
    /// Whether it came through a shared link.
    pub is_guest: bool,
}

impl Question {
    /// The child's first step.
    pub fn from_stdin() -> io::Result<Question> {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

fn fault(cause: impl ToString) -> Error {
    Error::Fault(cause.to_string())
}

/// The server's side. Dropping the future ends the child.
pub async fn ask(mut command: Command, question: Question) -> Result<Vec<u8>> {
    let queue = if question.is_guest { &GUEST_QUERIES } else { &OWNER_QUERIES };
    let _permit = queue.acquire().await.map_err(fault)?;
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(fault)?;
    let (input, line) = (child.stdin.take(), serde_json::to_string(&question).map_err(fault)? + "\n");
    let output = tokio::task::spawn_blocking(move || child.wait_with_output());
    // A child that cannot be written to has ended, and its status says why.
    let write = move || input.inspect(|mut input| _ = input.write_all(line.as_bytes()));
    let _input = tokio::task::spawn_blocking(write).await?;
    let mut output = output.await?.map_err(fault)?;
    let mut verdict = String::new();
    output.stdout.as_slice().read_line(&mut verdict).map_err(fault)?;
    output.stdout.drain(..verdict.len());
    match serde_json::from_str(&verdict) {
        Ok(Some(Failure { message, place })) => Err(Error::Sql { message, place }),
        Ok(None) if output.status.success() => Ok(output.stdout),
        _ => Err(Error::Request(format!(
            "the query's process ended without an answer ({}), as when it runs out of memory. Narrow the query",
            output.status
        ))),
    }
}

async fn body(results: &Results, question: &Question) -> Result<Vec<u8>> {
    let find = |id: &String| results.find(id).map(|run| run.with_redaction(question.is_redacted));
    let runs: Option<Vec<_>> = question.runs.as_ref().map(|ids| ids.iter().map(find).collect()).transpose()?;
    let answer = super::run(results, runs.as_deref(), &question.query, question.limits).await?;
    match question.form {
        Form::Json => serde_json::to_vec(&answer).map_err(fault),
        Form::Csv if answer.table.is_cut => Err(Error::Request(format!(
            "the answer is cut after {} rows. Use `fathom sql --format csv --max-rows N`",
            count(answer.table.rows.len() as i64)
        ))),
        Form::Csv => Ok(answer.table.csv().into_bytes()),
    }
}

/// Only the first call writes, as it holds the output until the process has ended.
fn reply_and_exit(outcome: Result<Vec<u8>>) -> ! {
    let failure = outcome.as_ref().err().map(|error| Failure {
        message: error.to_string(),
        place: if let Error::Sql { place, .. } = error { *place } else { None },
    });
    let mut out = io::stdout().lock();
    let written = writeln!(out, "{}", serde_json::json!(failure))
        .and_then(|()| out.write_all(&outcome.unwrap_or_default()))
        .and_then(|()| out.flush());
    std::process::exit(written.is_err().into())
}

/// The child's side. It returns only if it cannot begin.
pub async fn answer(results: &Results, question: Question) -> io::Result<()> {
    std::thread::Builder::new().spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        std::process::exit(1)
    })?;
    // If the machine runs short of memory first, the kernel should choose this process.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _watchdog = Watchdog::start(question.limits, |error| reply_and_exit(Err(error)))?;
    reply_and_exit(body(results, &question).await)
}
