//! Starts a target from the user's own command, so that it has their terminal, limits and environment.

mod child;
mod command;
mod loader;
mod program;

pub use child::{ChildExit, HeldChild, RunningChild};
pub use command::LaunchCommand;
pub use loader::check_loads;
pub use program::{check_program, find_program};
