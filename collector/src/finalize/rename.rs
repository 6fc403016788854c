//! Names a finished run's frames again, with debug files that were not there the first time.

use std::sync::Arc;

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::{FORMAT_VERSION, Manifest};
use fathom_schemas::rows::Row;
use fathom_schemas::stored::{Frame, Sample, Source, Total, module_kind};
use fathom_store::{CodeTables, Run, Snapshot, Staging};

use super::hot::Hot;
use super::{name_stored, recover, replace_naming_diagnostics};
use crate::Result;
use crate::symbols::Namer;
use fathom_store::Log;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Renamed {
    pub locations: usize,
    /// Those that gained a name, a line or inlined frames.
    pub improved: usize,
    pub unnamed: usize,
    /// Debug files and servers that let it down.
    pub problems: Vec<String>,
}

/// How much a location's frames say. A name that the run has is never given up for less.
fn detail(frames: &[Frame]) -> (bool, bool, usize) {
    (frames.iter().all(|frame| frame.named), frames.iter().any(|frame| frame.line.is_some()), frames.len())
}

pub fn rename(run: &Run, search: &DebugSearch) -> Result<Renamed> {
    recover(run, search)?;
    let _lock = run.lock()?;
    let (snapshot, dimensions) = Snapshot::open(run)?;
    let (mut code, log) = (dimensions.code, Log::open(run, false));
    let mut namer = Namer::new(search.clone(), Arc::default(), log.clone());
    open_unreadable(&mut code, &mut namer);

    let in_files =
        code.locations.iter().filter(|location| code.modules[location.module as usize].kind == module_kind::FILE);
    let mut fresh = CodeTables { frames: name_stored(&code, in_files, &mut namer), ..CodeTables::default() };
    fresh.frames.sort_by_key(|frame| (frame.location, frame.depth));
    let mut outcome = Renamed { locations: code.locations.len(), ..Renamed::default() };
    let mut frames = Vec::new();
    for location in &code.locations {
        let (old, new) = (code.frames_at(location.id), fresh.frames_at(location.id));
        let is_better = !new.is_empty() && detail(new) > detail(old);
        let best = if is_better { new } else { old };
        outcome.improved += usize::from(is_better);
        outcome.unnamed += usize::from(!detail(best).0);
        frames.extend_from_slice(best);
    }
    code.frames = frames;

    let staging = Staging::new(run)?;
    staging.write(&code.modules)?;
    staging.write(&code.locations)?;
    staging.write(&code.frames)?;
    staging.write(&with_new_sources(&snapshot, &code)?)?;
    staging.take_rest(run, Some(Total::TABLE))?;
    staging.write_totals(snapshot.manifest.sampling.default_event)?;
    staging.publish()?;
    let mut manifest = Manifest { format_version: FORMAT_VERSION, ..snapshot.manifest };
    replace_naming_diagnostics(&mut manifest, &namer);
    run.write_manifest(&manifest)?;
    log.info(format_args!("named again: {} of {} addresses improved", outcome.improved, outcome.locations));
    Ok(Renamed { problems: namer.diagnostics().into_iter().map(|found| found.message).collect(), ..outcome })
}

/// A module that could not be read has file offsets for addresses. With its file found, they become real ones.
fn open_unreadable(code: &mut CodeTables, namer: &mut Namer) {
    for module in code.modules.iter_mut().filter(|module| module.kind == module_kind::UNREADABLE) {
        let Some(binary) = namer.files().local_binary(module) else { continue };
        module.kind = module_kind::FILE.to_owned();
        for location in code.locations.iter_mut().filter(|location| location.module == module.id) {
            location.address = binary.address_of(location.address).unwrap_or(location.address);
        }
    }
}

fn with_new_sources(snapshot: &Snapshot, code: &CodeTables) -> Result<Vec<Source>> {
    let mut hot = Hot::default();
    let batches = snapshot.samples(&Vec::from_iter(0..Sample::columns().len()), 0, 1)?;
    hot.add(code, 0, batches.flatten().flat_map(|batch| Sample::from_batch(&batch).unwrap_or_default()));
    hot.add_waits(code, snapshot.waits()?.into_iter());
    let mut sources: Vec<Source> = snapshot.published_rows()?;
    let new: Vec<_> = hot.sources().into_iter().filter(|new| sources.iter().all(|old| old.file != new.file)).collect();
    sources.extend(new);
    Ok(sources)
}
