//! Trees of a run under its filter.

use fathom_calls::{TreeRequest, Unfolding, tree};
use fathom_schemas::api::{Bulk, Node};
use fathom_schemas::view::PathKey;

use crate::model::testing::select;

const STACKS: &str = "main;b;leaf 6\nmain;a;leaf 3\nmain;a 1";

fn printed(bulk: &Bulk<Node>) -> String {
    let row = |row: &Node| {
        format!(
            "{}{} {}/{}",
            ">".repeat(row.depth as usize - 1),
            bulk.header.labels[row.label as usize].name,
            row.own,
            row.total
        )
    };
    bulk.rows.iter().map(row).collect::<Vec<_>>().join(" ")
}

fn tree_under(filter: &str, is_inverted: bool, path: Option<PathKey>, unfolding: Unfolding) -> Bulk<Node> {
    tree(&select(STACKS, filter), TreeRequest { is_inverted, path, unfolding })
}

#[test]
fn trees_unfold_as_far_as_asked() {
    assert_eq!(printed(&tree_under("", false, None, Unfolding::Wide(0.35))), "main 0/10 >a 1/4 >b 0/6 >>leaf 6/6");
    assert_eq!(printed(&tree_under("", false, None, Unfolding::Heavy(0.5, 9))), "main 0/10 >b 0/6 >>leaf 6/6 >a 1/4");
    assert_eq!(
        printed(&tree_under("", true, None, Unfolding::Heavy(0.0, 2))),
        "leaf 0/9 >b 0/6 >a 0/3 a 0/1 >main 0/1"
    );
}

#[test]
fn a_zoom_holds_under_another_filter_in_both_directions() {
    for (is_inverted, row, expected) in
        [(false, 1, "main 0/3 >a 0/3 >>leaf 3/3"), (true, 3, "leaf 0/3 >a 0/3 >>main 0/3")]
    {
        let row = &tree_under("", is_inverted, None, Unfolding::Wide(0.0)).rows[row];
        let zoomed = tree_under(
            "thread=1",
            is_inverted,
            Some(PathKey { depth: row.depth, hash: row.key }),
            Unfolding::Wide(0.0),
        );
        assert_eq!((printed(&zoomed).as_str(), zoomed.header.path_rows), (expected, 2));
    }
}

#[test]
fn a_stack_fifty_thousand_deep_needs_no_recursion() {
    let selection = select(&format!("main;{}leaf 1", "again;".repeat(49_998)), "");
    for is_inverted in [false, true] {
        assert_eq!(
            tree(&selection, TreeRequest { is_inverted, path: None, unfolding: Unfolding::Wide(0.001) }).rows.len(),
            50_000
        );
    }
}
