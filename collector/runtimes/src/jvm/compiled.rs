//! Unwinds the frames of compiled methods and of HotSpot's stubs. Neither needs a frame pointer.
//!
//! A complete frame has the size that its blob states. Elsewhere the caller is read from the instructions, as for any
//! code without an unwind table. A caller is accepted only where a call returns.

use std::rc::Rc;

use fathom_unwind::{Cursor, Memory, Processor, Registers, ReturnPaths};

use super::arch;
use super::blob::{Blob, Nmethod, Reach};
use super::frame::{Caller, Failure, JavaFrame, MAX_STUB_FRAME_BYTES, by_frame_pointer, slot};
use super::vm::Vm;

/// No epilogue is longer.
const EPILOGUE_BYTES: u64 = 24;
/// How much code is read before and after an address, to find any other way to a return.
const FAR_BYTES: u64 = 16 << 10;

impl Vm {
    pub fn compiled_frame(
        &mut self,
        blob: &Blob,
        cursor: &Cursor,
        stack: &mut dyn Memory,
    ) -> Result<(JavaFrame, Result<Caller, Failure>), Failure> {
        let is_in_stubs = |nmethod: &Nmethod| cursor.is_interrupted && cursor.address() >= nmethod.stubs;
        match &blob.nmethod {
            // The methods that link method handles have no frame, and only jump on.
            Some(nmethod) if blob.frame_bytes > 0 && !is_in_stubs(nmethod) => {
                self.method_frame(blob, nmethod, cursor, stack)
            }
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
        let complete_sp = sp.wrapping_add(blob.frame_bytes);
        let mut address = cursor.address();
        if cursor.is_interrupted {
            let entering_or_leaving = JavaFrame::EnteringOrLeaving { blob: blob.start, address };
            if pc < blob.frame_complete {
                let executed = self.memory.up_to(blob.code.start, (pc - blob.code.start) as usize);
                let caller = arch::caller_in_prologue(&executed, blob.frame_bytes, registers, stack);
                return Ok((entering_or_leaving, caller.and_then(|caller| self.first_that_calls(vec![caller]))));
            }
            let mut candidates = self.callers_by_instructions(blob, Reach::Epilogue, registers, stack);
            // Where the whole frame is still there, the return is only near.
            candidates.retain(|caller| caller.sp < complete_sp);
            if let Ok(caller) = self.first_that_calls(candidates) {
                return Ok((entering_or_leaving, Ok(caller)));
            }
        } else if nmethod.deopt_handlers.contains(&pc) {
            address = slot(stack, sp.wrapping_add(nmethod.original_pc_slot), 0)?.wrapping_sub(1);
            if !blob.code.contains(&address) {
                return Err(Failure::Lost);
            }
        }
        let caller = Caller::above_frame(complete_sp, stack).and_then(|caller| {
            if self.is_return_address(caller.pc) {
                return Ok(caller);
            }
            // The slow paths of barriers and type checks push more than the frame.
            let candidates = self.callers_by_instructions(blob, Reach::Far, registers, stack);
            self.first_that_calls(candidates)
        });
        Ok((JavaFrame::Compiled { blob: blob.start, address }, caller))
    }

    fn first_that_calls(&mut self, candidates: Vec<Caller>) -> Result<Caller, Failure> {
        candidates.into_iter().find(|caller| self.is_return_address(caller.pc)).ok_or(Failure::Lost)
    }

    fn caller_of_stub(&mut self, blob: &Blob, cursor: &Cursor, stack: &mut dyn Memory) -> Result<Caller, Failure> {
        let registers = &cursor.registers;
        let (pc, sp) = (registers.pc(), registers.sp());
        if !cursor.is_interrupted {
            if pc == self.call_stub_return {
                return by_frame_pointer(registers.fp().ok_or(Failure::Lost)?, stack);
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
            let executed = self.memory.up_to(pc.wrapping_sub(arch::ADAPTER_BYTES), arch::ADAPTER_BYTES as usize);
            return self.first_that_calls(arch::adapter_callers(&executed, registers, stack));
        }

        let on_paths = self.callers_by_instructions(blob, Reach::Far, registers, stack);
        // The JVM's own C++ calls some stubs too. Only the instructions are evidence enough for that.
        if let Some(&caller) =
            on_paths.iter().find(|caller| !self.code.contains(caller.pc) || self.may_call_stub(caller.pc))
        {
            return Ok(caller);
        }
        let frameless = arch::caller_of_frameless(registers, stack).ok().filter(|_| cursor.is_interrupted);
        let near_frame_pointer = registers.fp().filter(|fp| fp.wrapping_sub(sp) < MAX_STUB_FRAME_BYTES);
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
        let length = Processor::HOST.max_call_bytes();
        let before = self.memory.up_to(pc.wrapping_sub(length), length as usize);
        Processor::HOST.decode_call_at_end(&before).is_some()
    }

    /// The callers that the instructions from the program counter to a return lead to.
    fn callers_by_instructions(
        &self,
        blob: &Blob,
        reach: Reach,
        registers: &Registers,
        stack: &mut dyn Memory,
    ) -> Vec<Caller> {
        let pc = registers.pc();
        let (before, after) = if reach == Reach::Far { (FAR_BYTES, FAR_BYTES) } else { (0, EPILOGUE_BYTES) };
        let find = || {
            let start = pc.saturating_sub(before).max(blob.code.start);
            let end = pc.saturating_add(after).min(blob.code.end);
            let code = self.memory.up_to(start, end.saturating_sub(start) as usize);
            let may_throw = reach == Reach::Epilogue && arch::may_throw(&code);
            let is_tail_call = |target| may_throw && !blob.code.contains(&target);
            Rc::new(ReturnPaths::find(Processor::HOST, pc, &code, start, is_tail_call))
        };
        let paths = blob.return_paths.borrow_mut().entry((pc, reach)).or_insert_with(find).clone();
        let callers = paths.certain_callers(registers, stack).into_iter();
        callers.map(|caller| Caller { pc: caller.pc(), sp: caller.sp(), fp: caller.fp() }).collect()
    }
}
