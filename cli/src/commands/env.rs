//! `fathom env`.

use anyhow::Result;
use fathom_collector::inject::AGENT_VARIABLES;
use fathom_schemas::text::shell_line;
use fathom_store::Results;

use crate::embedded;
use crate::output::print_exact;

pub fn run(results: &Results) -> Result<()> {
    let path = shell_line(&[embedded::agent(results)?.to_string_lossy()]);
    Ok(print_exact(&AGENT_VARIABLES.map(|name| format!("export {name}={path}\n")).concat())?)
}
