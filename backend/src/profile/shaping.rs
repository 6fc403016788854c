//! The call tree of a run's stored stacks.

use fathom_calls::{Builder, CallTree, DROPPED, ROOT};
use fathom_schemas::filter::Shape;

use super::Profile;

pub fn plain(profile: &Profile, shows_inlined: bool) -> CallTree {
    let stacks = &profile.code.stacks;
    // Room that is never used costs no memory, while growing would copy it all.
    let (mut builder, mut of_stack) = (Builder::with_capacity(3 * stacks.len()), Vec::with_capacity(stacks.len()));
    for stack in stacks {
        let outermost_first =
            profile.functions.at(stack.location).iter().rev().take(if shows_inlined { usize::MAX } else { 1 });
        let parent = stack.parent.map_or(ROOT, |parent| of_stack[parent as usize]);
        of_stack.push(outermost_first.fold(parent, |parent, &function| builder.child(parent, function)));
    }
    builder.finish(of_stack)
}

/// A frame of a stack as a shape has left it.
#[derive(Clone, Copy, Debug)]
pub struct ShownFrame {
    pub function: u32,
    /// The stored stack that ends with it, and its row of the frames table. None where it stands for a whole module.
    pub stored: Option<(u32, usize)>,
}

impl Profile {
    /// The frames of a stored stack that are in the tree of `shape`, innermost first. A shape only takes frames out or puts a module
    /// in their place, so each is the next stored frame of its function.
    pub fn shown_frames<'a>(
        &'a self,
        shape: &Shape,
        tree: &'a CallTree,
        stack: u32,
    ) -> impl Iterator<Item = ShownFrame> + use<'a> {
        let (stacks, hides_inlined) = (&self.code.stacks, shape.hides_inlined);
        let path = std::iter::successors(Some(stack), |&stack| stacks[stack as usize].parent);
        let mut stored = path
            .flat_map(|stack| self.functions.frame_rows(stacks[stack as usize].location).map(move |row| (stack, row)));
        let leaf = Some(tree.of_stack[stack as usize]).filter(|&leaf| leaf != DROPPED);
        leaf.into_iter().flat_map(|leaf| tree.nodes.path(leaf)).map(move |node| {
            let (function, mut rest) = (tree.nodes.functions[node as usize], stored.clone());
            let is_shown = |&(_, row): &(u32, usize)| {
                self.functions.of_frame(row) == function && !(hides_inlined && self.code.frames[row].inlined)
            };
            let found = rest.find(is_shown);
            if found.is_some() {
                stored = rest;
            }
            ShownFrame { function, stored: found }
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::profile::testing::folded_under;

    const STACKS: &str = "
        main;parse;libc:malloc;libc:lock;kernel:fault 1
        main;eval;apply;eval;+add 2
        main;eval;libc:qsort;libc:merge;compare 4
        libc:exit 8";

    #[test]
    fn each_shape_changes_stacks_as_documented() {
        for (shape, expected) in [
            ("hide-inlined=true&search=APP/", ""),
            ("hide-inlined=true&search=APPLY", "main;eval;apply;eval 2"),
            ("module=libc.so&module=[kernel]", "exit 8|main;parse;malloc;lock;fault 1"),
            ("stacks=user-only", "libc.so 8|main;eval;apply;eval;add 2|main;eval;compare 4|main;parse 1"),
            (
                "stacks=user-plus-one",
                "libc.so 8|main;eval;apply;eval;add 2|main;eval;qsort;compare 4|main;parse;malloc 1",
            ),
            ("transform=focus:app/eval", "eval;apply;eval;add 2|eval;qsort;merge;compare 4"),
            ("transform=drop:/eval", "exit 8|main;parse;malloc;lock;fault 1"),
            ("transform=focus:/eval&transform=merge:/eval", "apply;add 2|qsort;merge;compare 4"),
            ("transform=merge:/exit&module=libc.so", "exit 8"),
            ("transform=collapse-recursion:/eval&search=add", "main;eval;add 2"),
            ("transform=collapse-library:libc.so/&search=compare", "main;eval;libc.so;compare 4"),
        ] {
            assert_eq!(folded_under(STACKS, shape), expected, "{shape}");
        }
    }
}
