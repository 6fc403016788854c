//! One run from start to end: events in, journal out, tables published.

pub mod address_space;
pub mod interner;
pub mod modules;
mod pauses;
mod recorder;
mod runtimes;
mod sampling;
mod session;
pub mod stacks;
mod steering;
mod tasks;
mod threading;
mod writer;

pub use session::record;
pub use steering::{Steering, control};
