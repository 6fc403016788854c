//! Turns one thread's context switches into waits. It does no I/O.
//!
//! An *inspection* is a reading of the thread's system call and stack while it sleeps, for a wait that lacks them.

use std::collections::VecDeque;

use fathom_core::{RunNs, SiteId, StackId, SwitchKind, Tid};

/// Events this close together count as simultaneous. A thread with two perf events reports each switch twice, and a
/// wake-up can come just before its sleep.
const SAME_MOMENT_NS: i64 = 20_000;

/// What is known of where a wait happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitSite {
    /// Nothing is known.
    Unseen,
    /// The thread was ready, and had no CPU. It has a stack if one is known.
    Preempted(Option<StackId>),
    /// Only the stack is known, so an inspection may still do better.
    CallUnknown(SiteId),
    /// The stack lacks its outer frames. An inspection is not limited to a copy, and may find them.
    StackCut(SiteId),
    Known(SiteId),
}

impl WaitSite {
    fn is_incomplete(self) -> bool {
        matches!(self, WaitSite::Unseen | WaitSite::CallUnknown(_) | WaitSite::StackCut(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WakeUp {
    pub time: RunNs,
    /// None for an interrupt.
    pub waker: Option<Tid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub start: RunNs,
    /// How many waits it stands for.
    pub count: u32,
    pub site: WaitSite,
    pub wake_up: Option<WakeUp>,
    /// No switch began it: the thread was found asleep.
    is_presumed: bool,
}

/// What a sleeping thread was found to be doing. Switches come late, so it is of whichever wait turns out to span it.
#[derive(Clone, Copy, Debug)]
pub struct Inspection {
    pub began: RunNs,
    pub ended: RunNs,
    pub site: SiteId,
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug)]
struct SwitchOutSample {
    stack: StackId,
    site_if_blocked: WaitSite,
}

#[derive(Debug, Default)]
pub struct ThreadWaits {
    open: Option<Wait>,
    /// The stack for the switch that comes next.
    switch_out_sample: Option<SwitchOutSample>,
    inspection: Option<Inspection>,
    /// Stands in for the stack of a preemption, which can strike anywhere just as a sample can.
    last_sample: Option<StackId>,
    /// A wake-up that came while no wait was open.
    early_wake_up: Option<WakeUp>,
    /// When the engine had it stopped. The kernel reports each as a wait like any other, and later.
    engine_stops: VecDeque<RunNs>,
}

impl ThreadWaits {
    pub fn asleep_since(start: RunNs) -> ThreadWaits {
        let wait = Wait { start, count: 1, site: WaitSite::Unseen, wake_up: None, is_presumed: true };
        ThreadWaits { open: Some(wait), ..ThreadWaits::default() }
    }

    /// For a new thread, which is ready and waits for its first CPU.
    pub fn born(start: RunNs, parent: Tid) -> ThreadWaits {
        let wake_up = Some(WakeUp { time: start, waker: Some(parent) });
        let wait = Wait { start, count: 1, site: WaitSite::Preempted(None), wake_up, is_presumed: false };
        ThreadWaits { open: Some(wait), ..ThreadWaits::default() }
    }

    pub fn sampled(&mut self, stack: StackId) {
        self.last_sample = Some(stack);
        self.was_running();
    }

    /// Drops a wait that was only presumed, as the thread has turned out to be running.
    fn was_running(&mut self) {
        if self.open.is_some_and(|wait| wait.is_presumed) {
            self.open = None;
        }
    }

    pub fn stopped_by_engine(&mut self, time: RunNs) {
        self.engine_stops.push_back(time);
    }

    pub fn switching_out(&mut self, stack: StackId, site_if_blocked: WaitSite) {
        self.switch_out_sample = Some(SwitchOutSample { stack, site_if_blocked });
    }

    /// Returns the wait that ends with this switch.
    pub fn switch(&mut self, kind: SwitchKind, time: RunNs) -> Option<Wait> {
        let sample = self.switch_out_sample.take();
        let early_wake_up = self.early_wake_up.take().filter(|wake_up| time - wake_up.time < SAME_MOMENT_NS);
        let new_wait = match kind {
            SwitchKind::In => return self.close(time),
            SwitchKind::Preempted { count } => {
                let site = WaitSite::Preempted(sample.map(|sample| sample.stack).or(self.last_sample));
                Wait { start: time, count, site, wake_up: None, is_presumed: false }
            }
            SwitchKind::Blocked { count } => {
                let site = sample.map_or(WaitSite::Unseen, |sample| sample.site_if_blocked);
                let wake_up = early_wake_up.map(|wake_up| WakeUp { time, ..wake_up });
                Wait { start: time, count, site, wake_up, is_presumed: false }
            }
        };
        self.was_running();
        let is_duplicate = self.open.is_some_and(|wait| time - wait.start < SAME_MOMENT_NS);
        if is_duplicate {
            return None;
        }
        // If a wait is still open, the switch that ended it was lost.
        let ended = self.close(time);
        self.open = Some(new_wait);
        ended
    }

    pub fn wake(&mut self, time: RunNs, waker: Option<Tid>) {
        let wake_up = WakeUp { time, waker };
        let Some(wait) = &mut self.open else {
            self.early_wake_up = Some(wake_up);
            return;
        };
        if wait.wake_up.is_none() && !matches!(wait.site, WaitSite::Preempted(_)) {
            wait.wake_up = Some(wake_up);
        }
    }

    pub fn needs_inspection(&self) -> bool {
        let Some(wait) = self.open else { return false };
        let was_inspected = self.inspection.is_some_and(|inspection| inspection.began >= wait.start);
        wait.site.is_incomplete() && wait.wake_up.is_none() && !was_inspected
    }

    pub fn inspected(&mut self, inspection: Inspection) {
        self.inspection = Some(inspection);
    }

    /// The open wait, as if it ended at `end`.
    pub fn open_until(&self, end: RunNs) -> Option<Wait> {
        let mut wait = self.open?;
        if wait.site.is_incomplete()
            && let Some(inspection) = self.inspection
            && wait.start <= inspection.began
            && inspection.ended <= end
            && !(inspection.is_cut && matches!(wait.site, WaitSite::StackCut(_)))
        {
            wait.site = WaitSite::Known(inspection.site);
        }
        Some(wait)
    }

    pub fn close(&mut self, end: RunNs) -> Option<Wait> {
        let mut closed = self.open_until(end);
        while let Some(stopped) = self.engine_stops.pop_front_if(|stopped| *stopped <= end) {
            // The thread did not ask for this wait, so it counts as preemption, and as no switch of the program's.
            if let Some(wait) = &mut closed
                && wait.start <= stopped
            {
                *wait = Wait { site: WaitSite::Preempted(self.last_sample), count: 0, wake_up: None, ..*wait };
            }
        }
        self.open = None;
        if self.inspection.is_some_and(|inspection| inspection.began < end) {
            self.inspection = None;
        }
        closed
    }

    /// Drops the ids of stacks and sites, for a new journal segment. A sleeping thread is simply inspected again.
    pub fn forget_ids(&mut self) {
        self.switch_out_sample = None;
        self.inspection = None;
        self.last_sample = None;
        if let Some(wait) = &mut self.open {
            wait.site = match wait.site {
                WaitSite::Preempted(_) => WaitSite::Preempted(None),
                _ => WaitSite::Unseen,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKED: SwitchKind = SwitchKind::Blocked { count: 1 };
    const SITE: SiteId = SiteId(7);

    fn ms(milliseconds: i64) -> RunNs {
        RunNs(milliseconds * 1_000_000)
    }

    #[test]
    fn an_inspection_is_only_of_the_wait_that_spans_it() {
        let mut waits = ThreadWaits::default();
        waits.switch(BLOCKED, ms(0));
        assert!(waits.needs_inspection());
        waits.inspected(Inspection { began: ms(5), ended: ms(6), site: SITE, is_cut: false });
        assert!(!waits.needs_inspection());
        assert_eq!(waits.switch(SwitchKind::In, ms(2)).unwrap().site, WaitSite::Unseen);
        waits.switch(BLOCKED, ms(4));
        assert_eq!(waits.switch(SwitchKind::In, ms(9)).unwrap().site, WaitSite::Known(SITE));
    }

    #[test]
    fn an_inspection_that_a_switch_interrupted_is_thrown_away() {
        let mut waits = ThreadWaits::default();
        waits.switch(BLOCKED, ms(0));
        waits.inspected(Inspection { began: ms(5), ended: ms(7), site: SITE, is_cut: false });
        assert_eq!(waits.switch(SwitchKind::In, ms(6)).unwrap().site, WaitSite::Unseen);
        waits.switch(BLOCKED, ms(6) + 1);
        assert_eq!(waits.switch(SwitchKind::In, ms(9)).unwrap().site, WaitSite::Unseen);
    }

    #[test]
    fn a_thread_that_was_presumed_asleep_and_then_blocks_was_running() {
        let mut waits = ThreadWaits::asleep_since(ms(0));
        assert_eq!(waits.switch(BLOCKED, ms(3)), None);
        assert_eq!(waits.switch(SwitchKind::In, ms(4)).unwrap().start, ms(3));
    }

    #[test]
    fn the_first_wake_up_counts_even_if_it_beat_the_switch() {
        let mut waits = ThreadWaits::default();
        waits.wake(ms(1) - 100, Some(Tid(3)));
        waits.switch(BLOCKED, ms(1));
        waits.wake(ms(1) + 100, Some(Tid(4)));
        let wait = waits.switch(SwitchKind::In, ms(2)).unwrap();
        assert_eq!(wait.wake_up, Some(WakeUp { time: ms(1), waker: Some(Tid(3)) }));
    }
}
