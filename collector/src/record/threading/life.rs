//! One thread's switches, turned into waits. It does no I/O.

use std::collections::VecDeque;

use crate::engine::Turn;

/// A thread that is watched twice reports each switch twice, and a wake-up can come just before its sleep.
const SAME_MOMENT_NS: i64 = 20_000;

/// What is known of where a wait happened. The numbers are ids in the current journal segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Unseen,
    /// Its stack, if there is one to give it.
    Preempted(Option<u32>),
    /// A site whose call is not known, so that a look may still do better.
    Vague(u32),
    Site(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spell {
    pub start_ns: i64,
    pub count: u32,
    pub place: Place,
    /// When, and by which thread.
    pub woken: Option<(i64, Option<u32>)>,
    /// No switch began it: the thread was found asleep.
    pub is_presumed: bool,
}

/// A look at a sleeping thread. It tells of whichever wait turns out to span it.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub from_ns: i64,
    pub to_ns: i64,
    pub site: u32,
}

#[derive(Debug, Default)]
pub struct Life {
    open: Option<Spell>,
    /// The stack at the switch that comes next, and its place if that turns out to block.
    leaving: Option<(u32, Place)>,
    look: Option<Look>,
    /// Stands in for the stack of a preemption, which can strike anywhere just as a sample can.
    last_sample: Option<u32>,
    early_wake: Option<(i64, Option<u32>)>,
    /// When Fathom itself had it stopped. The kernel reports that as a wait like any other, and later.
    held: VecDeque<i64>,
}

impl Life {
    pub fn asleep_since(start_ns: i64) -> Life {
        let spell = Spell { start_ns, count: 1, place: Place::Unseen, woken: None, is_presumed: true };
        Life { open: Some(spell), ..Life::default() }
    }

    /// A new thread is ready, and waits for its first CPU.
    pub fn born(start_ns: i64, parent_tid: u32) -> Life {
        let woken = Some((start_ns, Some(parent_tid)));
        let spell = Spell { start_ns, count: 1, place: Place::Preempted(None), woken, is_presumed: false };
        Life { open: Some(spell), ..Life::default() }
    }

    pub fn sampled(&mut self, stack: u32) {
        self.last_sample = Some(stack);
        self.open.take_if(|open| open.is_presumed);
    }

    pub fn held(&mut self, time_ns: i64) {
        self.held.push_back(time_ns);
    }

    pub fn leaving(&mut self, stack: u32, place: Place) {
        self.leaving = Some((stack, place));
    }

    /// Returns the wait that ends with this switch.
    pub fn switch(&mut self, turn: Turn, time_ns: i64) -> Option<Spell> {
        let (leaving, early_wake) = (self.leaving.take(), self.early_wake.take());
        let (count, place) = match turn {
            Turn::Runs => return self.close(time_ns),
            Turn::Preempted(count) => (count, Place::Preempted(leaving.map(|(stack, _)| stack).or(self.last_sample))),
            Turn::Blocks(count) => (count, leaving.map_or(Place::Unseen, |(_, place)| place)),
        };
        self.open.take_if(|open| open.is_presumed);
        if self.open.is_some_and(|open| time_ns - open.start_ns < SAME_MOMENT_NS) {
            return None;
        }
        // With a wait still open, the switch that ended it was lost.
        let before = self.close(time_ns);
        let is_fresh =
            |(woken_ns, _): &(i64, _)| matches!(turn, Turn::Blocks(_)) && time_ns - woken_ns < SAME_MOMENT_NS;
        let woken = early_wake.filter(is_fresh).map(|(_, waker)| (time_ns, waker));
        self.open = Some(Spell { start_ns: time_ns, count, place, woken, is_presumed: false });
        before
    }

    pub fn wake(&mut self, time_ns: i64, waker_tid: Option<u32>) {
        match &mut self.open {
            Some(open) if !matches!(open.place, Place::Preempted(_)) => {
                _ = open.woken.get_or_insert((time_ns, waker_tid))
            }
            Some(_) => {}
            None => self.early_wake = Some((time_ns, waker_tid)),
        }
    }

    pub fn wants_look(&self) -> bool {
        self.open.is_some_and(|open| {
            let was_looked_at = self.look.is_some_and(|look| look.from_ns >= open.start_ns);
            matches!(open.place, Place::Unseen | Place::Vague(_)) && open.woken.is_none() && !was_looked_at
        })
    }

    pub fn looked(&mut self, look: Look) {
        self.look = Some(look);
    }

    /// The open wait, as if it ended at `end_ns`.
    pub fn open_until(&self, end_ns: i64) -> Option<Spell> {
        let mut spell = self.open?;
        if let (Place::Unseen | Place::Vague(_), Some(look)) = (spell.place, self.look)
            && spell.start_ns <= look.from_ns
            && look.to_ns <= end_ns
        {
            spell.place = Place::Site(look.site);
        }
        Some(spell)
    }

    pub fn close(&mut self, end_ns: i64) -> Option<Spell> {
        let mut spell = self.open_until(end_ns);
        while let Some(held_ns) = self.held.pop_front_if(|held_ns| *held_ns <= end_ns) {
            if let Some(spell) = spell.as_mut().filter(|spell| spell.start_ns <= held_ns) {
                (spell.place, spell.count, spell.woken) = (Place::Preempted(self.last_sample), 0, None);
            }
        }
        self.open = None;
        self.look.take_if(|look| look.from_ns < end_ns);
        spell
    }

    /// A new journal segment has other ids. A sleeper is simply looked at again.
    pub fn forget_ids(&mut self) {
        (self.leaving, self.look, self.last_sample) = (None, None, None);
        if let Some(open) = &mut self.open {
            open.place = if let Place::Preempted(_) = open.place { Place::Preempted(None) } else { Place::Unseen };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: i64 = 1_000_000;

    #[test]
    fn a_look_tells_only_of_the_wait_that_spans_it() {
        let mut life = Life::default();
        life.switch(Turn::Blocks(1), 0);
        assert!(life.wants_look());
        life.looked(Look { from_ns: 5 * MS, to_ns: 6 * MS, site: 7 });
        assert!(!life.wants_look());
        assert_eq!(life.switch(Turn::Runs, 2 * MS).unwrap().place, Place::Unseen);
        life.switch(Turn::Blocks(1), 4 * MS);
        assert_eq!(life.switch(Turn::Runs, 9 * MS).unwrap().place, Place::Site(7));
    }

    #[test]
    fn a_look_that_a_switch_interrupted_is_thrown_away() {
        let mut life = Life::default();
        life.switch(Turn::Blocks(1), 0);
        life.looked(Look { from_ns: 5 * MS, to_ns: 7 * MS, site: 7 });
        assert_eq!(life.switch(Turn::Runs, 6 * MS).unwrap().place, Place::Unseen);
        life.switch(Turn::Blocks(1), 6 * MS + 1);
        assert_eq!(life.switch(Turn::Runs, 9 * MS).unwrap().place, Place::Unseen);
    }

    #[test]
    fn a_thread_that_was_thought_asleep_and_then_blocks_was_running() {
        let mut life = Life::asleep_since(0);
        assert_eq!(life.switch(Turn::Blocks(1), 3 * MS), None);
        assert_eq!(life.switch(Turn::Runs, 4 * MS).unwrap().start_ns, 3 * MS);
    }

    #[test]
    fn the_first_wake_up_counts_even_if_it_beat_the_switch() {
        let mut life = Life::default();
        life.wake(MS - 100, Some(3));
        life.switch(Turn::Blocks(1), MS);
        life.wake(MS + 100, Some(4));
        assert_eq!(life.switch(Turn::Runs, 2 * MS).unwrap().woken, Some((MS, Some(3))));
    }
}
