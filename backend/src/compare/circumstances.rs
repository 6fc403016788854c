//! What else differs between two runs, and so may be the cause.

use fathom_schemas::units::{duration, seconds};

use super::matching::builds;
use crate::profile::Selection;

const LISTED_MODULES: usize = 8;

fn elapsed(parts: &[Selection]) -> String {
    let lengths = parts.iter().filter_map(|part| Some(part.range()?.within(part.profile.span())?.length_ns()));
    Some(lengths.sum::<i64>() / parts.len().max(1) as i64).filter(|&ns| ns > 1).map(seconds).unwrap_or_default()
}

/// The binaries of `side` that `other` lacks or has another build of.
fn libraries(side: &Selection, other: &Selection) -> String {
    let (own, theirs) = (builds(&side.profile), builds(&other.profile));
    // A library in which one side happens to have no sample is no difference.
    let weights = crate::analysis::function_weights(side);
    let matters = |name: &str| {
        weights.iter().any(|found| {
            found.total.abs() * 100 >= side.total().abs()
                && side.profile.functions.get(found.function).label.module.starts_with(name)
        })
    };
    let differing =
        own.iter().filter(|(name, ids)| theirs.get(*name).map_or_else(|| matters(name), |their_ids| their_ids != *ids));
    let mut names: Vec<_> =
        differing.map(|(name, ids)| ids.first().map_or(name.to_string(), |id| format!("{name} ({id:.8})"))).collect();
    let more = names.drain(LISTED_MODULES.min(names.len())..).count();
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

pub fn differing(sides: &[Selection; 2], parts: &[Vec<Selection>; 2]) -> Vec<[String; 3]> {
    let [base, new] = [0, 1].map(|side| {
        let manifest = sides[side].profile.manifest();
        let (machine, sampling) = (&manifest.machine, &manifest.sampling);
        [
            ("Elapsed Time", elapsed(&parts[side])),
            ("Command Line", manifest.command.clone()),
            ("Binaries", libraries(&sides[side], &sides[1 - side])),
            ("Exit Status", manifest.tally.exit_code.map(|code| code.to_string()).unwrap_or_default()),
            ("Analysis", manifest.analysis.name().to_owned()),
            ("Engine", sampling.engine.name().to_owned()),
            (
                "Kernel Time",
                if manifest.import.is_none() && sampling.kernel == fathom_schemas::manifest::KernelTime::Unsampled {
                    "not sampled"
                } else {
                    "counted"
                }
                .to_owned(),
            ),
            (
                "Sampling Interval",
                if manifest.import.is_none() { duration(sampling.interval_ns) } else { String::new() },
            ),
            ("Computer Name", machine.host.clone()),
            (
                "CPU",
                if machine.logical_cpus > 0 {
                    format!("{}, {} logical CPUs", machine.cpu, machine.logical_cpus)
                } else {
                    String::new()
                },
            ),
            ("Kernel", machine.kernel.clone()),
        ]
    });
    let differing = base.into_iter().zip(new).filter(|((_, base), (_, new))| base != new);
    differing
        .map(|((label, base), (_, new))| {
            [label.to_owned(), base, new].map(|text| if text.is_empty() { "none".to_owned() } else { text })
        })
        .collect()
}
