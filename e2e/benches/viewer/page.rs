//! What the browser asks for at each step of a visit, timed to the last byte of the replies.

use std::time::{Duration, Instant};

use fathom_e2e::Server;
use fathom_schemas::api::{Node, Overview};
use fathom_schemas::filter::TimeRange;
use fathom_schemas::view::{PathKey, Query};

const TRACKS: &str =
    "buckets=1000&lane=all&lane=p0&lane=t0&lane=t1&lane=t2&lane=t3&lane=t4&lane=t5&lane=t6&lane=t7&lane=t8&lane=t9";

pub struct Step {
    pub name: &'static str,
    pub took: Duration,
    pub bytes: usize,
}

pub struct Page<'a> {
    pub server: &'a Server,
    pub run: &'a str,
}

fn parameter(key: &str, value: impl std::fmt::Display) -> String {
    Query::default().with(key, [value]).to_string()
}

impl Page<'_> {
    /// Sends the requests at once, as a browser does.
    fn step(&self, name: &'static str, paths: &[String]) -> Step {
        let started = Instant::now();
        let bytes = std::thread::scope(|scope| {
            let get = |path| scope.spawn(move || self.server.get(&format!("{path}&run={}", self.run)).len());
            paths.iter().map(get).collect::<Vec<_>>().into_iter().map(|reply| reply.join().unwrap()).sum()
        });
        Step { name, took: started.elapsed(), bytes }
    }

    /// The server must not have opened the run yet.
    pub fn open(&self) -> Step {
        self.step("Open: overview and flame graph", &["overview?".into(), "flame?".into()])
    }

    /// No step repeats the filter of another, so that none is answered from the server's cache.
    pub fn explore(&self) -> Vec<Step> {
        let of_run = |route: &str| format!("{route}?run={}", self.run);
        let span = serde_json::from_slice::<Overview>(&self.server.get(&of_run("overview"))).unwrap().span;
        let range_in_thousandths =
            |from: i64, to: i64| TimeRange::between(span.end_ns / 1000 * from, span.end_ns / 1000 * to);
        // Nearly all of the run, which is the most work that a range can ask for.
        let mut ranges = (1..).map(|from| parameter("range", range_in_thousandths(from, 990)));
        let mut with_new_range = |route: &str| vec![format!("{route}&{}", ranges.next().unwrap())];

        let graph = self.server.bulk::<Node>(&of_run("flame"));
        let branch = graph.rows.iter().rfind(|row| row.total >= graph.header.total / 20).unwrap();
        let zoom = parameter("zoom", PathKey { depth: branch.depth, hash: branch.key });
        let busiest = graph.rows.iter().filter(|row| row.depth > 1).max_by_key(|row| row.total).unwrap();
        let hottest = graph.rows.iter().max_by_key(|row| row.own).unwrap();
        let function_of = |row: &Node| graph.header.labels[row.label as usize].function().unwrap();
        let trunk = function_of(busiest);
        let function = parameter("function", function_of(hottest));
        let with_shape = |shape: &str| vec![format!("flame?{shape}"), format!("timeline?{TRACKS}&{shape}")];
        let transform = |kind: &str| with_shape(&parameter("transform", format!("{kind}:{trunk}")));
        let viewport =
            |range| ["timeline", "chart"].map(|route| format!("{route}?{TRACKS}&{}", parameter("viewport", range)));

        let steps = [
            ("Timeline, 12 tracks", vec![format!("timeline?{TRACKS}")]),
            ("Zoom the flame graph", vec![format!("flame?{zoom}")]),
            ("Range of 99%", with_new_range("flame?")),
            ("Range of 10%", vec![format!("flame?{}", parameter("range", range_in_thousandths(400, 500)))]),
            ("Three threads", vec!["flame?thread=0&thread=7&thread=150".into()]),
            ("One process", vec!["flame?process=0".into()]),
            ("Search", with_shape("search=probe_1")),
            ("One module", with_shape("module=libquery.so")),
            ("User frames only", with_shape("stacks=user-only")),
            ("Inlined frames off", with_shape("hide-inlined=true")),
            ("Focus", transform("focus")),
            ("Merge", transform("merge")),
            ("Drop", transform("drop")),
            ("Collapse recursion", transform("collapse-recursion")),
            ("Collapse library", transform("collapse-library")),
            ("Inverted flame graph, new range", with_new_range("flame?inverted=true")),
            ("Summary, new range", with_new_range("summary?")),
            ("Bottom-up, new range", with_new_range("groups?")),
            ("Bottom-up by thread, new range", with_new_range("groups?group=thread")),
            ("Top-down tree, new range", with_new_range("tree?")),
            ("Call stacks, new range", with_new_range(&format!("stacks?{function}"))),
            ("Caller/Callee, new range", {
                let query = with_new_range(&function).remove(0);
                ["functions", "callers", "callees"].map(|route| format!("{route}?{query}")).to_vec()
            }),
            ("Source, new range", with_new_range(&format!("source?{function}"))),
            ("Timeline and flame chart, 90%", viewport(range_in_thousandths(50, 950)).to_vec()),
            ("Timeline and flame chart, 1%", viewport(range_in_thousandths(500, 510)).to_vec()),
        ];
        steps.iter().map(|(name, paths)| self.step(name, paths)).collect()
    }

    pub fn sql(&self, name: &'static str, query: &str) -> Step {
        self.step(name, &[format!("sql?{}", parameter("sql", query))])
    }
}
