//! Real software with a known problem gets the right first finding, and its healthy version does not get it.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

mod blocked_loop;
mod hot_row;
mod shell_loop;
