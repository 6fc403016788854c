//! Symbolizes a finished run again, with debug files that were not there the first time.

use std::sync::Arc;

use fathom_core::Result;
use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::{FORMAT_VERSION, Manifest};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Location, Sample, Source, Total, module_kind};
use fathom_store::{CodeTables, Log, Run, Snapshot, Staging};
use fathom_symbols::{Symbolizer, TargetFiles};

use crate::hot_sources::HotSources;
use crate::recover;
use crate::symbolize::{replace_symbolizer_diagnostics, symbolize_stored};
use crate::weights::Weights;

/// What became of the run's locations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resymbolized {
    pub locations: usize,
    /// Those that gained a name, a line or inlined frames.
    pub improved: usize,
    pub unnamed: usize,
    /// Messages about the debug files and servers that failed.
    pub problems: Vec<String>,
}

pub fn resymbolize(run: &Run, search: &DebugSearch) -> Result<Resymbolized> {
    recover(run, search)?;
    let _lock = run.lock()?;
    let (snapshot, dimensions) = Snapshot::open(run)?;
    let mut code = dimensions.code;
    let is_debug = false;
    let log = Log::open(run, is_debug);
    let mut symbolizer = Symbolizer::new(search.clone(), Arc::default(), log.clone());
    open_unreadable_modules(&mut code, &mut symbolizer);
    let outcome = improve_frames(&mut code, &mut symbolizer);

    let staging = Staging::new(run)?;
    staging.write(&code.modules)?;
    staging.write(&code.locations)?;
    staging.write(&code.frames)?;
    staging.write(&old_and_new_sources(&snapshot, &code)?)?;
    staging.take_rest(run, Some(Total::TABLE))?;
    staging.write_totals(snapshot.manifest.sampling.default_event)?;
    staging.publish()?;
    let mut manifest = Manifest { format_version: FORMAT_VERSION, ..snapshot.manifest };
    replace_symbolizer_diagnostics(&mut manifest, &symbolizer);
    run.write_manifest(&manifest)?;
    log.info(format_args!("named again: {} of {} addresses improved", outcome.improved, outcome.locations));
    Ok(outcome)
}

/// Completes a run from another machine with the debug files and source that this one has. One that was cut short is
/// recovered first.
pub fn complete_arrival(run: &Run, search: &DebugSearch) -> Result<()> {
    recover(run, search)?;
    // The run is whole without this.
    if let Err(cause) = resymbolize(run, search) {
        let is_debug = false;
        Log::open(run, is_debug).warn(format_args!("this machine's debug files were not used: {cause}"));
    }
    Ok(())
}

/// Looks again for the files of modules that could not be read. The locations of those have file offsets, which become
/// module addresses once the file is found.
fn open_unreadable_modules(code: &mut CodeTables, symbolizer: &mut Symbolizer) {
    for module in code.modules.iter_mut().filter(|module| module.kind == module_kind::UNREADABLE) {
        let Some(binary) = symbolizer.debug_files().local_binary(module) else { continue };
        module.kind = module_kind::FILE.to_owned();
        for location in code.locations.iter_mut().filter(|location| location.module == module.id) {
            if let Some(address) = binary.address_of(location.address) {
                location.address = address.0;
            }
        }
    }
}

/// Replaces the frames of each location for which the symbolizer now has more detail. Any other keeps its frames.
fn improve_frames(code: &mut CodeTables, symbolizer: &mut Symbolizer) -> Resymbolized {
    let is_in_file = |location: &&Location| code.modules[location.module as usize].kind == module_kind::FILE;
    let mut fresh_frames = symbolize_stored(code, code.locations.iter().filter(is_in_file), symbolizer);
    fresh_frames.sort_by_key(|frame| (frame.location, frame.depth));
    let fresh = CodeTables { frames: fresh_frames, ..CodeTables::default() };

    let problems = symbolizer.diagnostics().into_iter().map(|diagnostic| diagnostic.message).collect();
    let mut outcome = Resymbolized { locations: code.locations.len(), problems, ..Resymbolized::default() };
    let mut frames = Vec::new();
    for location in &code.locations {
        let mut best = code.frames_at(location.id);
        let new = fresh.frames_at(location.id);
        if !new.is_empty() && Detail::of(new) > Detail::of(best) {
            best = new;
            outcome.improved += 1;
        }
        if !Detail::of(best).is_named {
            outcome.unnamed += 1;
        }
        frames.extend_from_slice(best);
    }
    code.frames = frames;
    outcome
}

/// How much a location's frames say. The fields are compared in their order.
#[derive(PartialEq, PartialOrd)]
struct Detail {
    is_named: bool,
    has_line: bool,
    frame_count: usize,
}

impl Detail {
    fn of(frames: &[Frame]) -> Detail {
        Detail {
            is_named: frames.iter().all(|frame| frame.named),
            has_line: frames.iter().any(|frame| frame.line.is_some()),
            frame_count: frames.len(),
        }
    }
}

/// The sources that the run has, and the hot ones that only the new frames in `code` name.
fn old_and_new_sources(snapshot: &Snapshot, code: &CodeTables) -> Result<Vec<Source>> {
    let all_columns = Vec::from_iter(0..Sample::columns().len());
    let partition = 0;
    let partition_count = 1;
    let batches = snapshot.samples(&all_columns, partition, partition_count)?;
    let samples = batches.flatten().flat_map(|batch| Sample::from_batch(&batch).unwrap_or_default());
    let mut hot = HotSources::default();
    hot.add_samples(code, &Weights::of(code, samples));
    hot.add_waits(code, snapshot.waits()?.into_iter());
    hot.add_awaits(code, snapshot.awaits()?.into_iter());

    let mut sources: Vec<Source> = snapshot.published_rows()?;
    for new in hot.read(&TargetFiles::default()) {
        if sources.iter().all(|old| old.file != new.file) {
            sources.push(new);
        }
    }
    Ok(sources)
}
