//! `fathom env`, and the agents.

use std::path::PathBuf;

use anyhow::Result;
use fathom_collector::inject::{AGENT, AGENT_VARIABLES, HEAP_AGENT, install_agent};
use fathom_schemas::text::shell_line;
use fathom_store::Results;

use crate::output::print;

pub fn agent(results: &Results) -> Result<PathBuf> {
    let library = include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_agent.so"));
    Ok(std::path::absolute(install_agent(results, AGENT, library)?)?)
}

pub fn heap_agent(results: &Results) -> Result<PathBuf> {
    let library = include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_heap.so"));
    Ok(std::path::absolute(install_agent(results, HEAP_AGENT, library)?)?)
}

pub fn run(results: &Results) -> Result<()> {
    let path = shell_line(&[agent(results)?.to_string_lossy()]);
    Ok(print(&AGENT_VARIABLES.map(|name| format!("export {name}={path}\n")).concat())?)
}
