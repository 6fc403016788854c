//! Applies a filter's stack mode, search and transforms. Each step is one pass from the roots down.

use std::sync::Arc;

use fathom_schemas::api::CodeKind;
use fathom_schemas::filter::{Shape, StackMode, Transform, TransformKind};

use crate::{Builder, CallTree, DROPPED, Functions, NodeId, ROOT, Search};

/// Applies a shape to `plain`. `hides_inlined` is not applied here: `plain` has inlined frames or lacks them already.
pub fn shaped(plain: Arc<CallTree>, functions: &Functions, shape: &Shape) -> CallTree {
    let mut tree =
        if has_search_or_modules(shape) { Arc::new(matching_stacks(&plain, functions, shape)) } else { plain };
    if shape.stack_mode != StackMode::All {
        tree = Arc::new(without_others_code(&tree, functions, shape.stack_mode));
    }
    for transform in &shape.transforms {
        tree = Arc::new(transformed(&tree, functions, transform));
    }
    Arc::unwrap_or_clone(tree)
}

fn has_search_or_modules(shape: &Shape) -> bool {
    !shape.search.is_empty() || !shape.modules.is_empty()
}

/// Whether the filter may leave some stacks out.
pub fn can_drop(shape: &Shape) -> bool {
    has_search_or_modules(shape)
        || shape.transforms.iter().any(|transform| matches!(transform.kind, TransformKind::Focus | TransformKind::Drop))
}

/// For each node, whether it or a caller is one of the functions in `mask`.
fn is_at_or_below(tree: &CallTree, mask: &[bool]) -> Vec<bool> {
    let mut is_under = vec![false; tree.nodes.count()];
    for node in tree.nodes.below_root() {
        is_under[node] = is_under[tree.nodes.parents[node]] || mask[tree.nodes.functions[node]];
    }
    is_under
}

/// The same nodes, with only the stacks whose node passes.
fn with_stacks_kept(tree: &CallTree, is_kept: impl Fn(NodeId) -> bool) -> CallTree {
    let of_stack: Vec<NodeId> =
        tree.of_stack.iter().map(|&node| if node != DROPPED && is_kept(node) { node } else { DROPPED }).collect();
    CallTree { nodes: tree.nodes.clone(), drops_some: of_stack.contains(&DROPPED), of_stack }
}

fn matching_stacks(tree: &CallTree, functions: &Functions, shape: &Shape) -> CallTree {
    let matches_search = (!shape.search.is_empty()).then(|| {
        let search = Search::new(&shape.search, functions.all.iter().map(|function| &function.label));
        is_at_or_below(tree, &functions.mask(|label| search.matches(label)))
    });
    let mut in_modules = vec![shape.modules.is_empty(); functions.all.len()];
    for module in &shape.modules {
        for (is_kept, is_in_module) in in_modules.iter_mut().zip(functions.in_module(module)) {
            *is_kept |= is_in_module;
        }
    }
    with_stacks_kept(tree, |node| {
        in_modules[tree.nodes.functions[node]] && matches_search.as_ref().is_none_or(|matches| matches[node])
    })
}

/// Builds a new tree. `new_node_of` gets an old node and the new node of its parent, and returns its own new node.
/// A stack that ends up at the root has no frame left, and `on_empty_stack` returns a node for it, or `DROPPED`.
fn rebuild(
    tree: &CallTree,
    mut new_node_of: impl FnMut(&mut Builder, NodeId, NodeId) -> NodeId,
    on_empty_stack: impl Fn(&mut Builder, NodeId) -> NodeId,
) -> CallTree {
    let mut builder = Builder::with_capacity(tree.nodes.count());
    let mut new_nodes = vec![ROOT; tree.nodes.count()];
    for node in tree.nodes.below_root() {
        new_nodes[node] = new_node_of(&mut builder, node, new_nodes[tree.nodes.parents[node]]);
    }
    let of_stack = tree.of_stack.iter().map(|&node| match new_nodes.get(node.index()) {
        None => DROPPED,
        Some(&ROOT) => on_empty_stack(&mut builder, node),
        Some(&new_node) => new_node,
    });
    let of_stack = of_stack.collect();
    builder.finish(of_stack)
}

fn without_others_code(tree: &CallTree, functions: &Functions, mode: StackMode) -> CallTree {
    let is_user = functions.mask(|label| matches!(label.kind, Some(CodeKind::User | CodeKind::Unknown)));
    let nodes = &tree.nodes;
    let is_user_node = |node: NodeId| node != ROOT && is_user[nodes.functions[node]];
    let new_node_of = |builder: &mut Builder, node: NodeId, parent| {
        let is_shown = is_user_node(node) || (mode == StackMode::UserPlusOne && is_user_node(nodes.parents[node]));
        if is_shown { builder.child(parent, nodes.functions[node]) } else { parent }
    };
    // Time with no user code above it is shown under its module's name.
    rebuild(tree, new_node_of, |builder, node| builder.child(ROOT, functions.get(nodes.functions[node]).library))
}

pub fn transformed(tree: &CallTree, functions: &Functions, transform: &Transform) -> CallTree {
    let mask = match transform.kind {
        TransformKind::CollapseLibrary => functions.in_module(&transform.function.module),
        _ => functions.named(&transform.function),
    };
    let function = |node: NodeId| tree.nodes.functions[node];
    let is_target = |node: NodeId| mask[function(node)];
    let drop_stack = |_: &mut Builder, _| DROPPED;
    match transform.kind {
        TransformKind::Drop => {
            let is_under = is_at_or_below(tree, &mask);
            with_stacks_kept(tree, |node| !is_under[node])
        }
        TransformKind::Focus => rebuild(
            tree,
            |builder, node, parent| {
                if parent != ROOT || is_target(node) { builder.child(parent, function(node)) } else { ROOT }
            },
            drop_stack,
        ),
        TransformKind::Merge => rebuild(
            tree,
            |builder, node, parent| if is_target(node) { parent } else { builder.child(parent, function(node)) },
            // With no caller to take its time, it stays.
            |builder, node| builder.child(ROOT, function(node)),
        ),
        TransformKind::CollapseRecursion => {
            // For each old node, the new node of the outermost call of the function above it.
            let mut outermost = vec![ROOT; tree.nodes.count()];
            let new_node_of = |builder: &mut Builder, node: NodeId, parent| {
                let above = outermost[tree.nodes.parents[node]];
                let new_node =
                    if is_target(node) && above != ROOT { above } else { builder.child(parent, function(node)) };
                outermost[node] = if is_target(node) { new_node } else { above };
                new_node
            };
            rebuild(tree, new_node_of, drop_stack)
        }
        TransformKind::CollapseLibrary => {
            let new_node_of = |builder: &mut Builder, node: NodeId, parent: NodeId| {
                let shown = if is_target(node) { functions.get(function(node)).library } else { function(node) };
                let continues = is_target(node) && parent != ROOT && builder.nodes().functions[parent] == shown;
                if continues { parent } else { builder.child(parent, shown) }
            };
            rebuild(tree, new_node_of, drop_stack)
        }
    }
}
