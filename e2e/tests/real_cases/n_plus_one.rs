//! A Django view that fetches each book's author with a query of its own, and the same view with `select_related`.

use fathom_e2e::{Bench, Postgres, is_root, line_of, python_with};

const TABLES: &str = "
    create table shop_author as select id, 'Author ' || id as name from generate_series(1, 100) id;
    create table shop_book as select id, 'Book ' || id as title, id as author_id from generate_series(1, 100) id;
    alter table shop_author add primary key (id);";

#[test]
fn a_query_for_each_row_comes_first_and_a_join_has_no_such_finding() {
    let (Some(python), Some(postgres)) = (python_with("django, psycopg"), Postgres::start(&["fsync=off"])) else {
        return;
    };
    postgres.sql(TABLES);
    let bench = Bench::new().analysing("io");
    let site = bench.script("bookshop.py");

    bench.collect(&["--", &python, &site, &postgres.host(), "lazy", "40"]);
    let (code, text) = bench.findings().remove(0);
    let place = format!("list_books (bookshop.py:{})", line_of("bookshop.py", "# The author"));
    assert!(code == "round_trips" && text.contains(&place) && text.contains(".s.PGSQL.5432"), "{code}: {text}");
    let queries = bench.number("select sum(round_trips) from io_ops where file like '%PGSQL%'");
    assert!((40 * 101..40 * 101 + 20).contains(&queries), "{queries}");

    if is_root() {
        let server = bench.start(&[&python, "-u", &site, &postgres.host(), "lazy", "100000"]);
        server.wait_for_output("serving");
        bench.collect(&["--pid", &server.pid().to_string(), "--duration", "3s", "--interval", "1ms"]);
        let (code, text) = bench.findings().remove(0);
        assert!(code == "round_trips" && text.contains(&place), "{code}: {text}");
    }

    // It makes more round trips than a finding needs, but only one for each request.
    bench.collect(&["--", &python, &site, &postgres.host(), "joined", "150"]);
    let findings = bench.findings();
    assert!(findings.iter().all(|(code, _)| code != "round_trips" && code != "small_io"), "{findings:?}");
}
