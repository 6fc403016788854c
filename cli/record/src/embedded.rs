//! The libraries and the sample program that the build script puts inside this binary.

use fathom_session::install::{Agents, SampleProgram};

pub static AGENTS: Agents = Agents {
    itt_opencl: include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_agent.so.gz")),
    heap: include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_heap.so.gz")),
    io: include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_io.so.gz")),
};

pub static SAMPLE: SampleProgram = SampleProgram {
    gzipped_binary: include_bytes!(concat!(env!("OUT_DIR"), "/sample.gz")),
    gzipped_static_binary: &[],
    source: include_bytes!("../../sample/src/matrix.rs"),
};
