//! Known-answer tests on Debian's own kernel, under QEMU. They need what `scripts/test-kernels` prepares, so only that
//! runs them.
//!
//! The guests have what users have and a build machine mostly lacks: `perf_event_paranoid` 3, Yama at 1, and on Arm
//! pointer authentication and hardware counters.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a helper fails its test")]

mod case;
mod guest;
mod harm;
mod permissions;
mod probes;
mod stacks;

use case::check;
use guest::{Clock, Guest, Processor};

#[test]
#[ignore = "scripts/test-kernels runs it"]
fn x86_64_has_true_shares_at_each_privilege_level() {
    check(Guest { processor: Processor::X86_64, clock: Clock::Counted }, &permissions::cases());
}

#[test]
#[ignore = "scripts/test-kernels runs it"]
fn aarch64_has_true_shares_at_each_privilege_level() {
    check(Guest { processor: Processor::Aarch64, clock: Clock::Counted }, &permissions::cases());
}

#[test]
#[ignore = "scripts/test-kernels runs it"]
fn aarch64_has_whole_stacks() {
    check(Guest { processor: Processor::Aarch64, clock: Clock::Counted }, &stacks::cases());
}

#[test]
#[ignore = "scripts/test-kernels runs it"]
fn aarch64_has_counters_waits_allocations_and_io() {
    check(Guest { processor: Processor::Aarch64, clock: Clock::Counted }, &probes::cases());
}

#[test]
#[ignore = "scripts/test-kernels runs it"]
fn aarch64_stops_break_no_system_call() {
    check(Guest { processor: Processor::Aarch64, clock: Clock::Real }, &harm::cases());
}
