//! Records on another machine, through the user's own `ssh`.
//!
//! One connection does everything, so a password or a hardware key is asked for once. `shell` uses it to put
//! `fathom-record` there, and starts that as the *relay*. From then on the connection is a `link` of `messages`: the
//! run as it grows, the program's input and output through `pipes`, signals, and `fathom control`'s commands.
//!
//! `client` is this side of a recording, and `relay` the other. `checking` is both sides of `fathom doctor --ssh`.

mod checking;
mod client;
mod link;
mod messages;
mod pipes;
mod relay;
mod shell;
mod ssh;

pub use checking::check;
pub use client::{Request, record};
pub use relay::relay;
pub use shell::Destination;
