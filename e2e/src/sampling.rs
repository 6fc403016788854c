//! Assertions on sampled figures, which chance or a busy host can spoil. Only these are retried.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

/// How the message of a failed [`assert_sampled!`] begins.
pub const SAMPLED_FAILURE: &str = "a sampled figure is off: ";
const TRIES: u32 = 3;
/// Lets a burst of other work on the host pass.
const PAUSE: Duration = Duration::from_secs(3);

/// Like `assert!`, for a figure that comes from samples or from timing.
#[macro_export]
macro_rules! assert_sampled {
    ($holds:expr $(,)?) => {
        $crate::assert_sampled!($holds, "{}", stringify!($holds))
    };
    ($holds:expr, $($message:tt)+) => {{
        let holds: bool = $holds;
        assert!(holds, "{}{}", $crate::SAMPLED_FAILURE, format_args!($($message)+))
    }};
}

/// Runs `test`, and runs it again if it fails an [`assert_sampled!`]. Any other failure is final.
pub fn resampling(test: impl Fn()) {
    try_with_pauses(PAUSE, test, |message| {
        // Not `eprintln!`, whose output the test runner hides when a test passes.
        let name = std::thread::current().name().unwrap_or("a test").to_owned();
        let _ = writeln!(std::io::stderr(), "RESAMPLED in {name}: {}", message.lines().next().unwrap_or_default());
    });
}

fn try_with_pauses(pause: Duration, test: impl Fn(), on_retry: impl Fn(&str)) {
    for _ in 1..TRIES {
        let Err(failure) = catch_unwind(AssertUnwindSafe(&test)) else { return };
        match failure.downcast_ref::<String>().and_then(|message| message.strip_prefix(SAMPLED_FAILURE)) {
            Some(message) => on_retry(message),
            None => resume_unwind(failure),
        }
        std::thread::sleep(pause);
    }
    test();
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How often the test ran, and whether it passed in the end. It is given the number of its try.
    fn outcome(test: impl Fn(u32)) -> (u32, bool) {
        let tries = Cell::new(0);
        let counted = || {
            tries.set(tries.get() + 1);
            test(tries.get());
        };
        let has_passed = catch_unwind(AssertUnwindSafe(|| try_with_pauses(Duration::ZERO, counted, |_| {}))).is_ok();
        (tries.get(), has_passed)
    }

    #[test]
    fn only_a_sampled_figure_gets_another_try() {
        assert_eq!(outcome(|attempt| assert_sampled!(attempt == 2)), (2, true));
        assert_eq!(outcome(|attempt| assert_sampled!(attempt == 4)), (3, false));
        assert_eq!(outcome(|attempt| assert_eq!(attempt, 2)), (1, false));
    }
}
