//! The report of HPC: its metrics and bars.

use fathom_schemas::analysis_report::{AnalysisReport, Bar, Tone};
use fathom_schemas::listings::Listing;
use fathom_schemas::units::Unit;

use super::control_flow::Mix;
use super::findings::findings;
use super::parallelism::Parallelism;
use super::regions::regions_section;
use super::vectors::Vectorization;
use crate::analyses::instructions::InstructionKind;
use crate::analyses::reporting::{Measured, Scope, bar_part, metric};

/// Vectorization is reported only if arithmetic takes more than this share of the CPU time.
const LEAST_ARITHMETIC: f64 = 0.05;

fn add_parallelism(report: &mut AnalysisReport, parallelism: &Parallelism) {
    let Parallelism { elapsed_ns, parallel_ns, gain_ns, usable_cores, busy_cores, .. } = *parallelism;
    let gain = gain_ns.map(|ns| ns as f64).ok_or("No OpenMP region was seen.".to_owned());
    let logical_use = (parallelism.effective_cpus / parallelism.usable_cpus).min(1.0);
    report.metrics.extend([
        metric(0, "elapsed_ns", "Elapsed Time", Unit::Time, Ok(elapsed_ns as f64)),
        metric(1, "serial_ns", "Serial Time", Unit::Time, Ok(parallelism.serial_ns() as f64)),
        metric(1, "parallel_ns", "Parallel Time", Unit::Time, Ok(parallel_ns as f64)),
        metric(2, "gain_ns", "OpenMP Potential Gain", Unit::Time, gain),
        metric(0, "physical_core_use", "Physical Core Use", Unit::Share, Ok(busy_cores / usable_cores)),
        metric(1, "busy_cores", "Average Busy Cores", Unit::Cpus, Ok(busy_cores)),
        metric(1, "usable_cores", "Usable Cores", Unit::Cpus, Ok(usable_cores)),
        metric(0, "logical_core_use", "Logical Core Use", Unit::Share, Ok(logical_use)),
    ]);
    let gain_ns = gain_ns.unwrap_or(0);
    let parts = vec![
        bar_part("Serial", Tone::Orange, parallelism.serial_ns() as f64),
        bar_part("Parallel", Tone::Green, (parallel_ns - gain_ns) as f64),
        bar_part("Potential gain", Tone::Red, gain_ns as f64),
    ];
    report.bars.push(Bar { title: "Elapsed Time".to_owned(), unit: Unit::Time, parts });
}

/// The share of the arithmetic that is packed.
fn packed_share(mix: Mix, cpu_ns: f64) -> Measured<f64> {
    let arithmetic_ns = mix.packed() + mix.of(InstructionKind::Scalar);
    if arithmetic_ns <= LEAST_ARITHMETIC * cpu_ns {
        return Err("Under 5% of the CPU time is in floating-point or vector code that could be decoded.".to_owned());
    }
    Ok(mix.packed() / arithmetic_ns)
}

fn add_vectorization(report: &mut AnalysisReport, decoded: Measured<&Vectorization>, cpu_ns: f64) {
    let mix = decoded.clone().map(|decoded| decoded.total);
    let vectorization = mix.clone().and_then(|mix| packed_share(mix, cpu_ns));
    report.metrics.push(metric(0, "vectorization", "Vectorization", Unit::Share, vectorization));
    let mut parts = Vec::new();
    for (kind, name, label, tone) in [
        (InstructionKind::Scalar, "scalar_ns", "Scalar Floating Point", Tone::Red),
        (InstructionKind::Packed128, "packed_128_ns", "Packed, 128 Bits", Tone::Olive),
        (InstructionKind::Packed256, "packed_256_ns", "Packed, 256 Bits", Tone::Green),
        (InstructionKind::Packed512, "packed_512_ns", "Packed, 512 Bits", Tone::Blue),
        (InstructionKind::Scalable, "packed_scalable_ns", "Packed, SVE", Tone::Purple),
        (InstructionKind::Other, "other_ns", "Other Code", Tone::Grey),
    ] {
        if decoded.as_ref().is_ok_and(|decoded| !decoded.can_have(kind)) {
            continue;
        }
        report.metrics.push(metric(1, name, label, Unit::Time, mix.clone().map(|mix| mix.in_column(kind))));
        if let Ok(mix) = &mix {
            parts.push(bar_part(label, tone, mix.in_column(kind)));
        }
    }
    let undecoded_ns = mix.map(|mix| (cpu_ns - mix.total()).max(0.0));
    report.metrics.push(metric(1, "undecoded_ns", "Not Decoded", Unit::Time, undecoded_ns));
    report.bars.push(Bar { title: "CPU Time by Kind of Instruction".to_owned(), unit: Unit::Time, parts });
}

pub fn report(scope: &Scope) -> AnalysisReport {
    let vectorization = Vectorization::of(scope);
    let decoded = || vectorization.as_ref().map_err(String::clone);
    let regions = regions_section(scope);
    let functions = scope.section(Listing::Vectorization, decoded().map(|decoded| decoded.function_rows(scope)));
    let loops = scope.section(Listing::Loops, decoded().map(|decoded| decoded.loop_rows(scope)));
    let mut report = AnalysisReport::default();
    if let Some(parallelism) = Parallelism::of(scope, &regions) {
        add_parallelism(&mut report, &parallelism);
        add_vectorization(&mut report, decoded(), scope.primary().total() as f64);
        report.findings = findings(scope, &parallelism, &regions, &loops);
    }
    report.sections = vec![regions, functions, loops];
    report
}
