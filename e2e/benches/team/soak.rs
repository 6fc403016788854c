//! Twenty clients and four collections at once. Any failed request or collection ends it with a panic.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fathom_e2e::{Bench, Server, memory_bytes};
use fathom_schemas::units::{bytes, count};
use fathom_schemas::view::Query;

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
const RUNAWAYS: [&str; 2] = [
    "select sum(value % 7) from generate_series(1, 1000000000000000)",
    "select array_agg(value) from generate_series(1, 100000000000)",
];
const THINKING: Duration = Duration::from_millis(500);
const GROWTH_ALLOWED: f64 = 1.15;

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
        let (run, started) = (runs[index]["facts"]["uuid"].as_str().unwrap(), Instant::now());
        let range = format!("range={}-{}", step % 50 * 1_000_000, i64::MAX / 2);
        std::thread::scope(|scope| {
            for route in SCREENS[step % SCREENS.len()] {
                requests.fetch_add(1, Relaxed);
                let address = format!("{route}&run={run}&{range}");
                scope.spawn(move || server.get(&address));
            }
        });
        times.push(started.elapsed());
        sleep(THINKING);
    }
    times
}

fn run_away(server: &Server) {
    for query in RUNAWAYS {
        let (started, reply) =
            (Instant::now(), server.call("GET", &format!("sql?{}", Query::default().with("sql", [query])), ""));
        let message = String::from_utf8_lossy(reply.body());
        assert!(reply.status() == 400 && message.contains("limit"), "{message}");
        println!("A runaway query was stopped after {:.0?}: {message}", started.elapsed());
    }
}

/// Its memory, its open descriptors, and how many of those are not sockets.
fn holdings(pid: u32) -> [u64; 3] {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let targets: Vec<_> = entries.filter_map(|entry| entry.path().read_link().ok()).collect();
    let others = targets.iter().filter(|target| !target.to_string_lossy().starts_with("socket:"));
    [memory_bytes(pid, "RssAnon"), targets.len() as u64, others.count() as u64]
}

/// Prints the median of each fifth of the time, and returns whether the last has not outgrown the second.
pub fn is_steady(name: &str, values: impl Iterator<Item = u64>, text: fn(u64) -> String) -> bool {
    let mut values: Vec<_> = values.collect();
    let fifth = values.len().div_ceil(5);
    let medians: Vec<_> = values.chunks_mut(fifth).map(|part| *part.select_nth_unstable(part.len() / 2).1).collect();
    let is_steady = medians[medians.len() - 1] as f64 <= GROWTH_ALLOWED * medians[1] as f64 + 4.0;
    let cells: String = medians.iter().map(|&value| format!("{:>10}", text(value))).collect();
    println!("{name:<26}{cells}{}", if is_steady { "" } else { "  GROWS" });
    is_steady
}

pub fn run(length: Duration) -> bool {
    let bench = Bench::new();
    let programs = COLLECTIONS.map(|(analysis, source)| (analysis, bench.build(source, &[])));
    let collect =
        |(analysis, program): &(&str, String)| _ = bench.run(&["collect", analysis, "--quiet", "--", program]);
    programs.iter().for_each(collect);
    let server = Server::start(bench.fathom(&[]));
    let (pids, requests, end) =
        ([server.pid(), bench.daemon_pid().unwrap()], AtomicU64::new(0), Instant::now() + length);
    let (at_rest, goes_on) = (pids.map(holdings), || Instant::now() < end);
    let (mut times, looks): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
        let (server, requests) = (&server, &requests);
        let clients =
            Vec::from_iter((0..CLIENTS).map(|client| scope.spawn(move || browse(server, client, end, requests))));
        for program in &programs {
            scope.spawn(move || (0..).take_while(|_| goes_on()).for_each(|_: u32| collect(program)));
        }
        scope.spawn(|| run_away(server));
        let looks = (0..).take_while(|_: &u32| goes_on()).map(|_| (sleep(THINKING), pids.map(holdings)).1).collect();
        (clients.into_iter().flat_map(|client| client.join().unwrap()).collect(), looks)
    });
    times.sort();
    let runs = bench.json(&["list"]);
    assert!(runs.as_array().unwrap().iter().all(|run| run["status"] == "complete"), "{runs}");
    println!(
        "{} requests and {} runs in {length:?}, and no error",
        count(requests.into_inner() as i64),
        runs.as_array().unwrap().len()
    );
    println!(
        "A screen took {:.0?} at the median, and 99% under {:.0?}",
        times[times.len() / 2],
        times[times.len() * 99 / 100]
    );
    let mut holds = true;
    for (index, name) in ["server", "daemon"].into_iter().enumerate() {
        holds &= is_steady(&format!("The {name}'s memory"), looks.iter().map(|look| look[index][0]), bytes);
        let number = |value: u64| value.to_string();
        holds &= is_steady("Its descriptors", looks.iter().map(|look| look[index][1]), number);
        holds &= is_steady("Those that are not sockets", looks.iter().map(|look| look[index][2]), number);
        println!("Its descriptors at rest: {} before, {} after", at_rest[index][1], holdings(pids[index])[1]);
    }
    holds
}
