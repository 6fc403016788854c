//! Fills in what the collector could not see of a wait.
//!
//! One that was too short to be looked at gets the site of a similar one that was.
//!
//! A look lands in a wait with a chance that grows with its length. Among waits of about one length it is the same
//! for all, so a site is borrowed only from those, and totals by site stay unbiased.

use fathom_schemas::stored::{Thread, Wait};
use fathom_schemas::waits::{Evidence, SyncObject, WaitKind};
use fathom_store::TaskTables;

use super::sites::Place;

const CLASSES: usize = 33;

/// Lengths within a factor of four share a class.
fn class(wait: &Wait) -> usize {
    ((wait.duration_ns / i64::from(wait.count.max(1))).max(1).ilog2() / 2) as usize
}

/// `waits` are those of one thread, in order.
pub fn borrow_sites(waits: &mut [Wait], places: &[Place]) -> Vec<Evidence> {
    let mut seen = vec![Vec::new(); CLASSES];
    for wait in waits.iter() {
        let place = &places[wait.site as usize];
        seen[class(wait)]
            .extend((!place.is_unseen && place.kind != WaitKind::Preempted).then_some((wait.start_ns, wait.site)));
    }
    let settle = |wait: &mut Wait| {
        if !places[wait.site as usize].is_unseen {
            return Evidence::Seen;
        }
        let own = class(wait);
        let Some(similar) =
            [own, own + 1, own.saturating_sub(1)].map(|class| &seen[class]).into_iter().find(|found| !found.is_empty())
        else {
            return Evidence::Unseen;
        };
        let after = similar.partition_point(|(start_ns, _)| *start_ns < wait.start_ns);
        let around = &similar[after.saturating_sub(1)..similar.len().min(after + 1)];
        wait.site = around
            .iter()
            .min_by_key(|(start_ns, _)| start_ns.abs_diff(wait.start_ns))
            .map_or(wait.site, |found| found.1);
        Evidence::Estimated
    };
    waits.iter_mut().map(settle).collect()
}

/// A thread's events end before its exit wakes anyone. So a join's waker is the last of the threads that it can have
/// waited for to end meanwhile: the one that it names, or else one of a child process.
pub fn wakers_of_joins(waits: &mut [Wait], places: &[Place], objects: &[SyncObject], tasks: &TaskTables) {
    let mut ends: Vec<_> = tasks.threads.iter().filter_map(|thread| Some((thread.end_ns?, thread))).collect();
    ends.sort_by_key(|(end_ns, _)| *end_ns);
    let process_of = |thread: &Thread| &tasks.processes[thread.process as usize];
    // An exec gives a process a new row, whose parent is the row before.
    let parent_pid = |thread: &Thread| {
        let own = process_of(thread);
        let parents = std::iter::successors(Some(own), |process| {
            tasks.processes.get(process.parent.filter(|&id| id < process.id)? as usize)
        });
        parents.map(|process| process.pid).find(|&pid| pid != own.pid)
    };
    for wait in
        waits.iter_mut().filter(|wait| wait.waker_tid.is_none() && places[wait.site as usize].kind == WaitKind::Join)
    {
        let named = objects[places[wait.site as usize].object as usize]
            .name
            .strip_prefix("thread ")
            .and_then(|tid| tid.parse::<u32>().ok());
        let own_pid = process_of(&tasks.threads[wait.thread as usize]).pid;
        let earlier = ends[..ends.partition_point(|(end_ns, _)| *end_ns <= wait.range().end_ns)].iter().rev();
        let mut meanwhile = earlier.take_while(|(end_ns, _)| *end_ns >= wait.start_ns);
        let is_awaited =
            |thread: &Thread| named.map_or_else(|| parent_pid(thread) == Some(own_pid), |tid| thread.tid == tid);
        wait.waker_tid = meanwhile.find(|(_, thread)| is_awaited(thread)).map(|(_, thread)| thread.tid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_comes_from_the_nearest_wait_of_about_the_same_length() {
        let place = |is_unseen| Place {
            stack: 0,
            is_unseen,
            kind: WaitKind::Mutex,
            runtime_wait: None,
            object: 0,
            caller: (0, 0),
        };
        let wait = |(start_ns, duration_ns, site)| Wait { start_ns, duration_ns, site, count: 1, ..Wait::default() };
        let mut waits =
            [(0, 100, 1), (1000, 90_000, 2), (92_000, 110, 0), (900_000, 100, 3), (990_000, 2, 0)].map(wait);
        let evidence = borrow_sites(&mut waits, &[true, false, false, false].map(place));
        assert_eq!(waits.map(|wait| wait.site), [1, 2, 1, 3, 0]);
        assert_eq!(evidence[1..], [Evidence::Seen, Evidence::Estimated, Evidence::Seen, Evidence::Unseen]);
    }
}
