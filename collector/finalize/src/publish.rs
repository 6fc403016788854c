//! Writes a run's Parquet tables from its journal, and then its final manifest.

use std::fs;
use std::sync::Arc;

use fathom_core::Result;
use fathom_linux::{allocator, clock, machine};
use fathom_schemas::manifest::{FORMAT_VERSION, Manifest, Status, Tally};
use fathom_schemas::rows::{Row, TableDefinition};
use fathom_schemas::stored::{Access, Allocation, Await, GpuOp, IoOp, Sample};
use fathom_store::journal::Journal;
use fathom_store::{Run, Staging};
use fathom_symbols::Symbolizer;

use crate::hot_code::HotCode;
use crate::hot_sources::HotSources;
use crate::opencl_sources::OpenClSources;
use crate::run_files::remove_recording_files;
use crate::symbolize::{replace_symbolizer_diagnostics, symbolize_stored};
use crate::weights::Weights;

/// Writes the run's tables from its journal, publishes them, and deletes the journal unless it is damaged.
/// The caller holds the run's lock.
pub fn publish(run: &Run, manifest: Manifest, status: Status, symbolizer: &mut Symbolizer) -> Result<()> {
    publish_with(run, manifest, status, symbolizer, |sample| sample)
}

/// Like `publish`, but stores what `map_sample` makes of each sample.
pub fn publish_with(
    run: &Run,
    mut manifest: Manifest,
    status: Status,
    symbolizer: &mut Symbolizer,
    map_sample: impl Fn(Sample) -> Sample + Copy,
) -> Result<()> {
    let staging = Staging::new(run)?;
    let journal = Arc::new(write_dimensions(run, &staging, symbolizer, map_sample)?);
    write_table(&staging, journal.waits())?;
    write_table(&staging, journal.tasks())?;
    write_table(&staging, journal.counters())?;
    write_table(&staging, journal.traced::<Allocation>())?;
    write_table(&staging, journal.traced::<Access>())?;
    write_table(&staging, journal.traced::<GpuOp>())?;
    if manifest.recorded_version() >= TableDefinition::of::<Await>().since {
        write_table(&staging, journal.traced::<Await>())?;
        write_table(&staging, journal.traced::<IoOp>())?;
    }
    if status == Status::Recovered {
        manifest.tally = Tally { is_paused: false, ..journal.tally_over(manifest.tally) };
    } else {
        manifest.tally.diagnostics.extend(journal.damage());
    }
    write_samples(&staging, &journal, &manifest, map_sample)?;
    staging.write_totals(manifest.sampling.default_event)?;
    staging.publish()?;

    // The journal may be an earlier release's.
    manifest.format_version = FORMAT_VERSION;
    // A recovery is not the recorder's own cost.
    if status != Status::Recovered {
        manifest.tally.collector_cpu_ns += clock::thread_cpu_ns();
        manifest.tally.collector_peak_bytes = machine::peak_memory_bytes();
    }
    replace_symbolizer_diagnostics(&mut manifest, symbolizer);
    let is_damaged = journal.damage().is_some();
    manifest.status = if is_damaged { Status::Recovered } else { status };
    run.write_manifest(&manifest)?;
    // The tables lack what could not be read, and a later repair might still get at it.
    if !is_damaged {
        let _ = fs::remove_dir_all(run.journal_path());
    }
    remove_recording_files(run);
    Ok(())
}

/// Writes the tables that samples and waits refer to, and the hot sources and code. Only one journal segment's rows are
/// in memory at a time.
fn write_dimensions(
    run: &Run,
    staging: &Staging,
    symbolizer: &mut Symbolizer,
    map_sample: impl Fn(Sample) -> Sample + Copy,
) -> Result<Journal> {
    let mut modules = staging.table()?;
    let mut locations = staging.table()?;
    let mut frames = staging.table()?;
    let mut stacks = staging.table()?;
    let mut sites = staging.table()?;
    let mut hot_sources = HotSources::default();
    let mut hot_code = HotCode::default();
    let mut opencl_sources = OpenClSources::default();
    let (journal, tasks) = Journal::scan(run, |mut segment| {
        // The last segment's names have left holes in the heap that this one's large arrays cannot use.
        allocator::release_free_memory();
        let missing_frames = symbolize_stored(&segment.code, segment.code.unsymbolized_locations(), symbolizer);
        segment.code.frames.extend(missing_frames);
        segment.code.fill_frames();
        for program in segment.programs() {
            opencl_sources.add(program);
        }
        opencl_sources.rename_files(&mut segment.code);

        let id_offsets = segment.id_offsets();
        let weights = Weights::of(&segment.code, segment.samples().map(map_sample));
        hot_sources.add_samples(&segment.code, &weights);
        hot_sources.add_waits(&segment.code, segment.waits());
        hot_sources.add_awaits(&segment.code, segment.awaits());
        hot_code.add_samples(&segment.code, &weights, id_offsets.module);
        drop(weights);

        let code = segment.code.shifted(id_offsets);
        sites.append(&code.sites)?;
        modules.append(&code.modules)?;
        locations.append(&code.locations)?;
        frames.append(&code.frames)?;
        stacks.append(&code.stacks)
    })?;
    modules.finish()?;
    locations.finish()?;
    frames.finish()?;
    stacks.finish()?;
    sites.finish()?;
    staging.write(&tasks.processes)?;
    staging.write(&tasks.threads)?;
    staging.write(&tasks.marks)?;
    staging
        .write(&[hot_sources.read(symbolizer.debug_files().target_files()), opencl_sources.into_sources()].concat())?;
    staging.write(&hot_code.read(symbolizer))?;
    Ok(journal)
}

fn write_samples(
    staging: &Staging,
    journal: &Arc<Journal>,
    manifest: &Manifest,
    map_sample: impl Fn(Sample) -> Sample + Copy,
) -> Result<()> {
    // A multiplexed event was on a counter, and so was sampled, for only this share of the time.
    let coverages: Vec<f64> =
        manifest.sampling.events.iter().map(|event| manifest.tally.coverage_of(&event.name)).collect();
    let scale = |sample: Sample| match coverages.get(usize::from(sample.event)) {
        Some(&coverage) if coverage > 0.0 && coverage < 1.0 => {
            Sample { weight: (sample.weight as f64 / coverage) as i64, ..sample }
        }
        _ => sample,
    };
    write_table(staging, journal.samples().map(|batch| batch.into_iter().map(map_sample).map(scale).collect()))
}

fn write_table<R: Row>(staging: &Staging, batches: impl Iterator<Item = Vec<R>>) -> Result<()> {
    let mut table = staging.table()?;
    for batch in batches {
        table.append(&batch)?;
    }
    Ok(table.finish()?)
}
