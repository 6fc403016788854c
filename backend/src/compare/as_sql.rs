//! A query over both runs that returns a comparison's amounts. It matches functions by their exact names.

use std::collections::BTreeMap;

use fathom_schemas::compare::{Baseline, Subject};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::sql_string;
use fathom_schemas::view::{Grouping, Page, ViewState};

use super::basis::Basis;
use super::per_side::{PerSide, Side};
use super::sides::{Sides, iterations};
use crate::analyses::hotspots::{UNSAMPLED_KERNEL, unsampled_kernel_ns};
use crate::analyses::memory_consumption::is_of_one_moment;
use crate::analyses::{FUNCTION_COLUMNS, view_sql};
use crate::model::Selection;
use crate::sql::MAX_QUERY_BYTES;
use crate::{Error, Result};

/// The view whose query gives one side's rows, and the columns of that query which are compared.
struct SideView {
    page: Page,
    grouping: Grouping,
    keys: String,
    value: &'static str,
}

impl SideView {
    fn of(subject: Subject) -> SideView {
        let view = SideView {
            page: Page::BottomUp,
            grouping: Grouping::Function,
            keys: FUNCTION_COLUMNS.to_owned(),
            value: "self_weight",
        };
        match subject {
            Subject::Function => view,
            Subject::Total => SideView { value: "total_weight", ..view },
            Subject::Module => SideView { grouping: Grouping::Module, keys: "module".to_owned(), ..view },
            Subject::Line => SideView { page: Page::Compare, keys: format!("{FUNCTION_COLUMNS}, file, line"), ..view },
            Subject::Lock => {
                SideView { page: Page::Threading, keys: "kind, object".to_owned(), value: "wait_ns", ..view }
            }
        }
    }

    /// The query over some consecutive iterations of `selection`.
    fn query(&self, selection: &Selection, iterations: &[Selection]) -> Result<String> {
        let mut filter = selection.filter.clone();
        let first = iterations.first().and_then(Selection::range);
        let last = iterations.last().and_then(Selection::range);
        filter.samples.range = match first.zip(last) {
            Some((first, last)) if selection.profile.manifest().has_times() => {
                Some(TimeRange::between(first.start_ns, last.end_ns))
            }
            _ => None,
        };
        view_sql(
            &selection.profile,
            &ViewState { page: self.page, grouping: self.grouping, filter, ..ViewState::default() },
        )
    }
}

/// The expression that gives the base's modules the names that they have in the new run.
fn module_of_base(sides: &Sides) -> String {
    let PerSide { base, new } = &sides.selections;
    let matcher = sides.matcher();
    let mut new_names = BTreeMap::new();
    for (function, &id) in base.profile.functions.all.iter().zip(&matcher.ids.base) {
        let name = &function.label.module;
        let new_name = &matcher.functions.get(id).label.module;
        if name != new_name && new.profile.code.modules.iter().all(|module| module.name != *name) {
            new_names.insert(name, new_name);
        }
    }
    let cases: String = new_names
        .iter()
        .map(|(name, new_name)| format!(" when {} then {}", sql_string(name), sql_string(new_name)))
        .collect();
    if cases.is_empty() { "module".to_owned() } else { format!("case module{cases} else module end as module") }
}

fn are_consecutive(earlier: &Selection, later: &Selection) -> bool {
    earlier.range().map(|range| range.end_ns) == later.range().map(|range| range.start_ns)
}

/// The SELECTs whose sum is one side's mean iteration.
fn selects_of(sides: &Sides, side: Side, subject: Subject, basis: &Basis, view: &SideView) -> Result<Vec<String>> {
    let selection = &sides.selections[side];
    let iterations = iterations(selection);
    let compares_samples = subject != Subject::Lock;
    let factor = if compares_samples && !basis.is_normalised { sides.factor(basis.is_normalised)? } else { 1.0 };
    let keys = match side {
        Side::Base => view.keys.replace("module", &module_of_base(sides)),
        Side::New => view.keys.clone(),
    };
    // Consecutive iterations share a SELECT, where their weights can be added first.
    let requests = basis.requests.as_ref().map(|requests| &requests[side]).filter(|_| !basis.is_normalised);
    let has_one_count = requests.is_none_or(|requests| requests.iter().all(|count| *count == requests[0]));
    let can_merge = !basis.is_normalised && has_one_count && !is_of_one_moment(selection);
    let mut selects = Vec::new();
    let mut first_of_group = 0;
    for group in iterations.chunk_by(|earlier, later| can_merge && are_consecutive(earlier, later)) {
        let unsampled_ns: i64 = if compares_samples { group.iter().map(unsampled_kernel_ns).sum() } else { 0 };
        let mut scaling = format!(" / {}.0", iterations.len());
        if side == Side::New && factor != 1.0 {
            scaling += &format!(" * {factor}");
        }
        if let Some(requests) = requests {
            scaling += &format!(" / {}", requests[first_of_group]);
        }
        first_of_group += group.len();
        if basis.is_normalised && compares_samples {
            scaling += &format!(" / {}", (group[0].total() + unsampled_ns).max(1));
        } else if basis.is_normalised {
            scaling += " / sum(wait_ns) over ()";
        }
        let amounts = |value: &str| match side {
            Side::Base => format!("{value}{scaling} as base, 0 as new"),
            Side::New => format!("0 as base, {value}{scaling} as new"),
        };
        let query = view.query(selection, group)?.replace('\n', "\n    ");
        selects.push(format!("  select {keys}, {} from (\n    {query}\n  )", amounts(view.value)));
        // No table has this time, since it has no samples.
        if unsampled_ns > 0 {
            let name = sql_string(UNSAMPLED_KERNEL);
            let other_keys: String = view.keys.split(", ").skip(1).map(|key| format!(", null as {key}")).collect();
            selects.push(format!("  select {name}{other_keys}, {}", amounts(&unsampled_ns.to_string())));
        }
    }
    Ok(selects)
}

pub fn as_sql(sides: &Sides, baseline: &Baseline) -> Result<String> {
    let view = SideView::of(baseline.subject);
    let basis = Basis::of(&sides.selections, baseline)?;
    let mut selects = selects_of(sides, Side::Base, baseline.subject, &basis, &view)?;
    selects.extend(selects_of(sides, Side::New, baseline.subject, &basis, &view)?);
    let union = selects.join("\n  union all\n");
    let keys = view.keys;
    let query = format!(
        "select {keys}, sum(base) as base, sum(new) as new from (\n{union}\n) sides\n\
         group by {keys}\norder by abs(sum(sides.new) - sum(sides.base)) desc"
    );
    if query.len() > MAX_QUERY_BYTES {
        return Err(Error::request(
            "these runs have too many iterations for a query that takes each apart. Choose a range",
        ));
    }
    Ok(query)
}

#[cfg(test)]
mod tests {
    use fathom_schemas::stored::{Mark, mark_kind};
    use fathom_schemas::view::Query;
    use fathom_store::Results;

    use super::*;
    use crate::analyses::select_unfiltered;
    use crate::compare::compare;
    use crate::model::Detail;
    use crate::model::RunCache;
    use crate::model::testing::{add_commit, block_on, commit_of};
    use crate::sql;

    #[test]
    fn the_query_has_the_rows_of_the_table_when_an_iteration_was_paused_and_when_normalised_or_per_request() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        let runs = [1, 3].map(|weight| {
            let mut commit = commit_of(&format!("a;b 5\na {weight}\na;b 100\na 7\na;b 20\na;libc:b {weight}"));
            let tally = commit.tally.as_mut().unwrap();
            tally.repeated_ns = vec![2_000_000, 4_000_000];
            tally.exit_code = Some(0);
            commit.marks.push(Mark {
                kind: mark_kind::PAUSED.into(),
                start_ns: 2_500_000,
                duration_ns: 9,
                ..Mark::default()
            });
            add_commit(&results, &commit)
        });
        let cache = RunCache::new(results, Detail::Samples);
        block_on(async {
            let base = cache.open(&runs[0]).await.unwrap();
            let new = cache.open(&runs[1]).await.unwrap();
            let sides = Sides::new(select_unfiltered(&new).await.unwrap(), &base, None).await.unwrap();
            for keys in ["", "normalised=true", "by=total&normalised=true", "base-work=4&work=10"] {
                let baseline = Query::parse(keys).view().unwrap().baseline;
                let subject = baseline.subject;
                let shown = compare(&sides, &baseline).unwrap();
                let query = as_sql(&sides, &baseline).unwrap();
                let returned = sql::run(cache.results(), None, &query, sql::Limits::default()).await.unwrap().table;
                let [shown, returned] = [shown.table(subject, &shown.rows), returned].map(|table| {
                    let columns = ["function", "module", "base", "new"].map(|name| table.column(name).unwrap());
                    let cell = |value: &fathom_schemas::table::Value| {
                        value.number().map_or(value.text(), |it| format!("{it:.6}"))
                    };
                    std::collections::BTreeSet::from_iter(table.rows.iter().map(|row| columns.map(|at| cell(&row[at]))))
                });
                assert!(shown.len() == 3 && shown == returned, "{shown:?}\n{returned:?}\n{query}");
            }
        });
    }
}
