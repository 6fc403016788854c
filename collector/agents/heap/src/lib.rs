//! Stands before the C library's allocator, and reports a sample of its blocks.
//!
//! It is apart from the agent, which programs load at any time and whose own allocations must not come through here.

#[allow(unsafe_code)]
mod exec_hooks;
#[allow(unsafe_code)]
mod hooks;
#[allow(unsafe_code)]
mod next;
#[allow(unsafe_code)]
#[cfg(target_arch = "x86_64")]
mod operators;
#[allow(unsafe_code)]
mod preload;
mod sampled;
mod sampler;
#[allow(unsafe_code)]
mod seccomp_hooks;
#[allow(unsafe_code)]
mod startup;
#[allow(unsafe_code)]
mod thread_word;
