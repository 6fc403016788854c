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
    flag: Flag,
}

impl FullDebugInformation {
    pub fn turn_on(flags: &Flags, memory: &VmMemory) -> Option<FullDebugInformation> {
        let flag = flags.debug_non_safepoints?;
        let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", memory.task.tid)).ok()?;
        flag.set(true, &memory).map(|()| FullDebugInformation { memory, flag })
    }
}

impl Flag {
    /// Writes only if the flag is still there: the process may have become another program, or unloaded its JVM.
    fn set(&self, is_on: bool, memory: &File) -> Option<()> {
        let (mut pointer, mut value) = ([0; size_of::<u64>()], [0]);
        memory.read_exact_at(&mut pointer, self.value_field).ok()?;
        memory.read_exact_at(&mut value, self.value).ok()?;
        if u64::from_le_bytes(pointer) != self.value || value != [u8::from(!is_on)] {
            return None;
        }
        memory.write_all_at(&[u8::from(is_on)], self.value).ok()
    }
}

impl Drop for FullDebugInformation {
    fn drop(&mut self) {
        self.flag.set(false, &self.memory);
    }
}
