//! The data in an exported page, and the answers that the page gives itself in place of a server.

use std::sync::Arc;

use fathom_schemas::api::{Bulk, BulkHeader, CallStacks, Label, Lane, Level, Node, Overview, Summary};
use fathom_schemas::view::Query;
use serde::{Deserialize, Serialize};

use crate::{Builder, CallTree, Calls, DROPPED, Functions, ROOT, Side, TreeRequest, shaped};

/// A run under the filter of its export.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExportedProfile {
    pub overview: Overview,
    pub summary: Summary,
    pub labels: Vec<Label>,
    /// Each node's parent, label and self weight. The root is not here, so the first is node 1.
    pub nodes: Vec<(u32, u32, i64)>,
    /// The timeline's lanes, and their levels over the overview's span, one lane after another.
    pub lanes: Vec<String>,
    pub levels: Vec<f32>,
}

impl ExportedProfile {
    /// Takes the nodes that have weight. Past `most`, the lightest count as their callers, and it returns false.
    pub fn take_calls(&mut self, calls: Calls, most: usize) -> bool {
        let (nodes, mut sizes) = (&calls.tree.nodes, vec![0i64; calls.tree.nodes.count()]);
        calls.leaves().for_each(|(node, weight)| sizes[node as usize] += weight.abs());
        (1..nodes.count()).rev().for_each(|node| sizes[nodes.parents[node] as usize] += sizes[node]);
        let mut ranked: Vec<i64> = sizes[1..].iter().copied().filter(|&size| size > 0).collect();
        let too_light = if ranked.len() > most { *ranked.select_nth_unstable_by_key(most, |size| -size).1 } else { 0 };
        let (mut places, mut labels) = (vec![ROOT; nodes.count()], crate::Labels::new(calls));
        for node in 1..nodes.count() {
            let parent = places[nodes.parents[node] as usize];
            let is_kept = sizes[node] > too_light || (sizes[node] > 0 && parent == ROOT);
            self.nodes.extend(is_kept.then(|| (parent, labels.function(nodes.functions[node]), 0)));
            places[node] = if is_kept { self.nodes.len() as u32 } else { parent };
        }
        calls
            .leaves()
            .filter(|(_, weight)| *weight != 0)
            .for_each(|(node, weight)| self.nodes[places[node as usize] as usize - 1].2 += weight);
        self.labels = labels.bulk::<()>(0, Vec::new()).header.labels;
        too_light == 0
    }
}

pub struct LoadedExport {
    exhibit: ExportedProfile,
    functions: Functions,
    /// Its stacks are the exhibit's nodes.
    plain: Arc<CallTree>,
}

pub enum Reply<'a> {
    Overview(&'a Overview),
    Summary(&'a Summary),
    Nodes(Bulk<Node>),
    Levels(Bulk<Level>),
    Stacks(CallStacks),
}

impl LoadedExport {
    /// None if its nodes refer to what is not there.
    pub fn new(exhibit: ExportedProfile) -> Option<LoadedExport> {
        let (mut functions, mut libraries) = (Functions::default(), rustc_hash::FxHashMap::default());
        let add = |label: &Label| {
            let whole = || Label { name: label.module.clone(), variant: None, file: None, ..label.clone() };
            let library = *libraries.entry(label.module.clone()).or_insert_with(|| functions.add(whole(), true, None));
            functions.add(label.clone(), true, Some(library))
        };
        let ids: Vec<u32> = exhibit.labels.iter().map(add).collect();
        let (mut builder, mut places) = (Builder::with_capacity(exhibit.nodes.len()), vec![ROOT]);
        for &(parent, label, _) in &exhibit.nodes {
            places.push(builder.child(*places.get(parent as usize)?, *ids.get(label as usize)?));
        }
        Some(LoadedExport { plain: Arc::new(builder.finish(places.split_off(1))), exhibit, functions })
    }

    fn levels(&self, lanes: &[Lane]) -> Bulk<Level> {
        let ExportedProfile { overview, summary, lanes: known, levels, .. } = &self.exhibit;
        let buckets = levels.len() / known.len().max(1);
        let of_lane = |lane: &Lane| {
            let first = known.iter().position(|found| *found == lane.to_string()).map(|index| index * buckets);
            (0..buckets).map(move |bucket| Level { value: first.map_or(0.0, |first| levels[first + bucket]) })
        };
        let header = BulkHeader { unit: summary.unit, span: overview.span, ..BulkHeader::default() };
        Bulk { header, rows: lanes.iter().flat_map(of_lane).collect() }
    }

    /// What the server's route of that name would answer.
    pub fn answer(&self, route: &str, query: &Query) -> Result<Reply<'_>, String> {
        match route {
            "overview" => return Ok(Reply::Overview(&self.exhibit.overview)),
            "summary" => return Ok(Reply::Summary(&self.exhibit.summary)),
            "timeline" => return Ok(Reply::Levels(self.levels(&query.all("lane")?))),
            _ => {}
        }
        let view = query.view()?;
        let tree = shaped(self.plain.clone(), &self.functions, &view.filter.shape);
        let weights = (0..).zip(&self.exhibit.nodes).map(|(stack, node)| (stack, node.2));
        let by_stack: Vec<_> =
            weights.filter(|&(stack, weight)| weight != 0 && tree.of_stack[stack as usize] != DROPPED).collect();
        let calls =
            Calls { functions: &self.functions, tree: &tree, by_stack: &by_stack, unit: self.exhibit.summary.unit };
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
