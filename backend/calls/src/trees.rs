//! Call trees from the roots down, or inverted from the innermost frames up: flame graphs and tree tables.

use crate::CompactSort;
use fathom_schemas::api::{Bulk, Node};
use fathom_schemas::view::{PathKey, ViewState};
use rustc_hash::FxHashMap;

use crate::{Calls, Labels, Nodes, ROOT, extend};

/// A flame graph has no more boxes. It is above the deepest stack that is recorded.
const MAX_ROWS: usize = 100_000;

/// A box narrower than this share of the graph is under a pixel on any screen.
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
    /// None, or a path that the filter has left nothing of, is the whole tree.
    pub path: Option<PathKey>,
    pub unfolding: Unfolding,
}

impl TreeRequest {
    pub fn flame(view: &ViewState) -> TreeRequest {
        TreeRequest { is_inverted: view.is_inverted, path: view.zoom, unfolding: Unfolding::Wide(FLAME_SHARE) }
    }

    /// The top of a tree table, or with a zoom the children of one row.
    pub fn table(view: &ViewState) -> TreeRequest {
        TreeRequest {
            unfolding: Unfolding::Heavy(OPEN_SHARE, if view.zoom.is_some() { 1 } else { OPEN_DEPTH }),
            ..Self::flame(view)
        }
    }
}

struct Branch<T> {
    function: u32,
    own: i64,
    total: i64,
    has_children: bool,
    inner: T,
}

/// A tree that is worked out only as far as it is asked for.
trait Direction {
    type Inner;
    fn root(&self) -> Self::Inner;
    fn branches(&self, inner: &Self::Inner) -> Vec<Branch<Self::Inner>>;
    /// The functions along a path, from its start.
    fn functions_of(&self, key: PathKey) -> Option<Vec<u32>>;
}

struct TopDown<'a> {
    calls: Calls<'a>,
    nodes: &'a Nodes,
    totals: Vec<i64>,
}

impl Direction for TopDown<'_> {
    type Inner = u32;

    fn root(&self) -> u32 {
        ROOT
    }

    fn branches(&self, &node: &u32) -> Vec<Branch<u32>> {
        let total = |node: u32| self.totals[node as usize];
        let branch = |node| {
            let below: i64 = self.nodes.children(node).map(total).sum();
            Branch {
                function: self.nodes.functions[node as usize],
                own: total(node) - below,
                total: total(node),
                has_children: below != 0,
                inner: node,
            }
        };
        self.nodes.children(node).filter(|&child| total(child) != 0).map(branch).collect()
    }

    fn functions_of(&self, key: PathKey) -> Option<Vec<u32>> {
        let node = self.nodes.find(key, self.calls.functions).filter(|&node| self.totals[node as usize] > 0)?;
        let mut functions: Vec<u32> = self.nodes.path(node).map(|node| self.nodes.functions[node as usize]).collect();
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
    type Inner = Vec<(u32, i64)>;

    fn root(&self) -> Self::Inner {
        self.calls.leaves().collect()
    }

    fn branches(&self, stacks: &Self::Inner) -> Vec<Branch<Self::Inner>> {
        let mut branches: FxHashMap<u32, Branch<Self::Inner>> = FxHashMap::default();
        for &(node, weight) in stacks {
            let (function, caller) = (self.nodes.functions[node as usize], self.nodes.parents[node as usize]);
            let branch = branches.entry(function).or_insert_with(|| Branch {
                function,
                own: 0,
                total: 0,
                has_children: false,
                inner: Vec::new(),
            });
            branch.total += weight;
            if caller != ROOT {
                branch.has_children = true;
                branch.inner.push((caller, weight));
            }
        }
        branches.into_values().collect()
    }

    fn functions_of(&self, key: PathKey) -> Option<Vec<u32>> {
        let functions =
            |leaf| self.nodes.path(leaf).take(key.depth as usize).map(|node| self.nodes.functions[node as usize]);
        let hash =
            |leaf| functions(leaf).fold(0, |hash, function| extend(hash, self.calls.functions.get(function).hash));
        self.calls.leaves().find(|&(leaf, _)| hash(leaf) == key.hash).map(|(leaf, _)| functions(leaf).collect())
    }
}

/// In an inverted tree, `total` is the time of the innermost function along that chain of callers, and `own` is 0.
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
        unfold(calls, &BottomUp { calls, nodes }, request)
    } else {
        unfold(calls, &TopDown { calls, nodes, totals: calls.node_totals() }, request)
    }
}

fn unfold<D: Direction>(calls: Calls, direction: &D, request: TreeRequest) -> Bulk<Node> {
    let (functions, mut labels, mut rows) = (calls.functions, Labels::new(calls), Vec::new());
    let mut emit = |branch: &Branch<D::Inner>, above: PathKey, rows: &mut Vec<Node>| {
        let key = PathKey { depth: above.depth + 1, hash: extend(above.hash, functions.get(branch.function).hash) };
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

    let (mut inner, mut top, mut top_total) = (direction.root(), PathKey::default(), calls.total());
    for function in request.path.and_then(|key| direction.functions_of(key)).unwrap_or_default() {
        let Some(branch) = direction.branches(&inner).into_iter().find(|branch| branch.function == function) else {
            break;
        };
        (top, top_total) = (emit(&branch, top, &mut rows), branch.total);
        inner = branch.inner;
    }
    let path_rows = rows.len() as u32;

    let is_large = |total: i64, share: f64| total as f64 >= share * top_total as f64;
    let name = |branch: &Branch<D::Inner>| {
        let label = &functions.get(branch.function).label;
        (&label.name, &label.module)
    };
    // Reversed, as they are taken from the end.
    let ordered = |inner: &D::Inner, above: PathKey| {
        let mut branches = direction.branches(inner);
        match request.unfolding {
            Unfolding::Wide(share) => {
                branches.retain(|branch| is_large(branch.total, share));
                branches.compact_sort_by(|a, b| name(b).cmp(&name(a)));
            }
            Unfolding::Heavy(..) => {
                branches.compact_sort_by(|a, b| a.total.cmp(&b.total).then_with(|| name(b).cmp(&name(a))))
            }
        }
        branches.into_iter().map(move |branch| (branch, above))
    };
    let mut waiting: Vec<_> = ordered(&inner, top).collect();
    while let Some((branch, above)) = waiting.pop() {
        let key = emit(&branch, above, &mut rows);
        let goes_on = match request.unfolding {
            // The siblings that wait still come, so the widths stay right.
            Unfolding::Wide(_) => rows.len() + waiting.len() < MAX_ROWS,
            Unfolding::Heavy(share, depth) => is_large(branch.total, share) && key.depth - top.depth < depth,
        };
        if goes_on {
            waiting.extend(ordered(&branch.inner, key));
        }
    }
    let mut bulk = labels.bulk(calls.total(), rows);
    bulk.header.path_rows = path_rows;
    bulk
}
