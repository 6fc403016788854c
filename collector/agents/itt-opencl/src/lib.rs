//! A drop-in for the collectors that `INTEL_JIT_PROFILER64` and `INTEL_LIBITTNOTIFY64` name, and an OpenCL layer.
//!
//! It runs inside other people's programs, so it prints nothing and keeps `errno`. Once it is set up, it makes no
//! system call in a program that could have a seccomp filter.

#[allow(unsafe_code)]
mod exports;
#[allow(unsafe_code)]
mod host;
#[allow(unsafe_code)]
mod imports;
mod itt;
mod jit;
#[allow(unsafe_code)]
mod journal;
mod objects;
#[allow(unsafe_code)]
mod opencl;
