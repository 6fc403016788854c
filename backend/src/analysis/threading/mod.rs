//! The analyses of a threading run. Each fails on any other run.

mod findings;
mod locks;
mod phases;
mod states;
mod times;
mod trust;

pub use findings::findings;
pub use locks::{locks, waiters};
pub use states::{handovers, states};
pub use times::{concurrency, threads};
pub(super) use trust::trust;
