//! The report of Memory Access: its metrics, bars and findings.

use fathom_schemas::analysis_report::{AnalysisReport, Bar, Metric, Section, Tone};
use fathom_schemas::api::Finding;
use fathom_schemas::events::PAGE_FAULTS;
use fathom_schemas::stored::data_kind;
use fathom_schemas::units::{Unit, count, percent, share};

use super::groups::{AccessTotals, Grouped, group_accesses};
use super::sections::{
    check_loads, contended_lines_section, has_faults, levels_section, objects_section, sites_section,
};
use crate::analyses::reporting::{NamedRow, Scope, bar_part, metric, rows_of};

const NOTABLE_FAULTS: i64 = 1000;
/// The levels that do not count as beyond the caches.
const NEAR_LEVELS: [&str; 6] = ["L1", "fill buffer", "L2", "L2 miss buffer", "L3", "unknown"];
/// The kinds of data, in the order of their colours in `Tone::ALL`.
const DATA_KINDS: [&str; 6] =
    [data_kind::UNKNOWN, data_kind::STACK, data_kind::FILE, data_kind::HEAP, data_kind::KERNEL, data_kind::GLOBAL];

fn total(by_kind: &Grouped<&str>, field: fn(&AccessTotals) -> i64) -> i64 {
    by_kind.groups.iter().map(|(_, totals)| field(totals)).sum()
}

fn metrics(scope: &Scope, by_kind: &Grouped<&str>, levels: &Section) -> Vec<Metric> {
    let faults = total(by_kind, |totals| totals.faults) as f64;
    let faults = if has_faults(scope) { Ok(faults) } else { Err("The file has no page faults.".to_owned()) };
    let loads = total(by_kind, |totals| totals.loads) as f64;
    let mean_latency = share(by_kind.total_latency, total(by_kind, |totals| totals.timed_loads));
    let far_levels = rows_of(levels).filter(|row| !NEAR_LEVELS.contains(&row.text("level").unwrap_or_default()));
    let far_share = far_levels.fold(0.0, |sum, row| sum + row.number("latency_share"));
    let contended = total(by_kind, |totals| totals.contended_loads) as f64;
    let of_loads = |value: f64| check_loads(scope).map(|()| value);
    vec![
        metric(0, PAGE_FAULTS, "Page Faults", Unit::Count, faults),
        metric(0, "loads", "Load Samples", Unit::Count, of_loads(loads)),
        metric(1, "mean_latency", "Mean Latency in Cycles", Unit::Count, of_loads(mean_latency)),
        metric(1, "beyond_caches", "Latency beyond the Caches", Unit::Share, of_loads(far_share)),
        metric(1, "contended_loads", "On Contended Lines", Unit::Count, of_loads(contended)),
    ]
}

fn tone_of_level(level: &str) -> Tone {
    match level {
        "L1" => Tone::Green,
        "fill buffer" => Tone::Blue,
        "L2" => Tone::Olive,
        "L3" => Tone::Orange,
        "unknown" => Tone::Grey,
        _ if level.starts_with("remote") => Tone::Purple,
        _ => Tone::Red,
    }
}

fn tone_of_kind(kind: &str) -> Tone {
    Tone::ALL[DATA_KINDS.iter().position(|known| *known == kind).unwrap_or(DATA_KINDS.len())]
}

fn bars(by_kind: &Grouped<&str>, levels: &Section) -> Vec<Bar> {
    let latencies = rows_of(levels).filter_map(|row| {
        let level = row.text("level")?;
        Some(bar_part(level, tone_of_level(level), row.number("latency_share")))
    });
    let faults = by_kind.groups.iter().map(|(kind, totals)| bar_part(kind, tone_of_kind(kind), totals.faults as f64));
    vec![
        Bar { title: "Load Latency by Level".to_owned(), unit: Unit::Share, parts: latencies.collect() },
        Bar { title: "Page Faults by Kind of Data".to_owned(), unit: Unit::Count, parts: faults.collect() },
    ]
}

/// The clause that names a row's data object in a finding, such as `, on table`.
fn on_object(row: NamedRow) -> String {
    row.text("object").map_or(String::new(), |object| format!(", on {object}"))
}

fn contended_line(contended_lines: &Section) -> Option<Finding> {
    let row = rows_of(contended_lines).next()?;
    let advice = match row.text("sharing") {
        Some("false") => "Its threads use different parts of it, so pad those apart.",
        _ => "Write to it less often, or give each thread a copy.",
    };
    let text = format!(
        "Cores take the cache line at {} from each other{}, for {} of the load latency. {advice}",
        row.text("address").unwrap_or_default(),
        on_object(row),
        percent(row.number("latency_share"))
    );
    Some(row.finding("contended_line", text, "See its loads"))
}

fn slow_loads(sites: &Section) -> Option<Finding> {
    let row = rows_of(sites).next().filter(|row| row.number("latency_share") > 0.0)?;
    let text = format!(
        "{} has {} of the load latency{}. Its data came mostly from {}.",
        row.place(),
        percent(row.number("latency_share")),
        on_object(row),
        row.text("level").unwrap_or("an unknown level")
    );
    Some(row.finding("slow_loads", text, "See its lines"))
}

fn page_faults(sites: &Section, faults: i64) -> Option<Finding> {
    if faults < NOTABLE_FAULTS {
        return None;
    }
    let row = rows_of(sites).max_by(|a, b| a.number(PAGE_FAULTS).total_cmp(&b.number(PAGE_FAULTS)))?;
    let text = format!(
        "{} takes {} of the {} page faults{}. Each is the first touch of a page: reuse the memory, or ask for huge pages.",
        row.place(),
        percent(row.number(PAGE_FAULTS) / faults as f64),
        count(faults),
        on_object(row)
    );
    Some(row.finding("page_faults", text, "See its lines"))
}

pub fn report(scope: &Scope) -> AnalysisReport {
    let sites = sites_section(scope);
    let levels = levels_section(scope);
    let contended_lines = contended_lines_section(scope);
    let by_kind = group_accesses(scope, |_, object| Some(object.kind));
    let faults = total(&by_kind, |totals| totals.faults);
    let findings = [contended_line(&contended_lines), slow_loads(&sites), page_faults(&sites, faults)];
    AnalysisReport {
        metrics: metrics(scope, &by_kind, &levels),
        bars: bars(&by_kind, &levels),
        findings: findings.into_iter().flatten().collect(),
        sections: vec![objects_section(scope), sites, levels, contended_lines],
        ..AnalysisReport::default()
    }
}
