//! SQLite with a transaction for each row, and with one for all.

use fathom_e2e::{Bench, line_of, python_with};

#[test]
fn a_transaction_for_each_row_comes_first_and_one_for_all_has_no_such_finding() {
    let Some(python) = python_with("sqlite3") else { return };
    let bench = Bench::new().analysing("io");
    let script = bench.script("ledger.py");

    bench.collect(&["--", &python, &script, "each"]);
    let (code, text) = bench.findings().remove(0);
    let place = format!("import_entries (ledger.py:{})", line_of("ledger.py", "# After each row"));
    assert!(code == "sync_per_record" && text.contains(&place) && text.contains("ledger.db"), "{code}: {text}");

    bench.collect(&["--", &python, &script, "once"]);
    let findings = bench.findings();
    assert!(findings.iter().all(|(code, _)| code != "sync_per_record" && code != "small_io"), "{findings:?}");
}
