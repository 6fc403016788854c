//! One recording in a guest, and its judging here. A boot is slow, so many cases share one.

use std::fs;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fathom_e2e::{Bench, SAMPLED_FAILURE, Stacks, assert_sampled};

use crate::guest::Guest;

/// As in `resampling`.
const TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    /// With Debian's `perf_event_paranoid` of 3, which leaves only the ptrace engine.
    Ordinary,
    /// An ordinary user, with `perf_event_paranoid` lowered to 2.
    AllowedPerf,
}

impl User {
    pub fn engine(self) -> &'static str {
        if self == User::Ordinary { "ptrace" } else { "perf" }
    }
}

pub struct Case {
    pub name: String,
    pub user: User,
    /// The file in e2e/workloads that it runs.
    pub source: &'static str,
    /// It runs in an empty folder, and leaves its run there as `run.fathom`.
    pub script: String,
    pub judge: fn(&Recorded),
}

/// What a case has left. Its run, if it has one, is the bench's last.
pub struct Recorded<'a> {
    pub bench: &'a Bench,
    pub user: User,
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Recorded<'_> {
    /// Asserts that the program ended well, and that the engine was the best that its user may have.
    #[track_caller]
    pub fn assert_succeeded(&self) {
        assert_eq!(self.code, 0);
        assert_eq!(self.bench.texts("select engine from runs"), [self.user.engine()]);
    }

    /// The run's stacks, nearly all of which must reach their root.
    #[track_caller]
    pub fn whole_stacks(&self) -> Stacks {
        let stacks = self.bench.stacks();
        assert_sampled!(stacks.total() > 0 && stacks.share(&["[cut stack]"]) < 0.03, "{stacks:?}");
        stacks
    }
}

impl Case {
    /// `arguments` are those of `fathom-record`, without `-o`.
    pub fn new(name: &str, user: User, source: &'static str, arguments: &str, judge: fn(&Recorded)) -> Case {
        let (analysis, rest) = arguments.split_once(' ').unwrap();
        let script = format!("fathom-record {analysis} -o run.fathom {rest}\n");
        Case { name: format!("{name}-{user:?}"), user, source, script, judge }
    }

    /// Has the shell run this first.
    pub fn after(self, commands: &str) -> Case {
        Case { script: format!("{commands}\n{}", self.script), ..self }
    }

    /// The message of the assertion that fails, if one does.
    fn failure(&self, bench: &Bench) -> Option<String> {
        let text = |ending: &str| fs::read_to_string(bench.path(&format!("{}.{ending}", self.name))).unwrap();
        let code = text("code").trim().parse().unwrap();
        let recorded = Recorded { bench, user: self.user, code, stdout: text("stdout"), stderr: text("stderr") };
        let judge = || {
            let file = format!("{}.fathom", self.name);
            // A refused recording may leave a file without a run.
            let imported = bench.attempt(&["import", &file]);
            assert!(imported.code == 0 || code == 1, "{imported:?}");
            (self.judge)(&recorded);
        };
        let panic = catch_unwind(AssertUnwindSafe(judge)).err()?;
        let message = panic.downcast_ref::<String>().map_or("an assertion failed", String::as_str);
        Some(format!("{message}\nin {}, which printed:\n{}{}", self.name, recorded.stdout, recorded.stderr))
    }
}

/// Records and judges the cases. Those that fail an `assert_sampled!` are recorded again, in another boot.
pub fn check(guest: Guest, cases: &[Case]) {
    let mut pending = Vec::from_iter(cases);
    let mut failures = Vec::new();
    for attempt in 1..=TRIES {
        let bench = Bench::new();
        guest.record(&pending, &bench);
        pending.retain(|case| match case.failure(&bench) {
            Some(message) if attempt < TRIES && message.starts_with(SAMPLED_FAILURE) => {
                // Not `eprintln!`, whose output the test runner hides when a test passes.
                let _ = writeln!(std::io::stderr(), "RESAMPLED in {}: {}", case.name, message.lines().next().unwrap());
                true
            }
            failure => {
                failures.extend(failure);
                false
            }
        });
        if pending.is_empty() {
            break;
        }
    }
    assert!(failures.is_empty(), "{} cases failed:\n\n{}", failures.len(), failures.join("\n\n"));
}
