//! System calls as plain data, for any processor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    /// The first five. No call that Fathom repeats needs its sixth changed.
    pub arguments: [u64; 5],
}

/// The system call that a thread is blocked in, as far as a sample shows it.
#[derive(Clone, Copy, Debug)]
pub struct BlockedCall {
    pub number: Option<i64>,
    pub arguments: [u64; 4],
}

/// The system call that a stopped thread is returning from.
#[derive(Clone, Copy, Debug)]
pub struct ReturningCall {
    pub call: SystemCall,
    /// Its return value. A negative one is an errno.
    pub result: i64,
}

/// One or two calls that a thread makes to finish one that a ptrace stop has cut short. The program gets the sum of the
/// results.
#[derive(Debug, PartialEq, Eq)]
pub struct Continuation {
    pub result_so_far: u64,
    pub first: SystemCall,
    pub second: Option<SecondCall>,
    /// Structures that the calls point to, at most 16 words.
    pub scratch: Vec<u64>,
}

/// The first call again, with other second and third arguments.
#[derive(Debug, PartialEq, Eq)]
pub struct SecondCall {
    /// The second call is made only if the first has returned this.
    pub whole_first_result: u64,
    pub second_argument: u64,
    pub third_argument: u64,
}
