//! The top-down tree and the ratios, and their values from the event counts of one kind of core.

use fathom_formula::evaluate_all;
use fathom_schemas::analysis_report::Tone;
use fathom_schemas::measured::CoreKind;
use fathom_schemas::units::Unit;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub struct MetricName {
    pub name: &'static str,
    pub label: &'static str,
}

const fn named(name: &'static str, label: &'static str) -> MetricName {
    MetricName { name, label }
}

/// A node of top-down level 1, with its two children of level 2.
pub struct Category {
    pub metric: MetricName,
    pub tone: Tone,
    /// The child that a core's formulas give.
    pub measured: MetricName,
    /// The child that is the rest.
    pub remainder: MetricName,
}

pub const CATEGORIES: [Category; 4] = [
    Category {
        metric: named("retiring", "Retiring"),
        tone: Tone::Green,
        measured: named("heavy_operations", "Heavy Operations"),
        remainder: named("light_operations", "Light Operations"),
    },
    Category {
        metric: named("front_end_bound", "Front-End Bound"),
        tone: Tone::Purple,
        measured: named("fetch_latency", "Fetch Latency"),
        remainder: named("fetch_bandwidth", "Fetch Bandwidth"),
    },
    Category {
        metric: named("bad_speculation", "Bad Speculation"),
        tone: Tone::Orange,
        measured: named("branch_mispredicts", "Branch Mispredicts"),
        remainder: named("machine_clears", "Machine Clears"),
    },
    Category {
        metric: named("back_end_bound", "Back-End Bound"),
        tone: Tone::Red,
        measured: named("memory_bound", "Memory Bound"),
        remainder: named("core_bound", "Core Bound"),
    },
];
pub const SMT_CONTENTION: MetricName = named("smt_contention", "Taken by the Sibling Thread");

/// The quotient of two events.
pub struct Ratio {
    pub metric: MetricName,
    pub unit: Unit,
    numerator: &'static str,
    denominator: &'static str,
}

const fn miss_rate(metric: MetricName, misses: &'static str, attempts: &'static str) -> Ratio {
    Ratio { metric, unit: Unit::Share, numerator: misses, denominator: attempts }
}

pub const IPC: Ratio = Ratio {
    metric: named("ipc", "Instructions per Cycle"),
    unit: Unit::Ratio,
    numerator: "instructions",
    denominator: "cycles",
};
pub const RATIOS: [Ratio; 5] = [
    IPC,
    miss_rate(named("branch_miss_rate", "Branch Miss Rate"), "branch_misses", "branches"),
    miss_rate(named("cache_miss_rate", "Last-Level Cache Miss Rate"), "cache_misses", "cache_references"),
    miss_rate(named("l1_miss_rate", "L1 Load Miss Rate"), "l1_dcache_load_misses", "l1_dcache_loads"),
    miss_rate(named("tlb_miss_rate", "TLB Load Miss Rate"), "dtlb_load_misses", "dtlb_loads"),
];

/// The metrics that are known, by name.
pub type MetricValues = FxHashMap<&'static str, f64>;

/// Computes every metric whose events are known. `count` takes the names of events without the core's prefix.
pub fn metrics_of(core: &CoreKind, count: &dyn Fn(&str) -> Option<f64>) -> MetricValues {
    let results = evaluate_all(&core.formulas, count);
    // Multiplexed events were counted at different times, so a result may pass its bounds.
    let bounded = |metric: MetricName, most: f64| {
        let (_, value) = results.iter().find(|(name, _)| *name == metric.name)?;
        Some(value.clamp(0.0, most))
    };
    let mut values = MetricValues::default();
    for category in CATEGORIES {
        let Some(total) = bounded(category.metric, 1.0) else { continue };
        values.insert(category.metric.name, total);
        if let Some(measured) = bounded(category.measured, total) {
            values.insert(category.measured.name, measured);
            values.insert(category.remainder.name, total - measured);
        }
    }
    if let Some(value) = bounded(SMT_CONTENTION, 1.0) {
        values.insert(SMT_CONTENTION.name, value);
    }
    for ratio in RATIOS {
        let Some(numerator) = count(ratio.numerator) else { continue };
        let Some(denominator) = count(ratio.denominator).filter(|&count| count > 0.0) else { continue };
        let value = numerator / denominator;
        values.insert(ratio.metric.name, if ratio.unit == Unit::Share { value.min(1.0) } else { value });
    }
    values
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
