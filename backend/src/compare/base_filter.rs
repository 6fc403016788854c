//! Translates the new run's filter for the base, whose processes, threads and functions have other ids and names.

use std::collections::BTreeSet;

use fathom_schemas::filter::{Filter, FunctionName, Shape, TransformKind};
use rustc_hash::FxHashMap;

use super::matcher::Matcher;
use super::names::plain_module;
use super::per_side::{PerSide, Side};
use crate::model::Profile;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Names<'a> {
    process: &'a str,
    /// None for a process, and for a thread that has its process's name.
    thread: Option<&'a str>,
}

/// What identifies a process or thread across runs and iterations.
struct Role<'a> {
    names: Names<'a>,
    iteration: usize,
    /// How many with these names began before it in that iteration.
    ordinal: usize,
}

fn roles<'a>(profile: &Profile, names_and_starts: impl Iterator<Item = (Names<'a>, i64)>) -> Vec<Role<'a>> {
    let mut counts = FxHashMap::<_, usize>::default();
    let mut roles = Vec::new();
    for (names, start_ns) in names_and_starts {
        let iteration = profile.manifest().tally.repeated_ns.partition_point(|&began_ns| began_ns <= start_ns);
        let count = counts.entry((names, iteration)).or_default();
        roles.push(Role { names, iteration, ordinal: *count });
        *count += 1;
    }
    roles
}

/// The role of each of a run's processes and threads, by id.
struct Roles<'a> {
    processes: Vec<Role<'a>>,
    threads: Vec<Role<'a>>,
}

impl<'a> Roles<'a> {
    /// Finds a run's roles. `renamed_program` gets an empty name, so that it is alike in both runs.
    fn of(profile: &'a Profile, renamed_program: Option<&str>) -> Roles<'a> {
        let tasks = &profile.tasks;
        let program = |name: &'a str| if Some(name) == renamed_program { "" } else { name };
        let processes = tasks
            .processes
            .iter()
            .map(|process| (Names { process: program(&process.name), thread: None }, process.start_ns));
        let threads = tasks.threads.iter().map(|thread| {
            let process = &tasks.processes[thread.process as usize].name;
            let own_name = Some(thread.name.as_str()).filter(|name| !process.starts_with(name));
            (Names { process: program(process), thread: own_name }, thread.start_ns)
        });
        Roles { processes: roles(profile, processes), threads: roles(profile, threads) }
    }
}

/// If the runs' programs differ in one name, that is one program, and this is its name in each.
fn renamed_program(profiles: PerSide<&Profile>) -> Option<PerSide<&str>> {
    let names = profiles
        .map(|profile| BTreeSet::from_iter(profile.tasks.processes.iter().map(|process| process.name.as_str())));
    let only_in = PerSide::from_fn(|side| Vec::from_iter(names[side].difference(&names[side.other()]).copied()));
    match (&only_in.base[..], &only_in.new[..]) {
        (&[base], &[new]) => Some(PerSide { base, new }),
        _ => None,
    }
}

/// The ids in `to`, in every iteration, that have the roles of those chosen in `from`. To choose all of a name in an
/// iteration is to choose the name, however many have it elsewhere.
fn same_roles(chosen: &[u32], from: &[Role], to: &[Role]) -> Vec<u32> {
    if chosen.is_empty() {
        return Vec::new();
    }
    let chosen: BTreeSet<usize> = chosen.iter().map(|&id| id as usize).collect();
    let not_chosen = from.iter().enumerate().filter(|(id, _)| !chosen.contains(id));
    let partly_chosen: BTreeSet<_> = not_chosen.map(|(_, role)| (role.names, role.iteration)).collect();
    let mut wanted_names = BTreeSet::new();
    let mut wanted_ordinals = BTreeSet::new();
    for role in chosen.iter().filter_map(|&id| from.get(id)) {
        if partly_chosen.contains(&(role.names, role.iteration)) {
            wanted_ordinals.insert((role.names, role.ordinal));
        } else {
            wanted_names.insert(role.names);
        }
    }
    let is_wanted =
        |role: &Role| wanted_names.contains(&role.names) || wanted_ordinals.contains(&(role.names, role.ordinal));
    let ids: Vec<u32> = (0..).zip(to).filter(|(_, role)| is_wanted(role)).map(|(id, _)| id).collect();
    // An empty list would keep everything.
    if ids.is_empty() { vec![u32::MAX] } else { ids }
}

/// Puts the base's own names in place of those that only the new run has.
struct NameTranslator<'a> {
    profiles: PerSide<&'a Profile>,
    matcher: Matcher,
}

impl NameTranslator<'_> {
    fn base_has_module(&self, module: &str) -> bool {
        self.profiles.base.functions.in_module(module).contains(&true)
    }

    fn translate_module(&self, module: &mut String) {
        let PerSide { base, new } = self.profiles;
        if self.base_has_module(module) {
            return;
        }
        if let Some(namesake) = base.code.modules.iter().find(|other| plain_module(&other.name) == plain_module(module))
        {
            module.clone_from(&namesake.name);
        } else if let Some(function) = self.matcher.in_base(&new.functions.in_module(module)).next() {
            module.clone_from(&base.label(function).module);
        }
    }

    fn translate_function(&self, name: &mut FunctionName) {
        let PerSide { base, new } = self.profiles;
        let in_new = new.functions.named(name);
        let is_unique = in_new.iter().filter(|has_name| **has_name).count() == 1;
        match Vec::from_iter(self.matcher.in_base(&in_new))[..] {
            [function] if is_unique => *name = base.label(function).function().unwrap_or_default(),
            _ if !self.base_has_module(&name.module) => name.module.clear(),
            _ => {}
        }
    }
}

fn translate_shape(shape: &mut Shape, profiles: PerSide<&Profile>) {
    if shape.modules.is_empty() && shape.transforms.is_empty() {
        return;
    }
    let translator = NameTranslator { profiles, matcher: Matcher::new(profiles) };
    for module in &mut shape.modules {
        translator.translate_module(module);
    }
    for transform in &mut shape.transforms {
        if transform.kind == TransformKind::CollapseLibrary {
            translator.translate_module(&mut transform.function.module);
        } else {
            translator.translate_function(&mut transform.function);
        }
    }
}

/// The filter for each side. The new run's filter changes too: a chosen process or thread stands for its like in every
/// iteration of both runs.
pub fn translate_filter(filter: &Filter, profiles: PerSide<&Profile>) -> PerSide<Filter> {
    let renamed = renamed_program(profiles);
    let roles = PerSide::from_fn(|side| Roles::of(profiles[side], renamed.map(|names| names[side])));
    PerSide::from_fn(|side| {
        let mut translated = filter.clone();
        translated.samples.processes =
            same_roles(&filter.samples.processes, &roles.new.processes, &roles[side].processes);
        translated.samples.threads = same_roles(&filter.samples.threads, &roles.new.threads, &roles[side].threads);
        if side == Side::Base {
            translate_shape(&mut translated.shape, profiles);
        }
        translated
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workers(counts: &[usize]) -> Vec<Role<'static>> {
        let of_iteration =
            |(iteration, &count)| (0..count).map(move |ordinal| Role { names: Names::default(), iteration, ordinal });
        counts.iter().enumerate().flat_map(of_iteration).collect()
    }

    #[test]
    fn one_of_a_name_is_translated_by_its_place_and_all_of_it_by_the_name() {
        assert_eq!(same_roles(&[3], &workers(&[2, 2]), &workers(&[3, 3])), [1, 4]);
        assert_eq!(same_roles(&[0, 1], &workers(&[2, 2]), &workers(&[3, 3])), [0, 1, 2, 3, 4, 5]);
        assert_eq!(same_roles(&[1], &workers(&[2]), &workers(&[1])), [u32::MAX]);
    }
}
