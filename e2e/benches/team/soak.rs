//! The soak test: twenty clients and four collections at once. Any failed request or collection ends it with a panic.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fathom_e2e::{Bench, Server, memory_bytes};
use fathom_schemas::units::{bytes, count};
use fathom_schemas::view::Query;

use crate::growth::is_steady;

const CLIENTS: usize = 20;
/// An analysis, and a program for it.
const COLLECTIONS: [(&str, &str); 4] = [
    ("hotspots", "shares.c"),
    ("threading", "using.c"),
    ("memory-consumption", "allocating.cpp"),
    ("hpc", "vectors.c"),
];
/// The requests that each screen sends at once.
const SCREENS: [&[&str]; 8] = [
    &["overview?", "summary?", "sheet?", "timeline?buckets=1000&lane=all&lane=t0"],
    &["flame?", "timeline?buckets=1000&lane=all&lane=p0"],
    &["groups?", "stacks?function=/main"],
    &["tree?", "functions?"],
    &["flame?search=a&stacks=user-only", "chart?buckets=1000&lane=t0"],
    &["runs?", "history?function=/main"],
    &["flame?inverted=true", "log?"],
    &["sql?sql=select+function,sum(weight)+from+samples+group+by+1"],
];
/// One never ends, and one would take all memory.
const RUNAWAY_QUERIES: [&str; 2] = [
    "select sum(value % 7) from generate_series(1, 1000000000000000)",
    "select array_agg(value) from generate_series(1, 100000000000)",
];
const THINK_TIME: Duration = Duration::from_millis(500);
const READING_INTERVAL: Duration = Duration::from_millis(500);

/// Visits one screen after another until `end`, and returns how long each took.
fn browse(server: &Server, client: usize, end: Instant, requests: &AtomicU64) -> Vec<Duration> {
    let mut times = Vec::new();
    for step in (client..).take_while(|_| Instant::now() < end) {
        // Half of the clients follow the newest runs, which are live.
        let runs = server.json("runs");
        let runs = runs.as_array().unwrap();
        let index = if client.is_multiple_of(2) {
            runs.len() - 1 - step % COLLECTIONS.len()
        } else {
            (client + step / 8 * 7) % runs.len()
        };
        let run = runs[index]["facts"]["uuid"].as_str().unwrap();
        let started = Instant::now();
        let range = format!("range={}-{}", step % 50 * 1_000_000, i64::MAX / 2);
        std::thread::scope(|scope| {
            for route in SCREENS[step % SCREENS.len()] {
                requests.fetch_add(1, Relaxed);
                let address = format!("{route}&run={run}&{range}");
                scope.spawn(move || server.get(&address));
            }
        });
        times.push(started.elapsed());
        sleep(THINK_TIME);
    }
    times
}

fn send_runaway_queries(server: &Server) {
    for query in RUNAWAY_QUERIES {
        let started = Instant::now();
        let reply = server.call("GET", &format!("sql?{}", Query::default().with("sql", [query])), "");
        let message = String::from_utf8_lossy(reply.body());
        assert!(reply.status() == 400 && message.contains("limit"), "{message}");
        println!("A runaway query was stopped after {:.0?}: {message}", started.elapsed());
    }
}

/// What a process holds at one moment.
struct Usage {
    memory_bytes: u64,
    descriptors: u64,
    non_socket_descriptors: u64,
}

impl Usage {
    fn of(pid: u32) -> Usage {
        let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let targets: Vec<_> = entries.filter_map(|entry| entry.path().read_link().ok()).collect();
        let non_sockets = targets.iter().filter(|target| !target.to_string_lossy().starts_with("socket:"));
        Usage {
            memory_bytes: memory_bytes(pid, "RssAnon"),
            descriptors: targets.len() as u64,
            non_socket_descriptors: non_sockets.count() as u64,
        }
    }
}

/// A process whose usage must not grow.
struct Monitored {
    name: &'static str,
    pid: u32,
    before_load: Usage,
    readings: Vec<Usage>,
}

impl Monitored {
    fn new(name: &'static str, pid: u32) -> Monitored {
        Monitored { name, pid, before_load: Usage::of(pid), readings: Vec::new() }
    }

    /// Prints its usage, and returns whether that was steady.
    fn report(&self) -> bool {
        let series = |field: fn(&Usage) -> u64| self.readings.iter().map(field);
        let number = |value: u64| value.to_string();
        let mut passes = is_steady(&format!("The {}'s memory", self.name), series(|usage| usage.memory_bytes), bytes);
        passes &= is_steady("Its descriptors", series(|usage| usage.descriptors), number);
        passes &= is_steady("Those that are not sockets", series(|usage| usage.non_socket_descriptors), number);
        let after_load = Usage::of(self.pid);
        println!("Its descriptors at rest: {} before, {} after", self.before_load.descriptors, after_load.descriptors);
        passes
    }
}

pub fn run(length: Duration) -> bool {
    let bench = Bench::new();
    let programs = COLLECTIONS.map(|(analysis, source)| (analysis, bench.build(source, &[])));
    let collect = |analysis: &str, program: &str| bench.run(&["collect", analysis, "--quiet", "--", program]);
    for (analysis, program) in &programs {
        collect(analysis, program);
    }
    let server = Server::start(bench.fathom(&[]));
    let mut monitored = [Monitored::new("server", server.pid()), Monitored::new("daemon", bench.daemon_pid().unwrap())];
    let requests = AtomicU64::new(0);
    let end = Instant::now() + length;

    let mut times: Vec<Duration> = std::thread::scope(|scope| {
        let server = &server;
        let requests = &requests;
        let clients: Vec<_> =
            (0..CLIENTS).map(|client| scope.spawn(move || browse(server, client, end, requests))).collect();
        for (analysis, program) in &programs {
            scope.spawn(move || {
                while Instant::now() < end {
                    collect(analysis, program);
                }
            });
        }
        scope.spawn(|| send_runaway_queries(server));
        while Instant::now() < end {
            sleep(READING_INTERVAL);
            for process in &mut monitored {
                process.readings.push(Usage::of(process.pid));
            }
        }
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    let listed = bench.json(&["list"]);
    let runs = listed.as_array().unwrap();
    assert!(runs.iter().all(|run| run["status"] == "complete"), "{listed}");
    println!("{} requests and {} runs in {length:?}, and no error", count(requests.into_inner() as i64), runs.len());
    times.sort();
    println!(
        "A screen took {:.0?} at the median, and 99% under {:.0?}",
        times[times.len() / 2],
        times[times.len() * 99 / 100]
    );
    let mut passes = true;
    for process in &monitored {
        passes &= process.report();
    }
    passes
}
