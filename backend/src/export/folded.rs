//! Folded stacks, the text that flame graph tools read.

use std::collections::BTreeMap;
use std::io::{self, Write};

use fathom_schemas::text::printable;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::Selection;

/// A line for each call path: its functions from the root, joined by semicolons, then its weight.
pub fn write_folded(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let nodes = &selection.tree().nodes;
    let mut weights = BTreeMap::<u32, i64>::new();
    selection.leaves().for_each(|(node, weight)| *weights.entry(node).or_default() += weight);
    // A name has its variant only where that tells it from another name in the file.
    let label = |function: u32| &selection.profile.functions.get(function).label;
    let mut variants = FxHashMap::<&str, FxHashSet<&str>>::default();
    for found in fathom_calls::function_weights(selection) {
        variants.entry(label(found.function).plain_name()).or_default().insert(&label(found.function).name);
    }
    let name = |function: u32| {
        let (whole, plain) = (label(function).name.as_str(), label(function).plain_name());
        let is_shared = variants.get(plain).is_some_and(|names| names.len() > 1);
        // A semicolon, as in Rust's `[u8; 4]`, would split the frame.
        printable(if is_shared { whole } else { plain }).replace(';', ",")
    };
    let names: Vec<_> = (0..selection.profile.functions.all.len() as u32).map(name).collect();
    for (leaf, weight) in weights {
        let mut path: Vec<&str> =
            nodes.path(leaf).map(|node| names[nodes.functions[node as usize] as usize].as_str()).collect();
        path.reverse();
        writeln!(out, "{} {weight}", path.join(";"))?;
    }
    Ok(())
}
