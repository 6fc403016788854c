//! One running JVM: what has been read of it, and the step from each of its frames to the caller.

use std::cell::OnceCell;
use std::rc::Rc;

use fathom_core::MonotonicNs;
use fathom_unwind::{Cursor, ManagedStep, Memory, WalkEnd};

use super::blob::Blob;
use super::code_cache::CodeCache;
use super::flags::Flags;
use super::frame::{Caller, Failure, JavaFrame};
use super::interpreter::Interpreter;
use super::layout::Layout;
use super::library::Library;
use super::memory::VmMemory;
use super::methods::{JavaMethod, Methods, Reading};
use super::streams::Encoding;

pub struct Vm {
    pub library: Library,
    pub layout: Rc<Layout>,
    pub memory: VmMemory,
    pub encoding: Encoding,
    pub flags: Flags,
    pub code: CodeCache,
    /// The time of the sample that is being read.
    pub time: MonotonicNs,
    pub call_stub_return: u64,
    methods: Methods,
    /// It is read when a thread is first seen in it, as it is complete only then.
    interpreter: OnceCell<Option<Interpreter>>,
    /// The address to which a virtual thread's frame returns if its caller is still on the heap.
    return_barrier: Option<u64>,
}

impl Vm {
    /// None until the JVM has set up its code cache.
    pub fn read(library: &Library, layout: &Rc<Layout>, memory: &VmMemory) -> Option<Vm> {
        let call_stub_return = memory.pointer(layout.call_stub_return, 0)?;
        Some(Vm {
            library: library.clone(),
            layout: layout.clone(),
            memory: memory.clone(),
            encoding: Encoding::of_version(memory.u32(layout.major_version, 0)?),
            flags: Flags::read(&layout.flags, library, memory)?,
            code: CodeCache::read(&layout.heap, memory)?,
            time: MonotonicNs::default(),
            call_stub_return,
            methods: Methods::default(),
            interpreter: OnceCell::new(),
            return_barrier: None,
        })
    }

    pub fn blob(&mut self, address: u64) -> Option<Rc<Blob>> {
        self.code.find(address, &self.layout, &self.memory, self.time)
    }

    pub fn method(&mut self, address: u64) -> Option<Rc<JavaMethod>> {
        let reading =
            Reading { layout: &self.layout.method, encoding: self.encoding, memory: &self.memory, time: self.time };
        self.methods.get(address, &reading)
    }

    /// Forgets what has not been sampled since `time`.
    pub fn evict_before(&mut self, time: MonotonicNs) {
        self.code.evict_before(time);
        self.methods.evict_before(time);
    }

    pub fn is_return_barrier(&mut self, pc: u64) -> bool {
        if self.return_barrier.is_none() {
            let variable = self.library.static_member("StubRoutines", "_cont_returnBarrier");
            self.return_barrier = variable.and_then(|variable| self.memory.pointer(variable, 0));
        }
        self.return_barrier == Some(pc)
    }

    /// Whether a frame is the outermost of a virtual thread. Beyond it is the thread that happens to carry it.
    pub fn starts_continuation(&mut self, frame: JavaFrame) -> bool {
        let method = match frame {
            JavaFrame::Interpreted { method, .. } => Some(method),
            JavaFrame::Compiled { blob, .. } | JavaFrame::EnteringOrLeaving { blob, .. } => {
                self.code.known(blob).and_then(|blob| Some(blob.nmethod.as_ref()?.method))
            }
            JavaFrame::Stub { .. } => None,
        };
        method.and_then(|method| self.method(method)).is_some_and(|method| method.starts_continuation())
    }

    /// The step from a frame in the code cache.
    pub fn step(&mut self, cursor: &Cursor, stack: &mut dyn Memory) -> ManagedStep {
        let (frame, caller) = match self.frame_and_caller(cursor, stack) {
            Ok((frame, caller)) => (Some(frame), caller),
            Err(failure) => (None, Err(failure)),
        };
        let caller = match caller {
            _ if frame.is_some_and(|frame| self.starts_continuation(frame)) => Err(WalkEnd::Root),
            Ok(caller) => Ok(caller.registers()),
            Err(Failure::NeedsMemory) => Err(WalkEnd::NeedsMemory(*cursor)),
            Err(Failure::Lost) => Err(WalkEnd::Lost),
        };
        ManagedStep { frame: frame.map(Into::into), caller }
    }

    fn frame_and_caller(
        &mut self,
        cursor: &Cursor,
        stack: &mut dyn Memory,
    ) -> Result<(JavaFrame, Result<Caller, Failure>), Failure> {
        let blob = self.blob(cursor.address()).ok_or(Failure::Lost)?;
        if blob.is_interpreter() {
            self.interpreted_frame(&blob, cursor, stack)
        } else {
            self.compiled_frame(&blob, cursor, stack)
        }
    }

    fn interpreted_frame(
        &mut self,
        blob: &Blob,
        cursor: &Cursor,
        stack: &mut dyn Memory,
    ) -> Result<(JavaFrame, Result<Caller, Failure>), Failure> {
        let interpreter = self.interpreter.get_or_init(|| Interpreter::read(&self.layout.interpreter, &self.memory));
        let raw = interpreter.as_ref().ok_or(Failure::Lost)?.frame(cursor, stack)?;
        let frame = match raw.method {
            Some(method) => self.in_bytecode(method, raw.bytecode.into_iter().flatten()).ok_or(Failure::Lost)?,
            None => JavaFrame::Stub { blob: blob.start },
        };
        let caller =
            raw.caller.and_then(|caller| self.is_return_address(caller.pc).then_some(caller).ok_or(Failure::Lost));
        Ok((frame, caller))
    }

    /// The frame of an interpreted method, at the first of `pointers` that is in its bytecode.
    pub fn in_bytecode(&mut self, method: u64, pointers: impl IntoIterator<Item = u64>) -> Option<JavaFrame> {
        let bytecode = self.method(method)?.bytecode.clone();
        let current = pointers.into_iter().find(|pointer| bytecode.contains(pointer));
        Some(JavaFrame::Interpreted { method, bytecode_index: current.map_or(0, |at| (at - bytecode.start) as u32) })
    }

    /// Whether a Java method can return to `pc`.
    pub fn is_return_address(&mut self, pc: u64) -> bool {
        if pc == self.call_stub_return {
            return true;
        }
        let Some(blob) = self.blob(pc.wrapping_sub(1)) else { return false };
        match &blob.nmethod {
            Some(nmethod) if nmethod.has_call_ending_at(pc) => true,
            None if blob.is_interpreter() || self.is_return_barrier(pc) => true,
            // The stubs that call Java code, such as the one for a call from C, have no debug information.
            Some(_) if blob.name == "nmethod" => false,
            _ => self.follows_call(pc),
        }
    }
}
