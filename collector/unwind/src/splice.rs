//! Completes a stack that is deeper than its sampled bytes, from a read of the running target a moment later.
//!
//! The splice point is the last frame that the sampled bytes yield. By the time of the read, the thread may have
//! returned and come down again through other callers, to the very same return address and stack pointer. So a read is
//! accepted only with evidence: it agrees with the outer end of the sampled bytes, and the callers found at that splice
//! point do not keep changing from one read to the next. Where a read comes too late, the callers that many reads have
//! found there, and none has contradicted, stand in for it.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::memory::WORD_BYTES;
use crate::{
    Code, Cursor, Frame, ManagedFrame, Memory, Processor, StackCopy, UnwindRule, WalkEnd, aarch64, walk, x86_64,
};

/// How many of the outermost sampled return addresses are compared with live memory.
const COMPARED_RETURN_ADDRESSES: usize = 4;
/// How many of the outermost sampled words count as the locals at the splice point.
const COMPARED_WORDS: u64 = 256;
/// Callers count as steady with this many reads for each change. With fewer, two changes between reads are too likely.
const READS_PER_CHANGE: u32 = 16;
/// After this many reads that agree, a read is accepted without other evidence.
const READS_TO_CONFIRM: u32 = 3;
/// After this many reads that agree, their callers are used without a read.
const READS_TO_REMEMBER: u32 = 8;
/// How many calls beyond the splice point are checked against their callees.
const CHECKED_CALLS: usize = 8;
const MAX_REMEMBERED_FRAMES: usize = 32;
const MAX_HISTORIES: usize = 50_000;

/// The target's memory as it is now.
pub trait LiveMemory: Memory {
    /// When it was read.
    fn time_ns(&self) -> i64;
}

/// A sample whose walk has ended at `cursor`, for want of more stack bytes.
pub struct TruncatedStack<'a> {
    pub thread: u32,
    /// On the same clock as `LiveMemory::time_ns`.
    pub time_ns: i64,
    pub copy: StackCopy<'a>,
    pub cursor: Cursor,
}

#[derive(Default)]
pub struct Splicer {
    histories: FxHashMap<SplicePoint, History>,
    /// The callers of each splice point that has never had any others.
    remembered_callers: FxHashMap<SplicePoint, Remembered>,
}

struct Remembered {
    /// The frame at the splice point may reach beyond the sampled bytes itself.
    at_point: Option<ManagedFrame>,
    callers: Vec<Frame>,
}

impl Splicer {
    /// Appends the remaining callers to `frames` and returns true, or leaves `frames` as it is.
    ///
    /// `frames` holds the sample's frames so far. `live` is None if the sample is too old for a read to say anything.
    pub fn complete(
        &mut self,
        sample: TruncatedStack,
        code: &mut impl Code,
        live: Option<&mut impl LiveMemory>,
        frames: &mut Vec<Frame>,
    ) -> bool {
        if self.histories.len() >= MAX_HISTORIES {
            *self = Splicer::default();
        }
        let sampled_frames = frames.len();
        let Some(&last_sampled) = frames.last() else { return false };
        let point = sample.splice_point(frames, code);
        if let Some(live) = live
            && self.append_live_callers(&sample, point, code, live, frames)
        {
            return true;
        }
        frames.truncate(sampled_frames);
        frames[sampled_frames - 1] = last_sampled;
        if let Some(remembered) = self.remembered_callers.get(&point) {
            frames[sampled_frames - 1].managed = last_sampled.managed.or(remembered.at_point);
            frames.extend_from_slice(&remembered.callers);
        }
        frames.len() > sampled_frames
    }

    /// Appends the callers that the target's memory has now, and returns whether they were also the sample's.
    fn append_live_callers(
        &mut self,
        sample: &TruncatedStack,
        point: SplicePoint,
        code: &mut impl Code,
        live: &mut impl LiveMemory,
        frames: &mut Vec<Frame>,
    ) -> bool {
        let sampled_frames = frames.len();
        if walk(sample.cursor, code, &mut CopyThenLive { copy: sample.copy, live }, frames) != WalkEnd::Root {
            return false;
        }
        let returns_agree = return_addresses_agree(&frames[..sampled_frames], sample, live);
        if !returns_agree && has_mismatched_call(&frames[sampled_frames - 1..], code) {
            // The thread has gone on to other work, which says nothing about this splice point.
            return false;
        }

        let callers = &frames[sampled_frames..];
        let at_point = frames[sampled_frames - 1].managed;
        let mut callers_hash = FxBuildHasher.hash_one(at_point);
        for frame in callers {
            callers_hash = FxBuildHasher.hash_one((callers_hash, frame.address, frame.managed));
        }
        let history = self.record_read(point, callers_hash, live.time_ns());
        if history.changes > 0 {
            self.remembered_callers.remove(&point);
        } else if history.reads == READS_TO_REMEMBER && callers.len() <= MAX_REMEMBERED_FRAMES {
            self.remembered_callers.insert(point, Remembered { at_point, callers: callers.to_vec() });
        }
        let has_never_changed = history.changes == 0 && history.reads >= READS_TO_CONFIRM;

        // Where the callers do change, the locals that they pass down may still tell them apart.
        let locals_decide = match point.with_locals(sample.copy, live) {
            Some(finer_point) => {
                let history = self.record_read(finer_point, callers_hash, live.time_ns());
                history.reads >= READS_TO_CONFIRM && history.is_steady_at(sample.time_ns)
            }
            None => false,
        };

        (returns_agree && history.is_steady_at(sample.time_ns)) || has_never_changed || locals_decide
    }

    fn record_read(&mut self, point: SplicePoint, callers_hash: u64, read_ns: i64) -> History {
        let history = self.histories.entry(point).or_default();
        history.record(callers_hash, read_ns);
        *history
    }
}

/// Whether the outermost return addresses that led to `sampled` frames are still on the live stack.
fn return_addresses_agree(sampled: &[Frame], sample: &TruncatedStack, live: &mut impl Memory) -> bool {
    let mut copy = sample.copy;
    let mut has_compared = false;
    for (callee, caller) in sampled.iter().zip(&sampled[1..]).rev().take(COMPARED_RETURN_ADDRESSES) {
        let slot = match sample.cursor.registers.processor() {
            Processor::X86_64 => Some(x86_64::return_address_slot(caller.sp)),
            Processor::Aarch64 => aarch64::return_address_slot(callee, caller, &mut copy),
        };
        let Some(slot) = slot else { continue };
        if copy.word(slot) != live.word(slot) {
            return false;
        }
        has_compared = true;
    }
    has_compared
}

/// Whether one of the first callers in `frames` calls another function than the frame below it.
fn has_mismatched_call(frames: &[Frame], code: &mut impl Code) -> bool {
    let mut calls = frames.iter().zip(&frames[1..]).take(CHECKED_CALLS);
    calls.any(|(callee, caller)| code.calls_other_function(caller.address.wrapping_add(1), callee.address))
}

/// A hash of a thread, a place in the code and a stack pointer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SplicePoint(u64);

impl SplicePoint {
    /// Also hashes in the outermost sampled words. None if any of them has changed since the sample.
    fn with_locals(self, mut copy: StackCopy, live: &mut impl Memory) -> Option<SplicePoint> {
        let end = copy.start + copy.bytes.len() as u64;
        let mut hash = self.0;
        for index in 1..=COMPARED_WORDS {
            let address = end.wrapping_sub(WORD_BYTES * index);
            let word = copy.word(address)?;
            if live.word(address) != Some(word) {
                return None;
            }
            hash = FxBuildHasher.hash_one((hash, word));
        }
        Some(SplicePoint(hash))
    }
}

impl TruncatedStack<'_> {
    fn splice_point(&self, sampled: &[Frame], code: &mut impl Code) -> SplicePoint {
        let registers = &self.cursor.registers;
        let address = self.cursor.address();
        // Where Go has changed stacks, only the frame pointer says from which.
        let switches_stack = matches!(code.rule_at(address).as_deref(), Some(UnwindRule::SwitchesStack));
        let frame_pointer = if switches_stack { registers.fp() } else { None };
        // All the calls that a function makes at one stack pointer have the same callers.
        let place = if self.cursor.is_interrupted { address } else { code.function_start(address).unwrap_or(address) };
        // In an interpreter, the address does not tell functions apart.
        let function = sampled.iter().rev().take(2).find_map(|frame| frame.managed).map(|frame| frame.function);
        SplicePoint(FxBuildHasher.hash_one((self.thread, place, function, registers.sp(), frame_pointer)))
    }
}

/// What the reads at one splice point have shown.
#[derive(Clone, Copy, Default)]
struct History {
    last_callers_hash: u64,
    reads: u32,
    changes: u32,
    last_read_ns: i64,
    last_change_ns: i64,
}

impl History {
    fn record(&mut self, callers_hash: u64, read_ns: i64) {
        let is_first = self.reads == 0;
        if !is_first && callers_hash != self.last_callers_hash {
            self.changes += 1;
            self.last_change_ns = read_ns;
        }
        // Several samples may share one read, which counts once.
        if is_first || read_ns != self.last_read_ns {
            self.reads = self.reads.saturating_add(1);
        }
        self.last_callers_hash = callers_hash;
        self.last_read_ns = read_ns;
    }

    /// Whether the callers change seldom, and have not since the sample. An earlier sample may be on either side of the
    /// change.
    fn is_steady_at(&self, sample_ns: i64) -> bool {
        self.changes == 0 || (sample_ns > self.last_change_ns && self.reads / self.changes >= READS_PER_CHANGE)
    }
}

/// The sampled bytes where they reach, and live memory beyond.
struct CopyThenLive<'a, L> {
    copy: StackCopy<'a>,
    live: &'a mut L,
}

impl<L: Memory> Memory for CopyThenLive<'_, L> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.copy.word(address).or_else(|| self.live.word(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    const SP: u64 = 0x70_000;

    struct Later {
        bytes: Vec<u8>,
        time_ns: i64,
    }

    impl Memory for Later {
        fn word(&mut self, address: u64) -> Option<u64> {
            StackCopy { start: SP, bytes: &self.bytes }.word(address)
        }
    }

    impl LiveMemory for Later {
        fn time_ns(&self) -> i64 {
            self.time_ns
        }
    }

    fn recursion_under(caller: u64, local: u64) -> Vec<u8> {
        stack(local, &[vec![0x2000; 400], vec![caller, ROOT]].concat())
    }

    /// Samples `then` at `tick`, reads `now` just after, and returns the caller that was spliced on.
    fn spliced_caller(splicer: &mut Splicer, tick: i64, then: &[u8], now: Vec<u8>) -> Option<u64> {
        let mut copy = StackCopy { start: SP, bytes: &then[..4096] };
        let mut frames = vec![Frame::native(0x1000, SP)];
        let WalkEnd::NeedsMemory(cursor) = walk(cursor(0x1000, SP), &mut SmallFrames, &mut copy, &mut frames) else {
            panic!()
        };
        let sample = TruncatedStack { thread: 1, time_ns: tick * 10, copy, cursor };
        splicer
            .complete(sample, &mut SmallFrames, Some(&mut Later { bytes: now, time_ns: tick * 10 + 5 }), &mut frames)
            .then(|| frames[frames.len() - 2].address)
    }

    #[test]
    fn slow_phases_are_spliced_except_at_their_edges() {
        let mut splicer = Splicer::default();
        let caller_at = |tick: i64| 0x3000 + 0x100 * (tick / 100 % 2) as u64;
        let spliced: Vec<_> = (0..400)
            .filter_map(|tick| {
                let found = spliced_caller(
                    &mut splicer,
                    tick,
                    &recursion_under(caller_at(tick), 0),
                    recursion_under(caller_at(tick + 1), 0),
                );
                Some((found?, caller_at(tick)))
            })
            .collect();
        assert!(spliced.len() >= 390 && spliced.iter().all(|(found, truth)| found == truth), "{}", spliced.len());
    }

    #[test]
    fn callers_that_keep_changing_are_not_guessed() {
        let mut splicer = Splicer::default();
        let now = |tick: i64| recursion_under(0x3000 + 0x100 * (tick / 2 % 2) as u64, 0);
        let spliced =
            (0..200).filter_map(|tick| spliced_caller(&mut splicer, tick, &recursion_under(0x3000, 0), now(tick)));
        assert_eq!(spliced.collect::<Vec<_>>(), [0x3000; 2], "only until the first change shows");
    }

    #[test]
    fn a_splice_point_that_has_only_had_one_caller_needs_no_read_until_it_has_another() {
        let under = |caller| stack(0, &[vec![0x2000; 260], vec![caller, ROOT]].concat());
        let mut splicer = Splicer::default();
        let usual = under(0x3000);
        let too_late = |splicer: &mut Splicer, tick| spliced_caller(splicer, tick, &usual, Vec::new());
        assert_eq!(too_late(&mut splicer, 0), None);
        for tick in 1..10 {
            spliced_caller(&mut splicer, tick, &usual, usual.clone());
        }
        assert_eq!(too_late(&mut splicer, 10), Some(0x3000));
        spliced_caller(&mut splicer, 11, &usual, under(0x3100));
        assert_eq!(too_late(&mut splicer, 12), None);
    }

    #[test]
    fn locals_tell_quickly_changing_callers_apart() {
        let mut splicer = Splicer::default();
        let way = |index: i64| recursion_under(0x3000 + 0x100 * (index % 2) as u64, index as u64 % 2);
        let found: Vec<_> = (0..200)
            .map(|tick| (tick, spliced_caller(&mut splicer, tick, &way(tick), way(tick + tick / 2 % 2))))
            .collect();
        assert!(
            found
                .iter()
                .all(|(tick, caller)| caller.is_none_or(|caller| caller == 0x3000 + 0x100 * (*tick as u64 % 2)))
        );
        assert!(found.iter().filter(|(_, caller)| caller.is_some()).count() >= 90);
    }
}
