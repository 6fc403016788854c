//! A query over both runs that returns a comparison's amounts. It matches functions by their exact names.

use std::collections::BTreeMap;

use fathom_schemas::compare::{Baseline, Subject};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::text::sql_string;
use fathom_schemas::view::{Grouping, Page, ViewState};

use super::matching::Matcher;
use super::{Sides, iterations};
use crate::analysis::{FUNCTION, UNSAMPLED_KERNEL, unsampled_kernel_ns};
use crate::profile::Selection;
use crate::sql::MAX_QUERY_BYTES;
use crate::{Result, analysis};

/// The expression that gives the base's modules the names that they have in the new run.
fn module_of_base(sides: &[Selection; 2]) -> String {
    let matcher = Matcher::of(sides);
    let names = sides[0].profile.functions.all.iter().zip(&matcher.ids[0]);
    let names = names.map(|(own, &id)| (&own.label.module, &matcher.functions.get(id).label.module));
    let is_gone = |module: &String| sides[1].profile.code.modules.iter().all(|row| row.name != *module);
    let renamed: BTreeMap<_, _> = names.filter(|(own, new)| own != new && is_gone(own)).collect();
    let cases: String =
        renamed.iter().map(|(own, new)| format!(" when {} then {}", sql_string(own), sql_string(new))).collect();
    if cases.is_empty() { "module".to_owned() } else { format!("case module{cases} else module end as module") }
}

/// The iterations that count, with those that follow one another as one where their weights can be added first.
fn stretches(parts: &[Selection], are_kept_apart: bool) -> Vec<&[Selection]> {
    let follows =
        |a: &Selection, b: &Selection| a.range().map(|range| range.end_ns) == b.range().map(|range| range.start_ns);
    parts.chunk_by(|a, b| !are_kept_apart && follows(a, b)).collect()
}

pub fn as_sql(both @ Sides(sides): &Sides, baseline: &Baseline) -> Result<String> {
    let (page, grouping, keys, value) = match baseline.subject {
        Subject::Function => (Page::BottomUp, Grouping::Function, FUNCTION.to_owned(), "self_weight"),
        Subject::Total => (Page::BottomUp, Grouping::Function, FUNCTION.to_owned(), "total_weight"),
        Subject::Module => (Page::BottomUp, Grouping::Module, "module".to_owned(), "self_weight"),
        Subject::Line => (Page::Compare, Grouping::Function, format!("{FUNCTION}, file, line"), "self_weight"),
        Subject::Lock => (Page::Threading, Grouping::Function, "kind, object".to_owned(), "wait_ns"),
    };
    let (is_of_locks, is_normalised) = (baseline.subject == Subject::Lock, baseline.is_normalised);
    let factor = if is_of_locks || is_normalised { 1.0 } else { both.factor(false)? };
    let mut selects = Vec::new();
    for (side, is_base) in sides.iter().zip([true, false]) {
        let parts = iterations(side);
        let own_keys = if is_base { keys.replace("module", &module_of_base(sides)) } else { keys.clone() };
        let scale = if is_base || factor == 1.0 { String::new() } else { format!(" * {factor}") };
        for stretch in stretches(&parts, is_normalised || side.is_of_a_moment()) {
            let ends = stretch.first().and_then(Selection::range).zip(stretch.last().and_then(Selection::range));
            let mut view = ViewState { page, grouping, filter: side.filter.clone(), ..ViewState::default() };
            view.filter.samples.range = ends
                .filter(|_| side.profile.manifest().has_times())
                .map(|(first, last)| TimeRange::between(first.start_ns, last.end_ns));
            // No table has this time, since it has no samples.
            let unsampled_ns: i64 = stretch.iter().filter(|_| !is_of_locks).map(unsampled_kernel_ns).sum();
            let whole = match (is_normalised, is_of_locks) {
                (false, _) => String::new(),
                (true, true) => " / sum(wait_ns) over ()".to_owned(),
                (true, false) => format!(" / {}", (stretch[0].total() + unsampled_ns).max(1)),
            };
            let amounts = |value: &str| {
                let mean = format!("{value} / {}.0{scale}{whole}", parts.len());
                if is_base { format!("{mean} as base, 0 as new") } else { format!("0 as base, {mean} as new") }
            };
            let query = analysis::as_sql(&side.profile, &view)?.replace('\n', "\n    ");
            selects.push(format!("  select {own_keys}, {} from (\n    {query}\n  )", amounts(value)));
            if unsampled_ns > 0 {
                let others: String = keys.split(", ").skip(1).map(|key| format!(", null as {key}")).collect();
                let name = sql_string(UNSAMPLED_KERNEL);
                selects.push(format!("  select {name}{others}, {}", amounts(&unsampled_ns.to_string())));
            }
        }
    }
    let query = format!(
        "select {keys}, sum(base) as base, sum(new) as new from (\n{}\n) sides\ngroup by {keys}\norder by abs(sum(sides.new) - sum(sides.base)) desc",
        selects.join("\n  union all\n")
    );
    if query.len() > MAX_QUERY_BYTES {
        return Err("these runs have too many iterations for a query that takes each apart. Choose a range"
            .to_owned()
            .into());
    }
    Ok(query)
}

#[cfg(test)]
mod tests {
    use fathom_schemas::stored::{Mark, mark_kind};
    use fathom_store::Results;

    use super::*;
    use crate::compare::compare;
    use crate::profile::Detail;
    use crate::profile::testing::{add_commit, block_on, commit_of};
    use crate::{Library, sql};

    #[test]
    fn the_query_has_the_rows_of_the_table_when_an_iteration_was_paused_and_when_normalised() {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        let runs = [1, 3].map(|weight| {
            let mut commit = commit_of(&format!("a;b 5\na {weight}\na;b 100\na 7\na;b 20\na;libc:b {weight}"));
            let tally = commit.tally.as_mut().unwrap();
            (tally.repeated_ns, tally.exit_code) = (vec![2_000_000, 4_000_000], Some(0));
            commit.marks.push(Mark {
                kind: mark_kind::PAUSED.into(),
                start_ns: 2_500_000,
                duration_ns: 9,
                ..Mark::default()
            });
            add_commit(&results, &commit)
        });
        let library = Library::new(results, Detail::Samples);
        block_on(async {
            let (base, new) = (library.open(&runs[0]).await.unwrap(), library.open(&runs[1]).await.unwrap());
            let sides = Sides::new(Selection::whole(&new).await.unwrap(), &base, None).await.unwrap();
            for (subject, is_normalised) in
                [(Subject::Function, false), (Subject::Function, true), (Subject::Total, true)]
            {
                let baseline = Baseline { subject, is_normalised, ..Baseline::default() };
                let (shown, query) = (compare(&sides, &baseline).unwrap(), as_sql(&sides, &baseline).unwrap());
                let returned = sql::run(library.results(), None, &query, sql::Limits::default()).await.unwrap().table;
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
