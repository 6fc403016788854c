//! `fathom env`, and the agent that it names.

use std::path::PathBuf;

use anyhow::Result;
use fathom_collector::inject::{AGENT_VARIABLES, install_agent};
use fathom_schemas::text::shell_line;
use fathom_store::Results;

use crate::output::print;

static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_agent.so"));

pub fn agent(results: &Results) -> Result<PathBuf> {
    Ok(std::path::absolute(install_agent(results, AGENT)?)?)
}

pub fn run(results: &Results) -> Result<()> {
    let path = shell_line(&[agent(results)?.to_string_lossy()]);
    Ok(print(&AGENT_VARIABLES.map(|name| format!("export {name}={path}\n")).concat())?)
}
