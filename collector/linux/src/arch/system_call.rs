//! System calls as plain data, for any processor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    /// No call that we repeat needs another sixth argument.
    pub arguments: [u64; 5],
}

/// The system call that a stopped thread is returning from.
#[derive(Clone, Copy, Debug)]
pub struct ReturningCall {
    pub call: SystemCall,
    /// A negative one is an errno.
    pub result: i64,
}

/// One or two calls that a thread makes in place of the rest of its own. The program gets the sum of the results.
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
    /// It is made only if the first returned this.
    pub whole_first_result: u64,
    pub second_argument: u64,
    pub third_argument: u64,
}
