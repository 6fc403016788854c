//! Finds the callers that nearly all of a graph's stacks share, and folds them into one box.

use fathom_calls::CompactSort;

use super::{Flame, FlameBox};

/// A trunk goes on while one callee has this share of its first frame.
const TRUNK_SHARE: f64 = 0.9;
/// A narrower part of the graph has no trunk of its own.
const MIN_WIDTH_SHARE: f64 = 0.1;
/// Below a function of the user's, only a callee with this share of the graph can begin a trunk.
const MAIN_BRANCH_SHARE: f64 = 2.0 / 3.0;
/// Fewer frames are not worth hiding.
const MIN_FRAMES: usize = 6;
/// Where nothing branches, these last frames are the point of the graph. So are a zoomed box and its nearest callers.
const LAST_FRAMES_SHOWN: usize = 4;

/// A chain of calls that can be drawn as one box.
#[derive(Clone, Debug)]
pub struct Trunk {
    first_row: usize,
    /// From the outermost down, one in each row.
    pub frames: Vec<FlameBox>,
}

fn covers(caller: &FlameBox, callee: &FlameBox) -> bool {
    (caller.start..caller.end).contains(&callee.start)
}

fn width(flame_box: &FlameBox) -> f64 {
    (flame_box.end - flame_box.start) as f64
}

impl Flame {
    /// The box, and each widest callee below it that has nearly all of its weight.
    fn chain_from(&self, row: usize, first: &FlameBox) -> Vec<FlameBox> {
        let mut chain = vec![*first];
        let is_trunk = |callee: &&FlameBox| width(callee) >= TRUNK_SHARE * width(first);
        while let Some(callee) = self.boxes_under(row + chain.len(), &chain[chain.len() - 1]).iter().find(is_trunk) {
            chain.push(*callee);
        }
        chain
    }

    /// How many of a chain's frames to fold. The function at which it branches stays.
    fn foldable_frames(&self, first_row: usize, chain: &[FlameBox]) -> usize {
        let Some(last) = chain.last() else { return 0 };
        let rows_below = first_row + chain.len()..self.rows.len();
        let is_notable = |callee: &&FlameBox| width(callee) >= MIN_WIDTH_SHARE * width(last);
        let mut notable_below = rows_below.flat_map(|row| self.boxes_under(row, last)).filter(is_notable).peekable();
        let branches = notable_below.peek().is_some();
        if notable_below.any(|callee| self.is_own(callee)) {
            return chain.len() - 1;
        }
        // The rest is what the user's last function calls in libraries, and that function is the one to change.
        let last_own = chain.iter().rposition(|frame| self.is_own(frame));
        match last_own {
            None if branches => chain.len() - 1,
            _ => (last_own.unwrap_or(chain.len() - 1) + 1).saturating_sub(LAST_FRAMES_SHOWN),
        }
    }

    /// The graph's trunks. Threads begin in different functions, so there may be several, but only one on any stack.
    pub(super) fn find_trunks(&self) -> Vec<Trunk> {
        let path_rows = self.header.path_rows as usize;
        if path_rows > 0 {
            let callers = self.rows.iter().skip(1).take(path_rows.saturating_sub(LAST_FRAMES_SHOWN));
            let frames = Vec::from_iter(callers.flatten().copied());
            return if frames.len() < MIN_FRAMES { Vec::new() } else { vec![Trunk { first_row: 1, frames }] };
        }
        let whole = self.extent.length_ns() as f64;
        let mut trunks = Vec::new();
        let mut forks = Vec::from_iter(self.rows.iter().take(1).flatten().map(|root| (0, *root)));
        while let Some((fork_row, fork)) = forks.pop() {
            let least_share = if self.is_own(&fork) { MAIN_BRANCH_SHARE } else { MIN_WIDTH_SHARE };
            let first_row = fork_row + 1;
            for first in self.boxes_under(first_row, &fork).iter().filter(|first| width(first) >= least_share * whole) {
                let mut frames = self.chain_from(first_row, first);
                let count = self.foldable_frames(first_row, &frames);
                if count >= MIN_FRAMES {
                    frames.truncate(count);
                    trunks.push(Trunk { first_row, frames });
                } else {
                    forks.extend(frames.last().map(|last| (fork_row + frames.len(), *last)));
                }
            }
        }
        trunks
    }

    /// The graph with each trunk as one box. All else keeps its place along the width, and only moves up. So the small
    /// branches that leave a trunk early are right under its box.
    pub fn with_trunks_folded(&self) -> Flame {
        let mut rows = vec![Vec::new(); self.rows.len()];
        for (row, boxes) in self.rows.iter().enumerate() {
            for flame_box in boxes {
                let is_above = |trunk: &Trunk| trunk.first_row <= row && covers(&trunk.frames[0], flame_box);
                let Some(index) = self.trunks.iter().position(is_above) else {
                    rows[row].push(*flame_box);
                    continue;
                };
                let Trunk { first_row, frames } = &self.trunks[index];
                let depth = row - first_row;
                if depth == 0 {
                    rows[row].push(FlameBox { label: None, own: 0, trunk: Some(index as u32), ..*flame_box });
                } else if frames.get(depth) != Some(flame_box) {
                    let callers = &frames[..depth.min(frames.len())];
                    let folded_callers = callers.partition_point(|frame| covers(frame, flame_box));
                    rows[row + 1 - folded_callers].push(*flame_box);
                }
            }
        }
        rows.retain(|boxes| !boxes.is_empty());
        for boxes in &mut rows {
            boxes.compact_sort_by_key(|flame_box| flame_box.start);
        }
        let mut header = self.header.clone();
        if header.path_rows > 0 {
            header.path_rows -= self.trunks.first().map_or(0, |trunk| trunk.frames.len() as u32 - 1);
        }
        Flame {
            header,
            strips: Flame::even_strips(rows.len()),
            rows,
            extent: self.extent,
            compared: self.compared.clone(),
            is_differential: self.is_differential,
            trunks: self.trunks.clone(),
            threads: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use fathom_schemas::api::{Bulk, BulkHeader, CodeKind, Label, Node};
    use proptest::prelude::*;

    use super::*;

    /// A graph of stacks that are sorted by name. A frame in capitals is the user's.
    fn flame(stacks: &[(String, i64)], path_rows: u32) -> Flame {
        let mut tree = Bulk::<Node> { header: BulkHeader { path_rows, ..BulkHeader::default() }, rows: Vec::new() };
        let mut path = Vec::<usize>::new();
        for (stack, weight) in stacks {
            tree.header.total += weight;
            for (depth, frame) in stack.chars().enumerate() {
                if path.get(depth).is_none_or(|&row| tree.header.labels[row].name != frame.to_string()) {
                    path.truncate(depth);
                    path.push(tree.rows.len());
                    let kind = Some(if frame.is_uppercase() { CodeKind::User } else { CodeKind::System });
                    tree.header.labels.push(Label { name: frame.to_string(), kind, ..Label::default() });
                    let label = tree.rows.len() as u32;
                    tree.rows.push(Node { depth: depth as u32 + 1, key: label.into(), label, ..Node::default() });
                }
                tree.rows[path[depth]].total += weight;
            }
        }
        Flame::of_tree(&tree)
    }

    /// The folded graph's rows below the root, with a trunk as its number of frames.
    fn folded(stacks: &[(&str, i64)], path_rows: u32) -> String {
        let stacks = Vec::from_iter(stacks.iter().map(|&(stack, weight)| (stack.to_owned(), weight)));
        let flame = flame(&stacks, path_rows).with_trunks_folded();
        let name = |flame_box: &FlameBox| match flame.trunk(flame_box) {
            Some(trunk) => trunk.frames.len().to_string(),
            None => flame.label(flame_box).unwrap().name.clone(),
        };
        Vec::from_iter(flame.rows[1..].iter().map(|boxes| String::from_iter(boxes.iter().map(name)))).join(" ")
    }

    #[test]
    fn the_graph_opens_where_the_users_code_branches() {
        assert_eq!(folded(&[("abcdEFGH", 50), ("abcdEFGI", 45), ("abx", 5)], 0), "6 Gx HI");
        assert_eq!(folded(&[("abcDE", 50), ("abcDF", 50)], 0), "a b c D EF");
    }

    #[test]
    fn the_users_last_functions_stay_above_a_library_that_branches() {
        assert_eq!(folded(&[("abcdefGHIJklm", 50), ("abcdefGHIJkln", 50)], 0), "6 G H I J k l mn");
    }

    #[test]
    fn each_kind_of_thread_has_its_own_trunk() {
        let stacks = [("abcdefghI", 30), ("abcdefghJ", 30), ("atuvwxyzk", 20), ("atuvwxyzl", 20)];
        assert_eq!(folded(&stacks, 0), "a 66 hz IJkl");
    }

    #[test]
    fn a_zoomed_box_keeps_its_nearest_callers() {
        assert_eq!(folded(&[("abcdefghijk", 10)], 10), "6 g h i j k");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn folding_loses_no_box_and_leaves_each_under_a_caller(
            mut stacks in prop::collection::vec(("(abcdefgh|abcdefgh|abc|stuvwxyz)[aB]{0,9}", 1..100i64), 1..12),
        ) {
            stacks.sort();
            let whole = flame(&stacks, 0);
            let folded = whole.with_trunks_folded();
            let hidden: usize = whole.trunks.iter().map(|trunk| trunk.frames.len() - 1).sum();
            prop_assert_eq!(folded.rows.concat().len() + hidden, whole.rows.concat().len());
            for pair in folded.rows.windows(2) {
                prop_assert!(pair[1].windows(2).all(|boxes| boxes[0].end <= boxes[1].start));
                let has_caller = |callee: &FlameBox| pair[0].iter().any(|caller| covers(caller, callee) && callee.end <= caller.end);
                prop_assert!(pair[1].iter().all(has_caller));
            }
        }
    }
}
