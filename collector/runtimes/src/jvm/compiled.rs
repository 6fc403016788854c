//! Unwinds the frames of compiled methods and of HotSpot's stubs on x86-64. Neither needs a frame pointer.
//!
//! A complete frame has the size that its blob states. Elsewhere the caller is read from the instructions, as for any
//! code without an unwind table. A caller is accepted only where a call returns.

use std::ops::Range;
use std::rc::Rc;

use fathom_unwind::arch::{self, FP};
use fathom_unwind::{Cursor, Memory, Registers, ReturnPaths};

use super::blob::{Blob, Nmethod};
use super::frame::{Caller, Failure, JavaFrame, WORD_BYTES, slot};
use super::interpreter::{R13, RAX};
use super::vm::Vm;

/// No epilogue is longer.
const EPILOGUE_BYTES: u64 = 24;
/// How much code is read before and after an address, to find the way to a return.
const SEARCHED_BEFORE_BYTES: u64 = 2 << 10;
const SEARCHED_AFTER_BYTES: u64 = 32 << 10;
/// The slow paths of barriers and type checks push at most this many words beyond their method's frame.
const MAX_EXTRA_WORDS: u64 = 64;
/// A stub's frame, or the arguments that an adapter copies, take less than this.
const MAX_STUB_FRAME_BYTES: u64 = 4096;

impl Vm {
    pub fn compiled_frame(
        &mut self,
        blob: &Blob,
        cursor: &Cursor,
        stack: &mut dyn Memory,
    ) -> Result<(JavaFrame, Result<Caller, Failure>), Failure> {
        match &blob.nmethod {
            // The methods that link method handles have no frame, and only jump on.
            Some(nmethod) if blob.frame_bytes > 0 => self.method_frame(blob, nmethod, cursor, stack),
            _ => Ok((JavaFrame::Stub { blob: blob.start }, self.caller_of_stub(blob, cursor, stack))),
        }
    }

    fn method_frame(
        &mut self,
        blob: &Blob,
        nmethod: &Nmethod,
        cursor: &Cursor,
        stack: &mut dyn Memory,
    ) -> Result<(JavaFrame, Result<Caller, Failure>), Failure> {
        let registers = &cursor.registers;
        let (pc, sp) = (registers.pc(), registers.sp());
        let mut address = cursor.address();
        if cursor.is_interrupted {
            let is_in_prologue = pc < blob.frame_complete;
            let reach = if is_in_prologue { SEARCHED_AFTER_BYTES } else { EPILOGUE_BYTES };
            let paths = self.return_paths(blob, pc, pc..pc.saturating_add(reach));
            let mut candidates = callers_on(&paths, registers, stack);
            // Where the whole frame is still there, the return is near by chance.
            let has_frame = candidates.iter().all(|caller| caller.sp == sp.wrapping_add(blob.frame_bytes));
            if is_in_prologue || !has_frame {
                if candidates.is_empty() {
                    candidates = prologue_callers(registers, stack);
                }
                let caller = candidates.into_iter().find(|caller| self.is_return_address(caller.pc));
                let caller = caller.map_or_else(|| self.caller_above(blob, sp, 0, stack), Ok);
                return Ok((JavaFrame::EnteringOrLeaving { blob: blob.start, address }, caller));
            }
        } else if nmethod.deopt_handlers.contains(&pc) {
            address = slot(stack, sp.wrapping_add(nmethod.original_pc_slot), 0)?.wrapping_sub(1);
            if !blob.code.contains(&address) {
                return Err(Failure::Lost);
            }
        }
        let is_at_call = !cursor.is_interrupted && nmethod.has_call_ending_at(pc);
        let mut caller = self.caller_above(blob, sp, if is_at_call { 0 } else { MAX_EXTRA_WORDS }, stack);
        // The stubs at a method's end, through which it calls the interpreter, have its call on top of its frame.
        if cursor.is_interrupted
            && let Ok(own) = Caller::of_frameless(registers, stack)
            && caller.is_ok_and(|caller| caller.sp != sp.wrapping_add(blob.frame_bytes))
            && nmethod.has_call_ending_at(own.pc)
        {
            address = own.pc - 1;
            caller = self.caller_above(blob, own.sp, 0, stack);
        }
        Ok((JavaFrame::Compiled { blob: blob.start, address }, caller))
    }

    /// The caller of a complete frame, below which up to `extra_words` may have been pushed.
    fn caller_above(
        &mut self,
        blob: &Blob,
        sp: u64,
        extra_words: u64,
        stack: &mut dyn Memory,
    ) -> Result<Caller, Failure> {
        for extra in 0..=extra_words {
            let caller = Caller::above_frame(sp.wrapping_add(blob.frame_bytes + extra * WORD_BYTES), stack)?;
            if self.is_return_address(caller.pc) {
                return Ok(caller);
            }
        }
        Err(Failure::Lost)
    }

    fn caller_of_stub(&mut self, blob: &Blob, cursor: &Cursor, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        let registers = &cursor.registers;
        let (pc, sp) = (registers.pc(), registers.sp());
        if !cursor.is_interrupted {
            if pc == self.call_stub_return {
                return by_frame_pointer(registers.get(FP).ok_or(Failure::Lost)?, stack);
            }
            // A virtual thread's further frames are on the heap.
            if self.is_return_barrier(pc) {
                return Err(Failure::Lost);
            }
            if blob.frame_bytes > 0 {
                let caller = Caller::above_frame(sp.wrapping_add(blob.frame_bytes), stack)?;
                if self.may_call_stub(caller.pc) {
                    return Ok(caller);
                }
            }
        }
        if blob.is_adapter() && cursor.is_interrupted {
            let found = adapter_callers(registers, stack).into_iter().find(|caller| self.is_return_address(caller.pc));
            return found.ok_or(Failure::Lost);
        }

        let searched = pc.saturating_sub(SEARCHED_BEFORE_BYTES)..pc.saturating_add(SEARCHED_AFTER_BYTES);
        let on_paths = callers_on(&self.return_paths(blob, pc, searched), registers, stack);
        // The JVM's own C++ calls some stubs too. Only the instructions are evidence enough for that.
        if let Some(&caller) =
            on_paths.iter().find(|caller| !self.code.contains(caller.pc) || self.may_call_stub(caller.pc))
        {
            return Ok(caller);
        }
        let frameless = Caller::of_frameless(registers, stack).ok().filter(|_| cursor.is_interrupted);
        let near_frame_pointer = registers.get(FP).filter(|fp| fp.wrapping_sub(sp) < MAX_STUB_FRAME_BYTES);
        let linked = near_frame_pointer.and_then(|fp| by_frame_pointer(fp, stack).ok());
        let complete =
            Caller::above_frame(sp.wrapping_add(blob.frame_bytes), stack).ok().filter(|_| blob.frame_bytes > 0);
        [frameless, complete, linked]
            .into_iter()
            .flatten()
            .find(|caller| self.may_call_stub(caller.pc))
            .ok_or(Failure::Lost)
    }

    /// Whether a stub can return to `pc`. Calls of those that cannot reach a safepoint have no debug information.
    fn may_call_stub(&mut self, pc: u64) -> bool {
        self.is_return_address(pc) || (self.code.contains(pc) && self.follows_call(pc))
    }

    pub fn follows_call(&self, pc: u64) -> bool {
        let before = self.memory.up_to(pc.wrapping_sub(arch::MAX_CALL_BYTES), arch::MAX_CALL_BYTES as usize);
        arch::decode_call_at_end(&before).is_some()
    }

    /// The ways from `pc` to a return that stay within `searched`.
    fn return_paths(&self, blob: &Blob, pc: u64, searched: Range<u64>) -> Rc<ReturnPaths> {
        let find = || {
            let start = searched.start.max(blob.code.start);
            let code = self.memory.up_to(start, searched.end.min(blob.code.end).saturating_sub(start) as usize);
            Rc::new(ReturnPaths::find(pc, &code, start, |_| false))
        };
        blob.return_paths.borrow_mut().entry(pc).or_insert_with(find).clone()
    }
}

fn callers_on(paths: &ReturnPaths, registers: &Registers, stack: &mut dyn Memory) -> Vec<Caller> {
    let callers = paths.certain_callers(registers, stack).into_iter();
    callers.map(|caller| Caller { pc: caller.pc(), sp: caller.sp(), fp: caller.get(FP) }).collect()
}

fn by_frame_pointer(fp: u64, stack: &mut dyn Memory) -> Result<Caller, Failure> {
    Caller::above_frame(fp.wrapping_add(2 * WORD_BYTES), stack)
}

/// For a method that never returns: its caller before and after it has pushed the frame pointer.
fn prologue_callers(registers: &Registers, stack: &mut dyn Memory) -> Vec<Caller> {
    let has_pushed = slot(stack, registers.sp(), 0).ok() == registers.get(FP);
    let found =
        if has_pushed { by_frame_pointer(registers.sp(), stack) } else { Caller::of_frameless(registers, stack) };
    found.into_iter().collect()
}

/// An adapter moves the return address by way of rax, and keeps the caller's stack pointer in r13.
fn adapter_callers(registers: &Registers, stack: &mut dyn Memory) -> Vec<Caller> {
    let sp = registers.sp();
    let kept_sp = registers.get(R13).filter(|kept| kept.wrapping_sub(sp) < MAX_STUB_FRAME_BYTES);
    let fp = registers.get(FP);
    let on_stack =
        slot(stack, sp, 0).ok().map(|pc| Caller { pc, sp: kept_sp.unwrap_or(sp.wrapping_add(WORD_BYTES)), fp });
    let in_register = registers.get(RAX).map(|pc| Caller { pc, sp: kept_sp.unwrap_or(sp), fp });
    // While rax has it, the top of the stack may be an old return address.
    [in_register, on_stack].into_iter().flatten().collect()
}
