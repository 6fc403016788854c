//! Who woke whom, from the scheduler's `sched_waking` tracepoint.

use rustc_hash::FxHashMap;

use crate::engine::Event;
use crate::sys::tracefs;

/// Hard, soft and non-maskable. The thread that such a wake-up happens in has nothing to do with it.
const IN_INTERRUPT: u8 = 0x08 | 0x10 | 0x40;
const MAX_ALIASES: usize = 100_000;

/// The tracepoint's id, and where its record has the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waking {
    pub id: u64,
    flags_at: usize,
    waker_at: usize,
    woken_at: usize,
}

impl Waking {
    pub fn find() -> Option<Waking> {
        Self::parse(&tracefs::format_of("sched/sched_waking").ok()?)
    }

    fn parse(format: &str) -> Option<Waking> {
        let offset = |field: &str| format.split_once(&format!(" {field};\toffset:"))?.1.split_once(';')?.0.parse().ok();
        Some(Waking {
            id: format.lines().find_map(|line| line.strip_prefix("ID: "))?.parse().ok()?,
            flags_at: offset("common_flags")?,
            waker_at: offset("common_pid")?,
            woken_at: offset("pid")?,
        })
    }
}

/// A tracepoint has the ids of the machine's outermost pid namespace, while every other record has ours.
#[derive(Default)]
pub struct Aliases {
    /// Learnt from the records in which a thread is the waker, as those have both. Empty outside a namespace.
    local: FxHashMap<u32, u32>,
}

impl Aliases {
    /// `tid` is the thread that the tracepoint fired in.
    pub fn wake(&mut self, layout: Waking, tid: u32, raw: &[u8]) -> Option<Event> {
        let word = |at: usize| Some(u32::from_ne_bytes(*raw.get(at..)?.first_chunk()?));
        let (waker, woken) = (word(layout.waker_at)?, word(layout.woken_at)?);
        let has_id = tid != 0 && tid != u32::MAX;
        if has_id && waker != tid {
            if self.local.len() >= MAX_ALIASES {
                self.local.clear();
            }
            self.local.insert(waker, tid);
        }
        let woken = if self.local.is_empty() { woken } else { *self.local.get(&woken)? };
        let is_deliberate = has_id && raw.get(layout.flags_at)? & IN_INTERRUPT == 0 && tid != woken;
        Some(Event::Wake { tid: woken, waker_tid: is_deliberate.then_some(tid) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: sched_waking\nID: 375\nformat:\n\
        \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\n\tfield:int common_pid;\toffset:4;\tsize:4;\n\
        \tfield:pid_t pid;\toffset:8;\tsize:4;\n";

    fn wake(aliases: &mut Aliases, tid: u32, [flags, waker, woken]: [u32; 3]) -> Option<(u32, Option<u32>)> {
        let raw = [flags << 16, waker, woken].map(u32::to_ne_bytes).concat();
        match aliases.wake(Waking::parse(FORMAT).unwrap(), tid, &raw)? {
            Event::Wake { tid, waker_tid } => Some((tid, waker_tid)),
            _ => None,
        }
    }

    #[test]
    fn an_interrupt_is_no_waker() {
        let aliases = &mut Aliases::default();
        assert_eq!(wake(aliases, 7, [1, 7, 9]), Some((9, Some(7))));
        assert_eq!(wake(aliases, 7, [9, 7, 9]), Some((9, None)));
    }

    #[test]
    fn ids_of_an_outer_namespace_are_translated_or_left_out() {
        let aliases = &mut Aliases::default();
        assert_eq!(wake(aliases, 2, [0, 1002, 1003]), None);
        assert_eq!(wake(aliases, 3, [0, 1003, 1002]), Some((2, Some(3))));
    }
}
