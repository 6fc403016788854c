//! One page that holds the viewer and what the filter keeps of a run. Its data is in base64, so no name can end its script.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use fathom_calls::ExportedProfile;
use fathom_schemas::api::{Finding, Lane, Overview};
use fathom_schemas::filter::Filter;
use fathom_schemas::view::{Page, Query};
use flate2::write::GzEncoder;

use super::{Export, Written};
use crate::profile::Selection;
use crate::{Error, Result, analysis};

const MAX_NODES: usize = 500_000;
const MAX_THREADS: usize = 200;
const BUCKETS: usize = 2000;

/// Keeps the heaviest threads that the filter does, and their processes under new numbers. Returns each lane with its new name.
fn keep_tracks(overview: &mut Overview, selection: &Selection) -> Vec<(Lane, Lane)> {
    let by_thread = selection.by_thread();
    let mut kept: Vec<u32> = (0..by_thread.len() as u32).filter(|&thread| by_thread[thread as usize] != 0).collect();
    kept.sort_by_key(|&thread| -by_thread[thread as usize]);
    kept.truncate(MAX_THREADS);
    overview.processes.iter_mut().for_each(|process| process.threads.retain(|thread| kept.contains(&thread.id)));
    let parents: Vec<_> = overview.processes.iter().map(|process| process.parent).collect();
    overview.processes.retain(|process| !process.threads.is_empty());
    let old_ids: Vec<u32> = overview.processes.iter().map(|process| process.id).collect();
    let mut lanes = vec![(Lane::All, Lane::All)];
    for (id, process) in (0..).zip(&mut overview.processes) {
        lanes.push((Lane::Process(process.id), Lane::Process(id)));
        lanes.extend(process.threads.iter().map(|thread| (Lane::Thread(thread.id), Lane::Thread(thread.id))));
        let ancestors = std::iter::successors(process.parent, |&parent| parents[parent as usize]).take(parents.len());
        let nearest = ancestors.filter_map(|ancestor| old_ids.iter().position(|&old| old == ancestor)).next();
        (process.id, process.parent) = (id, nearest.map(|parent| parent as u32));
    }
    lanes
}

/// The page has the filter built in, and only some of the views.
fn relink(finding: &mut Finding, filter: &Filter) {
    let mut view = Query::parse(&finding.link).view().unwrap_or_default();
    view.page = if view.page == Page::Source { Page::BottomUp } else { view.page };
    let is_there = view.filter == *filter
        && matches!(view.page, Page::BottomUp | Page::FlameGraph)
        && view.grouping == Default::default();
    view.filter = Filter::default();
    (finding.link, finding.link_text) =
        if is_there { (view.query().to_string(), "Show it".to_owned()) } else { Default::default() };
}

fn exhibit(export: &Export) -> Result<ExportedProfile> {
    let (selection, mut exhibit) = (export.selection, ExportedProfile::default());
    let (mut overview, mut summary) = (analysis::overview(selection), analysis::summary(selection, export.whole));
    overview.span = selection.range().and_then(|range| range.within(overview.span)).unwrap_or(overview.span);
    let (asked, named): (Vec<_>, Vec<_>) = keep_tracks(&mut overview, selection).into_iter().unzip();
    let levels = analysis::levels_of(selection, &asked, overview.span, BUCKETS, |thread| selection.has_thread(thread))?;
    exhibit.levels = levels
        .rows
        .iter()
        .map(|level| if selection.event().is_time() { (level.value * 100.0).round() / 100.0 } else { level.value })
        .collect();
    exhibit.lanes = named.iter().map(Lane::to_string).collect();
    (overview.task_tracks, overview.counter_tracks, overview.task_names, overview.has_python) = Default::default();
    (overview.manifest.sampling.default_event, overview.manifest.sampling.has_loads) = (0, false);
    (overview.manifest.sampling.events, overview.manifest.sampling.waits) = (vec![selection.event().clone()], None);
    // Only CPU time is bounded by the CPUs.
    overview.manifest.machine.logical_cpus *= u32::from(selection.event().name == fathom_schemas::events::CPU_TIME);
    (summary.concurrency, summary.locks) = Default::default();
    summary.findings.iter_mut().for_each(|finding| relink(finding, &selection.filter));
    if !export.has_source {
        summary.facts.retain(|(_, value)| *value != overview.manifest.command);
        overview.processes.iter_mut().for_each(|process| process.command.clone_from(&process.name));
        overview.manifest = overview.manifest.without_commands();
    }
    let filter = Query::default()
        .with_filter(&selection.filter)
        .pairs()
        .map(|(key, value)| format!("{key} {value}"))
        .collect::<Vec<_>>();
    summary.facts.extend((!filter.is_empty()).then(|| ("Exported Under".to_owned(), filter.join(", "))));
    if !exhibit.take_calls(selection.into(), MAX_NODES) {
        summary.facts.push(("Left Out".to_owned(), "the lightest call paths, which count as their callers".to_owned()));
    }
    Ok(ExportedProfile { overview, summary, ..exhibit })
}

pub fn write(export: &Export, mut out: impl Write) -> Written {
    let fault = |cause: std::io::Error| Error::Fault(cause.to_string());
    let asset = |path: &str| {
        export
            .assets
            .iter()
            .find(|asset| asset.path == path)
            .ok_or_else(|| Error::Fault(format!("the viewer has no {path}")))
    };
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(&serde_json::to_vec(&exhibit(export)?).map_err(|cause| fault(cause.into()))?).map_err(fault)?;
    let page = include_str!("page.html")
        .replace("@STYLE@", &String::from_utf8_lossy(&asset("/style.css")?.plain()?))
        .replace("@SCRIPT@", &BASE64_STANDARD.encode(asset("/fathom.js")?.plain()?))
        .replace("@WASM@", &BASE64_STANDARD.encode(asset("/fathom_bg.wasm")?.gzipped))
        .replace("@EXHIBIT@", &BASE64_STANDARD.encode(packed.finish().map_err(fault)?));
    Ok(out.write_all(page.as_bytes()))
}
