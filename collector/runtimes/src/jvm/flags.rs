//! The few `-XX` flags that matter to reading a JVM, and the one that Fathom turns on.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::layout::FlagLayout;
use super::library::Library;
use super::memory::VmMemory;
use crate::bytes::{u32_at, u64_at};

const MAX_FLAGS: u64 = 8192;
/// These bits of a flag say who has set it. They are 0 if nobody has.
const ORIGIN_MASK: u32 = 0xf;
pub const DEBUG_NON_SAFEPOINTS: &str = "DebugNonSafepoints";

#[derive(Clone, Copy)]
struct Flag {
    /// The address of its entry's pointer to its value, and that pointer.
    value_field: u64,
    value: u64,
    is_default: bool,
}

#[derive(Clone, Copy)]
pub struct Flags {
    pub compressed_oops: bool,
    /// References on the heap are shifted up, with the collector's bits below.
    pub generational_zgc: bool,
    /// `DebugNonSafepoints`, if it is off and may be turned on.
    debug_non_safepoints: Option<Flag>,
}

impl Flags {
    pub fn read(layout: &FlagLayout, library: &Library, memory: &VmMemory) -> Option<Flags> {
        let count = memory.u64(layout.count, 0)?.min(MAX_FLAGS) as usize;
        let array = memory.pointer(layout.array, 0)?;
        let mut named = Vec::new();
        for (index, entry) in memory.bytes(array, count * layout.bytes)?.chunks_exact(layout.bytes.max(1)).enumerate() {
            let flag = Flag {
                value_field: array.checked_add((index * layout.bytes + layout.value) as u64)?,
                value: u64_at(entry, layout.value)?,
                is_default: u32_at(entry, layout.origin)? & ORIGIN_MASK == 0,
            };
            named.extend(library.string(u64_at(entry, layout.name)?, memory).map(|name| (name, flag)));
        }
        let find = |wanted: &str| named.iter().find(|(name, _)| name == wanted).map(|&(_, flag)| flag);
        let is_on = |name: &str| Some(memory.u8(find(name)?.value, 0)? != 0);
        // The user's own choice stands, and so does what the JVM is about to print.
        let may_turn_on = is_on(DEBUG_NON_SAFEPOINTS) == Some(false) && is_on("PrintFlagsFinal") != Some(true);
        Some(Flags {
            compressed_oops: is_on("UseCompressedOops") == Some(true),
            // The second flag went when the older ZGC did.
            generational_zgc: is_on("UseZGC") == Some(true) && is_on("ZGenerational") != Some(false),
            debug_non_safepoints: find(DEBUG_NON_SAFEPOINTS).filter(|flag| flag.is_default && may_turn_on),
        })
    }
}

/// Keeps `DebugNonSafepoints` on until it is dropped.
///
/// Without it the compilers note lines and inlined methods only at calls and safepoints, so an inlined loop leaves no
/// trace. It changes no instruction. Each compilation reads it once, and any JVMTI profiler has the same effect.
pub struct FullDebugInformation {
    /// It stays with the program that it was opened for, whatever becomes of the pid.
    memory: File,
    flag: u64,
}

impl FullDebugInformation {
    pub fn turn_on(flags: &Flags, memory: &VmMemory) -> Option<FullDebugInformation> {
        let flag = flags.debug_non_safepoints?;
        let file = File::options().read(true).write(true).open(format!("/proc/{}/mem", memory.task.tid)).ok()?;
        // The process may have become another program since its flags were read.
        let mut pointer = [0; size_of::<u64>()];
        file.read_exact_at(&mut pointer, flag.value_field).ok()?;
        if u64::from_le_bytes(pointer) != flag.value {
            return None;
        }
        file.write_all_at(&[1], flag.value).ok()?;
        Some(FullDebugInformation { memory: file, flag: flag.value })
    }
}

impl Drop for FullDebugInformation {
    fn drop(&mut self) {
        // This fails once the JVM has exited.
        let _ = self.memory.write_all_at(&[0], self.flag);
    }
}
