//! CPython's structures, and how an agent copies a thread's Python frames into a record.
//!
//! Those frames are on the heap, and have changed by the time that the recorder reads a record. Their code objects may
//! be gone too, with the whole process. So a record has each frame's name, file and line, and refers to nothing else.
//!
//! `interpreter` finds CPython in the agent's process, `liveness` checks a thread's chain, and `capture` writes the
//! items of `encoding`. The other modules only decode, and the recorder also uses them to read a stopped thread from outside.

#[allow(unsafe_code)]
mod capture;
pub mod debug_offsets;
pub mod encoding;
pub mod frame_chain;
#[allow(unsafe_code)]
mod interpreter;
pub mod layout;
mod line_cache;
pub mod lines;
#[allow(unsafe_code)]
mod liveness;
#[allow(unsafe_code)]
mod own_memory;
pub mod strings;

pub(crate) use capture::{ThreadFrames, after_fork};
pub use capture::{before_free, promise_to_report_frees};
pub use interpreter::{Interpreter, find_interpreter, symbol};
