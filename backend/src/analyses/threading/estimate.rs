//! Fills in what the collector could not see of a wait: the site of a short one, and the waker of a join.
//!
//! The chance that a wait's stack is sampled grows with its length. Among waits of about one length it is the same for
//! all, so a site is borrowed only from those, and totals by site stay unbiased.

use fathom_schemas::stored::Thread;
use fathom_schemas::waits::{Evidence, SyncObject, WaitKind};
use fathom_store::TaskTables;

use super::sites::WaitSite;
use crate::model::{SiteId, Wait};

const LENGTH_CLASSES: usize = 33;

/// Lengths within a factor of four share a class.
fn length_class(wait: &Wait) -> usize {
    let mean_ns = wait.duration_ns / i64::from(wait.count.max(1));
    (mean_ns.max(1).ilog2() / 2) as usize
}

#[derive(Clone, Copy)]
struct SeenWait {
    start_ns: i64,
    site: SiteId,
}

/// Gives each wait without a stack the site of the nearest similar one. `waits` are those of one thread, in order.
pub fn borrow_sites(waits: &mut [Wait], sites: &[WaitSite]) -> Vec<Evidence> {
    let mut seen_by_class = vec![Vec::new(); LENGTH_CLASSES];
    for wait in waits.iter() {
        let site = &sites[wait.site];
        if !site.is_unseen && site.kind != WaitKind::Preempted {
            seen_by_class[length_class(wait)].push(SeenWait { start_ns: wait.start_ns, site: wait.site });
        }
    }
    let resolve = |wait: &mut Wait| {
        if !sites[wait.site].is_unseen {
            return Evidence::Seen;
        }
        let class = length_class(wait);
        let mut classes = [class, class + 1, class.saturating_sub(1)].into_iter();
        let Some(similar) = classes.find_map(|class| nearest(&seen_by_class[class], wait.start_ns)) else {
            return Evidence::Unseen;
        };
        wait.site = similar.site;
        Evidence::Estimated
    };
    waits.iter_mut().map(resolve).collect()
}

fn nearest(waits: &[SeenWait], time_ns: i64) -> Option<&SeenWait> {
    let after = waits.partition_point(|wait| wait.start_ns < time_ns);
    let neighbours = &waits[after.saturating_sub(1)..waits.len().min(after + 1)];
    neighbours.iter().min_by_key(|wait| wait.start_ns.abs_diff(time_ns))
}

/// The pid of the parent of a thread's process. An exec gives a process a new row, whose parent is the row before.
fn parent_pid(tasks: &TaskTables, thread: &Thread) -> Option<u32> {
    let own = &tasks.processes[thread.process as usize];
    let ancestors = std::iter::successors(Some(own), |process| {
        let parent = process.parent.filter(|&parent| parent < process.id)?;
        tasks.processes.get(parent as usize)
    });
    ancestors.map(|process| process.pid).find(|&pid| pid != own.pid)
}

/// A thread's events end before its exit wakes anyone, so no waker is recorded for a join. The waker is taken to be the
/// last thread to end during the wait that it can have waited for: the one that it names, or else one of a child
/// process.
pub fn add_wakers_of_joins(waits: &mut [Wait], sites: &[WaitSite], objects: &[SyncObject], tasks: &TaskTables) {
    let mut exits: Vec<_> = tasks.threads.iter().filter_map(|thread| Some((thread.end_ns?, thread))).collect();
    exits.sort_by_key(|(end_ns, _)| *end_ns);
    for wait in waits {
        let site = &sites[wait.site];
        if wait.waker_tid.is_some() || site.kind != WaitKind::Join {
            continue;
        }
        let named_tid = objects[site.object].name.strip_prefix("thread ").and_then(|tid| tid.parse::<u32>().ok());
        let own_pid = tasks.processes[tasks.threads[wait.thread].process as usize].pid;
        let is_awaited = |thread: &&Thread| match named_tid {
            Some(tid) => thread.tid == tid,
            None => parent_pid(tasks, thread) == Some(own_pid),
        };
        let before_end = &exits[..exits.partition_point(|(end_ns, _)| *end_ns <= wait.range().end_ns)];
        let during = before_end.iter().rev().take_while(|(end_ns, _)| *end_ns >= wait.start_ns);
        wait.waker_tid = during.map(|(_, thread)| *thread).find(is_awaited).map(|thread| thread.tid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyses::threading::sites::ObjectId;
    use crate::model::StackId;

    #[test]
    fn a_site_comes_from_the_nearest_wait_of_about_the_same_length() {
        let site_that = |is_unseen| WaitSite {
            stack: StackId(0),
            is_unseen,
            kind: WaitKind::Mutex,
            runtime_wait: None,
            object: ObjectId(0),
            caller: Default::default(),
            lock_frames: None,
            expects: Default::default(),
            is_for_work: false,
        };
        let wait = |(start_ns, duration_ns, site)| Wait {
            start_ns,
            duration_ns,
            site: SiteId(site),
            count: 1,
            ..Wait::default()
        };
        let mut waits =
            [(0, 100, 1), (1000, 90_000, 2), (92_000, 110, 0), (900_000, 100, 3), (990_000, 2, 0)].map(wait);
        let evidence = borrow_sites(&mut waits, &[true, false, false, false].map(site_that));
        assert_eq!(waits.map(|wait| wait.site.0), [1, 2, 1, 3, 0]);
        assert_eq!(evidence[1..], [Evidence::Seen, Evidence::Estimated, Evidence::Seen, Evidence::Unseen]);
    }
}
