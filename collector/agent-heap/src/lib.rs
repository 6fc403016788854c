//! Stands before the C library's allocator, and reports a sample of its blocks.
//!
//! It is apart from the agent, which programs load at any time and whose own allocations must not come through here.

#[allow(unsafe_code)]
mod hooks;
#[allow(unsafe_code)]
mod next;
mod sampled;
mod sampler;
