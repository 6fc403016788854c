//! Predicts how long a recorded run would take with some of its code faster, or without a lock.
//!
//! A [`Recording`] has what each thread did. [`Model::new`] turns it into a list of steps for each thread, and
//! [`Model::replay`] runs those with a [`Change`] on the recording's CPUs. With no change that takes the recorded time.
//!
//! - `spins` and `wakers` complete the waits: a busy wait becomes a wait, and an exit becomes a waker.
//! - `order` decides what each thread must wait for, also where it did not have to in the recording.
//! - `locks` learns which code runs under a lock, as that bounds the throughput.
//! - `load` and `mixes` measure the work between two such points, and say which stacks it is made of.
//! - `model` puts the steps together, and `simulation` runs them.
//!
//! This crate does no I/O, and knows no function by name.

mod load;
mod locks;
mod mixes;
mod model;
mod order;
mod recording;
mod simulation;
mod spins;
mod steps;
#[cfg(test)]
mod tests;
mod wakers;

pub use model::{Change, Model};
pub use recording::{Recording, Sample, Span, Stack, Thread, Wait, WaitKind};
pub use simulation::Outcome;
