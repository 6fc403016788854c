//! Waits by what they were on, ranked by the time that they left cores idle, and who waited there.

use std::hash::Hash;

use fathom_schemas::stored::Wait;
use fathom_schemas::waits::{Holder, Lock, SyncObject, Top, WaitCost, WaitKind, Waiter};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::profile::Selection;
use crate::threading::blame::{Cause, causes};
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

/// Who held each of these objects that is a lock, by the blame for all the waits on it in the window.
pub fn holders(selection: &Selection, threading: &Threading, window: &Window, objects: &[u32]) -> Vec<Holder> {
    let (threads, profile) = (&threading.threads, &selection.profile);
    let is_lock = |object: u32| matches!(threads.objects[object as usize].kind, WaitKind::Mutex | WaitKind::RwLock);
    let mut waits: FxHashMap<u32, Vec<&Wait>> =
        objects.iter().filter(|&&object| is_lock(object)).map(|&object| (object, Vec::new())).collect();
    for wait in threads.waits.iter().filter(|_| threading.has_wakers) {
        waits.get_mut(&threads.place(wait).object).into_iter().for_each(|waits| waits.push(wait));
    }
    let holder = |object: &u32| {
        let Some(waits) = waits.remove(object) else { return Holder::None };
        if !threading.has_wakers {
            return Holder::Hidden;
        }
        let (mut by_function, mut by_line) = (FxHashMap::<u32, i64>::default(), FxHashMap::<_, i64>::default());
        causes(threads, waits, window.range, |cause, count| {
            let ((row, function), ns) = match cause {
                Cause::Work(tick) => (threads.callers[&tick.stack], tick.weight * i64::from(window.has(tick.time_ns))),
                Cause::Wait(wait, part) => (threads.place(wait).caller, window.kept(part)),
            };
            let frame = &profile.code.frames[row];
            *by_function.entry(function).or_default() += ns * count;
            *by_line.entry((function, &frame.file, frame.line)).or_default() += ns * count;
        });
        let heaviest = by_line.into_iter().max_by_key(|&(place, ns)| (by_function[&place.0], ns, place));
        heaviest.map_or(Holder::None, |((function, file, line), _)| Holder::Found {
            function: profile.functions.get(function).label.name.clone(),
            file: file.clone(),
            line,
        })
    };
    objects.iter().map(holder).collect()
}

/// The filter's own object is not applied: the table is where that is chosen.
pub fn locks(selection: &Selection, limit: usize) -> Result<Top<Lock>> {
    let threading = selection.threading()?;
    let (threads, window) = (&threading.threads, Window::new(threading, &selection.filter.samples));
    let all = groups(selection, threading, &window, |wait| Some(threads.place(wait).object));
    let function_of = main_callers(selection, threading, &window);
    let shown: Vec<u32> = all.iter().take(limit).map(|(object, _)| *object).collect();
    let rows = all.iter().zip(holders(selection, threading, &window, &shown)).map(|((object, group), holder)| Lock {
        object: threads.objects[*object as usize].clone(),
        cost: group.cost,
        function: function_of
            .get(object)
            .map(|&found| selection.profile.functions.get(found).label.name.clone())
            .unwrap_or_default(),
        holder,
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
    fn a_lock_names_its_holder_and_not_the_waiters_that_passed_it_on() {
        let run = "
            0: 0-80 run hold
            1: 0-80 mutex gate by 0; 80-85 run brief
            2: 0-85 mutex gate by 1; 85-90 sleep -";
        let rows = locks(&select(run, ""), 9).unwrap().rows;
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.holder.text(99))), [Some("hold".to_owned()), None]);
    }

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
