//! The rows that awaits have in the table of locks, and their waiters.

use std::hash::Hash;

use fathom_calls::call_stack;
use fathom_schemas::units::share;
use fathom_schemas::waits::{AwaitReason, Holder, Lock, SyncObject, WaitCost, Waiter, WaitingTasks};
use rustc_hash::FxHashMap;

use super::selected;
use crate::analyses::threading::awaits::AwaitSite;
use crate::analyses::threading::window::TimeWindow;
use crate::model::Selection;

struct Group<'a> {
    cost: WaitCost,
    /// The site that has most of the cost.
    site: &'a AwaitSite,
}

/// The kept awaits whose site has a key, by key, the costliest first. Tasks that are ready wait on no object.
fn group<'a, K: Hash + Eq>(
    selection: &Selection,
    window: &TimeWindow<'a>,
    key: impl Fn(&'a AwaitSite) -> Option<K>,
) -> Vec<Group<'a>> {
    let sites = &window.threading.awaits.sites;
    let mut by_site = vec![WaitCost::default(); sites.len()];
    for kept in selected(selection, window).filter(|kept| kept.site.reason != AwaitReason::Ready) {
        let cost = &mut by_site[kept.span.site];
        cost.wait_ns = cost.wait_ns.saturating_add(kept.await_ns);
        cost.idle_ns += kept.idle_ns;
        cost.poor_ns = cost.poor_ns.saturating_add((window.poor_ns(kept.range) as f64 * kept.span.tasks) as i64);
    }
    let mut costs = Vec::from_iter(sites.iter().zip(by_site).filter(|(_, cost)| cost.wait_ns > 0));
    costs.sort_by_key(|(site, cost)| (site.is_for_work, -cost.wait_ns));

    let observed_ns = window.observed_ns(window.range);
    let mut groups: Vec<Group> = Vec::new();
    let mut indexes = FxHashMap::default();
    for (site, cost) in costs {
        let Some(key) = key(site) else { continue };
        let index = *indexes.entry(key).or_insert_with(|| {
            groups.push(Group { cost: WaitCost::default(), site });
            groups.len() - 1
        });
        let sum = &mut groups[index].cost;
        sum.wait_ns = sum.wait_ns.saturating_add(cost.wait_ns);
        sum.poor_ns = sum.poor_ns.saturating_add(cost.poor_ns);
        sum.idle_ns += cost.idle_ns;
        sum.tasks = Some(WaitingTasks { mean: share(sum.wait_ns, observed_ns) });
        if site.is_for_work {
            sum.for_work_ns = sum.for_work_ns.saturating_add(cost.wait_ns);
        }
    }
    groups.sort_by_key(|group| group.cost.rank());
    groups
}

pub fn locks(selection: &Selection, window: &TimeWindow) -> Vec<Lock> {
    let lock = |Group { cost, site }| {
        let function = selection.profile.label(site.caller.function).name.clone();
        Lock { object: site.object.clone(), cost, function, holder: Holder::None }
    };
    group(selection, window, |site| Some(&site.object)).into_iter().map(lock).collect()
}

/// The first `limit` call paths and lines that wait on an object, and how many there are.
pub fn waiters(selection: &Selection, window: &TimeWindow, object: &SyncObject, limit: usize) -> (Vec<Waiter>, usize) {
    let profile = &selection.profile;
    let node_of = |site: &AwaitSite| selection.tree().of_stack[site.stack];
    let line_of = |site: &AwaitSite| profile.code.frames[site.caller.row].line;
    let groups = group(selection, window, |site| (site.object == *object).then(|| (node_of(site), line_of(site))));
    let waiter = |&Group { cost, site }: &Group| {
        let mut function = profile.label(site.caller.function).clone();
        function.file = profile.code.frames[site.caller.row].file.clone();
        let stack = call_stack(selection, node_of(site), cost.wait_ns);
        Waiter { function, line: line_of(site), cost, thread_names: Vec::new(), stack }
    };
    (groups.iter().take(limit).map(waiter).collect(), groups.len())
}
