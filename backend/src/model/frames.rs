//! The frames of stored stacks, and the call tree that they form.

use fathom_calls::{Builder, CallTree, DROPPED, ROOT};
use fathom_schemas::filter::Shape;
use fathom_store::CodeTables;

use super::functions::Functions;
use super::ids::{FrameId, FunctionId, LocationId, StackId};

/// A row of the frames table, with its function.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameRef {
    pub row: FrameId,
    pub function: FunctionId,
}

/// Where a frame is stored.
#[derive(Clone, Copy, Debug)]
pub struct StoredFrame {
    /// The stack that ends with the frame.
    pub stack: StackId,
    pub row: FrameId,
}

/// A frame of a stack after a shape has been applied.
#[derive(Clone, Copy, Debug)]
pub struct ShownFrame {
    pub function: FunctionId,
    /// None where the frame stands for a whole module.
    pub stored: Option<StoredFrame>,
}

/// The frames of a stack, inlined ones included, innermost first.
pub fn stored_frames<'a>(
    code: &'a CodeTables,
    functions: &'a Functions,
    stack: StackId,
) -> impl Iterator<Item = StoredFrame> + Clone + use<'a> {
    let path = std::iter::successors(Some(stack), |&stack| code.stacks[stack].parent.map(StackId));
    path.flat_map(|stack| {
        let rows = functions.frame_rows(LocationId(code.stacks[stack].location));
        rows.map(move |row| StoredFrame { stack, row })
    })
}

/// The frames of a stack that remain in `tree`, innermost first. A shape only removes frames or puts a module in
/// their place, so each node of the path is the next stored frame of its function.
pub fn shown_frames<'a>(
    code: &'a CodeTables,
    functions: &'a Functions,
    shape: &Shape,
    tree: &'a CallTree,
    stack: StackId,
) -> impl Iterator<Item = ShownFrame> + use<'a> {
    let hides_inlined = shape.hides_inlined;
    let mut remaining = stored_frames(code, functions, stack);
    let leaf = Some(tree.of_stack[stack]).filter(|&leaf| leaf != DROPPED);
    leaf.into_iter().flat_map(|leaf| tree.nodes.path(leaf)).map(move |node| {
        let function = tree.nodes.functions[node];
        let mut ahead = remaining.clone();
        let stored = ahead.find(|frame| {
            functions.of_frame(frame.row) == function && !(hides_inlined && code.frames[frame.row].inlined)
        });
        if stored.is_some() {
            remaining = ahead;
        }
        ShownFrame { function, stored }
    })
}

#[derive(Clone, Copy)]
pub enum Inlined {
    Shown,
    Hidden,
}

/// The call tree of all stored stacks, before any shape.
pub fn call_tree(code: &CodeTables, functions: &Functions, inlined: Inlined) -> CallTree {
    let frames_per_location = match inlined {
        Inlined::Shown => usize::MAX,
        Inlined::Hidden => 1,
    };
    // Capacity that is never used costs no memory, while growing would copy the tree.
    let mut builder = Builder::with_capacity(3 * code.stacks.len());
    let mut node_of_stack = Vec::with_capacity(code.stacks.len());
    for stack in &code.stacks {
        let mut node = stack.parent.map_or(ROOT, |parent| node_of_stack[StackId(parent)]);
        for &function in functions.at(LocationId(stack.location)).iter().rev().take(frames_per_location) {
            node = builder.child(node, function);
        }
        node_of_stack.push(node);
    }
    builder.finish(node_of_stack)
}
