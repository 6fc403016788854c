//! Microarchitecture: top-down levels 1 and 2, IPC and miss rates, for the program and by function.

use fathom_formula::evaluate_all;
use fathom_schemas::analysis_report::{AnalysisReport, Bar, Part, ReportRow, Tone};
use fathom_schemas::events::{CPU_TIME, PAGE_FAULTS};
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Status;
use fathom_schemas::measured::{CoreKind, lack};
use fathom_schemas::row;
use fathom_schemas::table::Value;
use fathom_schemas::units::{Unit, count, percent};
use fathom_schemas::view::Page;
use rustc_hash::FxHashMap;

use super::scope::{Entry, Scope, finding, part};
use super::{Measured, Rows, metric};
use crate::analysis::function_weights;
use crate::compare::quantum;

/// A name and a label.
type Named = (&'static str, &'static str);

/// Each part of level 1, with its two of level 2. A table gives the first of those, and the second is the rest.
const TREE: [(Named, Tone, [Named; 2]); 4] = [
    (
        ("retiring", "Retiring"),
        Tone::Green,
        [("heavy_operations", "Heavy Operations"), ("light_operations", "Light Operations")],
    ),
    (
        ("front_end_bound", "Front-End Bound"),
        Tone::Purple,
        [("fetch_latency", "Fetch Latency"), ("fetch_bandwidth", "Fetch Bandwidth")],
    ),
    (
        ("bad_speculation", "Bad Speculation"),
        Tone::Orange,
        [("branch_mispredicts", "Branch Mispredicts"), ("machine_clears", "Machine Clears")],
    ),
    (("back_end_bound", "Back-End Bound"), Tone::Red, [("memory_bound", "Memory Bound"), ("core_bound", "Core Bound")]),
];
const SMT: Named = ("smt_contention", "Taken by the Sibling Thread");
/// Each with the events that it is the quotient of.
const RATIOS: [(Named, Unit, &str, &str); 5] = [
    (("ipc", "Instructions per Cycle"), Unit::Ratio, "instructions", "cycles"),
    (("branch_miss_rate", "Branch Miss Rate"), Unit::Share, "branch_misses", "branches"),
    (("cache_miss_rate", "Last-Level Cache Miss Rate"), Unit::Share, "cache_misses", "cache_references"),
    (("l1_miss_rate", "L1 Load Miss Rate"), Unit::Share, "l1_dcache_load_misses", "l1_dcache_loads"),
    (("tlb_miss_rate", "TLB Load Miss Rate"), Unit::Share, "dtlb_load_misses", "dtlb_loads"),
];
/// From these shares of the slots on, a stall is worth a finding. Each has its usual cure.
const STALLS: [(&str, f64, &str, &str); 5] = [
    ("memory_bound", 0.2, "waits for memory", "Improve locality. `fathom collect memory-access` shows on which data."),
    (
        "core_bound",
        0.2,
        "waits for execution units",
        "Break up chains of dependent operations, avoid divisions, or vectorize.",
    ),
    ("front_end_bound", 0.2, "has no instruction to run", "Make the hot code smaller, or lay it out by a profile."),
    (
        "bad_speculation",
        0.15,
        "does work that is thrown away",
        "Make branches predictable, or replace them with arithmetic.",
    ),
    ("back_end_bound", 0.4, "waits for memory or execution units", "The miss rates tell which."),
];
const SOFTWARE: [Named; 4] = [
    (PAGE_FAULTS, "Page Faults"),
    ("major_faults", "Major Faults"),
    ("context_switches", "Context Switches"),
    ("cpu_migrations", "CPU Migrations"),
];
/// With fewer samples of its cycles, a function's ratios are chance.
const LEAST_SAMPLES: f64 = 10.0;
const MANY_FAULTS_A_SECOND: f64 = 20_000.0;

/// The metrics that a kind of core's events give. `count` takes their names without the kind's prefix.
fn metrics_of(core: &CoreKind, count: &dyn Fn(&str) -> Option<f64>) -> FxHashMap<&'static str, f64> {
    let known = evaluate_all(&core.formulas, count);
    // Events that took turns were counted at different times, so a result may pass its bounds.
    let bounded = |name: &str, most: f64| Some(known.iter().find(|(own, _)| *own == name)?.1.clamp(0.0, most));
    let mut found = FxHashMap::default();
    for ((name, _), _, [(first, _), (rest, _)]) in TREE {
        let Some(whole) = bounded(name, 1.0) else { continue };
        found.insert(name, whole);
        found.extend(bounded(first, whole).into_iter().flat_map(|value| [(first, value), (rest, whole - value)]));
    }
    found.extend(bounded(SMT.0, 1.0).map(|value| (SMT.0, value)));
    for ((name, _), unit, above, below) in RATIOS {
        let ratio = count(above).zip(count(below).filter(|&below| below > 0.0)).map(|(above, below)| above / below);
        found.extend(ratio.map(|ratio| (name, if unit == Unit::Share { ratio.min(1.0) } else { ratio })));
    }
    found
}

/// Finalization scales the samples of an event that took turns. Until then that is left to do.
fn scaled(scope: &Scope, event: &str, weight: i64) -> Option<f64> {
    let coverage = Some(scope.manifest.tally.coverage_of(event)).filter(|&coverage| coverage > 0.0)?;
    Some(weight as f64 / if scope.manifest.status == Status::Recording { coverage } else { 1.0 })
}

/// An event's total under the filter. Its own count is more exact than its samples, but is of the whole run.
fn total(scope: &Scope, event: &str) -> Option<f64> {
    let tally = &scope.manifest.tally;
    let is_whole =
        (scope.is_whole() && tally.kept_from_ns == 0 && tally.paused_ns == 0) || !scope.manifest.analysis.has_samples();
    match tally.counts.iter().find(|count| count.event == event && is_whole) {
        Some(count) => count.estimate(),
        None => scaled(scope, event, scope.of(event)?.total()),
    }
}

fn why_not(scope: &Scope, is_top_down: bool) -> String {
    let otherwise = match (&scope.manifest.import, scope.is_whole()) {
        (Some(_), _) => "The file does not have the events for it.",
        (None, true) => "This processor lacks the events for it, or they never got a counter.",
        (None, false) => "Its events were not sampled in what the filter keeps.",
    };
    let codes = [lack::COUNTERS, lack::TABLE, lack::GROUPS];
    scope.lack(&codes[..if !is_top_down { 1 } else { 3 - usize::from(scope.is_whole()) }], otherwise)
}

/// The kernel gives two pairs of generic events other meanings on AMD's processors.
fn as_measured(scope: &Scope, (name, label): Named) -> Named {
    match (name, scope.manifest.machine.cpu.contains("AMD")) {
        ("cache_miss_rate", true) => (name, "L2 Cache Miss Rate"),
        ("tlb_miss_rate", true) => (name, "Page Walks per L1 TLB Miss"),
        _ => (name, label),
    }
}

fn kinds(scope: &Scope) -> Vec<CoreKind> {
    let known = &scope.manifest.sampling.cores;
    if known.is_empty() { vec![CoreKind::default()] } else { known.clone() }
}

/// Adds each kind of core's metrics and its bar, and returns the metrics of the one that ran the most.
pub fn add_metrics(scope: &Scope, sheet: &mut AnalysisReport, is_brief: bool) -> FxHashMap<&'static str, f64> {
    let mut busiest = (-1.0, FxHashMap::default());
    for core in kinds(scope) {
        let count = |name: &str| total(scope, &format!("{}{name}", core.prefix));
        let found = metrics_of(&core, &count);
        let of_core =
            if core.prefix.is_empty() { String::new() } else { format!(" ({})", core.prefix.trim_end_matches('_')) };
        let mut add = |depth, (name, label): Named, unit, is_top_down| {
            let (value, label) =
                (found.get(name).copied(), format!("{label}{}", if depth == 0 { &of_core } else { "" }));
            sheet.metrics.push(metric(
                depth,
                &format!("{}{name}", core.prefix),
                &label,
                unit,
                value.ok_or_else(|| why_not(scope, is_top_down)),
            ));
        };
        RATIOS
            .iter()
            .take(if is_brief { 1 } else { RATIOS.len() })
            .for_each(|&(named, unit, ..)| add(0, as_measured(scope, named), unit, false));
        for (named, _, below) in TREE {
            add(0, named, Unit::Share, true);
            below.into_iter().filter(|_| !is_brief).for_each(|named| add(1, named, Unit::Share, true));
        }
        found.contains_key(SMT.0).then(|| add(0, SMT, Unit::Share, true));

        let value = |name| found.get(name).copied();
        let of_level_1 = |((name, label), tone, below): (Named, Tone, [Named; 2])| {
            let parts = below.iter().filter_map(|(name, label)| Some((label.to_string(), value(*name)?))).collect();
            Some(Part { parts, ..part(label, tone, value(name)?) })
        };
        let mut parts: Vec<Part> = TREE.into_iter().filter_map(of_level_1).collect();
        parts.extend(value(SMT.0).map(|value| part(SMT.1, Tone::Grey, value)));
        let rest = 1.0 - parts.iter().map(|part| part.value).sum::<f64>();
        parts.extend((!parts.is_empty() && rest > 0.05).then(|| part("Not told apart", Tone::Grey, rest)));
        sheet.bars.push(Bar { title: format!("Pipeline Slots{of_core}: {}", core.name), unit: Unit::Share, parts });
        let cycles = count("cycles").unwrap_or(0.0);
        busiest = if cycles > busiest.0 { (cycles, found) } else { busiest };
    }
    busiest.1
}

pub fn counts(scope: &Scope) -> Rows {
    let counts = scope.manifest.tally.counts.iter();
    let cells = counts.map(|count| row![&count.event, count.estimate().map(|value| value as i64), count.coverage()]);
    let rows: Vec<_> = cells.map(|cells| ReportRow { cells, link: None }).collect();
    let is_import = scope.manifest.import.is_some();
    let otherwise =
        if is_import { "An import has only samples." } else { "This run counted no event. Name some with --count." };
    if rows.is_empty() { Err(scope.lack(&[lack::COUNTERS], otherwise)) } else { Ok(rows) }
}

pub fn by_function(scope: &Scope) -> Rows {
    let own = |name: &str| {
        let weights = function_weights(scope.of(name)?).into_iter().filter(|found| found.own > 0);
        Some(weights.map(|found| (found.function, found.own)).collect::<FxHashMap<_, _>>())
    };
    let events: FxHashMap<&str, _> = scope
        .manifest
        .sampling
        .events
        .iter()
        .filter_map(|event| Some((event.name.as_str(), own(&event.name)?)))
        .collect();
    let weight =
        |event: &str, function: u32| scaled(scope, event, events.get(event)?.get(&function).copied().unwrap_or(0));
    let functions: std::collections::BTreeSet<u32> = events.values().flat_map(|own| own.keys().copied()).collect();
    let (kinds, mut rows) = (kinds(scope), Vec::new());
    for function in functions {
        let cycles = |core: &CoreKind| weight(&format!("{}cycles", core.prefix), function);
        let mut ran_on: Vec<_> = kinds.iter().filter(|core| cycles(core).is_some_and(|cycles| cycles > 0.0)).collect();
        ran_on.extend(kinds.first().filter(|_| ran_on.is_empty()));
        for (index, core) in ran_on.into_iter().enumerate() {
            let (found, label) =
                (metrics_of(core, &|name| weight(&format!("{}{name}", core.prefix), function)), scope.label(function));
            let is_known = cycles(core)
                .zip(scope.of(&format!("{}cycles", core.prefix)))
                .is_none_or(|(own, all)| own >= LEAST_SAMPLES * quantum(all).0);
            // What is of no kind of core stands once.
            let common = |event| Value::from(weight(event, function).filter(|_| index == 0).map(|sum| sum as i64));
            let cell = |name| match name {
                "function" => Value::from(&label.name),
                "module" => Value::from(&label.module),
                "core" => Some(core.prefix.trim_end_matches('_')).filter(|name| !name.is_empty()).into(),
                "cpu_ns" => common(CPU_TIME),
                "cycles" => cycles(core).map(|sum| sum as i64).into(),
                PAGE_FAULTS | "context_switches" => common(name),
                _ => found.get(name).copied().filter(|_| is_known).into(),
            };
            let order = [cycles(core), weight(CPU_TIME, function), weight(PAGE_FAULTS, function)]
                .map(|sum| -sum.unwrap_or(0.0) as i64);
            let cells = Listing::Pipeline.fields().iter().map(|field| cell(field.name)).collect();
            rows.push((order, ReportRow { cells, link: Some(scope.link(Page::Source, None, Some(function))) }));
        }
    }
    rows.sort_by_key(|(order, _)| *order);
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}

pub fn fill(scope: &Scope, sheet: &mut AnalysisReport) {
    let cpu_ns = scope.of(CPU_TIME).map(|time| time.total() as f64);
    sheet.metrics.push(metric(
        0,
        "cpu_ns",
        "CPU Time",
        Unit::Time,
        cpu_ns.ok_or("The file has no clock among its events.".to_owned()),
    ));
    for (event, label) in
        SOFTWARE.into_iter().filter(|(event, _)| scope.manifest.import.is_none() || scope.of(event).is_some())
    {
        let value: Measured<f64> =
            total(scope, event).ok_or("It takes perf events with the kernel's side: use sudo.".to_owned());
        sheet.metrics.push(metric(0, event, label, Unit::Count, value));
    }
    let whole = add_metrics(scope, sheet, false);
    let (functions, mut findings) = (Entry::all(&sheet.sections, Listing::Pipeline), Vec::new());
    let worst = |weight: &dyn Fn(Entry) -> f64| {
        functions.clone().filter(|row| weight(*row) > 0.0).max_by(|a, b| weight(*a).total_cmp(&weight(*b)))
    };
    for (name, least, what, cure) in
        STALLS.into_iter().filter(|(name, ..)| *name != "back_end_bound" || !whole.contains_key("memory_bound"))
    {
        let Some(&share) = whole.get(name).filter(|&&share| share >= least) else { continue };
        let worst = worst(&|row| row.number(name) * row.number("cycles"));
        let most = worst.map_or(String::new(), |row| format!(", most of all in {}", row.place()));
        let text = format!("In {} of its slots the pipeline {what}{most}. {cure}", percent(share));
        findings.push(finding(name, text, "See its lines", worst.and_then(|row| row.1.link.clone())));
    }
    let faults = total(scope, PAGE_FAULTS)
        .zip(cpu_ns)
        .filter(|(faults, ns)| *faults > 1000.0 && faults / ns * 1e9 > MANY_FAULTS_A_SECOND);
    if let Some(((faults, _), row)) = faults.zip(worst(&|row| row.number(PAGE_FAULTS))) {
        let text = format!(
            "The program took {} page faults, the most in {}. `fathom collect memory-access` shows on which data.",
            count(faults as i64),
            row.place()
        );
        findings.push(row.finding("page_faults", text, "See its lines"));
    }
    if !whole.contains_key("ipc") && !whole.contains_key("retiring") {
        let text = format!(
            "The pipeline could not be seen, so there are only times and software events. {}",
            why_not(scope, true)
        );
        findings.push(finding("no_pipeline", text, "", None));
    }
    let slices =
        functions.take(5).zip(&Tone::ALL[1..]).map(|(row, &tone)| part(&row.place(), tone, row.number("cpu_ns")));
    let mut parts: Vec<Part> = slices.collect();
    parts.push(part("Others", Tone::Grey, cpu_ns.unwrap_or(0.0) - parts.iter().map(|part| part.value).sum::<f64>()));
    sheet.bars.push(Bar { title: "CPU Time by Function".to_owned(), unit: Unit::Time, parts });
    sheet.findings = findings;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn level_2_stays_within_level_1_and_what_is_unknown_stays_out() {
        let formulas = [
            ("retiring", "useful / cycles"),
            ("heavy_operations", "0.9"),
            ("back_end_bound", "0.5"),
            ("memory_bound", "absent"),
        ];
        let core = CoreKind {
            formulas: formulas.map(|(name, text)| (name.into(), text.into())).to_vec(),
            ..CoreKind::default()
        };
        let count = |name: &str| {
            [("cycles", 200.0), ("instructions", 300.0), ("useful", 50.0)]
                .iter()
                .find(|known| known.0 == name)
                .map(|known| known.1)
        };
        let mut found: Vec<_> = metrics_of(&core, &count).into_iter().collect();
        found.sort_by_key(|(name, _)| *name);
        let expected = [
            ("back_end_bound", 0.5),
            ("heavy_operations", 0.25),
            ("ipc", 1.5),
            ("light_operations", 0.0),
            ("retiring", 0.25),
        ];
        assert_eq!(found, expected);
    }
}
