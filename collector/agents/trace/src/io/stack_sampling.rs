//! Chooses the I/O calls that get a stack. The others are given the last stack of their site.
//!
//! Each site counts down a random number of its calls. A timer would favour the calls that follow a pause, and so their
//! callers. The gaps grow slowly while stacks cost more than their budget, and shrink when they cost less.
//!
//! Threads update the tables without a lock. A lost update only moves a sample.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

use super::FileId;
use crate::heap_sampling::splitmix64;

/// Stacks may take one part in this many of the time.
const COST_RATIO: i64 = 100;
/// The bounds of the cost that is charged for a stack. The lower one covers the recorder's unwinding. Beyond the upper
/// one, the thread must have been preempted.
const MIN_COST_NS: i64 = 20_000;
const MAX_COST_NS: i64 = 200_000;

/// The *debt* is the time that must pass until the stacks so far are paid for. Beyond this much of it, gaps grow.
const EASY_DEBT_NS: i64 = 200_000_000;
/// The most debt at which a stack is taken for a new file, for a new site, and for a countdown's end.
const NEW_FILE_DEBT_NS: i64 = 2 * EASY_DEBT_NS;
const NEW_SITE_DEBT_NS: i64 = 8 * EASY_DEBT_NS;
const COUNTDOWN_DEBT_NS: i64 = 12 * EASY_DEBT_NS;

/// Times in the tables are in units of about a millisecond.
const TICK_SHIFT: u32 = 20;
/// A site whose last stack is older starts afresh, as the program may be doing something else by now.
const STALE_TICKS: u32 = 250;
/// Up to this gap, a site counts as new.
const YOUNG_GAP: u32 = 4;
const MAX_GAP: u32 = 1 << 20;
const SLOTS: usize = 2048;

struct Slot {
    key: AtomicU32,
    calls_left: AtomicU32,
    mean_gap: AtomicU32,
    sampled_tick: AtomicU32,
}

impl Slot {
    const fn empty() -> Slot {
        Slot {
            key: AtomicU32::new(0),
            calls_left: AtomicU32::new(0),
            mean_gap: AtomicU32::new(0),
            sampled_tick: AtomicU32::new(0),
        }
    }
}

struct Sites([Slot; SLOTS]);

impl Sites {
    /// Counts a call, and returns whether it should get a stack. A new site gets one up to `max_debt_if_new_ns`.
    fn count(&self, key: u32, now_ns: i64, debt_ns: i64, max_debt_if_new_ns: i64) -> bool {
        let tick = (now_ns >> TICK_SHIFT) as u32;
        let age = |slot: &Slot| tick.wrapping_sub(slot.sampled_tick.load(Relaxed));
        // With two slots to choose from, two busy sites cannot keep evicting each other.
        let first = &self.0[key as usize % SLOTS];
        let second = &self.0[(key as usize % SLOTS) ^ 1];
        let known = [first, second].into_iter().find(|slot| slot.key.load(Relaxed) == key);
        let slot = known.unwrap_or_else(|| if age(first) >= age(second) { first } else { second });
        if known.is_none() || (age(slot) > STALE_TICKS && debt_ns < NEW_FILE_DEBT_NS) {
            slot.key.store(key, Relaxed);
            slot.calls_left.store(1, Relaxed);
            slot.mean_gap.store(1, Relaxed);
            slot.sampled_tick.store(tick, Relaxed);
            return debt_ns < max_debt_if_new_ns;
        }
        let calls_left = slot.calls_left.load(Relaxed);
        if calls_left > 1 {
            slot.calls_left.store(calls_left - 1, Relaxed);
            return false;
        }

        let gap = slot.mean_gap.load(Relaxed);
        let step = gap / 8 + 1;
        let gap = if debt_ns > EASY_DEBT_NS { gap + step } else { gap.saturating_sub(step) }.clamp(1, MAX_GAP);
        let random = splitmix64(now_ns as u64 ^ u64::from(key)) as u32;
        slot.mean_gap.store(gap, Relaxed);
        slot.calls_left.store(1 + random % (2 * gap - 1), Relaxed);
        // Where files or sites are many, their first calls must not use up the budget of the longer countdowns.
        let max_debt_ns = if gap <= YOUNG_GAP { max_debt_if_new_ns } else { COUNTDOWN_DEBT_NS };
        let is_affordable = debt_ns < max_debt_ns;
        if is_affordable {
            slot.sampled_tick.store(tick, Relaxed);
        }
        is_affordable
    }
}

pub struct StackSampler {
    paid_until_ns: AtomicI64,
    sites: Sites,
    /// An interpreter makes all its calls from one site. The file tells many of their callers apart.
    sites_with_files: Sites,
}

impl StackSampler {
    #[expect(clippy::new_without_default, reason = "it is for a static")]
    pub const fn new() -> StackSampler {
        StackSampler {
            paid_until_ns: AtomicI64::new(0),
            sites: Sites([const { Slot::empty() }; SLOTS]),
            sites_with_files: Sites([const { Slot::empty() }; SLOTS]),
        }
    }

    /// Counts a call, and returns whether it should get a stack. If so, call `charge` afterwards.
    pub fn wants_stack(&self, site: u32, file: FileId, now_ns: i64) -> bool {
        let debt_ns = self.paid_until_ns.load(Relaxed) - now_ns;
        let site_with_file = splitmix64(file.0 ^ u64::from(site)) as u32;
        let for_site = self.sites.count(site, now_ns, debt_ns, NEW_SITE_DEBT_NS);
        let for_file = self.sites_with_files.count(site_with_file, now_ns, debt_ns, NEW_FILE_DEBT_NS);
        for_site || for_file
    }

    pub fn charge(&self, began_ns: i64, ended_ns: i64) {
        let cost_ns = (ended_ns - began_ns).clamp(MIN_COST_NS, MAX_COST_NS);
        self.paid_until_ns.store(self.paid_until_ns.load(Relaxed).max(ended_ns) + cost_ns * COST_RATIO, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND_NS: i64 = 1_000_000_000;

    /// Makes calls from one site for 20 s. `next` gives a call's caller and file, and the time before it. Returns the
    /// stacks taken, and the shares of the calls that caller 0 really made and was given.
    fn simulate(mut next: impl FnMut(u64) -> (usize, FileId, i64)) -> (u32, f64, f64) {
        let sampler = Box::new(StackSampler::new());
        let mut now_ns = SECOND_NS;
        let mut stacks = 0;
        let mut made = [0.0; 2];
        let mut given = [0.0; 2];
        let mut last_sampled = 0;
        for index in 0.. {
            let (caller, file, pause_ns) = next(index);
            now_ns += pause_ns;
            if now_ns > 21 * SECOND_NS {
                break;
            }
            if sampler.wants_stack(7, file, now_ns) {
                sampler.charge(now_ns, now_ns + 5000);
                stacks += 1;
                last_sampled = caller;
            }
            made[caller] += 1.0;
            given[last_sampled] += 1.0;
        }
        (stacks, made[0] / (made[0] + made[1]), given[0] / (given[0] + given[1]))
    }

    #[test]
    fn a_caller_that_follows_each_pause_gets_only_its_share() {
        let (stacks, made, given) =
            simulate(|index| if index % 10 == 0 { (0, FileId(4), 190_000) } else { (1, FileId(4), 1000) });
        assert!((5000..11_000).contains(&stacks), "{stacks}");
        assert!((given - made).abs() < 0.02, "{given} for {made}");
    }

    #[test]
    fn a_new_file_for_each_call_stays_within_the_budget() {
        let (stacks, ..) = simulate(|index| (0, FileId(index << 2), 20_000));
        assert!((5000..11_000).contains(&stacks), "{stacks}");
    }

    #[test]
    fn rare_calls_all_get_their_stack() {
        let (stacks, made, given) = simulate(|index| ((index % 3 % 2) as usize, FileId(4), 10_000_000));
        assert_eq!((stacks, given), (2000, made));
    }
}
