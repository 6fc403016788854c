//! Folded stacks, the text that flame graph tools read.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fathom_schemas::text::printable;

use crate::profile::Selection;

/// A line for each call path: its functions from the root, joined by semicolons, then its weight.
pub fn write_folded(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let nodes = &selection.tree().nodes;
    // A semicolon, as in Rust's `[u8; 4]`, would split the frame.
    let names: Vec<_> = selection
        .profile
        .functions
        .all
        .iter()
        .map(|function| printable(&function.label.name).replace(';', ","))
        .collect();
    let mut weights = BTreeMap::<u32, i64>::new();
    selection.leaves().for_each(|(node, weight)| *weights.entry(node).or_default() += weight);
    for (leaf, weight) in weights {
        let mut path: Vec<&str> =
            nodes.path(leaf).map(|node| names[nodes.functions[node as usize] as usize].as_str()).collect();
        path.reverse();
        writeln!(out, "{} {weight}", path.join(";"))?;
    }
    Ok(())
}
