//! The tree, the chain and the estimate of CPU time, on processes that are written out or made at random.

use fathom_schemas::measured::Usage;
use fathom_schemas::stored::Process;
use proptest::prelude::*;

use super::chain::{Step, walk};
use super::churn::most_starting_ns;
use super::cpu::CpuTimes;
use super::tree::{ProcessTree, named_files};

/// Each row is a name, a pid, the id of its parent row, a start and an end.
fn rows(rows: &[(&str, u32, Option<u32>, i64, i64)]) -> Vec<Process> {
    let row = |(id, &(name, pid, parent, start_ns, end_ns)): (u32, &(&str, u32, Option<u32>, i64, i64))| Process {
        id,
        pid,
        parent,
        name: name.into(),
        command: name.into(),
        start_ns,
        end_ns: Some(end_ns),
    };
    (0..).zip(rows).map(row).collect()
}

#[test]
fn the_chain_of_a_parallel_build_goes_through_the_job_that_the_link_waited_for() {
    let rows = rows(&[
        ("make", 1, None, 0, 100),
        ("make", 2, Some(0), 2, 3),
        ("generate", 2, Some(1), 3, 20),
        ("quick", 3, Some(0), 21, 40),
        ("driver", 4, Some(0), 22, 80),
        ("slow", 5, Some(4), 24, 79),
        ("late", 6, Some(0), 41, 60),
        ("link", 7, Some(0), 81, 99),
        ("daemon", 8, Some(0), 90, 500),
    ]);
    let tree = ProcessTree::new(&rows, 500);
    let steps = walk(&tree, 0, tree.processes[0].life, 0);
    let describe = |step: &Step| format!("{} {}", tree.main_row(&tree.processes[step.process]).name, step.chain_ns());
    assert_eq!(Vec::from_iter(steps.iter().map(describe)), ["make 6", "generate 18", "driver 3", "slow 55", "link 18"]);
}

#[test]
fn a_command_is_known_by_its_own_files() {
    let line = "/usr/lib/gcc/cc1 -quiet -I ../lib -D V=1.x src/a.c -dumpbase a.c -dumpbase-ext .c -o /tmp/cc1x.s";
    assert_eq!(named_files(line).as_deref(), Some("a.c"));
    assert_eq!(named_files("python3.12 -m pip 1.5"), None);
    for (line, files) in [
        ("cc1 -MD a.d -MF a.o.d -MT a.o a.c -dumpbase a.c.c -o /tmp/cc1x.s", "a.c"),
        ("as --64 -o a.o /tmp/cc1x.s", "a.o"),
        ("ld -plugin /usr/libexec/gcc/liblto_plugin.so -o app /usr/lib/crti.o a.o b.o", "a.o b.o"),
    ] {
        assert_eq!(named_files(line).as_deref(), Some(files));
    }
}

#[test]
fn cpu_time_with_few_page_faults_is_not_that_of_starting_processes() {
    let usage = |minor_faults| Usage { kernel_ns: 800_000_000, minor_faults, ..Usage::default() };
    assert_eq!(most_starting_ns(usage(53_000)), 800_000_000);
    assert_eq!(most_starting_ns(usage(2_000)), 80_000_000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_chain_covers_its_root_once_and_no_cpu_time_is_made_up(
        children in prop::collection::vec((0..30u32, 0..100i64, 0..60i64, 0..30i64), 0..30),
        (slack_ns, unsampled_ns) in (0..4i64, 0..500i64),
    ) {
        let mut written = vec![("root", 0, None, 0, 100)];
        let mut sampled_ns = vec![0];
        for (pid, &(parent, start_ns, length_ns, sampled)) in (1..).zip(&children) {
            written.push(("child", pid, Some(parent % pid), start_ns, start_ns + length_ns));
            sampled_ns.push(sampled);
        }
        let rows = rows(&written);
        let tree = ProcessTree::new(&rows, 200);

        let steps = walk(&tree, 0, tree.processes[0].life, slack_ns);
        for time_ns in 0..100 {
            prop_assert_eq!(steps.iter().flat_map(|step| &step.spans).filter(|span| span.contains(time_ns)).count(), 1);
        }

        let mut cpu = CpuTimes { total_ns: sampled_ns.clone(), sampled_ns, estimated_ns: 0, unattributed_ns: 0 };
        cpu.share_out(unsampled_ns, &tree, 5, true);
        prop_assert_eq!(cpu.whole_ns(), cpu.sampled_ns.iter().sum::<i64>() + unsampled_ns);
        for (id, &total_ns) in cpu.total_ns.iter().enumerate() {
            prop_assert!(total_ns <= tree.life_of_row(id).length_ns().max(cpu.sampled_ns[id]));
        }
    }
}
