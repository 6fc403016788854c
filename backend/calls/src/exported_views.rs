//! The views of an exported page that its call tree cannot give: the analysis's own, and a comparison.
//!
//! They are worked out at export, so the page's filter does not change them.

use std::collections::BTreeMap;

use fathom_schemas::api::{Bulk, BulkHeader};
use fathom_schemas::compare::{Change, Subject};
use fathom_schemas::view::{Page, PathKey, ViewState};
use fathom_schemas::waits::SyncObject;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExportedViews {
    /// The pages that these are for, the one to open with first.
    pub pages: Vec<Page>,
    /// The server's JSON, or its error, by the name of the route or by one of the keys below.
    pub answers: BTreeMap<String, Result<String, String>>,
    /// A comparison's flame graphs: from the roots, then inverted.
    pub graphs: Vec<ExportedGraph>,
}

impl ExportedViews {
    pub fn waiters_key(lock: &SyncObject) -> String {
        format!("waiters {lock}")
    }

    pub fn comparison_key(subject: Subject) -> String {
        format!("compare {}", subject.name())
    }

    pub(crate) fn answer(&self, route: &str, view: &ViewState) -> Option<&Result<String, String>> {
        match route {
            "waiters" => self.answers.get(&Self::waiters_key(view.lock.as_ref()?)),
            "compare" => self.answers.get(&Self::comparison_key(view.baseline.subject)),
            _ => self.answers.get(route),
        }
    }

    pub(crate) fn changes(&self, view: &ViewState) -> Option<Bulk<Change>> {
        Some(self.graphs.get(usize::from(view.is_inverted))?.zoomed(view.zoom))
    }
}

/// A flame graph of both sides, with no zoom.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportedGraph {
    header: BulkHeader,
    /// The fields of each `Change`, as a tuple to keep the file small.
    rows: Vec<(u32, u64, u32, i64, i64)>,
}

impl From<Bulk<Change>> for ExportedGraph {
    fn from(Bulk { header, rows }: Bulk<Change>) -> ExportedGraph {
        let rows = rows.into_iter().map(|row| (row.depth, row.key, row.label, row.base, row.new)).collect();
        ExportedGraph { header, rows }
    }
}

impl ExportedGraph {
    /// The total, the path down to `zoom`, and all below that.
    fn zoomed(&self, zoom: Option<PathKey>) -> Bulk<Change> {
        let mut all = self.rows.iter().map(|&(depth, key, label, base, new)| Change { depth, key, label, base, new });
        let Some(zoom) = zoom else { return Bulk { header: self.header.clone(), rows: all.collect() } };
        let mut rows = Vec::new();
        while let Some(row) = all.next() {
            let is_zoomed = row.depth == zoom.depth && row.key == zoom.hash;
            rows.truncate(row.depth as usize);
            rows.push(row);
            if is_zoomed {
                rows.extend(all.take_while(|row| row.depth > zoom.depth));
                return Bulk { header: BulkHeader { path_rows: zoom.depth, ..self.header.clone() }, rows };
            }
        }
        self.zoomed(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zoom_keeps_the_path_and_what_is_below_it() {
        let rows = [0, 1, 2, 2, 3, 3, 2, 1].into_iter().zip(0..).map(|(depth, key)| (depth, key, 0, 1, 1)).collect();
        let graph = ExportedGraph { header: BulkHeader::default(), rows };
        let keys = |hash| Vec::from_iter(graph.zoomed(Some(PathKey { depth: 2, hash })).rows.iter().map(|row| row.key));
        assert_eq!(keys(3), [0, 1, 3, 4, 5]);
        assert_eq!(keys(99).len(), 8);
    }
}
