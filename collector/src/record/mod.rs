//! One run from start to end: events in, journal out, tables published.

mod address_space;
mod interner;
mod modules;
mod pauses;
mod recorder;
mod runtimes;
mod sampling;
mod session;
mod stacks;
mod steering;
mod tasks;
mod threading;
mod writer;

pub use session::record;
pub use steering::{Steering, control};
