//! Reads the goroutines of a process that runs on meanwhile.
//!
//! A parked goroutine's stack stands still, but it may be woken, or its stack moved, during a read. So a read counts
//! only if the goroutine was parked in the same way before and after it, and the stack unwinds to its root.

use fathom_core::{AwaitedObject, Context, CoroutineState, ListLimit, Listing, Suspension, Tid, WaitToken};
use fathom_linux::memory;
use fathom_schemas::waits::AwaitReason;
use fathom_symbols::ModuleAddress;
use fathom_unwind::{Processor, UnwindRule};
use rustc_hash::FxHashMap;

use super::binary::Scheduler;
use super::objects::Objects;
use super::reasons::{self, Parked, Role, TELLING_FRAMES};
use super::{GOROUTINES_MISSING, Program};
use crate::bytes::{u32_at, u64_at};

/// A longer list is garbage.
const MAX_GOROUTINES: u64 = 1 << 30;
/// A deeper stack is cut.
const MAX_STACK_BYTES: u64 = 64 << 10;
const MAX_FRAMES: usize = 512;
const MAX_CACHED_SITES: usize = 100_000;
const TRIES: usize = 3;
const WORD_BYTES: usize = 8;
/// A program's variables are there before its first instruction, so this many failures in a row are no accident.
const FAILED_LISTS_TO_WARN: u32 = 50;

/// Offsets in `g` that no version has moved.
mod field {
    pub const STACK_END: usize = 8;
    pub const SP: usize = 56;
    pub const PC: usize = 64;
    pub const SELF: usize = 72;
    /// `goid` comes this far after the status.
    pub const ID_AFTER_STATUS: usize = 8;
}

/// The values of `atomicstatus`.
mod status {
    pub const RUNNABLE: u32 = 1;
    pub const SYSTEM_CALL: u32 = 3;
    pub const WAITING: u32 = 4;
    pub const COPYING_STACK: u32 = 8;
    pub const PREEMPTED: u32 = 9;
    /// Parked, and found by the garbage collector to be so for ever.
    pub const LEAKED: u32 = 10;
    /// A flag, set while the garbage collector scans the stack.
    pub const SCANNED: u32 = 0x1000;
}

/// The fields of `g` that are read.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Header {
    id: u64,
    status: u32,
    stack_end: u64,
    sp: u64,
    pc: u64,
    own_address: u64,
}

/// What the function table says of a return address.
#[derive(Clone, Copy)]
struct CallSite {
    /// None at a goroutine's root.
    frame_bytes: Option<usize>,
    /// C has called back into Go there, so its callers are on another stack. Or a signal has interrupted it.
    switches_stack: bool,
    role: Role,
}

struct Frame {
    /// Inside the call.
    address: ModuleAddress,
    role: Role,
    /// The first slot for arguments in its caller's frame. The first argument came in a register, and is saved there across calls.
    first_argument: Option<u64>,
    /// Where its caller's frame begins, from the stack pointer.
    end: usize,
}

struct Unwound {
    /// Innermost first.
    frames: Vec<Frame>,
    is_cut: bool,
}

pub struct Goroutines {
    program: Program,
    scheduler: Scheduler,
    call_sites: FxHashMap<ModuleAddress, CallSite>,
    /// None until a goroutine waits on one.
    objects: Option<Objects>,
    failed_lists: u32,
}

/// The bytes that each goroutine had on its stack when it last stopped running.
pub fn stack_depths(tid: Tid, goroutines: &[u64]) -> Vec<u64> {
    let depth = |fields: &[u8]| Some(u64_at(fields, field::STACK_END)?.wrapping_sub(u64_at(fields, field::SP)?));
    memory::read_each::<{ field::PC }>(tid, goroutines).iter().map(|fields| depth(fields).unwrap_or(0)).collect()
}

/// A loop changes its variables on the stack between two waits.
fn wait_token(header: &Header, stack: &[u8], frames: &[Frame], reason: AwaitReason) -> WaitToken {
    let mut start = 0;
    if WaitToken::is_of_callers(reason) {
        // `sync.(*Cond).Wait` lies between the runtime and the function that waits.
        let library_frames = usize::from(reason == AwaitReason::Condition);
        let waiting = frames.iter().filter(|frame| frame.role == Role::Other).nth(library_frames);
        start = waiting.map_or(stack.len(), |frame| frame.end);
    }
    WaitToken::new(header.stack_end, (header.id, stack.get(start..)))
}

impl Goroutines {
    pub fn new(program: Program, scheduler: Scheduler) -> Goroutines {
        Goroutines { program, scheduler, call_sites: FxHashMap::default(), objects: None, failed_lists: 0 }
    }

    /// The address of each `g`. Go never frees one, but keeps it for the next goroutine.
    pub fn list(&mut self, tid: Tid, limit: ListLimit, context: &mut Context) -> Option<Listing<u64>> {
        let Some(&[start, length]) =
            memory::words(tid, self.program.in_process(self.scheduler.all_goroutines), 2).as_deref()
        else {
            self.failed_lists = self.failed_lists.saturating_add(1);
            if self.failed_lists == FAILED_LISTS_TO_WARN {
                let name = &self.program.module.row.name;
                let message = format!("The goroutines of {name} are missing, as its memory may not be read.");
                context.warn(GOROUTINES_MISSING, message, "Under Yama, launch it with Fathom, or use sudo.");
            }
            return None;
        };
        self.failed_lists = 0;
        if length > MAX_GOROUTINES {
            return None;
        }
        limit.list(length as usize, |range| {
            memory::words(tid, start.wrapping_add((range.start * WORD_BYTES) as u64), range.len())
        })
    }

    pub fn read(&mut self, tid: Tid, address: u64, context: &mut Context) -> CoroutineState {
        for _ in 0..TRIES {
            let Some(header) = self.header(tid, address) else { break };
            match header.status {
                status::WAITING | status::LEAKED => {}
                status::COPYING_STACK => continue,
                status::RUNNABLE..=status::SYSTEM_CALL | status::PREEMPTED => return CoroutineState::Running,
                _ => return CoroutineState::Dormant,
            }
            let stack_bytes = header.stack_end.saturating_sub(header.sp).min(MAX_STACK_BYTES);
            let stack = memory::bytes(tid, header.sp, stack_bytes as usize);
            if header.own_address == address
                && self.header(tid, address) == Some(header)
                && let Some(unwound) = self.unwind(header.pc, &stack)
            {
                let Some(suspension) = self.suspension(tid, &unwound, context) else { return CoroutineState::Running };
                let token = wait_token(&header, &stack, &unwound.frames, suspension.reason);
                return CoroutineState::Suspended(suspension, token);
            }
        }
        CoroutineState::Unreadable
    }

    fn header(&self, tid: Tid, address: u64) -> Option<Header> {
        let id_field = self.scheduler.status_field + field::ID_AFTER_STATUS;
        let bytes = memory::bytes(tid, address, id_field + WORD_BYTES);
        Some(Header {
            id: u64_at(&bytes, id_field)?,
            status: u32_at(&bytes, self.scheduler.status_field)? & !status::SCANNED,
            stack_end: u64_at(&bytes, field::STACK_END)?,
            sp: u64_at(&bytes, field::SP)?,
            pc: u64_at(&bytes, field::PC)?,
            own_address: u64_at(&bytes, field::SELF)?,
        })
    }

    /// `stack` begins at the stack pointer. None if it has anything but return addresses where those should be.
    fn unwind(&mut self, mut return_address: u64, stack: &[u8]) -> Option<Unwound> {
        let mut frames = Vec::new();
        let mut sp = 0;
        while frames.len() < MAX_FRAMES {
            let address = self.program.in_module(return_address) - 1;
            let Some(site) = self.call_site(address) else {
                // A plugin's code is in another table.
                let is_past_runtime = frames.len() >= TELLING_FRAMES / 2;
                return is_past_runtime.then_some(Unwound { frames, is_cut: true });
            };
            let Some(frame_bytes) = site.frame_bytes else {
                frames.push(Frame { address, role: site.role, first_argument: None, end: stack.len() });
                return Some(Unwound { frames, is_cut: site.switches_stack });
            };
            let (return_slot, caller_sp) = match Processor::HOST {
                Processor::X86_64 => (sp + frame_bytes, sp + frame_bytes + WORD_BYTES),
                // A function that has made a call has a frame.
                Processor::Aarch64 if frame_bytes == 0 => return None,
                Processor::Aarch64 => (sp, sp + frame_bytes),
            };
            let first_argument = u64_at(stack, sp + frame_bytes + WORD_BYTES);
            frames.push(Frame { address, role: site.role, first_argument, end: caller_sp });
            match u64_at(stack, return_slot) {
                Some(next) => return_address = next,
                None if stack.len() as u64 == MAX_STACK_BYTES => break,
                None => return None,
            }
            sp = caller_sp;
        }
        Some(Unwound { frames, is_cut: true })
    }

    fn call_site(&mut self, address: ModuleAddress) -> Option<CallSite> {
        if let Some(&known) = self.call_sites.get(&address) {
            return Some(known);
        }
        let table = self.program.module.binary.as_ref()?.go()?;
        let rule = table.unwind_rule(address)?;
        let site = CallSite {
            frame_bytes: if let UnwindRule::FixedFrame { frame_bytes } = rule {
                Some(frame_bytes as usize)
            } else {
                None
            },
            switches_stack: matches!(rule, UnwindRule::SwitchesStack | UnwindRule::Cfi(_)),
            role: Role::of(&table.function(address)?.name()?),
        };
        if self.call_sites.len() >= MAX_CACHED_SITES {
            self.call_sites.clear();
        }
        self.call_sites.insert(address, site);
        Some(site)
    }

    /// None for a goroutine that only calls itself waiting, while it works for the garbage collector.
    fn suspension(&mut self, tid: Tid, unwound: &Unwound, context: &mut Context) -> Option<Suspension> {
        let Unwound { frames, is_cut } = unwound;
        if frames.first()?.role != Role::LeavesThread {
            return None;
        }
        let roles = Vec::from_iter(frames.iter().skip(1).take(TELLING_FRAMES).map(|frame| frame.role));
        let Parked { mut reason, object } = reasons::classify(&roles);
        let pointer =
            object.and_then(|argument| frames[1 + argument.frame].first_argument?.checked_sub(argument.offset));
        let mut object = AwaitedObject::Unnamed;
        if let Some(address) = pointer.filter(|&address| address != 0) {
            let objects = self.objects.get_or_insert_with(|| Objects::new(self.program.clone(), &self.scheduler, tid));
            match reason {
                AwaitReason::Receive if objects.is_timer(tid, address) => reason = AwaitReason::Sleep,
                AwaitReason::Receive | AwaitReason::Send => {
                    object = objects.channel(tid, address, context.system.now())
                }
                _ => object = objects.lock(tid, address, context.system.now()),
            }
        }

        let mut stack = None;
        if *is_cut {
            let marker = context.cut_stack();
            stack = Some(context.interner.stack(None, marker));
        }
        // Every one is in `gopark`, which would have all the self time.
        let frames = &frames[1..];
        for frame in frames.iter().rev() {
            let location = context.interner.location(&self.program.module, frame.address);
            stack = Some(context.interner.stack(stack, location));
        }
        Some(Suspension { stack: stack?, depth: frames.len() as u32, reason, object })
    }
}
