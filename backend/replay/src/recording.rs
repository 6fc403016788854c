//! The input of a replay. Threads and stacks are named by their index, and times are nanoseconds.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    pub fn length(self) -> i64 {
        self.end - self.start
    }
}

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub span: Span,
    /// The CPUs that the threads may use. A quota makes it a fraction.
    pub cpus: f64,
    /// Whether a quota, and not other programs, kept ready threads from running.
    pub is_throttled: bool,
    /// The CPU time that a sample stands for.
    pub interval_ns: i64,
    pub threads: Vec<Thread>,
    /// A parent comes before its children.
    pub stacks: Vec<Stack>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stack {
    pub parent: Option<u32>,
    /// Equal for stacks whose innermost frames are at the same source line.
    pub line: u32,
}

/// A thread while it runs one program. An exec ends it and begins another.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub life: Span,
    pub pid: u32,
    pub is_main: bool,
    /// Whether it was still there when the recording ended.
    pub outlives: bool,
    /// The thread that created it, or that it was before an exec.
    pub creator: Option<usize>,
    /// The thread that it became with an exec.
    pub successor: Option<usize>,
    /// In order, within its life, and none overlaps another.
    pub waits: Vec<Wait>,
    /// The times in which it was ready and had no CPU, in order.
    pub ready: Vec<Span>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub time: i64,
    pub stack: u32,
    /// What it waits for, if it is of a busy wait.
    pub spin: Option<WaitKind>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum WaitKind {
    /// Too short to be seen, or inside the kernel.
    #[default]
    Unknown,
    Lock,
    Barrier,
    Condition,
    /// A semaphore or a bare futex.
    Semaphore,
    Join,
    Sleep,
    /// On one descriptor, or on several.
    Io,
}

/// A time in which a thread was blocked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    pub start: i64,
    pub woken: i64,
    /// When it could have run again, given a free CPU.
    pub end: i64,
    pub kind: WaitKind,
    pub object: u32,
    pub stack: u32,
    /// The function of the program that asked to wait.
    pub caller: u32,
    pub waker: Option<usize>,
}

impl Wait {
    pub(crate) fn length(&self) -> i64 {
        self.end - self.start
    }

    /// Whether it only met another thread by chance, and needed nothing that the other has made.
    pub(crate) fn is_contention(&self) -> bool {
        self.kind == WaitKind::Lock || (self.kind == WaitKind::Unknown && self.waker.is_some())
    }

    /// The thread whose result it waited for.
    pub(crate) fn provider(&self) -> Option<usize> {
        self.waker.filter(|_| !self.is_contention())
    }
}

impl Thread {
    /// The wait that has begun before `time`, and ends after it.
    pub(crate) fn wait_at(&self, time: i64) -> Option<&Wait> {
        self.waits_after(time).first().filter(|wait| wait.start < time)
    }

    /// The waits that end after `time`.
    pub(crate) fn waits_after(&self, time: i64) -> &[Wait] {
        &self.waits[self.waits.partition_point(|wait| wait.end <= time)..]
    }

    /// The parts of `span` in which it had no CPU.
    pub(crate) fn ready_in(&self, span: Span) -> impl Iterator<Item = Span> {
        let later = &self.ready[self.ready.partition_point(|ready| ready.end <= span.start)..];
        let overlapping = later.iter().take_while(move |ready| ready.start < span.end);
        overlapping.map(move |ready| Span { start: ready.start.max(span.start), end: ready.end.min(span.end) })
    }

    /// The time that it ran between two of its waits.
    pub(crate) fn cpu_between(&self, wait: &Wait, next: &Wait) -> i64 {
        let span = Span { start: wait.end, end: next.start };
        span.length() - self.ready_in(span).map(Span::length).sum::<i64>()
    }

    /// The index of the first sample at or after `time`.
    pub(crate) fn sample_index(&self, time: i64) -> usize {
        self.samples.partition_point(|sample| sample.time < time)
    }

    pub(crate) fn samples_in(&self, span: Span) -> &[Sample] {
        &self.samples[self.sample_index(span.start)..self.sample_index(span.end.max(span.start))]
    }
}

impl Recording {
    /// Each wait, after the index of its thread.
    pub(crate) fn waits(&self) -> impl Iterator<Item = (usize, &Wait)> {
        self.threads.iter().enumerate().flat_map(|(id, thread)| thread.waits.iter().map(move |wait| (id, wait)))
    }

    /// A stack and those of its callers, innermost first.
    pub(crate) fn ancestors(&self, stack: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(stack), |&stack| self.stacks[stack as usize].parent)
    }

    /// A thread, and those that it became with each exec.
    pub(crate) fn lineage(&self, thread: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(thread), |&thread| self.threads[thread].successor)
    }

    /// The thread that created this one or, before its execs, its first self.
    pub(crate) fn parent_of(&self, mut thread: usize) -> Option<usize> {
        loop {
            let creator = self.threads[thread].creator?;
            if self.threads[creator].successor != Some(thread) {
                return Some(creator);
            }
            thread = creator;
        }
    }
}
