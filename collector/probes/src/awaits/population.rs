//! Picks which of a process's coroutines a round reads, where it cannot read all.
//!
//! A server may have ten thousand coroutines that idle and ten that work. So the reads are shared equally among three
//! strata: those whose fingerprint is rare, those that are new or were lately seen to move, and the rest. A pick weighs
//! as many coroutines as it stands for. The strata are fixed before anything is picked, so the sums have no bias.

use std::hash::Hash;

use fathom_core::{CoroutineState, RunNs, Suspension, WaitToken};
use rustc_hash::FxHashMap;

use super::random::Random;

/// A coroutine counts as lively for this long after it appeared or moved.
const LIVELY_NS: i64 = 1_000_000_000;
/// A fingerprint is rare if at most one coroutine in this many has it.
const RARE_ONE_IN: usize = 50;
/// A round takes the fingerprints of so many coroutines again.
const RENEWED_FINGERPRINTS: usize = 256;

#[derive(Clone, Copy)]
pub struct Pick<C> {
    pub item: C,
    pub weight: f64,
}

/// Where a coroutine was found, with the weight of that pick.
pub struct Sighting {
    pub suspension: Suspension,
    pub weight: f64,
    token: WaitToken,
}

struct Member {
    fingerprint: Option<u64>,
    lively_until: RunNs,
    /// The last round that listed it.
    listed: RunNs,
    /// The last round that read it, and the wait that it was in.
    last_wait: Option<Box<(RunNs, Sighting)>>,
}

pub struct Population<C> {
    members: FxHashMap<C, Member>,
    last_round: RunNs,
    /// Where in the list the next fingerprints are renewed.
    next_renewed: usize,
}

impl<C> Default for Population<C> {
    fn default() -> Population<C> {
        Population { members: FxHashMap::default(), last_round: RunNs::START, next_renewed: 0 }
    }
}

impl<C: Copy + Eq + Hash> Population<C> {
    /// Takes in a round's list. Returns the waits that the round before saw, and whose coroutines are now gone.
    pub fn update(&mut self, coroutines: &[C], now: RunNs) -> Vec<Sighting> {
        let lively_until = if self.members.is_empty() { now } else { now + LIVELY_NS };
        for &coroutine in coroutines {
            self.members
                .entry(coroutine)
                .or_insert(Member { fingerprint: None, lively_until, listed: now, last_wait: None })
                .listed = now;
        }
        let round_before = std::mem::replace(&mut self.last_round, now);
        let gone = self.members.extract_if(|_, member| member.listed != now);
        let last_waits = gone.filter_map(|(_, member)| member.last_wait);
        last_waits.filter(|wait| wait.0 == round_before).map(|wait| wait.1).collect()
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    /// Takes at most `most_new` first fingerprints, and renews some, with a function that gives one for each coroutine.
    pub fn survey(
        &mut self,
        coroutines: &[C],
        most_new: usize,
        now: RunNs,
        fingerprints_of: impl FnOnce(&[C]) -> Vec<u64>,
    ) {
        let is_new = |coroutine: &C| self.members.get(coroutine).is_some_and(|member| member.fingerprint.is_none());
        let mut surveyed = Vec::from_iter(coroutines.iter().copied().filter(is_new).take(most_new));
        let start = if self.next_renewed < coroutines.len() { self.next_renewed } else { 0 };
        surveyed.extend(coroutines[start..].iter().take(RENEWED_FINGERPRINTS));
        self.next_renewed = start + RENEWED_FINGERPRINTS;
        for (coroutine, fingerprint) in surveyed.iter().zip(fingerprints_of(&surveyed)) {
            if let Some(member) = self.members.get_mut(coroutine)
                && member.fingerprint.replace(fingerprint).is_some_and(|before| before != fingerprint)
            {
                member.lively_until = now + LIVELY_NS;
            }
        }
    }

    /// At most `quota` of the coroutines.
    pub fn pick(&self, coroutines: &[C], mut quota: usize, now: RunNs, random: &mut Random) -> Vec<Pick<C>> {
        let mut counts = FxHashMap::<_, usize>::default();
        for member in self.members.values() {
            *counts.entry(member.fingerprint).or_default() += 1;
        }
        let [mut rare, mut lively, mut settled] = <[Vec<C>; 3]>::default();
        for &coroutine in coroutines {
            let stratum = match self.members.get(&coroutine) {
                Some(member) if counts[&member.fingerprint] * RARE_ONE_IN <= coroutines.len() => &mut rare,
                Some(member) if member.lively_until > now => &mut lively,
                _ => &mut settled,
            };
            stratum.push(coroutine);
        }
        // The smallest comes first, and leaves what it does not need to the others.
        let mut strata = [rare, lively, settled];
        strata.sort_by_key(Vec::len);
        let mut picks = Vec::new();
        for (strata_left, stratum) in (1..=strata.len()).rev().zip(&strata) {
            let count = stratum.len().min(quota / strata_left);
            picks.extend(spread_evenly(stratum, count, random));
            quota -= count;
        }
        picks
    }

    /// Notes what a pick was found to do. Returns its last wait, if that has ended.
    pub fn observe(&mut self, pick: Pick<C>, state: CoroutineState, now: RunNs) -> Option<Sighting> {
        let member = self.members.get_mut(&pick.item)?;
        let is_running = state == CoroutineState::Running;
        let sighting = match state {
            CoroutineState::Suspended(suspension, token) => Some(Sighting { suspension, weight: pick.weight, token }),
            CoroutineState::Running | CoroutineState::Dormant => None,
            CoroutineState::Unreadable => return None,
        };
        let before = member.last_wait.take().map(|wait| wait.1);
        let ended = before.filter(|before| {
            sighting.as_ref().is_none_or(|sighting| {
                sighting.suspension != before.suspension || sighting.token.is_of_another_wait(before.token)
            })
        });
        if is_running || ended.is_some() {
            member.lively_until = now + LIVELY_NS;
        }
        member.last_wait = sighting.map(|sighting| Box::new((now, sighting)));
        ended
    }

    /// For a new journal segment, in which their stacks have other ids.
    pub fn forget_suspensions(&mut self) {
        for member in self.members.values_mut() {
            member.last_wait = None;
        }
    }
}

/// Cuts the list into `quota` equal parts, and picks one at random from each.
pub fn spread_evenly<C: Copy>(items: &[C], quota: usize, random: &mut Random) -> Vec<Pick<C>> {
    if items.len() <= quota {
        return items.iter().map(|&item| Pick { item, weight: 1.0 }).collect();
    }
    let weight = items.len() as f64 / quota as f64;
    let pick_from = |part: usize| {
        let index = ((part as f64 + random.fraction()) * weight) as usize;
        Pick { item: items[index.min(items.len() - 1)], weight }
    };
    (0..quota).map(pick_from).collect()
}

#[cfg(test)]
mod tests {
    use fathom_core::{AwaitedObject, StackId};
    use fathom_schemas::waits::AwaitReason;

    use super::*;

    fn waiting_at(stack: u32) -> CoroutineState {
        waiting_with(stack, WaitToken::default())
    }

    fn waiting_with(stack: u32, token: WaitToken) -> CoroutineState {
        let reason = AwaitReason::Sleep;
        CoroutineState::Suspended(
            Suspension { stack: StackId(stack), depth: 1, reason, object: AwaitedObject::Unnamed },
            token,
        )
    }

    /// Every hundredth coroutine alternates between two stacks, and the others stay at a third.
    #[test]
    fn thinning_keeps_the_sums_and_finds_the_few_that_move() {
        let coroutines = Vec::from_iter(0..2000u32);
        let mut population = Population::default();
        let mut random = Random::default();
        let mut sums = [0.0; 3];
        let mut last_weights = Vec::new();
        let rounds = 2000;
        for round in 1..=rounds {
            let now = RunNs(round * 20_000_000);
            population.update(&coroutines, now);
            let picks = population.pick(&coroutines, 128, now, &mut random);
            assert!(picks.len() <= 128);
            last_weights.clear();
            for pick in picks {
                let stack = if pick.item % 100 == 0 { u32::from(round % 4 == 0) } else { 2 };
                sums[stack as usize] += pick.weight / rounds as f64;
                last_weights.extend((stack < 2).then_some(pick.weight));
                population.observe(pick, waiting_at(stack), now);
            }
        }
        for (sum, truth) in sums.into_iter().zip([15.0, 5.0, 1980.0]) {
            assert!((sum / truth - 1.0).abs() < 0.05, "{sums:?}");
        }
        assert_eq!(last_weights, [1.0; 20]);
    }

    #[test]
    fn the_few_with_another_fingerprint_are_all_read_from_the_first_round_on() {
        let coroutines = Vec::from_iter(0..10_000u32);
        let is_working = |coroutine: u32| coroutine % 1000 == 7;
        let mut population = Population::default();
        population.update(&coroutines, RunNs(1));
        population
            .survey(&coroutines, 10_000, RunNs(1), |some| some.iter().map(|&one| is_working(one).into()).collect());
        let picks = population.pick(&coroutines, 128, RunNs(1), &mut Random::default());
        let weights = picks.iter().filter(|pick| is_working(pick.item)).map(|pick| pick.weight);
        assert_eq!(Vec::from_iter(weights), [1.0; 10]);
        assert!((picks.iter().map(|pick| pick.weight).sum::<f64>() - 10_000.0).abs() < 1e-6);
    }

    #[test]
    fn a_wait_ends_when_its_coroutine_moves_or_goes() {
        let mut population = Population::default();
        let pick = |coroutine| Pick { item: coroutine, weight: 1.0 };
        population.update(&[1, 2], RunNs(1));
        assert!(population.observe(pick(1), waiting_at(7), RunNs(1)).is_none());
        assert!(population.observe(pick(2), waiting_at(7), RunNs(1)).is_none());
        assert_eq!(population.update(&[1], RunNs(2)).len(), 1);
        assert!(population.observe(pick(1), waiting_at(7), RunNs(2)).is_none());
        assert!(population.observe(pick(1), waiting_at(8), RunNs(2)).is_some());
        assert_eq!(population.members.len(), 1);
    }

    #[test]
    fn a_new_token_at_the_same_stack_is_a_new_wait_unless_the_frames_have_moved() {
        let mut population = Population::default();
        population.update(&[1], RunNs(1));
        let ends = [(0, 'a'), (0, 'a'), (0, 'b'), (64, 'c'), (64, 'd')].map(|(frames_at, contents)| {
            let state = waiting_with(7, WaitToken::new(frames_at, contents));
            population.observe(Pick { item: 1, weight: 1.0 }, state, RunNs(1)).is_some()
        });
        assert_eq!(ends, [false, false, true, false, true]);
    }
}
