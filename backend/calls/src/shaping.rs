//! Applies a filter's stack mode, search and transforms. Each step is one pass from the roots down.

use std::sync::Arc;

use crate::Search;
use fathom_schemas::api::CodeKind;
use fathom_schemas::filter::{Shape, StackMode, Transform, TransformKind};

use crate::{Builder, CallTree, DROPPED, Functions, ROOT};

/// Whether inlined frames show is settled by `plain`.
pub fn shaped(plain: Arc<CallTree>, functions: &Functions, shape: &Shape) -> CallTree {
    let mut tree = if chooses(shape) { Arc::new(chosen(&plain, functions, shape)) } else { plain };
    if shape.stack_mode != StackMode::All {
        tree = Arc::new(without_system(&tree, functions, shape.stack_mode));
    }
    let tree = shape.transforms.iter().fold(tree, |tree, transform| Arc::new(transformed(&tree, functions, transform)));
    Arc::unwrap_or_clone(tree)
}

fn chooses(shape: &Shape) -> bool {
    !shape.search.is_empty() || !shape.modules.is_empty()
}

pub fn can_drop(shape: &Shape) -> bool {
    chooses(shape)
        || shape.transforms.iter().any(|found| matches!(found.kind, TransformKind::Focus | TransformKind::Drop))
}

/// For each node, whether it or a caller is one of the functions in `mask`.
fn under(tree: &CallTree, mask: &[bool]) -> Vec<bool> {
    let mut is_under = vec![false; tree.nodes.count()];
    for node in 1..is_under.len() {
        is_under[node] = is_under[tree.nodes.parents[node] as usize] || mask[tree.nodes.functions[node] as usize];
    }
    is_under
}

/// The same nodes, with only the stacks whose node passes.
fn keeping(tree: &CallTree, is_kept: impl Fn(usize) -> bool) -> CallTree {
    let of_stack: Vec<u32> = tree
        .of_stack
        .iter()
        .map(|&node| if node != DROPPED && is_kept(node as usize) { node } else { DROPPED })
        .collect();
    CallTree { nodes: tree.nodes.clone(), drops_some: of_stack.contains(&DROPPED), of_stack }
}

fn chosen(tree: &CallTree, functions: &Functions, shape: &Shape) -> CallTree {
    let found = (!shape.search.is_empty()).then(|| {
        let search = Search::new(&shape.search, functions.all.iter().map(|function| &function.label));
        under(tree, &functions.mask(|label| search.finds(label)))
    });
    let mut in_modules = vec![shape.modules.is_empty(); functions.all.len()];
    for module in &shape.modules {
        in_modules.iter_mut().zip(functions.in_module(module)).for_each(|(is_kept, is_in)| *is_kept |= is_in);
    }
    keeping(tree, |node| {
        in_modules[tree.nodes.functions[node] as usize] && found.as_ref().is_none_or(|found| found[node])
    })
}

/// Builds a new tree. `place` gets an old node and the new place of its parent, and returns the node's new place.
/// A stack that ends up at the root has no frame left; `rootless` says where that goes.
fn rebuilt(
    tree: &CallTree,
    mut place: impl FnMut(&mut Builder, usize, u32) -> u32,
    rootless: impl Fn(&mut Builder, usize) -> u32,
) -> CallTree {
    let mut builder = Builder::with_capacity(tree.nodes.count());
    let mut places = vec![ROOT; tree.nodes.count()];
    for node in 1..places.len() {
        places[node] = place(&mut builder, node, places[tree.nodes.parents[node] as usize]);
    }
    let of_stack = tree.of_stack.iter().map(|&node| match places.get(node as usize) {
        None => DROPPED,
        Some(&ROOT) => rootless(&mut builder, node as usize),
        Some(&place) => place,
    });
    let of_stack = of_stack.collect();
    builder.finish(of_stack)
}

fn without_system(tree: &CallTree, functions: &Functions, mode: StackMode) -> CallTree {
    let is_user = functions.mask(|label| label.kind.is_some_and(|kind| kind.is_own() || kind == CodeKind::Unknown));
    let nodes = &tree.nodes;
    let is_user_node = |node: usize| node != ROOT as usize && is_user[nodes.functions[node] as usize];
    let place = |builder: &mut Builder, node: usize, parent| {
        let is_shown =
            is_user_node(node) || (mode == StackMode::UserPlusOne && is_user_node(nodes.parents[node] as usize));
        if is_shown { builder.child(parent, nodes.functions[node]) } else { parent }
    };
    // Time with no user code above it is shown under its module's name.
    rebuilt(tree, place, |builder, node| builder.child(ROOT, functions.get(nodes.functions[node]).library))
}

pub fn transformed(tree: &CallTree, functions: &Functions, transform: &Transform) -> CallTree {
    let mask = match transform.kind {
        TransformKind::CollapseLibrary => functions.in_module(&transform.function.module),
        _ => functions.named(&transform.function),
    };
    let function = |node: usize| tree.nodes.functions[node];
    let is_target = |node: usize| mask[function(node) as usize];
    let drop_it = |_: &mut Builder, _| DROPPED;
    match transform.kind {
        TransformKind::Drop => {
            let is_under = under(tree, &mask);
            keeping(tree, |node| !is_under[node])
        }
        TransformKind::Focus => rebuilt(
            tree,
            |builder, node, parent| {
                if parent != ROOT || is_target(node) { builder.child(parent, function(node)) } else { ROOT }
            },
            drop_it,
        ),
        TransformKind::Merge => rebuilt(
            tree,
            |builder, node, parent| if is_target(node) { parent } else { builder.child(parent, function(node)) },
            // With no caller to take its time, it stays.
            |builder, node| builder.child(ROOT, function(node)),
        ),
        TransformKind::CollapseRecursion => {
            // For each old node, the new place of the outermost call of the function above it.
            let mut outermost = vec![ROOT; tree.nodes.count()];
            let place = |builder: &mut Builder, node: usize, parent| {
                let above = outermost[tree.nodes.parents[node] as usize];
                let place =
                    if is_target(node) && above != ROOT { above } else { builder.child(parent, function(node)) };
                outermost[node] = if is_target(node) { place } else { above };
                place
            };
            rebuilt(tree, place, drop_it)
        }
        TransformKind::CollapseLibrary => {
            let place = |builder: &mut Builder, node: usize, parent: u32| {
                let shown = if is_target(node) { functions.get(function(node)).library } else { function(node) };
                let continues =
                    is_target(node) && parent != ROOT && builder.nodes().functions[parent as usize] == shown;
                if continues { parent } else { builder.child(parent, shown) }
            };
            rebuilt(tree, place, drop_it)
        }
    }
}
