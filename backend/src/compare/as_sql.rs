//! A query over both runs that returns a comparison's amounts. It matches rows by their exact names.

use fathom_schemas::compare::Subject;
use fathom_schemas::filter::TimeRange;
use fathom_schemas::view::{Grouping, Page, ViewState};

use super::{Sides, iterations};
use crate::profile::Selection;
use crate::{Result, analysis};

pub fn as_sql(Sides(sides): &Sides, subject: Subject) -> Result<String> {
    let (page, grouping, keys, value) = match subject {
        Subject::Function => (Page::BottomUp, Grouping::Function, "function", "self_weight"),
        Subject::Total => (Page::BottomUp, Grouping::Function, "function", "total_weight"),
        Subject::Module => (Page::BottomUp, Grouping::Module, "module", "self_weight"),
        Subject::Line => (Page::Compare, Grouping::Function, "function, file, line", "self_weight"),
        Subject::Lock => (Page::Threading, Grouping::Function, "kind, object", "wait_ns"),
    };
    let rows = |side: &Selection, is_base: bool| {
        let parts = iterations(side);
        let ends = parts.first().and_then(Selection::range).zip(parts.last().and_then(Selection::range));
        let whole = ends
            .filter(|_| side.profile.manifest().has_times())
            .map(|(first, last)| TimeRange::between(first.start_ns, last.end_ns));
        let ranges = if side.is_of_a_moment() { parts.iter().map(Selection::range).collect() } else { vec![whole] };
        let mean = format!("{value} / {}.0", parts.len());
        let (base, new) = if is_base { (mean.as_str(), "0") } else { ("0", mean.as_str()) };
        let select = |range| {
            let mut view = ViewState { page, grouping, filter: side.filter.clone(), ..ViewState::default() };
            view.filter.samples.range = range;
            let query = analysis::as_sql(&side.profile, &view)?.replace('\n', "\n    ");
            Ok(format!("  select {keys}, {base} as base, {new} as new from (\n    {query}\n  )"))
        };
        ranges.into_iter().map(select).collect::<Result<Vec<_>>>().map(|selects| selects.join("\n  union all\n"))
    };
    let (base, new) = (rows(&sides[0], true)?, rows(&sides[1], false)?);
    Ok(format!(
        "select {keys}, sum(base) as base, sum(new) as new from (\n{base}\n  union all\n{new}\n) sides\ngroup by {keys}\norder by abs(sum(sides.new) - sum(sides.base)) desc"
    ))
}
