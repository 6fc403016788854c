//! Runs the backend's async functions from a command.

use anyhow::Result;

/// Runs `work` on a tokio runtime of its own, and waits only briefly for the tasks that it leaves behind.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // DataFusion's planner recurses as deep as a query nests.
    let stack_bytes = 64 << 20;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(stack_bytes).build()?;
    let outcome = runtime.block_on(work);
    // Idle threads are joined. Detaching one just as it exits can crash glibc, which then reads its freed stack.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    outcome
}
