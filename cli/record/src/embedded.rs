//! The libraries and the sample program that the build script puts inside this binary.

use fathom_session::install::{Agents, SampleProgram};

pub static AGENTS: Agents = Agents {
    itt_opencl: include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_agent.so")),
    heap: include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_heap.so")),
    io: include_bytes!(concat!(env!("OUT_DIR"), "/libfathom_io.so")),
};

pub static SAMPLE: SampleProgram = SampleProgram {
    gzipped_binary: include_bytes!(concat!(env!("OUT_DIR"), "/sample.gz")),
    source: include_bytes!("../../sample/src/matrix.rs"),
};
