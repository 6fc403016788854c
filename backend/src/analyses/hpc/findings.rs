//! The findings of HPC: a region that could be shorter, serial time, and hot loops that are scalar or narrow.
//!
//! A region is one of OpenMP's parallel regions. A narrow loop uses vectors of only 128 bits on x86, or 64 on Arm.

use fathom_schemas::analysis_report::Section;
use fathom_schemas::api::{Finding, Label};
use fathom_schemas::units::{percent, seconds, share};
use fathom_schemas::view::Page;

use super::build_advice::Build;
use super::parallelism::Parallelism;
use super::vectors::contains_address;
use crate::analyses::instructions::Processor;
use crate::analyses::reporting::{NamedRow, Scope, linked_finding, rows_of};

const NOTABLE_SHARE: f64 = 0.1;

pub fn findings(scope: &Scope, parallelism: &Parallelism, regions: &Section, loops: &Section) -> Vec<Finding> {
    let of_threads = [region_gain(parallelism, regions), serial_time(scope, parallelism)];
    let cpu_ns = scope.primary().total() as f64;
    let of_loops = rows_of(loops).map(|row| unvectorized_loop(scope, row, cpu_ns));
    of_threads.into_iter().chain(of_loops).flatten().collect()
}

fn region_gain(parallelism: &Parallelism, regions: &Section) -> Option<Finding> {
    let least_ns = NOTABLE_SHARE / 2.0 * parallelism.elapsed_ns as f64;
    let row = rows_of(regions).next().filter(|row| row.number("gain_ns") >= least_ns)?;
    let gain_ns = row.number("gain_ns") as i64;
    let imbalance_ns = row.number("imbalance_ns") as i64;
    let lock_ns = row.number("lock_ns") as i64;
    let cause = if lock_ns > imbalance_ns && 2 * lock_ns > gain_ns {
        "Its threads wait for locks. Use a reduction, or shorten the critical section."
    } else if 2 * imbalance_ns > gain_ns {
        "Its threads get unequal work. Try `schedule(dynamic)` or `schedule(guided)`."
    } else {
        "Its threads are off their CPUs or in the runtime. Use no more threads than free cores, and larger chunks."
    };
    let elapsed = seconds(row.number("elapsed_ns") as i64);
    let text = format!("The region in {} could be {} shorter, of {elapsed}. {cause}", row.place(), seconds(gain_ns));
    Some(Finding { saving_ns: Some(gain_ns), ..row.finding("region_gain", text, "See its lines") })
}

fn serial_time(scope: &Scope, parallelism: &Parallelism) -> Option<Finding> {
    let serial_share = share(parallelism.serial_ns(), parallelism.elapsed_ns);
    if parallelism.usable_cpus <= 1.0 || serial_share < 1.5 * NOTABLE_SHARE {
        return None;
    }
    let mut text = format!("{} of the run is serial", percent(serial_share));
    if parallelism.parallel_ns > 0 {
        let best_speedup = share(parallelism.elapsed_ns, parallelism.serial_ns());
        text += &format!(", so no number of cores makes it over {best_speedup:.1} times as fast");
    }
    text.push('.');
    Some(linked_finding("serial_time", text, "See the threads", scope.link(Page::Threading, None, None)))
}

fn own_functions<'a>(scope: &Scope<'a>, name: &str) -> Vec<&'a Label> {
    let labels = scope.profile.functions.all.iter().map(|function| &function.label);
    labels.filter(|label| (label.name == name || label.plain_name() == name) && label.is_own()).collect()
}

fn unvectorized_loop(scope: &Scope, row: NamedRow, cpu_ns: f64) -> Option<Finding> {
    if row.number("cpu_ns") < NOTABLE_SHARE * cpu_ns {
        return None;
    }
    // The user's flags do not change a system library.
    let labels = own_functions(scope, row.text("function")?);
    let is_own_module = |module: u32| {
        let module = scope.profile.code.modules.get(module as usize);
        module.is_some_and(|module| labels.iter().any(|label| label.module == module.name))
    };
    let start = u64::from_str_radix(row.text("address")?.trim_start_matches("0x"), 16).ok()?;
    let code = scope.machine_code.iter().find(|code| contains_address(code, start) && is_own_module(code.module))?;
    let build = Build::of(Processor::of(code, scope.manifest).ok()?, code, row.text("file"));
    let (code, verdict) = match (row.text("kind")?, row.number("bits") as u32) {
        ("scalar", _) => ("scalar_loop", format!("is scalar. {}", build.advice_for_scalar_loop())),
        ("packed", bits) => {
            ("narrow_loop", format!("uses vectors of only {bits} bits. {}", build.advice_for_packed_loop(bits)?))
        }
        _ => return None,
    };
    let cpu_share = percent(row.number("cpu_ns") / cpu_ns);
    let text = format!("The loop in {} has {cpu_share} of the CPU time, and {verdict}", row.place());
    Some(row.finding(code, text, "See its code"))
}
