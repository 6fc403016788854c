//! Over random runs and filters, each view and the query that it offers have the same rows.

use std::collections::BTreeMap;

use fathom_schemas::api::{Bulk, CodeKind, Label, Node};
use fathom_schemas::table::Value;
use fathom_schemas::view::{Grouping, Page, Query, ViewState};
use fathom_store::{Results, Run};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::analyses::hotspots::{self, Side, TreeRequest, Unfolding};
use crate::analyses::{self, threading, view_sql};
use crate::model::testing::{add_commit, block_on, commit_of};
use crate::model::{Detail, RunCache, Selection};
use crate::sql;

/// Each row's key, with its figures.
type Rows = BTreeMap<String, Vec<i64>>;

const FRAMES: [&str; 9] =
    ["main", "it's", "step@left.c", "step@right.c", "walk+add", "walk+walk", "libc:walk", "libc:qsort", "kernel:fault"];
const FILTERS: [&str; 14] = [
    "thread=1",
    "thread=2",
    "process=0",
    "range=1000000-7000000",
    "search=WALK",
    "module=app",
    "stacks=user-only",
    "hide-inlined=true",
    "transform=merge:/walk",
    "transform=focus:app/step",
    "transform=drop:/step (left.c)",
    "transform=collapse-recursion:/it's",
    "transform=collapse-library:libc.so/",
    "interpreter=true",
];
const SPANS: [&str; 6] = ["run work", "run spin", "mutex gate by 0", "condvar queue by 1", "sleep -", "preempted -"];
const WAIT_FILTERS: [&str; 5] =
    ["thread=1", "range=4000000-21000000", "search=mutex", "busy-cpus=1", "transform=drop:/work"];

fn keyed(rows: impl IntoIterator<Item = (String, Vec<i64>)>) -> Rows {
    let mut all = Rows::new();
    for (key, figures) in rows {
        assert!(all.insert(key.clone(), figures).is_none(), "two rows are `{key}`");
    }
    all
}

fn key_of(label: &Label) -> String {
    format!("{}|{}|{}", label.plain_name(), label.variant.as_deref().unwrap_or_default(), label.module)
}

fn labelled(bulk: &Bulk<Node>) -> impl Iterator<Item = (&Label, &Node)> {
    bulk.rows.iter().map(|row| (&bulk.header.labels[row.label as usize], row))
}

fn top_down(selection: &Selection) -> Rows {
    let request = TreeRequest { is_inverted: false, path: None, unfolding: Unfolding::Wide(0.0) };
    let bulk = hotspots::tree(selection, request);
    let mut path = Vec::new();
    keyed(labelled(&bulk).map(|(label, row)| {
        path.truncate(row.depth as usize - 1);
        path.push(label);
        let joined = |part: fn(&Label) -> &str| path.iter().map(|label| part(label)).collect::<Vec<_>>().join(";");
        (format!("{}|{}", joined(|label| &label.name), joined(|label| &label.module)), vec![row.own, row.total])
    }))
}

fn shown(selection: &Selection, view: &ViewState) -> Rows {
    let place = |file: &Option<String>, line: Option<u32>| {
        format!("{}|{}", file.as_deref().unwrap_or_default(), line.map(|line| line.to_string()).unwrap_or_default())
    };
    match (view.page, view.grouping, &view.function) {
        (Page::BottomUp, Grouping::Function, _) => keyed(
            labelled(&hotspots::functions(selection)).map(|(label, row)| (key_of(label), vec![row.own, row.total])),
        ),
        (Page::BottomUp, Grouping::Package, _) => {
            let packages = hotspots::groups(selection, Grouping::Package);
            let key = |label: &Label| format!("{}|{}", label.name, CodeKind::of_package_row(label).name());
            keyed(labelled(&packages).map(|(label, row)| (key(label), vec![row.own, row.total])))
        }
        (Page::BottomUp, grouping, _) => {
            let groups = hotspots::groups(selection, grouping);
            let name = |label: &Label| match label.name.strip_prefix("CPU ").unwrap_or(&label.name) {
                "[no source file]" | "[unknown]" | "[outside any task]" | "[outside any frame]" => String::new(),
                name => name.replace(" (", "|").replace(')', ""),
            };
            keyed(labelled(&groups).map(|(label, row)| (name(label), vec![row.own])))
        }
        (Page::TopDown, ..) => top_down(selection),
        (Page::CallerCallee, _, Some(function)) => {
            keyed([(Side::Callers, "caller"), (Side::Callees, "callee")].into_iter().flat_map(|(side, word)| {
                let bulk = hotspots::neighbours(selection, function, side);
                Vec::from_iter(
                    labelled(&bulk).map(|(label, row)| (format!("{word}|{}", key_of(label)), vec![row.total])),
                )
            }))
        }
        (Page::Source, _, function) => {
            let lines = hotspots::source(selection, function.as_ref()).map(|view| view.lines).unwrap_or_default();
            keyed(lines.iter().map(|cost| (place(&cost.file, cost.line), vec![cost.own, cost.total])))
        }
        (Page::Compare, ..) => keyed(
            hotspots::lines(selection)
                .iter()
                .map(|(label, cost)| (format!("{}|{}", key_of(label), place(&cost.file, cost.line)), vec![cost.own])),
        ),
        (Page::Threading, ..) => keyed(threading::locks(selection, usize::MAX).unwrap().rows.iter().map(|lock| {
            let figures = vec![lock.cost.idle_ns, lock.cost.wait_ns, lock.cost.count, lock.cost.threads.into()];
            (format!("{}|{}|{}", lock.object.kind.name(), lock.object.name, lock.cost.is_for_work()), figures)
        })),
        _ => keyed(selection.by_stack().iter().map(|&(stack, weight)| {
            (fathom_schemas::sql::global_id(selection.profile.snapshot.run.number(), stack.0).to_string(), vec![weight])
        })),
    }
}

async fn returned(cache: &RunCache, run: &Run, query: &str) -> Rows {
    let answer = sql::run(cache.results(), Some(std::slice::from_ref(run)), query, sql::Limits::default()).await;
    let table = answer.unwrap_or_else(|error| panic!("{error}\n{query}")).table;
    let is_figure = |name: &str| name.ends_with("weight") || ["idle_ns", "wait_ns", "waits", "threads"].contains(&name);
    keyed(table.rows.iter().map(|row| {
        let cells =
            table.columns.iter().zip(row).filter(|(name, _)| !["thread_id", "process_id"].contains(&name.as_str()));
        let (figures, key): (Vec<_>, Vec<_>) = cells.partition(|(name, _)| is_figure(name));
        let text = |value: &Value| if *value == Value::Null { String::new() } else { value.text() };
        let key: Vec<String> = key.into_iter().map(|(_, value)| text(value)).collect();
        (key.join("|"), figures.into_iter().map(|(_, value)| value.number().unwrap() as i64).collect())
    }))
}

fn assert_views_agree(results: Results, run: &Run, filter: &str, function: &str, more_pages: &[&str]) {
    let cache = RunCache::new(results, Detail::Samples);
    let groupings = Grouping::ALL.iter().map(|grouping| format!("bottom-up&group={}", grouping.name()));
    let pages = ["top-down", "caller-callee", "source", "flame-graph", "compare"].iter().chain(more_pages);
    block_on(async {
        let profile = cache.open(run).await.unwrap();
        for page in groupings.chain(pages.map(|page| page.to_string())) {
            let view = Query::parse(&format!("view={page}&function={function}&{filter}")).view().unwrap();
            let selection = analyses::select(&profile, &view.filter).await.unwrap();
            let query = view_sql(&profile, &view).unwrap();
            assert_eq!(shown(&selection, &view), returned(&cache, run, &query).await, "{page} {filter}\n{query}");
        }
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, max_shrink_iters: 20, rng_seed: proptest::test_runner::RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn over_samples(
        stacks in prop::collection::vec((prop::collection::vec(select(&FRAMES[..]), 1..6), 1..50i64), 8..30),
        filter in subsequence(&FILTERS[..], 0..4),
        function in select(&["app/walk", "app/it's", "app/step (right.c)", "libc.so/libc.so"][..]),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        let lines: Vec<_> = stacks.iter().map(|(frames, weight)| format!("{} {weight}", frames.join(";"))).collect();
        let mut commit = commit_of(&format!("{}\nstep@left.c;step@right.c 1", lines.join("\n")));
        // A third of the samples are of another process.
        commit.processes.push(fathom_schemas::stored::Process { id: 1, pid: 20, name: "other".into(), ..Default::default() });
        commit.threads.push(fathom_schemas::stored::Thread { id: 2, process: 1, tid: 20, name: "other".into(), ..Default::default() });
        for sample in commit.samples.iter_mut().step_by(3) {
            sample.thread = 2;
        }
        add_commit(&results, &commit_of("other 1"));
        let run = add_commit(&results, &commit);
        assert_views_agree(results, &run, &filter.join("&"), function, &[]);
    }

    #[test]
    fn over_waits(
        threads in prop::collection::vec(prop::collection::vec((select(&SPANS[..]), 1..9i64), 2..8), 2..4),
        event in select(&["cpu_time", "wait_time", "wall_time", "blame", "critical_path"][..]),
        filter in subsequence(&WAIT_FILTERS[..], 0..3),
    ) {
        let line = |spans: &Vec<(&str, i64)>| {
            let starts = spans.iter().scan(0, |at, (_, length)| Some(std::mem::replace(at, *at + length)));
            let spans = spans.iter().zip(starts).map(|((what, length), at)| format!("{at}-{} {what}", at + length));
            format!("thread: {}\n", spans.collect::<Vec<_>>().join(";"))
        };
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(folder.path());
        let run = crate::analyses::threading::testing::add_run(&results, &threads.iter().map(line).collect::<String>());
        assert_views_agree(results, &run, &format!("event={event}&{}", filter.join("&")), "app/work", &["threading"]);
    }
}
