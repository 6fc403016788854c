//! Chooses what a summary of hotspots leads with: the function or branch of the user's own code that has the most to
//! gain, or failing that, what else has the weight.

mod branch;
mod charges;
pub(super) mod finding;

use fathom_calls::{FunctionWeights, NodeId};
use fathom_schemas::api::CodeKind;
use fathom_schemas::own_code::Branch;
use fathom_schemas::units::share;
use rustc_hash::FxHashMap;

use crate::analyses::reporting::WeightByKey;
use crate::model::{FunctionId, Selection, StackId};
use branch::branch;
use charges::{Charge, Charges};

/// The share at which a function or a branch stands out.
const DOMINANT_SHARE: f64 = 0.2;
/// A function with this share is above nearly everything, and so is no branch.
const TRUNK_SHARE: f64 = 0.8;
/// A function that has this share of its weight in one callee only passes that on.
const PASSED_ON_SHARE: f64 = 0.9;
const OUTSIDE_SHARE: f64 = 0.5;

pub enum Lead {
    /// One of the user's functions, with the library code that it calls.
    Function {
        branch: Branch,
        weight: i64,
        /// In its own instructions, and in library code that is inlined there.
        itself: i64,
        inlined: i64,
        heaviest_call: Option<FunctionId>,
    },
    /// The weight is spread over the user's functions below this one. `fork` is where its branch leaves the trunk.
    Branch { branch: Branch, fork: FunctionId },
    /// A function that is not the user's, and that none of theirs has called. If it has no name, it stands for its module.
    OutsideFunction { function: FunctionId, is_named: bool, weight: i64 },
    /// Most of the weight is spread over such functions. These are their packages, the heaviest first.
    OutsidePackages { weight: i64, own_weight: i64, packages: Vec<(String, i64)> },
    /// Nothing stands out. `largest` is the most that one function has, and `trunk` ends where the weight divides.
    Flat { largest: i64, trunk: Option<Branch> },
}

impl Lead {
    pub fn branch(&self) -> Option<&Branch> {
        match self {
            Lead::Function { branch, .. } | Lead::Branch { branch, .. } => Some(branch),
            Lead::Flat { trunk, .. } => trunk.as_ref(),
            Lead::OutsideFunction { .. } | Lead::OutsidePackages { .. } => None,
        }
    }
}

struct Chooser<'a> {
    charges: Charges<'a>,
    total: i64,
}

impl Chooser<'_> {
    /// Each kept stack with its leaf and weight.
    fn stacks(&self) -> impl Iterator<Item = (StackId, NodeId, i64)> {
        let selection = self.charges.selection;
        let tree = selection.tree();
        selection.by_stack().iter().map(|&(stack, weight)| (stack, tree.of_stack[stack], weight))
    }

    fn stands_out(&self, weight: i64) -> bool {
        share(weight, self.total) >= DOMINANT_SHARE
    }

    fn function(&self, function: FunctionId, weight: i64) -> Lead {
        let profile = &self.charges.selection.profile;
        let (mut itself, mut inlined) = (0, 0);
        let mut calls = WeightByKey::default();
        let mut stacks = Vec::new();
        for (stack, leaf, weight) in self.stacks() {
            let Charge::Own { function: charged, call } = self.charges.of(leaf) else { continue };
            if charged != function {
                continue;
            }
            stacks.push((stack, weight));
            match call.map(|call| (call, profile.functions.get(call))) {
                None => itself += weight,
                Some(_) if profile.innermost_functions(stack).contains(&function) => inlined += weight,
                Some((call, called)) => calls.add(if called.is_named { call } else { called.library }, weight),
            }
        }
        let branch = branch(&self.charges, function, stacks);
        Lead::Function { branch, weight, itself, inlined, heaviest_call: calls.heaviest() }
    }

    /// The user's functions from the top down, each the heaviest that the one before leads to, while that stands out.
    fn descent(&self) -> Vec<FunctionId> {
        let charges = &self.charges;
        let nodes = &charges.selection.tree().nodes;
        let is_outermost = nodes.outermost(charges.is_own.len());
        let mut calls = WeightByKey::default();
        for node in nodes.below_root().filter(|&node| charges.totals[node] != 0 && is_outermost[node]) {
            if charges.is_own[nodes.functions[node]] {
                calls.add((charges.own_caller(node), nodes.functions[node]), charges.totals[node]);
            }
        }
        let mut calls = calls.into_ranked();
        calls.retain(|&(_, weight)| self.stands_out(weight));
        let mut path = Vec::new();
        while let Some(&((_, callee), _)) =
            calls.iter().find(|((caller, callee), _)| *caller == path.last().copied() && !path.contains(callee))
        {
            path.push(callee);
        }
        path
    }

    fn branch_through(&self, function: FunctionId) -> Branch {
        let nodes = &self.charges.selection.tree().nodes;
        let mut is_below = vec![false; nodes.count()];
        for node in nodes.below_root() {
            is_below[node] = is_below[nodes.parents[node]] || nodes.functions[node] == function;
        }
        let stacks = self.stacks().filter(|&(_, leaf, _)| is_below[leaf]).map(|(stack, _, weight)| (stack, weight));
        branch(&self.charges, function, stacks.collect())
    }

    /// The function that a stack outside the user's code is known by, and whether it has a name: the innermost one with
    /// a name in the leaf's module, or else that module. What is inlined counts for the function that it is in.
    fn outside_function(&self, stack: StackId, leaf: NodeId) -> (FunctionId, bool) {
        let profile = &self.charges.selection.profile;
        let nodes = &self.charges.selection.tree().nodes;
        let module = profile.functions.get(nodes.functions[leaf]).library;
        let at_location = profile.innermost_functions(stack);
        let is_inlined_library = |function: FunctionId| {
            profile.label(function).kind == Some(CodeKind::System)
                && at_location.split_last().is_some_and(|(_, inlined)| inlined.contains(&function))
        };
        let path = nodes.path(leaf).map(|node| nodes.functions[node]);
        let mut in_module = path.take_while(|&function| profile.functions.get(function).library == module);
        let named =
            in_module.find(|&function| profile.functions.get(function).is_named && !is_inlined_library(function));
        (named.unwrap_or(module), named.is_some())
    }

    /// The weight outside the user's code by the package of the innermost third party, or else of the leaf.
    fn outside_packages(&self) -> Vec<(String, i64)> {
        let selection = self.charges.selection;
        let nodes = &selection.tree().nodes;
        let mut packages = WeightByKey::default();
        for (_, leaf, weight) in self.stacks().filter(|&(_, leaf, _)| self.charges.of(leaf) == Charge::Outside) {
            let label = |node: NodeId| selection.profile.label(nodes.functions[node]);
            let third_party = nodes.path(leaf).map(label).find(|label| label.kind == Some(CodeKind::ThirdParty));
            packages.add(&third_party.unwrap_or(label(leaf)).package, weight);
        }
        packages.into_ranked().into_iter().map(|(package, weight)| (package.clone(), weight)).collect()
    }
}

/// `weights` are the selection's functions.
pub fn lead(selection: &Selection, weights: &[FunctionWeights]) -> Lead {
    let totals: FxHashMap<_, _> = weights.iter().map(|weights| (weights.function, weights.total)).collect();
    let chooser = Chooser { charges: Charges::new(selection), total: selection.total() };
    let mut own = WeightByKey::default();
    let mut outside = WeightByKey::default();
    let (mut own_weight, mut outside_weight) = (0, 0);
    for (stack, leaf, weight) in chooser.stacks() {
        match chooser.charges.of(leaf) {
            Charge::Own { function, .. } => {
                own.add(function, weight);
                own_weight += weight;
            }
            Charge::Outside => {
                outside.add(chooser.outside_function(stack, leaf), weight);
                outside_weight += weight;
            }
            Charge::RuntimeWork => {}
        }
    }
    let (own_function, most_own) = own.into_ranked().first().copied().unwrap_or_default();
    let ((function, is_named), most_outside) = outside.into_ranked().first().copied().unwrap_or_default();
    // The user can change only their own code, so that goes first unless it is far the lighter.
    if chooser.stands_out(most_own) && 2 * most_own >= most_outside {
        return chooser.function(own_function, most_own);
    }
    if chooser.stands_out(most_outside) {
        return Lead::OutsideFunction { function, is_named, weight: most_outside };
    }

    let descent = if chooser.stands_out(own_weight) { chooser.descent() } else { Vec::new() };
    let is_trunk = |function: &FunctionId| share(totals[function], own_weight + outside_weight) >= TRUNK_SHARE;
    match (descent.iter().find(|function| !is_trunk(function)), descent.last()) {
        (Some(&fork), Some(&last)) => {
            let mut branch = chooser.branch_through(last);
            // In a recursion the weight never divides, so the descent ends anywhere. Where it began says more.
            let total = branch.function.total;
            if branch.callees.first().is_some_and(|callee| share(callee.total, total) >= PASSED_ON_SHARE) {
                let is_as_heavy = |function: &&FunctionId| share(total, totals[*function]) >= PASSED_ON_SHARE;
                let mut below_trunk = descent.iter().skip_while(|function| is_trunk(function));
                branch = chooser.branch_through(*below_trunk.find(is_as_heavy).unwrap_or(&last));
            }
            Lead::Branch { branch, fork }
        }
        _ if share(outside_weight, chooser.total) >= OUTSIDE_SHARE => {
            Lead::OutsidePackages { weight: outside_weight, own_weight, packages: chooser.outside_packages() }
        }
        (_, last) => {
            Lead::Flat { largest: most_own.max(most_outside), trunk: last.map(|&last| chooser.branch_through(last)) }
        }
    }
}
