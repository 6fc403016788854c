//! A drop-in for the collectors that `INTEL_JIT_PROFILER64` and `INTEL_LIBITTNOTIFY64` name, and an OpenCL layer.
//!
//! It runs inside other people's programs, so it takes no lock, prints nothing, keeps `errno`, and reads the
//! pointers that it is given through the kernel, where a bad one is an error and no crash.

#[allow(unsafe_code)]
mod exports;
#[allow(unsafe_code)]
mod host;
mod itt;
mod jit;
#[allow(unsafe_code)]
mod journal;
mod objects;
#[allow(unsafe_code)]
mod opencl;
