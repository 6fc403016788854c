//! The frames of stored stacks, and the call tree that they form.

use fathom_calls::{Builder, CallTree, DROPPED, ROOT};
use fathom_schemas::filter::Shape;
use fathom_store::CodeTables;

use super::functions::Functions;

/// A row of the frames table, with its function.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameRef {
    pub row: usize,
    pub function: u32,
}

/// Where a frame is stored.
#[derive(Clone, Copy, Debug)]
pub struct StoredFrame {
    /// The stack that ends with the frame.
    pub stack: u32,
    /// In the frames table.
    pub row: usize,
}

/// A frame of a stack after a shape has been applied.
#[derive(Clone, Copy, Debug)]
pub struct ShownFrame {
    pub function: u32,
    /// None where the frame stands for a whole module.
    pub stored: Option<StoredFrame>,
}

/// The frames of a stack, inlined ones included, innermost first.
pub fn stored_frames<'a>(
    code: &'a CodeTables,
    functions: &'a Functions,
    stack: u32,
) -> impl Iterator<Item = StoredFrame> + Clone + use<'a> {
    let path = std::iter::successors(Some(stack), |&stack| code.stacks[stack as usize].parent);
    path.flat_map(|stack| {
        let rows = functions.frame_rows(code.stacks[stack as usize].location);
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
    stack: u32,
) -> impl Iterator<Item = ShownFrame> + use<'a> {
    let hides_inlined = shape.hides_inlined;
    let mut remaining = stored_frames(code, functions, stack);
    let leaf = Some(tree.of_stack[stack as usize]).filter(|&leaf| leaf != DROPPED);
    leaf.into_iter().flat_map(|leaf| tree.nodes.path(leaf)).map(move |node| {
        let function = tree.nodes.functions[node as usize];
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
        let mut node = stack.parent.map_or(ROOT, |parent| node_of_stack[parent as usize]);
        for &function in functions.at(stack.location).iter().rev().take(frames_per_location) {
            node = builder.child(node, function);
        }
        node_of_stack.push(node);
    }
    builder.finish(node_of_stack)
}
