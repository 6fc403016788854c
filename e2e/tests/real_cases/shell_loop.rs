//! A shell loop that starts `sed` and `cut` for each line, and the same work done by one of each.

use fathom_e2e::{Bench, assert_sampled, resampling};

const FOR_EACH_LINE: &str = "seq 400 | while read -r line; do echo $line | sed s/1/2/ | cut -c1; done >/dev/null";
const FOR_ALL_LINES: &str = "seq 1000000 | sed s/1/2/ | cut -c1 >/dev/null";

fn benches() -> impl Iterator<Item = Bench> {
    let with_any_engine =
        ["hotspots", "threading", "snapshot"].map(|analysis| Bench::unprivileged().analysing(analysis));
    with_any_engine.into_iter().chain([Bench::new().on("ptrace")])
}

fn collect(bench: &Bench, script: &str) {
    std::fs::write(bench.path("convert.sh"), script).unwrap();
    bench.collect(&["--", "sh", "convert.sh"]);
}

#[test]
fn a_process_for_each_line_is_churn() {
    for bench in benches() {
        resampling(|| {
            collect(&bench, FOR_EACH_LINE);
            let (code, text) = bench.first_finding();
            assert_sampled!(code == "process_churn" && text.contains("sh (convert.sh) started"), "{code}: {text}");
            assert_sampled!(text.contains("sed") || text.contains("cut"), "{text}");
            assert!(!bench.summary_names("next").contains(&"memory-access".to_owned()));
        });
    }
}

#[test]
fn one_process_for_all_lines_is_not() {
    for bench in benches() {
        collect(&bench, FOR_ALL_LINES);
        assert!(!bench.summary_names("finding").contains(&"process_churn".to_owned()));
    }
}
