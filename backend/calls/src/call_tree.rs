//! Call paths as a tree of functions. It depends on the run's stacks and a `Shape`, not on which samples are chosen.
//!
//! A shape is the part of a filter that changes or drops whole stacks: its search, modules, stack mode and transforms.

use std::sync::{Arc, OnceLock};

use fathom_schemas::view::PathKey;
use rustc_hash::FxHashMap;

use crate::functions::Functions;
use crate::ids::{FunctionId, NodeId};

/// The node above every outermost frame.
pub const ROOT: NodeId = NodeId(0);
/// In place of a node, for a stack that the shape leaves out.
pub const DROPPED: NodeId = NodeId(u32::MAX);

/// A parent always comes before its children, so a pass in either direction replaces recursion.
#[derive(Debug, Default)]
pub struct Nodes {
    pub parents: Vec<NodeId>,
    pub functions: Vec<FunctionId>,
    children: OnceLock<Children>,
    outermost: OnceLock<Vec<bool>>,
}

/// The children of each node as a linked list, which `ROOT` ends.
#[derive(Debug)]
struct Children {
    first_child: Vec<NodeId>,
    next_sibling: Vec<NodeId>,
}

#[derive(Clone, Debug)]
pub struct CallTree {
    pub nodes: Arc<Nodes>,
    /// The node of each stored stack, or `DROPPED`.
    pub of_stack: Vec<NodeId>,
    /// Whether any stack is `DROPPED`. If none is, a pass over samples need not look their stacks up.
    pub drops_some: bool,
}

/// Extends the hash of a path by one function. Links hold the result, so this must never change.
pub fn extend(path: u64, function: u64) -> u64 {
    (path.rotate_left(23) ^ function).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Nodes {
    pub fn count(&self) -> usize {
        self.parents.len()
    }

    /// Every node but the root, each after its parent.
    pub fn below_root(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (1..self.count() as u32).map(NodeId)
    }

    /// The node and its callers, innermost first, without the root.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| Some(self.parents[node])).take_while(|&node| node != ROOT)
    }

    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let Children { first_child, next_sibling } = self.children.get_or_init(|| {
            let mut first_child = vec![ROOT; self.count()];
            let mut next_sibling = vec![ROOT; self.count()];
            for node in self.below_root().rev() {
                let parent = self.parents[node];
                next_sibling[node] = first_child[parent];
                first_child[parent] = node;
            }
            Children { first_child, next_sibling }
        });
        std::iter::successors(Some(first_child[node]), |&child| Some(next_sibling[child]))
            .take_while(|&child| child != ROOT)
    }

    /// For each node, whether none of its callers is the same function. Function ids are below `function_count`.
    pub fn outermost(&self, function_count: usize) -> &[bool] {
        self.outermost.get_or_init(|| {
            let mut is_outermost = vec![false; self.count()];
            let mut is_on_path = vec![false; function_count];
            let mut path = vec![(ROOT, self.children(ROOT))];
            while let Some((node, children)) = path.last_mut() {
                if let Some(child) = children.next() {
                    let function = self.functions[child];
                    is_outermost[child] = !is_on_path[function];
                    is_on_path[function] = true;
                    path.push((child, self.children(child)));
                } else {
                    if is_outermost[*node] {
                        is_on_path[self.functions[*node]] = false;
                    }
                    path.pop();
                }
            }
            is_outermost
        })
    }

    /// The node whose call path has the key's hash.
    pub fn find(&self, key: PathKey, functions: &Functions) -> Option<NodeId> {
        let mut hashes = vec![0; self.count()];
        for node in self.below_root() {
            hashes[node] = extend(hashes[self.parents[node]], functions.get(self.functions[node]).hash);
            if hashes[node] == key.hash {
                return Some(node);
            }
        }
        None
    }
}

/// Builds a tree in which no node has two children of the same function.
pub struct Builder {
    nodes: Nodes,
    /// Most nodes have one child, which is found without hashing.
    first_child: Vec<NodeId>,
    other_children: FxHashMap<(NodeId, FunctionId), NodeId>,
}

impl Builder {
    pub fn with_capacity(capacity: usize) -> Builder {
        fn column<T>(of_root: T, capacity: usize) -> Vec<T> {
            let mut column = Vec::with_capacity(capacity + 1);
            column.push(of_root);
            column
        }
        Builder {
            nodes: Nodes {
                parents: column(ROOT, capacity),
                functions: column(FunctionId::default(), capacity),
                ..Nodes::default()
            },
            first_child: column(ROOT, capacity),
            other_children: FxHashMap::default(),
        }
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// The child of `parent` for `function`, which is added if it is not there yet.
    #[inline]
    pub fn child(&mut self, parent: NodeId, function: FunctionId) -> NodeId {
        let new = NodeId::from_index(self.nodes.count());
        let node = match self.first_child[parent] {
            ROOT => {
                self.first_child[parent] = new;
                new
            }
            first if self.nodes.functions[first] == function => first,
            _ => *self.other_children.entry((parent, function)).or_insert(new),
        };
        if node == new {
            self.nodes.parents.push(parent);
            self.nodes.functions.push(function);
            self.first_child.push(ROOT);
        }
        node
    }

    pub fn finish(self, of_stack: Vec<NodeId>) -> CallTree {
        CallTree { nodes: Arc::new(self.nodes), drops_some: of_stack.contains(&DROPPED), of_stack }
    }
}
