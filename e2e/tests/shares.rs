//! Programs that time themselves get the shares, callers, files and lines that they really have.

use fathom_e2e::Bench;

#[test]
fn without_perf_events_an_ordinary_user_gets_the_ptrace_engine_and_is_told_why() {
    let bench = Bench::unprivileged().without_perf();
    let finished = bench.collect(&["--", &bench.build("shares.c", &[]), "400"]);
    bench.stacks().assert_matches(&finished.stdout);
    assert_eq!(bench.texts("select engine from runs"), ["ptrace"]);
    assert!(finished.stderr.contains("seccomp filter"), "{}", finished.stderr);
}
