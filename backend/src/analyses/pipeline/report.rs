//! The report of Microarchitecture: software events, the pipeline's metrics, and findings about its stalls.
//!
//! A slot is the processor's chance to issue one operation in one cycle, the unit of top-down analysis.

use fathom_schemas::analysis_report::{AnalysisReport, Bar, Metric, Section, Tone};
use fathom_schemas::api::Finding;
use fathom_schemas::events::{CPU_TIME, PAGE_FAULTS};
use fathom_schemas::units::{Unit, count, percent};

use super::metrics::{MetricSet, add_pipeline_metrics, event_total, why_no_top_down};
use super::sections::{counts_section, functions_section};
use super::top_down::MetricValues;
use crate::analyses::reporting::{NamedRow, Scope, bar_part, finding, metric, rows_of};

struct Stall {
    metric: &'static str,
    /// From this share of the slots on, it is worth a finding.
    least_share: f64,
    symptom: &'static str,
    advice: &'static str,
}

const STALLS: [Stall; 5] = [
    Stall {
        metric: "memory_bound",
        least_share: 0.2,
        symptom: "waits for memory",
        advice: "Improve locality. `fathom collect memory-access` shows on which data.",
    },
    Stall {
        metric: "core_bound",
        least_share: 0.2,
        symptom: "waits for execution units",
        advice: "Break up chains of dependent operations, avoid divisions, or vectorize.",
    },
    Stall {
        metric: "front_end_bound",
        least_share: 0.2,
        symptom: "has no instruction to run",
        advice: "Make the hot code smaller, or lay it out by a profile.",
    },
    Stall {
        metric: "bad_speculation",
        least_share: 0.15,
        symptom: "does work that is thrown away",
        advice: "Make branches predictable, or replace them with arithmetic.",
    },
    Stall {
        metric: "back_end_bound",
        least_share: 0.4,
        symptom: "waits for memory or execution units",
        advice: "The miss rates tell which.",
    },
];
/// The kernel's software events that the report shows, each with its label.
const SOFTWARE_EVENTS: [(&str, &str); 4] = [
    (PAGE_FAULTS, "Page Faults"),
    ("major_faults", "Major Faults"),
    ("context_switches", "Context Switches"),
    ("cpu_migrations", "CPU Migrations"),
];
const MANY_FAULTS: f64 = 1000.0;
const MANY_FAULTS_A_SECOND: f64 = 20_000.0;
const FUNCTIONS_IN_BAR: usize = 5;

fn software_metrics(scope: &Scope, cpu_ns: Option<f64>) -> Vec<Metric> {
    let cpu_ns = cpu_ns.ok_or("The file has no clock among its events.".to_owned());
    let mut metrics = vec![metric(0, "cpu_ns", "CPU Time", Unit::Time, cpu_ns)];
    for (event, label) in SOFTWARE_EVENTS {
        if scope.manifest.import.is_none() || scope.selection_of(event).is_some() {
            let total =
                event_total(scope, event).ok_or("It takes perf events with the kernel's side: use sudo.".to_owned());
            metrics.push(metric(0, event, label, Unit::Count, total));
        }
    }
    metrics
}

fn heaviest_row(functions: &Section, weight: impl Fn(NamedRow) -> f64) -> Option<NamedRow<'_>> {
    rows_of(functions).filter(|row| weight(*row) > 0.0).max_by(|a, b| weight(*a).total_cmp(&weight(*b)))
}

fn stall_finding(stall: &Stall, values: &MetricValues, functions: &Section) -> Option<Finding> {
    // Where level 2 is known, it says more.
    if stall.metric == "back_end_bound" && values.contains_key("memory_bound") {
        return None;
    }
    let share = values.get(stall.metric).filter(|&&share| share >= stall.least_share)?;
    let symptom = format!("In {} of its slots the pipeline {}", percent(*share), stall.symptom);
    Some(match heaviest_row(functions, |row| row.number(stall.metric) * row.number("cycles")) {
        Some(row) => {
            let text = format!("{symptom}, most of all in {}. {}", row.place(), stall.advice);
            row.finding(stall.metric, text, "See its lines")
        }
        None => finding(stall.metric, format!("{symptom}. {}", stall.advice)),
    })
}

fn page_faults_finding(scope: &Scope, cpu_ns: Option<f64>, functions: &Section) -> Option<Finding> {
    let cpu_ns = cpu_ns?;
    let are_many = |&faults: &f64| faults > MANY_FAULTS && faults / cpu_ns * 1e9 > MANY_FAULTS_A_SECOND;
    let faults = event_total(scope, PAGE_FAULTS).filter(are_many)?;
    let row = heaviest_row(functions, |row| row.number(PAGE_FAULTS))?;
    let text = format!(
        "The program took {} page faults, the most in {}. `fathom collect memory-access` shows on which data.",
        count(faults as i64),
        row.place()
    );
    Some(row.finding("page_faults", text, "See its lines"))
}

fn functions_bar(functions: &Section, cpu_ns: f64) -> Bar {
    // The first tone is grey, which is for the rest.
    let top = rows_of(functions).take(FUNCTIONS_IN_BAR).zip(&Tone::ALL[1..]);
    let mut parts: Vec<_> = top.map(|(row, &tone)| bar_part(&row.place(), tone, row.number("cpu_ns"))).collect();
    let others_ns = cpu_ns - parts.iter().map(|part| part.value).sum::<f64>();
    parts.push(bar_part("Others", Tone::Grey, others_ns));
    Bar { title: "CPU Time by Function".to_owned(), unit: Unit::Time, parts }
}

pub fn report(scope: &Scope) -> AnalysisReport {
    let functions = functions_section(scope);
    let cpu_ns = scope.selection_of(CPU_TIME).map(|cpu_time| cpu_time.total() as f64);
    let mut report = AnalysisReport { metrics: software_metrics(scope, cpu_ns), ..AnalysisReport::default() };
    let values = add_pipeline_metrics(scope, &mut report, MetricSet::Full);
    report.findings = STALLS.iter().filter_map(|stall| stall_finding(stall, &values, &functions)).collect();
    if let Some(finding) = page_faults_finding(scope, cpu_ns, &functions) {
        report.findings.push(finding);
    }
    if !values.contains_key("ipc") && !values.contains_key("retiring") {
        let reason = why_no_top_down(scope);
        let text = format!("The pipeline could not be seen, so there are only times and software events. {reason}");
        report.findings.push(finding("no_pipeline", text));
    }
    report.bars.push(functions_bar(&functions, cpu_ns.unwrap_or(0.0)));
    report.sections = vec![functions, counts_section(scope)];
    report
}
