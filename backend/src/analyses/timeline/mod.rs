//! The timeline: activity by thread and process, the spans of tasks, and the stack at a moment.

mod activity;
mod stack_at;
mod task_spans;

pub use activity::levels;
pub(crate) use activity::levels_of_threads;
pub use stack_at::stack_at;
pub use task_spans::task_spans;
