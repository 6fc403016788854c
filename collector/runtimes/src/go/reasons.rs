//! Tells why a goroutine is parked from the runtime's functions on its stack. `g.waitreason` is numbered anew in each
//! version, and before Go 1.20 it does not tell a mutex from a wait group.

use fathom_schemas::waits::AwaitReason;

/// How many innermost frames are looked at.
pub const TELLING_FRAMES: usize = 8;

/// The offsets of the semaphores in `sync.Mutex` and `sync.RWMutex`. The latter begins with a mutex for its writers.
const MUTEX_SEMAPHORE: u64 = 4;
const WRITER_SEMAPHORE: u64 = 8;
const READER_SEMAPHORE: u64 = 12;

/// A function's part in a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The innermost frame of every parked goroutine.
    LeavesThread,
    /// It parks for one reason.
    Parks(AwaitReason),
    /// Its first argument is a channel.
    UsesChannel(AwaitReason),
    /// Its first argument is a semaphore.
    AcquiresSemaphore,
    /// The ways from package `sync` to that.
    EntryOfLock,
    EntryOfWaitGroup,
    LocksMutex,
    LocksForWriting,
    /// Serialises the reads or writes of one file.
    LocksFile,
    Accepts,
    OtherOfRuntime,
    Other,
}

impl Role {
    pub fn of(function: &str) -> Role {
        // From Go 1.24 on, `sync.Mutex` wraps that of `internal/sync`.
        match function.strip_prefix("internal/").unwrap_or(function) {
            "runtime.gopark" => Role::LeavesThread,
            "time.Sleep" => Role::Parks(AwaitReason::Sleep),
            "runtime.selectgo" | "runtime.block" => Role::Parks(AwaitReason::Select),
            "runtime.netpollblock" => Role::Parks(AwaitReason::Io),
            "sync.runtime_notifyListWait" => Role::Parks(AwaitReason::Condition),
            "runtime.chanrecv" => Role::UsesChannel(AwaitReason::Receive),
            "runtime.chansend" => Role::UsesChannel(AwaitReason::Send),
            "runtime.semacquire1" => Role::AcquiresSemaphore,
            "sync.runtime_SemacquireMutex" | "sync.runtime_SemacquireRWMutex" | "sync.runtime_SemacquireRWMutexR" => {
                Role::EntryOfLock
            }
            "sync.runtime_Semacquire" | "sync.runtime_SemacquireWaitGroup" => Role::EntryOfWaitGroup,
            "sync.(*Mutex).lockSlow" => Role::LocksMutex,
            "sync.(*RWMutex).Lock" => Role::LocksForWriting,
            "poll.runtime_Semacquire" => Role::LocksFile,
            "poll.(*FD).Accept" => Role::Accepts,
            name if name.starts_with("runtime.") => Role::OtherOfRuntime,
            _ => Role::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parked {
    pub reason: AwaitReason,
    pub object: Option<Argument>,
}

/// The first argument of a frame, which points this far into a lock or channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub frame: usize,
    pub offset: u64,
}

/// `roles` are those of the frames from the caller of `gopark` outwards.
pub fn classify(roles: &[Role]) -> Parked {
    let without_object = |reason| Parked { reason, object: None };
    let Some(frame) = roles.iter().position(|&role| role != Role::OtherOfRuntime) else {
        return without_object(AwaitReason::Runtime);
    };
    let on = |reason, offset| Parked { reason, object: Some(Argument { frame, offset }) };
    match roles[frame..] {
        [Role::Parks(AwaitReason::Io), ref callers @ ..] if callers.contains(&Role::Accepts) => {
            without_object(AwaitReason::Accept)
        }
        [Role::Parks(reason), ..] => without_object(reason),
        [Role::UsesChannel(reason), ..] => on(reason, 0),
        [Role::AcquiresSemaphore, Role::EntryOfLock, ref callers @ ..] => match callers {
            [Role::LocksMutex, Role::LocksForWriting, ..] => on(AwaitReason::RwLock, MUTEX_SEMAPHORE),
            [Role::LocksMutex, ..] => on(AwaitReason::Mutex, MUTEX_SEMAPHORE),
            [Role::LocksForWriting, ..] => on(AwaitReason::RwLock, WRITER_SEMAPHORE),
            // `RLock` is inlined into its caller.
            _ => on(AwaitReason::RwLock, READER_SEMAPHORE),
        },
        [Role::AcquiresSemaphore, Role::EntryOfWaitGroup, ..] => without_object(AwaitReason::Join),
        [Role::AcquiresSemaphore, Role::LocksFile, ..] => without_object(AwaitReason::Mutex),
        _ => without_object(AwaitReason::Runtime),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtimes_frames_tell_the_reason_and_the_lock() {
        let acquire = "runtime.semacquire1 sync.runtime_SemacquireMutex";
        for (stack, reason, offset) in [
            (format!("{acquire} internal/sync.(*Mutex).lockSlow main.get"), AwaitReason::Mutex, Some(4)),
            (format!("{acquire} sync.(*Mutex).lockSlow sync.(*RWMutex).Lock"), AwaitReason::RwLock, Some(4)),
            (format!("{acquire} sync.(*RWMutex).Lock main.put"), AwaitReason::RwLock, Some(8)),
            (format!("{acquire} main.get"), AwaitReason::RwLock, Some(12)),
            ("runtime.semacquire1 sync.runtime_Semacquire main.main".to_owned(), AwaitReason::Join, None),
            ("runtime.semacquire1 runtime.gcStart main.grow".to_owned(), AwaitReason::Runtime, None),
            ("runtime.chansend runtime.chansend1 main.feed".to_owned(), AwaitReason::Send, Some(0)),
            ("runtime.netpollblock internal/poll.(*FD).Accept".to_owned(), AwaitReason::Accept, None),
            ("runtime.bgsweep runtime.goexit".to_owned(), AwaitReason::Runtime, None),
        ] {
            let roles = Vec::from_iter(stack.split(' ').map(Role::of));
            let parked = classify(&roles);
            assert_eq!((parked.reason, parked.object.map(|object| object.offset)), (reason, offset), "{stack}");
        }
    }
}
