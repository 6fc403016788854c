//! `fathom env`: prints the variables that make a program load the ITT agent.

use anyhow::Result;
use fathom_schemas::text::shell_line;
use fathom_session::AGENT_VARIABLES;
use fathom_store::Results;

use crate::output::print_exact;
use fathom_record::embedded;

pub fn run(results: &Results) -> Result<()> {
    let agent = embedded::AGENTS.install_itt_opencl(results)?;
    let quoted_path = shell_line(&[agent.to_string_lossy()]);
    let exports = AGENT_VARIABLES.map(|name| format!("export {name}={quoted_path}\n"));
    Ok(print_exact(&exports.concat())?)
}
