//! One page that holds the viewer and what the filter keeps of a run. Its data is in base64, so no name can end its
//! script.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use fathom_calls::ExportedProfile;
use fathom_schemas::api::{Overview, Summary, TrackId};
use fathom_schemas::events::CPU_TIME;
use fathom_schemas::view::{Page, Query};
use flate2::write::GzEncoder;

use super::views::adapt_findings;
use super::{Export, Written};
use crate::analyses::{self, timeline};
use crate::model::{Selection, ThreadId};
use crate::{Error, Result};

const MAX_NODES: usize = 500_000;
const MAX_THREADS: usize = 200;
const BUCKETS: usize = 2000;

/// Keeps the heaviest threads that the filter keeps, and their processes.
fn keep_heaviest_threads(overview: &mut Overview, selection: &Selection) {
    let by_thread = selection.by_thread();
    let mut kept: Vec<ThreadId> = selection.profile.thread_ids().filter(|&thread| by_thread[thread] != 0).collect();
    kept.sort_by_key(|&thread| -by_thread[thread]);
    kept.truncate(MAX_THREADS);
    for process in &mut overview.processes {
        process.threads.retain(|thread| kept.contains(&ThreadId(thread.id)));
    }
    overview.processes.retain(|process| !process.threads.is_empty());
}

/// Numbers the remaining processes from 0, as the viewer takes an id for an index. A parent that is gone is replaced by
/// the nearest ancestor that is not.
fn renumber_processes(overview: &mut Overview, selection: &Selection) {
    let all = &selection.profile.tasks.processes;
    let old_ids: Vec<u32> = overview.processes.iter().map(|process| process.id).collect();
    for (id, process) in (0..).zip(&mut overview.processes) {
        let mut ancestors =
            std::iter::successors(process.parent, |&parent| all[parent as usize].parent).take(all.len());
        let nearest = ancestors.find_map(|ancestor| old_ids.iter().position(|&old_id| old_id == ancestor));
        process.id = id;
        process.parent = nearest.map(|parent| parent as u32);
    }
}

fn tracks(overview: &Overview) -> Vec<TrackId> {
    let mut tracks = vec![TrackId::All];
    for process in &overview.processes {
        tracks.push(TrackId::Process(process.id));
        tracks.extend(process.threads.iter().map(|thread| TrackId::Thread(thread.id)));
    }
    tracks
}

/// The values of the levels, and their kinds of code.
fn timeline_levels(overview: &Overview, selection: &Selection) -> Result<(Vec<f32>, Vec<u32>)> {
    let is_shown = |thread| selection.keeps_thread(thread);
    let levels = timeline::levels_of_threads(selection, &tracks(overview), overview.span, BUCKETS, is_shown)?;
    // A hundredth of a CPU is precise enough, and compresses well.
    let round = |value: f32| if selection.event().is_time() { (value * 100.0).round() / 100.0 } else { value };
    Ok(levels.rows.iter().map(|level| (round(level.value), level.kinds)).unzip())
}

/// Removes what the page has no data for: other events, tasks, counters and waits.
fn remove_unexported(overview: &mut Overview, selection: &Selection) {
    overview.task_tracks.clear();
    overview.counter_tracks.clear();
    overview.task_names.clear();
    overview.has_hidden_frames = false;
    let sampling = &mut overview.manifest.sampling;
    sampling.events = vec![selection.event().clone()];
    sampling.default_event = 0;
    sampling.has_loads = false;
    sampling.waits = None;
    sampling.has_awaits = false;
    if selection.event().name != CPU_TIME {
        // Only CPU time is bounded by the CPUs.
        overview.manifest.machine.logical_cpus = 0;
    }
}

fn summary(export: &Export) -> Summary {
    let filter = &export.selection.filter;
    let mut summary = analyses::summary(export.selection, export.unfiltered);
    let has_threading = export.views.pages.contains(&Page::Threading);
    for findings in [&mut summary.run_findings, &mut summary.findings] {
        adapt_findings(findings, filter, export.has_source, has_threading);
    }
    if !export.has_source {
        let manifest = export.selection.profile.manifest();
        let is_load = |value: &str| manifest.load.as_ref().is_some_and(|load| load.command == value);
        summary.facts.retain(|(_, value)| *value != manifest.command && !is_load(value));
    }
    let keys: Vec<_> =
        Query::default().with_filter(filter).pairs().map(|(key, value)| format!("{key} {value}")).collect();
    if !keys.is_empty() {
        summary.facts.push(("Exported Under".to_owned(), keys.join(", ")));
    }
    summary
}

fn exported_profile(export: &Export) -> Result<ExportedProfile> {
    let selection = export.selection;
    let mut overview = analyses::overview(selection);
    overview.span = selection.range().and_then(|range| range.within(overview.span)).unwrap_or(overview.span);
    keep_heaviest_threads(&mut overview, selection);
    let (levels, kinds) = timeline_levels(&overview, selection)?;
    renumber_processes(&mut overview, selection);
    remove_unexported(&mut overview, selection);
    if !export.has_source {
        for process in &mut overview.processes {
            process.command.clone_from(&process.name);
        }
        overview.manifest = overview.manifest.without_commands();
    }

    let mut exported = ExportedProfile::default();
    let mut summary = summary(export);
    if !exported.take_calls(selection.into(), MAX_NODES) {
        summary.facts.push(("Left Out".to_owned(), "the lightest call paths, which count as their callers".to_owned()));
    }
    let track_ids = tracks(&overview).iter().map(TrackId::to_string).collect();
    Ok(ExportedProfile { overview, summary, tracks: track_ids, levels, kinds, views: export.views.clone(), ..exported })
}

fn gzipped_json(profile: &ExportedProfile) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(&serde_json::to_vec(profile)?)?;
    encoder.finish()
}

pub fn write(export: &Export, mut out: impl Write) -> Written {
    let asset = |path: &str| {
        let asset = export.assets.iter().find(|asset| asset.path == path);
        asset.ok_or_else(|| Error::Fault(format!("the viewer has no {path}")))
    };
    let profile = gzipped_json(&exported_profile(export)?).map_err(Error::fault)?;
    let page = include_str!("page.html")
        .replace("@STYLE@", &String::from_utf8_lossy(&asset("/style.css")?.decompressed()?))
        .replace("@SCRIPT@", &BASE64_STANDARD.encode(asset("/fathom.js")?.decompressed()?))
        .replace("@WASM@", &BASE64_STANDARD.encode(asset("/fathom_bg.wasm")?.gzipped))
        .replace("@PROFILE@", &BASE64_STANDARD.encode(profile));
    Ok(out.write_all(page.as_bytes()))
}
