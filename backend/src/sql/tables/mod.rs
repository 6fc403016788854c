//! The rows of each public table of one run. The tables that belong to one analysis are in that analysis's folder.

mod reports;
mod run;
mod samples;
mod stacks;

use fathom_store::Snapshot;

use crate::Result;
use crate::analyses::table::{Batches, Scan};
use crate::analyses::{gpu, io, memory_access, memory_consumption, threading, what_if};
use crate::model::RunCache;

pub async fn batches(cache: &RunCache, table: &str, scan: Scan) -> Result<Batches> {
    // These need only the manifest.
    match table {
        "runs" => return Ok(run::runs(&Snapshot::glance(&scan.run)?, &scan)),
        "labels" => return Ok(run::labels(&scan)),
        "events" => return Ok(run::events(&scan)),
        _ => {}
    }
    let profile = cache.open(&scan.run).await?;
    Ok(match table {
        "processes" => run::processes(&profile, &scan),
        "threads" => run::threads(&profile, &scan),
        "marks" => run::marks(&profile, &scan),
        "tasks" => run::tasks(profile, scan),
        "counters" => run::counters(&profile, scan)?,
        "samples" => match scan.filter.clone() {
            Some(filter) => samples::kept_samples(profile, &filter, scan).await?,
            None => samples::stored_samples(profile, scan)?,
        },
        "stack_frames" => stacks::stack_frames(profile, scan).await?,
        "functions" => stacks::functions(&profile, &scan).await?,
        "waits" => threading::waits_table(profile, scan).await?,
        "awaits" => threading::awaits_table(profile, scan).await?,
        "what_if" => what_if::what_if_table(profile, scan).await?,
        "allocations" => memory_consumption::allocations_table(profile, scan),
        "accesses" => memory_access::accesses_table(profile, scan),
        "gpu_ops" => gpu::gpu_ops_table(profile, scan),
        "io_ops" => io::io_ops_table(profile, scan),
        "diagnostics" => reports::diagnostics(&profile, &scan).await?,
        _ => {
            let profile = if scan.filter.is_some() { profile.with_samples().await? } else { profile };
            match table.parse() {
                Ok(listing) => reports::listing(&profile, listing, &scan).await?,
                Err(_) => reports::metrics(&profile, &scan).await?,
            }
        }
    })
}
