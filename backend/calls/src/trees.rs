//! Call trees from the roots down, or inverted from the innermost frames up: flame graphs and tree tables.

use fathom_schemas::api::{Bulk, Node};
use fathom_schemas::view::{PathKey, ViewState};
use rustc_hash::FxHashMap;

use crate::{Calls, CompactSort, FunctionId, Labels, NodeId, Nodes, ROOT, extend};

/// The most boxes in a flame graph. It is more than the frames of the deepest stack that is recorded.
const MAX_ROWS: usize = 100_000;

/// A flame graph leaves out boxes narrower than this share of its width, which are under a pixel on any screen.
const FLAME_SHARE: f64 = 1.0 / 2000.0;
/// A tree table opens with the branches of at least this share unfolded, down to this depth.
const OPEN_SHARE: f64 = 0.2;
const OPEN_DEPTH: u32 = 60;

/// How far below the asked-for path a tree goes. Shares are of that path's weight.
#[derive(Clone, Copy, Debug)]
pub enum Unfolding {
    /// Every node of at least this share, siblings by name, so that flame graphs compare by eye.
    Wide(f64),
    /// All children of the path and of nodes of at least this share, down to this depth, heaviest first.
    Heavy(f64, u32),
}

#[derive(Clone, Copy, Debug)]
pub struct TreeRequest {
    pub is_inverted: bool,
    /// The call path to zoom into. None, or a path that the filter has left nothing of, gives the whole tree.
    pub path: Option<PathKey>,
    pub unfolding: Unfolding,
}

impl TreeRequest {
    pub fn flame(view: &ViewState) -> TreeRequest {
        TreeRequest { is_inverted: view.is_inverted, path: view.zoom, unfolding: Unfolding::Wide(FLAME_SHARE) }
    }

    /// The top of a tree table, or with a zoom the children of one row.
    pub fn table(view: &ViewState) -> TreeRequest {
        let depth = if view.zoom.is_some() { 1 } else { OPEN_DEPTH };
        TreeRequest { unfolding: Unfolding::Heavy(OPEN_SHARE, depth), ..Self::flame(view) }
    }
}

/// A child of a node, with what is needed to find its own children.
struct Branch<T> {
    function: FunctionId,
    own: i64,
    total: i64,
    has_children: bool,
    subtree: T,
}

/// Top-down or bottom-up. In either direction, only the nodes that a request reaches are worked out.
trait Direction {
    type Subtree;
    fn root(&self) -> Self::Subtree;
    fn branches(&self, subtree: &Self::Subtree) -> Vec<Branch<Self::Subtree>>;
    /// The functions along a path, from its start.
    fn functions_of(&self, key: PathKey) -> Option<Vec<FunctionId>>;
}

struct TopDown<'a> {
    calls: Calls<'a>,
    nodes: &'a Nodes,
    totals: Vec<i64>,
}

impl Direction for TopDown<'_> {
    type Subtree = NodeId;

    fn root(&self) -> NodeId {
        ROOT
    }

    fn branches(&self, &node: &NodeId) -> Vec<Branch<NodeId>> {
        let total = |node: NodeId| self.totals[node];
        let branch = |node| {
            let below: i64 = self.nodes.children(node).map(total).sum();
            Branch {
                function: self.nodes.functions[node],
                own: total(node) - below,
                total: total(node),
                has_children: below != 0,
                subtree: node,
            }
        };
        self.nodes.children(node).filter(|&child| total(child) != 0).map(branch).collect()
    }

    fn functions_of(&self, key: PathKey) -> Option<Vec<FunctionId>> {
        let node = self.nodes.find(key, self.calls.functions).filter(|&node| self.totals[node] > 0)?;
        let mut functions: Vec<FunctionId> = self.nodes.path(node).map(|node| self.nodes.functions[node]).collect();
        functions.reverse();
        Some(functions)
    }
}

struct BottomUp<'a> {
    calls: Calls<'a>,
    nodes: &'a Nodes,
}

impl Direction for BottomUp<'_> {
    /// The stacks that have come this far, each at its next frame.
    type Subtree = Vec<(NodeId, i64)>;

    fn root(&self) -> Self::Subtree {
        self.calls.leaves().collect()
    }

    fn branches(&self, stacks: &Self::Subtree) -> Vec<Branch<Self::Subtree>> {
        let mut branches: FxHashMap<FunctionId, Branch<Self::Subtree>> = FxHashMap::default();
        for &(node, weight) in stacks {
            let function = self.nodes.functions[node];
            let caller = self.nodes.parents[node];
            let branch = branches.entry(function).or_insert_with(|| Branch {
                function,
                own: 0,
                total: 0,
                has_children: false,
                subtree: Vec::new(),
            });
            branch.total += weight;
            if caller != ROOT {
                branch.has_children = true;
                branch.subtree.push((caller, weight));
            }
        }
        branches.into_values().collect()
    }

    fn functions_of(&self, key: PathKey) -> Option<Vec<FunctionId>> {
        let functions = |leaf| self.nodes.path(leaf).take(key.depth as usize).map(|node| self.nodes.functions[node]);
        let hash =
            |leaf| functions(leaf).fold(0, |hash, function| extend(hash, self.calls.functions.get(function).hash));
        self.calls.leaves().find(|&(leaf, _)| hash(leaf) == key.hash).map(|(leaf, _)| functions(leaf).collect())
    }
}

/// The rows of a flame graph or a tree table. In an inverted tree, `total` is the time of the innermost function along
/// that chain of callers, and `own` is 0.
pub fn tree<'a>(calls: impl Into<Calls<'a>>, request: TreeRequest) -> Bulk<Node> {
    let mut calls = calls.into();
    // A box has no negative width, so what an imported difference takes away is left out.
    let gains: Vec<_>;
    if matches!(request.unfolding, Unfolding::Wide(_)) && calls.by_stack.iter().any(|(_, weight)| *weight < 0) {
        gains = calls.by_stack.iter().copied().filter(|(_, weight)| *weight > 0).collect();
        calls.by_stack = &gains;
    }
    let nodes = &calls.tree.nodes;
    if request.is_inverted {
        expand(calls, &BottomUp { calls, nodes }, request)
    } else {
        expand(calls, &TopDown { calls, nodes, totals: calls.node_totals() }, request)
    }
}

/// The rows of the requested path, then those below it in pre-order.
fn expand<D: Direction>(calls: Calls, direction: &D, request: TreeRequest) -> Bulk<Node> {
    let functions = calls.functions;
    let mut labels = Labels::new(calls);
    let mut rows = Vec::new();
    let mut push_row = |branch: &Branch<D::Subtree>, parent: PathKey, rows: &mut Vec<Node>| {
        let key = PathKey { depth: parent.depth + 1, hash: extend(parent.hash, functions.get(branch.function).hash) };
        let Branch { own, total, has_children, .. } = *branch;
        rows.push(Node {
            depth: key.depth,
            key: key.hash,
            label: labels.function(branch.function),
            own,
            total,
            has_children,
        });
        key
    };

    // First the rows of the path that was asked for.
    let mut subtree = direction.root();
    let mut zoom = PathKey::default();
    let mut zoom_total = calls.total();
    for function in request.path.and_then(|key| direction.functions_of(key)).unwrap_or_default() {
        let Some(branch) = direction.branches(&subtree).into_iter().find(|branch| branch.function == function) else {
            break;
        };
        zoom = push_row(&branch, zoom, &mut rows);
        zoom_total = branch.total;
        subtree = branch.subtree;
    }
    let path_rows = rows.len() as u32;

    let is_large = |total: i64, share: f64| total as f64 >= share * zoom_total as f64;
    let name = |branch: &Branch<D::Subtree>| {
        let label = &functions.get(branch.function).label;
        (&label.name, &label.module)
    };
    // In reverse order, because the walk below takes from the end.
    let ordered = |subtree: &D::Subtree, parent: PathKey| {
        let mut branches = direction.branches(subtree);
        match request.unfolding {
            Unfolding::Wide(share) => {
                branches.retain(|branch| is_large(branch.total, share));
                branches.compact_sort_by(|a, b| name(b).cmp(&name(a)));
            }
            Unfolding::Heavy(..) => {
                branches.compact_sort_by(|a, b| a.total.cmp(&b.total).then_with(|| name(b).cmp(&name(a))))
            }
        }
        branches.into_iter().map(move |branch| (branch, parent))
    };
    let mut pending: Vec<_> = ordered(&subtree, zoom).collect();
    while let Some((branch, parent)) = pending.pop() {
        let key = push_row(&branch, parent, &mut rows);
        let is_expanded = match request.unfolding {
            // At the limit, the pending siblings are still sent, so that the widths stay right.
            Unfolding::Wide(_) => rows.len() + pending.len() < MAX_ROWS,
            Unfolding::Heavy(share, depth) => is_large(branch.total, share) && key.depth - zoom.depth < depth,
        };
        if is_expanded {
            pending.extend(ordered(&branch.subtree, key));
        }
    }
    let mut bulk = labels.bulk(calls.total(), rows);
    bulk.header.path_rows = path_rows;
    bulk
}
