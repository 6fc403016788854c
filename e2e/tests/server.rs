//! The server's access control, and its answers about a real run.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

use std::io::Write;
use std::net::TcpStream;

use fathom_e2e::{Bench, Server, Stat, has_tool, wait_until};
use fathom_schemas::api::Node;
use fathom_schemas::view::Query;

fn sql_route(sql: &str) -> String {
    format!("sql?{}", Query::default().with("sql", [sql]))
}

#[test]
fn requests_need_the_token_and_the_link_turns_it_into_a_cookie() {
    let bench = Bench::unprivileged();
    let server = Server::start(bench.fathom(&[]));
    assert!(server.origin.starts_with("http://127.0.0.1:"));
    for path in ["/", "/api/runs", "/?token=wrong", &format!("/api/runs?token={}", server.token)] {
        assert_eq!(server.send("GET", path, &[], "").status(), 401, "{path}");
    }
    let form = r#"{"command": "touch started"}"#;
    assert_eq!(server.send("POST", "/api/collect", &[], form).status(), 401);

    let redirect = server.send("GET", &format!("/?view=sql&token={}", server.token), &[], "");
    let header = |name: &str| redirect.headers()[name].to_str().unwrap();
    assert_eq!(header("location"), "./?view=sql");
    let (cookie, attributes) = header("set-cookie").split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite"));
    // It is for the viewer to say what is wrong with a link.
    for path in ["/", "/?run=missing", "/?run=missing&range=soon"] {
        let page = server.send("GET", path, &[("Cookie", cookie)], "");
        assert!(page.status() == 200 && page.headers().contains_key("content-security-policy"), "{path}");
    }
    assert!(!bench.path("started").exists());
}

#[test]
fn other_hosts_and_origins_are_refused_but_a_forwarded_port_works() {
    let bench = Bench::new();
    let server = Server::start(bench.fathom(&[]));
    let bearer = format!("Bearer {}", server.token);
    let status = |headers: &[(&str, &str)]| {
        server.send("GET", "/api/runs", &[headers, &[("Authorization", &bearer)]].concat(), "").status()
    };
    assert_eq!(status(&[("Host", "localhost:9000"), ("Origin", "http://localhost:9000")]), 200);
    assert_eq!(status(&[("Host", "rebound.example:7411")]), 403);
    assert_eq!(status(&[("Origin", "http://other.example")]), 403);
    assert_eq!(status(&[("Origin", "null")]), 403);
    assert_eq!(status(&[("Sec-Fetch-Site", "same-site")]), 403);
}

#[test]
fn a_request_cannot_name_a_file() {
    let bench = Bench::new();
    let elsewhere = Bench::new();
    elsewhere.collect(&["--", "true"]);
    std::fs::write(bench.path("secret.csv"), "word\nswordfish\n").unwrap();
    let server = Server::start(bench.fathom(&[]));
    let by_path = Query::default().with("run", [elsewhere.last_run().path().display()]);
    for route in [format!("overview?{by_path}"), format!("log?{by_path}"), "log?run=..".to_owned()] {
        assert_eq!(server.call("GET", &route, "").status(), 404, "{route}");
    }
    for sql in ["select * from 'secret.csv'", "copy (select 1) to 'written.csv'"] {
        assert_eq!(server.call("GET", &sql_route(sql), "").status(), 400, "{sql}");
    }
    assert!(!bench.path("written.csv").exists());
}

#[test]
fn a_query_that_outgrows_its_memory_is_stopped_and_the_server_lives() {
    let bench = Bench::new();
    let server = Server::start(bench.fathom(&[]));
    let huge_string = (0..12).fold("'aaaaaaaa'".to_owned(), |text, _| format!("replace({text}, 'a', 'aaaaaaaa')"));
    let reply = server.call("GET", &sql_route(&format!("select length({huge_string})")), "");
    assert_eq!(reply.status(), 400, "{}", String::from_utf8_lossy(reply.body()));
    assert_eq!(server.json(&sql_route("select 6 * 7"))["table"]["rows"][0][0], 42);
}

/// Sends `text`, and reads nothing.
fn send_raw(server: &Server, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.origin.trim_start_matches("http://")).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn is_unanswered(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.peek(&mut [0]).is_err_and(|cause| cause.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
fn half_sent_requests_do_not_lock_the_owner_out() {
    if has_tool("prlimit") {
        let bench = Bench::new().through(&["prlimit", "--nofile=128"]);
        let server = Server::start(bench.fathom(&[]));
        let half_sent: Vec<_> = (0..300).map(|_| send_raw(&server, "GET / HTTP/1.1\r\nHost: local")).collect();
        assert_eq!(server.json(&sql_route("select 6 * 7"))["table"]["rows"][0][0], 42);
        // The pool has a quarter of the limit, and the owner's connection has passed through it.
        assert!(half_sent.iter().filter(|stream| is_unanswered(stream)).count() <= 32);
    }
}

/// The niceness of each of the server's query processes.
fn query_priorities(server: &Server) -> Vec<i32> {
    let niceness_of_child = |process: std::fs::DirEntry| {
        let stat = Stat::read(process.file_name().to_str()?.parse().ok()?)?;
        (stat.parent_pid == server.pid() && stat.state != "Z").then_some(stat.nice)
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(niceness_of_child).collect()
}

#[test]
fn the_owners_query_does_not_wait_for_guests() {
    let bench = Bench::new();
    bench.import_folded("main;work 1\n", &[]);
    let server = Server::start(bench.fathom(&[]));
    let link = bench.run(&["share", "last"]).stdout;
    let token = link.trim().rsplit_once("share=").unwrap().1;
    let endless = sql_route("select sum(value % 7) from generate_series(1, 1000000000000)");
    let request = format!("GET /api/{endless}&share={token} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let guests = [(); 4].map(|()| send_raw(&server, &request));
    let lowered = (rustix::process::getpriority_process(None).unwrap() + 5).min(19);
    wait_until("a guest's query at a lower priority", || query_priorities(&server) == [lowered]);
    assert_eq!(server.json(&sql_route("select 6 * 7"))["table"]["rows"][0][0], 42);
    // The first guest's query is answered only at its limit on time, and those that wait for it even later.
    assert!(guests.iter().filter(|stream| is_unanswered(stream)).count() >= 3);
    drop(guests);
    wait_until("the end of the guests' queries", || query_priorities(&server).is_empty());
}

#[test]
fn a_deep_or_long_query_is_refused_by_the_server_and_by_the_command() {
    let bench = Bench::new();
    let server = Server::start(bench.fathom(&[]));
    let chain = |start: &str, link: &str, count: usize| format!("{start}{}", link.repeat(count));
    let named: String = (1..1000).map(|n| format!(",t{n} as (from t{})", n - 1)).collect();
    for (query, cause) in [
        (chain("select 1", "+1", 14_000), "256 operators"),
        (chain("select true", " or true", 3000), "256 operators"),
        (chain("select 1", "::int", 5000), "256 operators"),
        (chain("explain select 1", " is null", 3000), "256 operators"),
        (chain("select 1", " union select 1", 1500), "512 tables"),
        (chain("select 1 from runs", ",runs", 5000), "512 tables"),
        (chain("from runs", "|>limit 1", 2000), "512 tables"),
        (format!("with t0 as (select 1){named} from t999"), "512 tables"),
        (chain("select null::int", "[]", 9000), "nests too deeply"),
        (chain("", "explain ", 3000) + "select 1", "nests too deeply"),
        (chain("select ", "(", 9000) + "1" + &")".repeat(9000), "nests too deeply"),
        (chain("select ", "not ", 7000) + "true", "nests too deeply"),
        (chain("select null::", "array<", 3000) + "int" + &">".repeat(3000), "nests too deeply"),
        (chain("select ", "case when ", 2000) + "true", "nests too deeply"),
        (chain("select arrow_cast(1, '", "List(", 4000) + "Int8" + &")".repeat(4000) + "')", "nests too deeply"),
        (chain("from runs", &format!("|>select {} a", chain("a", "+1", 250)), 50), "levels in all"),
        (chain("copy (select 1", "+1", 14_000) + ") to 'a.csv'", "read-only"),
        (chain("select 1", "1", 31_000), "30000 bytes"),
    ] {
        let reply = server.call("GET", &sql_route(&query), "");
        let message = String::from_utf8_lossy(reply.body());
        assert!(reply.status() == 400 && message.contains(cause), "{}: {message}", &query[..40]);
        let outcome = bench.attempt(&["sql", &query]);
        assert!(outcome.code == 1 && outcome.stderr.contains(cause), "{}: {outcome:?}", &query[..40]);
    }
    assert_eq!(server.json(&sql_route(&chain("select 1", "+1", 255)))["table"]["rows"][0][0], 256);
}

#[test]
fn views_agree_with_sql_under_a_filter() {
    let bench = Bench::new();
    bench.collect(&["--", &bench.build("shares.c", &[])]);
    let server = Server::start(bench.fathom(&[]));
    let middle_ns = bench.number("select (min(time_ns) + max(time_ns)) / 2 from samples");
    let early =
        bench.number(&format!("select sum(weight) from samples where event = 'cpu_time' and time_ns < {middle_ns}"));
    for route in ["flame", "tree", "groups", "functions"] {
        assert_eq!(
            server.bulk::<Node>(&format!("{route}?run=last&range=0-{middle_ns}")).header.total,
            early,
            "{route}"
        );
    }
    assert_eq!(server.json(&format!("summary?run=last&range=0-{middle_ns}"))["total"], early);
    let wrong = server.call("GET", "flame?run=last&range=9-3", "");
    assert!(wrong.status() == 400 && String::from_utf8_lossy(wrong.body()).contains("`range`"));
}
