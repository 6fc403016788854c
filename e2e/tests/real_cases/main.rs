//! Real software with a known problem gets the right first finding, and its healthy version does not get it.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

mod blocked_loop;
mod commit_each_row;
mod hot_row;
mod n_plus_one;
mod shell_loop;
