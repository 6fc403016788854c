//! Completes a stack that is deeper than the kernel's copy, from a read of the running target a moment later.
//!
//! By then the thread may have returned and come down again by another way, to the very same return address
//! and stack pointer. So a later read is believed only with evidence: it must agree with the outer end of the
//! copy, and the callers found at that joint must not keep changing from one read to the next. Where a read comes too
//! late, the callers that many reads have found at that joint, and none has contradicted, stand in for it.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Code, Cursor, End, Frame, Memory, StackCopy, Step, walk};
use crate::arch::FP;

const COMPARED_RETURNS: usize = 4;
const COMPARED_WORDS: u64 = 256;
/// With fewer reads than this for each change of callers, two changes between reads are too likely.
const READS_PER_CHANGE: u32 = 16;
/// Reads that must agree before history may stand in for other evidence.
const CONFIRMING_READS: u32 = 3;
/// The same where history is all there is.
const SETTLING_READS: u32 = 8;
const CHECKED_CALLS: usize = 8;
const MAX_REMEMBERED_FRAMES: usize = 32;
const MAX_JOINTS: usize = 50_000;

/// The target's memory as it is now.
pub trait Live: Memory {
    /// When it was read.
    fn time_ns(&self) -> i64;
}

/// What the reads at one joint have shown.
#[derive(Clone, Copy, Default)]
struct History {
    callers: u64,
    reads: u32,
    changes: u32,
    read_ns: i64,
    changed_ns: i64,
}

impl History {
    fn observe(&mut self, callers: u64, now_ns: i64) -> History {
        if self.reads > 0 && callers != self.callers {
            self.changes += 1;
            self.changed_ns = now_ns;
        }
        self.reads = self.reads.saturating_add(u32::from(self.reads == 0 || now_ns != self.read_ns));
        (self.callers, self.read_ns) = (callers, now_ns);
        *self
    }

    /// A sample from before the last change was seen may belong to either side of it.
    fn is_steady_at(&self, sample_ns: i64) -> bool {
        self.changes == 0 || (sample_ns > self.changed_ns && self.reads / self.changes >= READS_PER_CHANGE)
    }
}

#[derive(Default)]
pub struct Joiner {
    joints: FxHashMap<u64, History>,
    /// The callers at each joint that has only ever had those.
    settled: FxHashMap<u64, Vec<Frame>>,
}

/// The copy where it reaches, and live memory beyond.
struct Layered<'a, L>(StackCopy<'a>, &'a mut L);

impl<L: Memory> Memory for Layered<'_, L> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.0.word(address).or_else(|| self.1.word(address))
    }
}

pub struct Unfinished<'a> {
    pub thread: u32,
    pub time_ns: i64,
    pub copy: StackCopy<'a>,
    pub cursor: Cursor,
}

impl Unfinished<'_> {
    fn joint(&self, code: &mut impl Code) -> u64 {
        let (registers, address) = (&self.cursor.registers, self.cursor.address());
        // Where Go has changed stacks, only the frame pointer says from where.
        let switches = code.step(address).is_some_and(|step| matches!(*step, Step::SwitchesStack));
        // All the calls that a function makes at one stack pointer have the same way back.
        let place = code.function_start(address).filter(|_| !self.cursor.is_interrupted).unwrap_or(address);
        FxBuildHasher.hash_one((self.thread, place, registers.sp(), registers.get(FP).filter(|_| switches)))
    }
}

impl Joiner {
    /// Appends the remaining callers to `frames` and returns true, or leaves them as they are.
    /// `live` is None if the sample is too old for a read to say anything.
    pub fn complete(
        &mut self,
        sample: Unfinished,
        code: &mut impl Code,
        live: Option<&mut impl Live>,
        frames: &mut Vec<Frame>,
    ) -> bool {
        if self.joints.len() >= MAX_JOINTS {
            *self = Joiner::default();
        }
        let (known, joint) = (frames.len(), sample.joint(code));
        if live.is_some_and(|live| self.read(&sample, joint, code, live, frames)) {
            return true;
        }
        frames.truncate(known);
        frames.extend(self.settled.get(&joint).into_iter().flatten());
        frames.len() > known
    }

    /// Appends the callers that the target's memory has now, and returns whether they were the sample's.
    fn read(
        &mut self,
        sample: &Unfinished,
        joint: u64,
        code: &mut impl Code,
        live: &mut impl Live,
        frames: &mut Vec<Frame>,
    ) -> bool {
        let (known, mut copy) = (frames.len(), sample.copy);
        if walk(sample.cursor, code, &mut Layered(copy, live), frames) != End::Root {
            return false;
        }
        let mut slots = frames[1..known].iter().rev().take(COMPARED_RETURNS).map(|frame| frame.sp.wrapping_sub(8));
        let returns_agree = known > 1 && slots.all(|slot| copy.word(slot) == live.word(slot));
        let mut calls = frames[known - 1..].windows(2).take(CHECKED_CALLS);
        if !returns_agree && calls.any(|pair| code.calls_another(pair[1].address.wrapping_add(1), pair[0].address)) {
            // The thread has gone on to other work, which says nothing about this joint.
            return false;
        }

        let rest = &frames[known..];
        let callers = rest.iter().fold(0, |hash, frame| FxBuildHasher.hash_one((hash, frame.address)));
        let history = self.joints.entry(joint).or_default().observe(callers, live.time_ns());
        if history.changes > 0 {
            self.settled.remove(&joint);
        } else if history.reads == SETTLING_READS && rest.len() <= MAX_REMEMBERED_FRAMES {
            self.settled.insert(joint, rest.to_vec());
        }
        let is_unrivalled = history.changes == 0 && history.reads >= CONFIRMING_READS;

        // Where callers do change, the locals that they pass down may still tell them apart.
        let end = copy.start + copy.bytes.len() as u64;
        let mut words = (1..=COMPARED_WORDS).map(|index| end.wrapping_sub(8 * index));
        let locals = words.try_fold(joint, |hash, address| {
            let word = copy.word(address).filter(|&word| live.word(address) == Some(word))?;
            Some(FxBuildHasher.hash_one((hash, word)))
        });
        let by_locals = locals.map(|key| self.joints.entry(key).or_default().observe(callers, live.time_ns()));
        let locals_decide =
            by_locals.is_some_and(|seen| seen.reads >= CONFIRMING_READS && seen.is_steady_at(sample.time_ns));

        (returns_agree && history.is_steady_at(sample.time_ns)) || is_unrivalled || locals_decide
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    const SP: u64 = 0x70_000;

    struct Later(Vec<u8>, i64);

    impl Memory for Later {
        fn word(&mut self, address: u64) -> Option<u64> {
            StackCopy { start: SP, bytes: &self.0 }.word(address)
        }
    }

    impl Live for Later {
        fn time_ns(&self) -> i64 {
            self.1
        }
    }

    fn recursion_under(caller: u64, local: u64) -> Vec<u8> {
        stack(local, &[vec![0x2000; 400], vec![caller, ROOT]].concat())
    }

    /// Samples `then` at `tick`, reads `now` just after, and returns the caller that was joined on.
    fn joined_caller(joiner: &mut Joiner, tick: i64, then: &[u8], now: Vec<u8>) -> Option<u64> {
        let mut copy = StackCopy { start: SP, bytes: &then[..4096] };
        let mut frames = vec![Frame { address: 0x1000, sp: SP }];
        let End::NeedsMemory(cursor) = walk(cursor(0x1000, SP), &mut SmallFrames, &mut copy, &mut frames) else {
            panic!()
        };
        let sample = Unfinished { thread: 1, time_ns: tick * 10, copy, cursor };
        joiner
            .complete(sample, &mut SmallFrames, Some(&mut Later(now, tick * 10 + 5)), &mut frames)
            .then(|| frames[frames.len() - 2].address)
    }

    #[test]
    fn slow_phases_are_joined_except_at_their_edges() {
        let mut joiner = Joiner::default();
        let caller_at = |tick: i64| 0x3000 + 0x100 * (tick / 100 % 2) as u64;
        let joined: Vec<_> = (0..400)
            .filter_map(|tick| {
                let found = joined_caller(
                    &mut joiner,
                    tick,
                    &recursion_under(caller_at(tick), 0),
                    recursion_under(caller_at(tick + 1), 0),
                );
                Some((found?, caller_at(tick)))
            })
            .collect();
        assert!(joined.len() >= 390 && joined.iter().all(|(found, truth)| found == truth), "{}", joined.len());
    }

    #[test]
    fn callers_that_keep_changing_are_not_guessed() {
        let mut joiner = Joiner::default();
        let now = |tick: i64| recursion_under(0x3000 + 0x100 * (tick / 2 % 2) as u64, 0);
        let joined =
            (0..200).filter_map(|tick| joined_caller(&mut joiner, tick, &recursion_under(0x3000, 0), now(tick)));
        assert_eq!(joined.collect::<Vec<_>>(), [0x3000; 2], "only until the first change shows");
    }

    #[test]
    fn a_joint_that_has_only_had_one_caller_needs_no_read_until_it_has_another() {
        let under = |caller| stack(0, &[vec![0x2000; 260], vec![caller, ROOT]].concat());
        let (mut joiner, usual) = (Joiner::default(), under(0x3000));
        let too_late = |joiner: &mut Joiner, tick| joined_caller(joiner, tick, &usual, Vec::new());
        assert_eq!(too_late(&mut joiner, 0), None);
        (1..10).for_each(|tick| _ = joined_caller(&mut joiner, tick, &usual, usual.clone()));
        assert_eq!(too_late(&mut joiner, 10), Some(0x3000));
        joined_caller(&mut joiner, 11, &usual, under(0x3100));
        assert_eq!(too_late(&mut joiner, 12), None);
    }

    #[test]
    fn locals_tell_quickly_changing_callers_apart() {
        let mut joiner = Joiner::default();
        let way = |index: i64| recursion_under(0x3000 + 0x100 * (index % 2) as u64, index as u64 % 2);
        let found: Vec<_> = (0..200)
            .map(|tick| (tick, joined_caller(&mut joiner, tick, &way(tick), way(tick + tick / 2 % 2))))
            .collect();
        assert!(
            found
                .iter()
                .all(|(tick, caller)| caller.is_none_or(|caller| caller == 0x3000 + 0x100 * (*tick as u64 % 2)))
        );
        assert!(found.iter().filter(|(_, caller)| caller.is_some()).count() >= 90);
    }
}
