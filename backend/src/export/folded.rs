//! Folded stacks, the text that flame graph tools read.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fathom_schemas::text::printable;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{NodeId, Selection};

/// The name of each function. It has its variant, such as `(a.c)`, only where that tells it from another in the file.
fn frame_names(selection: &Selection) -> Vec<String> {
    let mut variants = FxHashMap::<&str, FxHashSet<&str>>::default();
    for weights in fathom_calls::function_weights(selection) {
        let label = selection.profile.label(weights.function);
        variants.entry(label.plain_name()).or_default().insert(&label.name);
    }
    let mut names = Vec::new();
    for function in &selection.profile.functions.all {
        let label = &function.label;
        let is_ambiguous = variants.get(label.plain_name()).is_some_and(|variants| variants.len() > 1);
        let name = if is_ambiguous { &label.name } else { label.plain_name() };
        // A semicolon, as in Rust's `[u8; 4]`, would split the frame.
        names.push(printable(name).replace(';', ","));
    }
    names
}

/// A line for each call path: its functions from the root, joined by semicolons, then its weight.
pub fn write_folded(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let nodes = &selection.tree().nodes;
    let names = frame_names(selection);
    let mut weights = BTreeMap::<NodeId, i64>::new();
    for (leaf, weight) in selection.leaves() {
        *weights.entry(leaf).or_default() += weight;
    }
    for (leaf, weight) in weights {
        let mut path: Vec<&str> = nodes.path(leaf).map(|node| names[nodes.functions[node]].as_str()).collect();
        path.reverse();
        writeln!(out, "{} {weight}", path.join(";"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing::select;

    /// The folded stacks under a filter, sorted and joined by `|`.
    fn folded_under(text: &str, filter: &str) -> String {
        let mut folded = Vec::new();
        write_folded(&select(text, filter), &mut folded).unwrap();
        let mut lines: Vec<_> = std::str::from_utf8(&folded).unwrap().lines().collect();
        lines.sort_unstable();
        lines.join("|")
    }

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
