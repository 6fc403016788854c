//! Tells what a task waits for, from the function of asyncio that it is suspended in.

use fathom_schemas::waits::AwaitReason;

use super::chain::Chain;
use super::objects::Objects;
use super::parents;

pub fn of(chain: &Chain, objects: &mut Objects) -> AwaitReason {
    let waiter_type = chain.waiter_type.as_ref();
    let is_done = waiter_type.is_some_and(|found| found.is_future) && !parents::is_pending(chain.waiter, objects);
    if chain.waiter == 0 || is_done {
        return AwaitReason::Ready;
    }
    match chain.innermost_function() {
        Some(("tasks.py", "sleep")) => AwaitReason::Sleep,
        Some(("queues.py", "get")) => AwaitReason::Receive,
        Some(("queues.py", "put")) => AwaitReason::Send,
        Some(("locks.py", "acquire")) => match objects.type_of(chain.first_argument) {
            Some(lock_type) if lock_type.name.ends_with("Semaphore") => AwaitReason::Semaphore,
            _ => AwaitReason::Mutex,
        },
        Some(("locks.py", _)) => AwaitReason::Condition,
        Some((_, "serve_forever" | "sock_accept")) => AwaitReason::Accept,
        Some(("streams.py" | "selector_events.py", _)) => AwaitReason::Io,
        Some(("taskgroups.py" | "base_subprocess.py", _) | ("tasks.py", "_wait")) => AwaitReason::Join,
        _ if waiter_type.is_some_and(|found| found.is_task) => AwaitReason::Join,
        _ => AwaitReason::Future,
    }
}
