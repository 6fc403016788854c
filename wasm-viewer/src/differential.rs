//! Flame graphs of a comparison: both sides in one, or each alone on a scale that they share.

use fathom_schemas::api::{Bulk, BulkHeader, Node};
use fathom_schemas::compare::Change;

use crate::flame::{ComparedWeights, Flame};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    Base,
    New,
    /// A box is as wide as both sides together, so what is gone keeps its place.
    Both,
}

pub fn flame(changes: &Bulk<Change>, shown: Shown) -> Flame {
    let width = |row: &Change| match shown {
        Shown::Base => row.base,
        Shown::New => row.new,
        Shown::Both => row.base + row.new,
    };
    let Some((whole, rows)) = changes.rows.split_first() else { return Flame::default() };
    let path_rows = changes.header.path_rows as usize;
    // The path down to the zoomed box stays even where this side lacks it.
    let kept = rows.iter().enumerate().filter(|(index, row)| *index < path_rows || width(row) > 0);
    let nodes = kept.map(|(_, row)| Node {
        depth: row.depth,
        key: row.key,
        label: row.label,
        total: width(row),
        ..Node::default()
    });
    let mut flame = Flame::of_tree(&Bulk {
        header: BulkHeader { total: width(whole), ..changes.header.clone() },
        rows: nodes.collect(),
    });
    flame.compared =
        changes.rows.iter().map(|row| (row.key, ComparedWeights { base: row.base, new: row.new })).collect();
    flame.is_differential = shown == Shown::Both;
    // Side by side, different trunks would put a function's two boxes into different rows.
    if shown != Shown::Both {
        flame.trunks.clear();
    }
    // Each side is drawn on the scale of the heavier one.
    let zoomed = changes.rows.get(path_rows).unwrap_or(whole);
    flame.extent.end_ns = flame.extent.end_ns.max(zoomed.base).max(zoomed.new);
    flame
}

#[cfg(test)]
mod tests {
    use fathom_schemas::api::Label;

    use super::*;
    use crate::axis::Axis;
    use crate::flame::ROW_HEIGHT;
    use crate::palette::LIGHT;

    fn names_along(shown: Shown) -> Vec<String> {
        let rows = [(0, "", 100, 50), (1, "added", 0, 30), (1, "kept", 20, 20), (1, "removed", 80, 0)];
        let labels = rows.iter().map(|(_, name, ..)| Label { name: name.to_string(), ..Label::default() }).collect();
        let rows = (0..)
            .zip(rows)
            .map(|(label, (depth, _, base, new))| Change { depth, key: label.into(), label, base, new })
            .collect();
        let flame = flame(&Bulk { header: BulkHeader { labels, ..BulkHeader::default() }, rows }, shown);
        let name_at = |x| {
            let place = flame.hit(Axis { view: flame.extent, left: 0.0, width: 100.0 }, x, 1.5 * ROW_HEIGHT)?;
            Some(flame.label(flame.get(place)?)?.name.clone())
        };
        [10.0, 40.0, 90.0].map(|x| name_at(x).unwrap_or_default()).into()
    }

    #[test]
    fn removed_code_stays_visible_and_the_sides_share_a_scale() {
        assert_eq!(names_along(Shown::Both), ["added", "kept", "removed"]);
        assert_eq!(names_along(Shown::Base), ["kept", "removed", "removed"]);
        assert_eq!(names_along(Shown::New), ["added", "kept", ""]);
    }

    #[test]
    fn only_a_change_has_a_colour() {
        assert_eq!(
            [[0, 9], [9, 0], [100, 102]].map(|[base, new]| LIGHT.of_change(base, new)),
            [LIGHT.added, LIGHT.removed, LIGHT.line]
        );
    }
}
