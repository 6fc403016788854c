//! The four tables of Memory Access.

use std::collections::BTreeSet;

use fathom_schemas::analysis_report::{ReportRow, Section};
use fathom_schemas::events::LOAD_LATENCY;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::measured::lack;
use fathom_schemas::row;
use fathom_schemas::stored::data_kind;
use fathom_schemas::table::Value;
use fathom_schemas::units::share;

use super::groups::{AccessTotals, Grouped, group_accesses};
use crate::analyses::reporting::{Measured, Scope, main_line};
use crate::model::{StackId, ThreadId};

const CACHE_LINE_BYTES: u64 = 64;

pub fn has_faults(scope: &Scope) -> bool {
    scope.manifest.import.is_none() || scope.profile.accesses.iter().any(|access| access.level.is_none())
}

fn check_recorded(scope: &Scope) -> Measured<()> {
    if scope.manifest.analysis != Analysis::MemoryAccess && scope.profile.accesses.is_empty() {
        return Err(Scope::not_recorded(Analysis::MemoryAccess));
    }
    Ok(())
}

pub fn check_loads(scope: &Scope) -> Measured<()> {
    check_recorded(scope)?;
    if !scope.manifest.sampling.has_loads {
        scope.fail_on_diagnostic(lack::LOADS)?;
        return Err("The file has no loads. Record with `perf mem record`.".to_owned());
    }
    Ok(())
}

/// The cells that the tables of objects and of lines share.
fn shared_cells(scope: &Scope, totals: &AccessTotals, total_latency: i64) -> Vec<Value> {
    let has_loads = scope.manifest.sampling.has_loads;
    row![
        has_faults(scope).then_some(totals.faults),
        has_loads.then_some(totals.loads),
        has_loads.then(|| share(totals.latency, total_latency)),
        totals.mean_latency(),
        totals.levels.heaviest()
    ]
}

/// The event under which a group's link opens.
fn linked_event(totals: &AccessTotals) -> Option<&'static str> {
    (totals.loads > 0).then_some(LOAD_LATENCY)
}

fn linked_row(scope: &Scope, totals: &AccessTotals, cells: Vec<Value>) -> ReportRow {
    ReportRow { cells, link: main_line(&totals.lines).map(|line| scope.link_to_line(line, linked_event(totals))) }
}

fn heaviest_function(scope: &Scope, totals: &AccessTotals) -> Option<String> {
    main_line(&totals.lines).map(|line| scope.profile.label(line.function).name.clone())
}

fn object_rows(scope: &Scope) -> Measured<Vec<ReportRow>> {
    check_recorded(scope)?;
    scope.fail_on_diagnostic(lack::ADDRESSES)?;
    let Grouped { groups, total_latency } = group_accesses(scope, |_, object| Some(object));
    let rows = groups.iter().map(|(object, totals)| {
        let mut cells = row![object.describe(scope), object.kind, heaviest_function(scope, totals)];
        cells.extend(shared_cells(scope, totals, total_latency));
        linked_row(scope, totals, cells)
    });
    Ok(rows.collect())
}

fn site_rows(scope: &Scope) -> Measured<Vec<ReportRow>> {
    check_recorded(scope)?;
    let Grouped { groups, total_latency } =
        group_accesses(scope, |access, _| Some(scope.caller(StackId(access.stack))));
    let rows = groups.iter().map(|(line, totals)| {
        let object = totals.objects.heaviest().filter(|object| object.kind != data_kind::UNKNOWN);
        let mut cells = row![object.map(|object| object.describe(scope))];
        cells.extend(shared_cells(scope, totals, total_latency));
        scope.row_at(*line, linked_event(totals), cells)
    });
    Ok(rows.collect())
}

/// The loads by cache level. As in perf, the shares are of the latency that was sampled, whatever each sample's period.
fn level_rows(scope: &Scope) -> Measured<Vec<ReportRow>> {
    check_loads(scope)?;
    let Grouped { groups, total_latency } = group_accesses(scope, |access, _| access.level.as_deref());
    let rows = groups.iter().map(|(level, totals)| {
        let latency_share = (totals.timed_loads > 0).then(|| share(totals.latency, total_latency));
        linked_row(scope, totals, row![*level, totals.loads, latency_share, totals.mean_latency()])
    });
    Ok(rows.collect())
}

fn contended_line_rows(scope: &Scope) -> Measured<Vec<ReportRow>> {
    check_loads(scope)?;
    let Grouped { groups, total_latency } = group_accesses(scope, |access, _| {
        let address = access.address.filter(|_| access.is_contended)?;
        Some((scope.profile.process_of(ThreadId(access.thread)), address / CACHE_LINE_BYTES))
    });
    let rows = groups.iter().map(|((_, cache_line), totals)| {
        let loads = &totals.distinct_contended;
        let threads = BTreeSet::from_iter(loads.iter().map(|load| load.thread)).len();
        let addresses = BTreeSet::from_iter(loads.iter().map(|load| load.address)).len();
        // Sharing is false where no two threads load the same address.
        let sharing = if addresses == loads.len() { "false" } else { "true" };
        let cells = row![
            format!("{:#x}", cache_line * CACHE_LINE_BYTES),
            totals.objects.heaviest().map(|object| object.describe(scope)),
            heaviest_function(scope, totals),
            totals.contended_loads,
            threads as i64,
            (threads > 1).then_some(sharing),
            share(totals.latency, total_latency)
        ];
        linked_row(scope, totals, cells)
    });
    Ok(rows.collect())
}

pub fn objects_section(scope: &Scope) -> Section {
    scope.section(Listing::DataObjects, object_rows(scope))
}

pub fn sites_section(scope: &Scope) -> Section {
    scope.section(Listing::AccessSites, site_rows(scope))
}

pub fn levels_section(scope: &Scope) -> Section {
    scope.section(Listing::CacheLevels, level_rows(scope))
}

pub fn contended_lines_section(scope: &Scope) -> Section {
    scope.section(Listing::ContendedLines, contended_line_rows(scope))
}
