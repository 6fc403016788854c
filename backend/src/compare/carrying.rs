//! Carries a filter from one run to another, whose processes, threads and functions have other numbers and names.

use std::collections::BTreeSet;

use fathom_schemas::filter::{Filter, Shape, TransformKind};
use rustc_hash::FxHashMap;

use super::matching::{Matcher, plain_module};
use crate::profile::Profile;

/// The name of a process, and of a thread in it. A name that the thread has from its process is left out.
type Names<'a> = (&'a str, Option<&'a str>);

/// A process or thread as what it is in its iteration.
struct Role<'a> {
    names: Names<'a>,
    iteration: usize,
    /// How many of these names began before it in that iteration.
    ordinal: usize,
}

fn roles<'a>(run: &Profile, rows: impl Iterator<Item = (Names<'a>, i64)>) -> Vec<Role<'a>> {
    let mut counts = FxHashMap::<_, usize>::default();
    let role = |(names, start_ns)| {
        let iteration = run.manifest().tally.repeated_ns.partition_point(|&began_ns| began_ns <= start_ns);
        let count = counts.entry((names, iteration)).or_default();
        *count += 1;
        Role { names, iteration, ordinal: *count - 1 }
    };
    rows.map(role).collect()
}

/// The roles of a run's processes, and of its threads. The program `renamed` gets an empty name.
fn all_roles<'a>(run: &'a Profile, renamed: Option<&str>) -> [Vec<Role<'a>>; 2] {
    let (processes, threads) = (&run.tasks.processes, &run.tasks.threads);
    let program = |name: &'a String| if Some(name.as_str()) == renamed { "" } else { name.as_str() };
    let of_threads = threads.iter().map(|thread| {
        let process = &processes[thread.process as usize].name;
        ((program(process), Some(thread.name.as_str()).filter(|name| !process.starts_with(name))), thread.start_ns)
    });
    [roles(run, processes.iter().map(|row| ((program(&row.name), None), row.start_ns))), roles(run, of_threads)]
}

/// If the runs' programs differ in one name, that is one program, and this is its name in each.
fn renamed_program(runs: [&Profile; 2]) -> [Option<&str>; 2] {
    let [a, b] = runs.map(|run| BTreeSet::from_iter(run.tasks.processes.iter().map(|row| row.name.as_str())));
    match (&Vec::from_iter(a.difference(&b))[..], &Vec::from_iter(b.difference(&a))[..]) {
        ([a], [b]) => [Some(**a), Some(**b)],
        _ => [None, None],
    }
}

/// The rows of `to`, in every iteration, that have the roles of those chosen in `from`. To choose all of a name in an
/// iteration is to choose the name, however many have it elsewhere.
fn alike(chosen: &[u32], from: &[Role], to: &[Role]) -> Vec<u32> {
    if chosen.is_empty() {
        return Vec::new();
    }
    let chosen: BTreeSet<usize> = chosen.iter().map(|&id| id as usize).collect();
    let passed_over = from.iter().enumerate().filter(|(id, _)| !chosen.contains(id));
    let partial: BTreeSet<_> = passed_over.map(|(_, role)| (role.names, role.iteration)).collect();
    let wanted: BTreeSet<(Names, Option<usize>)> = (chosen.iter().filter_map(|&id| from.get(id)))
        .map(|role| (role.names, partial.contains(&(role.names, role.iteration)).then_some(role.ordinal)))
        .collect();
    let is_wanted =
        |role: &Role| [None, Some(role.ordinal)].iter().any(|ordinal| wanted.contains(&(role.names, *ordinal)));
    let mut ids: Vec<u32> = (0..).zip(to).filter(|(_, role)| is_wanted(role)).map(|(id, _)| id).collect();
    // An empty list would keep everything.
    ids.extend(ids.is_empty().then_some(u32::MAX));
    ids
}

/// Puts the base's own names in place of those that only the new run has.
fn carry_shape(shape: &mut Shape, [base, new]: [&Profile; 2]) {
    if shape.modules.is_empty() && shape.transforms.is_empty() {
        return;
    }
    let (matcher, label) = (Matcher::new([base, new]), |function: u32| &base.functions.get(function).label);
    let carry_module = |module: &mut String| {
        if !base.functions.in_module(module).contains(&true) {
            let by_name =
                base.code.modules.iter().map(|row| &row.name).find(|name| plain_module(name) == plain_module(module));
            let by_code = || Some(&label(matcher.in_base(&new.functions.in_module(module)).next()?).module);
            *module = by_name.or_else(by_code).unwrap_or(module).clone();
        }
    };
    shape.modules.iter_mut().for_each(carry_module);
    for transform in &mut shape.transforms {
        let function = &mut transform.function;
        if transform.kind == TransformKind::CollapseLibrary {
            carry_module(&mut function.module);
            continue;
        }
        let in_new = new.functions.named(function);
        let is_one = in_new.iter().filter(|is_it| **is_it).count() == 1;
        match matcher.in_base(&in_new).map(label).collect::<Vec<_>>()[..] {
            [same] if is_one => *function = same.function().unwrap_or_default(),
            _ if !base.functions.in_module(&function.module).contains(&true) => function.module.clear(),
            _ => {}
        }
    }
}

/// The filters of the base and of the new run. A chosen process or thread stands for its like in every iteration of both.
pub fn carried_over(filter: &Filter, runs: [&Profile; 2]) -> [Filter; 2] {
    let renamed = renamed_program(runs);
    let roles = [0, 1].map(|side| all_roles(runs[side], renamed[side]));
    let mut filters = [0, 1].map(|side| {
        let mut own = filter.clone();
        own.samples.processes = alike(&filter.samples.processes, &roles[1][0], &roles[side][0]);
        own.samples.threads = alike(&filter.samples.threads, &roles[1][1], &roles[side][1]);
        own
    });
    carry_shape(&mut filters[0].shape, runs);
    filters
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workers(counts: &[usize]) -> Vec<Role<'static>> {
        let of_iteration =
            |(iteration, &count)| (0..count).map(move |ordinal| Role { names: ("app", None), iteration, ordinal });
        counts.iter().enumerate().flat_map(of_iteration).collect()
    }

    #[test]
    fn one_of_a_name_is_carried_by_its_place_and_all_of_it_by_the_name() {
        assert_eq!(alike(&[3], &workers(&[2, 2]), &workers(&[3, 3])), [1, 4]);
        assert_eq!(alike(&[0, 1], &workers(&[2, 2]), &workers(&[3, 3])), [0, 1, 2, 3, 4, 5]);
        assert_eq!(alike(&[1], &workers(&[2]), &workers(&[1])), [u32::MAX]);
    }
}
