//! Recording over SSH and in containers, with a real sshd and a real Podman. They need root, and scripts/test-hosts runs
//! them.

#![allow(clippy::unwrap_used, reason = "a panic is how test support fails a test")]

mod containers;
mod over_ssh;
mod podman;
mod sshd;
