//! Real software with a known problem gets the right first finding, and its healthy version does not get it.

#![allow(clippy::unwrap_used, reason = "a panic is how a helper fails its test")]

mod shell_loop;
