//! The server's guards, and its answers about a real run.

use fathom_e2e::{Bench, Server};
use fathom_schemas::api::Node;
use fathom_schemas::view::Query;

fn asking(sql: &str) -> String {
    format!("sql?{}", Query::default().with("sql", [sql]))
}

#[test]
fn only_the_token_opens_it_and_the_link_turns_it_into_a_cookie() {
    let bench = Bench::unprivileged();
    let server = Server::start(bench.fathom(&[]));
    assert!(server.origin.starts_with("http://127.0.0.1:"));
    for path in ["/", "/api/runs", "/?token=wrong", &format!("/api/runs?token={}", server.token)] {
        assert_eq!(server.send("GET", path, &[], "").status(), 401, "{path}");
    }
    let form = r#"{"command": "touch started"}"#;
    assert_eq!(server.send("POST", "/api/collect", &[], form).status(), 401);

    let welcome = server.send("GET", &format!("/?view=sql&token={}", server.token), &[], "");
    let header = |name: &str| welcome.headers()[name].to_str().unwrap();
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
    let (bench, elsewhere) = (Bench::new(), Bench::new());
    elsewhere.collect(&["--", "true"]);
    std::fs::write(bench.path("secret.csv"), "word\nswordfish\n").unwrap();
    let server = Server::start(bench.fathom(&[]));
    let by_path = Query::default().with("run", [elsewhere.last_run().path().display()]);
    for route in [format!("overview?{by_path}"), format!("log?{by_path}"), "log?run=..".to_owned()] {
        assert_eq!(server.call("GET", &route, "").status(), 404, "{route}");
    }
    for sql in ["select * from 'secret.csv'", "copy (select 1) to 'written.csv'"] {
        assert_eq!(server.call("GET", &asking(sql), "").status(), 400, "{sql}");
    }
    assert!(!bench.path("written.csv").exists());
}

#[test]
fn a_query_that_outgrows_its_memory_is_stopped_and_the_server_lives() {
    let bench = Bench::new();
    let server = Server::start(bench.fathom(&[]));
    let swelling = (0..12).fold("'aaaaaaaa'".to_owned(), |text, _| format!("replace({text}, 'a', 'aaaaaaaa')"));
    let reply = server.call("GET", &asking(&format!("select length({swelling})")), "");
    assert_eq!(reply.status(), 400, "{}", String::from_utf8_lossy(reply.body()));
    assert_eq!(server.json(&asking("select 6 * 7"))["table"]["rows"][0][0], 42);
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
