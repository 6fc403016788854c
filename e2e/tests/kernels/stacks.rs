//! Stacks with signed return addresses reach their root on both engines, through every kind of frame.

use fathom_e2e::assert_sampled;

use crate::case::{Case, Recorded, User};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for user in [User::Root, User::Ordinary] {
        let signals = Case::new("signals", user, "handlers.c", "hotspots -- handlers", signals);
        cases.extend([
            signals.after("grep -qw paca /proc/cpuinfo || exit 9"),
            Case::new("assembly", user, "odd_frames.c", "hotspots -- odd_frames assembly", assembly),
            Case::new("fibers", user, "odd_frames.c", "hotspots -- odd_frames fibers", fibers),
            Case::new("deep", user, "deep.c", "hotspots --interval 4ms -- deep", deep),
            Case::new("go", user, "shares_go.go", "hotspots -- shares_go", go),
        ]);
    }
    cases
}

fn signals(run: &Recorded) {
    run.assert_succeeded();
    run.whole_stacks().assert_path(&["_start", "main", "interrupted", "handler"]);
}

fn assembly(run: &Recorded) {
    run.assert_succeeded();
    let stacks = run.whole_stacks();
    for function in ["bare", "saving", "aligning"] {
        stacks.assert_path(&["_start", "main", &format!("calls_{function}"), function]);
    }
}

fn fibers(run: &Recorded) {
    run.assert_succeeded();
    run.whole_stacks().assert_path(&["fiber", "in_fiber"]);
}

/// The stack is deeper than perf's copy of it.
fn deep(run: &Recorded) {
    run.assert_succeeded();
    let stacks = run.bench.stacks();
    let [left, right, cut] = ["from_left", "from_right", "[cut stack]"].map(|function| stacks.share(&[function]));
    assert_sampled!(left < 0.79 && right < 0.29 && left + right + cut > 0.97 && cut < 0.7, "{stacks:?}");
    let depth = |frames: &[String]| frames.iter().filter(|frame| *frame == "descend").count();
    let is_rooted_bottom = |frames: &[String]| frames[0] == "_start" && frames.contains(&"bottom".to_owned());
    assert_eq!(stacks.weight_where(|frames| is_rooted_bottom(frames) && depth(frames) != 201), 0);
}

fn go(run: &Recorded) {
    run.assert_succeeded();
    let stacks = run.whole_stacks();
    stacks.assert_matches(&run.stdout);
    stacks.assert_path(&["runtime.goexit", "runtime.main", "main.main", "main.decode"]);
    let lines = "select count(*) from samples where function = 'main.spend' and line between 25 and 26";
    assert_sampled!(run.bench.number(lines) > 100, "the loop's lines have few samples");
}
