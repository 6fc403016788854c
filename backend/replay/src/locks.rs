//! Learns which code runs under each busy lock.
//!
//! A thread that finds a lock free leaves no trace. But while one waits, its waker holds the lock, and so the waker's
//! samples show code that runs under it. That code is taken to hold the lock whenever it runs.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::{Recording, Span, Wait, WaitKind};

/// The most locks whose throughput is modelled.
const MAX_BUSY_LOCKS: usize = 4;
/// The most locks whose code is looked for. They are those with the longest waits.
const MAX_EXAMINED_LOCKS: usize = 16;
/// A lock is busy if it is held for one part in this many of the run.
const BUSY_RATIO: i64 = 20;

pub struct BusyLock {
    pub object: u32,
    /// By stack: whether it runs under the lock.
    pub is_held: Vec<bool>,
    /// The stack of each sample under it.
    pub samples: Vec<u32>,
    /// The processes that waited for it. Others may run the same code with a lock of their own.
    pub pids: FxHashSet<u32>,
}

/// A line of a function that takes the lock or calls one that does, with that function's callers.
type Place = (Option<u32>, u32);

/// Each stack's place. A function that is called both under the lock and outside it has two.
fn places(recording: &Recording, waits: &[(usize, &Wait)]) -> Vec<Place> {
    let mut leads_to_lock = vec![false; recording.stacks.len()];
    for (_, wait) in waits {
        for stack in recording.ancestors(wait.stack) {
            if std::mem::replace(&mut leads_to_lock[stack as usize], true) {
                break;
            }
        }
    }
    let mut places: Vec<Place> = Vec::with_capacity(recording.stacks.len());
    for stack in &recording.stacks {
        let outer = stack.parent.filter(|&parent| !leads_to_lock[parent as usize]);
        places.push(outer.map_or((stack.parent, stack.line), |parent| places[parent as usize]));
    }
    places
}

/// The stacks of the samples that were surely taken under the lock. `waits` are in the order of their wake-ups.
fn seen_held(recording: &Recording, waits: &[(usize, &Wait)]) -> Vec<u32> {
    let mut stacks = Vec::new();
    let mut resumed = FxHashMap::default();
    let mut last_release = i64::MIN;
    for &(thread, wait) in waits {
        let Some(holder) = wait.waker else { continue };
        let start = wait.start.max(resumed.get(&holder).copied().unwrap_or(i64::MIN));
        // Otherwise the lock has changed hands since, and the holder took it at an unknown time.
        if last_release <= start {
            let samples = recording.threads[holder].samples_in(Span { start, end: wait.woken });
            stacks.extend(samples.iter().map(|sample| sample.stack));
        }
        resumed.insert(thread, wait.end);
        last_release = wait.woken;
    }
    stacks
}

fn examine(recording: &Recording, object: u32, waits: &[(usize, &Wait)]) -> BusyLock {
    let places = places(recording, waits);
    let pids: FxHashSet<u32> = waits.iter().map(|&(thread, _)| recording.threads[thread].pid).collect();
    let threads = recording.threads.iter().filter(|thread| pids.contains(&thread.pid));
    let sampled = threads.flat_map(|thread| &thread.samples).map(|sample| sample.stack);
    // By place: its samples that were seen under the lock, and all of them.
    let mut counts = FxHashMap::<Place, (u64, u64)>::default();
    for stack in seen_held(recording, waits) {
        counts.entry(places[stack as usize]).or_default().0 += 1;
    }
    for stack in sampled.clone() {
        counts.entry(places[stack as usize]).and_modify(|(_, all)| *all += 1);
    }
    // Code outside the lock gets a few such samples too, from waits whose object was estimated wrongly.
    let (most_seen, of_all) = counts.values().copied().max().unwrap_or_default();
    let is_typical = |&(seen, all): &(u64, u64)| 3 * seen * of_all >= most_seen * all;
    let is_held: Vec<bool> = places.iter().map(|place| counts.get(place).is_some_and(is_typical)).collect();
    BusyLock { object, samples: sampled.filter(|&stack| is_held[stack as usize]).collect(), is_held, pids }
}

pub fn busy_locks(recording: &Recording) -> Vec<BusyLock> {
    let mut by_lock = FxHashMap::<u32, Vec<(usize, &Wait)>>::default();
    for (thread, wait) in recording.waits().filter(|(_, wait)| wait.kind == WaitKind::Lock) {
        by_lock.entry(wait.object).or_default().push((thread, wait));
    }
    let mut contended: Vec<_> = by_lock.into_iter().collect();
    contended
        .sort_by_cached_key(|(object, waits)| (-waits.iter().map(|(_, wait)| wait.length()).sum::<i64>(), *object));
    let mut busy = Vec::new();
    for (object, mut waits) in contended.into_iter().take(MAX_EXAMINED_LOCKS) {
        waits.sort_by_key(|(_, wait)| wait.woken);
        let lock = examine(recording, object, &waits);
        if lock.samples.len() as i64 * recording.interval_ns * BUSY_RATIO >= recording.span.length() {
            busy.push(lock);
        }
    }
    // Code that was seen under several, as under those of a table's rows, holds none of them always.
    let shares_code = |lock: &BusyLock, other: &BusyLock| {
        let shared = lock.samples.iter().filter(|&&stack| other.is_held[stack as usize]).count();
        other.object != lock.object && 2 * shared > lock.samples.len()
    };
    let mut is_alone =
        Vec::from_iter(busy.iter().map(|lock| !busy.iter().any(|other| shares_code(lock, other)))).into_iter();
    busy.retain(|_| is_alone.next().unwrap_or_default());
    busy.truncate(MAX_BUSY_LOCKS);
    busy
}
