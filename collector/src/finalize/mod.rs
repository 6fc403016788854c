//! From a journal to Parquet: at a run's end, or later for a run whose recorder died.

mod hot;
mod kernels;
mod rename;
mod source;

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use fathom_schemas::daemon::DebugSearch;
use fathom_schemas::manifest::{Diagnostic, FORMAT_VERSION, Manifest, Status, Tally};
use fathom_schemas::stored::{Access, Allocation, Frame, GpuOp, Location, Sample, module_kind};
use fathom_store::journal::{Journal, Traced};
use fathom_store::{CodeTables, Results, Run, Staging};
use rustc_hash::FxHashMap;

pub use rename::{Renamed, rename};

use crate::record::CONTROL_FILE;
use crate::symbols::{DIAGNOSTIC_PREFIX, Namer};
use crate::{Result, machine, sys};
use fathom_store::Log;
use hot::Hot;
use kernels::Kernels;

const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 256 << 10;

/// Disk space held while a run records, so that on a full disk there is room to say so and often to finalize.
pub(crate) struct Reserve(PathBuf);

impl Reserve {
    pub fn take(run: &Run) -> Reserve {
        let path = run.path().join(RESERVE_FILE);
        let _ = File::create(&path)
            .map(|file| rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES));
        Reserve(path)
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Frames for `locations`, from whichever of their modules' files can still be found.
fn name_stored<'a>(
    code: &CodeTables,
    locations: impl IntoIterator<Item = &'a Location>,
    namer: &mut Namer,
) -> Vec<Frame> {
    let mut by_module: FxHashMap<u32, Vec<(u32, u64)>> = FxHashMap::default();
    locations
        .into_iter()
        .for_each(|location| by_module.entry(location.module).or_default().push((location.id, location.address)));
    let mut frames = Vec::new();
    for (module, locations) in by_module {
        let module = &code.modules[module as usize];
        let binary = match module.kind.as_str() {
            module_kind::FILE => namer.files().binary(module),
            module_kind::VDSO => crate::binary::vdso().filter(|own| own.hex_id() == module.build_id),
            _ => None,
        };
        frames.extend(namer.name(module, binary.as_ref(), &locations));
    }
    frames
}

fn replace_naming_diagnostics(manifest: &mut Manifest, namer: &Namer) {
    manifest.tally.diagnostics.retain(|diagnostic| !diagnostic.code.starts_with(DIAGNOSTIC_PREFIX));
    manifest.tally.diagnostics.extend(namer.diagnostics());
}

/// Writes the run's tables from its journal, publishes them, and deletes the journal unless it is damaged.
/// The caller holds the lock.
pub(crate) fn publish(run: &Run, manifest: Manifest, status: Status, namer: &mut Namer) -> Result<()> {
    publish_with(run, manifest, status, namer, |sample| sample)
}

/// The same, with each sample changed on its way.
pub(crate) fn publish_with(
    run: &Run,
    mut manifest: Manifest,
    status: Status,
    namer: &mut Namer,
    change: impl Fn(Sample) -> Sample + Copy,
) -> Result<()> {
    let staging = Staging::new(run)?;
    let (mut modules, mut locations, mut frames, mut stacks) =
        (staging.table()?, staging.table()?, staging.table()?, staging.table()?);
    let (mut hot, mut kernels, mut sites) = (Hot::default(), Kernels::default(), staging.table()?);
    let (journal, tasks) = Journal::scan(run, |mut part| {
        // The last segment's names have left holes that this one's large arrays cannot use.
        sys::release_free_memory();
        let late = name_stored(&part.code, part.code.nameless(), namer);
        part.code.frames.extend(late);
        part.code.fill_frames();
        part.programs().for_each(|program| kernels.add(program));
        kernels.rename_files(&mut part.code);
        let first = part.first_rows();
        hot.add(&part.code, first.module, part.samples().map(change));
        hot.add_waits(&part.code, part.waits());
        let code = part.code.shifted(first);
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
    staging.write(&[hot.sources(), kernels.sources].concat())?;
    staging.write(&hot.code(namer))?;

    let mut waits = staging.table()?;
    journal.waits().try_for_each(|rows| waits.append(&rows))?;
    waits.finish()?;
    let (mut spans, mut counters) = (staging.table()?, staging.table()?);
    journal.tasks().try_for_each(|rows| spans.append(&rows))?;
    journal.counters().try_for_each(|rows| counters.append(&rows))?;
    spans.finish().and(counters.finish())?;
    copy::<Allocation>(&journal, &staging).and_then(|()| copy::<Access>(&journal, &staging))?;
    copy::<GpuOp>(&journal, &staging)?;
    if status == Status::Recovered {
        manifest.tally = Tally { is_paused: false, ..journal.tally_over(manifest.tally) };
    } else {
        manifest.tally.diagnostics.extend(journal.damage());
    }
    // An event that took turns on a counter was sampled for only a part of the time.
    let coverages: Vec<f64> =
        manifest.sampling.events.iter().map(|event| manifest.tally.coverage_of(&event.name)).collect();
    let scaled = |sample: Sample| match coverages.get(usize::from(sample.event)) {
        Some(&coverage) if coverage > 0.0 && coverage < 1.0 => {
            Sample { weight: (sample.weight as f64 / coverage) as i64, ..sample }
        }
        _ => sample,
    };
    let (journal, mut samples) = (Arc::new(journal), staging.table()?);
    journal.samples().try_for_each(|rows| samples.append(&Vec::from_iter(rows.into_iter().map(change).map(scaled))))?;
    samples.finish()?;
    staging.write_totals(manifest.sampling.default_event)?;
    staging.publish()?;
    // The journal may be an earlier release's.
    manifest.format_version = FORMAT_VERSION;

    if status != Status::Recovered {
        manifest.tally.collector_cpu_ns += sys::thread_cpu_ns();
        manifest.tally.collector_peak_bytes = machine::peak_memory_bytes();
    }
    replace_naming_diagnostics(&mut manifest, namer);
    let is_damaged = journal.damage().is_some();
    let status = if is_damaged { Status::Recovered } else { status };
    run.write_manifest(&Manifest { status, ..manifest })?;
    // The tables lack what could not be read, and a later repair might still get at it.
    if !is_damaged {
        let _ = fs::remove_dir_all(run.journal_path());
    }
    remove_leftovers(run);
    Ok(())
}

fn copy<R: Traced>(journal: &Journal, staging: &Staging) -> Result<()> {
    let mut table = staging.table::<R>()?;
    journal.traced().try_for_each(|rows| table.append(&rows))?;
    Ok(table.finish()?)
}

fn remove_leftovers(run: &Run) {
    for file in [RESERVE_FILE, CONTROL_FILE] {
        let _ = fs::remove_file(run.path().join(file));
    }
}

/// Finalizes `run` if its recorder is gone, and returns whether it did.
pub fn recover(run: &Run, search: &DebugSearch) -> Result<bool> {
    let is_abandoned = || Ok::<_, fathom_store::Error>(run.manifest()?.status == Status::Recording);
    if run.has_writer() || !is_abandoned()? {
        return Ok(false);
    }
    let _lock = run.lock()?;
    if !is_abandoned()? {
        return Ok(false);
    }
    let (mut manifest, log) = (run.manifest()?, Log::open(run, false));
    let _ = fs::remove_file(run.path().join(RESERVE_FILE));
    if manifest.tally.diagnostics.is_empty() {
        let message =
            "The recorder ended without finishing this run. Up to its last second may be missing, and all after it.";
        let fix = "Read the run's log for the cause, and record again if you need the rest.";
        manifest.tally.note(Diagnostic::warning("recovered", message, fix));
    }
    let mut namer = Namer::new(search.clone(), Arc::default(), log.clone());
    // Kernel addresses mean something else after a reboot, or on another machine.
    if manifest.machine.host != machine::describe().host || manifest.started_unix_ns < sys::unix_ns() - sys::now_ns() {
        namer.leave_kernel_unnamed();
    }
    publish(run, manifest, Status::Recovered, &mut namer)?;
    log.warn("the recorder was gone; the run was recovered from its journal");
    Ok(true)
}

/// Recovers every abandoned run. One that cannot be, as on a full disk, still opens from its journal.
pub fn recover_all(results: &Results, search: &DebugSearch) {
    for run in results.runs().unwrap_or_default() {
        if run.journal_path().exists() {
            let _ = recover(&run, search);
        }
    }
}
