//! The data in an exported page, and the answers that the page gives itself in place of a server.

use std::sync::Arc;

use fathom_schemas::api::{Bulk, BulkHeader, CallStacks, Label, Level, Node, Overview, Summary, TrackId};
use fathom_schemas::compare::Change;
use fathom_schemas::view::{Page, Query};
use serde::{Deserialize, Serialize};

use crate::{
    Builder, CallTree, Calls, DROPPED, ExportedViews, Functions, NodeId, ROOT, Side, StackId, TreeRequest, shaped,
};

/// A run under the filter of its export.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExportedProfile {
    pub overview: Overview,
    pub summary: Summary,
    pub labels: Vec<Label>,
    /// Each node's parent, label and self weight, as a tuple to keep the file small.
    /// The root is not here, so the first is node 1.
    pub nodes: Vec<(u32, u32, i64)>,
    /// The ids of the timeline's tracks, and their levels over the overview's span, one track after another.
    #[serde(rename = "lanes")]
    pub tracks: Vec<String>,
    pub levels: Vec<f32>,
    /// For each level, its `Level::kinds`.
    pub kinds: Vec<u32>,
    pub views: ExportedViews,
}

impl ExportedProfile {
    /// Stores the nodes that have weight. Beyond `max_nodes`, the lightest are merged into their callers.
    /// Returns whether every node was kept.
    pub fn take_calls(&mut self, calls: Calls, max_nodes: usize) -> bool {
        let nodes = &calls.tree.nodes;
        let totals = absolute_totals(calls);
        let mut ranked: Vec<i64> = totals[1..].iter().copied().filter(|&total| total > 0).collect();
        let mut heaviest_merged = 0;
        if ranked.len() > max_nodes {
            let (_, first_beyond_limit, _) = ranked.select_nth_unstable_by_key(max_nodes, |total| -total);
            heaviest_merged = *first_beyond_limit;
        }

        let mut labels = crate::Labels::new(calls);
        let mut exported_ids = vec![ROOT; nodes.count()];
        for node in nodes.below_root() {
            let parent = exported_ids[nodes.parents[node]];
            // An outermost frame has no caller to be merged into.
            if totals[node] > heaviest_merged || (totals[node] > 0 && parent == ROOT) {
                self.nodes.push((parent.0, labels.function(nodes.functions[node]), 0));
                exported_ids[node] = NodeId::from_index(self.nodes.len());
            } else {
                exported_ids[node] = parent;
            }
        }
        for (node, weight) in calls.leaves().filter(|(_, weight)| *weight != 0) {
            let (_, _, self_weight) = &mut self.nodes[exported_ids[node].index() - 1];
            *self_weight += weight;
        }
        self.labels = labels.labels;
        heaviest_merged == 0
    }
}

/// Each node's total weight, with the negative weights of an imported difference counted as positive.
fn absolute_totals(calls: Calls) -> Vec<i64> {
    let nodes = &calls.tree.nodes;
    let mut totals = vec![0; nodes.count()];
    for (node, weight) in calls.leaves() {
        totals[node] += weight.abs();
    }
    for node in nodes.below_root().rev() {
        totals[nodes.parents[node]] += totals[node];
    }
    totals
}

/// An exported profile with its call tree rebuilt, ready to answer requests.
pub struct LoadedExport {
    profile: ExportedProfile,
    functions: Functions,
    /// The tree before any filter. Each node of the profile is one stack.
    unfiltered: Arc<CallTree>,
}

pub enum Reply<'a> {
    Overview(&'a Overview),
    Summary(&'a Summary),
    Nodes(Bulk<Node>),
    Levels(Bulk<Level>),
    Stacks(CallStacks),
    Changes(Bulk<Change>),
    Json(&'a str),
}

impl LoadedExport {
    /// Rebuilds the call tree. None if a node refers to a parent or label that is not there.
    pub fn new(profile: ExportedProfile) -> Option<LoadedExport> {
        let mut functions = Functions::default();
        let mut libraries = rustc_hash::FxHashMap::default();
        let mut function_of_label = Vec::new();
        let is_named = true;
        for label in &profile.labels {
            let library = *libraries.entry(label.module.clone()).or_insert_with(|| {
                let module = Label { name: label.module.clone(), variant: None, file: None, ..label.clone() };
                functions.add(module, is_named, None)
            });
            function_of_label.push(functions.add(label.clone(), is_named, Some(library)));
        }

        let mut builder = Builder::with_capacity(profile.nodes.len());
        let mut tree_nodes = vec![ROOT];
        for &(parent, label, _) in &profile.nodes {
            let parent = *tree_nodes.get(parent as usize)?;
            let function = *function_of_label.get(label as usize)?;
            tree_nodes.push(builder.child(parent, function));
        }
        let unfiltered = Arc::new(builder.finish(tree_nodes.split_off(1)));
        Some(LoadedExport { profile, functions, unfiltered })
    }

    /// The pages that it has besides those of its call tree, the one to open with first.
    pub fn fixed_pages(&self) -> &[Page] {
        &self.profile.views.pages
    }

    /// The timeline's values for these tracks. A track that was not exported has levels of 0.
    fn levels(&self, tracks: &[TrackId]) -> Bulk<Level> {
        let ExportedProfile { overview, summary, tracks: exported, levels, kinds, .. } = &self.profile;
        let buckets = levels.len() / exported.len().max(1);
        let of_track = |track: &TrackId| {
            let first = exported.iter().position(|id| *id == track.to_string()).map(|index| index * buckets);
            (0..buckets).map(move |bucket| {
                let Some(index) = first.map(|first| first + bucket) else { return Level::default() };
                Level { value: levels[index], kinds: kinds.get(index).copied().unwrap_or(0) }
            })
        };
        let header = BulkHeader { unit: summary.unit, span: overview.span, ..BulkHeader::default() };
        Bulk { header, rows: tracks.iter().flat_map(of_track).collect() }
    }

    /// What the server's route of that name would answer.
    pub fn answer(&self, route: &str, query: &Query) -> Result<Reply<'_>, String> {
        match route {
            "overview" => return Ok(Reply::Overview(&self.profile.overview)),
            "summary" => return Ok(Reply::Summary(&self.profile.summary)),
            "timeline" => return Ok(Reply::Levels(self.levels(&query.all("lane")?))),
            _ => {}
        }
        let view = query.view()?;
        if let Some(answer) = self.profile.views.answer(route, &view) {
            return answer.as_deref().map(Reply::Json).map_err(String::clone);
        }
        if route == "changes"
            && let Some(changes) = self.profile.views.changes(&view)
        {
            return Ok(Reply::Changes(changes));
        }
        let tree = shaped(self.unfiltered.clone(), &self.functions, &view.filter.shape);
        let self_weights = self.profile.nodes.iter().map(|&(_, _, self_weight)| self_weight);
        let weights = StackId::all(self.profile.nodes.len()).zip(self_weights);
        let by_stack: Vec<_> =
            weights.filter(|&(stack, weight)| weight != 0 && tree.of_stack[stack] != DROPPED).collect();
        let calls =
            Calls { functions: &self.functions, tree: &tree, by_stack: &by_stack, unit: self.profile.summary.unit };
        Ok(Reply::Nodes(match (route, &view.function, view.zoom) {
            ("flame", ..) => crate::tree(calls, TreeRequest::flame(&view)),
            ("tree", ..) => crate::tree(calls, TreeRequest::table(&view)),
            ("groups", _, None) => crate::groups(calls, view.grouping),
            ("groups", _, Some(group)) => crate::functions_in(calls, view.grouping, group.hash),
            ("functions", ..) => crate::functions(calls),
            ("callers", Some(function), _) => crate::neighbours(calls, function, Side::Callers),
            ("callees", Some(function), _) => crate::neighbours(calls, function, Side::Callees),
            ("stacks", Some(function), _) => return Ok(Reply::Stacks(crate::heaviest_stacks(calls, function))),
            _ => return Err("this file does not have that. Open the run with `fathom serve`".to_owned()),
        }))
    }
}
