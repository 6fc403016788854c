//! What a thread does in a replay.

/// A point in one thread that another may wait for. At most one does at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(pub u32);

impl Mark {
    /// No thread ever passes it.
    pub const NEVER: Mark = Mark(0);
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Work(Work),
    Pass(Mark),
    /// Waits until `delay` after the mark was passed.
    Await {
        mark: Mark,
        delay: f64,
    },
    /// Waits for the mark only in a replay in lockstep.
    AwaitInLockstep(Mark),
    /// Waits for a lock until `delay` after its release, and for no longer than `limit`.
    Contend {
        lock: u32,
        release: Mark,
        delay: f32,
        limit: f64,
    },
    /// Waits for `length`, or until the mark that makes it pointless.
    Sleep {
        length: f64,
        unless: Mark,
    },
    /// The same, until `period` after a mark of the thread's own.
    Tick {
        since: Mark,
        period: f64,
        unless: Mark,
    },
}

/// A stretch in which a thread is running or ready.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// The CPU time that it would have got, had the CPUs been shared evenly.
    pub demand: f64,
    /// The part of that which other threads of the run got. It is negative where this one got more than its share.
    pub lent: f32,
    /// The stacks that it is made of.
    pub mix: u32,
    /// The period of the run that it is in.
    pub period: u32,
}
