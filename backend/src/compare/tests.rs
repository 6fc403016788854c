//! Comparisons of small runs that are written as text.

use std::sync::Arc;

use fathom_schemas::compare::Baseline;
use fathom_schemas::view::Query;

use super::*;
use crate::analyses::select;
use crate::model::Profile;
use crate::model::testing::{add_run, block_on};

/// Each line of a run is repeated, so that it has enough samples for a verdict.
fn sides(base: &str, new: &str, filter: &str) -> Sides {
    let many = |text: &str| text.split('|').map(|line| format!("{line} 1\n").repeat(200)).collect::<String>();
    let folder = tempfile::tempdir().unwrap();
    let filter = Query::parse(filter).view().unwrap().filter;
    let [base, new] = [base, new].map(|text| {
        let run = add_run(&fathom_store::Results::new(folder.path()), &many(text));
        let mut profile = Profile::open(&run, crate::model::Detail::Samples).unwrap();
        profile.snapshot.manifest.status = fathom_schemas::manifest::Status::Complete;
        Arc::new(profile)
    });
    block_on(async { Sides::new(select(&new, &filter).await?, &base, None).await }).unwrap()
}

fn verdicts(sides: &Sides, query: &str) -> String {
    let mut rows = compare(sides, &Query::parse(query).view().unwrap().baseline).unwrap().rows;
    rows.sort_by_key(|row| row.label.name.clone());
    rows.iter().map(|row| format!("{} {}", row.label.name, row.verdict.name())).collect::<Vec<_>>().join("|")
}

#[test]
fn functions_match_despite_suffixes_and_inlining() {
    let sides =
        sides("main;parse.isra.0|main;draw;fill|main;old", "main;parse.constprop.2|main;draw;+fill|main;new", "");
    assert_eq!(verdicts(&sides, ""), "fill same|new slower|old faster|parse same");
    assert_eq!(verdicts(&sides, "by=module"), "app same");
}

#[test]
fn each_row_has_its_source_on_the_side_that_sampled_it() {
    let sides = sides("main;old.isra.0|main;both.part.1", "main;new|main;both.part.2", "");
    let shown = |query: &str| {
        let found = source(&sides, &Query::parse(query).view().unwrap())?;
        Ok::<_, crate::Error>(format!("{} in {}", found.function.name, found.base.map_or("new", |_| "base")))
    };
    assert_eq!(shown("function=app/old").unwrap(), "old.isra.0 in base");
    assert_eq!(shown("function=app/new&base-source=true").unwrap(), "new in new");
    assert_eq!(shown("function=app/both").unwrap(), "both.part.2 in new");
    assert_eq!(shown("function=app/both&base-source=true").unwrap(), "both.part.1 in base");
    assert!(shown("function=app/neither").unwrap_err().to_string().contains("no sample has `neither`"));
}

#[test]
fn functions_of_one_name_are_compared_apart() {
    let sides = sides("step@/v1/a.c|step@/v1/b.c", "step@/v2/a.c|step@/v2/b.c|step@/v2/b.c", "");
    assert_eq!(verdicts(&sides, ""), "step (a.c) same|step (b.c) slower");
}

#[test]
fn a_transform_goes_to_the_same_function_of_the_base() {
    let sides = sides("step@a.c|main", "step@a.c|step@b.c|main", "transform=drop:app/step (a.c)");
    assert_eq!(verdicts(&sides, ""), "main same|step (b.c) slower");
}

#[test]
fn a_filter_that_keeps_nothing_of_one_side_gives_no_verdict() {
    let sides = sides("main;old", "main;new", "search=new");
    assert_eq!(verdicts(&sides, ""), "new incomparable");
    assert!(compare(&sides, &Baseline::default()).unwrap().notes().contains("keeps nothing of"));
}

#[test]
fn normalised_shares_ignore_the_length_of_a_run() {
    let sides = sides("main;a|main;b", "main;a|main;a|main;b|main;b", "");
    assert_eq!(verdicts(&sides, "by=total"), "a slower|b slower|main slower");
    assert_eq!(verdicts(&sides, "by=total&normalised=true"), "a same|b same|main same");
}

#[test]
fn removed_code_keeps_its_box_in_either_direction() {
    let sides = sides("main;old|main;both", "main;both|main;both", "");
    let boxes = |query: &str| {
        let bulk = changes(&sides, &Query::parse(query).view().unwrap()).unwrap();
        let name = |row: &fathom_schemas::compare::Change| {
            if row.depth == 0 { "" } else { &bulk.header.labels[row.label as usize].name }
        };
        bulk.rows.iter().map(|row| format!("{} {} {}", name(row), row.base, row.new)).collect::<Vec<_>>().join("|")
    };
    assert_eq!(boxes(""), " 400 400|main 400 400|both 200 400|old 200 0");
    assert_eq!(boxes("inverted=true"), " 400 400|both 200 400|main 200 400|old 200 0|main 200 0");
}
