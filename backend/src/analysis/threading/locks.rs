//! Waits by what they were on, ranked by the time that they left cores idle, and who waited there.

use std::hash::Hash;

use fathom_schemas::stored::Wait;
use fathom_schemas::threading::{Lock, SyncObject, Top, WaitCost, WaitKind, Waiter};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::profile::Selection;
use crate::threading::{Threading, Window};
use fathom_calls::call_stack;

const MAX_WAITERS: usize = 20;
const NAMED_THREADS: usize = 4;

pub struct Group<'a> {
    pub cost: WaitCost,
    pub threads: Vec<u32>,
    pub longest: &'a Wait,
}

/// The kept waits that have a key, by key, the costliest first. Preemption is no wait on anything.
pub fn groups<'a, K: Hash + Ord + Copy>(
    selection: &Selection,
    threading: &Threading,
    window: &Window<'a>,
    key: impl Fn(&Wait) -> Option<K>,
) -> Vec<(K, Group<'a>)> {
    let mut groups = FxHashMap::<K, Group>::default();
    for (wait, more) in window.waits() {
        let place = threading.threads.place(wait);
        let is_kept = place.kind != WaitKind::Preempted && selection.has_wait(wait) && selection.has_stack(place.stack);
        let Some(key) = is_kept.then(|| key(wait)).flatten() else { continue };
        let Group { cost, threads, longest } =
            groups.entry(key).or_insert(Group { cost: WaitCost::default(), threads: Vec::new(), longest: wait });
        threads.extend((threads.last() != Some(&wait.thread)).then_some(wait.thread));
        *longest = if more.longest_ns > cost.longest_ns { wait } else { longest };
        *cost = WaitCost {
            idle_ns: cost.idle_ns + more.idle_ns,
            wait_ns: cost.wait_ns + more.wait_ns,
            poor_ns: cost.poor_ns + more.poor_ns,
            estimated_ns: cost.estimated_ns + more.estimated_ns,
            count: cost.count + more.count,
            longest_ns: cost.longest_ns.max(more.longest_ns),
            threads: threads.len() as u32,
        };
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(key, group)| (-group.cost.idle_ns, -group.cost.wait_ns, *key));
    groups
}

/// For each object, the function whose waits on it cost most.
pub fn main_callers(selection: &Selection, threading: &Threading, window: &Window) -> FxHashMap<u32, u32> {
    let key = |wait: &Wait| Some(threading.threads.place(wait)).map(|place| (place.object, place.caller.1));
    groups(selection, threading, window, key).into_iter().rev().map(|(key, _)| key).collect()
}

/// The filter's own object is not applied: the table is where that is chosen.
pub fn locks(selection: &Selection, limit: usize) -> Result<Top<Lock>> {
    let threading = selection.threading()?;
    let (threads, window) = (&threading.threads, Window::new(threading, &selection.filter.samples));
    let all = groups(selection, threading, &window, |wait| Some(threads.place(wait).object));
    let function_of = main_callers(selection, threading, &window);
    let rows = all.iter().take(limit).map(|(object, group)| Lock {
        object: threads.objects[*object as usize].clone(),
        cost: group.cost,
        function: function_of
            .get(object)
            .map(|&found| selection.profile.functions.get(found).label.name.clone())
            .unwrap_or_default(),
    });
    Ok(Top { rows: rows.collect(), count: all.len() as u32 })
}

pub fn waiters(selection: &Selection, object: &SyncObject) -> Result<Top<Waiter>> {
    let (profile, threading) = (&selection.profile, selection.threading()?);
    let (threads, window) = (&threading.threads, Window::new(threading, &selection.filter.samples));
    let wanted = threads.objects.iter().position(|found| found == object);
    let all = groups(selection, threading, &window, |wait| {
        let place = Some(threads.place(wait)).filter(|place| Some(place.object as usize) == wanted)?;
        Some((selection.tree().of_stack[place.stack as usize], profile.code.frames[place.caller.0].line))
    });
    let waiter = |&((node, line), ref group): &(_, Group)| {
        let (frame, function) = threads.place(group.longest).caller;
        let mut function = profile.functions.get(function).label.clone();
        function.file = profile.code.frames[frame].file.clone();
        let names = group.threads.iter().take(NAMED_THREADS).map(|&thread| &profile.tasks.threads[thread as usize]);
        let thread_names = names.map(|thread| format!("{} ({})", thread.name, thread.tid)).collect();
        Waiter {
            function,
            line,
            cost: group.cost,
            thread_names,
            stack: call_stack(selection, node, group.cost.wait_ns),
        }
    };
    Ok(Top { rows: all.iter().take(MAX_WAITERS).map(waiter).collect(), count: all.len() as u32 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threading::testing::select;

    #[test]
    fn a_pools_idle_workers_do_not_top_the_list() {
        let run = "
            0: 0-50 run work; 50-80 mutex gate; 80-100 run work
            1: 0-100 run work
            2: 0-100 condvar pool
            3: 0-100 condvar pool";
        let rows = locks(&select(run, ""), 9).unwrap().rows;
        let figures: Vec<_> = rows
            .iter()
            .map(|row| {
                (&*row.object.name, row.cost.idle_ns / 1_000_000, row.cost.wait_ns / 1_000_000, row.cost.threads)
            })
            .collect();
        assert_eq!(figures, [("gate", 30, 30, 1), ("pool", 0, 200, 2)]);
    }
}
