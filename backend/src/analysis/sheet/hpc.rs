//! HPC: serial and parallel time, the use of physical cores, OpenMP's regions, and vectorization.

use std::collections::BTreeSet;

use fathom_schemas::analysis_report::{AnalysisReport, Bar, Tone};
use fathom_schemas::api::CodeKind;
use fathom_schemas::listings::Listing;
use fathom_schemas::manifest::Analysis;
use fathom_schemas::row;
use fathom_schemas::stored::Code;
use fathom_schemas::units::{Unit, percent, seconds, share};
use fathom_schemas::view::Page;

use super::build_advice::Build;
use super::instructions::{OTHER, SCALAR};
use super::regions::{self, Region};
use super::scope::{Entry, Scope, Site, finding, part, ranked};
use super::{Rows, metric, vectors};
use crate::analysis::threading::concurrency;
use crate::threading::names::Activity;
use crate::threading::usage::{Moment, Rank};
use crate::threading::{Threading, Window};

const NOTABLE_SHARE: f64 = 0.1;
/// The packed part of less than this share of the CPU time says nothing about a program.
const LEAST_ARITHMETIC: f64 = 0.05;

pub fn regions(scope: &Scope) -> Rows {
    let threading = scope.first().threading().ok();
    scope.needs(threading.is_some(), Analysis::Hpc)?;
    let Some(threading) = threading else { return Ok(Vec::new()) };
    let row = |(call, region): (Site, Region)| {
        let (threads, gain_ns) = (region.threads as i64, region.gain_ns(threading.usage.cpus));
        scope.row_at(
            call,
            None,
            row![region.elapsed_ns, threads, region.work_ns, region.imbalance_ns(), region.lock_ns / threads, gain_ns],
        )
    };
    Ok(ranked(regions::find(scope, threading), |region| region.gain_ns(threading.usage.cpus))
        .into_iter()
        .map(row)
        .collect())
}

/// The time in which several threads had work. That another program had their CPUs does not make it serial.
fn shared_ns(scope: &Scope, threading: &Threading) -> i64 {
    let window = Window::new(threading, &scope.first().filter.samples);
    let is_shared = |moment: &Moment| moment.effective + moment.waiting[Rank::Preempted as usize] >= 1.5;
    window.moments().filter(|(_, moment, _)| is_shared(moment)).map(|(.., ns)| ns).sum()
}

/// The time in which a physical core did effective work, added over the cores.
fn busy_core_ns(scope: &Scope, threading: &Threading) -> i64 {
    let core_of = |cpu: u16| scope.manifest.machine.core_of_cpu.get(usize::from(cpu)).copied().unwrap_or(cpu.into());
    let ticks = threading.threads.ticks.iter().filter(|tick| tick.activity == Activity::Effective);
    let kept = ticks.filter(|tick| scope.keeps(tick.time_ns, tick.thread, tick.stack));
    let mut ticks: Vec<_> = kept.map(|tick| (core_of(tick.cpu), tick.cpu, tick.time_ns, tick.weight)).collect();
    ticks.sort_unstable_by_key(|&(core, cpu, time_ns, _)| (core, cpu, -time_ns));
    // Threads that share a CPU have samples that seem to overlap, so each is moved back to where it fits.
    let mut spans = Vec::new();
    for of_cpu in ticks.chunk_by(|a, b| a.1 == b.1) {
        of_cpu.iter().fold(i64::MAX, |free_ns, &(core, _, time_ns, weight)| {
            let end_ns = time_ns.min(free_ns);
            spans.push((core, end_ns - weight, end_ns));
            end_ns - weight
        });
    }
    spans.sort_unstable();
    let covered = |spans: &[(u32, i64, i64)]| {
        spans
            .iter()
            .fold((0, i64::MIN), |(sum, reach_ns), &(_, start_ns, end_ns)| {
                (sum + (end_ns - start_ns.max(reach_ns)).max(0), reach_ns.max(end_ns))
            })
            .0
    };
    spans.chunk_by(|a, b| a.0 == b.0).map(covered).sum()
}

pub fn fill(scope: &Scope, sheet: &mut AnalysisReport) {
    let (Ok(threading), Ok(figures)) = (scope.first().threading(), concurrency(scope.first())) else { return };
    let (elapsed_ns, regions) = (figures.observed_ns, Entry::all(&sheet.sections, Listing::Regions));
    let of_regions = |name: &str| regions.clone().map(|row| row.number(name)).sum::<f64>() as i64;
    let has_regions = regions.clone().next().is_some();
    // As in VTune, with OpenMP all that is outside its regions is serial.
    let parallel_ns = if has_regions { of_regions("elapsed_ns") } else { shared_ns(scope, threading) }.min(elapsed_ns);
    let (serial_ns, gain_ns) = (elapsed_ns - parallel_ns, of_regions("gain_ns").min(parallel_ns));
    let cores = (scope.manifest.machine.core_of_cpu.iter().collect::<BTreeSet<_>>().len().max(1) as f64)
        .min(figures.usable_cpus);
    let busy_cores = share(busy_core_ns(scope, threading), elapsed_ns).min(cores);
    let (decoded, cpu_ns) = (vectors::decoded(scope).map(|decoded| decoded.whole), scope.first().total() as f64);
    let vectorization = decoded.clone().and_then(|mix| {
        let arithmetic = vectors::packed(&mix) + mix[SCALAR];
        (arithmetic > LEAST_ARITHMETIC * cpu_ns)
            .then(|| vectors::packed(&mix) / arithmetic)
            .ok_or("Under 5% of the CPU time is in floating-point or vector code that could be decoded.".to_owned())
    });
    let gain = has_regions.then_some(gain_ns as f64).ok_or("No OpenMP region was seen.".to_owned());
    let mut metrics = vec![
        metric(0, "elapsed_ns", "Elapsed Time", Unit::Time, Ok(elapsed_ns as f64)),
        metric(1, "serial_ns", "Serial Time", Unit::Time, Ok(serial_ns as f64)),
        metric(1, "parallel_ns", "Parallel Time", Unit::Time, Ok(parallel_ns as f64)),
        metric(2, "gain_ns", "OpenMP Potential Gain", Unit::Time, gain),
        metric(0, "physical_core_use", "Physical Core Use", Unit::Share, Ok(busy_cores / cores)),
        metric(1, "busy_cores", "Average Busy Cores", Unit::Cpus, Ok(busy_cores)),
        metric(1, "usable_cores", "Usable Cores", Unit::Cpus, Ok(cores)),
        metric(
            0,
            "logical_core_use",
            "Logical Core Use",
            Unit::Share,
            Ok((figures.effective_cpus() / figures.usable_cpus).min(1.0)),
        ),
        metric(0, "vectorization", "Vectorization", Unit::Share, vectorization),
    ];
    let kinds = [
        ("scalar_ns", "Scalar Floating Point", Tone::Red),
        ("packed_128_ns", "Packed, 128 Bits", Tone::Olive),
        ("packed_256_ns", "Packed, 256 Bits", Tone::Green),
        ("packed_512_ns", "Packed, 512 Bits", Tone::Blue),
        ("other_ns", "Other Code", Tone::Grey),
    ];
    metrics.extend(
        (0..)
            .zip(kinds)
            .map(|(place, (name, label, _))| metric(1, name, label, Unit::Time, decoded.clone().map(|mix| mix[place]))),
    );
    let undecoded = decoded.clone().map(|mix| (cpu_ns - mix.iter().sum::<f64>()).max(0.0));
    metrics.push(metric(1, "undecoded_ns", "Not Decoded", Unit::Time, undecoded));

    let mut findings = Vec::new();
    if let Some(row) =
        regions.clone().next().filter(|row| row.number("gain_ns") >= NOTABLE_SHARE / 2.0 * elapsed_ns as f64)
    {
        let [gain_ns, imbalance_ns, lock_ns] =
            ["gain_ns", "imbalance_ns", "lock_ns"].map(|name| row.number(name) as i64);
        let cause = match () {
            () if lock_ns > imbalance_ns && 2 * lock_ns > gain_ns => {
                "Its threads wait for locks. Use a reduction, or shorten the critical section."
            }
            () if 2 * imbalance_ns > gain_ns => {
                "Its threads get unequal work. Try `schedule(dynamic)` or `schedule(guided)`."
            }
            () => {
                "Its threads are off their CPUs or in the runtime. Use no more threads than free cores, and larger chunks."
            }
        };
        let text = format!(
            "The region in {} could be {} shorter, of {}. {cause}",
            row.place(),
            seconds(gain_ns),
            seconds(row.number("elapsed_ns") as i64)
        );
        findings.push(fathom_schemas::api::Finding {
            saving_ns: Some(gain_ns),
            ..row.finding("region_gain", text, "See its lines")
        });
    }
    if figures.usable_cpus > 1.0 && share(serial_ns, elapsed_ns) >= 1.5 * NOTABLE_SHARE {
        let limit = if parallel_ns > 0 {
            format!(", so no number of cores makes it over {:.1} times as fast", share(elapsed_ns, serial_ns))
        } else {
            String::new()
        };
        let text = format!("{} of the run is serial{limit}.", percent(share(serial_ns, elapsed_ns)));
        findings.push(finding("serial_time", text, "See the threads", Some(scope.link(Page::Threading, None, None))));
    }
    // The user's flags do not change a system library.
    let is_own = |name| {
        let mut labels = scope.profile.functions.all.iter().map(|function| &function.label);
        labels.any(|label| {
            (name == Some(label.name.as_str()) || name == Some(label.plain_name()))
                && label.kind.is_some_and(CodeKind::is_own)
        })
    };
    let hot = Entry::all(&sheet.sections, Listing::Loops).filter(|row| row.number("cpu_ns") >= NOTABLE_SHARE * cpu_ns);
    for row in hot.filter(|row| is_own(row.text("function"))) {
        let start = row.text("address").and_then(|text| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok());
        let holds_it =
            |code: &&Code| start.is_some_and(|start| start.wrapping_sub(code.address) < code.bytes.len() as u64);
        let build = Build::of(scope.code.iter().find(holds_it), row.text("file"));
        let (code, verdict) = match (row.text("kind"), row.number("bits") as u32) {
            (Some("scalar"), _) => ("scalar_loop", format!("is scalar. {}", build.for_scalar_loop())),
            (Some("packed"), 128) => {
                ("narrow_loop", format!("uses vectors of only 128 bits. {}", build.for_narrow_loop()))
            }
            _ => continue,
        };
        let text = format!(
            "The loop in {} has {} of the CPU time, and {verdict}",
            row.place(),
            percent(row.number("cpu_ns") / cpu_ns)
        );
        findings.push(row.finding(code, text, "See its code"));
    }
    let times = [
        ("Serial", Tone::Orange, serial_ns),
        ("Parallel", Tone::Green, parallel_ns - gain_ns),
        ("Potential gain", Tone::Red, gain_ns),
    ];
    let parts = times.map(|(label, tone, ns)| part(label, tone, ns as f64)).to_vec();
    sheet.bars.push(Bar { title: "Elapsed Time".to_owned(), unit: Unit::Time, parts });
    let parts = decoded
        .iter()
        .flat_map(|mix| (0..=OTHER).map(|place| part(kinds[place].1, kinds[place].2, mix[place])))
        .collect();
    sheet.bars.push(Bar { title: "CPU Time by Kind of Instruction".to_owned(), unit: Unit::Time, parts });
    (sheet.metrics, sheet.findings) = (metrics, findings);
}
