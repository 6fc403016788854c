//! One table of the functions of two runs, in which a function that both have appears once.

use std::collections::{BTreeMap, BTreeSet};

use fathom_calls::{Function, Functions};
use fathom_schemas::api::Label;
use fathom_schemas::stored::module_kind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::{FunctionKey, SortedKeys, same_functions};
use super::names::plain_module;
use super::per_side::{PerSide, Side};
use crate::model::identity::{Definition, add_variants};
use crate::model::{FunctionId, Profile};

/// The build ids of each binary that has code in the run, by its plain name.
pub fn builds(profile: &Profile) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut builds = BTreeMap::<_, BTreeSet<_>>::new();
    for module in &profile.code.modules {
        if [module_kind::FILE, module_kind::UNREADABLE].contains(&module.kind.as_str()) {
            let build_id = module.build_id.as_deref().or(module.stamp.as_deref());
            builds.entry(plain_module(&module.name)).or_default().extend(build_id);
        }
    }
    builds
}

fn function_keys(profiles: PerSide<&Profile>) -> PerSide<SortedKeys> {
    let builds = profiles.map(|profile| builds(profile));
    let key = |(function, definition): (&Function, &Definition)| {
        let module = plain_module(&function.label.module);
        if !function.is_named && builds.base.get(module) != builds.new.get(module) {
            // It is known only by its offset, which means nothing in another build.
            FunctionKey::new(&format!("{module}+?"), module, Definition::default())
        } else {
            FunctionKey::new(function.label.plain_name(), module, definition.clone())
        }
    };
    profiles.map(|profile| profile.functions.all.iter().zip(&profile.functions.definitions).map(key).collect())
}

/// Each function's id in the shared table, which has the new side's keys and then those that only the base has.
fn shared_ids(keys: &PerSide<SortedKeys>) -> PerSide<Vec<FunctionId>> {
    let mut id_of_base_key = Vec::new();
    let mut next_id = keys.new.keys.len();
    for partner in same_functions(keys.map(|keys| keys)) {
        id_of_base_key.push(partner.unwrap_or(next_id));
        if partner.is_none() {
            next_id += 1;
        }
    }
    PerSide {
        base: keys.base.index_of_function.iter().map(|&index| FunctionId::from_index(id_of_base_key[index])).collect(),
        new: keys.new.index_of_function.iter().map(|&index| FunctionId::from_index(index)).collect(),
    }
}

struct SharedFunction<'a> {
    label: Label,
    definition: &'a Definition,
    is_named: bool,
    /// Whether it has a variant in its own run.
    has_namesakes: bool,
}

pub struct Matcher {
    /// The functions of both runs, with the new side's labels where it has them.
    pub functions: Functions,
    /// For each function of each side, its id in `functions`.
    pub ids: PerSide<Vec<FunctionId>>,
}

impl Matcher {
    pub fn new(profiles: PerSide<&Profile>) -> Matcher {
        let keys = function_keys(profiles);
        let ids = shared_ids(&keys);
        let mut shared = BTreeMap::new();
        for side in [Side::New, Side::Base] {
            for (index, function) in profiles[side].functions.all.iter().enumerate() {
                let key = &keys[side].keys[keys[side].index_of_function[index]];
                shared.entry(ids[side][index]).or_insert_with(|| SharedFunction {
                    label: Label { name: key.name.clone(), variant: None, ..function.label.clone() },
                    definition: &key.definition,
                    is_named: function.is_named,
                    has_namesakes: function.label.variant.is_some(),
                });
            }
        }

        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        for SharedFunction { label, definition, has_namesakes, .. } in shared.values_mut() {
            // Functions without namesakes in their own runs are told apart by their modules.
            let module = if *has_namesakes { String::new() } else { label.module.clone() };
            by_name.entry((label.name.clone(), module)).or_default().push((label, *definition));
        }
        for namesakes in by_name.into_values() {
            add_variants(namesakes);
        }
        let mut functions = Functions::default();
        for function in shared.into_values() {
            functions.add(function.label, function.is_named, None);
        }
        Matcher { functions, ids }
    }

    /// The functions of the base that are the same as those of the new side in `mask`.
    pub fn in_base(&self, mask: &[bool]) -> impl Iterator<Item = FunctionId> {
        let wanted: FxHashSet<FunctionId> =
            self.ids.new.iter().zip(mask).filter(|(_, is_in)| **is_in).map(|(id, _)| *id).collect();
        (0..)
            .map(FunctionId)
            .zip(&self.ids.base)
            .filter(move |(_, id)| wanted.contains(id))
            .map(|(function, _)| function)
    }
}
