//! Finds out which thread woke which, from the scheduler's `sched_waking` tracepoint.

use fathom_core::{Event, Tid};
use rustc_hash::FxHashMap;

use crate::sys::tracefs;

/// The flags for a hard, a soft and a non-maskable interrupt. The interrupted thread is not the waker.
const IN_INTERRUPT: u8 = 0x08 | 0x10 | 0x40;
const MAX_TRANSLATED_IDS: usize = 100_000;

/// The tracepoint's id, and the offsets of the fields in its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchedWaking {
    pub id: u64,
    flags_offset: usize,
    waker_offset: usize,
    woken_offset: usize,
}

impl SchedWaking {
    pub fn find() -> Option<SchedWaking> {
        SchedWaking::parse(&tracefs::format_of("sched/sched_waking").ok()?)
    }

    fn parse(format: &str) -> Option<SchedWaking> {
        let offset_of = |field| tracefs::offset_in(format, field);
        Some(SchedWaking {
            id: tracefs::id_in(format)?,
            flags_offset: offset_of("common_flags")?,
            waker_offset: offset_of("common_pid")?,
            woken_offset: offset_of("pid")?,
        })
    }
}

/// Turns the tracepoint's records into wake events. Its fields have the ids of the machine's outermost pid namespace,
/// while perf's own have Fathom's.
#[derive(Default)]
pub struct WakeDecoder {
    /// Fathom's id for each outermost one. It is learnt from the records in which a thread is the waker, as those have
    /// both ids. It stays empty outside a namespace.
    local_tids: FxHashMap<u32, Tid>,
}

impl WakeDecoder {
    /// Decodes one record. `current` is the thread that the tracepoint fired in. None if the woken thread's local id is
    /// unknown.
    pub fn decode(&mut self, tracepoint: SchedWaking, current: Tid, fields: &[u8]) -> Option<Event> {
        let id_at = |offset: usize| Some(u32::from_ne_bytes(*fields.get(offset..)?.first_chunk()?));
        let outer_waker = id_at(tracepoint.waker_offset)?;
        let outer_woken = id_at(tracepoint.woken_offset)?;

        let has_local_id = current != Tid(0) && current != Tid::RELEASED;
        if has_local_id && Tid(outer_waker) != current {
            if self.local_tids.len() >= MAX_TRANSLATED_IDS {
                self.local_tids.clear();
            }
            self.local_tids.insert(outer_waker, current);
        }
        let woken = if self.local_tids.is_empty() { Tid(outer_woken) } else { *self.local_tids.get(&outer_woken)? };
        let is_waker = has_local_id && fields.get(tracepoint.flags_offset)? & IN_INTERRUPT == 0 && current != woken;
        Some(Event::Wake { tid: woken, waker: is_waker.then_some(current) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: sched_waking\nID: 375\nformat:\n\
        \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\n\tfield:int common_pid;\toffset:4;\tsize:4;\n\
        \tfield:pid_t pid;\toffset:8;\tsize:4;\n";

    /// The woken thread and its waker.
    fn wake(decoder: &mut WakeDecoder, current: u32, [flags, waker, woken]: [u32; 3]) -> Option<(Tid, Option<Tid>)> {
        let fields = [flags << 16, waker, woken].map(u32::to_ne_bytes).concat();
        match decoder.decode(SchedWaking::parse(FORMAT).unwrap(), Tid(current), &fields)? {
            Event::Wake { tid, waker } => Some((tid, waker)),
            _ => None,
        }
    }

    #[test]
    fn an_interrupt_is_no_waker() {
        let decoder = &mut WakeDecoder::default();
        assert_eq!(wake(decoder, 7, [1, 7, 9]), Some((Tid(9), Some(Tid(7)))));
        assert_eq!(wake(decoder, 7, [9, 7, 9]), Some((Tid(9), None)));
    }

    #[test]
    fn ids_of_an_outer_namespace_are_translated_or_left_out() {
        let decoder = &mut WakeDecoder::default();
        assert_eq!(wake(decoder, 2, [0, 1002, 1003]), None);
        assert_eq!(wake(decoder, 3, [0, 1003, 1002]), Some((Tid(2), Some(Tid(3)))));
    }
}
