//! The branch around one function: its heaviest line, the user's functions that lead to it, and what it calls.

use fathom_schemas::own_code::{Branch, BranchStep};
use fathom_schemas::units::share;

use super::charges::Charges;
use crate::analyses::reporting::WeightByKey;
use crate::model::{FunctionId, StackId};

const MAX_CALLERS: usize = 3;
const MAX_CALLEES: usize = 3;
/// Of the function's total.
const LEAST_CALLEE_SHARE: f64 = 0.05;
/// The lines and callers are chosen by this many of the heaviest stacks. No figure is taken from those.
const MAX_VOTING_STACKS: usize = 20_000;

#[derive(Clone, Copy)]
struct Call {
    function: FunctionId,
    line: Option<u32>,
}

/// `function` with its innermost line, and then the nearest of the user's functions that lead into it.
fn own_path(charges: &Charges, stack: StackId, function: FunctionId) -> Vec<Call> {
    let profile = &charges.selection.profile;
    let mut path: Vec<Call> = Vec::new();
    let frames = charges.selection.frames(stack).skip_while(|frame| frame.function != function);
    for frame in frames.filter(|frame| charges.is_own[frame.function]) {
        // What lies between two calls of a recursion does not lead into it.
        if let Some(earlier) = path.iter().position(|call| call.function == frame.function) {
            path.truncate(earlier + 1);
        } else if path.len() <= MAX_CALLERS {
            let stored = frame.stored.map(|stored| &profile.code.frames[stored.row]);
            let in_own_file = stored.filter(|stored| stored.file == profile.label(frame.function).file);
            path.push(Call { function: frame.function, line: in_own_file.and_then(|stored| stored.line) });
        }
    }
    path
}

/// The path that most of the weight takes, from the function upwards.
fn heaviest_path(mut paths: Vec<(Vec<Call>, i64)>) -> Vec<Call> {
    let mut chosen = Vec::new();
    loop {
        let depth = chosen.len();
        let mut functions = WeightByKey::default();
        for (path, weight) in &paths {
            functions.add(path.get(depth).map(|call| call.function), *weight);
        }
        let Some(function) = functions.heaviest().flatten() else { return chosen };
        paths.retain(|(path, _)| path.get(depth).is_some_and(|call| call.function == function));
        let mut lines = WeightByKey::default();
        for (path, weight) in paths.iter().filter(|(path, _)| path[depth].line.is_some()) {
            lines.add(path[depth].line, *weight);
        }
        chosen.push(Call { function, line: lines.heaviest().flatten() });
    }
}

/// The functions that `function` calls directly. Those without a name are one for each module.
fn callees(charges: &Charges, function: FunctionId) -> Vec<(FunctionId, i64)> {
    let functions = &charges.selection.profile.functions;
    let nodes = &charges.selection.tree().nodes;
    let mut weights = WeightByKey::default();
    // By node: the callees that its path has counted already.
    let mut counted: Vec<Vec<FunctionId>> = vec![Vec::new()];
    let mut counted_index = vec![0u32; nodes.count()];
    for node in nodes.below_root().filter(|&node| charges.totals[node] != 0) {
        let parent = nodes.parents[node];
        counted_index[node] = counted_index[parent];
        if parent == fathom_calls::ROOT || nodes.functions[parent] != function {
            continue;
        }
        let called = functions.get(nodes.functions[node]);
        let callee = if called.is_named { nodes.functions[node] } else { called.library };
        let earlier = &counted[counted_index[parent] as usize];
        if callee != function && !earlier.contains(&callee) {
            weights.add(callee, charges.totals[node]);
            counted_index[node] = counted.len() as u32;
            counted.push([earlier, &[callee][..]].concat());
        }
    }
    weights.into_ranked()
}

/// The total weight of each function of `path`, in its calls that lead to the one before it.
fn path_totals(charges: &Charges, path: &[Call]) -> Vec<i64> {
    let nodes = &charges.selection.tree().nodes;
    // By node: whether it leads to a call of the function before. For the first, whether it has any weight.
    let mut leads_on = Vec::from_iter(charges.totals.iter().map(|&total| total != 0));
    let mut totals = Vec::new();
    for call in path {
        let mut is_on_path = vec![false; nodes.count()];
        for node in nodes.below_root().rev() {
            is_on_path[node] = leads_on[node] && nodes.functions[node] == call.function;
            leads_on[nodes.parents[node]] |= leads_on[node] && !is_on_path[node];
        }
        let mut total = 0;
        let mut is_counted = vec![false; nodes.count()];
        leads_on.fill(false);
        for node in nodes.below_root() {
            let parent = nodes.parents[node];
            is_counted[node] = is_counted[parent] || is_on_path[node];
            if is_on_path[node] && !is_counted[parent] {
                total += charges.totals[node];
                leads_on[parent] = true;
            }
        }
        totals.push(total);
    }
    totals
}

/// `stacks` are those that make the function stand out.
pub fn branch(charges: &Charges, function: FunctionId, mut stacks: Vec<(StackId, i64)>) -> Branch {
    if stacks.len() > MAX_VOTING_STACKS {
        stacks.select_nth_unstable_by_key(MAX_VOTING_STACKS, |&(_, weight)| -weight);
        stacks.truncate(MAX_VOTING_STACKS);
    }
    let step =
        |function, line, total| BranchStep { label: charges.selection.profile.label(function).clone(), line, total };
    let paths = stacks.into_iter().map(|(stack, weight)| (own_path(charges, stack, function), weight));
    let path = heaviest_path(paths.collect());
    let totals = path_totals(charges, &path);
    let mut steps = path.iter().zip(totals).map(|(call, total)| step(call.function, call.line, total));
    let own_step = steps.next().unwrap_or_else(|| step(function, None, 0));
    let callees = callees(charges, function).into_iter().take(MAX_CALLEES);
    let callees = callees.filter(|&(_, weight)| share(weight, own_step.total) >= LEAST_CALLEE_SHARE);
    Branch {
        callers: steps.rev().collect(),
        callees: callees.map(|(callee, total)| step(callee, None, total)).collect(),
        function: own_step,
    }
}
