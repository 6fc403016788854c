//! Finds the locks that a program has built itself, on which each waiter sleeps alone: in a poll, or on a semaphore or
//! condition of its own. Their waits share no object, so they get the function that takes the lock as theirs.

use fathom_schemas::waits::{Expected, SyncObject, WaitKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::places::Places;
use super::sites::{ObjectId, WaitSite};
use super::timelines::ThreadTimelines;
use crate::model::{Callers, FunctionId, Profile, ThreadId};

/// Without a telling name, it takes this many threads that wake one another to make a lock. Two may just take turns.
const LEAST_PEERS: usize = 3;
/// They must have ended this share of the wait time themselves.
const PEER_SHARE: f64 = 0.7;

/// Whether a site's waiters poll for nothing but a wake-up.
fn polls_for_wake_up(site: &WaitSite, object: &SyncObject) -> bool {
    let may_be_woken = match site.expects {
        Expected::WakeUp | Expected::Many => true,
        Expected::Unknown => object.function().is_some() || object.name.starts_with("pipe:"),
        _ => false,
    };
    site.kind == WaitKind::Poll && site.runtime_wait.is_none() && may_be_woken
}

/// By object: whether at most one thread waited on it.
fn private_objects(threads: &ThreadTimelines) -> Vec<bool> {
    let mut first_waiters = vec![None; threads.objects.len()];
    let mut is_private = vec![true; threads.objects.len()];
    for wait in &threads.waits {
        let object = threads.site_of(wait).object;
        is_private[object] &= *first_waiters[object].get_or_insert(wait.thread) == wait.thread;
    }
    is_private
}

/// The functions with a lock's name under which several threads sleep on futexes of their own.
fn locks_on_private_futexes(threads: &ThreadTimelines, is_private: &[bool]) -> FxHashSet<FunctionId> {
    let mut objects = FxHashMap::<FunctionId, FxHashSet<ObjectId>>::default();
    for site in threads.sites.iter().filter(|site| sleeps_alone(site, threads, is_private)) {
        if let Some(lock) = site.lock_frames {
            objects.entry(lock.innermost.function).or_default().insert(site.object);
        }
    }
    objects.into_iter().filter(|(_, objects)| objects.len() > 1).map(|(function, _)| function).collect()
}

fn sleeps_alone(site: &WaitSite, threads: &ThreadTimelines, is_private: &[bool]) -> bool {
    let name = &threads.objects[site.object].name;
    let is_anonymous = name.starts_with("0x") && is_private[site.object];
    matches!(site.kind, WaitKind::Futex | WaitKind::Condvar) && site.runtime_wait.is_none() && is_anonymous
}

/// The callers in which several threads poll in the midst of their work, until another of them wakes them.
fn locks_by_wakers(threads: &ThreadTimelines, places: &Places) -> FxHashSet<FunctionId> {
    let is_candidate = |site: &WaitSite| polls_for_wake_up(site, &threads.objects[site.object]);
    let mut peers = FxHashMap::<FunctionId, FxHashSet<ThreadId>>::default();
    for stay in places.stays.iter().flatten() {
        let site = &threads.sites[stay.site];
        if is_candidate(site) && !places.is_top_of_loop(stay) {
            peers.entry(site.caller.function).or_default().insert(stay.thread);
        }
    }
    peers.retain(|_, peers| peers.len() >= LEAST_PEERS);
    // The time that peers ended, less their least share of all.
    let mut surplus_ns = FxHashMap::<FunctionId, f64>::default();
    for wait in &threads.waits {
        let site = threads.site_of(wait);
        if let Some(peers) = peers.get(&site.caller.function).filter(|_| is_candidate(site)) {
            let is_by_peer = threads.waker_of(wait).is_some_and(|waker| peers.contains(&waker));
            *surplus_ns.entry(site.caller.function).or_default() +=
                wait.duration_ns as f64 * (f64::from(is_by_peer) - PEER_SHARE);
        }
    }
    surplus_ns.into_iter().filter(|&(_, ns)| ns > 0.0).map(|(function, _)| function).collect()
}

/// Makes the sites of such locks those of a mutex.
pub fn mark(threads: &mut ThreadTimelines, places: &Places, profile: &Profile) {
    let is_private = private_objects(threads);
    let on_futexes = locks_on_private_futexes(threads, &is_private);
    let by_wakers = locks_by_wakers(threads, places);
    let callers = Callers::new(profile);
    let mut locks = FxHashMap::<FunctionId, ObjectId>::default();
    for index in 0..threads.sites.len() {
        let site = threads.sites[index];
        let polls = polls_for_wake_up(&site, &threads.objects[site.object]);
        let is_on_futex = |function| on_futexes.contains(&function) && sleeps_alone(&site, threads, &is_private);
        let (lock, caller) = match site.lock_frames {
            Some(frames) if polls || is_on_futex(frames.innermost.function) => {
                // A library's lock function serves all the program's locks.
                let is_librarys =
                    callers.is_library(frames.innermost.function) && !callers.is_library(site.caller.function);
                if is_librarys { (site.caller, site.caller) } else { (frames.innermost, frames.outermost) }
            }
            None if polls && by_wakers.contains(&site.caller.function) => (site.caller, site.caller),
            _ => continue,
        };
        let object = *locks.entry(lock.function).or_insert_with(|| {
            threads.objects.push(SyncObject::in_function(WaitKind::Mutex, &profile.label(lock.function).name));
            ObjectId::from_index(threads.objects.len() - 1)
        });
        threads.sites[index] = WaitSite { kind: WaitKind::Mutex, object, caller, ..site };
    }
}
