//! What root and an ordinary user get from a kernel with `perf_event_paranoid` 3 and Yama.

use fathom_e2e::assert_sampled;

use crate::case::{Case, Recorded, User};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    // With a command after it, the shell forks the program. Yama lets only an ancestor read such a child.
    for user in [User::Root, User::Ordinary, User::AllowedPerf] {
        cases.push(Case::new("shares", user, "shares.c", "hotspots -- sh -c 'shares 300; true'", shares));
    }
    for user in [User::Ordinary, User::AllowedPerf] {
        let arguments = "hotspots -- sh -c 'python3 /programs/scripted.py shares; true'";
        cases.push(Case::new("python", user, "scripted.py", arguments, python));
    }
    let attach = "hotspots --pid $! --duration 300ms; status=$?; kill $!; exit $status";
    for user in [User::Root, User::Ordinary, User::AllowedPerf] {
        cases.push(Case::new("attach", user, "shares.c", attach, attached).after("shares 100000 & sleep 0.1"));
    }
    cases
}

fn shares(run: &Recorded) {
    run.assert_succeeded();
    let stacks = run.whole_stacks();
    stacks.assert_matches(&run.stdout);
    stacks.assert_path(&["_start", "main", "outer", "light"]);
    let reason = run.bench.texts("select message from diagnostics where code = 'perf_unavailable'").concat();
    assert_eq!(reason.contains("perf_event_paranoid is 3"), run.user == User::Ordinary, "{reason}");
    // The program asks the kernel for its CPU time.
    let in_kernel = run.bench.number("select count(*) from samples where code_kind = 'kernel'");
    assert_sampled!((in_kernel > 0) == (run.user == User::Root), "{in_kernel} samples are in the kernel");
}

fn python(run: &Recorded) {
    run.assert_succeeded();
    let stacks = run.whole_stacks();
    stacks.assert_matches(&run.stdout);
    stacks.assert_path(&["<module>", "shares", "timed", "through_c", "größe"]);
    stacks.assert_path(&["<module>", "shares", "timed", "in_child"]);
}

/// perf events need no right to trace, and their copies of the stack no right to read.
fn attached(run: &Recorded) {
    if run.user == User::Ordinary {
        assert_eq!(run.code, 1);
        assert!(run.stderr.contains("perf_event_paranoid is 3") && run.stderr.contains("ptrace_scope is 1"));
        return;
    }
    run.assert_succeeded();
    let stacks = run.whole_stacks();
    assert_sampled!(stacks.share(&["_start", "main", "heavy"]) > 0.95, "{stacks:?}");
}
