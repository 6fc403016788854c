//! Support for tests and benchmarks that drive the `fathom` binary as a user does.
//!
//! A test makes a [`Bench`], builds a workload in it, collects, and asserts on [`Stacks`] or on SQL.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how test support fails a test")]

mod bench;
mod binary;
mod needs;
mod process;
mod s3;
mod sampling;
mod server;
mod sheets;
mod stacks;
mod workloads;

pub use bench::{Bench, ENGINES, NOBODY};
pub use binary::fathom_binary;
pub use needs::{has_perf_events, has_tool, has_two_cpus, is_root, python, python_with, quiet_machine, skip};
pub use process::{
    Finished, Running, cpu_time, finish, is_alive, memory_bytes, send, thread_states, wait_for, wait_for_work,
    wait_until,
};
pub use rustix::process::Signal;
pub use s3::{Relay, S3};
pub use sampling::{UNLUCKY, resampling};
pub use server::Server;
pub use sheets::assert_near;
pub use stacks::Stacks;
pub use workloads::{line_of, workload};
