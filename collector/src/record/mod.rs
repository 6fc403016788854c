//! One run from start to end: events in, journal out, tables published.

mod accesses;
pub mod address_space;
pub mod data;
pub mod interner;
mod levels;
pub mod modules;
mod pauses;
mod process_code;
mod recorder;
mod runtimes;
mod sample_stack;
mod sampling;
mod session;
pub mod stacks;
mod steering;
mod tasks;
mod threading;
mod traces;
mod writer;

pub use session::record;
pub use steering::{CONTROL_FILE, Order, Steering, control};
