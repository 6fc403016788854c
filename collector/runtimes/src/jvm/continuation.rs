//! Reads the outer frames of a virtual thread, which are on the heap.
//!
//! When a virtual thread runs again, HotSpot copies back only its innermost frames. The last of those returns to a
//! *barrier*, which fetches more. The others wait in a list of *chunks*, each a piece of stack in a heap object.

use fathom_unwind::{MAX_FRAMES, Memory, Processor, StackCopy};

use super::arch::{self, BYTECODE_SLOT, LOCALS_SLOT};
use super::frame::{JavaFrame, METHOD_SLOT, SENDER_SP_SLOT, WORD_BYTES, slot};
use super::vm::Vm;

// The words of the `ContinuationEntry` that lies on the carrier's stack, above the last frame's stack arguments.
const ENTRY_PARENT_SLOT: i64 = 0;
const ENTRY_CONTINUATION_SLOT: i64 = 1;
const ENTRY_FLAGS_SLOT: i64 = 3;
const VIRTUAL_THREAD_FLAG: u32 = 1;
/// A method has at most 255 arguments.
const MAX_ARGUMENT_WORDS: u64 = 256;
const MAX_CHUNKS: usize = 4096;
const MAX_CHUNK_WORDS: u32 = 1 << 20;

/// The offsets of the fields of `Continuation` and `StackChunk`, which the JVM lays out as it starts.
struct Fields {
    tail: usize,
    parent: usize,
    sp: usize,
    bottom: Bottom,
    stack: usize,
}

/// Where a chunk says that its frames end.
enum Bottom {
    Field(usize),
    /// In JDK 22 and early updates of 21, they end below the last frame's arguments.
    BelowArguments {
        size: usize,
        arguments: usize,
    },
}

impl Vm {
    /// The frames beyond the barrier whose frame has the stack pointer `sp`, innermost first. None unless they lead to
    /// the virtual thread's first frame. The thread must stand still.
    pub fn frames_on_heap(&mut self, sp: u64, stack: &mut dyn Memory) -> Option<Vec<JavaFrame>> {
        let fields = self.continuation_fields()?;
        let mut chunk = self.reference(continuation_above(sp, stack)?, fields.tail)?;
        let mut frames = Vec::new();
        for _ in 0..MAX_CHUNKS {
            self.add_chunk(chunk, &fields, &mut frames)?;
            if frames.last().is_some_and(|&frame| self.starts_continuation(frame)) {
                return Some(frames);
            }
            chunk = self.reference(chunk, fields.parent)?;
        }
        None
    }

    fn continuation_fields(&self) -> Option<Fields> {
        let offset = |class, member| Some(self.memory.u32(self.library.static_member(class, member)?, 0)? as usize);
        let of_chunk = |member| offset("jdk_internal_vm_StackChunk", member);
        let bottom = match of_chunk("_bottom_offset") {
            Some(field) => Bottom::Field(field),
            None => Bottom::BelowArguments { size: of_chunk("_size_offset")?, arguments: of_chunk("_argsize_offset")? },
        };
        Some(Fields {
            tail: offset("jdk_internal_vm_Continuation", "_tail_offset")?,
            parent: of_chunk("_parent_offset")?,
            sp: of_chunk("_sp_offset")?,
            bottom,
            stack: offset("InstanceStackChunkKlass", "_offset_of_stack")?,
        })
    }

    /// The object that a field of `object` refers to. None for null.
    fn reference(&self, object: u64, field: usize) -> Option<u64> {
        if self.flags.compressed_oops {
            let layout = self.layout.narrow_oops.ok()?;
            let narrow = self.memory.u32(object, field).filter(|&narrow| narrow != 0)?;
            let distance = u64::from(narrow).checked_shl(self.memory.u32(layout.shift, 0)?)?;
            return self.memory.u64(layout.base, 0)?.checked_add(distance);
        }
        let mut pointer = self.memory.pointer(object, field)?;
        if self.flags.generational_zgc {
            pointer = arch::uncolored(pointer)?;
        }
        Some(pointer).filter(|&pointer| pointer != 0)
    }

    fn add_chunk(&mut self, chunk: u64, fields: &Fields, frames: &mut Vec<JavaFrame>) -> Option<()> {
        let first_word = self.memory.u32(chunk, fields.sp)?;
        let bottom_word = match fields.bottom {
            Bottom::Field(field) => self.memory.u32(chunk, field)?,
            Bottom::BelowArguments { size, arguments } => {
                self.memory.u32(chunk, size)?.checked_sub(self.memory.u32(chunk, arguments)?)?
            }
        };
        if bottom_word.saturating_sub(first_word) > MAX_CHUNK_WORDS {
            return None;
        } else if first_word >= bottom_word {
            return Some(());
        }
        let start = chunk.checked_add(fields.stack as u64)?;
        let end = start.checked_add(u64::from(bottom_word) * WORD_BYTES)?;
        let mut sp = start.checked_add(u64::from(first_word) * WORD_BYTES)?;
        // The innermost frame's return address and frame pointer are below its stack pointer.
        let copied_from = sp.checked_sub(2 * WORD_BYTES)?;
        let bytes = &self.memory.bytes(copied_from, end.checked_sub(copied_from)? as usize)?;
        let stack = &mut StackCopy { start: copied_from, bytes };
        // An interpreted callee extends its caller's frame, whose size counts from before that.
        let mut unextended_sp = sp;
        while sp < end {
            if frames.len() >= MAX_FRAMES {
                return None;
            }
            let pc = Processor::HOST.code_address(slot(stack, sp, -1).ok()?);
            let blob = self.blob(pc.wrapping_sub(1))?;
            let caller_sp;
            if blob.is_interpreter() {
                // In a chunk, pointers into the stack are distances in words.
                let fp = relative(stack, sp - 2 * WORD_BYTES, 0)?;
                frames.push(self.in_bytecode(slot(stack, fp, METHOD_SLOT).ok()?, slot(stack, fp, BYTECODE_SLOT))?);
                if relative(stack, fp, LOCALS_SLOT)?.saturating_add(WORD_BYTES) >= end {
                    break;
                }
                (caller_sp, unextended_sp) = (fp.checked_add(2 * WORD_BYTES)?, relative(stack, fp, SENDER_SP_SLOT)?);
            } else {
                let nmethod = blob.nmethod.as_ref()?;
                let is_deoptimized = nmethod.deopt_handlers.contains(&pc);
                let slot_address = unextended_sp.wrapping_add(nmethod.original_pc_slot);
                let pc = if is_deoptimized { slot(stack, slot_address, 0).ok()? } else { pc };
                let address = Some(pc.wrapping_sub(1)).filter(|address| blob.code.contains(address))?;
                frames.push(JavaFrame::Compiled { blob: blob.start, address });
                caller_sp = unextended_sp.checked_add(blob.frame_bytes)?;
                unextended_sp = caller_sp;
            }
            sp = Some(caller_sp).filter(|&caller_sp| caller_sp > sp)?;
        }
        Some(())
    }
}

/// The address that a slot gives as a distance from `base`.
fn relative(stack: &mut dyn Memory, base: u64, index: i64) -> Option<u64> {
    Some(base.wrapping_add(slot(stack, base, index).ok()?.wrapping_mul(WORD_BYTES)))
}

/// Finds the entry above `sp`, and returns its `Continuation`.
fn continuation_above(sp: u64, stack: &mut dyn Memory) -> Option<u64> {
    (0..=MAX_ARGUMENT_WORDS).find_map(|words| {
        let entry = sp.wrapping_add(words * WORD_BYTES);
        let flags_and_arguments = slot(stack, entry, ENTRY_FLAGS_SLOT).ok()?;
        let is_entry = slot(stack, entry, ENTRY_PARENT_SLOT).ok()? == 0
            && flags_and_arguments as u32 == VIRTUAL_THREAD_FLAG
            && flags_and_arguments >> u32::BITS <= MAX_ARGUMENT_WORDS;
        let continuation = slot(stack, entry, ENTRY_CONTINUATION_SLOT).ok()?;
        (is_entry && continuation != 0 && continuation.is_multiple_of(WORD_BYTES)).then_some(continuation)
    })
}
